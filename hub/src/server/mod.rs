//! The HTTP server: REST, dashboard, metrics and probes.

mod auth;
mod clusters;
mod dashboard;
mod events;
mod forward;
mod guard;
mod manifest_sets;
mod problem;
pub mod tls;

use std::{
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use axum::{
    Json, Router,
    extract::State,
    middleware::from_fn_with_state,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use cluster_tracker::ClusterId;
use clusterhub_api::rest;
use http::{StatusCode, header::CONTENT_TYPE};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use problem::Problem;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    sync::Semaphore,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use utoipa::OpenApi;

use crate::{
    cli::flags::{self, Auth},
    fleet::Fleet,
    management::Management,
    publish::metrics::Metrics,
    reconcilers::manifests::Library,
};

const MAX_CONNECTIONS: usize = 2048;
const MAX_HEADER_BYTES: usize = 32 << 10;
/// For the TLS handshake, the headers and the body, each.
const READ_TIME: Duration = Duration::from_secs(10);
const DRAIN_TIME: Duration = Duration::from_secs(3);

/// What the handlers share.
pub struct Hub {
    fleet: Arc<Fleet>,
    management: Option<Arc<Management>>,
    manifests: Option<Arc<Library>>,
    metrics: Arc<Metrics>,
    /// None without `--auth kubernetes`.
    reviewer: Option<auth::Reviewer>,
    loopback: bool,
    stopping: CancellationToken,
}

type Shared = State<Arc<Hub>>;

impl Hub {
    pub fn new(
        flags: &flags::Server,
        fleet: Arc<Fleet>,
        management: Option<Arc<Management>>,
        manifests: Option<Arc<Library>>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let checking = management
            .as_ref()
            .filter(|_| flags.auth == Some(Auth::Kubernetes));
        let reviewer = checking.map(|management| {
            auth::Reviewer::new(management.side_line("reviews"), flags.auth_grace)
        });
        let loopback = flags.listen.ip().is_loopback();
        Self {
            fleet,
            management,
            manifests,
            metrics,
            reviewer,
            loopback,
            stopping: CancellationToken::new(),
        }
    }

    /// A cluster as this replica knows it: live if it is tracked here, else from its status.
    fn view(&self, id: &ClusterId) -> Option<rest::Cluster> {
        match self.fleet.tracker.get(id) {
            Some(cluster) => Some(self.fleet.view(&cluster)),
            None => self.management.as_ref()?.stored_view(id),
        }
    }
}

pub struct Server {
    listener: TcpListener,
    pub address: SocketAddr,
    pub tls: Option<tls::Identity>,
}

impl Server {
    pub async fn bind(flags: &flags::Server) -> anyhow::Result<Self> {
        let address = flags.listen;
        ensure!(
            flags.auth.is_some() || address.ip().is_loopback(),
            "--listen {address} is open to other hosts; add --auth kubernetes, or --auth none to let anyone in"
        );
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        let tls = match flags.tls_cert_file.clone().zip(flags.tls_key_file.clone()) {
            Some((certificate, key)) => Some(tls::Identity::follow(certificate, key)?),
            None => (flags.auth == Some(Auth::Kubernetes))
                .then(tls::Identity::self_signed)
                .transpose()?,
        };
        Ok(Self {
            address: listener.local_addr()?,
            listener,
            tls,
        })
    }

    pub fn url(&self, ip: IpAddr) -> String {
        format!(
            "{}://{}",
            if self.tls.is_some() { "https" } else { "http" },
            SocketAddr::new(ip, self.address.port())
        )
    }

    /// Serves until `stop`, then lets the requests in flight finish.
    pub async fn serve(self, hub: Arc<Hub>, stop: impl Future<Output = ()>) {
        let router = router(&hub);
        let connections = TaskTracker::new();
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        tracing::info!(url = self.url(self.address.ip()), "listening");
        let mut stop = pin!(stop);
        loop {
            let accepted = tokio::select! {
                () = &mut stop => break,
                accepted = self.listener.accept() => accepted,
            };
            let Ok((stream, _)) = accepted else {
                // Usually no file descriptor is free, which takes a moment to change.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (Ok(place), Ok(())) = (room.clone().try_acquire_owned(), stream.set_nodelay(true))
            else {
                continue;
            };
            let router = router.clone();
            let stopping = hub.stopping.clone();
            let tls = self.tls.as_ref().map(|tls| tls.acceptor());
            connections.spawn(async move {
                match tls {
                    None => converse(stream, router, stopping).await,
                    Some(tls) => {
                        if let Ok(Ok(stream)) = timeout(READ_TIME, tls.accept(stream)).await {
                            converse(stream, router, stopping).await;
                        }
                    }
                }
                drop(place);
            });
        }
        hub.stopping.cancel();
        connections.close();
        let _ = timeout(DRAIN_TIME, connections.wait()).await;
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    stopping: CancellationToken,
) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(READ_TIME)
        .max_buf_size(MAX_HEADER_BYTES);
    let mut connection =
        pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    if stopping
        .run_until_cancelled(&mut connection)
        .await
        .is_none()
    {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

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
        clusters::probe,
        clusters::suspend,
        clusters::resume,
        events::stream,
        manifest_sets::list_sets,
        manifest_sets::get_set,
        metrics,
        healthz,
        readyz,
    ),
    components(schemas(rest::Problem))
)]
struct Api;

fn router(hub: &Arc<Hub>) -> Router {
    let cluster = Router::new()
        .route("/", get(clusters::get))
        .route("/nodes", get(clusters::nodes))
        .route("/machines", get(clusters::machines))
        .route("/probe", post(clusters::probe))
        .route_layer(from_fn_with_state(hub.clone(), forward::to_owner))
        .route("/suspend", post(clusters::suspend))
        .route("/resume", post(clusters::resume));
    dashboard::routes()
        .nest("/api/v1/clusters/{namespace}/{name}", cluster)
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
        .route("/metrics", get(metrics))
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .fallback(async || {
            Problem::new(
                StatusCode::NOT_FOUND,
                "no such route; /openapi.json lists them",
            )
        })
        .layer(from_fn_with_state(hub.clone(), guard::guard))
        .with_state(hub.clone())
}

/// Prometheus metrics.
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "OpenMetrics text")))]
async fn metrics(State(hub): Shared, caller: auth::Caller) -> Result<Response, Problem> {
    caller.require(auth::Right::Metrics).await?;
    let encode = move || {
        hub.metrics.encode(
            &hub.fleet,
            hub.management
                .as_ref()
                .map(|management| &management.tracker),
        )
    };
    let text = tokio::task::spawn_blocking(encode)
        .await
        .map_err(Problem::internal)?
        .map_err(Problem::internal)?;
    Ok((
        [(
            CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        text,
    )
        .into_response())
}

/// Whether the process is alive.
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "Alive")))]
async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether the hub has read its list of clusters. It never depends on one of them.
#[utoipa::path(
    get, path = "/readyz",
    responses((status = 200, description = "Ready"), (status = 503, body = rest::Problem))
)]
async fn readyz(State(hub): Shared) -> Result<&'static str, Problem> {
    match hub
        .management
        .as_ref()
        .and_then(|management| management.blocker())
    {
        Some(blocker) => Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, blocker)),
        None => Ok("ok\n"),
    }
}
