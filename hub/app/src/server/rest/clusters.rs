//! The routes that read clusters.

use std::collections::BTreeMap;
use std::{collections::HashMap, ops::ControlFlow};

use axum::{
    Json,
    extract::{Path, Query, State},
};
use cluster_tracker::{Cluster, ClusterId};
use clusterhub_api::rest;
use http::HeaderMap;

use super::{
    bodies, callers,
    extract::{Named, Shared, not_found},
    filter::{Filter, each_view},
    twins,
};
use crate::{
    fleet::view::{ClusterView, QueueDepth, STATES},
    server::{
        auth::{Caller, Right},
        problem::Problem,
        state::AppState,
    },
};

/// Lists clusters, sorted by namespace and name.
#[utoipa::path(
    get, path = "/api/v1/clusters", params(Filter),
    responses((status = 200, body = rest::ClusterList))
)]
pub async fn list(
    State(state): Shared,
    caller: Caller,
    Query(filter): Query<Filter>,
) -> Result<Json<rest::ClusterList>, Problem> {
    let mut page = rest::ClusterList::default();
    let add = |view| page.items.push(bodies::cluster(view));
    page.r#continue = filter
        .each_on_the_page(&state, &caller, &BTreeMap::new(), add)
        .await?;
    Ok(Json(page))
}

/// Adds up the fleet.
#[utoipa::path(get, path = "/api/v1/summary", responses((status = 200, body = rest::Summary)))]
pub async fn summary(State(state): Shared, caller: Caller) -> Result<Json<rest::Summary>, Problem> {
    let mut sum = rest::Summary::default();
    let mut by_state = HashMap::from(STATES.map(|state| (state, 0)));
    let mut depth = QueueDepth::default();
    let add = |view: ClusterView| {
        sum.total += 1;
        sum.stale += usize::from(view.stale);
        sum.expected_offline += usize::from(view.is_offline_as_expected());
        sum.with_unready_nodes += usize::from(view.has_unready_nodes());
        *by_state.entry(view.state).or_default() += 1;
        if let Some(version) = view.kubernetes_version {
            *sum.versions.entry(version).or_default() += 1;
        }
        if let Some(nodes) = view.nodes {
            sum.nodes.total += nodes.total;
            sum.nodes.ready += nodes.ready;
        }
        depth += view.queue;
        ControlFlow::Continue(())
    };
    each_view(&state, &caller, None, None, &BTreeMap::new(), add).await?;
    sum.states = by_state
        .into_iter()
        .map(|(state, count)| (state.to_string(), count))
        .collect();
    sum.queue = bodies::queue(depth);
    Ok(Json(sum))
}

/// A cluster that this replica tracks. Had another owner answered, the request would not have come
/// this far.
pub fn tracked(state: &AppState, id: &ClusterId) -> Result<Cluster, Problem> {
    match state.hub.fleet.directory.tracked(id) {
        Some(cluster) => Ok(cluster),
        None if state.stored_view(id).is_some() => Err(Problem::unavailable(format!(
            "no replica tracks {id} at the moment"
        ))),
        None => Err(not_found(id)),
    }
}

/// One cluster, with its recent transitions, its caches, its callers and its twins.
#[utoipa::path(
    get, path = "/api/v1/clusters/{namespace}/{name}", params(Named),
    responses((status = 200, body = rest::Cluster))
)]
pub async fn get(
    State(state): Shared,
    caller: Caller,
    Path(named): Path<Named>,
    headers: HeaderMap,
) -> Result<Json<rest::Cluster>, Problem> {
    let id = named.id();
    caller
        .require(Right::List {
            namespace: named.namespace,
        })
        .await?;
    let mut body = match state.hub.fleet.directory.tracked(&id) {
        Some(cluster) => in_detail(&state, &cluster),
        // Its owner did not answer, so nothing vouches for its status.
        None => bodies::cluster(state.stored_view(&id).ok_or_else(|| not_found(&id))?),
    };
    body.twins = twins::visible(&state, &caller, &id, body.server.as_deref()).await?;
    body.callers = callers::of_all_replicas(&state, &id, &headers).await;
    Ok(Json(body))
}

fn in_detail(state: &AppState, cluster: &Cluster) -> rest::Cluster {
    let mut body = bodies::cluster(state.hub.fleet.view(cluster));
    let transitions = cluster.transitions().into_iter();
    body.transitions = Some(transitions.map(bodies::transition).collect());
    body.caches = Some(cluster.caches().into_iter().map(bodies::cache).collect());
    body
}

/// A cluster's Nodes, from the cache.
#[utoipa::path(
    get, path = "/api/v1/clusters/{namespace}/{name}/nodes", params(Named),
    responses((status = 200, body = rest::NodeList))
)]
pub async fn nodes(
    State(state): Shared,
    caller: Caller,
    Path(named): Path<Named>,
) -> Result<Json<rest::NodeList>, Problem> {
    let id = named.id();
    caller
        .require(Right::List {
            namespace: named.namespace,
        })
        .await?;
    let available = tracked(&state, &id)?.health().state.is_available();
    let reconcilers = &state.hub.reconcilers;
    let Some(counted) = reconcilers.nodes.state(&id) else {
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
            .push(bodies::node(name, &node, sriov_by_name.get(name)));
    }
    Ok(Json(list))
}

/// A cluster's Cluster API Machines, joined to its Nodes.
#[utoipa::path(
    get, path = "/api/v1/clusters/{namespace}/{name}/machines", params(Named),
    responses((status = 200, body = rest::MachineList))
)]
pub async fn machines(
    State(state): Shared,
    caller: Caller,
    Path(named): Path<Named>,
) -> Result<Json<rest::MachineList>, Problem> {
    let id = named.id();
    caller
        .require(Right::List {
            namespace: named.namespace,
        })
        .await?;
    let available = tracked(&state, &id)?.health().state.is_available();
    let mut list = rest::MachineList {
        stale: !available,
        items: Vec::new(),
    };
    let machines = state.hub.reconcilers.machines.as_ref();
    if let Some(machines) = machines.and_then(|machines| machines.of(&id)) {
        list.items = machines
            .judge(available)
            .into_iter()
            .map(bodies::machine)
            .collect();
        list.stale |= machines.is_stale();
    }
    Ok(Json(list))
}
