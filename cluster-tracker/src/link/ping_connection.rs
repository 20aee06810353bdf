//! The connection on which a link pings its server.
//!
//! No request or credential is sent on it, and nothing that arrives is used. So the server's
//! certificate is not verified: a wrong CA in one kubeconfig must not close the address to others.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use h2::client::SendRequest;
use rustls::pki_types::ServerName;
use tokio::time::timeout_at;
use tokio_util::task::AbortOnDropHandle;

use super::state::Core;
use crate::{
    ByteStream, Reason,
    access::{Authority, client_config},
    transport::{LastActivity, Pinger, TlsHandshake},
    verdict::Failure,
};

/// An HTTP/2 socket that is kept for its pings, which cost far less than a new handshake.
pub(super) struct PingConnection {
    pinger: Arc<Pinger>,
    driver: AbortOnDropHandle<()>,
    /// h2 closes a socket on which no request could be sent.
    _requests: SendRequest<Bytes>,
}

impl PingConnection {
    /// Dials and begins TLS. Any bytes that come back count as activity of the link, even if this
    /// fails. Gives none for a server that does not speak HTTP/2.
    pub async fn open(
        core: Arc<Core>,
        server_name: String,
        limit: Duration,
    ) -> Result<Option<Self>, Failure> {
        let address = &core.route.address;
        let name = ServerName::try_from(server_name)
            .map_err(|error| Failure::new(Reason::TlsFailed, format!("TLS: {error}")))?;
        let config = core.config();
        let dial = core.start_dial(&config, limit);
        let wire = core.connect(&dial).await?;
        let tls = TlsHandshake {
            config: client_config(&Authority::Unverified, None),
            name,
            offer_http2: true,
        };
        let dialled = tls
            .run(&dial, address, wire, core.last_activity.clone())
            .await?;
        if !dialled.http2 {
            return Ok(None);
        }
        let keeping = timeout_at(
            dial.due(),
            Self::keep(dialled.stream, dialled.last_activity),
        );
        Ok(keeping.await.ok().flatten())
    }

    async fn keep(stream: impl ByteStream + 'static, last_activity: LastActivity) -> Option<Self> {
        let (requests, mut driver) = h2::client::handshake(stream).await.ok()?;
        let pinger = Arc::new(Pinger::new(driver.ping_pong()?, last_activity));
        let driver = tokio::spawn(async move {
            // However it ends, the next check dials.
            let _ = driver.await;
        });
        Some(Self {
            pinger,
            driver: AbortOnDropHandle::new(driver),
            _requests: requests,
        })
    }

    /// None once the socket has closed.
    pub fn pinger(&self) -> Option<Arc<Pinger>> {
        (!self.driver.is_finished()).then(|| self.pinger.clone())
    }
}
