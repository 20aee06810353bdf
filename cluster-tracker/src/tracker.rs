use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak},
};

use dashmap::DashMap;
use http::HeaderValue;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Access, Cluster, ClusterId, Controller, Observer, QueueOptions, Reason, Reconciler, Settings,
    Subscription, Unavailable,
    access::PluginSlots,
    health::{Failure, Lag},
    pacing::Limiter,
    queue::Attachment,
    ramp::Ramp,
    subscription::Subscribers,
};

/// What the tracker is told about one cluster.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Registration {
    pub(crate) access: Result<Access, Failure>,
    /// Timeouts, health timings and limits.
    pub settings: Settings,
    /// Closes the connection and parks all work. Caches keep what they hold.
    pub suspended: bool,
    /// For [`Reconciler::wants`] to select by.
    pub labels: BTreeMap<String, String>,
}

impl Registration {
    /// A cluster to connect to, with default settings.
    pub fn new(access: Access) -> Self {
        Self::of(Ok(access))
    }

    /// A cluster without usable credentials. It shows as [`Invalid`](crate::State::Invalid), or as
    /// [`Connecting`](crate::State::Connecting) if the reason is [`Reason::Pending`].
    pub fn unusable(reason: Reason, message: &str) -> Self {
        Self::of(Err(Failure::new(reason, crate::id::printable(message))))
    }

    fn of(access: Result<Access, Failure>) -> Self {
        Self {
            access,
            settings: Settings::default(),
            suspended: false,
            labels: BTreeMap::new(),
        }
    }
}

/// What applies to all clusters of a [`Tracker`].
#[derive(Clone)]
#[non_exhaustive]
pub struct TrackerOptions {
    /// Sent with every request that sets none itself.
    pub user_agent: HeaderValue,
    /// Trial probes of unreachable clusters a second, over the whole fleet. First dials are exempt: they start as
    /// fast as they are answered.
    pub dial_qps: f64,
    /// Hears of requests and reconciles.
    pub observer: Arc<dyn Observer>,
    /// Asked with the path of each write, after all waiting and just before it is sent. For fencing by a lease.
    pub admit_write: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

impl Default for TrackerOptions {
    fn default() -> Self {
        Self {
            user_agent: HeaderValue::from_static(concat!(
                "cluster-tracker/",
                env!("CARGO_PKG_VERSION")
            )),
            dial_qps: 250.0,
            observer: Arc::new(()),
            admit_write: Arc::new(|_| true),
        }
    }
}

/// The little that clusters share. Nothing here is held while waiting on one of them.
pub(crate) struct Shared {
    pub options: TrackerOptions,
    pub first_dials: Ramp,
    pub redials: Limiter,
    pub plugins: PluginSlots,
    pub lag: Lag,
    pub subscribers: Subscribers,
}

impl Shared {
    async fn keep_time(self: Arc<Self>) {
        tokio::join!(self.lag.measure(), self.first_dials.keep_time());
    }
}

/// A set of clusters, each with its own connection, breaker and limits.
///
/// Clones share the set; dropping the last removes every cluster. No method waits on the network. Those that
/// change the set must be called within a tokio runtime.
#[derive(Clone)]
pub struct Tracker(Arc<Fleet>);

struct Fleet {
    shared: Arc<Shared>,
    clusters: DashMap<ClusterId, Cluster>,
    /// Its lock also puts changes to the set in order.
    controllers: Mutex<Vec<Weak<dyn Attachment>>>,
    timers: OnceLock<AbortOnDropHandle<()>>,
}

impl Default for Tracker {
    fn default() -> Self {
        Self::new(TrackerOptions::default())
    }
}

impl Tracker {
    /// An empty tracker.
    pub fn new(options: TrackerOptions) -> Self {
        let shared = Arc::new(Shared {
            first_dials: Ramp::default(),
            redials: Limiter::new(options.dial_qps, (options.dial_qps / 10.0) as u32),
            options,
            plugins: PluginSlots::default(),
            lag: Lag::default(),
            subscribers: Subscribers::default(),
        });
        Self(Arc::new(Fleet {
            shared,
            clusters: DashMap::new(),
            controllers: Mutex::default(),
            timers: OnceLock::new(),
        }))
    }

    /// Adds a cluster or updates it. Clients and caches already handed out follow the change; an unchanged
    /// registration costs nothing.
    pub fn upsert(&self, id: ClusterId, registration: Registration) -> Cluster {
        let Fleet {
            shared,
            clusters,
            controllers,
            timers,
        } = &*self.0;
        timers.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(shared.clone().keep_time())));
        let mut controllers = controllers.lock();
        let cluster = self
            .get(&id)
            .unwrap_or_else(|| Cluster::new(id.clone(), shared.clone(), clusters.len()));
        let relabelled = cluster
            .monitor()
            .registration(|old| old.labels != registration.labels)
            .unwrap_or(true);
        clusters.insert(id.clone(), cluster.clone());
        cluster.monitor().configure(registration);
        if relabelled {
            controllers.retain(|weak| {
                weak.upgrade()
                    .inspect(|controller| controller.review(&cluster))
                    .is_some()
            });
            shared.subscribers.announce(&id);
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
            cluster.monitor().configure(Registration {
                suspended,
                ..current
            });
        }
        true
    }

    /// Ends a cluster's tasks and sockets, and says whether it was registered. Its handles fail from now on, even
    /// if the name is registered again.
    pub fn remove(&self, id: &ClusterId) -> bool {
        let controllers = self.0.controllers.lock();
        let Some((_, cluster)) = self.0.clusters.remove(id) else {
            return false;
        };
        cluster.monitor().remove();
        controllers
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|controller| controller.detach(id));
        true
    }

    /// A registered cluster, in whatever state.
    pub fn get(&self, id: &ClusterId) -> Option<Cluster> {
        self.0.clusters.get(id).map(|cluster| cluster.clone())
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
        self.0.shared.subscribers.subscribe()
    }

    /// Runs a reconciler on all present and future clusters, until the [`Controller`] is dropped.
    pub fn run<R: Reconciler>(&self, reconciler: R, options: QueueOptions) -> Controller<R> {
        let controller = Controller::new(reconciler, options);
        let mut controllers = self.0.controllers.lock();
        let attachment = controller.attachment();
        self.clusters()
            .iter()
            .for_each(|cluster| attachment.review(cluster));
        controllers.push(Arc::downgrade(&attachment));
        controller
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.clusters
            .iter()
            .for_each(|cluster| cluster.monitor().remove());
    }
}
