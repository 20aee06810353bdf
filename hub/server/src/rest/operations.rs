//! The routes for Prometheus and the kubelet.

use std::sync::Arc;

use axum::{
    Extension,
    extract::State,
    response::{IntoResponse, Response},
};
use clusterhub_api::rest;
use clusterhub_delivery::{ManifestSets, metrics::SetMetrics};
use http::header::CONTENT_TYPE;
use prometheus_client::collector::Collector;

use crate::{
    auth::{Caller, Right},
    handlers::extract::Shared,
    listener::ServingCertificate,
    metrics::{Metrics, encode},
    problem::Problem,
    proxy::{Proxy, ProxyMetrics},
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Prometheus metrics.
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "OpenMetrics text")))]
pub async fn metrics(
    State(state): Shared,
    Extension(metrics): Extension<Arc<Metrics>>,
    Extension(proxy): Extension<Option<Arc<Proxy>>>,
    Extension(sets): Extension<Option<Arc<ManifestSets>>>,
    caller: Caller,
) -> Result<Response, Problem> {
    caller.require(Right::Metrics).await?;
    // A large fleet's metrics take long enough to delay other tasks.
    let encoding = tokio::task::spawn_blocking(move || {
        let mut others: Vec<Box<dyn Collector>> = Vec::new();
        if let Some(proxy) = &proxy {
            others.push(Box::new(ProxyMetrics::of(proxy)));
        }
        if let Some(sets) = &sets {
            others.push(Box::new(SetMetrics::of(&sets.all())));
        }
        encode(&metrics, &state.fleet, state.management.as_deref(), others)
    });
    let text = encoding
        .await
        .map_err(Problem::internal)?
        .map_err(Problem::internal)?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], text).into_response())
}

/// Whether the process is alive.
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "Alive")))]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether the hub has read its list of clusters. No single one of them can change that.
#[utoipa::path(
    get, path = "/readyz",
    responses((status = 200, description = "Ready"), (status = 503, body = rest::Problem))
)]
pub async fn readyz(
    State(state): Shared,
    Extension(proxy): Extension<Option<Arc<Proxy>>>,
    Extension(kept_certificate): Extension<Option<ServingCertificate>>,
) -> Result<&'static str, Problem> {
    if let Some(management) = &state.management
        && let Some(blocker) = management.blocker()
    {
        return Err(Problem::unavailable(blocker));
    }
    if !state.ownership.has_joined() {
        return Err(Problem::unavailable(
            "this replica has no Lease yet; the log says why",
        ));
    }
    if state.ownership.is_withdrawn() {
        return Err(Problem::unavailable(
            "this replica reaches no cluster and has left its share to the others; check its network",
        ));
    }
    if kept_certificate.is_some_and(|certificate| certificate.authority().is_none()) {
        return Err(Problem::unavailable(
            "the Secret of --tls-secret has not been read yet; the log says why",
        ));
    }
    if let Some(blocker) = proxy.and_then(|proxy| proxy.blocker()) {
        return Err(Problem::unavailable(blocker));
    }
    Ok("ok\n")
}
