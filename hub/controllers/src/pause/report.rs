//! Shows each pause as a condition of its cluster. The leader pauses, and any replica may track the
//! cluster, so the condition is read from the origin's marks.

use std::sync::Arc;

use cluster_tracker::{
    Action, BoxError, Cache, CacheState, Cluster, ClusterId, Controller, Queue, Reconciler,
};
use clusterhub_core::{
    config::PauseConfig,
    fleet::Fleet,
    kubernetes::{
        Key, Versioned,
        conditions::{Condition, PAUSED},
    },
    management::Management,
    origins::{ArgoSecret, CapiCluster, Pausable, pause_marks::PAUSED_BY},
    workload_cluster::{id_of, key_of},
};
use parking_lot::Mutex;

use super::clusters::{clusters_of, origin_of};

/// Runs until it is dropped.
pub struct PauseReporters {
    _capi: Option<Controller<Reporter<CapiCluster>>>,
    _argocd: Option<Controller<Reporter<ArgoSecret>>>,
}

impl PauseReporters {
    pub fn start(config: PauseConfig, management: &Arc<Management>, fleet: &Arc<Fleet>) -> Self {
        Self {
            _capi: config
                .capi_after
                .map(|_| Reporter::start(management, fleet)),
            _argocd: config
                .argocd_after
                .map(|_| Reporter::start(management, fleet)),
        }
    }
}

struct Reporter<O> {
    fleet: Arc<Fleet>,
    pauses: Arc<Pauses<O>>,
}

struct Pauses<O> {
    management: Arc<Management>,
    /// None until the origins have been listed.
    origins: Mutex<Option<Cache<O>>>,
}

impl<O: Pausable> Reporter<O> {
    fn start(management: &Arc<Management>, fleet: &Arc<Fleet>) -> Controller<Self> {
        let pauses = Arc::new(Pauses {
            management: management.clone(),
            origins: Mutex::default(),
        });
        let shown = pauses.clone();
        fleet.describe_with(move |view| view.conditions.extend(shown.condition(&view.id)));
        management.connections.run(Self {
            fleet: fleet.clone(),
            pauses,
        })
    }
}

impl<O: Pausable> Pauses<O> {
    /// None unless the hub has paused the cluster, or does not know yet.
    fn condition(&self, id: &ClusterId) -> Option<Condition> {
        let management = &self.management;
        let cluster = management.workload_clusters.get(&key_of(id))?;
        let key = origin_of::<O>(&management.hub_name, &cluster)?;
        let Some(origins) = self.origins.lock().clone() else {
            return Some(Condition::pending(PAUSED));
        };
        let origin = origins.get(&key)?;
        let is_paused = origin.is_paused()
            && origin.metadata().annotation(PAUSED_BY) == Some(&management.hub_name)
            && clusters_of(management, &origin)
                .iter()
                .any(|own| own.key() == cluster.key());
        is_paused.then(|| {
            let message = format!(
                "the hub has paused {key} in {} until the cluster is back",
                O::TOOL
            );
            Condition::holds(PAUSED, "Paused", &message)
        })
    }
}

impl<O: Pausable> Reconciler for Reporter<O> {
    const NAME: &'static str = O::PAUSE_REPORTER;
    /// An origin.
    type Key = Key;
    type State = Arc<Versioned<O>>;

    fn attach(&self, _: &Cluster, queue: &Queue<Key>) -> Self::State {
        let queue = queue.clone();
        let sources = O::sources(&self.pauses.management.namespace);
        Versioned::new(sources, move |source| queue.watch(source, Key::follow))
    }

    async fn reconcile(
        &self,
        _: &Cluster,
        state: &Self::State,
        key: &Key,
    ) -> Result<Action, BoxError> {
        let origins = state.current();
        if origins.state() == CacheState::Syncing {
            return Ok(Action::Done);
        }
        *self.pauses.origins.lock() = Some(origins.clone());
        let changed = match key {
            Key::One(key) => origins.get(key).map(|origin| {
                let clusters = clusters_of(&self.pauses.management, &origin);
                clusters
                    .iter()
                    .map(|cluster| id_of(cluster.key()))
                    .collect()
            }),
            Key::All => Some(self.fleet.directory.ids()),
        };
        for id in changed.unwrap_or_default() {
            self.fleet.changes.announce(&id);
        }
        Ok(Action::Done)
    }
}
