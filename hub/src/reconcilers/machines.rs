//! Joins Cluster API Machines to cached Nodes by provider ID. Machines are never written.

use std::{collections::HashMap, sync::Arc};

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Cluster, ClusterId, Event, Priority, Projection, Queue,
    Reconciler,
};
use clusterhub_api::{MachineCounts, rest};
use serde::Deserialize;

use super::{Doorbell, inventory, inventory::Node};
use crate::{
    fleet::{Changes, Describe, Fleet, Report},
    management::Management,
    objects::Versioned,
};

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Machine {
    metadata: Place,
    spec: Spec,
    status: Status,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Place {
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
    fn cluster(&self) -> ClusterId {
        ClusterId::new(&self.metadata.namespace, &self.spec.cluster_name)
    }
}

impl Projection for Machine {
    fn indexes(&self) -> Vec<(&'static str, String)> {
        vec![("cluster", self.cluster().to_string())]
    }
}

/// `nodes` is none while they cannot be seen.
fn join(machines: &[Cached<Machine>], nodes: Option<&[Cached<Node>]>) -> Vec<rest::Machine> {
    let by_provider: HashMap<&str, &Cached<Node>> = nodes
        .into_iter()
        .flatten()
        .map(|node| (&*node.provider_id, node))
        .collect();
    let judge = |machine: &Cached<Machine>| {
        let provider_id = machine.spec.provider_id.clone().filter(|id| !id.is_empty());
        let node = provider_id.as_deref().and_then(|id| by_provider.get(id));
        let known = machine
            .status
            .node_ref
            .as_ref()
            .map(|node| node.name.clone());
        let state = match node {
            _ if nodes.is_none() => "Unknown",
            Some(node) if node.ready && !node.under_pressure => "Ready",
            Some(_) => "Unhealthy",
            None if known.is_some() => "NodeLost",
            None => "Pending",
        };
        let ready = nodes.map(|_| state == "Ready");
        let node = node.map(|node| node.key().name().into()).or(known);
        build!(rest::Machine {
            name: machine.key().name().into(),
            ready,
            state: state.into(),
            node,
            provider_id
        })
    };
    machines.iter().map(judge).collect()
}

fn count(machines: &[rest::Machine]) -> Option<MachineCounts> {
    let those = |state: &str| {
        machines
            .iter()
            .filter(|machine| machine.state == state)
            .count() as i64
    };
    (!machines.is_empty()).then(|| {
        build!(MachineCounts {
            total: machines.len() as i64,
            ready: those("Ready"),
            pending: those("Pending"),
            node_lost: those("NodeLost"),
            unhealthy: those("Unhealthy"),
            unknown: those("Unknown"),
        })
    })
}

pub fn start(fleet: &Arc<Fleet>, management: &Management) {
    let doorbell = Doorbell::<Machines>::new(fleet);
    let cluster = management.cluster.clone();
    let bell = doorbell.clone();
    let machines = Versioned::new(management.capi("machines"), move |source| {
        let bell = bell.clone();
        cluster.watch(source, move |event: Event<Machine>| match event {
            Event::Changed(change) => {
                for id in change
                    .old
                    .into_iter()
                    .chain(change.new)
                    .map(Machine::cluster)
                {
                    bell.ring(&id, (), change.priority);
                    // The total moves even while the cluster's work is parked.
                    bell.fleet.changes.announce(&id);
                }
            }
            _ => bell.ring_all(&()),
        })
    });
    doorbell.run(Machines {
        machines,
        changes: fleet.changes.clone(),
    });
}

pub struct Machines {
    machines: Arc<Versioned<Machine>>,
    changes: Changes,
}

pub struct State {
    id: String,
    machines: Arc<Versioned<Machine>>,
    nodes: Cache<Node>,
    counts: Report<Option<MachineCounts>>,
}

impl State {
    fn joined(&self, nodes_known: bool) -> Vec<rest::Machine> {
        let machines = self.machines.current().by_index("cluster", &self.id);
        let judged = nodes_known && !machines.is_empty() && self.nodes.state().is_synced();
        join(&machines, judged.then(|| self.nodes.all()).as_deref())
    }
}

impl Reconciler for Machines {
    const NAME: &'static str = "machines";
    type Key = ();
    type State = State;

    fn attach(&self, cluster: &Cluster, queue: &Queue<()>) -> State {
        State {
            id: cluster.id().to_string(),
            machines: self.machines.clone(),
            nodes: queue.watch(inventory::nodes(), |queue, _| {
                queue.add((), Priority::Fresh)
            }),
            counts: self.changes.report(cluster),
        }
    }

    async fn reconcile(&self, _: &Cluster, state: &State, (): &()) -> Result<Action, BoxError> {
        state.counts.set(count(&state.joined(true)));
        Ok(Action::Done)
    }
}

impl Describe for State {
    fn describe(&self, view: &mut rest::Cluster) {
        let reachable = ["Healthy", "Degraded"].contains(&view.state.as_str());
        view.machines = if reachable {
            self.counts.get()
        } else {
            count(&self.joined(false))
        };
    }

    fn machines(&self, list: &mut rest::MachineList) {
        list.items = self.joined(!list.stale);
        list.stale |= !self.nodes.state().is_synced()
            || self.machines.current().state() == cluster_tracker::CacheState::Stale;
    }
}
