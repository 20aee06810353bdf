//! Reads from the storage of one backend.
//!
//! With credentials, the read is of the namespace `kube-system`. Without them, or without the right
//! to that, it is `/readyz`, whose checks of etcd fail if etcd does not answer. A server of unknown
//! kind is first asked for `/version`, which an API server answers without its storage.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use rustls::pki_types::ServerName;
use tokio::time::{Instant, sleep, timeout_at};

use super::{plan::Schedule, sleep_if_set};
use crate::{
    Access, Cluster, Reason,
    access::{Authority, Endpoint, Issued},
    health::probe::{Answer, Probe, STORED_OBJECT},
    link::{
        options::{Backend, BackendKind},
        state::Core,
        timings::GRACE,
    },
    pacing::CoarseTimer,
    transport::{Connection, EndpointDialer},
    verdict::Failure,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Finding {
    Answered,
    Held,
    /// No read could be made, or the server is not known to be an API server.
    Unclear,
}

pub(super) struct Reader {
    core: Arc<Core>,
    backend: Backend,
    /// The connection of the last answer, unless that was the tracker's.
    connection: Option<Arc<Connection>>,
    /// Credentials with which TLS has failed.
    unusable: Option<Access>,
    /// None until a backend of unknown kind has answered.
    is_kubernetes: Option<bool>,
}

/// Where reads go, and as whom.
struct Login {
    endpoint: Arc<Endpoint>,
    issued: Issued,
    /// None for an anonymous login.
    access: Option<Access>,
}

/// What the reads of one check share.
struct Reads<'a> {
    core: &'a Core,
    login: &'a Login,
    limit: Duration,
    /// How many reads have had a connection.
    connected: AtomicU32,
    saw_kubernetes: AtomicBool,
}

impl Reader {
    pub fn new(core: Arc<Core>, backend: Backend) -> Self {
        Self {
            core,
            is_kubernetes: (backend.kind != BackendKind::Unknown).then_some(true),
            backend,
            connection: None,
            unusable: None,
        }
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    pub fn disconnect(&mut self) {
        self.connection = None;
    }

    pub async fn read(&mut self, schedule: Schedule) -> Finding {
        if self.is_kubernetes == Some(false) {
            return Finding::Unclear;
        }
        let Some(login) = self.signed_login().await.or_else(|| self.anonymous_login()) else {
            return Finding::Unclear;
        };
        let reads = Reads {
            core: &self.core,
            login: &login,
            limit: schedule.limit,
            connected: AtomicU32::new(0),
            saw_kubernetes: AtomicBool::new(self.is_kubernetes == Some(true)),
        };
        let trackers = self.trackers_connection();
        let open = [self.connection.clone(), trackers.clone()]
            .into_iter()
            .flatten()
            .filter(|_| schedule.overdue.is_some())
            .find(|open| login.can_use(open));
        let result = reads.run(open, schedule).await;
        let saw_kubernetes = reads.saw_kubernetes.into_inner();
        if saw_kubernetes || result.is_ok() {
            self.is_kubernetes.get_or_insert(saw_kubernetes);
        }
        self.connection = None;
        match result {
            _ if self.is_kubernetes != Some(true) => Finding::Unclear,
            Ok(connection) => {
                let is_own = trackers.is_none_or(|trackers| trackers.serial != connection.serial);
                self.connection = is_own.then_some(connection);
                Finding::Answered
            }
            Err(Reason::Timeout) => Finding::Held,
            Err(reason) => {
                if matches!(reason, Reason::TlsFailed | Reason::CertificateExpired) {
                    self.unusable = login.access.or(self.unusable.take());
                }
                Finding::Unclear
            }
        }
    }

    fn tracked(&self) -> Option<Cluster> {
        match &self.backend.kind {
            BackendKind::Registered(id) => self.core.tracker.get(id),
            _ => None,
        }
    }

    /// Only one with HTTP/2, on which a read that waits delays no probe.
    fn trackers_connection(&self) -> Option<Arc<Connection>> {
        let connection = self.core.connection_of(&self.tracked()?)?;
        connection.has_pings().then_some(connection)
    }

    async fn signed_login(&self) -> Option<Login> {
        let BackendKind::Registered(id) = &self.backend.kind else {
            return None;
        };
        let access = match self.tracked() {
            Some(cluster) => cluster.access()?,
            None => self.core.config().owner.as_ref()?.access_of(id).await?,
        };
        let route = &self.core.route;
        if self.unusable.as_ref() == Some(&access)
            || access.0.endpoint.route.address != route.address
        {
            return None;
        }
        let plugins = &self.core.shared.plugins;
        let (issued, _) = access.0.credentials.issue(plugins, false).await.ok()?;
        let endpoint = Endpoint {
            route: route.clone(),
            ..Endpoint::clone(&access.0.endpoint)
        };
        Some(Login {
            endpoint: Arc::new(endpoint),
            issued,
            access: Some(access),
        })
    }

    /// No credential is sent, so the server's certificate need not be verified.
    fn anonymous_login(&self) -> Option<Login> {
        let route = self.core.route.clone();
        let name = ServerName::try_from(self.backend.server_name.clone()).ok()?;
        let endpoint = Endpoint {
            url: format!("https://{}{}", route.address, self.backend.path),
            route,
            tls: Some((Authority::Unverified, name)),
            compression: false,
        };
        Some(Login {
            endpoint: Arc::new(endpoint),
            issued: Issued::default(),
            access: None,
        })
    }
}

impl Login {
    fn can_use(&self, connection: &Connection) -> bool {
        !connection.is_lost() && connection.serves(&self.endpoint, self.issued.certificate.as_ref())
    }
}

impl Reads<'_> {
    /// Returns the connection of the first answer. The error is `Timeout` if the server holds the
    /// reads. For a check that takes two connections, since one may have died or met a bad server.
    async fn run(
        &self,
        open: Option<Arc<Connection>>,
        schedule: Schedule,
    ) -> Result<Arc<Connection>, Reason> {
        let started = Instant::now();
        let needed = if schedule.overdue.is_some() { 2 } else { 1 };
        let mut repeats = schedule.repeats().map(|delay| started + delay).peekable();
        let mut reads = FuturesUnordered::from_iter([self.read_on(open)]);
        let mut is_overdue = false;
        loop {
            tokio::select! {
                Some(result) = reads.next() => match result.map_err(|failure| failure.reason) {
                    Ok(connection) => return Ok(connection),
                    Err(Reason::Timeout) if self.connected.load(Relaxed) >= needed => {
                        return Err(Reason::Timeout);
                    }
                    Err(_) if !reads.is_empty() => {}
                    Err(Reason::Timeout) => return Err(Reason::ConnectionLost),
                    Err(reason) => return Err(reason),
                },
                () = sleep_if_set(repeats.peek().copied()) => {
                    if !std::mem::replace(&mut is_overdue, true) {
                        self.core.raise(&self.core.shared.storage_alarm);
                    }
                    repeats.next();
                    // If nothing comes back at all, the link's own check says so.
                    if self.core.activity.lock().loss.is_none() {
                        reads.push(self.read_on(None));
                    }
                }
            }
        }
    }

