//! The routes that act on a cluster.

use axum::{
    Json,
    extract::{Path, State},
};
use clusterhub_api::rest;
use http::StatusCode;
use serde_json::json;

use super::{
    bodies,
    clusters::{not_found, tracked},
    extract::{Named, Shared},
};
use crate::{
    objects::workload_cluster::key_of,
    server::{
        auth::{Caller, Right},
        problem::Problem,
        state::AppState,
    },
};

type Accepted = Result<(StatusCode, Json<rest::Cluster>), Problem>;

/// Probes now. The answer shows the cluster as it was before.
#[utoipa::path(
    post, path = "/api/v1/clusters/{namespace}/{name}/probe", params(Named), request_body = Object,
    responses((status = 202, body = rest::Cluster))
)]
pub async fn probe(State(state): Shared, caller: Caller, Path(named): Path<Named>) -> Accepted {
    let id = named.id();
    caller
        .require(Right::Patch {
            namespace: named.namespace,
        })
        .await?;
    let cluster = tracked(&state, &id)?;
    let view = state.hub.fleet.view(&cluster);
    if matches!(
        view.state,
        cluster_tracker::State::Suspended | cluster_tracker::State::Invalid
    ) {
        let detail = format!("{id} is {}, so it is not probed", view.state);
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    cluster.probe_now();
    Ok((StatusCode::ACCEPTED, Json(bodies::cluster(view))))
}

/// Closes the connection and parks the cluster's work.
#[utoipa::path(
    post, path = "/api/v1/clusters/{namespace}/{name}/suspend", params(Named),
    request_body = Object,
    responses((status = 202, body = rest::Cluster))
)]
pub async fn suspend(State(state): Shared, caller: Caller, Path(named): Path<Named>) -> Accepted {
    set_suspended(&state, &caller, named, true).await
}

/// Ends a suspension.
#[utoipa::path(
    post, path = "/api/v1/clusters/{namespace}/{name}/resume", params(Named), request_body = Object,
    responses((status = 202, body = rest::Cluster))
)]
pub async fn resume(State(state): Shared, caller: Caller, Path(named): Path<Named>) -> Accepted {
    set_suspended(&state, &caller, named, false).await
}

async fn set_suspended(
    state: &AppState,
    caller: &Caller,
    named: Named,
    suspended: bool,
) -> Accepted {
    let id = named.id();
    caller
        .require(Right::Patch {
            namespace: named.namespace,
        })
        .await?;
    if state.view(&id).is_none() {
        return Err(not_found(&id));
    }
    if let Some(management) = &state.hub.management {
        let patch = json!({"spec": {"suspend": suspended}});
        if let Err(error) = management
            .workload_clusters
            .patch(&key_of(&id), &patch)
            .await
        {
            return Err(Problem::unavailable(format!(
                "cannot write spec.suspend to the management cluster: {error}"
            )));
        }
    }
    // With a management cluster the registry would do this too, but not before the answer is sent.
    state.hub.fleet.directory.set_suspended(&id, suspended);
    let view = state.view(&id).ok_or_else(|| not_found(&id))?;
    Ok((StatusCode::ACCEPTED, Json(bodies::cluster(view))))
}
