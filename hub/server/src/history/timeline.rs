//! How many clusters were down in each part of a range of time. No I/O.

use std::collections::BTreeMap;

use clusterhub_api::rest;

use super::{
    ledger::{Interval, Kind, Ledger, Seconds},
    period::timestamp,
};

pub struct Timeline {
    steps: Vec<Interval>,
    items: Vec<rest::Step>,
    down: Overlaps,
    expected: Overlaps,
}

/// For each time, how many intervals begin there less how many end.
#[derive(Default)]
struct Overlaps(BTreeMap<Seconds, i64>);

impl Overlaps {
    fn add(&mut self, interval: Interval) {
        *self.0.entry(interval.start).or_default() += 1;
        *self.0.entry(interval.end).or_default() -= 1;
    }

    /// The most intervals that overlap at one moment of each step. The steps are consecutive.
    fn peaks(self, steps: &[Interval]) -> Vec<i64> {
        let mut changes = self.0.into_iter().peekable();
        let mut count = 0;
        let mut peaks = Vec::new();
        for step in steps {
            while let Some((_, change)) = changes.next_if(|(time, _)| *time <= step.start) {
                count += change;
            }
            let mut peak = count;
            while let Some((_, change)) = changes.next_if(|(time, _)| *time < step.end) {
                count += change;
                peak = peak.max(count);
            }
            peaks.push(peak);
        }
        peaks
    }
}

impl Timeline {
    pub fn new(steps: Vec<Interval>) -> Self {
        let empty = |step: &Interval| rest::Step {
            start: timestamp(step.start),
            ..Default::default()
        };
        Self {
            items: steps.iter().map(empty).collect(),
            steps,
            down: Overlaps::default(),
            expected: Overlaps::default(),
        }
    }

    /// The cluster does not count after `end`.
    pub fn add(&mut self, ledger: &Ledger, end: Seconds) {
        let steps = self.steps.iter().zip(&mut self.items);
        for (step, clusters) in steps.filter(|(step, _)| step.start < end) {
            let totals = ledger.totals(step);
            if totals.down > 0 {
                clusters.down += 1;
            } else if totals.expected > 0 {
                clusters.expected += 1;
            } else if totals.unobserved(step) > 0 {
                clusters.unobserved += 1;
            } else {
                clusters.up += 1;
            }
        }
        // Merged detail does not say when in its hour or day a cluster was down.
        for (bucket, interval) in ledger.bucket_intervals() {
            if bucket.totals.down > 0 {
                self.down.add(interval);
            } else if bucket.totals.expected > 0 {
                self.expected.add(interval);
            }
        }
        let start = self.steps.first().map_or(end, |first| first.start);
        for (kind, interval) in ledger.span_intervals(0).filter(|(_, at)| at.end > start) {
            match kind {
                Kind::Down {
                    expected: false, ..
                } => self.down.add(interval),
                Kind::Down { expected: true, .. } => self.expected.add(interval),
                Kind::Up | Kind::Unobserved => {}
            }
        }
    }

    pub fn finish(mut self) -> Vec<rest::Step> {
        let down = self.down.peaks(&self.steps);
        let expected = self.expected.peaks(&self.steps);
        for (item, (down, expected)) in self.items.iter_mut().zip(down.into_iter().zip(expected)) {
            item.peak_down = Some(down);
            item.peak_expected = Some(expected);
        }
        self.items
    }
}
