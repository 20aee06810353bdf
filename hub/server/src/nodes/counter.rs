//! Counts each cluster's Nodes, with their readiness, capacity and versions.

use std::collections::BTreeMap;

use cluster_tracker::{
    Action, BoxError, Cache, CacheState, Cluster, ClusterId, Event, Feed, Priority, Queue,
    Reconciler, Source,
};
use clusterhub_api::NodeCounts;
use clusterhub_core::{
    fleet::{
        Announced, Describe, Fleet,
        view::{Capacity, ClusterView},
    },
    kubernetes::conditions::{Condition, ConditionStatus, NODES_READY},
};

use super::node::Node;

/// A real cluster has fewer distinct versions than this. Any more are not counted.
const MAX_VERSIONS: usize = 32;
/// How many unready Nodes the condition names.
const MAX_NAMED: usize = 5;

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
