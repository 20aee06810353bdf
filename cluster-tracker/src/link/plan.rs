//! Decides what a link's watcher does next. The time is passed in, and nothing here waits.

use std::time::Duration;

use tokio::time::Instant;

use super::timings::{Evidence, Timings};

/// How long after its last caller a link stays active. client-go's informers wait up to a minute
/// between tries, and should find at the next one that a cluster is back.
pub(super) const ACTIVE_FOR: Duration = Duration::from_secs(65);
/// How long after its last caller a link is watched at all. Flux closes its connections between
/// reconciles, and its workers would otherwise find the dead clusters one after another.
const WATCHED_FOR: Duration = Duration::from_hours(2);
/// The least time between the checks of an idle link.
pub(super) const IDLE_CHECK_SPACING: Duration = Duration::from_secs(30);
/// An idle link is not redialled, so it forgets a loss. By then the breaker has a verdict.
const IDLE_LOSS_LIFETIME: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub(super) enum LinkState {
    Reachable(Evidence),
    Lost { since: Instant },
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// Wait until this time, or until something changes.
    Wait(Instant),
    Check,
    /// Dial a link that has been lost since this time.
    Redial(Instant),
    ForgetLoss,
    End,
}

pub(super) struct Planner {
    /// An idle link ignores the alarms from before this time.
    alarms_count_from: Instant,
}

impl Planner {
    pub fn new(now: Instant) -> Self {
        Self {
            alarms_count_from: now,
        }
    }

    /// `last_caller` is `now` while the link has streams.
    pub fn next(
        &mut self,
        now: Instant,
        last_caller: Instant,
        state: LinkState,
        timings: &Timings,
    ) -> Step {
        let watched_until = last_caller + WATCHED_FOR;
        if watched_until <= now {
            return Step::End;
        }
        let is_idle = last_caller + ACTIVE_FOR <= now;
        let mut evidence = match state {
            LinkState::Reachable(evidence) => evidence,
            LinkState::Lost { since } if !is_idle => return Step::Redial(since),
            LinkState::Lost { since } if now < since + IDLE_LOSS_LIFETIME => {
                return Step::Wait(since + IDLE_LOSS_LIFETIME);
            }
            LinkState::Lost { .. } => {
                self.alarms_count_from = self.alarms_count_from.max(now);
                return Step::ForgetLoss;
            }
        };
        if is_idle {
            evidence.alarm.take_if(|at| *at < self.alarms_count_from);
        }
        match timings.check_due(evidence) {
            Some(due) if due <= now => {
                if is_idle {
                    self.alarms_count_from = now + IDLE_CHECK_SPACING;
                }
                Step::Check
            }
            Some(due) => Step::Wait(due.min(watched_until)),
            None => Step::Wait(watched_until),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    /// A link whose last caller left, and whose server was last heard, at second 0.
    struct Scene(Instant, Planner);

    impl Scene {
        fn new() -> Self {
            let start = Instant::now();
            Self(start, Planner::new(start))
        }

        fn at(&self, second: u64) -> Instant {
            self.0 + Duration::from_secs(second)
        }

        fn step(&mut self, now: u64, state: LinkState) -> Step {
            let timings = Timings::of(&Settings::default());
            self.1.next(self.at(now), self.0, state, &timings)
        }

        fn lost(&mut self, since: u64, now: u64) -> Step {
            let since = self.at(since);
            self.step(now, LinkState::Lost { since })
        }

        fn alarm(&mut self, raised: u64, now: u64) -> Step {
            let evidence = Evidence {
                heard: self.0,
                unanswered: None,
                alarm: Some(self.at(raised)),
                has_streams: false,
            };
            self.step(now, LinkState::Reachable(evidence))
        }
    }

    #[test]
    fn a_lost_link_is_redialled_for_a_minute_after_its_last_caller_and_then_forgets_the_loss() {
        let mut link = Scene::new();
        assert_eq!(link.lost(60, 64), Step::Redial(link.at(60)));
        assert_eq!(link.lost(60, 65), Step::Wait(link.at(75)));
        assert_eq!(link.lost(60, 75), Step::ForgetLoss);
        assert_eq!(link.alarm(74, 75), Step::Wait(link.at(7200)));
    }

    #[test]
    fn alarms_check_an_idle_link_at_most_twice_a_minute_and_only_for_two_hours() {
        let mut link = Scene::new();
        assert_eq!(link.alarm(100, 100), Step::Check);
        assert_eq!(link.alarm(129, 129), Step::Wait(link.at(7200)));
        assert_eq!(link.alarm(130, 130), Step::Check);
        assert_eq!(link.alarm(7200, 7200), Step::End);
    }
}
