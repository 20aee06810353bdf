//! Shows each Node's SR-IOV state, from a watch alone.

use std::{collections::HashMap, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, CacheState, Cluster, ClusterId, Feed, ObjectKey, Priority, Projection,
    Queue, Reconciler, Source,
};
use clusterhub_core::{
    fleet::{Announced, Describe, Fleet, tally::Obstacle, view::ClusterView},
    kubernetes::{
        conditions::{Condition, ConditionStatus, clip},
        heap, or_default,
    },
};
use parking_lot::Mutex;
use serde::Deserialize;
use strum::IntoEnumIterator;
use tokio::time::Instant;

const CONDITION: &str = "SriovReady";
/// In daemon mode a failing node never says Failed: it stays InProgress.
const STUCK_AFTER: Duration = Duration::from_mins(30);

/// A SriovNetworkNodeState.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(from = "RawState")]
pub struct SriovNode {
    /// The operator's own word, from an open set.
    pub sync_status: String,
    pub last_sync_error: String,
    pub configured_vfs: u64,
    pub total_vfs: u64,
}

impl Projection for SriovNode {
    fn heap_bytes(&self) -> Option<usize> {
        Some(heap::of_texts([&self.sync_status, &self.last_sync_error]))
    }
}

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

impl From<RawState> for SriovNode {
    fn from(RawState { status }: RawState) -> Self {
        Self {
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
        }
    }
}

#[derive(Clone, Copy, PartialEq, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "camelCase")]
enum SyncState {
    Succeeded,
    Failed,
    InProgress,
    Stuck,
    Unknown,
}

impl SyncState {
    fn of(node: &SriovNode, in_progress_for: Duration) -> Self {
        match node.sync_status.as_str() {
            "Succeeded" => Self::Succeeded,
            "Failed" => Self::Failed,
            "InProgress" if in_progress_for >= STUCK_AFTER => Self::Stuck,
            "InProgress" => Self::InProgress,
            _ => Self::Unknown,
        }
    }
}

struct Observation<'a> {
    name: &'a str,
    node: &'a SriovNode,
    in_progress_for: Duration,
}

impl Observation<'_> {
    fn sync(&self) -> SyncState {
        SyncState::of(self.node, self.in_progress_for)
    }

    fn failure(&self) -> Option<Condition> {
        let reason = match self.sync() {
            SyncState::Failed => "SyncFailed",
            SyncState::Stuck => "SyncStuck",
            _ => return None,
        };
        let message = format!(
            "{} is {}: {}",
            self.name, self.node.sync_status, self.node.last_sync_error
        );
        Some(Condition::fails(CONDITION, reason, &message))
    }
}

fn judge(nodes: &[Observation]) -> Condition {
    let first_failure = nodes.iter().find_map(Observation::failure);
    let mut condition = first_failure.unwrap_or_else(|| Condition::holds(CONDITION, "Synced", ""));
    for sync in SyncState::iter() {
        let count = nodes.iter().filter(|node| node.sync() == sync).count();
        condition.counts.insert(sync.into(), count as i64);
    }
    condition
}

fn until_next_is_stuck(nodes: &[Observation]) -> Option<Duration> {
    let in_progress = nodes
        .iter()
        .filter(|node| node.sync() == SyncState::InProgress);
    in_progress
        .map(|node| STUCK_AFTER - node.in_progress_for)
        .min()
}

pub struct SriovWatcher {
    changes: Feed<ClusterId>,
}

impl SriovWatcher {
    pub fn new(fleet: &Fleet) -> Self {
        Self {
            changes: fleet.changes.clone(),
        }
    }
}

pub struct State {
    nodes: Cache<SriovNode>,
    in_progress_since: Mutex<HashMap<ObjectKey, Instant>>,
    condition: Announced<Option<Condition>>,
}

impl State {
    pub fn by_node_name(&self) -> HashMap<String, SriovNode> {
        let nodes = self.nodes.all();
        nodes
            .iter()
            .map(|node| (node.key().name().to_owned(), SriovNode::clone(node)))
            .collect()
    }
}

impl Reconciler for SriovWatcher {
    const NAME: &'static str = "sriov";
    const RUNS_ON_STANDBY: bool = true;
    type Key = ();
    type State = State;

    fn attach(&self, cluster: &Cluster, queue: &Queue<()>) -> State {
        let source =
            Source::new("sriovnetwork.openshift.io/v1", "sriovnetworknodestates").optional();
        State {
            nodes: queue.watch(source, |queue, _| queue.add((), Priority::Fresh)),
            in_progress_since: Mutex::default(),
            condition: Announced::new(cluster, &self.changes),
        }
    }

    async fn reconcile(&self, _: &Cluster, state: &State, (): &()) -> Result<Action, BoxError> {
        let nodes = state.nodes.all();
        let mut in_progress_since = state.in_progress_since.lock();
        let before = std::mem::take(&mut *in_progress_since);
        let mut observations = Vec::new();
        for node in &nodes {
            let mut in_progress_for = Duration::ZERO;
            if SyncState::of(node, Duration::ZERO) == SyncState::InProgress {
                let since = before.get(node.key()).copied().unwrap_or_else(Instant::now);
                in_progress_since.insert(node.key().clone(), since);
                in_progress_for = since.elapsed();
            }
            observations.push(Observation {
                name: node.key().name(),
                node,
                in_progress_for,
            });
        }

        if let Some(obstacle) = Obstacle::in_cache(&state.nodes) {
            // Without the right to list them, it is not even known whether the cluster has SR-IOV.
            let status = match state.nodes.state() {
                CacheState::Forbidden(_) | CacheState::Absent => ConditionStatus::Unknown,
                _ => ConditionStatus::False,
            };
            let condition = Condition::new(CONDITION, status, obstacle.reason, &obstacle.message);
            state.condition.set(Some(condition));
            return Ok(Action::Done);
        }
        state.condition.set(Some(judge(&observations)));
        Ok(until_next_is_stuck(&observations).map_or(Action::Done, Action::RequeueAfter))
    }
}

impl Describe for State {
    fn describe(&self, view: &mut ClusterView) {
        // Most clusters have no SR-IOV, which is no fault.
        if self.nodes.state() == CacheState::Absent {
            return;
        }
        let condition = self.condition.get();
        view.conditions
            .push(condition.unwrap_or_else(|| Condition::pending(CONDITION)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_long_in_progress_counts_as_stuck() {
        let node = SriovNode {
            sync_status: "InProgress".into(),
            ..SriovNode::default()
        };
        let nodes = [Duration::from_mins(20), STUCK_AFTER].map(|in_progress_for| Observation {
            name: "a",
            node: &node,
            in_progress_for,
        });
        let condition = judge(&nodes);
        assert_eq!(
            (condition.counts["inProgress"], condition.counts["stuck"]),
            (1, 1)
        );
        assert_eq!(condition.reason, "SyncStuck");
        assert_eq!(until_next_is_stuck(&nodes), Some(Duration::from_mins(10)));
    }
}
