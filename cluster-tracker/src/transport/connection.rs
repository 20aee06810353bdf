//! A connection: the sockets that lead to one server with one client certificate.
//!
//! A connection is lost when its last socket breaks or goes silent. Exec and port-forward get an
//! HTTP/1.1 socket each. A new socket may lead to another server, so the prober reads the cluster's
//! UID again, and a watch that moves there checks its version.
//!
//! hyper-util's pool is not used, because it cannot say that a connection was lost, and opens no
//! second HTTP/2 socket when the first is full.

use std::sync::{Arc, OnceLock, atomic::Ordering::SeqCst};

use bytes::Bytes;
use http::{Request, Response, header};
use tokio_util::sync::CancellationToken;

use super::{
    body::{self, Body},
    callers::Callers,
    connection_state::{ConnectionState, Disconnect, SendError},
    deadline::Deadline,
    dial::EndpointDialer,
    http1, http2,
    ping::Pinger,
    request_kind::Purpose,
};
use crate::{
    Error,
    access::{ClientCertificate, Endpoint},
    id::Serial,
    pacing::CoarseTimer,
    settings::Settings,
    verdict::Failure,
};

/// How often a request is sent to a server that keeps refusing it unread, as after a GOAWAY.
const MAX_OFFERS: u32 = 10;

/// Dropping a connection closes all its sockets.
pub(crate) struct Connection {
    pub serial: Serial,
    connection_state: Arc<ConnectionState>,
    user_agent: header::HeaderValue,
    /// None if the server does not speak it.
    http2: Option<Arc<http2::Sockets>>,
    http1: Arc<http1::Sockets>,
    /// Made on first use, since most clusters never have a caller.
    callers: OnceLock<Arc<Callers>>,
}

/// How one request is to be sent.
pub(crate) struct Exchange<'a> {
    pub purpose: Purpose,
    pub deadline: &'a Deadline,
    /// Asked after any dial, just before each time that the request goes out.
    pub fence: &'a (dyn Fn(&Request<Bytes>) -> Result<(), Error> + Sync),
}

impl Connection {
    /// Dials. Cancelling `close_all` closes the connection, whoever still holds it.
    pub async fn open(
        dialer: EndpointDialer,
        user_agent: header::HeaderValue,
        timer: CoarseTimer,
        close_all: &CancellationToken,
    ) -> Result<Arc<Self>, Failure> {
        let first = dialer.dial(true).await?;
        let connection_state = Arc::new(ConnectionState::new(dialer, close_all));
        let mut connection = Self {
            serial: Serial::next(),
            connection_state: connection_state.clone(),
            user_agent,
            http2: None,
            http1: http1::Sockets::new(connection_state.clone()),
            callers: OnceLock::new(),
        };
        if first.http2 {
            connection.http2 = Some(http2::Sockets::open(first, connection_state, timer).await?);
        } else {
            connection.http1.set_probe_socket(first).await?;
        }
        Ok(Arc::new(connection))
    }

    /// Whether the connection leads to this endpoint with this client certificate.
    pub fn serves(&self, endpoint: &Endpoint, certificate: Option<&ClientCertificate>) -> bool {
        self.endpoint() == endpoint
            && self.connection_state.dialer.certificate.as_ref() == certificate
    }

    /// Whether the connection's pings use these settings.
    pub fn keeps_timings(&self, wanted: &Settings) -> bool {
        let own = &self.connection_state.dialer.settings;
        own.keepalive_interval == wanted.keepalive_interval
            && own.keepalive_timeout == wanted.keepalive_timeout
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.connection_state.dialer.endpoint
    }

    /// The sockets for other people's requests. Those in use outlive the connection.
    pub fn callers(&self) -> Arc<Callers> {
        self.callers
            .get_or_init(|| Arc::new(Callers::new(&self.connection_state)))
            .clone()
    }

    /// Whether the connection finds out by itself that it has gone silent.
    pub fn has_pings(&self) -> bool {
        self.http2.is_some()
    }

    /// The pings of its newest socket.
    pub fn pinger(&self) -> Option<Arc<Pinger>> {
        self.http2.as_ref()?.newest_pinger()
    }

    /// Whether it has a new socket, which may lead to another cluster than the one that was probed.
    pub fn is_unidentified(&self) -> bool {
        let http2 = self.http2.as_ref();
        http2.is_some_and(|sockets| sockets.unidentified.load(SeqCst))
    }

    /// Call this before reading the cluster's UID.
    pub fn mark_identified(&self) {
        if let Some(sockets) = &self.http2 {
            sockets.unidentified.store(false, SeqCst);
        }
    }

    pub fn is_lost(&self) -> bool {
        self.connection_state.is_lost() || self.http1.has_lost_canary()
    }

    /// Waits until the connection takes no more requests.
    pub async fn lost(&self) -> Disconnect {
        if self.http1.has_lost_canary() {
            self.connection_state.lose(Disconnect::Closed);
        }
        self.connection_state.lost().await
    }

    pub fn close(&self) {
        self.connection_state.closed.cancel();
    }

    /// Sends a request, and sends it again if the server never took it.
    pub async fn send(
        self: &Arc<Self>,
        request: Request<Bytes>,
        exchange: &Exchange<'_>,
    ) -> Result<Response<Body>, SendError> {
        let mut offers = 1;
        loop {
            match self.offer(&request, exchange).await {
                // A connection that has been replaced stays open for as long as its responses do.
                Ok(response) => return Ok(response.map(|body| body::holding(body, self.clone()))),
                Err(SendError::NotTaken(_)) if offers < MAX_OFFERS => offers += 1,
                Err(error) => return Err(error),
            }
        }
    }

    async fn offer(
        &self,
        request: &Request<Bytes>,
        exchange: &Exchange<'_>,
    ) -> Result<Response<Body>, SendError> {
        let Exchange {
            purpose, deadline, ..
        } = *exchange;
        let admit = || {
            (exchange.fence)(request)
                .and_then(|()| self.addressed(request))
                .map_err(SendError::Failed)
        };
        match &self.http2 {
            Some(sockets) if !request.headers().contains_key(header::UPGRADE) => {
                let slot = sockets.reserve(purpose, deadline).await;
                let slot = slot.map_err(SendError::NoSocket)?;
                slot.send(admit()?, deadline).await
            }
            _ => {
                let socket = self.http1.reserve(purpose, deadline).await;
                let socket = socket.map_err(SendError::NoSocket)?;
                self.http1.send(socket, purpose, admit()?, deadline).await
            }
        }
    }

    /// A copy of the request, with the server's whole URL and a user agent.
    fn addressed(&self, request: &Request<Bytes>) -> Result<Request<Bytes>, Error> {
        let path = request
            .uri()
            .path_and_query()
            .map_or("/", |path| path.as_str());
        let mut copy = request.clone();
        *copy.uri_mut() = format!("{}{path}", self.endpoint().url)
            .parse()
            .map_err(http::Error::from)?;
        copy.headers_mut()
            .entry(header::USER_AGENT)
            .or_insert_with(|| self.user_agent.clone());
        Ok(copy)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}
