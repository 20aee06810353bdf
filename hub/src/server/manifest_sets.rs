//! The routes about ManifestSets.

use axum::{
    Json,
    extract::{Path, State},
};
use cluster_tracker::ObjectKey;
use clusterhub_api::rest;
use http::StatusCode;

use super::{
    Problem, Shared,
    auth::{Caller, Right},
    clusters::Named,
};

/// Lists ManifestSets, sorted by namespace and name.
#[utoipa::path(get, path = "/api/v1/manifestsets", responses((status = 200, body = rest::ManifestSetList)))]
pub async fn list_sets(
    State(hub): Shared,
    caller: Caller,
) -> Result<Json<rest::ManifestSetList>, Problem> {
    let mut scope = caller.scope(Right::List).await?;
    let mut list = rest::ManifestSetList::default();
    let Some(library) = &hub.manifests else {
        return Ok(Json(list));
    };
    for set in library.sets.all() {
        if scope.includes(set.key().namespace()).await? {
            list.items.push(library.view(&set, false));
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
    State(hub): Shared,
    caller: Caller,
    Path(named): Path<Named>,
) -> Result<Json<rest::ManifestSet>, Problem> {
    caller.require(Right::List(named.namespace.clone())).await?;
    let key = ObjectKey::new(&named.namespace, &named.name);
    let view = hub
        .manifests
        .as_ref()
        .and_then(|library| Some(library.view(&library.sets.get(&key)?, true)));
    view.map(Json).ok_or_else(|| {
        Problem::new(
            StatusCode::NOT_FOUND,
            format!("there is no ManifestSet {key}"),
        )
    })
}
