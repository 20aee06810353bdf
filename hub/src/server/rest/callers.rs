//! A cluster's callers through the proxy. Any replica serves any cluster, so each has a part.

use std::time::Duration;

use axum::{
    Json,
    extract::{Path, State},
};
use cluster_tracker::ClusterId;
use clusterhub_api::rest;
use futures::future::join_all;
use http::{HeaderMap, Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::timeout;

use super::{
    clusters::not_found,
    extract::{Named, Shared},
    forward::{headers_for_a_peer, may_have_tokens},
};
use crate::{
    replicas::{Contact, client::Call},
    server::{
        auth::{Caller, Right},
        problem::Problem,
        state::AppState,
    },
};

/// Well within the time that another replica gives this one to answer.
const TIME_LIMIT: Duration = Duration::from_secs(1);
const MAX_ANSWER_BYTES: usize = 4 << 10;

/// A cluster's callers through the proxy of the replica that answers.
#[utoipa::path(
    get, path = "/api/v1/clusters/{namespace}/{name}/callers", params(Named),
    responses((status = 200, body = rest::Callers))
)]
pub async fn own_callers(
    State(state): Shared,
    caller: Caller,
    Path(named): Path<Named>,
) -> Result<Json<rest::Callers>, Problem> {
    let id = named.id();
    caller
        .require(Right::List {
            namespace: named.namespace,
        })
        .await?;
    state.view(&id).ok_or_else(|| not_found(&id))?;
    let proxy = state.hub.proxy.as_ref();
    Ok(Json(
        proxy.map(|proxy| proxy.callers(&id)).unwrap_or_default(),
    ))
}

/// None if the proxy is off. `received` are the headers of a caller who may see the cluster.
pub async fn of_all_replicas(
    state: &AppState,
    id: &ClusterId,
    received: &HeaderMap,
) -> Option<rest::Callers> {
    let mut sum = state.hub.proxy.as_ref()?.callers(id);
    let peers = state.hub.ownership.peers();
    let asking = peers
        .iter()
        .map(|peer| timeout(TIME_LIMIT, ask(state, peer, id, received)));
    let answers = join_all(asking).await;
    for (peer, answer) in peers.into_iter().zip(answers) {
        let Ok(Some(part)) = answer else {
            sum.missing_replicas.push(peer.replica);
            continue;
        };
        sum.streams += part.streams;
        sum.released += part.released;
        sum.refused += part.refused;
        sum.refusing |= part.refusing;
    }
    Some(sum)
}

async fn ask(
    state: &AppState,
    peer: &Contact,
    id: &ClusterId,
    received: &HeaderMap,
) -> Option<rest::Callers> {
    if !may_have_tokens(state, peer) {
        return None;
    }
    let [namespace, name] =
        [id.namespace(), id.name()].map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
    let call = Call {
        method: Method::GET,
        path: &format!("/api/v1/clusters/{namespace}/{name}/callers"),
        headers: headers_for_a_peer(received),
        time_limit: TIME_LIMIT,
    };
    let response = state.peers.send(peer, call).await.ok()?;
    if response.status() != StatusCode::OK {
        return None;
    }
    let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES);
    serde_json::from_slice(&body.collect().await.ok()?.to_bytes()).ok()
}
