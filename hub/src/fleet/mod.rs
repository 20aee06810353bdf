//! The fleet as REST, metrics and status see it: the tracker's health, plus what each reconciler adds.

use std::{collections::BTreeSet, ops::Bound, sync::Arc};

use cluster_tracker::{
    Cluster, ClusterId, Controller, QueueOptions, Reconciler, Registration, State, Tracker,
};
use clusterhub_api::rest;
use jiff::{Timestamp, Unit};
use parking_lot::{Mutex, RwLock};
use tokio::sync::broadcast;

pub const STATES: [State; 6] = [
    State::Connecting,
    State::Healthy,
    State::Degraded,
    State::Unreachable,
    State::Suspended,
    State::Invalid,
];

/// What a reconciler's per-cluster state shows to the outside.
pub trait Describe {
    fn describe(&self, view: &mut rest::Cluster);
    fn nodes(&self, _list: &mut rest::NodeList) {}
    fn machines(&self, _list: &mut rest::MachineList) {}
}

type Lookup = Box<dyn Fn(&ClusterId) -> Option<Arc<dyn Describe>> + Send + Sync>;

/// Announces that a cluster's view changed. A reader that falls behind is told so, and holds nobody up.
#[derive(Clone)]
pub struct Changes(broadcast::Sender<ClusterId>);

impl Changes {
    pub fn announce(&self, id: &ClusterId) {
        // An error only means that nobody listens.
        let _ = self.0.send(id.clone());
    }

    pub fn subscribe(&self) -> broadcast::Receiver<ClusterId> {
        self.0.subscribe()
    }

    pub fn report<T: Default>(&self, cluster: &Cluster) -> Report<T> {
        Report {
            id: cluster.id().clone(),
            changes: self.clone(),
            value: Mutex::default(),
        }
    }
}

/// A reconciler's latest result for one cluster.
pub struct Report<T> {
    id: ClusterId,
    changes: Changes,
    value: Mutex<T>,
}

impl<T: Clone + PartialEq> Report<T> {
    pub fn get(&self) -> T {
        self.value.lock().clone()
    }

    pub fn set(&self, value: T) {
        self.update(|old| *old = value);
    }

    pub fn update(&self, change: impl FnOnce(&mut T)) {
        let mut value = self.value.lock();
        let before = value.clone();
        change(&mut value);
        if *value != before {
            self.changes.announce(&self.id);
        }
    }
}

pub struct Fleet {
    pub tracker: Tracker,
    pub changes: Changes,
    pub replica: String,
    queue: QueueOptions,
    /// Every known cluster, tracked here or not.
    ids: RwLock<BTreeSet<ClusterId>>,
    /// Keeps a reload from undoing a suspension that lands at the same moment.
    suspension: Mutex<()>,
    reconcilers: RwLock<Vec<Lookup>>,
}

impl Fleet {
    pub fn new(tracker: Tracker, replica: String, queue: QueueOptions) -> Arc<Self> {
        let changes = Changes(broadcast::Sender::new(4096));
        let mut subscription = tracker.subscribe();
        let forward = changes.clone();
        tokio::spawn(async move {
            loop {
                forward.announce(&subscription.next().await);
                tokio::task::coop::consume_budget().await;
            }
        });
        let (ids, suspension, reconcilers) = Default::default();
        Arc::new(Self {
            tracker,
            changes,
            replica,
            queue,
            ids,
            suspension,
            reconcilers,
        })
    }

    /// Starts a reconciler on the fleet, and shows what it reports.
    pub fn run<R: Reconciler<State: Describe>>(&self, reconciler: R) {
        drop(self.start(reconciler));
    }

    /// The same, for a caller that adds keys from outside.
    pub fn start<R: Reconciler<State: Describe>>(&self, reconciler: R) -> Controller<R> {
        let controller = self.tracker.run(reconciler, self.queue.clone());
        let kept = controller.clone();
        self.show(move |id| Some(kept.state(id)? as _));
        controller
    }

    pub fn show(
        &self,
        lookup: impl Fn(&ClusterId) -> Option<Arc<dyn Describe>> + Send + Sync + 'static,
    ) {
        self.reconcilers.write().push(Box::new(lookup));
    }

    /// Lists a cluster, whether or not it is tracked here.
    pub fn list(&self, id: &ClusterId) {
        self.ids.write().insert(id.clone());
    }

    pub fn remove(&self, id: &ClusterId) {
        self.ids.write().remove(id);
        self.tracker.remove(id);
        self.changes.announce(id);
    }

