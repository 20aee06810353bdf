//! What a cluster can tell about its queues without knowing their reconcilers.

use std::time::Duration;

/// One queue at one moment.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QueueStats {
    /// [`Reconciler::NAME`](crate::Reconciler::NAME).
    pub reconciler: &'static str,
    /// Keys that wait only for a free slot or the rate limit.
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

pub(crate) trait StatsSource: Send + Sync {
    fn stats(&self) -> QueueStats;
}
