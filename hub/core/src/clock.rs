//! The hub's clock, which dates verdicts and histories.
//!
//! It starts at the system's time and then runs by the monotonic clock. It follows a step of the
//! system's clock only once that has lasted for minutes, so a brief one changes no length or age.

use std::{sync::LazyLock, time::Duration};

use jiff::{SignedDuration, Timestamp};
use parking_lot::RwLock;
use rustix::time::{ClockId, clock_gettime};

use crate::config::timings::timings;

/// A smaller difference from the system's clock is not worth a step.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(2);
/// Unlike that of `Instant`, this clock runs on while a laptop sleeps.
#[cfg(target_os = "linux")]
const MONOTONIC: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const MONOTONIC: ClockId = ClockId::Monotonic;

/// The hub's time when the monotonic clock was zero.
static ORIGIN: LazyLock<RwLock<Timestamp>> = LazyLock::new(|| RwLock::new(system_origin()));

fn monotonic() -> SignedDuration {
    let time = clock_gettime(MONOTONIC);
    SignedDuration::new(time.tv_sec, time.tv_nsec as i32)
}

fn system_origin() -> Timestamp {
    Timestamp::now() - monotonic()
}

pub fn now() -> Timestamp {
    *ORIGIN.read() + monotonic()
}

/// Moves the hub's clock, forwards or backwards.
pub fn step(by: SignedDuration) {
    *ORIGIN.write() += by;
}

/// Decides when the hub's clock must follow the system's.
#[derive(Default)]
pub struct StepDetector {
    /// By the monotonic clock.
    differs_since: Option<SignedDuration>,
}

impl StepDetector {
    /// The step that is due now, if any. Call this every few seconds.
    pub fn due(&mut self) -> Option<SignedDuration> {
        let difference = system_origin().duration_since(*ORIGIN.read());
        self.judge(difference, monotonic(), timings().clock_step)
    }

    fn judge(
        &mut self,
        difference: SignedDuration,
        now: SignedDuration,
        patience: Duration,
    ) -> Option<SignedDuration> {
        if difference.abs() <= TOLERANCE {
            self.differs_since = None;
            return None;
        }
        let since = *self.differs_since.get_or_insert(now);
        if (now - since).unsigned_abs() < patience {
            return None;
        }
        self.differs_since = None;
        Some(difference)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_difference_that_lasts_is_followed() {
        let mut detector = StepDetector::default();
        let mut judge = |minute, hours| {
            let difference = SignedDuration::from_hours(hours);
            let now = SignedDuration::from_mins(minute);
            let step = detector.judge(difference, now, Duration::from_mins(5));
            step.map(|step| step.as_hours())
        };
        assert_eq!([judge(0, 24), judge(4, 24), judge(5, 0)], [None; 3]);
        assert_eq!([judge(6, -1), judge(10, -1)], [None; 2]);
        assert_eq!(judge(11, -1), Some(-1));
    }
}
