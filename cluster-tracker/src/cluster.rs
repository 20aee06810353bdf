//! The handle on one tracked cluster.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak},
};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tower::service_fn;

use crate::{
    BoxError, Cache, CacheStatus, ClusterId, Error, Event, Health, Observer, Projection,
    QueueStats, Settings, Source, State, Transition, Unavailable,
    cache::Informers,
    health::Monitor,
    queue_stats::StatsSource,
    shared::Shared,
    transport::{CallerBody, Gate, Impersonation, Transport, through_layers},
};

/// A handle on one tracked cluster. Cheap to clone.
#[derive(Clone, derive_more::Debug)]
#[debug("Cluster({:?})", self.id())]
pub struct Cluster(Arc<Parts>);

struct Parts {
    monitor: Arc<Monitor>,
    informers: Informers,
    queues: Mutex<Vec<Weak<dyn StatsSource>>>,
    /// Made on first use, since each client runs a task.
    client: OnceLock<kube::Client>,
}

impl Cluster {
    pub(crate) fn new(id: ClusterId, shared: Arc<Shared>, position: usize) -> Self {
        let monitor = Monitor::new(id, shared, position);
        Self(Arc::new(Parts {
            monitor,
            informers: Informers::default(),
            queues: Mutex::default(),
            client: OnceLock::new(),
        }))
    }

    pub(crate) fn monitor(&self) -> &Arc<Monitor> {
        &self.0.monitor
    }

    pub(crate) fn transport(&self) -> &Arc<Transport> {
        &self.0.monitor.transport
    }

    pub(crate) fn observe(&self, report: impl FnOnce(&dyn Observer)) {
        self.transport().shared.observe(report);
    }

    /// The name that it is registered under.
    pub fn id(&self) -> &ClusterId {
        self.0.monitor.id()
    }

    /// The labels of its registration.
    pub fn labels(&self) -> BTreeMap<String, String> {
        self.0
            .monitor
            .registration(|registration| registration.labels.clone())
            .unwrap_or_default()
    }

    /// Whether it is registered as [`standby`](crate::Registration::standby).
    pub fn is_standby(&self) -> bool {
        let monitor = &self.0.monitor;
        monitor.registration(|registration| registration.standby) == Some(true)
    }

    /// None if its registration has no usable credentials.
    #[cfg(feature = "hub")]
    pub(crate) fn access(&self) -> Option<crate::Access> {
        let monitor = &self.0.monitor;
        monitor.registration(|registration| registration.access.clone().ok())?
    }

    /// The timeouts and limits that are in force.
    pub fn settings(&self) -> Settings {
        Settings::clone(&self.transport().settings())
    }

    /// The cluster's present health.
    pub fn health(&self) -> Health {
        self.0.monitor.health()
    }

    /// The cluster's last 20 changes of state or reason, oldest first.
    pub fn transitions(&self) -> Vec<Transition> {
        self.0.monitor.transitions()
    }

    /// Probes without waiting for the interval, and retries the kinds that could not be watched. A
    /// probe always follows a call. Repeated calls are spaced by a second, or by
    /// [`Settings::backoff_initial`](crate::Settings::backoff_initial) if that is shorter.
    pub fn probe_now(&self) {
        self.transport().probe_requested.notify_one();
        self.0.informers.retry_now();
    }

    /// Waits until the cluster takes requests. Fails only if it is removed.
    pub async fn available(&self) -> Result<(), Unavailable> {
        let monitor = &self.0.monitor;
        let open = monitor
            .alive
            .run_until_cancelled(monitor.transport.session())
            .await;
        open.map(drop)
            .ok_or_else(|| Unavailable::not_registered(self.id().clone()))
    }

    /// Waits until the cluster is no longer [`Connecting`](State::Connecting).
    pub async fn first_verdict(&self) -> Health {
        let has_verdict = |gate: &Gate| {
            gate.refusal()
                .is_none_or(|refusal| refusal.state != State::Connecting)
        };
        self.transport().until(has_verdict).await;
        self.health()
    }

    /// Waits until the cluster takes no requests, or is removed, and says why.
    pub async fn unavailable(&self) -> Unavailable {
        self.transport().refused().await
    }

