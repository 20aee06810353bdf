//! The routes that read clusters.

use std::{collections::HashMap, ops::ControlFlow};

use axum::{
    Json,
    extract::{Path, Query, State},
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use cluster_tracker::{Cluster, ClusterId};
use clusterhub_api::rest;
use http::{HeaderMap, StatusCode};
use kube::core::SelectorExt;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    bodies, callers,
    extract::{Named, Shared},
    twins,
};
use crate::{
    fleet::view::{ClusterView, QueueDepth, STATES},
    objects::selector,
    server::{
        auth::{Caller, Right},
        problem::Problem,
        state::AppState,
    },
};

/// How many clusters are looked at before other tasks get a turn.
const BATCH: usize = 128;

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// States, separated by commas.
    state: Option<String>,
    /// Only this namespace.
    namespace: Option<String>,
    /// A label selector, as kubectl takes it.
    label_selector: Option<String>,
    /// The most to return; without it, all.
    limit: Option<usize>,
    /// The `continue` of the page before.
    r#continue: Option<String>,
}

fn parse_states(list: &str) -> Result<Vec<cluster_tracker::State>, Problem> {
    let mut states = Vec::new();
    for name in list.split(',').filter(|name| !name.is_empty()) {
        let Some(state) = STATES
            .into_iter()
            .find(|state| state.as_str().eq_ignore_ascii_case(name.trim()))
        else {
            let known = STATES.map(cluster_tracker::State::as_str).join(", ");
            return Err(Problem::bad_request(format!(
                "state {name:?} is not one of {known}"
            )));
        };
        states.push(state);
    }
    Ok(states)
}

fn continue_token(last: &rest::Cluster) -> String {
    URL_SAFE_NO_PAD.encode(serde_json::json!([last.namespace, last.name]).to_string())
}

fn parse_continue_token(token: &str) -> Result<ClusterId, Problem> {
    let invalid = || Problem::bad_request("continue is not a token from this API");
    let json = URL_SAFE_NO_PAD.decode(token).map_err(|_| invalid())?;
    let (namespace, name): (String, String) =
        serde_json::from_slice(&json).map_err(|_| invalid())?;
    Ok(ClusterId::new(&namespace, &name))
}

/// Hands over the views that the caller may see, in order.
async fn each_view(
    state: &AppState,
    caller: &Caller,
    namespace: Option<&str>,
    mut after: Option<ClusterId>,
    mut visit: impl FnMut(ClusterView) -> ControlFlow<()>,
) -> Result<(), Problem> {
    let mut scope = caller.scope().await?;
    loop {
        let mut ids = state.hub.fleet.directory.ids_after(after.as_ref(), BATCH);
        for id in &ids {
            if namespace.is_some_and(|only| only != id.namespace())
                || !scope.includes(id.namespace()).await?
            {
                continue;
            }
            let Some(view) = state.view(id) else { continue };
            if visit(view).is_break() {
                return Ok(());
            }
        }
        after = ids.pop();
        if after.is_none() {
            return Ok(());
        }
        tokio::task::yield_now().await;
    }
}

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
    let states = parse_states(&filter.state.unwrap_or_default())?;
    let labels = selector::parse(&filter.label_selector.unwrap_or_default())
        .map_err(|problem| Problem::bad_request(format!("labelSelector: {problem}")))?;
    let after = match filter.r#continue.as_deref() {
        None | Some("") => None,
        Some(token) => Some(parse_continue_token(token)?),
    };
    let namespace = filter.namespace.filter(|namespace| !namespace.is_empty());
    let limit = filter
        .limit
        .filter(|limit| *limit > 0)
        .unwrap_or(usize::MAX);

    let mut page = rest::ClusterList::default();
    let add = |view: ClusterView| {
        let state_matches = states.is_empty() || states.contains(&view.state);
        if !state_matches || !labels.matches(&view.labels) {
            return ControlFlow::Continue(());
        }
        if page.items.len() == limit {
            page.r#continue = page.items.last().map(continue_token);
            return ControlFlow::Break(());
        }
        page.items.push(bodies::cluster(view));
        ControlFlow::Continue(())
    };
    each_view(&state, &caller, namespace.as_deref(), after, add).await?;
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
    each_view(&state, &caller, None, None, add).await?;
    sum.states = by_state
        .into_iter()
        .map(|(state, count)| (state.to_string(), count))
        .collect();
    sum.queue = bodies::queue(depth);
    Ok(Json(sum))
}

/// The last 15 minutes of this replica's queues. Empty for a caller who may not see every cluster.
#[utoipa::path(get, path = "/api/v1/history", responses((status = 200, body = rest::History)))]
pub async fn history(State(state): Shared, caller: Caller) -> Result<Json<rest::History>, Problem> {
    let mut history = rest::History::default();
    if caller.scope().await?.is_everything() {
        let samples = state.hub.metrics.history.samples();
        history.items = samples.into_iter().map(bodies::sample).collect();
    }
    Ok(Json(history))
}

pub fn not_found(id: &ClusterId) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, format!("there is no cluster {id}"))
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
        return Ok(Json(build!(rest::NodeList { stale: true })));
    };
    let sriov = reconcilers
        .sriov
        .as_ref()
        .and_then(|sriov| sriov.state(&id));
    let sriov_by_name = sriov.map(|sriov| sriov.by_node_name()).unwrap_or_default();
    let mut list = build!(rest::NodeList {
        stale: !available || !counted.nodes.state().is_synced()
    });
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
    let mut list = build!(rest::MachineList { stale: !available });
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
