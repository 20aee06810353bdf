//! What the handlers share.

use std::sync::Arc;

use cluster_tracker::ClusterId;
use tokio_util::sync::CancellationToken;

use super::{
    auth::{Reviewer, Surveys},
    proxy::Proxy,
};
use crate::{
    config::ServerConfig,
    fleet::{Fleet, view::ClusterView},
    management::Management,
    objects::workload_cluster::key_of,
    publish::{history::History, metrics::Metrics},
    reconcilers::Reconcilers,
    replicas::{Ownership, PeerClients},
};

/// The rest of the hub, as the server is given it.
pub struct Parts {
    pub fleet: Arc<Fleet>,
    pub reconcilers: Reconcilers,
    pub management: Option<Arc<Management>>,
    pub ownership: Arc<Ownership>,
    pub metrics: Arc<Metrics>,
    pub history: Arc<History>,
    pub proxy: Option<Arc<Proxy>>,
}

pub struct AppState {
    pub hub: Parts,
    /// None without `--auth kubernetes`.
    pub surveys: Option<Arc<Surveys>>,
    pub peers: PeerClients,
    /// Ends the responses that would otherwise go on for ever.
    pub stopping: CancellationToken,
}

impl AppState {
    pub fn new(config: &ServerConfig, hub: Parts, stopping: CancellationToken) -> Self {
        let surveys = match (&hub.management, config.access_review) {
            (Some(management), Some(review)) => {
                let reviewer = Reviewer::new(management, "reviews", review.grace);
                Some(Surveys::new(Arc::new(reviewer)))
            }
            _ => None,
        };
        Self {
            hub,
            surveys,
            peers: PeerClients::new(),
            stopping,
        }
    }

    /// A cluster as this replica knows it: live if it is tracked here, else from its status.
    pub fn view(&self, id: &ClusterId) -> Option<ClusterView> {
        if let Some(cluster) = self.hub.fleet.directory.tracked(id) {
            return Some(self.hub.fleet.view(&cluster));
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
            .hub
            .management
            .as_ref()?
            .workload_clusters
            .get(&key_of(id))?;
        let mut view = ClusterView::of_stored(&stored);
        view.note_downtime(&self.hub.fleet.directory.downtime);
        Some(view)
    }

    /// The live replica that keeps this status current, if its writes reach us.
    fn keeper(&self, stored: &ClusterView) -> Option<String> {
        let clusters = &self.hub.management.as_ref()?.workload_clusters;
        if !clusters.state().is_synced() {
            return None;
        }
        let owner = self.hub.ownership.owner(&stored.id)?.replica;
        if stored.replica.as_ref() == Some(&owner) {
            return Some(owner);
        }
        // A new owner that has connected writes any news at once, and only its name late.
        let has_agent = clusters.get(&key_of(&stored.id))?.spec.agent.is_some();
        (!has_agent && self.hub.ownership.is_connected_elsewhere(&stored.id)).then_some(owner)
    }
}
