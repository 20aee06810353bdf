//! DNS, TCP, proxy and TLS, under one deadline, with a failure that names its stage.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::{StreamExt, TryFutureExt, future::BoxFuture, stream::FuturesUnordered};
use http::{HeaderValue, Uri};
use hyper_util::{
    client::legacy::connect::proxy::{SocksV5, Tunnel},
    rt::TokioIo,
};
use parking_lot::Mutex;
use rustls::{AlertDescription, CertificateError, pki_types::ServerName};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{Instant, sleep, timeout_at},
};
use tokio_rustls::TlsConnector;
use tower::{ServiceExt, service_fn};

use super::{
    dns::Resolver,
    pulse::{Metered, Pulse},
};
use crate::{
    BoxError, Reason, Settings, Stage,
    access::{Address, Authority, ClientCertificate, Endpoint, Proxy, ProxyScheme, client_config},
    error::{causes, root_cause},
    verdict::Failure,
};

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}
pub(super) type Stream = Box<dyn Io>;

/// Everything needed to open a connection.
pub(crate) struct Dialer {
    pub endpoint: Arc<Endpoint>,
    pub certificate: Option<ClientCertificate>,
    pub settings: Arc<Settings>,
    pub resolver: Arc<Resolver>,
}

pub(super) struct Dialled {
    pub stream: Stream,
    pub pulse: Pulse,
    /// Whether the server chose HTTP/2.
    pub http2: bool,
}

impl Dialer {
    pub(super) async fn dial(&self, offer_http2: bool) -> Result<Dialled, Failure> {
        let due = Instant::now() + self.settings.connect_timeout;
        let Endpoint {
            address,
            tls,
            proxy,
            ..
        } = &*self.endpoint;
        let pulse = Pulse::new();
        let stream = match proxy {
            None => self.connect(address, due, &pulse).await?,
            Some(proxy) => self.through(proxy, due, &pulse).await?,
        };
        let Some((authority, name)) = tls else {
            return Ok(Dialled {
                stream,
                pulse,
                http2: false,
            });
        };
        let mut config = client_config(authority, self.certificate.as_ref());
        if offer_http2 {
            config.alpn_protocols.push(b"h2".to_vec());
        }
        config.alpn_protocols.push(b"http/1.1".to_vec());
        let handshake = timeout_at(
            due,
            TlsConnector::from(Arc::new(config)).connect(name.clone(), stream),
        )
        .await;
        let stream = handshake
            .map_err(|_| self.timed_out("TLS", address).at(Stage::Tls))?
            .map_err(|error| {
                tls_failure(&error).unwrap_or_else(|| {
                    let cause = root_cause(&error);
                    let advice = "check the load balancer in front of the API server";
                    Failure::new(
                        Reason::ConnectionLost,
                        format!("TLS: {address} hung up ({cause}); {advice}"),
                    )
                    .at(Stage::Tls)
                })
            })?;
        let (_, tls_session) = stream.get_ref();
        let http2 = tls_session.alpn_protocol() == Some(b"h2");
        Ok(Dialled {
            stream: Box::new(stream),
            pulse,
            http2,
        })
    }

    fn timed_out(&self, stage: &str, address: &Address) -> Failure {
        let limit = self.settings.connect_timeout;
        let message = format!(
            "{stage}: no answer from {address} within {limit:?}; check firewalls and routes"
        );
        Failure::timeout(Reason::ConnectTimeout, message, limit)
    }

    async fn connect(
        &self,
        address: &Address,
        due: Instant,
        pulse: &Pulse,
    ) -> Result<Stream, Failure> {
        let host = &address.host;
        let limit = self.settings.connect_timeout;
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
        let connected = timeout_at(due, first_to_answer(candidates))
            .await
            .map_err(|_| self.timed_out("TCP", address))?;
        let stream = connected
            .and_then(|stream| self.tune(&stream).map(|()| stream))
            .map_err(|error| {
                let (reason, advice) = match error.kind() {
                    io::ErrorKind::ConnectionRefused => (
                        Reason::ConnectionRefused,
                        "check that the API server is running",
                    ),
                    _ => (
                        Reason::ConnectFailed,
                        "check routes, and this process's limit on open files",
                    ),
                };
                Failure::new(
                    reason,
                    format!("TCP: cannot connect to {address}: {error}; {advice}"),
                )
            })?;
        Ok(Box::new(Metered::new(stream, pulse.clone())))
    }

    /// HTTP/1.1 has no pings, so the kernel watches over its idle connections. Pings keep it quiet
    /// under HTTP/2.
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

