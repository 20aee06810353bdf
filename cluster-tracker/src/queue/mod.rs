//! Work queues: one per cluster and reconciler, with no workers in common.

mod lane;
mod schedule;

use std::{
    fmt::Debug,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use dashmap::DashMap;
use parking_lot::Mutex;
use schedule::Schedule;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::DropGuard;

use crate::{BoxError, Cache, CacheState, Cluster, ClusterId, Event, Observer, Projection, Source};

/// Work that runs on each cluster, one key at a time. Start it with [`Tracker::run`](crate::Tracker::run).
///
/// ```
/// use cluster_tracker::*;
///
/// #[derive(PartialEq, serde::Deserialize)]
/// struct Exists {}
/// impl Projection for Exists {}
///
/// struct CountNodes;
///
/// impl Reconciler for CountNodes {
///     const NAME: &'static str = "count-nodes";
///     type Key = ();
///     type State = Cache<Exists>;
///
///     fn attach(&self, _: &Cluster, queue: &Queue<()>) -> Self::State {
///         queue.watch(Source::new("v1", "nodes"), |queue, _| queue.add((), Priority::Fresh))
///     }
///
///     async fn reconcile(&self, cluster: &Cluster, nodes: &Self::State, _: &()) -> Result<Action, BoxError> {
///         println!("{} has {} nodes", cluster.id(), nodes.all().len());
///         Ok(Action::Done)
///     }
/// }
///
/// let tracker = Tracker::default();
/// let _running = tracker.run(CountNodes, QueueOptions::default());
/// ```
pub trait Reconciler: Send + Sync + 'static {
    /// Its name in logs and metrics.
    const NAME: &'static str;
    /// Names one piece of work within a cluster.
    type Key: Clone + Eq + Hash + Debug + Send + Sync + 'static;
    /// What it keeps for each cluster, such as caches. Dropped when it leaves the cluster.
    type State: Send + Sync + 'static;

    /// Whether to run on this cluster. Asked again when the cluster's labels change.
    fn wants(&self, _cluster: &Cluster) -> bool {
        true
    }

    /// Starts on a cluster, which may not be reachable yet. Must not add or remove clusters.
    fn attach(&self, cluster: &Cluster, queue: &Queue<Self::Key>) -> Self::State;

    /// Does the work for one key. An error, a panic or a passed deadline retries that key with backoff, or parks
    /// it if the cluster has become unavailable.
    fn reconcile(
        &self,
        cluster: &Cluster,
        state: &Self::State,
        key: &Self::Key,
    ) -> impl Future<Output = Result<Action, BoxError>> + Send;
}

/// What to do after a reconcile that went well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Wait until the key is added again.
    Done,
    /// Run again after this long, or sooner if the key is added.
    RequeueAfter(Duration),
}

/// How urgent a key is. Fresh keys go first, but every fifth turn is for a bulk one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Priority {
    /// Initial lists and resyncs.
    Bulk,
    /// Something has just changed.
    Fresh,
}

/// A reconciler's limits. Each applies to every cluster separately.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QueueOptions {
    /// Reconciles running at once. Bulk keys use at most half.
    pub concurrency: u32,
    /// Reconciles started a second.
    pub qps: f64,
    /// Reconciles that may start at once above `qps`.
    pub burst: u32,
    /// The delay after a key's first failure.
    pub retry_initial: Duration,
    /// The longest delay after a failure.
    pub retry_max: Duration,
    /// The deadline of one reconcile.
    pub timeout: Duration,
}

impl Default for QueueOptions {
    fn default() -> Self {
        Self {
            concurrency: 4,
            qps: 500.0,
            burst: 1000,
            retry_initial: Duration::from_millis(250),
            retry_max: Duration::from_secs(120),
            timeout: Duration::from_secs(300),
        }
    }
}

/// One queue at one moment.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QueueStats {
    /// [`Reconciler::NAME`].
    pub reconciler: &'static str,
    /// Keys that wait only for their turn.
    pub ready: usize,
    /// Keys being reconciled.
    pub running: usize,
    /// Keys that wait for the cluster or its caches.
    pub parked: usize,
    /// How long the running ones have run, in sum.
    pub unfinished: Duration,
    /// How long the oldest of them has run.
    pub longest_running: Duration,
}

/// One reconciler's keys for one cluster. Cheap to clone.
///
/// A key is queued once however often it is added, and never runs twice at once. While the cluster is unavailable
/// the keys are parked: they cost no timer and no request, and each runs once on recovery.
pub struct Queue<K>(Arc<Keys<K>>);

