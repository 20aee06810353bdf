//! The routes about ManifestSets.

use std::sync::Arc;

use axum::{Extension, Json, extract::Path};
use cluster_tracker::ObjectKey;
use clusterhub_api::rest;
use clusterhub_core::kubernetes::conditions::{HEALTHY, READY, STALLED};
use clusterhub_delivery::{ManifestSets, manifest_set::ManifestSet};
use http::StatusCode;

use crate::{
    auth::{Caller, Right},
    handlers::extract::Named,
    problem::Problem,
};

/// None if the hub delivers no sets.
type Sets = Extension<Option<Arc<ManifestSets>>>;

/// Lists ManifestSets, sorted by namespace and name.
#[utoipa::path(
    get, path = "/api/v1/manifestsets",
    responses((status = 200, body = rest::ManifestSetList))
)]
pub async fn list_sets(
    Extension(sets): Sets,
    caller: Caller,
) -> Result<Json<rest::ManifestSetList>, Problem> {
    let mut scope = caller.scope().await?;
    let mut list = rest::ManifestSetList::default();
    let Some(sets) = sets else {
        return Ok(Json(list));
    };
    for set in sets.all() {
        if scope.includes(set.key().namespace()).await? {
            list.items.push(body(&set));
        }
    }
    Ok(Json(list))
}

/// One ManifestSet, with how it stands on each cluster.
#[utoipa::path(
    get, path = "/api/v1/manifestsets/{namespace}/{name}", params(Named),
    responses((status = 200, body = rest::ManifestSet))
)]
pub async fn get_set(
    Extension(sets): Sets,
    caller: Caller,
    Path(named): Path<Named>,
) -> Result<Json<rest::ManifestSet>, Problem> {
    let key = ObjectKey::new(&named.namespace, &named.name);
    caller
        .require(Right::List {
            namespace: named.namespace,
        })
        .await?;
    let not_found = || {
        Problem::new(
            StatusCode::NOT_FOUND,
            format!("there is no ManifestSet {key}"),
        )
    };
    let sets = sets.ok_or_else(not_found)?;
    let set = sets.get(&key).ok_or_else(not_found)?;
    let deliveries = sets
        .deliveries(&set)
        .into_iter()
        .map(|(cluster, delivery)| (cluster, delivery.into()));
    let mut body = body(&set);
    body.deliveries = Some(deliveries.collect());
    Ok(Json(body))
}

fn body(set: &ManifestSet) -> rest::ManifestSet {
    let ready = set.condition(READY);
    let healthy = set.condition(HEALTHY);
    let health = match healthy.map(|healthy| healthy.reason.as_str()) {
        Some("WorkloadFailed") => "Unhealthy",
        Some(reason @ ("Healthy" | "Progressing")) => reason,
        _ => "Unknown",
    };
    rest::ManifestSet {
        namespace: set.metadata.namespace.clone(),
        name: set.metadata.name.clone(),
        revision: set.status.revision.clone(),
        reason: ready.map_or_else(|| "Pending".into(), |ready| ready.reason.clone()),
        message: ready.map(|ready| ready.message.clone()).unwrap_or_default(),
        stalled: set.condition(STALLED).is_some(),
        health: health.into(),
        health_message: healthy
            .map(|healthy| healthy.message.clone())
            .unwrap_or_default(),
        clusters: set.status.clusters.unwrap_or_default(),
        ..Default::default()
    }
}