    /// Sends someone else's request with the cluster's credentials, impersonating that person.
    ///
    /// It fails at once while the breaker is open, and if the server ignores impersonation. But it
    /// has a socket of its own, passes no limit, deadline or write fence, and its answer causes no
    /// verdict. Both bodies stream, and an upgrade works with `hyper::upgrade::on`. End what goes
    /// on for long when [`Self::unavailable`] returns.
    ///
    /// Any credentials and impersonation in the request are replaced. Its path and its other
    /// headers go out as they are, so check those first.
    #[cfg(feature = "hub")]
    pub async fn send_as<B>(
        &self,
        caller: &Impersonation,
        request: Request<B>,
    ) -> Result<Response<hyper::body::Incoming>, Error>
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let request = request.map(|body| CallerBody::new(body.map_err(Into::into)));
        let send = async {
            let session = self.transport().session().await;
            let (callers, issued) = (session.connection.callers(), session.issued.clone());
            drop(session);
            callers.send(&issued, caller, request).await
        };
        tokio::select! {
            biased;
            refusal = self.unavailable() => Err(refusal.into()),
            sent = send => sent,
        }
    }

    /// Lists objects in one request, and passes on the JSON of each as it arrives. The list may be
    /// as old as the server's cache.
    #[cfg(feature = "hub")]
    pub async fn list_each(
        &self,
        source: &Source,
        field_selector: &str,
        each: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        crate::cache::list_each(self.transport(), source, field_selector, each).await
    }

    /// An ordinary client, or at once the reason why the cluster takes no requests.
    ///
    /// The client may be kept: it follows new credentials and endpoints, and while the breaker is
    /// open its calls fail with an error that [`Unavailable::find`] recognises. Exec, attach and
    /// port-forward work as usual (with kube's `ws` feature): each gets an HTTP/1.1 connection of
    /// its own.
    pub fn client(&self) -> Result<kube::Client, Unavailable> {
        match self.transport().refusal() {
            Some(refusal) => Err(refusal),
            None => Ok(self.0.client.get_or_init(|| self.build_client()).clone()),
        }
    }

    fn build_client(&self) -> kube::Client {
        let transport = self.transport().clone();
        let service = service_fn(move |request: Request<kube::client::Body>| {
            let transport = transport.clone();
            async move {
                let (head, body) = request.into_parts();
                let request = Request::from_parts(head, body.collect_bytes().await?);
                Ok::<_, BoxError>(through_layers(&transport, request).await?)
            }
        });
        let access = self
            .0
            .monitor
            .registration(|registration| registration.access.clone());
        match access {
            Some(Ok(access)) => kube::Client::new(service, &access.0.namespace),
            _ => kube::Client::new(service, "default"),
        }
    }

    /// Sends one request, such as [`kube::core::Request`] builds, and decodes the JSON answer.
    /// Unlike [`kube::Client`] it never logs a body.
    pub async fn call<T: DeserializeOwned>(&self, request: Request<Vec<u8>>) -> Result<T, Error> {
        Ok(serde_json::from_slice(
            &self.transport().fetch(request.map(Bytes::from)).await?,
        )?)
    }

    /// Caches a kind until the returned [`Cache`] and its clones are dropped.
    ///
    /// All readers of equal sources share one watch. `handler` hears of each object already cached,
    /// then of every change, in order. It runs on the watch's task: it may read caches and add to
    /// queues, but must not block or start a watch. Inside a reconciler, prefer
    /// [`Queue::watch`](crate::Queue::watch).
    pub fn watch<P: Projection>(
        &self,
        source: Source,
        handler: impl Fn(Event<'_, P>) + Send + Sync + 'static,
    ) -> Cache<P> {
        self.0
            .informers
            .read(&self.0.monitor, source, Arc::new(handler))
    }

    /// The state of each watch.
    pub fn caches(&self) -> Vec<CacheStatus> {
        self.0.informers.statuses()
    }

    /// The state of each reconciler's queue.
    pub fn queues(&self) -> Vec<QueueStats> {
        self.0
            .queues
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .map(|queue| queue.stats())
            .collect()
    }

    pub(crate) fn add_queue(&self, queue: Weak<dyn StatsSource>) {
        let mut queues = self.0.queues.lock();
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(queue);
    }
}
