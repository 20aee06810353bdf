//! The routes that read clusters.

use std::{
    collections::{BTreeMap, HashMap},
    ops::ControlFlow,
    sync::Arc,
};

use axum::{
    Extension, Json,
    extract::{Path, Query, State},
};
use cluster_tracker::Cluster;
use clusterhub_api::rest;
use clusterhub_controllers::CatchUp;
use clusterhub_core::{
    fleet::view::{ClusterView, QueueDepth, STATES},
    workload_cluster::key_of,
};
use clusterhub_delivery::ManifestSets;
use http::HeaderMap;

use super::{bodies, duplicates};
use crate::{
    auth::Caller,
    handlers::{
        AppState,
        extract::{Named, Shared},
        filter::{Filter, each_view},
        not_found,
    },
    problem::Problem,
    proxy::{Proxy, routes},
};

/// How many failing objects a cluster's answer names.
const MAX_FAILING: usize = 200;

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
    sum.queue = depth.into();
    Ok(Json(sum))
}

/// One cluster, with its recent transitions, its caches, its callers, its twins, and the objects of
/// Flux and Argo CD that are failing there.
#[utoipa::path(
    get, path = "/api/v1/clusters/{namespace}/{name}", params(Named),
    responses((status = 200, body = rest::Cluster))
)]
pub async fn get(
    State(state): Shared,
    caller: Caller,
    Extension(proxy): Extension<Option<Arc<Proxy>>>,
    Extension(catch_up): Extension<Option<Arc<CatchUp>>>,
    Extension(sets): Extension<Option<Arc<ManifestSets>>>,
    Path(named): Path<Named>,
    headers: HeaderMap,
) -> Result<Json<rest::Cluster>, Problem> {
    let id = named.visible_name(&caller).await?;
    let mut body = match state.fleet.directory.tracked(&id) {
        Some(cluster) => in_detail(&state, &cluster),
        // The cluster's owner did not answer, so its status may be out of date.
        None => bodies::cluster(state.stored_view(&id).ok_or_else(|| not_found(&id))?),
    };
    body.twins = duplicates::visible(&state, &caller, &id, body.server.as_deref()).await?;
    for awaited in sets.iter().flat_map(|sets| sets.awaited_by(&key_of(&id))) {
        if body.manifest_sets.iter().all(|set| set.name != awaited.set) {
            body.manifest_sets.push(awaited.into());
        }
    }
    if let Some(catch_up) = catch_up {
        body.argocd_name = catch_up.argocd_name(&id).filter(|name| name != id.name());
        body.failing = catch_up.failing(&id);
        body.more_failing = body
            .failing
            .len()
            .checked_sub(MAX_FAILING)
            .filter(|more| *more > 0);
        body.failing.truncate(MAX_FAILING);
    }
    if let Some(proxy) = proxy {
        body.callers = Some(routes::of_all_replicas(&state, &proxy, &id, &headers).await);
    }
    Ok(Json(body))
}

fn in_detail(state: &AppState, cluster: &Cluster) -> rest::Cluster {
    let mut body = bodies::cluster(state.fleet.view(cluster));
    let transitions = cluster.transitions().into_iter();
    body.transitions = Some(transitions.map(bodies::transition).collect());
    body.caches = Some(cluster.caches().into_iter().map(bodies::cache).collect());
    body
}
