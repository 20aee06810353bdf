//! The routes about the hub itself, which tell a client how current its answers are.

use std::sync::Arc;

use axum::{Extension, Json, extract::State};
use clusterhub_api::rest;
use clusterhub_core::{
    clock, fleet::view::QueueDepth, kubernetes::marks::digest, management::Management,
};
use http::HeaderMap;

use super::bodies;
use crate::{
    auth::Caller,
    handlers::{extract::Shared, forward::is_from_a_peer, peers},
    metrics::Metrics,
    problem::Problem,
};

/// The hub's clock, and whether it knows its clusters and can reach its management cluster.
#[utoipa::path(get, path = "/api/v1/hub", responses((status = 200, body = rest::Hub)))]
pub async fn hub(State(state): Shared, caller: Caller) -> Result<Json<rest::Hub>, Problem> {
    let mut scope = caller.scope().await?;
    let mut visible: Vec<String> = Vec::new();
    if scope.is_everything() {
        visible.push("*".into());
    } else {
        for id in state.fleet.directory.ids() {
            let is_new = visible.last().is_none_or(|last| last != id.namespace());
            if is_new && scope.includes(id.namespace()).await? {
                visible.push(id.namespace().into());
            }
        }
    }
    let management = state.management.as_deref();
    Ok(Json(rest::Hub {
        now: clock::now(),
        replica: state.fleet.replica.clone(),
        not_listed: management.and_then(Management::blocker),
        management_outage: management.and_then(outage),
        scope: digest(visible.join("/"), 16),
        sees_everything: scope.is_everything(),
    }))
}

fn outage(management: &Management) -> Option<String> {
    let health = management.connections.main.health();
    (!health.state.is_available()).then_some(health.message)
}

/// The queues of all replicas.
#[utoipa::path(get, path = "/api/v1/work", responses((status = 200, body = rest::Work)))]
pub async fn work(
    State(state): Shared,
    Extension(metrics): Extension<Arc<Metrics>>,
    caller: Caller,
    headers: HeaderMap,
) -> Result<Json<rest::Work>, Problem> {
    let mut scope = caller.scope().await?;
    let mut work = rest::Work::default();
    if scope.is_everything() {
        let samples = metrics.history.samples();
        work.samples = samples.into_iter().map(bodies::sample).collect();
    }
    for cluster in state.fleet.directory.all_tracked() {
        let keys = QueueDepth::of(&cluster).parked;
        let id = cluster.id();
        if keys > 0 && scope.includes(id.namespace()).await? {
            work.parked.push(rest::ParkedWork {
                namespace: id.namespace().into(),
                name: id.name().into(),
                keys,
            });
        }
    }
    if !is_from_a_peer(&headers) {
        let answers = peers::ask_all::<rest::Work>(&state, "/api/v1/work", &headers).await;
        for part in answers.parts {
            add_samples(&mut work.samples, &part.samples);
            work.parked.extend(part.parked);
        }
        work.missing_replicas = answers.missing;
    }
    Ok(Json(work))
}

/// All replicas sample at the same interval, so their samples are paired from the newest. Their
/// clocks need not agree.
fn add_samples(sum: &mut [rest::Sample], other: &[rest::Sample]) {
    for (sum, other) in sum.iter_mut().rev().zip(other.iter().rev()) {
        sum.queue.ready += other.queue.ready;
        sum.queue.running += other.queue.running;
        sum.queue.parked += other.queue.parked;
        sum.max_wait_millis = sum.max_wait_millis.max(other.max_wait_millis);
    }
}
