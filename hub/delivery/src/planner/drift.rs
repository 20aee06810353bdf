//! Backs off the repairs of an object that something keeps changing. The time is passed in.

use std::time::Duration;

use cluster_tracker::Backoff;
use tokio::time::Instant;

/// Repairs of one object that are made at once. After that, each waits twice as long as the one
/// before.
const FREE_REPAIRS: u32 = 3;
const BACKOFF: Backoff = Backoff::new(Duration::from_mins(1), Duration::from_hours(1));
/// How long an object must stay unchanged for its repairs to be forgotten.
const PEACE: Duration = Duration::from_mins(10);

/// How often an object has had to be repaired.
#[derive(Default)]
pub struct Drift {
    repairs: u32,
    repaired_at: Option<Instant>,
    /// When it was first seen to have drifted again.
    seen_at: Option<Instant>,
}

impl Drift {
    /// Notes that the object has drifted, and says how long its repair must wait.
    pub fn wait(&mut self, now: Instant) -> Duration {
        let Some(repaired_at) = self.repaired_at else {
            return Duration::ZERO;
        };
        let seen_at = *self.seen_at.get_or_insert(now);
        if seen_at - repaired_at >= PEACE {
            self.repairs = 0;
        }
        let Some(doublings) = self.repairs.checked_sub(FREE_REPAIRS) else {
            return Duration::ZERO;
        };
        BACKOFF.delay(doublings).saturating_sub(now - repaired_at)
    }

    pub fn repaired(&mut self, now: Instant) {
        self.repairs += 1;
        self.repaired_at = Some(now);
        self.seen_at = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drift_that_keeps_coming_back_is_backed_off_until_there_is_peace() {
        let mut drift = Drift::default();
        let mut now = Instant::now();
        let mut round = |quiet: Duration| {
            now += quiet;
            let wait = drift.wait(now);
            now += wait;
            assert!(drift.wait(now).is_zero());
            drift.repaired(now);
            wait.as_secs()
        };
        assert_eq!(
            [(); 11].map(|()| round(Duration::ZERO)),
            [0, 0, 0, 60, 120, 240, 480, 960, 1920, 3600, 3600]
        );
        assert_eq!([PEACE, Duration::ZERO].map(round), [0, 0]);
    }
}
