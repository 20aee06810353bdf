//! The routes about a cluster's callers through the proxy. Any replica serves any cluster, so each
//! has a part of the answer.

use std::sync::Arc;

use axum::{
    Extension, Json,
    extract::{Path, State},
};
use cluster_tracker::ClusterId;
use clusterhub_api::rest;
use http::HeaderMap;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::Proxy;
use crate::{
    auth::Caller,
    handlers::{
        AppState,
        extract::{Named, Shared},
        forward::is_from_a_peer,
        peers,
    },
    problem::Problem,
};

/// A cluster's callers through the proxy of the replica that answers.
#[utoipa::path(
    get, path = "/api/v1/clusters/{namespace}/{name}/callers", params(Named),
    responses((status = 200, body = rest::Callers))
)]
pub async fn own_callers(
    State(state): Shared,
    Extension(proxy): Extension<Option<Arc<Proxy>>>,
    caller: Caller,
    Path(named): Path<Named>,
) -> Result<Json<rest::Callers>, Problem> {
    let id = named.visible_cluster(&state, &caller).await?;
    Ok(Json(
        proxy.map(|proxy| proxy.callers(&id)).unwrap_or_default(),
    ))
}

/// The callers of every cluster, through the proxies of all replicas.
#[utoipa::path(get, path = "/api/v1/callers", responses((status = 200, body = rest::CallersList)))]
pub async fn all_callers(
    State(state): Shared,
    Extension(proxy): Extension<Option<Arc<Proxy>>>,
    caller: Caller,
    headers: HeaderMap,
) -> Result<Json<rest::CallersList>, Problem> {
    let mut scope = caller.scope().await?;
    let mut list = rest::CallersList::default();
    let Some(proxy) = proxy else {
        return Ok(Json(list));
    };
    list.enabled = true;
    for id in state.fleet.directory.ids() {
        let callers = proxy.callers(&id);
        if callers != rest::Callers::default() && scope.includes(id.namespace()).await? {
            list.clusters.insert(id.to_string(), callers);
        }
    }
    if !is_from_a_peer(&headers) {
        let answers =
            peers::ask_all::<rest::CallersList>(&state, "/api/v1/callers", &headers).await;
        for (id, part) in answers.parts.into_iter().flat_map(|part| part.clusters) {
            add(list.clusters.entry(id).or_default(), &part);
        }
        list.missing_replicas = answers.missing;
    }
    Ok(Json(list))
}

/// `received` are the headers of a caller who may see the cluster.
pub async fn of_all_replicas(
    state: &AppState,
    proxy: &Proxy,
    id: &ClusterId,
    received: &HeaderMap,
) -> rest::Callers {
    let mut sum = proxy.callers(id);
    let [namespace, name] =
        [id.namespace(), id.name()].map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
    let path = format!("/api/v1/clusters/{namespace}/{name}/callers");
    let answers = peers::ask_all::<rest::Callers>(state, &path, received).await;
    for part in &answers.parts {
        add(&mut sum, part);
    }
    sum.missing_replicas = answers.missing;
    sum
}

fn add(sum: &mut rest::Callers, part: &rest::Callers) {
    sum.streams += part.streams;
    sum.released += part.released;
    sum.refused += part.refused;
    sum.refusing |= part.refusing;
}