    async fn read_on(&self, open: Option<Arc<Connection>>) -> Result<Arc<Connection>, Failure> {
        let connection = match open {
            Some(connection) => connection,
            None => self.dial().await?,
        };
        self.connected.fetch_add(1, Relaxed);
        let probe = Probe {
            connection: &connection,
            issued: &self.login.issued,
            timeout: self.limit,
        };
        if !self.saw_kubernetes.load(Relaxed) {
            if !probe.get("/version").await?.has_audit_id {
                return Ok(connection);
            }
            self.saw_kubernetes.store(true, Relaxed);
        }
        let is_read = self.login.access.is_some()
            && !matches!(probe.get(STORED_OBJECT).await?.code, 401 | 403);
        if !is_read {
            self.until_storage_is_ready(&probe).await?;
        }
        Ok(connection)
    }

    async fn until_storage_is_ready(&self, probe: &Probe<'_>) -> Result<(), Failure> {
        let deadline = Instant::now() + self.limit;
        let first = probe.get("/readyz").await?;
        let asking = async {
            let mut answer = first;
            while lacks_storage(&answer) {
                sleep(GRACE).await;
                answer = probe.get("/readyz").await?;
            }
            Ok(())
        };
        let asked = timeout_at(deadline, asking).await;
        asked.map_err(|_| Failure::new(Reason::Timeout, "etcd is not ready"))?
    }

    async fn dial(&self) -> Result<Arc<Connection>, Failure> {
        let core = self.core;
        let settings = Arc::new(core.config().settings.clone());
        let timer = CoarseTimer::of(&settings, 0);
        let dialer = EndpointDialer {
            endpoint: self.login.endpoint.clone(),
            certificate: self.login.issued.certificate.clone(),
            settings,
            resolver: core.resolver.clone(),
            via: core.shared.options.via.clone(),
            highest_descriptor: core.shared.options.highest_descriptor,
        };
        let user_agent = core.shared.options.user_agent.clone();
        Connection::open(dialer, user_agent, timer, &core.closed).await
    }
}

fn lacks_storage(readyz: &Answer) -> bool {
    let failed = readyz.failed_checks();
    failed
        .iter()
        .any(|check| check == "etcd" || check == "etcd-readiness")
}