    async fn through(&self, proxy: &Proxy, due: Instant, pulse: &Pulse) -> Result<Stream, Failure> {
        let target = &self.endpoint.address;
        let failed = |cause: Failure| Failure {
            reason: Reason::ProxyFailed,
            message: format!("proxy {}: {}", proxy.address, cause.message),
            stage: Some(Stage::Tcp),
            ..cause
        };
        let stream = self
            .connect(&proxy.address, due, pulse)
            .await
            .map_err(failed)?;
        let opened = timeout_at(due, tunnel(proxy, stream, target)).await;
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

/// Tries the addresses side by side, a little apart, so that a black-holed one does not use up the
/// deadline.
async fn first_to_answer(candidates: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let attempt = |(candidate, place): (SocketAddr, u32)| async move {
        if place > 0 {
            sleep(Duration::from_millis(200) * place).await;
        }
        TcpStream::connect(candidate).await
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
            Err(failed) => error = failed,
        }
    }
    Err(error)
}

async fn tunnel(proxy: &Proxy, mut stream: Stream, target: &Address) -> Result<Stream, BoxError> {
    if proxy.scheme == ProxyScheme::Https {
        // The proxy is neither vouched for by the cluster's CA nor shown the cluster's client
        // certificate.
        let connector = TlsConnector::from(Arc::new(client_config(&Authority::System, None)));
        stream = Box::new(
            connector
                .connect(ServerName::try_from(proxy.address.host.clone())?, stream)
                .await?,
        );
    }
    Ok(handshake(proxy, stream, target)?.await?.into_inner())
}

type Opening = BoxFuture<'static, Result<TokioIo<Stream>, BoxError>>;

fn handshake(proxy: &Proxy, stream: Stream, target: &Address) -> Result<Opening, BoxError> {
    let stream = Arc::new(Mutex::new(Some(TokioIo::new(stream))));
    let connected = service_fn(move |_: Uri| {
        std::future::ready(stream.lock().take().ok_or(io::Error::other("used")))
    });
    let via: Uri = format!("http://{}", proxy.address).parse()?;
    let target: Uri = format!("https://{target}").parse()?;
    if proxy.scheme == ProxyScheme::Socks5 {
        let mut socks = SocksV5::new(via, connected);
        if let Some((user, password)) = proxy.login.clone() {
            socks = socks.with_auth(user, password);
        }
        return Ok(Box::pin(socks.oneshot(target).err_into()));
    }
    let mut tunnel = Tunnel::new(via, connected);
    if let Some((user, password)) = &proxy.login {
        let login = STANDARD.encode(format!("{user}:{password}"));
        tunnel = tunnel.with_auth(HeaderValue::try_from(format!("Basic {login}"))?);
    }
    Ok(Box::pin(tunnel.oneshot(target).err_into()))
}

fn tls_failure(error: &io::Error) -> Option<Failure> {
    use CertificateError::{Expired, ExpiredContext, NotValidForName, NotValidForNameContext};
    use rustls::Error::{AlertReceived, InvalidCertificate};

    // Our own words for dates, because rustls's include the time, and so differ on every attempt.
    let (reason, message) = match causes(error).find_map(|cause| cause.downcast_ref())? {
        InvalidCertificate(Expired | ExpiredContext { .. }) => (
            Reason::CertificateExpired,
            "the server's certificate has expired; renew it".into(),
        ),
        AlertReceived(AlertDescription::CertificateExpired) => (
            Reason::CertificateExpired,
            "the client certificate has expired; renew it".into(),
        ),
        InvalidCertificate(
            CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. },
        ) => (
            Reason::TlsFailed,
            "the server's certificate is not valid yet; check both clocks".into(),
        ),
        cause @ InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => (
            Reason::TlsFailed,
            format!("{cause}; check server and tls-server-name"),
        ),
        cause @ InvalidCertificate(_) => (
            Reason::TlsFailed,
            format!("{cause}; check certificate-authority-data"),
        ),
        cause @ AlertReceived(AlertDescription::HandshakeFailure) => (
            Reason::TlsFailed,
            format!(
                "{cause}; no cipher or key type suits both sides. A P-521 server key needs the \
                 aws-lc-rs provider"
            ),
        ),
        cause => (
            Reason::TlsFailed,
            format!("{cause}; check that the port serves TLS 1.2 or later"),
        ),
    };
    Some(Failure::new(
        reason,
        format!("TLS: {}", crate::id::printable(&message)),
    ))
}
