//! When a link is checked, and how long a check may take. The time is passed in.

use std::time::Duration;

use tokio::time::Instant;

use crate::Settings;

/// How long a caller may go unanswered before the link is checked.
pub(super) const GRACE: Duration = Duration::from_millis(500);

/// A link's timings, which follow from the slowest of its clusters' settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Timings {
    /// Silence after which a link with open streams is checked.
    pub idle: Duration,
    /// How long a check waits for any bytes.
    pub time_limit: Duration,
    /// Time between the trials of a lost link.
    pub trial_interval: Duration,
    /// How long a read from storage may take.
    pub read_limit: Duration,
}

/// What is known of a link that is not lost.
#[derive(Clone, Copy)]
pub(super) struct Evidence {
    /// When the other end last showed that it is there.
    pub heard: Instant,
    /// The first dial or write since then.
    pub unanswered: Option<Instant>,
    /// When some link last went silent.
    pub alarm: Option<Instant>,
    pub has_streams: bool,
}

/// For each timing that a link uses, the longest.
pub(super) fn slowest(all: &[Settings]) -> Settings {
    let mut slowest = all.first().cloned().unwrap_or_default();
    for other in all {
        slowest.connect_timeout = slowest.connect_timeout.max(other.connect_timeout);
        slowest.probe_interval = slowest.probe_interval.max(other.probe_interval);
        slowest.probe_timeout = slowest.probe_timeout.max(other.probe_timeout);
        slowest.keepalive_interval = slowest.keepalive_interval.max(other.keepalive_interval);
        slowest.keepalive_timeout = slowest.keepalive_timeout.max(other.keepalive_timeout);
        slowest.failure_threshold = slowest.failure_threshold.max(other.failure_threshold);
        slowest.backoff_initial = slowest.backoff_initial.max(other.backoff_initial);
    }
    slowest.bounded()
}

impl Timings {
    pub fn of(settings: &Settings) -> Self {
        let usual = Settings::default();
        // A check may have to dial, which takes longer than a ping.
        let for_a_dial = settings.connect_timeout.min(usual.keepalive_timeout);
        let mut one_try = settings.keepalive_timeout.max(for_a_dial);
        // The default timeouts are generous, so one that was raised means that the link needs it.
        if settings.connect_timeout > usual.connect_timeout {
            one_try = one_try.max(settings.connect_timeout);
        }
        if settings.probe_timeout > usual.probe_timeout {
            one_try = one_try.max(settings.probe_timeout);
        }
        // The silence that causes the check counts as the first failure.
        let tries = (settings.failure_threshold - 1).clamp(1, 100);
        Self {
            idle: settings.keepalive_interval.min(settings.probe_interval),
            time_limit: one_try * tries,
            read_limit: (one_try.max(usual.probe_timeout)) * tries,
            trial_interval: (settings.backoff_initial * 2).max(one_try * 2 / 3),
        }
    }

    /// When to check the link, if nothing is heard until then.
    pub fn check_due(&self, evidence: Evidence) -> Option<Instant> {
        let for_a_caller = evidence.unanswered.map(|since| since + GRACE);
        let for_silence = evidence.has_streams.then(|| evidence.heard + self.idle);
        // A large fleet always has some outage, so an alarm at most doubles a link's checks.
        let for_an_alarm = evidence
            .alarm
            .filter(|alarm| *alarm > evidence.heard)
            .map(|alarm| alarm.max(evidence.heard + self.idle / 2));
        [for_a_caller, for_silence, for_an_alarm]
            .into_iter()
            .flatten()
            .min()
    }

    /// How long into a check its answer is overdue, given how long the last check took.
    pub fn overdue_after(&self, last_check: Duration) -> Duration {
        (last_check * 2).clamp(self.time_limit / 6, self.time_limit / 2)
    }

    /// When, within a check, to dial again. A dial that began in a stall may never be answered, so
    /// these dials begin as late as possible while leaving time for an answer.
    pub fn late_dials(&self) -> [Duration; 2] {
        [self.time_limit.mul_f64(0.7), self.time_limit.mul_f64(0.85)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn idle_since(heard: Instant) -> Evidence {
        Evidence {
            heard,
            unanswered: None,
            alarm: None,
            has_streams: true,
        }
    }

    fn lost_after(settings: &[Settings], change: impl FnOnce(&mut Evidence)) -> Option<Duration> {
        let timings = Timings::of(&slowest(settings));
        let start = Instant::now();
        let mut evidence = idle_since(start);
        change(&mut evidence);
        Some(timings.check_due(evidence)? + timings.time_limit - start)
    }

    fn write_at_once(evidence: &mut Evidence) {
        evidence.unanswered = Some(evidence.heard);
    }

    #[test]
    fn by_default_a_waiting_caller_is_released_after_three_and_a_half_seconds() {
        assert_eq!(lost_after(&[], write_at_once), Some(SECOND * 7 / 2));
    }

    #[test]
    fn by_default_an_idle_caller_is_released_after_seven_seconds() {
        assert_eq!(lost_after(&[], |_| ()), Some(SECOND * 7));
    }

    #[test]
    fn a_link_without_streams_is_checked_only_on_an_alarm() {
        assert_eq!(
            lost_after(&[], |evidence| evidence.has_streams = false),
            None
        );
        let alarmed = |evidence: &mut Evidence| {
            evidence.has_streams = false;
            evidence.alarm = Some(evidence.heard + SECOND);
        };
        assert_eq!(lost_after(&[], alarmed), Some(SECOND * 5));
    }

    #[test]
    fn an_alarm_from_before_the_last_answer_is_ignored() {
        let old_alarm = |evidence: &mut Evidence| evidence.alarm = Some(evidence.heard - SECOND);
        assert_eq!(lost_after(&[], old_alarm), Some(SECOND * 7));
    }

    #[test]
    fn each_slower_setting_of_any_cluster_is_honoured() {
        let usual = Settings::default;
        for slower in [
            usual().with_keepalive_timeout(SECOND * 12),
            usual().with_connect_timeout(SECOND * 12),
            usual().with_probe_timeout(SECOND * 12),
            usual().with_failure_threshold(5),
        ] {
            let lost = lost_after(&[usual(), slower, usual()], write_at_once);
            assert_eq!(lost, Some(GRACE + SECOND * 12));
        }
    }

    #[test]
    fn a_check_dials_after_a_stall_of_two_seconds_with_time_to_spare() {
        let timings = Timings::of(&Settings::default());
        for dial in timings.late_dials() {
            assert!(dial > SECOND * 2 && dial + SECOND * 2 / 5 < timings.time_limit);
        }
    }
}
