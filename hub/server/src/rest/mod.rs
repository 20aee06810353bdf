//! The REST API, with the metrics and the hub's own probes.

mod actions;
mod bodies;
mod clusters;
mod duplicates;
mod events;
mod hub;
mod manifest_sets;
mod operations;
mod warnings;

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    middleware::{from_fn_with_state, map_request},
    routing::get,
};
use clusterhub_api::rest;
use clusterhub_controllers::CatchUp;
use clusterhub_core::config::timings::timings;
use clusterhub_delivery::ManifestSets;
use http::StatusCode;
use tower_http::timeout::RequestBodyDeadlineLayer;
use utoipa::OpenApi;
use utoipa_axum::routes;

use crate::{
    handlers::{
        AppState, Routes, extract, forward,
        guard::{self, Sites},
    },
    history::History,
    listener::ServingCertificate,
    metrics::Metrics,
    nodes::NodeReconcilers,
    problem::Problem,
    proxy::{Proxy, routes},
};

/// What the routes show beside the fleet. Handlers get each as an [`Extension`].
pub struct Features {
    pub nodes: NodeReconcilers,
    pub manifest_sets: Option<Arc<ManifestSets>>,
    pub catch_up: Option<Arc<CatchUp>>,
    pub metrics: Arc<Metrics>,
    pub history: Arc<History>,
    pub proxy: Option<Arc<Proxy>>,
    /// The serving certificate, if it comes from a Secret that the hub keeps.
    pub kept_certificate: Option<ServingCertificate>,
}

#[derive(OpenApi)]
#[openapi(
    info(
        title = "clusterhub",
        description = "The health of a fleet of Kubernetes clusters."
    ),
    components(schemas(rest::Problem))
)]
struct Api;

fn routes(state: &Arc<AppState>) -> Routes {
    let from_the_owner = Routes::new()
        .routes(routes!(clusters::get))
        .routes(routes!(actions::probe))
        .merge(crate::nodes::routes::routes())
        .route_layer(from_fn_with_state(state.clone(), forward::to_owner));
    Routes::with_openapi(Api::openapi())
        .merge(from_the_owner)
        .merge(crate::history::routes::routes())
        .routes(routes!(clusters::summary))
        .routes(routes!(clusters::list))
        .routes(routes!(routes::own_callers))
        .routes(routes!(routes::all_callers))
        .routes(routes!(actions::suspend))
        .routes(routes!(actions::resume))
        .routes(routes!(
            actions::start_maintenance,
            actions::end_maintenance
        ))
        .routes(routes!(hub::hub))
        .routes(routes!(hub::work))
        .routes(routes!(events::stream))
        .routes(routes!(manifest_sets::list_sets))
        .routes(routes!(manifest_sets::get_set))
        .routes(routes!(operations::metrics))
        .routes(routes!(operations::healthz))
        .routes(routes!(operations::readyz))
}

pub fn router(state: Arc<AppState>, features: Features, sites: Sites) -> Router {
    let (router, document) = routes(&state).split_for_parts();
    let parameters = warnings::Parameters::of(&serde_json::json!(document));
    let document = Arc::new(document);
    let no_route = "no such route; /openapi.json lists them";
    let router = router
        .route("/openapi.json", get(async move || Json(document)))
        .fallback(async move || Problem::new(StatusCode::NOT_FOUND, no_route))
        .layer(from_fn_with_state(
            parameters,
            warnings::of_unknown_parameters,
        ))
        .layer(map_request(extract::read_json_body))
        .layer(RequestBodyDeadlineLayer::new(timings().request_read))
        .layer(Extension(features.nodes))
        .layer(Extension(features.manifest_sets))
        .layer(Extension(features.catch_up))
        .layer(Extension(features.metrics))
        .layer(Extension(features.history))
        .layer(Extension(features.proxy))
        .layer(Extension(features.kept_certificate))
        .with_state(state);
    guard::protect(router, sites, extract::MAX_BODY_BYTES)
}
