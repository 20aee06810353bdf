//! What a cluster reports about a set after a pass. No I/O.

use super::{
    fault::{Problem, Severity},
    health::Health,
    planner::Outcome,
};
use crate::objects::delivery::{Delivery, DeliveryState, WorkloadHealth};

/// What a pass was about.
pub struct Subject<'a> {
    pub set: &'a str,
    /// Empty while the set is being withdrawn.
    pub revision: &'a str,
    /// The set has a rollout, under which a cluster is done only once it is healthy.
    pub paced: bool,
    /// How many objects the revision has.
    pub objects: usize,
    /// What was reported before the pass.
    pub before: Option<&'a Delivery>,
}

impl Subject<'_> {
    pub fn waiting(&self, message: &str) -> Delivery {
        Delivery::new(self.set, self.revision, DeliveryState::Waiting, message)
    }

    pub fn of_problem(&self, problem: &Problem) -> Delivery {
        let state = match problem.severity {
            Severity::Transient => return self.waiting(&format!("retrying {}", problem.message)),
            Severity::Conflict => DeliveryState::Conflict,
            Severity::Failed => DeliveryState::Failed,
        };
        Delivery::new(self.set, self.revision, state, &problem.message)
    }

    /// None if the pass has learnt nothing that should replace the last report.
    pub fn of_outcome(&self, outcome: &Outcome) -> Option<Delivery> {
        let progress = format!("applying: {} of {} objects", outcome.in_place, self.objects);
        if outcome.interruption.is_some() {
            return (outcome.has_written && !self.was_finished()).then(|| self.waiting(&progress));
        }
        if let Some(problem) = &outcome.problem {
            return Some(self.of_problem(problem));
        }
        if outcome.in_place < self.objects {
            // With time left, this was a repair that left objects out.
            return outcome.out_of_time.then(|| self.waiting(&progress));
        }
        if outcome.out_of_time || (outcome.awaits_handover && !self.was_finished()) {
            return Some(self.waiting("pruning"));
        }
        let (health, state_in_rollout, why) = match &outcome.health {
            Health::Current => (WorkloadHealth::Healthy, DeliveryState::Applied, ""),
            Health::InProgress(why) => (
                WorkloadHealth::Progressing,
                DeliveryState::Progressing,
                why.as_str(),
            ),
            Health::Failed(why) => (
                WorkloadHealth::Unhealthy,
                DeliveryState::Failed,
                why.as_str(),
            ),
        };
        let state = if self.paced {
            state_in_rollout
        } else {
            DeliveryState::Applied
        };
        Some(Delivery {
            health: Some(health),
            ..Delivery::new(self.set, self.revision, state, why)
        })
    }

    fn was_finished(&self) -> bool {
        self.before.is_some_and(|before| {
            before.revision == self.revision && before.state != DeliveryState::Waiting
        })
    }
}
