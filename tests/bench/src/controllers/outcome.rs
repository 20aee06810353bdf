//! What one trial has measured, in seconds, and how that is reported.

use super::trials::{Targets, Trial};
use crate::report::Report;

/// How soon after the hub sees a cluster again it must have its changes.
const CATCH_UP_TARGET: f64 = 10.0;

/// One change to a healthy cluster.
pub struct Sample {
    /// After the first of its series.
    pub made: f64,
    /// For one that never arrived, how long it was awaited.
    pub took: f64,
    pub arrived: bool,
}

pub struct Outcome {
    pub usual: f64,
    pub samples: Vec<Sample>,
    pub recovery: Option<Recovery>,
}

/// The arrival of the changes that were made during the outage.
pub struct Recovery {
    /// The last, from the end of the fault. If some never came, how long they were awaited.
    pub after_the_fault: f64,
    /// The slowest, from when the hub saw its cluster again.
    pub after_the_verdict: f64,
    pub missing: usize,
    /// The changes to healthy clusters meanwhile.
    pub samples: Vec<Sample>,
}

/// Of the changes that were made this long after the first, or later.
pub fn longest(samples: &[Sample], from: f64) -> f64 {
    let later = samples.iter().filter(|sample| sample.made >= from);
    later.map(|sample| sample.took).fold(0.0, f64::max)
}

impl Outcome {
    pub fn report(&self, trial: &Trial, targets: Targets, report: &mut Report) {
        let name = trial.name;
        let is_protected = trial.protection.releases_callers();
        let worst = longest(&self.samples, 0.0);
        let target = format!("at most {} s over the usual", targets.extra);
        report.compare(
            &format!("{name}: a change to a healthy cluster"),
            &[("usual", self.usual), ("longest", worst)],
            "s",
            is_protected.then_some((&target, worst <= self.usual + targets.extra)),
        );
        let from = targets.normal_from;
        let later = longest(&self.samples, from);
        let is_normal = later <= 1.5 * self.usual + targets.slack;
        let target = format!("at most 1.5 x the usual + {} s", targets.slack);
        report.one(
            &format!("{name}: the longest from {from} s after the fault"),
            later,
            "s",
            is_protected.then_some((&target, is_normal)),
        );

        let delayed = self
            .samples
            .iter()
            .filter(|sample| sample.took > self.usual + 1.0);
        let last_delayed = delayed.map(|sample| sample.made).fold(0.0, f64::max);
        let measure = format!("{name}: the last change to be delayed by a second is made after");
        report.one(&measure, last_delayed, "s", None);
        let waiting = self.samples.iter().filter(|sample| !sample.arrived).count();
        if waiting > 0 {
            let (count, length) = (self.samples.len(), trial.length);
            let measure = format!("{name}: of {count} changes, still waiting after {length} s");
            report.one(&measure, waiting as f64, "", None);
        }
    }
}

impl Recovery {
    pub fn report(&self, name: &str, usual: f64, has_target: bool, report: &mut Report) {
        let is_quick = self.missing == 0 && self.after_the_verdict <= CATCH_UP_TARGET;
        report.compare(
            &format!("{name}: the clusters that return have their changes"),
            &[
                ("after the fault ends", self.after_the_fault),
                ("after the hub sees them", self.after_the_verdict),
            ],
            "s",
            has_target.then_some(("within 10 s of the hub seeing them", is_quick)),
        );
        if self.missing > 0 {
            let measure = format!("{name}: changes that have not arrived by then");
            report.one(&measure, self.missing as f64, "", None);
        }
        let worst = longest(&self.samples, 0.0);
        report.one(
            &format!("{name}: the longest healthy change during the return"),
            worst,
            "s",
            has_target.then_some(("at most 2 x the usual + 1 s", worst <= 2.0 * usual + 1.0)),
        );
    }
}
