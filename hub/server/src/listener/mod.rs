//! Accepts connections, and serves a router on each: HTTP/1.1 with upgrades, or HTTP/2.

mod certificate;
mod connection_limit;
mod overflow;

use std::{
    convert::Infallible,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use axum::{Router, extract::Request};
pub use certificate::ServingCertificate;
use clusterhub_core::{
    config::{CertificateSource, ServerConfig, timings::timings},
    net::socket::{accept, listen},
};
use connection_limit::{ConnectionLimit, Usage};
use futures::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{
        conn::auto,
        graceful::{GracefulShutdown, Watcher},
    },
};
use overflow::Overflow;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Notify,
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use tracing::Instrument;

pub(super) const MAX_HEADER_BYTES: usize = 128 << 10;
/// A REST caller that reads nothing of its response for this long is dropped.
pub(super) const UNREAD_TIME: Duration = Duration::from_secs(30);
/// How much HTTP/2 buffers of a response whose reader stalls.
const SEND_BUFFER_BYTES: usize = 32 << 10;
const DRAIN_TIME: Duration = Duration::from_secs(3);

pub struct Listener {
    socket: std::net::TcpListener,
    address: SocketAddr,
    certificate: Option<ServingCertificate>,
    audience: Audience,
    max_connections: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Audience {
    Rest,
    Gateway,
}

impl Audience {
    /// Up to half of REST's connections may be event streams.
    fn max_connections(self) -> usize {
        match self {
            Self::Rest => 4096,
            Self::Gateway => 2048,
        }
    }

    /// The most streams on one HTTP/2 connection. `clusterhub get` asks many clusters through one.
    fn max_streams(self) -> u32 {
        match self {
            Self::Rest => 100,
            Self::Gateway => 1000,
        }
    }
}

impl Listener {
    /// If the certificate comes from files, this also returns the task that reloads it.
    pub fn bind(config: &ServerConfig) -> anyhow::Result<(Self, Option<BoxFuture<'static, ()>>)> {
        let mut listener = Self::at(config.listen, Audience::Rest)?;
        listener.drop_callers_that_read_nothing(UNREAD_TIME)?;
        if let Some(CertificateSource::Files(files)) = &config.certificate {
            let (certificate, reloading) = ServingCertificate::from_files(files.clone())?;
            listener.certificate = Some(certificate);
            return Ok((listener, Some(Box::pin(reloading))));
        }
        if config.access_review.is_some() || config.certificate.is_some() {
            // Callers send their tokens, which must not travel in clear. A certificate from a Secret
            // replaces this one before the replica is ready.
            listener.certificate = Some(ServingCertificate::self_signed()?);
        }
        Ok((listener, None))
    }

    /// Another listener with the same certificate.
    pub fn for_gateway(&self, address: SocketAddr) -> anyhow::Result<Self> {
        Ok(Self {
            certificate: self.certificate(),
            ..Self::at(address, Audience::Gateway)?
        })
    }

    fn at(address: SocketAddr, audience: Audience) -> anyhow::Result<Self> {
        let socket =
            listen(address, |_| Ok(())).with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
            certificate: None,
            audience,
            max_connections: audience.max_connections(),
        })
    }

    /// Not for the gateway, where a pager may hold up `kubectl logs` for as long as it likes. The
    /// accepted sockets inherit the option, which only Linux has.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    fn drop_callers_that_read_nothing(&self, after: Duration) -> std::io::Result<()> {
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&self.socket).set_tcp_user_timeout(Some(after))?;
        Ok(())
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self, ip: IpAddr) -> String {
        let scheme = if self.certificate.is_some() {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://{}", SocketAddr::new(ip, self.address.port()))
    }

    pub fn certificate(&self) -> Option<ServingCertificate> {
        self.certificate.clone()
    }

    pub async fn serve(self, router: Router, stop: CancellationToken) {
        let connections = GracefulShutdown::new();
        let connection_limit = ConnectionLimit::new(self.max_connections);
        let overflow = Overflow::of(&router);
        let url = self.url(self.address.ip());
        let socket = match TcpListener::from_std(self.socket) {
            Ok(socket) => socket,
            Err(error) => return tracing::error!(url, %error, "cannot listen"),
        };
        match self.audience {
            Audience::Rest => tracing::info!(url, "listening"),
            Audience::Gateway => tracing::info!(url, "the gateway is listening"),
        }
        while let Some(stream) = stop.run_until_cancelled(accept(&socket)).await {
            let serve_with = |router: &Router, stream: TcpStream, usage: Arc<Usage>| {
                let connection = AcceptedConnection {
                    router: router.clone(),
                    shutdown: connections.watcher(),
                    audience: self.audience,
                    usage,
                };
                connection.run(stream, self.certificate.clone())
            };
            if let Some(slot) = connection_limit.admit() {
                let serving = serve_with(&router, stream, slot.usage.clone());
                tokio::spawn(slot.hold(serving));
            } else if self.audience == Audience::Rest {
                overflow
                    .admit(serve_with(&overflow.router, stream, Arc::default()))
                    .await;
            } else {
                tracing::debug!(url, "every connection is busy, so a caller was turned away");
            }
        }
        // What has not finished by then ends with the process.
        let _ = timeout(DRAIN_TIME, connections.shutdown()).await;
    }
}

/// One accepted connection. Its errors concern only its caller, so nothing here returns one.
struct AcceptedConnection {
    router: Router,
    shutdown: Watcher,
    usage: Arc<Usage>,
    audience: Audience,
}

impl AcceptedConnection {
    async fn run(self, stream: TcpStream, certificate: Option<ServingCertificate>) {
        let Some(certificate) = certificate else {
            return self.serve(stream).await;
        };
        if let Ok(Ok(stream)) = timeout(
            timings().request_read,
            certificate.acceptor().accept(stream),
        )
        .await
        {
            self.serve(stream).await;
        }
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let requested = Notify::new();
        let service = service_fn(|request: Request<Incoming>| {
            requested.notify_one();
            let path = request.uri().path();
            let span = tracing::debug_span!("serve", method = %request.method(), path);
            let busy = self.usage.begin_request();
            let answer = self.router.clone().oneshot(request).instrument(span);
            async move {
                // The response body owns this closure, so the connection counts as busy until the
                // body has been sent.
                let holding = move |error: axum::Error| {
                    let _held = &busy;
                    error
                };
                Ok::<_, Infallible>(answer.await?.map(|body| body.map_err(holding)))
            }
        });
        // hyper-util sets no time limit on the first bytes, by which it tells the protocols apart.
        let stayed_silent = async {
            if timeout(timings().request_read, requested.notified())
                .await
                .is_ok()
            {
                std::future::pending::<()>().await;
            }
        };
        let protocols = protocols(self.audience);
        let connection = protocols.serve_connection_with_upgrades(TokioIo::new(stream), service);
        tokio::select! {
            _ = self.shutdown.watch(connection) => {}
            () = stayed_silent => {}
        }
    }
}

fn protocols(audience: Audience) -> auto::Builder<TokioExecutor> {
    let mut protocols = auto::Builder::new(TokioExecutor::new());
    protocols
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(timings().request_read)
        .max_buf_size(MAX_HEADER_BYTES);
    protocols
        .http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(audience.max_streams())
        .max_send_buf_size(SEND_BUFFER_BYTES)
        .max_header_list_size(MAX_HEADER_BYTES as u32)
        // Frees the slot of a caller that has gone without closing its connection.
        .keep_alive_interval(timings().request_read)
        .keep_alive_timeout(timings().request_read);
    protocols
}

#[cfg(test)]
mod tests;
