//! Counts each cluster's Nodes, with their readiness, capacity and versions.

use std::collections::BTreeMap;

use cluster_tracker::{
    Action, BoxError, Cache, CacheState, Cluster, ClusterId, Event, Feed, Priority, Projection,
    Queue, Reconciler, Source,
};
use clusterhub_api::NodeCounts;
use clusterhub_core::{
    fleet::{
        Announced, Describe, Fleet,
        view::{Capacity, ClusterView},
    },
    kubernetes::{
        conditions::{Condition, ConditionStatus, NODES_READY, clip},
        heap, or_default,
    },
};
use jiff::Timestamp;
use serde::Deserialize;

use super::quantity::quantity;

/// A real cluster has fewer distinct versions than this. Any more are not counted.
const MAX_VERSIONS: usize = 32;
/// How many unready Nodes the condition names.
const MAX_NAMED: usize = 5;
const PRESSURES: [&str; 3] = ["MemoryPressure", "DiskPressure", "PIDPressure"];

#[derive(PartialEq, Deserialize)]
#[serde(from = "RawNode")]
pub struct Node {
    pub ready: bool,
    /// None for a Node that is ready, so that its heartbeats change nothing.
    pub trouble: Option<Box<Trouble>>,
    /// For each of [`PRESSURES`].
    pressures: [bool; 3],
    pub unschedulable: bool,
    pub provider_id: Box<str>,
    pub kubelet_version: Box<str>,
    pub capacity: Capacity,
}

impl Projection for Node {
    fn heap_bytes(&self) -> Option<usize> {
        let trouble = self.trouble.as_ref().map_or(0, |trouble| {
            size_of::<Trouble>() + heap::of_texts([&trouble.reason, &trouble.message])
        });
        Some(trouble + heap::of_texts([&self.provider_id, &self.kubelet_version]))
    }
}

impl Node {
    pub fn pressures(&self) -> impl Iterator<Item = &'static str> {
        let all = PRESSURES.into_iter().zip(self.pressures);
        all.filter_map(|(name, holds)| holds.then_some(name))
    }
}

/// Why a Node is not ready.
#[derive(PartialEq)]
pub struct Trouble {
    pub reason: String,
    pub message: String,
    pub since: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<String>,
}

