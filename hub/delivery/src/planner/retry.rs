//! Spaces the attempts at something that keeps failing. The time is passed in.
//!
//! The queue's own backoff cannot do this, since any change to any of a set's objects resets it.

use std::time::Duration;

use cluster_tracker::{Backoff, QueueOptions};
use tokio::time::Instant;

#[derive(Default)]
pub struct Retry {
    failures: u32,
    due: Option<Instant>,
}

impl Retry {
    /// Notes a failure, and says how long to wait.
    pub fn failed(&mut self, options: &QueueOptions, now: Instant) -> Duration {
        let wait = Backoff::new(options.retry_initial, options.retry_max).delay(self.failures);
        self.failures += 1;
        self.due = Some(now + wait);
        wait
    }

    pub fn wait_left(&self, now: Instant) -> Duration {
        self.due.map_or(Duration::ZERO, |due| due - now)
    }
}
