//! What a cluster reports about a set after a pass.

use std::{collections::BTreeMap, time::Duration};

use cluster_tracker::{Action, BoxError};
use clusterhub_api::HeldChange;
use clusterhub_core::{
    fleet::Announced,
    workload_cluster::delivery::{Delivery, DeliveryState, WorkloadHealth},
};

use crate::{
    fault::{Fault, Problem, Severity},
    health::Health,
    planner::PassResult,
};

/// The delay after an interrupted pass that made progress. The queue's backoff would grow with
/// every reset of a link.
const RESUME_AFTER: Duration = Duration::from_millis(250);

/// One set's entry in what a cluster reports.
pub struct Reporter<'a> {
    pub set: &'a str,
    /// By the set's name.
    pub deliveries: &'a Announced<BTreeMap<String, Delivery>>,
}

impl Reporter<'_> {
    pub fn last(&self) -> Option<Delivery> {
        self.deliveries
            .read(|deliveries| deliveries.get(self.set).cloned())
    }

    /// Keeps the reported change that waits for a confirmation.
    pub fn report(&self, delivery: Delivery) {
        let held = self.last().and_then(|last| last.held);
        let delivery = Delivery { held, ..delivery };
        self.deliveries.set_entry(self.set, Some(delivery));
    }

    pub fn hold(&self, held: Option<HeldChange>) {
        let delivery = self.last().map(|last| Delivery { held, ..last });
        self.deliveries.set_entry(self.set, delivery);
    }

    pub fn stop(&self) {
        self.deliveries.set_entry(self.set, None);
    }

    /// An error is returned to have it logged and counted. The planner spaces the retries itself.
    pub fn conclude(&self, subject: &Subject, outcome: PassResult) -> Result<Action, BoxError> {
        if let Some(delivery) = subject.of_outcome(&outcome) {
            self.report(delivery);
        }
        match (outcome.interruption, outcome.problem) {
            (Some(_), _) if outcome.has_written => Ok(Action::RequeueAfter(RESUME_AFTER)),
            (Some(error), _) => Err(error.into()),
            (None, Some(problem)) if outcome.failed_anew => Err(problem.message.into()),
            (None, _) => Ok(outcome.revisit.map_or(Action::Done, Action::RequeueAfter)),
        }
    }

    /// For a pass that could not begin.
    pub fn give_up(&self, subject: &Subject, fault: Fault) -> Result<Action, BoxError> {
        match fault {
            Fault::Interrupted(error) => Err(error.into()),
            Fault::Problem(problem) => {
                self.report(subject.of_problem(&problem));
                Err(problem.message.into())
            }
        }
    }
}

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
    pub before: Option<Delivery>,
}

impl Subject<'_> {
    pub fn waiting(&self, message: &str) -> Delivery {
        Delivery::new(self.set, self.revision, DeliveryState::Waiting, message)
    }

    fn of_problem(&self, problem: &Problem) -> Delivery {
        let state = match problem.severity {
            Severity::Transient => return self.waiting(&format!("retrying {}", problem.message)),
            Severity::Conflict => DeliveryState::Conflict,
            Severity::Failed => DeliveryState::Failed,
        };
        Delivery::new(self.set, self.revision, state, &problem.message)
    }

    /// None if the pass has learnt nothing that should replace the last report.
    fn of_outcome(&self, outcome: &PassResult) -> Option<Delivery> {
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
        self.before.as_ref().is_some_and(|before| {
            before.revision == self.revision && before.state != DeliveryState::Waiting
        })
    }
}
