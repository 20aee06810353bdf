//! `GET /clusters`: the clusters that the caller may read through the gateway.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use cluster_tracker::ClusterId;
use clusterhub_core::{kubernetes::selector, workload_cluster::id_of};
use futures::{StreamExt, TryStreamExt, stream};
use http::{StatusCode, request::Parts};
use kube::core::SelectorExt;
use serde_json::{Value, json};

use super::{access::GatewayUser, state::GatewayState};
use crate::{
    auth::{ListAuthorizer, ProxyVerb},
    problem::Problem,
};

/// Only a caller with rights to single clusters needs a review for each.
const REVIEWS_AT_ONCE: usize = 8;

pub async fn list(state: &GatewayState, request: &Parts) -> Result<Response, Problem> {
    let gateway_user = GatewayUser::identify(
        &state.list_authorizers.reviewer,
        &request.headers,
        ProxyVerb::Get,
    )
    .await?;
    let query = request.uri.query().unwrap_or_default();
    let labels = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "labelSelector");
    let selector = selector::parse(&labels.unwrap_or_default().1).map_err(Problem::bad_request)?;
    if let Some(blocker) = state.management.blocker() {
        return Err(Problem::unavailable(blocker));
    }
    let _slot = state
        .limits
        .take(gateway_user.name(), &ClusterId::new("", ""))
        .ok_or_else(|| {
            Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                "you have too many requests open",
            )
        })?;

    let mut selected = Vec::new();
    state.management.workload_clusters.for_each(|key, cluster| {
        if selector.matches(&cluster.metadata.labels) {
            selected.push(id_of(key));
        }
    });
    let list_authorizer = gateway_user
        .list_authorizer(&state.list_authorizers)
        .await?;
    let reviews = stream::iter(selected)
        .map(|id| item_if_allowed(&gateway_user, &list_authorizer, id))
        .buffered(REVIEWS_AT_ONCE);
    let items: Vec<Option<Value>> = reviews.try_collect().await?;
    let items: Vec<Value> = items.into_iter().flatten().collect();
    Ok(Json(json!({"items": items})).into_response())
}

async fn item_if_allowed(
    gateway_user: &GatewayUser,
    list_authorizer: &ListAuthorizer,
    id: ClusterId,
) -> Result<Option<Value>, Problem> {
    for right in gateway_user.rights_to(&id) {
        if list_authorizer.allows(&right).await? {
            return Ok(Some(
                json!({"namespace": id.namespace(), "name": id.name()}),
            ));
        }
    }
    Ok(None)
}
