//! Joins Cluster API Machines to cached Nodes by provider ID. Machines are never written.

use std::{collections::HashMap, sync::Arc};

use cluster_tracker::{
    Action, BoxError, Cache, CacheState, Cached, Cluster, ClusterId, Controller, Event, Feed,
    FeedListener, Index, IndexEntry, Priority, Projection, Queue, Reconciler,
};
use clusterhub_api::MachineCounts;
use clusterhub_core::{
    fleet::{Announced, Describe, Fleet, view::ClusterView},
    kubernetes::Versioned,
    management::Management,
    origins::cluster_api_sources,
};
use serde::Deserialize;

use super::{counter, node::Node};

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Machine {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    cluster_name: String,
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    node_ref: Option<NodeRef>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct NodeRef {
    name: String,
}

impl Machine {
    const BY_CLUSTER: Index<Self> = Index::new("cluster");

    fn cluster(&self) -> ClusterId {
        ClusterId::new(&self.metadata.namespace, &self.spec.cluster_name)
    }
}

impl Projection for Machine {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        vec![Self::BY_CLUSTER.entry(self.cluster().to_string())]
    }
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum MachineState {
    Ready,
    /// The Machine has no Node yet.
    Pending,
    NodeLost,
    /// The Machine's Node is unready or under pressure.
    Unhealthy,
    /// The Nodes cannot be seen.
    Unknown,
}

impl MachineState {
    pub fn is_ready(self) -> Option<bool> {
        match self {
            Self::Unknown => None,
            known => Some(known == Self::Ready),
        }
    }
}

pub struct JudgedMachine {
    pub name: String,
    pub state: MachineState,
    pub node: Option<String>,
    pub provider_id: Option<String>,
}

/// `nodes` is none while they cannot be seen.
fn join(machines: &[Cached<Machine>], nodes: Option<&[Cached<Node>]>) -> Vec<JudgedMachine> {
    let by_provider_id: HashMap<&str, &Cached<Node>> = nodes
        .into_iter()
        .flatten()
        .map(|node| (&*node.provider_id, node))
        .collect();
    let judge = |machine: &Cached<Machine>| {
        let provider_id = machine.spec.provider_id.clone().filter(|id| !id.is_empty());
        let node = provider_id.as_deref().and_then(|id| by_provider_id.get(id));
        let last_known_node = machine
            .status
            .node_ref
            .as_ref()
            .map(|node| node.name.clone());
        let state = match node {
            _ if nodes.is_none() => MachineState::Unknown,
            Some(node) if node.ready && node.pressures().next().is_none() => MachineState::Ready,
            Some(_) => MachineState::Unhealthy,
            None if last_known_node.is_some() => MachineState::NodeLost,
            None => MachineState::Pending,
        };
        JudgedMachine {
            name: machine.key().name().into(),
            state,
            node: node
                .map(|node| node.key().name().into())
                .or(last_known_node),
            provider_id,
        }
    };
    machines.iter().map(judge).collect()
}

/// None for a cluster without Machines.
fn count(machines: &[JudgedMachine]) -> Option<MachineCounts> {
    let mut counts = MachineCounts::default();
    for machine in machines {
        counts.total += 1;
        match machine.state {
            MachineState::Ready => counts.ready += 1,
            MachineState::Pending => counts.pending += 1,
            MachineState::NodeLost => counts.node_lost += 1,
            MachineState::Unhealthy => counts.unhealthy += 1,
            MachineState::Unknown => counts.unknown += 1,
        }
    }
    (counts.total > 0).then_some(counts)
}

pub struct Machines {
    controller: Controller<MachineCounter>,
    _machine_changes: FeedListener<ClusterId>,
}

impl Machines {
    pub fn start(management: &Management, fleet: &Arc<Fleet>) -> Self {
        // The reconciler needs the cache before it can start, so the cache reaches its queues
        // through a feed.
        let machine_changes = Feed::default();
        let machines = watch_machines(management, fleet, &machine_changes);
        let controller = fleet.run(MachineCounter {
            machines,
            changes: fleet.changes.clone(),
        });
        let counter = controller.clone();
        let listener = machine_changes.listen(move |id| counter.enqueue(id, (), Priority::Fresh));
        Self {
            controller,
            _machine_changes: listener,
        }
    }

    pub fn of(&self, cluster: &ClusterId) -> Option<Arc<State>> {
        self.controller.state(cluster)
    }
}

/// Announces on `machine_changes` each cluster whose Machines changed.
fn watch_machines(
    management: &Management,
    fleet: &Arc<Fleet>,
    machine_changes: &Feed<ClusterId>,
) -> Arc<Versioned<Machine>> {
    let main = management.connections.main.clone();
    let fleet = fleet.clone();
    let machine_changes = machine_changes.clone();
    let on_event = move |event: Event<Machine>| {
        let Event::Changed(change) = event else {
            for id in fleet.directory.ids() {
                machine_changes.announce(&id);
            }
            return;
        };
        for id in change
            .old
            .into_iter()
            .chain(change.new)
            .map(Machine::cluster)
        {
            machine_changes.announce(&id);
            // The total moves even while the cluster's work is parked.
            fleet.changes.announce(&id);
        }
    };
    let sources = cluster_api_sources("machines", &management.namespace);
    Versioned::new(sources, move |source| main.watch(source, on_event.clone()))
}

struct MachineCounter {
    machines: Arc<Versioned<Machine>>,
    changes: Feed<ClusterId>,
}

pub struct State {
    cluster: String,
    machines: Arc<Versioned<Machine>>,
    nodes: Cache<Node>,
    counts: Announced<Option<MachineCounts>>,
}

impl State {
    pub fn judge(&self, cluster_is_available: bool) -> Vec<JudgedMachine> {
        let machines = self
            .machines
            .current()
            .find(Machine::BY_CLUSTER, &self.cluster);
        if machines.is_empty() || !cluster_is_available || !self.nodes.state().is_synced() {
            return join(&machines, None);
        }
        join(&machines, Some(&self.nodes.all()))
    }

    pub fn is_stale(&self) -> bool {
        !self.nodes.state().is_synced() || self.machines.current().state() == CacheState::Stale
    }
}

impl Reconciler for MachineCounter {
    const NAME: &'static str = "machines";
    const RUNS_ON_STANDBY: bool = true;
    type Key = ();
    type State = State;

    fn attach(&self, cluster: &Cluster, queue: &Queue<()>) -> State {
        State {
            cluster: cluster.id().to_string(),
            machines: self.machines.clone(),
            nodes: queue.watch(counter::source_if_allowed(), |queue, _| {
                queue.add((), Priority::Fresh)
            }),
            counts: Announced::new(cluster, &self.changes),
        }
    }

    async fn reconcile(&self, _: &Cluster, state: &State, (): &()) -> Result<Action, BoxError> {
        state.counts.set(count(&state.judge(true)));
        Ok(Action::Done)
    }
}

impl Describe for State {
    fn describe(&self, view: &mut ClusterView) {
        // While the cluster's work is parked, the last counts would claim that its Machines are
        // ready.
        view.machines = if view.state.is_available() {
            // The Nodes may have been counted a moment before the first reconcile of these.
            self.counts.get().or_else(|| count(&self.judge(true)))
        } else {
            count(&self.judge(false))
        };
    }
}
