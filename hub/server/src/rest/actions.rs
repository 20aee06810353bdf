//! The routes that act on a cluster.

use std::{fmt::Display, sync::Arc};

use axum::{
    Extension, Json, RequestPartsExt,
    extract::{FromRequestParts, Path},
};
use cluster_tracker::ClusterId;
use clusterhub_api::{Maintenance, rest};
use clusterhub_core::{
    clock, config::durations, kubernetes::outdated_crd::check_kept, workload_cluster::key_of,
};
use http::{StatusCode, request::Parts};
use serde_json::{Value, json};

use super::bodies;
use crate::{
    auth::{Action, Caller, Right},
    handlers::{AppState, extract::Named, not_found},
    history::History,
    problem::Problem,
};

/// As in the CRD.
const MAX_NOTE_CHARS: usize = 256;

type Accepted = Result<(StatusCode, Json<rest::Cluster>), Problem>;

/// Probes now. The answer shows the cluster as it was before.
#[utoipa::path(
    post, path = "/api/v1/clusters/{namespace}/{name}/probe", params(Named), request_body = Object,
    responses((status = 202, body = rest::Cluster))
)]
pub async fn probe(action: Request) -> Accepted {
    action.require(Action::Probe).await?;
    let Request { state, id, .. } = action;
    let cluster = state.tracked(&id)?;
    let view = state.fleet.view(&cluster);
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
pub async fn suspend(action: Request) -> Accepted {
    action.set_suspended(true).await
}

/// Ends a suspension.
#[utoipa::path(
    post, path = "/api/v1/clusters/{namespace}/{name}/resume", params(Named), request_body = Object,
    responses((status = 202, body = rest::Cluster))
)]
pub async fn resume(action: Request) -> Accepted {
    action.set_suspended(false).await
}

/// Expects the cluster to be offline for a time.
#[utoipa::path(
    post, path = "/api/v1/clusters/{namespace}/{name}/maintenance", params(Named),
    request_body = rest::MaintenanceRequest,
    responses((status = 202, body = rest::Cluster))
)]
pub async fn start_maintenance(
    action: Request,
    Json(body): Json<rest::MaintenanceRequest>,
) -> Accepted {
    let maintenance = maintenance_of(body).map_err(Problem::bad_request)?;
    action.set_maintenance(Some(maintenance)).await
}

/// Ends its maintenance.
#[utoipa::path(
    delete, path = "/api/v1/clusters/{namespace}/{name}/maintenance", params(Named),
    responses((status = 202, body = rest::Cluster))
)]
pub async fn end_maintenance(action: Request) -> Accepted {
    action.set_maintenance(None).await
}

fn maintenance_of(request: rest::MaintenanceRequest) -> Result<Maintenance, String> {
    let now = clock::now();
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

/// A caller's request to act on one cluster.
pub struct Request {
    state: Arc<AppState>,
    history: Arc<History>,
    caller: Caller,
    id: ClusterId,
}

impl FromRequestParts<Arc<AppState>> for Request {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, state: &Arc<AppState>) -> Result<Self, Problem> {
        let caller = head.extract_with_state(state).await?;
        let named = head.extract::<Path<Named>>().await;
        let Extension(history) = head.extract().await.map_err(Problem::internal)?;
        Ok(Self {
            state: state.clone(),
            history,
            caller,
            id: named.map_err(Problem::bad_request)?.id(),
        })
    }
}

impl Request {
    async fn require(&self, action: Action) -> Result<(), Problem> {
        let right = Right::Act {
            namespace: self.id.namespace().into(),
            name: self.id.name().into(),
            action,
        };
        self.caller.require(right).await
    }

    async fn set_maintenance(&self, maintenance: Option<Maintenance>) -> Accepted {
        self.require(Action::Maintenance).await?;
        // A null removes the note of an earlier maintenance.
        let stored = maintenance
            .as_ref()
            .map(|new| json!({"until": new.until, "note": new.note}));
        self.write_spec("maintenance", json!(stored)).await?;
        let downtime = &self.state.fleet.directory.downtime;
        downtime.set_maintenance(&self.id, maintenance);
        self.accepted().await
    }

    async fn set_suspended(&self, suspended: bool) -> Accepted {
        self.require(Action::Suspend).await?;
        self.write_spec("suspend", json!(suspended)).await?;
        self.state
            .fleet
            .directory
            .set_suspended(&self.id, suspended);
        self.accepted().await
    }

    /// Writes a field if there is a management cluster. The registry would then apply the change,
    /// but not before the answer is sent, so each action also applies it directly.
    async fn write_spec(&self, field: &str, value: Value) -> Result<(), Problem> {
        let id = &self.id;
        self.state.view(id).ok_or_else(|| not_found(id))?;
        let Some(management) = &self.state.management else {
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
            .patch(&key_of(id), &patch)
            .await;
        let written = written.map_err(|error| failed(&error))?;
        check_kept("spec", &patch["spec"], &written.spec).map_err(|error| failed(&error))
    }

    async fn accepted(&self) -> Accepted {
        let id = &self.id;
        self.history.save(id).await.map_err(|error| {
            Problem::unavailable(format!(
                "it applies, but cannot be written to --state-dir: {error}"
            ))
        })?;
        let view = self.state.view(id).ok_or_else(|| not_found(id))?;
        Ok((StatusCode::ACCEPTED, Json(bodies::cluster(view))))
    }
}
