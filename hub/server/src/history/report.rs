//! The figures of a report, which the command line and the dashboard both show as they are. No I/O.

use std::{cmp::Reverse, collections::BTreeMap};

use clusterhub_api::rest;
use clusterhub_core::fleet::view::ClusterView;

use super::{
    ledger::{Interval, Ledger, Seconds, Totals},
    period::timestamp,
    questions::{self, Outage},
};

/// A cluster without outages is named if it was unobserved for one such part of the range.
const UNOBSERVED_PARTS: Seconds = 100;

pub fn availability(view: ClusterView, ledger: &Ledger, asked: &Interval) -> rest::Availability {
    let range = ledger.rounded(asked);
    let totals = ledger.totals(&range);
    let outages = ledger.outages(&range);
    let mut reasons = reasons_by_cost(ledger, &outages, &range).into_iter();
    rest::Availability {
        namespace: view.id.namespace().into(),
        name: view.id.name().into(),
        labels: view.labels,
        since: timestamp(range.start),
        until: timestamp(range.end),
        up_seconds: totals.up,
        down_seconds: totals.down,
        expected_seconds: totals.expected,
        unobserved_seconds: totals.unobserved(&range),
        available_percent: percent(totals.up, totals.down),
        outages: questions::count(&outages),
        reason: reasons.next(),
        other_reasons: reasons.collect(),
        last_outage_start: outages.last().map(|last| timestamp(last.start)),
        ongoing: outages.last().is_some_and(|last| !last.has_ended),
        ..Default::default()
    }
}

/// Only the part of an outage that lies within the range counts.
fn reasons_by_cost(ledger: &Ledger, outages: &[Outage], range: &Interval) -> Vec<String> {
    let mut costs = BTreeMap::<&str, Totals>::new();
    for outage in outages {
        let part = outage.start.max(range.start)..outage.last_down.min(range.end);
        let cost = costs.entry(&outage.cause.reason).or_default();
        cost.add(ledger.totals(&part));
    }
    let mut costs = Vec::from_iter(costs);
    costs.sort_by_key(|(_, cost)| Reverse((cost.down, cost.expected)));
    costs.into_iter().map(|(reason, _)| reason.into()).collect()
}

/// Rounded down, so that any outage shows.
fn percent(up: Seconds, down: Seconds) -> Option<f64> {
    let hundredths = (up * 10_000).checked_div(up + down)?;
    Some(hundredths as f64 / 100.0)
}

fn count_in(group: &mut rest::Group, cluster: &rest::Availability) {
    // An outage of less than a second has no length.
    let is_planned = cluster.down_seconds == 0 && cluster.expected_seconds > 0;
    group.clusters += 1;
    group.affected += usize::from(cluster.outages > 0 && !is_planned);
    group.planned += usize::from(is_planned);
    group.up_seconds += cluster.up_seconds;
    group.down_seconds += cluster.down_seconds;
    group.expected_seconds += cluster.expected_seconds;
    group.unobserved_seconds += cluster.unobserved_seconds;
    group.outages += cluster.outages;
    group.available_percent = percent(group.up_seconds, group.down_seconds);
}

pub struct Report {
    body: rest::Report,
    length: Seconds,
    label: Option<String>,
    /// By the label's value.
    groups: BTreeMap<String, rest::Group>,
}

impl Report {
    pub fn new(range: &Interval, label: Option<String>) -> Self {
        Self {
            body: rest::Report {
                since: timestamp(range.start),
                until: timestamp(range.end),
                ..Default::default()
            },
            length: range.end - range.start,
            label,
            groups: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, cluster: rest::Availability) {
        let body = &mut self.body;
        count_in(&mut body.total, &cluster);
        if let Some(label) = &self.label {
            let value = cluster.labels.get(label).map_or("(none)", String::as_str);
            count_in(self.groups.entry(value.into()).or_default(), &cluster);
        }
        if cluster.since != body.since || cluster.until != body.until {
            let widened = body.widened.get_or_insert(rest::Widened {
                clusters: 0,
                since: cluster.since,
                until: cluster.until,
            });
            widened.clusters += 1;
            widened.since = widened.since.min(cluster.since);
            widened.until = widened.until.max(cluster.until);
        }
        let unobserved = cluster.unobserved_seconds;
        if cluster.outages > 0 || unobserved * UNOBSERVED_PARTS > self.length {
            body.items.push(cluster);
        } else if unobserved > 0 {
            body.briefly_unobserved += 1;
            body.briefly_unobserved_seconds = body.briefly_unobserved_seconds.max(unobserved);
        }
    }

    pub fn finish(self) -> rest::Report {
        let mut body = self.body;
        body.items.sort_by_key(|cluster| {
            Reverse((
                cluster.down_seconds,
                cluster.expected_seconds,
                cluster.outages,
                cluster.unobserved_seconds,
            ))
        });
        let named = |(value, group)| rest::Group { value, ..group };
        body.groups = self.groups.into_iter().map(named).collect();
        body.groups.sort_by_key(|group| Reverse(group.down_seconds));
        body
    }
}
