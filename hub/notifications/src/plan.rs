//! Decides what is news, and when it is told. The time is passed in, and there is no I/O.
//!
//! The rules are those of the chart's alerts: `ClusterUnreachable`, `ClusterInvalid`, `ClusterDegraded`
//! and `HubCannotObserve`.

use std::{collections::BTreeMap, time::Duration};

use cluster_tracker::{ClusterId, State};
use clusterhub_core::fleet::view::ClusterView;
use jiff::Timestamp;

use crate::record::Trouble;

/// A cluster that is `Degraded` still works, so that is told this many times later.
const DEGRADED_PATIENCE: u32 = 6;
/// Clusters that fail together are noticed within this time of each other.
const LONGEST_QUIET: Duration = Duration::from_secs(30);
/// News that keeps growing is told after this many quiet times all the same.
const MOST_QUIET_TIMES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum News {
    Began(Trouble),
    Returned,
}

/// `planned_until` says when planned downtime last excused the present outage.
pub fn news(
    view: &ClusterView,
    told: Option<Trouble>,
    after: Duration,
    now: Timestamp,
    planned_until: impl FnOnce() -> Option<Timestamp>,
) -> Option<News> {
    let (trouble, patience) = match view.state {
        State::Healthy => return told.map(|_| News::Returned),
        State::Degraded if told.is_some_and(|told| told != Trouble::Degraded) => {
            return Some(News::Returned);
        }
        State::Degraded if !view.expectation.is_offline => {
            (Trouble::Degraded, after * DEGRADED_PATIENCE)
        }
        // The cluster's own outage has been told, and nothing newer is known of it.
        State::Unreachable if view.is_hub_fault() && told == Some(Trouble::Unreachable) => {
            return None;
        }
        State::Unreachable if view.is_hub_fault() => (Trouble::HubFault, after),
        State::Unreachable if !view.expectation.is_offline => (Trouble::Unreachable, after),
        State::Invalid => (Trouble::Invalid, after),
        _ => return None,
    };
    let has_lasted = |since: Timestamp| now >= since + patience;
    let is_due =
        told != Some(trouble) && has_lasted(view.since) && planned_until().is_none_or(has_lasted);
    is_due.then_some(News::Began(trouble))
}

/// Holds news back for a moment, so that clusters which fail or return together make one message.
pub struct Gathering {
    quiet: Duration,
    /// When each piece of news was first seen.
    first_seen: BTreeMap<(News, ClusterId), Timestamp>,
}

impl Gathering {
    pub fn new(after: Duration) -> Self {
        Self {
            quiet: LONGEST_QUIET.min(after / 2),
            first_seen: BTreeMap::new(),
        }
    }

    /// Takes all present news, and keeps only the kinds that are to be told now.
    pub fn keep_due(&mut self, all: &mut BTreeMap<News, Vec<ClusterView>>, now: Timestamp) {
        let earlier = std::mem::take(&mut self.first_seen);
        all.retain(|news, views| {
            let mut oldest = now;
            let mut newest = Timestamp::MIN;
            for view in views {
                let key = (*news, view.id.clone());
                let seen = earlier.get(&key).map_or(now, |seen| now.min(*seen));
                oldest = oldest.min(seen);
                newest = newest.max(seen);
                self.first_seen.insert(key, seen);
            }
            now >= newest + self.quiet || now >= oldest + self.quiet * MOST_QUIET_TIMES
        });
    }
}

#[cfg(test)]
mod tests {
    use cluster_tracker::Reason;
    use clusterhub_core::{fleet::view::StateReason, kubernetes::Labels};

    use super::*;

    const AFTER: Duration = Duration::from_mins(5);

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn view(name: &str, state: State) -> ClusterView {
        ClusterView {
            state,
            since: at(0),
            ..ClusterView::of_removed(&ClusterId::new("n", name), &Labels::new())
        }
    }

    #[test]
    fn trouble_is_news_once_it_has_lasted_and_only_once() {
        let news = |state, told, second| news(&view("a", state), told, AFTER, at(second), || None);
        let down = Trouble::Unreachable;
        assert_eq!(news(State::Unreachable, None, 299), None);
        assert_eq!(news(State::Unreachable, None, 300), Some(News::Began(down)));
        assert_eq!(news(State::Unreachable, Some(down), 999), None);
        assert_eq!(news(State::Connecting, Some(down), 999), None);
        assert_eq!(news(State::Healthy, Some(down), 1), Some(News::Returned));
        assert_eq!(news(State::Healthy, None, 999), None);
        assert_eq!(news(State::Degraded, None, 1799), None);
        assert_eq!(
            news(State::Degraded, None, 1800),
            Some(News::Began(Trouble::Degraded))
        );
    }

    #[test]
    fn the_wait_starts_again_when_planned_downtime_ends() {
        let mut shop = view("a", State::Unreachable);
        let news =
            |view: &ClusterView, second| news(view, None, AFTER, at(second), || Some(at(1000)));
        assert_eq!(news(&shop, 1299), None);
        assert!(news(&shop, 1300).is_some());
        shop.expectation.is_offline = true;
        assert_eq!(news(&shop, 9999), None);
    }

    #[test]
    fn the_hubs_own_fault_is_not_told_as_an_outage() {
        let mut unseen = view("a", State::Unreachable);
        unseen.reason = StateReason::Known(Reason::HubFault);
        let found = news(&unseen, None, AFTER, at(300), || None);
        assert_eq!(found, Some(News::Began(Trouble::HubFault)));
    }

    #[test]
    fn news_waits_for_a_quiet_time_but_not_for_ever() {
        let first_due = |clusters_at: fn(i64) -> i64| {
            let mut gathering = Gathering::new(AFTER);
            (0..).find(|second| {
                let clusters =
                    (0..clusters_at(*second)).map(|n| view(&n.to_string(), State::Healthy));
                let mut all = BTreeMap::from([(News::Returned, clusters.collect())]);
                gathering.keep_due(&mut all, at(*second));
                !all.is_empty()
            })
        };
        assert_eq!(first_due(|_| 1), Some(30));
        assert_eq!(first_due(|second| 1 + second.min(10)), Some(40));
        assert_eq!(first_due(|second| 1 + second), Some(120));
    }
}
