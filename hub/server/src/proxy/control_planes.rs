//! Claims the `controlPlaneEndpoint` of each Cluster API Cluster.
//!
//! A Cluster is registered only once its control plane is up, and Cluster API must reach it through
//! the proxy to find that out.

use std::sync::Arc;

use cluster_tracker::{
    Action, BoxError, Cache, CacheState, Cluster, Controller, ObjectKey, Queue, Reconciler, Route,
};
use clusterhub_core::{
    fleet::{
        Fleet,
        endpoints::{Claim, Claimant},
    },
    kubernetes::{Key, Versioned},
    management::Management,
    origins::{CapiCluster, Origin},
    workload_cluster::{id_of, key_of},
};
use tokio::sync::SetOnce;

/// Runs until it is dropped.
pub struct ControlPlanes {
    listed: Arc<SetOnce<()>>,
    _controller: Controller<Claimer>,
}

impl ControlPlanes {
    pub fn start(management: &Management, fleet: &Arc<Fleet>) -> Self {
        let listed = Arc::new(SetOnce::new());
        let claimer = Claimer {
            namespace: management.namespace.clone(),
            fleet: fleet.clone(),
            listed: listed.clone(),
        };
        Self {
            listed,
            _controller: management.connections.run(claimer),
        }
    }

    /// Waits until the Clusters have been listed, or it is clear that they cannot be.
    pub async fn until_listed(&self) {
        self.listed.wait().await;
    }
}

struct Claimer {
    namespace: String,
    fleet: Arc<Fleet>,
    listed: Arc<SetOnce<()>>,
}

impl Reconciler for Claimer {
    const NAME: &'static str = "control-planes";
    type Key = Key;
    type State = Arc<Versioned<CapiCluster>>;

    fn attach(&self, _: &Cluster, queue: &Queue<Key>) -> Self::State {
        let queue = queue.clone();
        Versioned::new(CapiCluster::sources(&self.namespace), move |source| {
            queue.watch(source, Key::follow)
        })
    }

    async fn reconcile(
        &self,
        _: &Cluster,
        state: &Self::State,
        key: &Key,
    ) -> Result<Action, BoxError> {
        let clusters = state.current();
        match key {
            Key::One(key) => self.claim(&clusters, key),
            Key::All => self.claim_all(&clusters),
        }
        Ok(Action::Done)
    }
}

impl Claimer {
    fn claim(&self, clusters: &Cache<CapiCluster>, key: &ObjectKey) {
        let id = id_of(key);
        let cluster = clusters.get(key);
        let is_complete = matches!(clusters.state(), CacheState::Synced | CacheState::Absent);
        if cluster.is_none() && !is_complete {
            return;
        }
        let created = cluster
            .as_ref()
            .and_then(|cluster| cluster.metadata().creation_timestamp);
        let address = cluster.and_then(|cluster| cluster.endpoint.clone());
        // A broken HTTPS_PROXY gives no route, and each registered cluster's status says so.
        let route = address.and_then(|address| Route::to(address).ok());
        let claim = route.map(|route| Claim {
            created,
            ..Claim::of_control_plane(&id, route)
        });
        let endpoints = &self.fleet.directory.endpoints;
        endpoints.set(&Claimant::ControlPlane(id), claim);
    }

    fn claim_all(&self, clusters: &Cache<CapiCluster>) {
        // The state is read first, since this pass may miss a list that arrives during it.
        let state = clusters.state();
        for claimant in self.fleet.directory.endpoints.claimants() {
            if let Claimant::ControlPlane(id) = claimant {
                self.claim(clusters, &key_of(&id));
            }
        }
        for cluster in clusters.all() {
            self.claim(clusters, cluster.key());
        }
        match state {
            CacheState::Synced | CacheState::Incomplete(_) | CacheState::Absent => {}
            CacheState::Forbidden(problem) | CacheState::Failed(problem) => tracing::warn!(
                %problem,
                "cannot list Cluster API's Clusters, so the proxy reaches only registered ones"
            ),
            _ => return,
        }
        // This fails only if it is set already.
        let _ = self.listed.set(());
    }
}
