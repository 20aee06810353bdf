//! What the handlers of REST and of the dashboard share: state, extractors, guards and forwarding.

pub mod extract;
pub mod filter;
pub mod forward;
pub mod guard;
pub mod peers;

use std::sync::Arc;

use cluster_tracker::{Cluster, ClusterId};
use clusterhub_core::{
    config::ServerConfig,
    fleet::{Fleet, view::ClusterView},
    management::Management,
    net::client::Protocols,
    replicas::{Ownership, PeerClients},
    workload_cluster::key_of,
};
use http::StatusCode;
use tokio_util::sync::CancellationToken;

use crate::{
    auth::{ListAuthorizers, Reviewer},
    problem::Problem,
};

/// Routes of the REST API, with their part of the OpenAPI document.
pub type Routes = utoipa_axum::router::OpenApiRouter<Arc<AppState>>;

pub struct AppState {
    pub fleet: Arc<Fleet>,
    pub management: Option<Arc<Management>>,
    pub ownership: Arc<Ownership>,
    /// None without `--auth kubernetes`.
    pub list_authorizers: Option<Arc<ListAuthorizers>>,
    pub peers: PeerClients,
    /// Ends the responses that would otherwise go on for ever.
    pub stopping: CancellationToken,
}

pub fn not_found(id: &ClusterId) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, format!("there is no cluster {id}"))
}

impl AppState {
    pub fn new(
        config: &ServerConfig,
        fleet: Arc<Fleet>,
        management: Option<Arc<Management>>,
        ownership: Arc<Ownership>,
    ) -> Self {
        let list_authorizers = match (&management, config.access_review) {
            (Some(management), Some(review)) => {
                let reviewer = Reviewer::new(management, "reviews", review.grace);
                Some(ListAuthorizers::new(Arc::new(reviewer)))
            }
            _ => None,
        };
        Self {
            fleet,
            management,
            ownership,
            list_authorizers,
            peers: PeerClients::new(Protocols::Any),
            stopping: CancellationToken::new(),
        }
    }

    /// A cluster that this replica tracks. If another replica owns it, forwarding has failed.
    pub fn tracked(&self, id: &ClusterId) -> Result<Cluster, Problem> {
        match self.fleet.directory.tracked(id) {
            Some(cluster) => Ok(cluster),
            None if self.stored_view(id).is_some() => Err(Problem::unavailable(format!(
                "no replica tracks {id} at the moment"
            ))),
            None => Err(not_found(id)),
        }
    }

    /// A cluster as this replica knows it: live if it is tracked here, else from its status.
    pub fn view(&self, id: &ClusterId) -> Option<ClusterView> {
        if let Some(cluster) = self.fleet.directory.tracked(id) {
            return Some(self.fleet.view(&cluster));
        }
        let mut view = self.stored_view(id)?;
        if view.state.is_available()
            && let Some(keeper) = self.keeper(&view)
        {
            view.stale = false;
            view.replica = Some(keeper);
        }
        Some(view)
    }

    /// What the cluster's status says, marked stale.
    pub fn stored_view(&self, id: &ClusterId) -> Option<ClusterView> {
        let stored = self
            .management
            .as_ref()?
            .workload_clusters
            .get(&key_of(id))?;
        let mut view = ClusterView::of_stored(&stored);
        view.note_downtime(&self.fleet.directory.downtime);
        Some(view)
    }

    /// The live replica that keeps this status current, if this replica's cache is receiving its
    /// writes.
    fn keeper(&self, stored: &ClusterView) -> Option<String> {
        let clusters = &self.management.as_ref()?.workload_clusters;
        if !clusters.state().is_synced() {
            return None;
        }
        let owner = self.ownership.owner(&stored.id)?.replica;
        if stored.replica.as_ref() == Some(&owner) {
            return Some(owner);
        }
        // A new owner that has connected writes any change at once. Only the write of its own name
        // is delayed.
        let has_agent = clusters.get(&key_of(&stored.id))?.spec.agent.is_some();
        (!has_agent && self.ownership.is_connected_elsewhere(&stored.id)).then_some(owner)
    }
}