impl Trouble {
    fn of(ready: Option<&RawCondition>) -> Option<Box<Self>> {
        let trouble = match ready {
            Some(condition) if condition.status == "True" => return None,
            Some(condition) => Self {
                reason: clip(&condition.reason),
                message: clip(&condition.message),
                since: condition
                    .last_transition_time
                    .as_ref()
                    .and_then(|time| time.parse().ok()),
            },
            None => Self {
                reason: "NeverReported".into(),
                message: "its kubelet has not reported a Ready condition".into(),
                since: None,
            },
        };
        Some(Box::new(trouble))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawNode {
    spec: RawSpec,
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSpec {
    unschedulable: bool,
    #[serde(rename = "providerID")]
    provider_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<RawCondition>,
    capacity: RawCapacity,
    node_info: RawInfo,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawCapacity {
    cpu: String,
    memory: String,
    pods: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawInfo {
    kubelet_version: String,
}

impl From<RawNode> for Node {
    fn from(RawNode { spec, status }: RawNode) -> Self {
        let condition = |kind: &str| status.conditions.iter().find(|one| one.r#type == kind);
        let trouble = Trouble::of(condition("Ready"));
        Self {
            ready: trouble.is_none(),
            trouble,
            pressures: PRESSURES
                .map(|kind| condition(kind).is_some_and(|one| one.status == "True")),
            unschedulable: spec.unschedulable,
            provider_id: spec.provider_id.into(),
            kubelet_version: status.node_info.kubelet_version.chars().take(64).collect(),
            capacity: Capacity {
                cpu_millis: (quantity(&status.capacity.cpu) * 1e3).round() as u64,
                memory_bytes: quantity(&status.capacity.memory).round() as u64,
                pods: quantity(&status.capacity.pods).round() as u64,
            },
        }
    }
}

#[derive(Clone, Default, PartialEq)]
struct Totals {
    nodes: NodeCounts,
    capacity: Capacity,
    versions: BTreeMap<String, i64>,
    /// The first few by name, each with its reason.
    unready: BTreeMap<String, String>,
}

impl Totals {
    fn condition(&self) -> Condition {
        let NodeCounts { total, ready, .. } = self.nodes;
        if ready == total {
            let reason = if total == 0 { "NoNodes" } else { "AllReady" };
            return Condition::holds(NODES_READY, reason, "");
        }
        let named = self
            .unready
            .iter()
            .map(|(name, reason)| format!("{name} ({reason})"));
        let named = named.collect::<Vec<_>>().join(", ");
        let more = if total - ready > MAX_NAMED as i64 {
            " and others"
        } else {
            ""
        };
        let message = format!("{ready} of {total} nodes are ready; not ready: {named}{more}");
        Condition::fails(NODES_READY, "NodesNotReady", &message)
    }

    fn add(&mut self, name: &str, node: &Node) {
        if let Some(trouble) = &node.trouble {
            self.unready.insert(name.into(), trouble.reason.clone());
            if self.unready.len() > MAX_NAMED {
                self.unready.pop_last();
            }
        }
        self.nodes.total += 1;
        self.nodes.ready += i64::from(node.ready);
        self.capacity += node.capacity;
        if let Some(count) = self.versions.get_mut(&*node.kubelet_version) {
            *count += 1;
        } else if !node.kubelet_version.is_empty() && self.versions.len() < MAX_VERSIONS {
            self.versions.insert(node.kubelet_version.to_string(), 1);
        }
    }
}

/// Every reconciler that reads Nodes uses this source, so that they share one watch.
pub fn source() -> Source {
    Source::new("v1", "nodes")
}

/// For a reconciler that only reports on Nodes. Credentials may rightly be confined to namespaces.
pub fn source_if_allowed() -> Source {
    source().if_allowed()
}

pub struct NodeCounter {
    changes: Feed<ClusterId>,
}

impl NodeCounter {
    pub fn new(fleet: &Fleet) -> Self {
        Self {
            changes: fleet.changes.clone(),
        }
    }
}

pub struct State {
    pub nodes: Cache<Node>,
    /// None until the Nodes have been listed.
    totals: Announced<Option<Totals>>,
}

impl Reconciler for NodeCounter {
    const NAME: &'static str = "nodes";
    const RUNS_ON_STANDBY: bool = true;
    type Key = ();
    type State = State;

    fn attach(&self, cluster: &Cluster, queue: &Queue<()>) -> State {
        let changes = self.changes.clone();
        let id = cluster.id().clone();
        queue.add((), Priority::Bulk);
        let nodes = queue.watch(source_if_allowed(), move |queue, event| {
            if let Event::State(_) = event {
                // `stale` follows the cache's state.
                changes.announce(&id);
            }
            queue.add((), Priority::Fresh);
        });
        State {
            nodes,
            totals: Announced::new(cluster, &self.changes),
        }
    }

    async fn reconcile(&self, _: &Cluster, state: &State, (): &()) -> Result<Action, BoxError> {
        if state.nodes.state().is_synced() || !state.nodes.is_empty() {
            let mut totals = Totals::default();
            state
                .nodes
                .for_each(|key, node| totals.add(key.name(), node));
            state.totals.set(Some(totals));
        }
        Ok(Action::Done)
    }
}

impl Describe for State {
    fn describe(&self, view: &mut ClusterView) {
        if let CacheState::Forbidden(_) = self.nodes.state() {
            let message = "the credentials may not list nodes, so none are counted";
            let unknown =
                Condition::new(NODES_READY, ConditionStatus::Unknown, "Forbidden", message);
            view.conditions.push(unknown);
            return;
        }
        let Some(totals) = self.totals.get() else {
            view.stale = true;
            view.conditions.push(Condition::pending(NODES_READY));
            return;
        };
        view.stale |= !self.nodes.state().is_synced();
        view.conditions.push(totals.condition());
        view.nodes = Some(totals.nodes);
        view.capacity = Some(totals.capacity);
        view.kubelet_versions = totals.versions;
    }
}
