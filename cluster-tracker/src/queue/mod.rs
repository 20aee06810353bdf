//! Work queues: one for each cluster and reconciler, with no shared pool of workers.
//!
//! Fresh changes go ahead of initial lists and resyncs, which get every fifth start and at most
//! half of the slots. A queue is parked while its cluster is unavailable or its caches are catching
//! up. A panic fails only its key.
//!
//! kube-runtime's scheduler is not used, because it cannot park a queue: its retries keep their
//! timers.

mod controller;
mod schedule;
mod worker;

use std::{
    fmt::Debug,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

pub(crate) use controller::Attachment;
pub use controller::Controller;
use parking_lot::Mutex;
use schedule::Schedule;
use tokio::{sync::Notify, time::Instant};

use crate::{
    BoxError, Cache, CacheState, Change, Cluster, Event, Priority, Projection, QueueStats, Source,
    queue_stats::StatsSource, setters::setters,
};

/// Work that runs on each cluster, one key at a time. Start it with
/// [`Tracker::run`](crate::Tracker::run).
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
///     async fn reconcile(
///         &self,
///         cluster: &Cluster,
///         nodes: &Self::State,
///         _: &(),
///     ) -> Result<Action, BoxError> {
///         println!("{} has {} nodes", cluster.id(), nodes.all().len());
///         Ok(Action::Done)
///     }
/// }
///
/// let tracker = Tracker::default();
/// let _running = tracker.run(CountNodes, QueueOptions::default());
/// ```
pub trait Reconciler: Send + Sync + 'static {
    /// The reconciler's name in logs and metrics.
    const NAME: &'static str;
    /// Whether the reconciler also runs on a cluster that is on
    /// [`standby`](crate::Registration::standby). Set this only if it writes nothing.
    const RUNS_ON_STANDBY: bool = false;
    /// Names one piece of work within a cluster.
    type Key: Clone + Eq + Hash + Debug + Send + Sync + 'static;
    /// What the reconciler keeps for each cluster, such as caches. Dropped when it stops on that
    /// cluster.
    type State: Send + Sync + 'static;

    /// Whether to run on this cluster. Asked again when the cluster's labels change.
    fn wants(&self, _cluster: &Cluster) -> bool {
        true
    }

    /// Starts on a cluster, which may not be reachable yet. Must not add or remove clusters.
    fn attach(&self, cluster: &Cluster, queue: &Queue<Self::Key>) -> Self::State;

    /// Does the work for one key. An error, a panic or a passed deadline retries that key with
    /// backoff, or parks it if the cluster has become unavailable.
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

impl QueueOptions {
    setters! {
        with_concurrency: concurrency as u32,
        with_qps: qps as f64,
        with_burst: burst as u32,
        with_retry_initial: retry_initial as Duration,
        with_retry_max: retry_max as Duration,
        with_timeout: timeout as Duration,
    }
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

/// One reconciler's keys for one cluster. Cheap to clone.
///
/// A key is queued once however often it is added, and never runs twice at once. While the cluster
/// is unavailable the keys are parked: they cost no timer and no request, and each runs once on
/// recovery.
pub struct Queue<K>(Arc<QueueState<K>>);

struct QueueState<K> {
    reconciler: &'static str,
    cluster: Cluster,
    schedule: Mutex<Schedule<K>>,
    /// Caches that have yet to catch up.
    holds: AtomicUsize,
    changed: Notify,
}

impl<K> QueueState<K> {
    fn is_held(&self) -> bool {
        self.holds.load(SeqCst) > 0
    }
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static> Queue<K> {
    fn new(reconciler: &'static str, cluster: &Cluster, options: QueueOptions) -> Self {
        let state = Arc::new(QueueState {
            reconciler,
            cluster: cluster.clone(),
            schedule: Mutex::new(Schedule::new(options)),
            holds: AtomicUsize::new(0),
            changed: Notify::new(),
        });
        cluster.add_queue(Arc::downgrade(&state) as _);
        Self(state)
    }

    /// Asks for a reconcile. Never waits.
    pub fn add(&self, key: K, priority: Priority) {
        if self.0.schedule.lock().add(key, priority, Instant::now()) {
            self.0
                .cluster
                .observe(|observer| observer.enqueued(self.0.reconciler));
        }
        self.0.changed.notify_one();
    }

    /// As [`Cluster::watch`], and keeps the queue parked while that cache is `Syncing` or `Stale`.
    /// In its other states work goes on, so check [`Cache::state`] before trusting an absence.
    pub fn watch<P: Projection>(
        &self,
        source: Source,
        handler: impl Fn(&Self, Event<'_, P>) + Send + Sync + 'static,
    ) -> Cache<P> {
        let hold = Hold {
            queue: self.clone(),
            held: AtomicBool::new(false),
        };
        hold.acquire();
        self.0.cluster.watch(source, move |event| {
            // Park before the handler and release after it, so that no key runs on a cache that is
            // behind.
            match event {
                Event::Changed(_) => handler(&hold.queue, event),
                Event::State(CacheState::Syncing | CacheState::Stale) => {
                    hold.acquire();
                    handler(&hold.queue, event);
                }
                Event::State(_) => {
                    handler(&hold.queue, event);
                    hold.release();
                }
            }
        })
    }

    /// As [`Self::watch`], for a handler that needs only the changes of objects.
    pub fn watch_changes<P: Projection>(
        &self,
        source: Source,
        handler: impl Fn(&Self, Change<'_, P>) + Send + Sync + 'static,
    ) -> Cache<P> {
        self.watch(source, move |queue, event| {
            if let Event::Changed(change) = event {
                handler(queue, change);
            }
        })
    }
}

/// Keeps a queue parked while one cache is behind.
struct Hold<K> {
    queue: Queue<K>,
    held: AtomicBool,
}

impl<K> Hold<K> {
    fn acquire(&self) {
        let was_held = self.held.swap(true, SeqCst);
        if !was_held {
            self.queue.0.holds.fetch_add(1, SeqCst);
            self.queue.0.changed.notify_one();
        }
    }

    fn release(&self) {
        let was_held = self.held.swap(false, SeqCst);
        if was_held {
            self.queue.0.holds.fetch_sub(1, SeqCst);
            self.queue.0.changed.notify_one();
        }
    }
}

impl<K> Drop for Hold<K> {
    fn drop(&mut self) {
        self.release();
    }
}

impl<K: Clone + Eq + Hash + Send> StatsSource for QueueState<K> {
    fn stats(&self) -> QueueStats {
        let schedule = self.schedule.lock();
        let now = Instant::now();
        let counts = schedule.counts();
        QueueStats {
            reconciler: self.reconciler,
            ready: counts.ready,
            running: counts.running,
            parked: counts.parked,
            unfinished: schedule.run_times(now).sum(),
            longest_running: schedule.run_times(now).max().unwrap_or_default(),
        }
    }
}
