//! Which clusters are expected to be offline now.
//!
//! Every replica computes this for every cluster, so a window that opens costs no write.

use std::{collections::HashMap, ops::Range, time::Duration};

use cluster_tracker::{ClusterId, Feed};
use clusterhub_api::Maintenance;
use jiff::{SignedDuration, Timestamp};
use parking_lot::RwLock;

use super::windows::OfflineSpan;
use crate::clock;

/// How far ahead the end of planned downtime is looked for.
const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Windows follow the hub's clock, which can step and which runs on while timers sleep. So that
/// clock is polled.
const TICK: Duration = Duration::from_millis(500);

/// What is planned for one cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule {
    /// The LinkProfile that applies.
    pub profile: Option<String>,
    pub windows: Vec<OfflineSpan>,
    pub maintenance: Option<Maintenance>,
}

/// Whether a [`Schedule`] has planned downtime at one time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expectation {
    pub is_offline: bool,
    /// When planned downtime ends; none if that is more than a week away.
    pub until: Option<Timestamp>,
    /// None once it has ended.
    pub maintenance: Option<Maintenance>,
}

impl Schedule {
    fn maintenance_end(&self, now: Timestamp) -> Option<Timestamp> {
        let end = self.maintenance.as_ref()?.until.parse().ok()?;
        (end > now).then_some(end)
    }

    /// The planned times around now and in the week ahead, sorted by their start.
    fn planned(&self, now: Timestamp) -> Vec<Range<Timestamp>> {
        let windows = self
            .windows
            .iter()
            .flat_map(|window| window.occurrences(now));
        let mut planned: Vec<Range<Timestamp>> = windows.collect();
        planned.extend(self.maintenance_end(now).map(|end| now..end));
        planned.sort_by_key(|range| range.start);
        planned
    }

    /// Also says when the expectation may next change.
    fn at(&self, now: Timestamp) -> (Expectation, Timestamp) {
        let maintenance_end = self.maintenance_end(now);
        let planned = self.planned(now);

        // Times that touch or overlap count as one.
        let mut end = now;
        for range in &planned {
            if range.start <= end {
                end = end.max(range.end);
            }
        }
        let is_offline = end > now;
        let is_in_sight = end < now + WEEK || Some(end) == maintenance_end;
        let expectation = Expectation {
            is_offline,
            until: (is_offline && is_in_sight).then_some(end),
            maintenance: maintenance_end.and(self.maintenance.clone()),
        };
        let edges = planned.iter().flat_map(|range| [range.start, range.end]);
        let next_edge = edges.filter(|edge| *edge > now).min();
        (expectation, next_edge.unwrap_or(Timestamp::MAX))
    }
}

struct Entry {
    schedule: Schedule,
    expectation: Expectation,
    /// The times for which the expectation holds.
    valid: Range<Timestamp>,
}

pub struct Downtime {
    /// Only the clusters that have a profile or maintenance.
    entries: RwLock<HashMap<ClusterId, Entry>>,
    changes: Feed<ClusterId>,
}

impl Downtime {
    pub fn new(changes: Feed<ClusterId>) -> Self {
        Self {
            entries: RwLock::default(),
            changes,
        }
    }

    pub fn set(&self, id: &ClusterId, schedule: Schedule) {
        self.change(id, |old| *old = schedule);
    }

    pub fn set_maintenance(&self, id: &ClusterId, maintenance: Option<Maintenance>) {
        self.change(id, |schedule| schedule.maintenance = maintenance);
    }

    fn change(&self, id: &ClusterId, change: impl FnOnce(&mut Schedule)) {
        let mut entries = self.entries.write();
        let (mut schedule, old_expectation) = entries
            .remove(id)
            .map(|old| (old.schedule, old.expectation))
            .unwrap_or_default();
        let old_profile = schedule.profile.clone();
        change(&mut schedule);
        let now = clock::now();
        let (expectation, next_change) = schedule.at(now);
        let is_news = expectation != old_expectation || schedule.profile != old_profile;
        if schedule != Schedule::default() {
            let valid = now..next_change;
            entries.insert(
                id.clone(),
                Entry {
                    schedule,
                    expectation,
                    valid,
                },
            );
        }
        drop(entries);
        if is_news {
            self.changes.announce(id);
        }
    }

    pub fn expectation(&self, id: &ClusterId) -> Expectation {
        let entries = self.entries.read();
        entries
            .get(id)
            .map(|entry| entry.expectation.clone())
            .unwrap_or_default()
    }

    /// The stretches of planned downtime that have not ended, in order. Times that touch or overlap
    /// count as one.
    pub fn upcoming(&self, id: &ClusterId, now: Timestamp) -> Vec<Range<Timestamp>> {
        let planned = self
            .entries
            .read()
            .get(id)
            .map(|entry| entry.schedule.planned(now));
        let mut stretches: Vec<Range<Timestamp>> = Vec::new();
        for range in planned
            .into_iter()
            .flatten()
            .filter(|range| range.end > now)
        {
            match stretches.last_mut() {
                Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
                _ => stretches.push(range),
            }
        }
        stretches
    }

    pub fn profile(&self, id: &ClusterId) -> Option<String> {
        self.entries.read().get(id)?.schedule.profile.clone()
    }

    /// Opens and closes the windows, for ever.
    pub async fn keep_time(&self) {
        loop {
            tokio::time::sleep(TICK).await;
            for id in self.outdated(clock::now()) {
                self.change(&id, |_| {});
                tokio::task::coop::consume_budget().await;
            }
        }
    }

    fn outdated(&self, now: Timestamp) -> Vec<ClusterId> {
        let entries = self.entries.read();
        let outdated = entries
            .iter()
            .filter(|(_, entry)| !entry.valid.contains(&now));
        outdated.map(|(id, _)| id.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn schedule(windows: &[(&str, &str)], maintenance_end: Option<&str>) -> Schedule {
        let window = |(from, to): &(&str, &str)| {
            let spec = serde_json::from_value(json!({"from": from, "to": to})).unwrap();
            OfflineSpan::read(&spec, None).unwrap()
        };
        Schedule {
            profile: None,
            windows: windows.iter().map(window).collect(),
            maintenance: maintenance_end.map(|end| Maintenance {
                until: end.into(),
                note: None,
            }),
        }
    }

    fn time(text: &str) -> Timestamp {
        format!("2027-01-{text}Z").parse().unwrap()
    }

    #[test]
    fn maintenance_that_runs_into_a_window_lasts_until_that_closes() {
        let schedule = schedule(&[("22:00", "06:00")], Some("2027-01-04T23:00:00Z"));
        let (in_maintenance, next) = schedule.at(time("04T12:00"));
        assert_eq!(
            (in_maintenance.until, next),
            (Some(time("05T06:00")), time("04T22:00"))
        );
        let (at_night, _) = schedule.at(time("04T23:00"));
        assert!(at_night.is_offline && at_night.maintenance.is_none());
        assert_eq!(
            schedule.at(time("05T06:00")),
            (Expectation::default(), time("05T22:00"))
        );
    }

    #[test]
    fn windows_that_cover_every_hour_have_no_end() {
        let (always, _) = schedule(&[("08:00", "08:00")], None).at(time("04T08:00"));
        assert!(always.is_offline && always.until.is_none());
    }
}
