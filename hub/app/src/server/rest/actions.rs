//! The routes that act on a cluster.

use std::fmt::Display;

use axum::{
    Json,
    extract::{Path, State},
};
use cluster_tracker::ClusterId;
use clusterhub_api::{Maintenance, rest};
use http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    bodies,
    clusters::tracked,
    extract::{Named, Shared, not_found},
};
use crate::{
    config::durations,
    objects::{outdated_crd::check_kept, workload_cluster::key_of},
    server::{
        auth::{Action, Caller, Right},
        problem::Problem,
        state::AppState,
    },
};

/// As in the CRD.
const MAX_NOTE_CHARS: usize = 256;

type Accepted = Result<(StatusCode, Json<rest::Cluster>), Problem>;

/// Probes now. The answer shows the cluster as it was before.
#[utoipa::path(
    post, path = "/api/v1/clusters/{namespace}/{name}/probe", params(Named), request_body = Object,
    responses((status = 202, body = rest::Cluster))
)]
pub async fn probe(State(state): Shared, caller: Caller, Path(named): Path<Named>) -> Accepted {
    let id = named.id();
    caller.require(right(named, Action::Probe)).await?;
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

/// Expects the cluster to be offline for a time.
#[utoipa::path(
    post, path = "/api/v1/clusters/{namespace}/{name}/maintenance", params(Named),
    request_body = rest::MaintenanceRequest,
    responses((status = 202, body = rest::Cluster))
)]
pub async fn start_maintenance(
    State(state): Shared,
    caller: Caller,
    Path(named): Path<Named>,
    Json(request): Json<rest::MaintenanceRequest>,
) -> Accepted {
    let maintenance = maintenance_of(request).map_err(Problem::bad_request)?;
    set_maintenance(&state, &caller, named, Some(maintenance)).await
}

/// Ends its maintenance.
#[utoipa::path(
    delete, path = "/api/v1/clusters/{namespace}/{name}/maintenance", params(Named),
    responses((status = 202, body = rest::Cluster))
)]
pub async fn end_maintenance(
    State(state): Shared,
    caller: Caller,
    Path(named): Path<Named>,
) -> Accepted {
    set_maintenance(&state, &caller, named, None).await
}

fn maintenance_of(request: rest::MaintenanceRequest) -> Result<Maintenance, String> {
    let now = Timestamp::now();
    let until = match (request.until, &request.r#for) {
        (Some(until), None) => until,
        (None, Some(length)) => {
            now + durations::from_flag(length).map_err(|problem| format!("for {problem}"))?
        }
        _ => return Err("give one of until and for".into()),
    };
    if until <= now {
        return Err(format!("until is {until}, which has passed"));
    }
    if request
        .note
        .as_ref()
        .is_some_and(|note| note.chars().count() > MAX_NOTE_CHARS)
    {
        return Err(format!("note may have {MAX_NOTE_CHARS} characters"));
    }
    Ok(Maintenance {
        until: format!("{until:.0}"),
        note: request.note,
    })
}

async fn set_maintenance(
    state: &AppState,
    caller: &Caller,
    named: Named,
    maintenance: Option<Maintenance>,
) -> Accepted {
    let id = named.id();
    // A null removes the note of an earlier maintenance.
    let stored = maintenance
        .as_ref()
        .map(|new| json!({"until": new.until, "note": new.note}));
    write_spec(
        state,
        caller,
        named,
        Action::Maintenance,
        "maintenance",
        json!(stored),
    )
    .await?;
    state
        .hub
        .fleet
        .directory
        .downtime
        .set_maintenance(&id, maintenance);
    accepted(state, &id).await
}

async fn set_suspended(
    state: &AppState,
    caller: &Caller,
    named: Named,
    suspended: bool,
) -> Accepted {
    let id = named.id();
    write_spec(
        state,
        caller,
        named,
        Action::Suspend,
        "suspend",
        json!(suspended),
    )
    .await?;
    state.hub.fleet.directory.set_suspended(&id, suspended);
    accepted(state, &id).await
}

/// Checks the caller, and writes a field if there is a management cluster. The registry would then
/// apply it, but not before the answer is sent.
async fn write_spec(
    state: &AppState,
    caller: &Caller,
    named: Named,
    action: Action,
    field: &str,
    value: Value,
) -> Result<(), Problem> {
    let id = named.id();
    caller.require(right(named, action)).await?;
    state.view(&id).ok_or_else(|| not_found(&id))?;
    let Some(management) = &state.hub.management else {
        return Ok(());
    };
    let failed = |cause: &dyn Display| {
        Problem::unavailable(format!(
            "cannot write spec.{field} to the management cluster: {cause}"
        ))
    };
    let patch = json!({"spec": {field: value}});
    let written = management
        .workload_clusters
        .patch(&key_of(&id), &patch)
        .await;
    let written = written.map_err(|error| failed(&error))?;
    check_kept("spec", &patch["spec"], &written.spec).map_err(|error| failed(&error))
}

fn right(Named { namespace, name }: Named, action: Action) -> Right {
    Right::Act {
        namespace,
        name,
        action,
    }
}

async fn accepted(state: &AppState, id: &ClusterId) -> Accepted {
    state.hub.history.save(id).await.map_err(|error| {
        Problem::unavailable(format!(
            "it applies, but cannot be written to --state-dir: {error}"
        ))
    })?;
    let view = state.view(id).ok_or_else(|| not_found(id))?;
    Ok((StatusCode::ACCEPTED, Json(bodies::cluster(view))))
}
