//! When a link reads from storage, and on how many connections. The time is passed in.

use std::time::Duration;

use tokio::time::Instant;

use crate::link::{
    plan::IDLE_CHECK_SPACING,
    timings::{GRACE, Timings},
};

/// How many new connections repeat a read that is overdue. If one server of three is bad, and the
/// balancer chooses at random, all of them meet it once in 729 times.
const REPEATS: u32 = 6;

/// The reasons for a check.
#[derive(Clone, Copy, Default)]
pub(super) struct Demand {
    /// The first dial or write since the last check began.
    pub asked: Option<Instant>,
    /// When another link's read was last overdue.
    pub alarm: Option<Instant>,
    /// Whether the link has had no caller lately.
    pub is_idle: bool,
}

pub(super) fn check_due(
    demand: Demand,
    last_check: Option<Instant>,
    timings: &Timings,
) -> Option<Instant> {
    let for_a_caller = demand.asked.map(|asked| asked + GRACE);
    let for_an_alarm = demand.alarm.filter(|alarm| Some(*alarm) > last_check);
    let wanted = for_a_caller.into_iter().chain(for_an_alarm).min()?;
    let mut spacing = timings.idle * 3 / 4;
    if demand.is_idle {
        spacing = spacing.max(IDLE_CHECK_SPACING);
    }
    Some(last_check.map_or(wanted, |last| wanted.max(last + spacing)))
}

/// The reads of one check or trial.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    /// How long each read may take.
    pub limit: Duration,
    /// When the first read is overdue. None for a trial, which is one read on a new connection.
    pub overdue: Option<Duration>,
}

impl Schedule {
    /// `usual` is how long the last answer took.
    pub fn of_a_check(limit: Duration, usual: Duration) -> Self {
        let overdue = Some((usual * 2).clamp(limit / 5, limit / 2));
        Self { limit, overdue }
    }

    pub fn of_a_trial(limit: Duration) -> Self {
        Self {
            limit,
            overdue: None,
        }
    }

    /// When the read is repeated on a new connection. The last repeat has time for its answer
    /// before the first read ends.
    pub fn repeats(self) -> impl Iterator<Item = Duration> {
        let last = self.limit.mul_f64(0.7);
        self.overdue.into_iter().flat_map(move |first| {
            (0..REPEATS).map(move |number| first + (last - first) * number / (REPEATS - 1))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    const SECOND: Duration = Duration::from_secs(1);

    /// How long after the last check the next one is due.
    fn wait(demand: impl FnOnce(Instant) -> Demand) -> Option<Duration> {
        let last = Instant::now();
        let timings = Timings::of(&Settings::default());
        check_due(demand(last), Some(last), &timings).map(|due| due - last)
    }

    #[test]
    fn a_link_whose_callers_are_quiet_reads_nothing() {
        assert_eq!(wait(|_| Demand::default()), None);
    }

    #[test]
    fn a_write_is_followed_by_a_read_but_at_most_every_three_seconds() {
        let asked_after = |delay| {
            wait(|last| Demand {
                asked: Some(last + delay),
                ..Demand::default()
            })
        };
        assert_eq!(asked_after(Duration::ZERO), Some(SECOND * 3));
        assert_eq!(asked_after(SECOND * 60), Some(SECOND * 60 + GRACE));
    }

    #[test]
    fn alarms_check_an_idle_link_at_most_twice_a_minute_and_each_only_once() {
        let idle = |alarm| Demand {
            asked: None,
            alarm: Some(alarm),
            is_idle: true,
        };
        assert_eq!(wait(|last| idle(last + SECOND)), Some(SECOND * 30));
        assert_eq!(wait(idle), None);
    }

    #[test]
    fn every_repeat_has_time_for_an_answer_however_slow_the_server_usually_is() {
        for usual in [Duration::ZERO, SECOND, SECOND * 4] {
            let repeats = Vec::from_iter(Schedule::of_a_check(SECOND * 5, usual).repeats());
            assert_eq!(repeats.len(), 6);
            assert!(repeats[0] >= SECOND && repeats[5] == SECOND * 7 / 2);
        }
        assert_eq!(Schedule::of_a_trial(SECOND * 5).repeats().count(), 0);
    }
}
