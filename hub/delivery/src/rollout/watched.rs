//! What the leader measures of one set on the monotonic clock. The time is passed in.

use std::time::Duration;

use clusterhub_api::ManifestSetStatus;
use clusterhub_core::kubernetes::{conditions::whole_seconds, marks};
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

/// A smaller difference between the two clocks is drift, and not a step.
const LEAST_STEP: Duration = Duration::from_secs(2);

/// One moment, by both clocks.
#[derive(Clone, Copy)]
pub struct Moment {
    pub wall: Timestamp,
    pub monotonic: Instant,
}

#[derive(Clone)]
pub struct Watched {
    /// When the times in the set's status were last right.
    pub stored_at: Moment,
    /// A digest of the clusters whose withdrawal is not ordered.
    unordered: String,
    unordered_since: Instant,
}

impl Moment {
    pub fn now() -> Self {
        Self {
            wall: Timestamp::now(),
            monotonic: Instant::now(),
        }
    }
}

impl Watched {
    pub fn new(now: Moment) -> Self {
        Self {
            stored_at: now,
            unordered: String::new(),
            unordered_since: now.monotonic,
        }
    }

    /// For how long exactly these clusters have been leaving with no order.
    pub fn unordered_for(&mut self, clusters: &[&str], now: Moment) -> Duration {
        let digest = marks::digest(clusters.join(" "), 16);
        if digest != self.unordered {
            self.unordered = digest;
            self.unordered_since = now.monotonic;
        }
        now.monotonic - self.unordered_since
    }

    /// Shifts the stored start times by any step of the wall clock, so that the step makes no wait
    /// shorter or longer.
    pub fn follow_clock_step(&self, status: &mut ManifestSetStatus, now: Moment) {
        let elapsed = SignedDuration::try_from(now.monotonic - self.stored_at.monotonic);
        let step = now.wall.duration_since(self.stored_at.wall) - elapsed.unwrap_or_default();
        if step.unsigned_abs() < LEAST_STEP {
            return;
        }
        let mut times = Vec::new();
        if let Some(waves) = &mut status.waves {
            times.extend(&mut waves.soaking_since);
        }
        if let Some(withdrawal) = &mut status.withdrawal {
            times.extend(&mut withdrawal.soaking_since);
            times.extend(withdrawal.recent.iter_mut().map(|recent| &mut recent.time));
        }
        for time in times {
            let rounded_up = step + SignedDuration::from_millis(999);
            *time = whole_seconds(time.0.saturating_add(rounded_up).unwrap_or(time.0));
        }
    }
}
