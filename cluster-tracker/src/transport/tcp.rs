//! DNS, TCP and a proxy's tunnel, under one deadline, with a failure that names its stage.

use std::{io, net::SocketAddr, os::fd::RawFd, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::{StreamExt, TryFutureExt, future::BoxFuture, stream::FuturesUnordered};
use http::{HeaderMap, HeaderValue, Uri, header::VIA};
use hyper_util::{
    client::legacy::connect::proxy::{SocksV5, Tunnel},
    rt::TokioIo,
};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout_at},
};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tower::{ServiceExt, service_fn};

use super::{
    dns::Resolver,
    last_activity::{ActivityStream, LastActivity},
    local_fault,
};
use crate::{
    Address, BoxError, ByteStream, Connector, Reason, Route, Settings, Stage,
    access::{Authority, Proxy, ProxyScheme, client_config},
    error::root_cause,
    verdict::Failure,
};

pub(crate) type Stream = Box<dyn ByteStream>;

/// A socket to the server, or the stream of a proxy or a connector.
pub(crate) type Wire = ActivityStream<Either<TcpStream, Stream>>;

/// One dial, up to where TLS begins.
pub(crate) struct TcpDial<'a> {
    pub settings: &'a Settings,
    pub resolver: &'a Resolver,
    /// See [`TrackerOptions::via`](crate::TrackerOptions::via).
    pub via: Option<&'a str>,
    /// See [`TrackerOptions::highest_descriptor`](crate::TrackerOptions::highest_descriptor).
    pub highest_descriptor: RawFd,
    pub started: Instant,
    pub limit: Duration,
}

impl TcpDial<'_> {
    pub fn due(&self) -> Instant {
        self.started + self.limit
    }

    pub fn timed_out(&self, stage: &str, address: &Address) -> Failure {
        let limit = self.limit;
        let message = format!(
            "{stage}: no answer from {address} within {limit:?}; check firewalls and routes"
        );
        Failure::timeout(Reason::ConnectTimeout, message, limit)
    }

    /// Opens a stream by the route's connector, its proxy or a socket. `last_activity` notes the server's
    /// bytes, and `proxy_activity` all those on the socket to a proxy.
    pub async fn open(
        &self,
        route: &Route,
        last_activity: &LastActivity,
        proxy_activity: &LastActivity,
    ) -> Result<Wire, Failure> {
        let address = &route.address;
        let stream = match (&route.connector, &route.proxy) {
            (Some(connector), _) => Either::Right(self.by_connector(&*connector.0).await?),
            (None, None) => Either::Left(self.connect(address).await?),
            (None, Some(proxy)) => {
                Either::Right(self.through(proxy, address, proxy_activity).await?)
            }
        };
        Ok(ActivityStream::new(stream, last_activity.clone()))
    }

    async fn connect(&self, address: &Address) -> Result<TcpStream, Failure> {
        let connected = self.resolve_and_connect(address).await;
        let mut last_reached = self.resolver.last_reached.lock();
        if let Ok(stream) = &connected {
            *last_reached = stream.peer_addr().ok();
        }
        connected.map_err(|failure| match failure.reason {
            Reason::ConnectionRefused | Reason::HubFault => failure,
            _ => local_fault::find(*last_reached).unwrap_or(failure),
        })
    }

    async fn resolve_and_connect(&self, address: &Address) -> Result<TcpStream, Failure> {
        let host = &address.host;
        let limit = self.limit;
        let due = self.due();
        let unresolved = |cause: &str| {
            format!("DNS: cannot resolve {host} ({cause}); check the name and the resolver")
        };
        let candidates = timeout_at(due, self.resolver.resolve(address))
            .await
            .map_err(|_| {
                Failure::timeout(
                    Reason::DnsFailed,
                    unresolved(&format!("no answer in {limit:?}")),
                    limit,
                )
            })?
            .map_err(|cause| Failure::new(Reason::DnsFailed, unresolved(&cause)))?;
        let connected = timeout_at(due, first_to_answer(candidates, self.highest_descriptor))
            .await
            .map_err(|_| self.timed_out("TCP", address))?;
        connected
            .and_then(|stream| self.tune(&stream).map(|()| stream))
            .map_err(|error| {
                if let Some(own) = local_fault::of_error(&error) {
                    return own;
                }
                let (reason, advice) = match error.kind() {
                    io::ErrorKind::ConnectionRefused => (
                        Reason::ConnectionRefused,
                        "check that the API server is running",
                    ),
                    _ => (Reason::ConnectFailed, "check routes"),
                };
                Failure::new(
                    reason,
                    format!("TCP: cannot connect to {address}: {error}; {advice}"),
                )
            })
    }

    /// HTTP/1.1 has no pings, so TCP keepalive checks its idle connections. Under HTTP/2, pings
    /// come first.
    fn tune(&self, stream: &TcpStream) -> io::Result<()> {
        let seconds = |duration: Duration| {
            duration.clamp(Duration::from_secs(1), Duration::from_secs(32_000))
        };
        let Settings {
            keepalive_interval,
            keepalive_timeout,
            ..
        } = *self.settings;
        let keepalive = TcpKeepalive::new()
            .with_time(seconds(keepalive_interval + keepalive_timeout))
            .with_interval(seconds(keepalive_timeout))
            .with_retries(2);
        SockRef::from(stream).set_tcp_keepalive(&keepalive)?;
        // Otherwise the kernel takes a whole upload at once. Its progress could not be seen, and
        // pings and probes would wait behind all of it.
        #[cfg(target_os = "linux")]
        SockRef::from(stream).set_tcp_notsent_lowat(16 << 10)?;
        stream.set_nodelay(true)
    }

    async fn by_connector(&self, connector: &dyn Connector) -> Result<Stream, Failure> {
        let opened = timeout_at(self.due(), connector.open()).await;
        let limit = self.limit;
        let opened = opened.map_err(|_| {
            let message = format!(
                "tunnel: no answer from the agent within {limit:?}; check the site's power and \
                 network"
            );
            Failure::timeout(Reason::AgentDisconnected, message, limit)
        })?;
        opened.map_err(|error| error.0)
    }

    async fn through(
        &self,
        proxy: &Proxy,
        target: &Address,
        last_activity: &LastActivity,
    ) -> Result<Stream, Failure> {
        let failed = |cause: Failure| Failure {
            reason: match cause.reason {
                Reason::HubFault => Reason::HubFault,
                _ => Reason::ProxyFailed,
            },
            message: format!("proxy {}: {}", proxy.address, cause.message),
            stage: Some(Stage::Tcp),
            ..cause
        };
        let socket = self.connect(&proxy.address).await.map_err(failed)?;
        let stream = Box::new(ActivityStream::new(socket, last_activity.clone()));
        let opened = timeout_at(self.due(), tunnel(proxy, stream, target, self.via)).await;
        opened
            .map_err(|_| failed(self.timed_out("tunnel", target)))?
            .map_err(|error| {
                let cause = root_cause(&*error);
                failed(Failure::new(
                    Reason::ProxyFailed,
                    format!("no tunnel to {target} ({cause}); check proxy-url"),
                ))
            })
    }
}