struct Keys<K> {
    reconciler: &'static str,
    cluster: Cluster,
    observer: Arc<dyn Observer>,
    schedule: Mutex<Schedule<K>>,
    /// Caches that have yet to catch up.
    holds: AtomicUsize,
    changed: Notify,
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> Queue<K> {
    /// Asks for a reconcile. Never waits.
    pub fn add(&self, key: K, priority: Priority) {
        if self.0.schedule.lock().add(key, priority, Instant::now()) {
            self.0.observer.enqueued(self.0.reconciler);
        }
        self.0.changed.notify_one();
    }

    /// As [`Cluster::watch`], and keeps the queue parked while that cache is `Syncing` or `Stale`. In its other
    /// states work goes on, so check [`Cache::state`] before trusting an absence.
    pub fn watch<P: Projection>(
        &self,
        source: Source,
        handler: impl Fn(&Self, Event<'_, P>) + Send + Sync + 'static,
    ) -> Cache<P> {
        let hold = Hold {
            queue: self.clone(),
            held: AtomicBool::new(false),
        };
        hold.set(true);
        self.0.cluster.watch(source, move |event| {
            let behind = match &event {
                Event::State(state) => {
                    Some(matches!(state, CacheState::Syncing | CacheState::Stale))
                }
                Event::Changed(_) => None,
            };
            behind.filter(|behind| *behind).inspect(|_| hold.set(true));
            handler(&hold.queue, event);
            behind.inspect(|behind| hold.set(*behind));
        })
    }
}

struct Hold<K> {
    queue: Queue<K>,
    held: AtomicBool,
}

impl<K> Hold<K> {
    fn set(&self, held: bool) {
        let keys = &self.queue.0;
        match (self.held.swap(held, SeqCst), held) {
            (false, true) => keys.holds.fetch_add(1, SeqCst),
            (true, false) => keys.holds.fetch_sub(1, SeqCst),
            _ => return,
        };
        keys.changed.notify_one();
    }
}

impl<K> Drop for Hold<K> {
    fn drop(&mut self) {
        self.set(false);
    }
}

pub(crate) trait Gauge: Send + Sync {
    fn stats(&self) -> QueueStats;
}

impl<K: Clone + Eq + Hash + Send> Gauge for Keys<K> {
    fn stats(&self) -> QueueStats {
        let schedule = self.schedule.lock();
        let now = Instant::now();
        let (ready, running, parked) = schedule.counts();
        let unfinished = schedule.run_times(now).sum();
        let longest = schedule.run_times(now).max();
        let longest_running = longest.unwrap_or_default();
        QueueStats {
            reconciler: self.reconciler,
            ready,
            running,
            parked,
            unfinished,
            longest_running,
        }
    }
}

/// A running [`Reconciler`]. Cheap to clone; dropping the last clone stops it and cancels its reconciles.
#[must_use = "dropping a Controller stops it"]
pub struct Controller<R: Reconciler>(Arc<Lanes<R>>);

struct Lanes<R: Reconciler> {
    reconciler: Arc<R>,
    options: QueueOptions,
    lanes: DashMap<ClusterId, Attached<R>>,
}

struct Attached<R: Reconciler> {
    queue: Queue<R::Key>,
    state: Arc<R::State>,
    _task: DropGuard,
}

impl<R: Reconciler> Clone for Controller<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R: Reconciler> Controller<R> {
    pub(crate) fn new(reconciler: R, options: QueueOptions) -> Self {
        Self(Arc::new(Lanes {
            reconciler: Arc::new(reconciler),
            options,
            lanes: DashMap::new(),
        }))
    }

    pub(crate) fn attachment(&self) -> Arc<dyn Attachment> {
        self.0.clone()
    }

    /// A cluster's queue, for keys that come from outside that cluster. None if the reconciler is not on it.
    pub fn queue(&self, cluster: &ClusterId) -> Option<Queue<R::Key>> {
        self.0.lanes.get(cluster).map(|lane| lane.queue.clone())
    }

    /// What [`Reconciler::attach`] returned for a cluster.
    pub fn state(&self, cluster: &ClusterId) -> Option<Arc<R::State>> {
        self.0.lanes.get(cluster).map(|lane| lane.state.clone())
    }
}

/// How the tracker tells a controller of its clusters.
pub(crate) trait Attachment: Send + Sync {
    fn review(&self, cluster: &Cluster);
    fn detach(&self, id: &ClusterId);
}

impl<R: Reconciler> Attachment for Lanes<R> {
    fn review(&self, cluster: &Cluster) {
        if !self.reconciler.wants(cluster) {
            return self.detach(cluster.id());
        }
        if self.lanes.contains_key(cluster.id()) {
            return;
        }
        let queue = Queue(Arc::new(Keys {
            reconciler: R::NAME,
            cluster: cluster.clone(),
            observer: cluster.monitor().line.shared.options.observer.clone(),
            schedule: Mutex::new(Schedule::new(self.options.clone())),
            holds: AtomicUsize::new(0),
            changed: Notify::new(),
        }));
        cluster.add_queue(Arc::downgrade(&queue.0) as _);
        let state = Arc::new(self.reconciler.attach(cluster, &queue));
        let stop = cluster.monitor().alive.child_token();
        let task = lane::run(
            self.reconciler.clone(),
            state.clone(),
            queue.clone(),
            self.options.clone(),
        );
        self.lanes.insert(
            cluster.id().clone(),
            Attached {
                queue,
                state,
                _task: stop.clone().drop_guard(),
            },
        );
        tokio::spawn(stop.run_until_cancelled_owned(Box::pin(task)));
    }

    fn detach(&self, id: &ClusterId) {
        self.lanes.remove(id);
    }
}
