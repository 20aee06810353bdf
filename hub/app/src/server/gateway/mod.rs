//! The gateway: each cluster's API, for callers with a token of the management cluster.
//!
//! It hands out the power of the hub's credentials. [`access`] decides who may have it and as whom,
//! [`path`] and [`headers`] what may pass, and [`limits`] how much.

mod access;
mod audit;
mod exchange;
mod headers;
mod limits;
mod listing;
mod path;
mod peers;
mod relay;
mod state;
mod status;

use std::{num::NonZero, sync::Arc, time::Duration};

use audit::Audit;
use axum::{
    Router,
    extract::{Request, State},
    response::Response,
};
use exchange::Exchange;
use http::{Method, StatusCode};
use limits::Limits;
use path::Route;
use peers::Peers;
use state::GatewayState;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

use super::{
    auth::{Reviewer, Surveys},
    listener::Listener,
    problem::Problem,
};
use crate::{config::GatewayConfig, fleet::Fleet, management::Management, replicas::Ownership};

const MAX_THREADS: usize = 4;
/// At a shutdown, how long requests may take before they are cut. It is less than the listener
/// waits.
const STREAM_GRACE: Duration = Duration::from_secs(2);

pub struct Gateway {
    listener: Listener,
    state: Arc<GatewayState>,
    threads: Threads,
}

/// The gateway's own, so that no flood of requests makes a probe or a reconciler wait its turn.
struct Threads(Option<Runtime>);

impl Drop for Threads {
    fn drop(&mut self) {
        // A plain drop would block, which a task must not.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl Gateway {
    pub fn prepare(
        config: &GatewayConfig,
        listener: Listener,
        fleet: &Arc<Fleet>,
        management: &Arc<Management>,
        ownership: &Arc<Ownership>,
    ) -> std::io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads((cores / 2).clamp(1, MAX_THREADS))
            .thread_name("gateway")
            .enable_all()
            .build()?;
        let state = GatewayState {
            fleet: fleet.clone(),
            management: management.clone(),
            ownership: ownership.clone(),
            surveys: Surveys::new(Arc::new(Reviewer::new(
                management,
                "gateway",
                config.access_review.grace,
            ))),
            limits: Limits::new(config.max_streams, config.max_cluster_streams),
            peers: Peers::new(),
            audit: Audit::default(),
            stopping: CancellationToken::new(),
        };
        Ok(Self {
            listener,
            state: Arc::new(state),
            threads: Threads(Some(runtime)),
        })
    }

    /// Serves until `stop`, and then lets the requests in flight finish.
    pub async fn run(self, stop: CancellationToken) {
        let router = Router::new()
            .fallback(handle)
            .with_state(self.state.clone());
        let Some(runtime) = &self.threads.0 else {
            return;
        };
        let serving = runtime.spawn(self.listener.serve(router, stop.clone()));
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
        Route::Cluster { id, rest } => {
            Exchange {
                state: &state,
                id,
                rest,
                request: &request,
            }
            .run(body)
            .await
        }
        Route::Clusters if request.method == Method::GET => listing::list(&state, &request).await,
        Route::Unsafe => Err(Problem::bad_request(
            "the path has a segment of dots, or is encoded oddly",
        )),
        Route::Clusters | Route::Unknown => Err(Problem::new(
            StatusCode::NOT_FOUND,
            "each cluster is at /clusters/NAMESPACE/NAME; see `clusterhub kubeconfig`",
        )),
    };
    let mut response =
        result.unwrap_or_else(|problem| status::of(problem, path::is_watch(&request.uri)));
    headers::disarm(response.headers_mut());
    response
}