/// Tries the addresses concurrently, with staggered starts, so that a black-holed one does not use
/// up the deadline.
async fn first_to_answer(
    candidates: Vec<SocketAddr>,
    highest_descriptor: RawFd,
) -> io::Result<TcpStream> {
    let attempt = |(candidate, place): (SocketAddr, u32)| async move {
        if place > 0 {
            sleep(Duration::from_millis(200) * place).await;
        }
        let socket = local_fault::open_socket(candidate, highest_descriptor)?;
        socket.connect(candidate).await
    };
    let mut attempts: FuturesUnordered<_> =
        candidates.into_iter().zip(0..16).map(attempt).collect();
    let mut error = io::Error::other("the name has no address");
    while let Some(result) = attempts.next().await {
        match result {
            Ok(stream) => return Ok(stream),
            // A refusal says more than the errors of the other addresses, such as that IPv6 has no
            // route.
            Err(_) if error.kind() == io::ErrorKind::ConnectionRefused => {}
            Err(_) if local_fault::of_error(&error).is_some() => {}
            Err(failed) => error = failed,
        }
    }
    Err(error)
}

async fn tunnel(
    proxy: &Proxy,
    mut stream: Stream,
    target: &Address,
    via: Option<&str>,
) -> Result<Stream, BoxError> {
    if proxy.scheme == ProxyScheme::Https {
        // The cluster's CA does not apply to the proxy, and the proxy is not shown the cluster's
        // client certificate.
        let connector = TlsConnector::from(Arc::new(client_config(&Authority::System, None)));
        stream = Box::new(
            connector
                .connect(ServerName::try_from(proxy.address.host.clone())?, stream)
                .await?,
        );
    }
    Ok(handshake(proxy, stream, target, via)?.await?.into_inner())
}

type Opening = BoxFuture<'static, Result<TokioIo<Stream>, BoxError>>;

fn handshake(
    proxy: &Proxy,
    stream: Stream,
    target: &Address,
    via: Option<&str>,
) -> Result<Opening, BoxError> {
    let stream = Arc::new(Mutex::new(Some(TokioIo::new(stream))));
    let connected = service_fn(move |_: Uri| {
        std::future::ready(stream.lock().take().ok_or(io::Error::other("used")))
    });
    let first_hop: Uri = format!("http://{}", proxy.address).parse()?;
    let target: Uri = format!("https://{target}").parse()?;
    if proxy.scheme == ProxyScheme::Socks5 {
        let mut socks = SocksV5::new(first_hop, connected);
        if let Some((user, password)) = proxy.login.clone() {
            socks = socks.with_auth(user, password);
        }
        return Ok(Box::pin(socks.oneshot(target).err_into()));
    }
    let mut tunnel = Tunnel::new(first_hop, connected);
    if let Some(name) = via {
        let value = HeaderValue::try_from(format!("1.1 {name} ({})", proxy.named_by))?;
        tunnel = tunnel.with_headers(HeaderMap::from_iter([(VIA, value)]));
    }
    if let Some((user, password)) = &proxy.login {
        let login = STANDARD.encode(format!("{user}:{password}"));
        tunnel = tunnel.with_auth(HeaderValue::try_from(format!("Basic {login}"))?);
    }
    Ok(Box::pin(tunnel.oneshot(target).err_into()))
}
