//! What the tracker reports about its work, for metrics.

use std::time::Duration;

use crate::ClusterId;

/// Hears of finished work, for metrics. Called on hot paths: never block. A method that panics
/// loses its report and nothing else.
pub trait Observer: Send + Sync + 'static {
    /// A request got its response headers, or failed. Probes are not reported.
    fn request(&self, _report: &RequestReport) {}

    /// A key entered the named reconciler's queue.
    fn enqueued(&self, _reconciler: &'static str) {}

    /// A reconcile ended.
    fn reconciled(&self, _report: &ReconcileReport) {}

    /// One of the tracker's own tasks panicked, and what it looked after is no longer kept current.
    /// A reconcile that panics is not reported here, since it is retried.
    fn task_panicked(&self, _report: &TaskReport) {}
}

impl Observer for () {}

/// One request, retries included.
#[derive(Debug)]
#[non_exhaustive]
pub struct RequestReport {
    /// The cluster.
    pub cluster: ClusterId,
    /// The HTTP method.
    pub method: http::Method,
    /// The HTTP status; none if there was no answer.
    pub code: Option<u16>,
    /// Time spent waiting for the rate limit.
    pub throttled: Duration,
    /// Time from then until the response headers.
    pub duration: Duration,
}

/// One run of a reconciler.
#[derive(Debug)]
#[non_exhaustive]
pub struct ReconcileReport {
    /// The cluster.
    pub cluster: ClusterId,
    /// [`Reconciler::NAME`](crate::Reconciler::NAME).
    pub reconciler: &'static str,
    /// How long the key was ready before it ran. Time spent parked does not count.
    pub waited: Duration,
    /// How long the reconcile ran.
    pub duration: Duration,
    /// How the reconcile ended.
    pub outcome: Outcome,
}

/// One of the tracker's own tasks, which panicked.
#[derive(Debug)]
#[non_exhaustive]
pub struct TaskReport {
    /// The task's name, such as `prober` or `reflector`.
    pub task: &'static str,
    /// The cluster that the task served; none if it served all of them.
    pub cluster: Option<ClusterId>,
}

/// How a reconcile ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Nothing is left to do.
    Done,
    /// The reconciler asked to run again later.
    Requeued,
    /// The cluster became unavailable; the key runs again on recovery.
    Parked,
    /// The reconciler returned an error.
    Failed,
    /// The reconcile passed its deadline.
    TimedOut,
    /// The reconciler panicked.
    Panicked,
}
