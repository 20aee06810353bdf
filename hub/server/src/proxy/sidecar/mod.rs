//! `clusterhub sidecar`: a CONNECT proxy for one pod, so that its controller never depends on the
//! hub.
//!
//! The sidecar asks the hub first, if it has one, and passes on the hub's word that a cluster is
//! down. After any other failure it dials by itself, behind a link check of its own. `upstream`
//! is the way through the hub, and `direct` the way without it.

mod direct;
mod hub_url;
mod upstream;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use cluster_tracker::{Address, Route, Settings};
use clusterhub_agents::stored::JOINED_DOMAIN;
use clusterhub_core::net::socket::{accept, listen};
use direct::{Destination, Direct};
pub use hub_url::HubProxyUrl;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::SetOnce,
};
use tokio_util::sync::CancellationToken;
use upstream::{HubAnswer, HubStream, Upstream};

use super::{
    caller::read_request,
    head::{Head, Request},
    listener::tune,
    own_addresses::OwnAddresses,
    refusal::{CONNECTED, Refusal},
    relay::{Accounts, Relay},
    usage::{Totals, Usage},
};

/// The most streams, as far as the limit on open files allows.
const MAX_STREAMS: usize = 50_000;

pub struct SidecarConfig {
    pub listen: SocketAddr,
    pub hub: Option<HubProxyUrl>,
    /// How long a check of a cluster that the sidecar has dialled itself waits for any bytes.
    pub keepalive_timeout: Duration,
}

struct Sidecar {
    upstream: Option<Arc<Upstream>>,
    direct: Direct,
    totals: Totals,
}

/// Where a caller's bytes go.
enum Path {
    Hub(HubStream),
    Direct(cluster_tracker::LinkStream, Destination),
}

/// Serves callers, and ends only if it cannot start.
pub async fn run(config: SidecarConfig) -> anyhow::Result<()> {
    let socket = listen(config.listen, tune)
        .with_context(|| format!("the sidecar cannot listen on {}", config.listen))?;
    let socket = TcpListener::from_std(socket)?;
    let address = socket.local_addr()?;
    refuse_a_loop(address)?;
    let settings = Settings::default().with_keepalive_timeout(config.keepalive_timeout);
    let sidecar = Arc::new(Sidecar {
        upstream: config.hub.map(Upstream::new),
        direct: Direct::new(settings),
        totals: Totals::new(MAX_STREAMS, crate::open_files::limit()),
    });
    tracing::info!(%address, "the sidecar is listening");
    loop {
        tokio::spawn(sidecar.clone().serve(accept(&socket).await));
    }
}

/// A patch that sets `HTTPS_PROXY` for a whole pod would have the sidecar dial itself without end.
fn refuse_a_loop(own: SocketAddr) -> anyhow::Result<()> {
    let own = OwnAddresses {
        proxy: own,
        server: own,
    };
    let route = Route::to(Address::new("cluster.invalid", 443))?;
    ensure!(
        !route.proxy().is_some_and(|proxy| own.is_the_proxy(proxy)),
        "the sidecar's own HTTPS_PROXY names the sidecar; set it only for the controller"
    );
    Ok(())
}

impl Sidecar {
    async fn serve(self: Arc<Self>, mut socket: TcpStream) {
        let limit = self.totals.stream_limit(0);
        let reservation = self.totals.usage.streams.take_one_within(limit);
        // Boxed, so that a stream does not carry the memory of its dial for as long as it lasts.
        let connecting = Box::pin(async {
            let head = match read_request(&mut socket, "sidecar").await? {
                Some(Request::Connect(head)) => head,
                Some(Request::Ping(_)) => return Err(Refusal::NotConnect),
                None => return Ok(None),
            };
            if reservation.is_none() {
                let whom = "the sidecar".into();
                return Err(Refusal::Full { whom, limit });
            }
            Ok(Some((self.connect(&head).await?, head.early_bytes)))
        });
        match connecting.await {
            Ok(Some((path, early_bytes))) => self.relay(socket, path, early_bytes).await,
            Ok(None) => {}
            Err(refusal) => {
                // The write fails only if the caller has gone.
                let _ = socket.write_all(refusal.response().as_bytes()).await;
            }
        }
    }

    async fn connect(&self, head: &Head) -> Result<Path, Refusal> {
        let is_joined = head.target.host().ends_with(JOINED_DOMAIN);
        let answer = match &self.upstream {
            // Another replica may answer, and there is no other way to a joined cluster.
            Some(upstream) if is_joined || upstream.is_working() => upstream.connect(head).await,
            _ => HubAnswer::Failed("the sidecar has no --hub-proxy".into()),
        };
        match answer {
            HubAnswer::Stream(stream) => Ok(Path::Hub(stream)),
            HubAnswer::ClusterIsDown(message) => Err(Refusal::FromHub(message)),
            HubAnswer::Failed(cause) if is_joined => Err(Refusal::FromHub(format!(
                "only the hub can reach {}: {cause}",
                head.target
            ))),
            HubAnswer::Failed(_) => {
                let destination = self.direct.destination(&head.target).await?;
                Ok(Path::Direct(destination.connect().await?, destination))
            }
        }
    }

    async fn relay(&self, mut socket: TcpStream, path: Path, early_bytes: Vec<u8>) {
        if socket.write_all(CONNECTED.as_bytes()).await.is_err() {
            return;
        }
        match path {
            Path::Hub(mut stream) => {
                let cut = stream.cut();
                // The hub bounds what each cluster's streams hold, so each has a budget of its own.
                let usage = Usage::default();
                self.copy(socket, &mut stream.socket, early_bytes, &usage, cut)
                    .await;
            }
            Path::Direct(mut stream, destination) => {
                Box::pin(destination.learn_server_name(&socket, &early_bytes)).await;
                let cut = stream.cut();
                self.copy(socket, &mut stream, early_bytes, &destination.usage, cut)
                    .await;
            }
        }
    }

    async fn copy(
        &self,
        mut caller: TcpStream,
        cluster: &mut (impl AsyncRead + AsyncWrite + Unpin),
        early_bytes: Vec<u8>,
        own: &Usage,
        cut: CancellationToken,
    ) {
        let totals = &self.totals;
        let mut relay = Relay::new(Accounts { own, totals }, early_bytes);
        // The sidecar stops after its controller, so it never drains.
        let never = SetOnce::new();
        // However a stream ends, closing both sockets tells both ends.
        let _ = cut
            .run_until_cancelled(relay.run(&mut caller, cluster, &never))
            .await;
    }
}
