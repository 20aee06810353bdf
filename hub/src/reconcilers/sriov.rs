//! Shows each Node's SR-IOV state, from a watch alone.

use std::{collections::HashMap, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, Cluster, ObjectKey, Priority, Projection, Queue, Reconciler, Source,
};
use clusterhub_api::rest;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use super::ledger::unusable;
use crate::{
    fleet::{Changes, Describe, Report, clip, condition},
    objects::or_default,
};

const CONDITION: &str = "SriovReady";
/// In daemon mode a failing node never says Failed: it stays InProgress.
const STUCK_AFTER: Duration = Duration::from_mins(30);

#[derive(PartialEq, Deserialize)]
#[serde(from = "RawState")]
pub struct NodeState(rest::Sriov);

impl Projection for NodeState {}

#[derive(Deserialize)]
struct RawState {
    #[serde(default)]
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    sync_status: String,
    last_sync_error: String,
    #[serde(deserialize_with = "or_default")]
    interfaces: Vec<RawInterface>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawInterface {
    num_vfs: u32,
    totalvfs: u32,
}

impl From<RawState> for NodeState {
    fn from(RawState { status }: RawState) -> Self {
        Self(build!(rest::Sriov {
            sync_status: clip(&status.sync_status),
            last_sync_error: clip(&status.last_sync_error),
            configured_vfs: status
                .interfaces
                .iter()
                .map(|card| u64::from(card.num_vfs))
                .sum(),
            total_vfs: status
                .interfaces
                .iter()
                .map(|card| u64::from(card.totalvfs))
                .sum(),
        }))
    }
}

/// The verdict, and how soon the next node counts as stuck. Each node comes with its time in progress.
fn judge<'a>(
    nodes: impl Iterator<Item = (&'a str, &'a rest::Sriov, Duration)>,
) -> (rest::Condition, Option<Duration>) {
    let mut verdict = condition(CONDITION, Some(true), "Synced", "");
    let mut soonest = None;
    let mut counts = ["succeeded", "failed", "inProgress", "stuck", "unknown"]
        .map(|state| (state.to_owned(), 0));
    for (name, node, busy_for) in nodes {
        let (slot, reason) = match node.sync_status.as_str() {
            "Succeeded" => (0, None),
            "Failed" => (1, Some("SyncFailed")),
            "InProgress" if busy_for >= STUCK_AFTER => (3, Some("SyncStuck")),
            "InProgress" => {
                soonest = soonest.into_iter().chain([STUCK_AFTER - busy_for]).min();
                (2, None)
            }
            _ => (4, None),
        };
        counts[slot].1 += 1;
        if let Some(reason) = reason.filter(|_| verdict.status == "True") {
            verdict = condition(
                CONDITION,
                Some(false),
                reason,
                &format!("{name} is {}: {}", node.sync_status, node.last_sync_error),
            );
        }
    }
    verdict.counts = counts.into();
    (verdict, soonest)
}

pub struct Sriov(pub Changes);

pub struct State {
    states: Cache<NodeState>,
    in_progress_since: Mutex<HashMap<ObjectKey, Instant>>,
    verdict: Report<Option<rest::Condition>>,
}

impl Reconciler for Sriov {
    const NAME: &'static str = "sriov";
    type Key = ();
    type State = State;

    fn attach(&self, cluster: &Cluster, queue: &Queue<()>) -> State {
        let source =
            Source::new("sriovnetwork.openshift.io/v1", "sriovnetworknodestates").optional();
        let states = queue.watch(source, |queue, _| queue.add((), Priority::Fresh));
        State {
            states,
            in_progress_since: Mutex::default(),
            verdict: self.0.report(cluster),
        }
    }

    async fn reconcile(&self, _: &Cluster, state: &State, (): &()) -> Result<Action, BoxError> {
        let nodes = state.states.all();
        let mut since = state.in_progress_since.lock();
        let busy = nodes
            .iter()
            .filter(|node| node.0.sync_status == "InProgress")
            .map(|node| node.key());
        *since = busy
            .map(|key| {
                (
                    key.clone(),
                    since.get(key).copied().unwrap_or_else(Instant::now),
                )
            })
            .collect();
        let busy_for = |key| since.get(key).map(Instant::elapsed).unwrap_or_default();
        let (verdict, soonest) = match unusable(&state.states) {
            Some((reason, message)) => (condition(CONDITION, Some(false), reason, &message), None),
            None => judge(
                nodes
                    .iter()
                    .map(|node| (node.key().name(), &node.0, busy_for(node.key()))),
            ),
        };
        state.verdict.set(Some(verdict));
        Ok(soonest.map_or(Action::Done, Action::RequeueAfter))
    }
}

impl Describe for State {
    fn describe(&self, view: &mut rest::Cluster) {
        view.conditions.push(
            self.verdict
                .get()
                .unwrap_or_else(|| condition(CONDITION, None, "Pending", "")),
        );
    }

    fn nodes(&self, list: &mut rest::NodeList) {
        let states = self.states.all();
        let by_node: HashMap<&str, &rest::Sriov> = states
            .iter()
            .map(|state| (state.key().name(), &state.0))
            .collect();
        list.items
            .iter_mut()
            .for_each(|node| node.sriov = by_node.get(node.name.as_str()).copied().cloned());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_long_in_progress_counts_as_stuck() {
        let busy = build!(rest::Sriov {
            sync_status: "InProgress".into()
        });
        let (verdict, soonest) = judge(
            [
                ("a", &busy, Duration::from_mins(20)),
                ("b", &busy, STUCK_AFTER),
            ]
            .into_iter(),
        );
        assert_eq!(
            (verdict.counts["inProgress"], verdict.counts["stuck"]),
            (1, 1)
        );
        assert_eq!(
            (verdict.reason.as_str(), soonest),
            ("SyncStuck", Some(Duration::from_mins(10)))
        );
    }
}
