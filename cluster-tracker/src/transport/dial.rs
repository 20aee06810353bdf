//! Opens a socket to an API server and verifies it, with a failure that names its stage.

use std::{io, os::fd::RawFd, sync::Arc};

use rustls::{AlertDescription, CertificateError, ClientConfig, pki_types::ServerName};
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;

use super::{
    dns::Resolver,
    last_activity::LastActivity,
    tcp::{Stream, TcpDial, Wire},
};
use crate::{
    Address, Reason, Settings, Stage,
    access::{ClientCertificate, Endpoint, client_config},
    error::{causes, root_cause},
    verdict::Failure,
};

/// Everything needed to open a connection.
pub(crate) struct EndpointDialer {
    pub endpoint: Arc<Endpoint>,
    pub certificate: Option<ClientCertificate>,
    pub settings: Arc<Settings>,
    pub resolver: Arc<Resolver>,
    pub via: Option<Arc<str>>,
    pub highest_descriptor: RawFd,
}

pub(crate) struct Dialled {
    pub stream: Stream,
    pub last_activity: LastActivity,
    /// Whether the server chose HTTP/2.
    pub http2: bool,
}

impl EndpointDialer {
    pub(super) async fn dial(&self, offer_http2: bool) -> Result<Dialled, Failure> {
        let tcp = TcpDial {
            settings: &self.settings,
            resolver: &self.resolver,
            via: self.via.as_deref(),
            highest_descriptor: self.highest_descriptor,
            started: Instant::now(),
            limit: self.settings.connect_timeout,
        };
        let route = &self.endpoint.route;
        let last_activity = LastActivity::new();
        let wire = tcp.open(route, &last_activity, &last_activity).await?;
        let Some((authority, name)) = &self.endpoint.tls else {
            return Ok(Dialled {
                stream: Box::new(wire),
                last_activity,
                http2: false,
            });
        };
        let config = client_config(authority, self.certificate.as_ref());
        let tls = TlsHandshake {
            config,
            name: name.clone(),
            offer_http2,
        };
        tls.run(&tcp, &route.address, wire, last_activity).await
    }
}

/// The TLS handshake that ends a dial.
pub(crate) struct TlsHandshake {
    pub config: ClientConfig,
    pub name: ServerName<'static>,
    pub offer_http2: bool,
}

impl TlsHandshake {
    pub async fn run(
        mut self,
        tcp: &TcpDial<'_>,
        address: &Address,
        wire: Wire,
        last_activity: LastActivity,
    ) -> Result<Dialled, Failure> {
        if self.offer_http2 {
            self.config.alpn_protocols.push(b"h2".to_vec());
        }
        self.config.alpn_protocols.push(b"http/1.1".to_vec());
        let handshake = TlsConnector::from(Arc::new(self.config)).connect(self.name, wire);
        let stream = timeout_at(tcp.due(), handshake)
            .await
            .map_err(|_| tcp.timed_out("TLS", address).at(Stage::Tls))?
            .map_err(|error| tls_failure(&error).unwrap_or_else(|| hung_up(address, &error)))?;
        let (_, tls_session) = stream.get_ref();
        let http2 = tls_session.alpn_protocol() == Some(b"h2");
        Ok(Dialled {
            stream: Box::new(stream),
            last_activity,
            http2,
        })
    }
}

/// The other end closed the socket in the middle of the TLS handshake.
fn hung_up(address: &Address, error: &io::Error) -> Failure {
    let cause = root_cause(error);
    let advice = "check the load balancer in front of the API server";
    let message = format!("TLS: {address} hung up ({cause}); {advice}");
    Failure::new(Reason::ConnectionLost, message).at(Stage::Tls)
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
        AlertReceived(AlertDescription::CertificateExpired) => {
            let message = "TLS: the client certificate has expired; renew it";
            return Some(Failure::new(Reason::CertificateExpired, message).at(Stage::Auth));
        }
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
