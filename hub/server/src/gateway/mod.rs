//! The gateway: each cluster's API, for callers with a token of the management cluster.
//!
//! Requests are sent with the hub's credentials. [`access`] decides who may send them and as which
//! user, [`path`] and [`headers`] what may pass, and [`limits`] how much.
//!
//! The gateway ends the caller's TLS. So unlike the proxy it needs the cluster's credentials, and
//! obeys the circuit breaker. Only the owning replica has those. The other replicas pass a request
//! on to the address in the owner's Lease (`clusterhub.dev/gateway-url`), and the owner checks the
//! token again.

mod access;
mod audit;
mod destination;
mod exchange;
mod headers;
mod limits;
mod listing;
mod path;
mod relay;
mod state;
mod status;

use std::{sync::Arc, time::Duration};

use audit::Audit;
use axum::{
    Router,
    extract::{Request, State},
    response::Response,
};
use clusterhub_core::{
    config::GatewayConfig,
    fleet::Fleet,
    management::Management,
    net::{
        client::Protocols,
        runtime::{SeparateRuntime, threads_for_a_port},
    },
    replicas::{Ownership, PeerClients},
};
use exchange::Exchange;
use http::{Method, StatusCode};
use limits::Limits;
use path::GatewayPath;
use state::GatewayState;
use tokio_util::sync::CancellationToken;

use crate::{
    auth::{ListAuthorizers, Reviewer},
    listener::Listener,
    problem::Problem,
};

/// How long requests may take at a shutdown before they are cut. This is less than the listener
/// waits.
const STREAM_GRACE: Duration = Duration::from_secs(2);

pub struct Gateway {
    listener: Listener,
    state: Arc<GatewayState>,
    runtime: SeparateRuntime,
}

impl Gateway {
    pub fn prepare(
        config: &GatewayConfig,
        listener: Listener,
        fleet: &Arc<Fleet>,
        management: &Arc<Management>,
        ownership: &Arc<Ownership>,
    ) -> std::io::Result<Self> {
        let state = GatewayState {
            fleet: fleet.clone(),
            management: management.clone(),
            ownership: ownership.clone(),
            list_authorizers: ListAuthorizers::new(Arc::new(Reviewer::new(
                management,
                "gateway",
                config.access_review.grace,
            ))),
            limits: Limits::new(config.max_streams, config.max_cluster_streams),
            peers: PeerClients::new(Protocols::Upgradable),
            audit: Audit::default(),
            stopping: CancellationToken::new(),
        };
        Ok(Self {
            listener,
            state: Arc::new(state),
            runtime: SeparateRuntime::new("gateway", threads_for_a_port())?,
        })
    }

    /// Serves until `stop`, and then lets the requests in flight finish.
    pub async fn run(self, stop: CancellationToken) {
        let router = Router::new()
            .fallback(handle)
            .with_state(self.state.clone());
        let serving = self
            .runtime
            .spawn(self.listener.serve(router, stop.clone()));
        let end_streams = async {
            stop.cancelled().await;
            tokio::time::sleep(STREAM_GRACE).await;
            self.state.stopping.cancel();
            std::future::pending().await
        };
        // If it has panicked, the supervisor learns that by this task's end.
        tokio::select! {
            _ = serving => {}
            () = end_streams => {}
            () = self.state.audit.keep_logging() => {}
        }
        self.state.audit.flush();
    }
}

async fn handle(State(state): State<Arc<GatewayState>>, request: Request) -> Response {
    let (request, body) = request.into_parts();
    let result = match path::route(request.uri.path()) {
        GatewayPath::Cluster { id, rest } => {
            Exchange {
                state: &state,
                id,
                rest,
                request: &request,
            }
            .run(body)
            .await
        }
        GatewayPath::Clusters if request.method == Method::GET => {
            listing::list(&state, &request).await
        }
        GatewayPath::Unsafe => Err(Problem::bad_request(
            "the path has a segment of dots, or is encoded oddly",
        )),
        GatewayPath::Clusters | GatewayPath::Unknown => Err(Problem::new(
            StatusCode::NOT_FOUND,
            "each cluster is at /clusters/NAMESPACE/NAME; see `clusterhub kubeconfig`",
        )),
    };
    let mut response =
        result.unwrap_or_else(|problem| status::of(problem, path::is_watch(&request.uri)));
    headers::disarm(response.headers_mut());
    response
}
