//! The set of clusters, and the controllers that run on them.

use std::sync::{Arc, OnceLock, Weak};

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Cluster, ClusterId, Controller, QueueOptions, Reconciler, Registration, Subscription,
    TrackerOptions, Unavailable, health, queue::Attachment, shared::Shared,
};

/// A set of clusters, each with its own connection, breaker and limits.
///
/// Clones share the set; dropping the last removes every cluster. No method waits on the network.
/// Those that change the set must be called within a tokio runtime.
#[derive(Clone)]
pub struct Tracker(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    clusters: DashMap<ClusterId, Cluster>,
    /// This lock also puts changes to the set of clusters in order.
    controllers: Mutex<Vec<Weak<dyn Attachment>>>,
    /// Started with the first cluster or link, since a tracker may be made outside a runtime.
    timers: OnceLock<DropGuard>,
}

impl Default for Tracker {
    fn default() -> Self {
        Self::new(TrackerOptions::default())
    }
}

impl Tracker {
    /// An empty tracker.
    pub fn new(options: TrackerOptions) -> Self {
        let shared = Arc::new(Shared::new(options));
        Self(Arc::new(Inner {
            shared,
            clusters: DashMap::new(),
            controllers: Mutex::default(),
            timers: OnceLock::new(),
        }))
    }

    /// Adds a cluster or updates it. Clients and caches already handed out follow the change; an
    /// unchanged registration costs nothing.
    pub fn upsert(&self, id: ClusterId, registration: Registration) -> Cluster {
        let inner = &*self.0;
        self.start_timers();
        let mut controllers = inner.controllers.lock();
        let cluster = match self.get(&id) {
            Some(cluster) => cluster,
            None => Cluster::new(id.clone(), inner.shared.clone(), inner.clusters.len()),
        };
        let has_same_reconcilers = cluster.monitor().registration(|old| {
            old.labels == registration.labels && old.standby == registration.standby
        });
        inner.clusters.insert(id.clone(), cluster.clone());
        health::configure(cluster.monitor(), registration);
        if has_same_reconcilers != Some(true) {
            controllers.retain(|controller| controller.strong_count() > 0);
            for controller in controllers.iter().filter_map(Weak::upgrade) {
                controller.review(&cluster);
            }
            inner.shared.changes.announce(&id);
        }
        cluster
    }

    /// Suspends or resumes a cluster, and says whether it is registered.
    pub fn set_suspended(&self, id: &ClusterId, suspended: bool) -> bool {
        let _order = self.0.controllers.lock();
        let Some(cluster) = self.get(id) else {
            return false;
        };
        if let Some(current) = cluster.monitor().registration(Registration::clone) {
            health::configure(
                cluster.monitor(),
                Registration {
                    suspended,
                    ..current
                },
            );
        }
        true
    }

    /// Ends a cluster's tasks and sockets, and says whether it was registered. Its handles fail
    /// from now on, even if the name is registered again.
    pub fn remove(&self, id: &ClusterId) -> bool {
        let controllers = self.0.controllers.lock();
        let Some((_, cluster)) = self.0.clusters.remove(id) else {
            return false;
        };
        cluster.monitor().remove();
        for controller in controllers.iter().filter_map(Weak::upgrade) {
            controller.detach(id);
        }
        true
    }

    /// A registered cluster, in whatever state.
    pub fn get(&self, id: &ClusterId) -> Option<Cluster> {
        self.0.clusters.get(id).map(|cluster| cluster.clone())
    }

    /// Whether any cluster still waits for its turn to be dialled for the first time.
    #[cfg(feature = "hub")]
    pub fn is_starting(&self) -> bool {
        self.0.shared.first_dials.has_waiting()
    }

    /// All registered clusters, in no order.
    pub fn clusters(&self) -> Vec<Cluster> {
        self.0
            .clusters
            .iter()
            .map(|cluster| cluster.clone())
            .collect()
    }

    /// A client, or at once the reason why the cluster takes no requests. See [`Cluster::client`].
    pub fn client(&self, id: &ClusterId) -> Result<kube::Client, Unavailable> {
        self.get(id)
            .ok_or_else(|| Unavailable::not_registered(id.clone()))?
            .client()
    }

    /// Hears of changes from now on.
    pub fn subscribe(&self) -> Subscription {
        self.0.shared.changes.subscribe()
    }

    /// The feed behind [`Self::subscribe`], on which the program may announce changes of its own.
    #[cfg(feature = "hub")]
    pub fn changes(&self) -> crate::Feed<ClusterId> {
        self.0.shared.changes.clone()
    }

    /// Runs a reconciler on all present and future clusters, until the [`Controller`] is dropped.
    pub fn run<R: Reconciler>(&self, reconciler: R, options: QueueOptions) -> Controller<R> {
        let controller = Controller::new(reconciler, options);
        let mut controllers = self.0.controllers.lock();
        let attachment = controller.attachment();
        for cluster in self.clusters().iter() {
            attachment.review(cluster);
        }
        controllers.push(Arc::downgrade(&attachment));
        controller
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// Starts the timers, unless they are running.
    pub(crate) fn start_timers(&self) {
        self.0.timers.get_or_init(|| {
            let stop = CancellationToken::new();
            let shared = self.shared();
            shared.spawn("timers", None, stop.clone(), shared.clone().keep_time());
            stop.drop_guard()
        });
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        for cluster in &self.clusters {
            cluster.monitor().remove();
        }
        self.shared.changes.close();
    }
}
