//! The HTTP server. Each audience has a router of its own, with its own guards and limits.

mod auth;
mod certificate;
mod dashboard;
pub mod gateway;
mod guard;
mod listener;
mod overflow;
mod problem;
pub mod proxy;
mod rest;
mod state;
pub mod tunnel;
mod waiting;

use std::sync::Arc;

pub use listener::Listener;
use state::AppState;
pub use state::Parts;
use tokio_util::sync::CancellationToken;

use crate::config::ServerConfig;

/// The task that serves until `stop`, and then lets the requests in flight finish.
pub fn serve(
    listener: Listener,
    config: &ServerConfig,
    parts: Parts,
    stop: CancellationToken,
) -> impl Future<Output = ()> + use<> {
    let state = Arc::new(AppState::new(config, parts, stop.clone()));
    let sites = guard::Sites::allowed_by(config);
    let router = rest::router(state, sites).merge(dashboard::router(sites));
    listener.serve(router, stop)
}
