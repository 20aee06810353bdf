//! Opens a socket to an API server and verifies it, with a failure that names its stage.

use std::{io, sync::Arc};

use rustls::{AlertDescription, CertificateError};
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;

use super::{
    dns::Resolver,
    pulse::{Metered, Pulse},
    tcp::{Stream, TcpDial},
};
use crate::{
    Address, Reason, Route, Settings, Stage,
    access::{ClientCertificate, Endpoint, client_config},
    error::{causes, root_cause},
    verdict::Failure,
};

/// Everything needed to open a connection.
pub(crate) struct Dialer {
    pub endpoint: Arc<Endpoint>,
    pub certificate: Option<ClientCertificate>,
    pub settings: Arc<Settings>,
    pub resolver: Arc<Resolver>,
    pub via: Option<Arc<str>>,
}

pub(super) struct Dialled {
    pub stream: Stream,
    pub pulse: Pulse,
    /// Whether the server chose HTTP/2.
    pub http2: bool,
}

impl Dialer {
    pub(super) async fn dial(&self, offer_http2: bool) -> Result<Dialled, Failure> {
        let tcp = TcpDial {
            settings: &self.settings,
            resolver: &self.resolver,
            via: self.via.as_deref(),
            started: Instant::now(),
            limit: self.settings.connect_timeout,
        };
        let Route {
            address,
            proxy,
            carrier,
        } = &self.endpoint.route;
        let pulse = Pulse::new();
        let stream: Stream = match (carrier, proxy) {
            (Some(carrier), _) => {
                let stream = tcp.by_carrier(&*carrier.0, address).await?;
                Box::new(Metered::new(stream, pulse.clone()))
            }
            (None, None) => Box::new(Metered::new(tcp.connect(address).await?, pulse.clone())),
            (None, Some(proxy)) => tcp.through(proxy, address, pulse.clone()).await?,
        };
        let Some((authority, name)) = &self.endpoint.tls else {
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
            tcp.due(),
            TlsConnector::from(Arc::new(config)).connect(name.clone(), stream),
        )
        .await;
        let stream = handshake
            .map_err(|_| tcp.timed_out("TLS", address).at(Stage::Tls))?
            .map_err(|error| tls_failure(&error).unwrap_or_else(|| hung_up(address, &error)))?;
        let (_, tls_session) = stream.get_ref();
        let http2 = tls_session.alpn_protocol() == Some(b"h2");
        Ok(Dialled {
            stream: Box::new(stream),
            pulse,
            http2,
        })
    }
}

/// The other end closed the socket in the middle of the TLS handshake.
pub(crate) fn hung_up(address: &Address, error: &io::Error) -> Failure {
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
