//! One cluster's connection, and the layers that every request passes on its way there.

mod body;
mod dial;
mod dns;
mod layers;
mod link;
mod shape;

use std::sync::{Arc, atomic::AtomicU32};

pub(crate) use body::{Body, collect};
use bytes::Bytes;
pub(crate) use dns::Resolver;
use http::{Request, Response};
pub(crate) use layers::stack;
pub(crate) use link::Link;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tower::ServiceExt;

use crate::{Error, Settings, Unavailable, access::Issued, pacing::Limiter, tracker::Shared};

/// The breaker's verdict, as requests see it.
#[derive(Clone)]
pub(crate) enum Gate {
    Closed(Unavailable),
    /// Requests are admitted, and wait for the new connection.
    Redialling,
    Open(Arc<Route>),
}

/// A connection with the credentials to use on it. Watches end when it is replaced.
pub(crate) struct Route {
    pub link: Arc<Link>,
    pub issued: Issued,
    /// Changes when the server may be another cluster than before.
    pub incarnation: u64,
}

impl Gate {
    pub fn refusal(&self) -> Option<&Unavailable> {
        match self {
            Self::Closed(unavailable) => Some(unavailable),
            _ => None,
        }
    }

    pub fn route(&self) -> Option<&Arc<Route>> {
        match self {
            Self::Open(route) if !route.link.is_lost() => Some(route),
            _ => None,
        }
    }
}

/// What requests have noticed since the last probe.
#[derive(Default)]
pub(crate) struct Hints {
    pub suspect: bool,
    pub rejected: bool,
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

/// What one cluster's requests share. The health monitor sets the gate; the layers obey it.
pub(crate) struct Line {
    pub shared: Arc<Shared>,
    /// How many clusters the tracker had before this one.
    pub place: usize,
    pub gate: watch::Sender<Gate>,
    limits: Mutex<Arc<Limits>>,
    waiting: AtomicU32,
    hints: Mutex<Hints>,
    hinted: Notify,
}

impl Line {
    pub fn new(shared: Arc<Shared>, place: usize, closed: Unavailable) -> Self {
        Self {
            shared,
            place,
            gate: watch::Sender::new(Gate::Closed(closed)),
            limits: Mutex::new(Limits::new(Settings::default())),
            waiting: AtomicU32::new(0),
            hints: Mutex::default(),
            hinted: Notify::new(),
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.limits.lock().settings.clone()
    }

    pub fn set_settings(&self, settings: Settings) {
        *self.limits.lock() = Limits::new(settings);
    }

    pub fn hint(&self, note: impl FnOnce(&mut Hints)) {
        note(&mut self.hints.lock());
        self.hinted.notify_one();
    }

    pub async fn next_hints(&self) -> Hints {
        self.hinted.notified().await;
        std::mem::take(&mut self.hints.lock())
    }

    /// Waits until `find` sees something in the gate.
    pub async fn until<T>(&self, find: impl Fn(&Gate) -> Option<T>) -> T {
        let mut gate = self.gate.subscribe();
        loop {
            if let Some(found) = find(&gate.borrow_and_update()) {
                return found;
            }
            // Cannot fail: `self` holds the sender.
            let _ = gate.changed().await;
        }
    }

    pub async fn route(&self) -> Arc<Route> {
        self.until(|gate| gate.route().cloned()).await
    }

    /// Sends a request through all layers. An error status becomes [`Error::Api`].
    pub async fn send(self: &Arc<Self>, request: Request<Bytes>) -> Result<Response<Body>, Error> {
        let response = stack(self).oneshot(request).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let code = response.status().as_u16();
        Err(Error::api(
            code,
            &collect(response.into_body(), 64 << 10)
                .await
                .unwrap_or_default(),
        ))
    }

    pub async fn fetch(self: &Arc<Self>, request: Request<Bytes>) -> Result<Bytes, Error> {
        // The deadline layer bounds the size.
        collect(self.send(request).await?.into_body(), usize::MAX).await
    }
}