    pub fn upsert_keeping_suspension(&self, id: &ClusterId, mut registration: Registration) {
        let _order = self.suspension.lock();
        registration.suspended = self
            .tracker
            .get(id)
            .is_some_and(|old| old.health().state == State::Suspended);
        self.list(id);
        self.tracker.upsert(id.clone(), registration);
    }

    pub fn set_suspended(&self, id: &ClusterId, suspended: bool) {
        let _order = self.suspension.lock();
        self.tracker.set_suspended(id, suspended);
    }

    pub fn ids(&self) -> Vec<ClusterId> {
        self.ids_after(None, usize::MAX)
    }

    pub fn ids_after(&self, after: Option<&ClusterId>, limit: usize) -> Vec<ClusterId> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.ids
            .read()
            .range::<ClusterId, _>((start, Bound::Unbounded))
            .take(limit)
            .cloned()
            .collect()
    }

    fn each_reconciler(&self, id: &ClusterId, mut visit: impl FnMut(&dyn Describe)) {
        self.reconcilers
            .read()
            .iter()
            .filter_map(|lookup| lookup(id))
            .for_each(|state| visit(&*state));
    }

    pub fn view(&self, cluster: &Cluster) -> rest::Cluster {
        let id = cluster.id();
        let health = cluster.health();
        let mut view = build!(rest::Cluster {
            namespace: id.namespace().into(),
            name: id.name().into(),
            labels: cluster.labels(),
            state: health.state.to_string(),
            reason: health.reason.to_string(),
            message: health.message,
            since: rounded(health.since),
            server: health.server,
            kubernetes_version: health.kubernetes_version,
            credentials_expire_at: health.credentials_expire_at,
            probe: build!(rest::Probe {
                last_success: health.last_success.map(rounded),
                consecutive_failures: health.consecutive_failures,
                next_attempt: health.next_attempt.map(rounded),
                round_trip_millis: health
                    .round_trip
                    .map(|time| (time.as_secs_f64() * 1e4).round() / 10.0),
            }),
            stale: !health.state.is_available(),
            replica: Some(self.replica.clone()),
        });
        add_queues(&mut view.queue, cluster);
        self.each_reconciler(id, |state| state.describe(&mut view));
        view
    }

    pub fn detail(&self, cluster: &Cluster) -> rest::Cluster {
        let transitions = cluster.transitions().into_iter().map(|step| {
            let state = step.state.to_string();
            let reason = step.reason.to_string();
            build!(rest::Transition {
                at: rounded(step.at),
                state,
                reason,
                message: step.message
            })
        });
        let caches = cluster.caches().into_iter().map(|cache| {
            let state = cache.state.name().into();
            let message = cache.state.problem().map(Into::into);
            build!(rest::Cache {
                resource: cache.resource,
                state,
                message,
                objects: cache.objects
            })
        });
        let mut view = self.view(cluster);
        view.transitions = Some(transitions.collect());
        view.caches = Some(caches.collect());
        view
    }

    pub fn nodes(&self, cluster: &Cluster) -> rest::NodeList {
        let mut list = build!(rest::NodeList {
            stale: !cluster.health().state.is_available()
        });
        self.each_reconciler(cluster.id(), |state| state.nodes(&mut list));
        list
    }

    pub fn machines(&self, cluster: &Cluster) -> rest::MachineList {
        let mut list = build!(rest::MachineList {
            stale: !cluster.health().state.is_available()
        });
        self.each_reconciler(cluster.id(), |state| state.machines(&mut list));
        list
    }
}

pub fn add_queues(sum: &mut rest::Queue, cluster: &Cluster) {
    for queue in cluster.queues() {
        sum.ready += queue.ready;
        sum.running += queue.running;
        sum.parked += queue.parked;
    }
}

pub fn rounded(time: Timestamp) -> Timestamp {
    time.round(Unit::Millisecond).unwrap_or(time)
}

/// A verdict for [`rest::Cluster::conditions`]. `holds` is none while nothing is known.
pub fn condition(kind: &str, holds: Option<bool>, reason: &str, message: &str) -> rest::Condition {
    let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
    build!(rest::Condition {
        r#type: kind.into(),
        status: status.into(),
        reason: reason.into(),
        message: clip(message)
    })
}

/// Bounds text that came from a cluster.
pub fn clip(text: &str) -> String {
    text.chars().take(700).collect()
}
