//! The REST API, with the metrics and the hub's own probes.

mod actions;
mod bodies;
mod callers;
mod clusters;
mod events;
mod extract;
mod filter;
mod forward;
mod hub;
mod manifest_sets;
mod operations;
mod outages;
mod peers;
mod twins;
mod warnings;

use std::sync::Arc;

use axum::{
    Json, Router,
    middleware::{from_fn_with_state, map_request},
    routing::{get, post},
};
use clusterhub_api::rest;
use http::StatusCode;
use tower_http::timeout::RequestBodyDeadlineLayer;
use utoipa::OpenApi;

use super::{
    guard::{self, Sites},
    problem::Problem,
    state::AppState,
};
use crate::config::timings::timings;

/// The longest body that a route needs is a note on maintenance.
const MAX_BODY_BYTES: usize = 4 << 10;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "clusterhub",
        description = "The health of a fleet of Kubernetes clusters."
    ),
    paths(
        clusters::summary,
        clusters::list,
        clusters::get,
        clusters::nodes,
        clusters::machines,
        callers::own_callers,
        actions::probe,
        actions::suspend,
        actions::resume,
        actions::start_maintenance,
        actions::end_maintenance,
        outages::outages,
        outages::availability,
        outages::timeline,
        hub::hub,
        hub::work,
        events::stream,
        manifest_sets::list_sets,
        manifest_sets::get_set,
        operations::metrics,
        operations::healthz,
        operations::readyz,
    ),
    components(schemas(rest::Problem))
)]
struct Api;

pub fn router(state: Arc<AppState>, sites: Sites) -> Router {
    let from_the_owner = Router::new()
        .route("/", get(clusters::get))
        .route("/nodes", get(clusters::nodes))
        .route("/machines", get(clusters::machines))
        .route("/probe", post(actions::probe))
        .route_layer(from_fn_with_state(state.clone(), forward::to_owner));
    let one_cluster = from_the_owner
        .route("/callers", get(callers::own_callers))
        .route("/suspend", post(actions::suspend))
        .route("/resume", post(actions::resume))
        .route(
            "/maintenance",
            post(actions::start_maintenance).delete(actions::end_maintenance),
        )
        .route("/outages", get(outages::outages));
    let parameters = warnings::Parameters::of(&serde_json::json!(Api::openapi()));
    let router = Router::new()
        .nest("/api/v1/clusters/{namespace}/{name}", one_cluster)
        .route("/api/v1/clusters", get(clusters::list))
        .route("/api/v1/summary", get(clusters::summary))
        .route("/api/v1/availability", get(outages::availability))
        .route("/api/v1/timeline", get(outages::timeline))
        .route("/api/v1/hub", get(hub::hub))
        .route("/api/v1/work", get(hub::work))
        .route("/api/v1/manifestsets", get(manifest_sets::list_sets))
        .route(
            "/api/v1/manifestsets/{namespace}/{name}",
            get(manifest_sets::get_set),
        )
        .route("/api/v1/events", get(events::stream))
        .route("/openapi.json", get(async || Json(Api::openapi())))
        .route("/metrics", get(operations::metrics))
        .route("/healthz", get(operations::healthz))
        .route("/readyz", get(operations::readyz))
        .fallback(async || {
            Problem::new(
                StatusCode::NOT_FOUND,
                "no such route; /openapi.json lists them",
            )
        })
        .layer(from_fn_with_state(
            parameters,
            warnings::of_unknown_parameters,
        ))
        .layer(map_request(extract::read_json_body))
        .layer(RequestBodyDeadlineLayer::new(timings().request_read))
        .with_state(state);
    guard::protect(router, sites, MAX_BODY_BYTES)
}
