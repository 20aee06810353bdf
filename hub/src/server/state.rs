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
        if view.state.is_available() && self.is_kept_current(&view) {
            view.stale = false;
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

    /// Whether the status is from the live replica that owns the cluster, and reaches us.
    fn is_kept_current(&self, stored: &ClusterView) -> bool {
        let (Some(management), Some(owner)) =
            (&self.hub.management, self.hub.ownership.owner(&stored.id))
        else {
            return false;
        };
        stored.replica == Some(owner.replica) && management.workload_clusters.state().is_synced()
    }
}
