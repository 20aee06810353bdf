//! The result of one pass.

use std::time::Duration;

use cluster_tracker::Error;
use clusterhub_manifests::Identity;

use crate::{fault::Problem, health::Health};

#[derive(Default)]
pub struct PassResult {
    pub interruption: Option<Error>,
    /// The first of the most serious problems.
    pub problem: Option<Problem>,
    /// A request failed permanently in this pass, and not only in an earlier one.
    pub failed_anew: bool,
    /// Of the worst workload.
    pub health: Health<String>,
    /// How many of the wanted objects are as they should be.
    pub in_place: usize,
    pub has_written: bool,
    /// The pass left work for the next, so as to save its progress and see a newer revision.
    pub out_of_time: bool,
    /// Objects that left the set a moment ago are not pruned yet.
    pub awaits_handover: bool,
    /// When to reconcile again, even if nothing changes.
    pub revisit: Option<Duration>,
    pub inventory_is_empty: bool,
}

impl PassResult {
    pub(super) fn note_problem(&mut self, problem: &Problem) {
        if self
            .problem
            .as_ref()
            .is_none_or(|worst| worst.severity < problem.severity)
        {
            self.problem = Some(problem.clone());
        }
    }

    pub(super) fn note_in_place(&mut self, identity: &Identity, health: Health) {
        self.in_place += 1;
        match (health, &self.health) {
            (Health::Failed(why), Health::Current | Health::InProgress(_)) => {
                self.health = Health::Failed(format!("{identity}: {why}"));
            }
            (Health::InProgress(why), Health::Current) => {
                self.health = Health::InProgress(format!("{identity}: {why}"));
            }
            _ => {}
        }
    }

    pub(super) fn revisit_in(&mut self, wait: Duration) {
        self.revisit = Some(self.revisit.map_or(wait, |sooner| sooner.min(wait)));
    }
}
