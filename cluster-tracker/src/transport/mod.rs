//! One cluster's connection, and the layers that every request passes on its way there.
//!
//! A request that a server turns away unread, as after a GOAWAY, gets another stream and passes the
//! write fence again, up to ten times.
//!
//! Any bytes that move prove that a link is alive: those that arrive, which during an upload include
//! HTTP/2's window updates, and writes for which the other end had to make room. A ping is missed
//! only if nothing at all moved.

mod body;
mod caller_sockets;
mod callers;
mod connection;
mod connection_state;
mod deadline;
mod dial;
mod dns;
mod gate;
mod http1;
mod http2;
mod hyper_socket;
mod last_activity;
mod layers;
mod local_fault;
mod ping;
mod request_kind;
mod tcp;

use std::sync::{Arc, atomic::AtomicU32};

pub(crate) use body::{Body, collect};
use bytes::Bytes;
pub(crate) use callers::CallerBody;
pub use callers::Impersonation;
pub(crate) use connection::{Connection, Exchange};
pub(crate) use connection_state::{Disconnect, SendError};
pub(crate) use deadline::Deadline;
pub(crate) use dial::{EndpointDialer, TlsHandshake};
pub(crate) use dns::Resolver;
pub(crate) use gate::{Gate, Session};
use http::{Request, Response};
pub(crate) use http2::SocketId;
pub use hyper_socket::HyperSocket;
pub(crate) use last_activity::LastActivity;
pub(crate) use layers::through_layers;
use parking_lot::Mutex;
pub(crate) use ping::Pinger;
pub(crate) use request_kind::Purpose;
pub(crate) use tcp::{TcpDial, Wire};
use tokio::sync::{Notify, Semaphore, watch};

use crate::{ClusterId, Error, Settings, Unavailable, pacing::Limiter, shared::Shared};

/// The most that is read of an answer with an error status.
const MAX_ERROR_BYTES: usize = 64 << 10;

/// What requests have noticed since the last probe.
#[derive(Default)]
pub(crate) struct Hints {
    /// A request failed in a way that requires a probe.
    pub suspect: bool,
    /// The server answered 401.
    pub rejected: bool,
    /// The server answered 429.
    pub throttled: bool,
}

struct Limits {
    settings: Arc<Settings>,
    permits: Arc<Semaphore>,
    rate: Limiter,
}

impl Limits {
    fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            permits: Arc::new(Semaphore::new(settings.concurrency as usize)),
            rate: Limiter::new(settings.qps, settings.burst),
            settings: Arc::new(settings),
        })
    }
}

/// What one cluster's requests share. The health monitor sets the gate, and the layers read it.
pub(crate) struct Transport {
    pub cluster: ClusterId,
    pub shared: Arc<Shared>,
    pub gate: watch::Sender<Gate>,
    limits: Mutex<Arc<Limits>>,
    waiting: AtomicU32,
    hints: Mutex<Hints>,
    hinted: Notify,
    /// Someone has asked for a probe. A request that comes while the prober is busy stays here.
    pub probe_requested: Notify,
}

impl Transport {
    pub fn new(shared: Arc<Shared>, refusal: Unavailable) -> Self {
        Self {
            cluster: refusal.cluster.clone(),
            shared,
            gate: watch::Sender::new(Gate::Refusing(refusal)),
            limits: Mutex::new(Limits::new(Settings::default())),
            waiting: AtomicU32::new(0),
            hints: Mutex::default(),
            hinted: Notify::new(),
            probe_requested: Notify::new(),
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.limits.lock().settings.clone()
    }

    pub fn set_settings(&self, settings: Settings) {
        *self.limits.lock() = Limits::new(settings);
    }

    /// Why the cluster takes no requests now.
    pub fn refusal(&self) -> Option<Unavailable> {
        self.gate.borrow().refusal().cloned()
    }

    /// Tells the prober of something that a request noticed.
    pub fn hint(&self, note: impl FnOnce(&mut Hints)) {
        note(&mut self.hints.lock());
        self.hinted.notify_one();
    }

    pub async fn next_hints(&self) -> Hints {
        self.hinted.notified().await;
        std::mem::take(&mut self.hints.lock())
    }

    /// Waits until `find` sees something in the gate.
    async fn find_in_gate<T>(&self, find: impl Fn(&Gate) -> Option<T>) -> T {
        let mut gate = self.gate.subscribe();
        loop {
            if let Some(found) = find(&gate.borrow_and_update()) {
                return found;
            }
            // Cannot fail: `self` holds the sender.
            let _ = gate.changed().await;
        }
    }

    /// Waits until the gate meets a condition.
    pub async fn until(&self, condition: impl Fn(&Gate) -> bool) {
        self.find_in_gate(|gate| condition(gate).then_some(()))
            .await;
    }

    /// Waits until requests are refused, and says why.
    pub async fn refused(&self) -> Unavailable {
        self.find_in_gate(|gate| gate.refusal().cloned()).await
    }

    /// Waits until requests can go out.
    pub async fn session(&self) -> Arc<Session> {
        self.find_in_gate(|gate| gate.session().cloned()).await
    }

    /// Sends a request through all layers. An error status becomes [`Error::Api`].
    pub async fn send(self: &Arc<Self>, request: Request<Bytes>) -> Result<Response<Body>, Error> {
        let response = through_layers(self, request).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let code = response.status().as_u16();
        let body = collect(response.into_body(), MAX_ERROR_BYTES).await;
        Err(Error::api(code, &body.unwrap_or_default()))
    }

    pub async fn fetch(self: &Arc<Self>, request: Request<Bytes>) -> Result<Bytes, Error> {
        // The deadline layer bounds the size.
        collect(self.send(request).await?.into_body(), usize::MAX).await
    }
}
