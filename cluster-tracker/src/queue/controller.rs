//! Gives a reconciler a queue and a worker on each cluster that it wants.

use std::sync::Arc;

use dashmap::DashMap;
use tokio_util::sync::DropGuard;

use super::{Queue, QueueOptions, Reconciler, worker::Worker};
use crate::{Cluster, ClusterId, Priority};

/// A running [`Reconciler`]. Cheap to clone; dropping the last clone stops it and cancels its
/// reconciles.
#[must_use = "dropping a Controller stops it"]
pub struct Controller<R: Reconciler>(Arc<Workers<R>>);

struct Workers<R: Reconciler> {
    reconciler: Arc<R>,
    options: QueueOptions,
    by_cluster: DashMap<ClusterId, RunningWorker<R>>,
}

struct RunningWorker<R: Reconciler> {
    worker: Arc<Worker<R>>,
    _task: DropGuard,
}

impl<R: Reconciler> Clone for Controller<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R: Reconciler> Controller<R> {
    pub(crate) fn new(reconciler: R, options: QueueOptions) -> Self {
        Self(Arc::new(Workers {
            reconciler: Arc::new(reconciler),
            options,
            by_cluster: DashMap::new(),
        }))
    }

    /// Adds a key from outside a cluster, if the reconciler runs on that cluster.
    pub fn enqueue(&self, cluster: &ClusterId, key: R::Key, priority: Priority) {
        if let Some(queue) = self.queue(cluster) {
            queue.add(key, priority);
        }
    }

    /// The reconciler that it runs.
    pub fn reconciler(&self) -> &R {
        &self.0.reconciler
    }

    pub(crate) fn attachment(&self) -> Arc<dyn Attachment> {
        self.0.clone()
    }

    /// A cluster's queue, for keys that come from outside that cluster. None if the reconciler is
    /// not on it.
    pub fn queue(&self, cluster: &ClusterId) -> Option<Queue<R::Key>> {
        let running = self.0.by_cluster.get(cluster)?;
        Some(running.worker.queue.clone())
    }

    /// What [`Reconciler::attach`] returned for a cluster.
    pub fn state(&self, cluster: &ClusterId) -> Option<Arc<R::State>> {
        let running = self.0.by_cluster.get(cluster)?;
        Some(running.worker.state.clone())
    }
}

/// How the tracker tells a controller of its clusters.
pub(crate) trait Attachment: Send + Sync {
    /// Starts or stops on a cluster that is new, has new labels, or enters or leaves standby.
    fn review(&self, cluster: &Cluster);
    fn detach(&self, id: &ClusterId);
}

impl<R: Reconciler> Attachment for Workers<R> {
    fn review(&self, cluster: &Cluster) {
        let may_run = R::RUNS_ON_STANDBY || !cluster.is_standby();
        if !may_run || !self.reconciler.wants(cluster) {
            return self.detach(cluster.id());
        }
        if self.by_cluster.contains_key(cluster.id()) {
            return;
        }
        let queue = Queue::new(R::NAME, cluster, self.options.clone());
        let worker = Arc::new(Worker {
            reconciler: self.reconciler.clone(),
            state: Arc::new(self.reconciler.attach(cluster, &queue)),
            queue,
            options: self.options.clone(),
        });
        let stop = cluster.monitor().alive.child_token();
        let running = RunningWorker {
            worker: worker.clone(),
            _task: stop.clone().drop_guard(),
        };
        self.by_cluster.insert(cluster.id().clone(), running);
        cluster
            .transport()
            .shared
            .spawn("queue worker", Some(cluster.id()), stop, worker.run());
    }

    fn detach(&self, id: &ClusterId) {
        self.by_cluster.remove(id);
    }
}
