//! The routes about a cluster's Nodes and Machines.

use axum::{
    Extension, Json,
    extract::{Path, State},
};
use clusterhub_api::rest;
use utoipa_axum::routes;

use super::{NodeReconcilers, machines::JudgedMachine, node::Node, sriov::SriovNode};
use crate::{
    auth::Caller,
    handlers::{
        Routes,
        extract::{Named, Shared},
    },
    problem::Problem,
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(nodes))
        .routes(routes!(machines))
}

/// A cluster's Nodes, from the cache.
#[utoipa::path(
    get, path = "/api/v1/clusters/{namespace}/{name}/nodes", params(Named),
    responses((status = 200, body = rest::NodeList))
)]
async fn nodes(
    State(state): Shared,
    Extension(reconcilers): Extension<NodeReconcilers>,
    caller: Caller,
    Path(named): Path<Named>,
) -> Result<Json<rest::NodeList>, Problem> {
    let id = named.visible_name(&caller).await?;
    let available = state.tracked(&id)?.health().state.is_available();
    let Some(counted) = reconcilers.counter.state(&id) else {
        return Ok(Json(rest::NodeList {
            stale: true,
            items: Vec::new(),
        }));
    };
    let sriov = reconcilers
        .sriov
        .as_ref()
        .and_then(|sriov| sriov.state(&id));
    let sriov_by_name = sriov.map(|sriov| sriov.by_node_name()).unwrap_or_default();
    let mut list = rest::NodeList {
        items: Vec::new(),
        stale: !available || !counted.nodes.state().is_synced(),
    };
    for node in counted.nodes.all() {
        let name = node.key().name();
        list.items
            .push(node_body(name, &node, sriov_by_name.get(name)));
    }
    Ok(Json(list))
}

/// A cluster's Cluster API Machines, joined to its Nodes.
#[utoipa::path(
    get, path = "/api/v1/clusters/{namespace}/{name}/machines", params(Named),
    responses((status = 200, body = rest::MachineList))
)]
async fn machines(
    State(state): Shared,
    Extension(reconcilers): Extension<NodeReconcilers>,
    caller: Caller,
    Path(named): Path<Named>,
) -> Result<Json<rest::MachineList>, Problem> {
    let id = named.visible_name(&caller).await?;
    let available = state.tracked(&id)?.health().state.is_available();
    let mut list = rest::MachineList {
        stale: !available,
        items: Vec::new(),
    };
    let machines = reconcilers.machines.as_ref();
    if let Some(machines) = machines.and_then(|machines| machines.of(&id)) {
        list.items = machines
            .judge(available)
            .into_iter()
            .map(machine_body)
            .collect();
        list.stale |= machines.is_stale();
    }
    Ok(Json(list))
}

fn node_body(name: &str, node: &Node, sriov_node: Option<&SriovNode>) -> rest::Node {
    let trouble = node.trouble.as_deref();
    rest::Node {
        name: name.into(),
        ready: node.ready,
        reason: trouble.map(|trouble| trouble.reason.clone()),
        message: trouble.map(|trouble| trouble.message.clone()),
        since: trouble.and_then(|trouble| trouble.since),
        pressures: node.pressures().map(Into::into).collect(),
        unschedulable: node.unschedulable,
        kubelet_version: node.kubelet_version.to_string(),
        capacity: node.capacity.into(),
        sriov: sriov_node.map(sriov_body),
    }
}

fn sriov_body(node: &SriovNode) -> rest::Sriov {
    rest::Sriov {
        sync_status: node.sync_status.clone(),
        last_sync_error: node.last_sync_error.clone(),
        configured_vfs: node.configured_vfs,
        total_vfs: node.total_vfs,
    }
}

fn machine_body(machine: JudgedMachine) -> rest::Machine {
    rest::Machine {
        name: machine.name,
        ready: machine.state.is_ready(),
        state: machine.state.to_string(),
        node: machine.node,
        provider_id: machine.provider_id,
    }
}
