//! The REST API, with the metrics and the hub's own probes.

mod actions;
mod bodies;
mod callers;
mod clusters;
mod events;
mod extract;
mod forward;
mod manifest_sets;
mod operations;
mod twins;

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
    listener::READ_TIME,
    problem::Problem,
    state::AppState,
};

/// No route needs a body. This leaves room for a client that sends `{}` or the like.
const MAX_BODY_BYTES: usize = 4 << 10;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "clusterhub",
        description = "The health of a fleet of Kubernetes clusters."
    ),
    paths(
        clusters::summary,
        clusters::history,
        clusters::list,
        clusters::get,
        clusters::nodes,
        clusters::machines,
        callers::own_callers,
        actions::probe,
        actions::suspend,
        actions::resume,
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
        .route("/resume", post(actions::resume));
    let router = Router::new()
        .nest("/api/v1/clusters/{namespace}/{name}", one_cluster)
        .route("/api/v1/clusters", get(clusters::list))
        .route("/api/v1/summary", get(clusters::summary))
        .route("/api/v1/history", get(clusters::history))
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
        .layer(map_request(extract::discard_json_body))
        .layer(RequestBodyDeadlineLayer::new(READ_TIME))
        .with_state(state);
    guard::protect(router, sites, MAX_BODY_BYTES)
}
