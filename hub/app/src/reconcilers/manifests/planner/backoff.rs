//! Spaces the attempts at something that keeps failing. It is handed the time.
//!
//! The queue's own backoff cannot do this, since any change to any of a set's objects ends it.

use std::time::Duration;

use cluster_tracker::QueueOptions;
use tokio::time::Instant;

#[derive(Default)]
pub struct Backoff {
    failures: u32,
    due: Option<Instant>,
}

impl Backoff {
    /// Notes a failure, and says how long to wait.
    pub fn failed(&mut self, options: &QueueOptions, now: Instant) -> Duration {
        let factor = 2u32.saturating_pow(self.failures);
        let wait = options
            .retry_initial
            .saturating_mul(factor)
            .min(options.retry_max);
        self.failures += 1;
        self.due = Some(now + wait);
        wait
    }

    pub fn wait_left(&self, now: Instant) -> Duration {
        self.due.map_or(Duration::ZERO, |due| due - now)
    }
}
