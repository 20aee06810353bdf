//! Counts each cluster's Nodes, with their readiness, capacity and versions.

use std::collections::BTreeMap;

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Cluster, Event, Priority, Projection, Queue, Reconciler,
    Source,
};
use clusterhub_api::{NodeCounts, rest};
use serde::Deserialize;

use crate::{
    fleet::{Changes, Describe, Report},
    objects::{ObservedCondition, is_true, or_default, quantity::quantity},
};

/// More distinct versions than this are not a fleet's own doing, and are left uncounted.
const MAX_VERSIONS: usize = 32;

#[derive(PartialEq, Deserialize)]
#[serde(from = "RawNode")]
pub struct Node {
    pub ready: bool,
    pub under_pressure: bool,
    unschedulable: bool,
    pub provider_id: Box<str>,
    kubelet_version: Box<str>,
    capacity: rest::Capacity,
}

impl Projection for Node {}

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
    conditions: Vec<ObservedCondition>,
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
        let pressures = ["MemoryPressure", "DiskPressure", "PIDPressure"];
        Self {
            ready: is_true(&status.conditions, "Ready"),
            under_pressure: pressures
                .iter()
                .any(|kind| is_true(&status.conditions, kind)),
            unschedulable: spec.unschedulable,
            provider_id: spec.provider_id.into(),
            kubelet_version: status.node_info.kubelet_version.chars().take(64).collect(),
            capacity: build!(rest::Capacity {
                cpu_millis: (quantity(&status.capacity.cpu) * 1e3).round() as u64,
                memory_bytes: quantity(&status.capacity.memory).round() as u64,
                pods: quantity(&status.capacity.pods).round() as u64,
            }),
        }
    }
}

#[derive(Clone, Default, PartialEq)]
struct Totals {
    nodes: NodeCounts,
    capacity: rest::Capacity,
    versions: BTreeMap<String, i64>,
}

fn totals(nodes: &[Cached<Node>]) -> Totals {
    let mut sum = Totals::default();
    for node in nodes {
        sum.nodes.total += 1;
        sum.nodes.ready += i64::from(node.ready);
        sum.capacity.cpu_millis = sum
            .capacity
            .cpu_millis
            .saturating_add(node.capacity.cpu_millis);
        sum.capacity.memory_bytes = sum
            .capacity
            .memory_bytes
            .saturating_add(node.capacity.memory_bytes);
        sum.capacity.pods = sum.capacity.pods.saturating_add(node.capacity.pods);
        if let Some(count) = sum.versions.get_mut(&*node.kubelet_version) {
            *count += 1;
        } else if !node.kubelet_version.is_empty() && sum.versions.len() < MAX_VERSIONS {
            sum.versions.insert(node.kubelet_version.to_string(), 1);
        }
    }
    sum
}

pub fn nodes() -> Source {
    Source::new("v1", "nodes")
}

pub struct Inventory(pub Changes);

pub struct State {
    nodes: Cache<Node>,
    totals: Report<Option<Totals>>,
}

impl Reconciler for Inventory {
    const NAME: &'static str = "inventory";
    type Key = ();
    type State = State;

    fn attach(&self, cluster: &Cluster, queue: &Queue<()>) -> State {
        let changes = self.0.clone();
        let id = cluster.id().clone();
        queue.add((), Priority::Bulk);
        let nodes = queue.watch(nodes(), move |queue, event| {
            if let Event::State(_) = event {
                // `stale` follows the cache's state.
                changes.announce(&id);
            }
            queue.add((), Priority::Fresh);
        });
        State {
            nodes,
            totals: self.0.report(cluster),
        }
    }

    async fn reconcile(&self, _: &Cluster, state: &State, (): &()) -> Result<Action, BoxError> {
        let nodes = state.nodes.all();
        if state.nodes.state().is_synced() || !nodes.is_empty() {
            state.totals.set(Some(totals(&nodes)));
        }
        Ok(Action::Done)
    }
}

impl Describe for State {
    fn describe(&self, view: &mut rest::Cluster) {
        view.stale |= !self.nodes.state().is_synced();
        match self.totals.get() {
            Some(Totals {
                nodes,
                capacity,
                versions,
            }) => {
                view.nodes = Some(nodes);
                view.capacity = Some(capacity);
                view.kubelet_versions = versions;
            }
            None => view.stale = true,
        }
    }

    fn nodes(&self, list: &mut rest::NodeList) {
        list.stale |= !self.nodes.state().is_synced();
        list.items.extend(self.nodes.all().iter().map(|node| {
            build!(rest::Node {
                name: node.key().name().into(),
                ready: node.ready,
                unschedulable: node.unschedulable,
                kubelet_version: node.kubelet_version.to_string(),
                capacity: node.capacity.clone(),
            })
        }));
    }
}
