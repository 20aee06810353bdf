//! The task that waits, dials and probes on the breaker's behalf. Only it opens a cluster's
//! connection.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    monitor::{Assignment, Monitor, MonitorState},
    probe::{Probe, ServerInfo},
};
use crate::{
    Access, Reason, Settings,
    access::Issued,
    pacing::CoarseTimer,
    transport::{Connection, Dialer, Hints, Loss, Session},
    verdict::Failure,
};

pub(super) struct Prober {
    monitor: Arc<Monitor>,
    access: Access,
    settings: Arc<Settings>,
    replaced: CancellationToken,
    /// The server answered 401 to the credentials in use.
    rejected: bool,
    renew_at: Option<Instant>,
    /// The earliest time for a probe out of turn, so that trouble cannot make probes spin.
    calm_until: Instant,
}

/// A newer registration has a prober of its own, so this one must change nothing more.
struct Superseded;

/// The connection on which an attempt probes.
enum Obtained {
    Reused(Arc<Connection>),
    Dialled(Arc<Connection>),
}

/// What came of one attempt. The later the step that failed, the more of it is filled in.
struct Attempt {
    outcome: Result<(), Failure>,
    issued: Option<Issued>,
    /// The connection that requests should use from now on.
    connection: Option<Arc<Connection>>,
    server: Option<ServerInfo>,
    round_trip: Duration,
}

impl Attempt {
    fn failed(failure: Failure, issued: Option<Issued>) -> Self {
        Self {
            outcome: Err(failure),
            issued,
            connection: None,
            server: None,
            round_trip: Duration::ZERO,
        }
    }

    fn failure_reason(&self) -> Option<Reason> {
        self.outcome.as_ref().err().map(|failure| failure.reason)
    }

    /// A server that says 429 is there, and so is worth keeping the connection to.
    fn was_answered(&self) -> bool {
        matches!(self.failure_reason(), None | Some(Reason::Throttled))
    }
}

/// What ends a wait between probes.
enum Wakeup {
    Due,
    Lost(Loss),
    Hinted(Hints),
}

impl Prober {
    pub fn new(monitor: Arc<Monitor>, assignment: Assignment) -> Self {
        Self {
            monitor,
            access: assignment.access,
            settings: assignment.settings,
            replaced: assignment.replaced,
            rejected: false,
            renew_at: None,
            calm_until: Instant::now(),
        }
    }

    pub async fn run(mut self) {
        while self.probe_and_wait().await.is_ok() {}
    }

    async fn probe_and_wait(&mut self) -> Result<(), Superseded> {
        let span = tracing::debug_span!("probe", cluster = %self.monitor.id());
        // Boxed so that an idle cluster does not carry the state of a dial.
        let attempt = Box::pin(self.attempt().instrument(span)).await;
        let next = self.record(attempt)?;
        self.wait(next).await?;
        if self.monitor.state.lock().breaker.is_open() {
            self.monitor.transport.shared.redials.take().await;
        }
        Ok(())
    }

    async fn attempt(&mut self) -> Attempt {
        let issued = match self.credentials().await {
            Ok(issued) => issued,
            Err(failure) => return Attempt::failed(failure, None),
        };
        let is_first = self.monitor.state.lock().breaker.is_untried();
        let first_dials = &self.monitor.transport.shared.first_dials;
        let permit = if is_first {
            Some(first_dials.permit().await)
        } else {
            None
        };
        let obtained = match self.connect(&issued).await {
            Ok(obtained) => obtained,
            Err(failure) => return Attempt::failed(failure, Some(issued)),
        };
        if let Some(permit) = &permit {
            permit.connected();
        }

        let (Obtained::Reused(connection) | Obtained::Dialled(connection)) = &obtained;
        let probe = Probe {
            connection,
            issued: &issued,
            timeout: self.settings.probe_timeout,
        };
        let mut attempt = self.probe(&probe).await;
        if let Obtained::Reused(_) = obtained {
            return attempt;
        }
        if !attempt.was_answered() {
            attempt.connection = None;
            return attempt;
        }
        if let Some(permit) = permit {
            permit.answered();
        }
        match probe.server_info(self.settings.check_identity).await {
            Ok(server) => Attempt {
                server: Some(server),
                ..attempt
            },
            Err(failure) => Attempt::failed(failure, attempt.issued),
        }
    }

    async fn credentials(&mut self) -> Result<Issued, Failure> {
        self.renew_at = None;
        let rejected = std::mem::take(&mut self.rejected);
        let plugins = &self.monitor.transport.shared.plugins;
        let issuing = self.access.0.credentials.issue(plugins, rejected).await;
        let (issued, renew_in) =
            issuing.map_err(|problem| Failure::new(Reason::InvalidCredentials, problem))?;
        self.renew_at = renew_in.map(|wait| Instant::now() + wait);
        Ok(issued)
    }

    async fn connect(&self, issued: &Issued) -> Result<Obtained, Failure> {
        let endpoint = &self.access.0.endpoint;
        if let Some(connection) = self.current_connection()
            && !connection.is_lost()
            && connection.suits(endpoint, issued.certificate.as_ref(), &self.settings)
        {
            return Ok(Obtained::Reused(connection));
        }
        let dialer = Dialer {
            endpoint: endpoint.clone(),
            certificate: issued.certificate.clone(),
            settings: self.settings.clone(),
            resolver: self.monitor.resolver.clone(),
        };
        let user_agent = self.monitor.transport.shared.options.user_agent.clone();
        let close_all = self.monitor.state.lock().close_all.clone();
        let connection = Connection::open(dialer, user_agent, self.timer(), &close_all).await?;
        Ok(Obtained::Dialled(connection))
    }

    async fn probe(&self, probe: &Probe<'_>) -> Attempt {
        let started = Instant::now();
        let outcome = probe.ready().await;
        let attempt = Attempt {
            outcome,
            issued: Some(probe.issued.clone()),
            connection: Some(probe.connection.clone()),
            server: None,
            round_trip: started.elapsed(),
        };
        let went_silent = matches!(
            attempt.failure_reason(),
            Some(Reason::Timeout | Reason::ConnectionLost)
        );
        if went_silent && !probe.connection.has_pings() {
            // Without pings, this is the only sign that the watches' connections are dead too.
            probe.connection.close();
        }
        attempt
    }

    /// Hands an attempt to the breaker, and says when to make the next.
    fn record(&mut self, attempt: Attempt) -> Result<Instant, Superseded> {
        self.rejected = matches!(
            attempt.failure_reason(),
            Some(Reason::Unauthorized | Reason::CertificateExpired)
        );
        let excused = attempt
            .outcome
            .as_ref()
            .is_err_and(|failure| self.is_own_fault(failure));
        self.commit(|state| {
            let now = Instant::now();
            let outcome = adopt(state, attempt);
            let mut next = if excused {
                now + self.settings.backoff_initial / 10
            } else {
                state.breaker.on_probe(outcome, now, &self.settings)
            };
            if let Some(renewal) = self.renew_at
                && !state.breaker.is_open()
            {
                next = next.min(renewal);
            }
            if state.breaker.failures == 0 {
                next = self.timer().align(next.into_std()).into();
            }
            state.schedule(next);
            next
        })
    }

    /// Whether a time limit ran out because this process was stalled.
    fn is_own_fault(&self, failure: &Failure) -> bool {
        let waited = match failure.waited {
            Some(waited) => waited,
            // A stall also makes pings run out, which fails the probe in flight as a lost
            // connection.
            None if failure.reason == Reason::ConnectionLost => self.settings.keepalive_timeout,
            None => return false,
        };
        self.monitor.transport.shared.lag.excuses(waited)
    }

    /// Sleeps until `next`, or less when something calls for a probe.
    async fn wait(&mut self, mut next: Instant) -> Result<(), Superseded> {
        loop {
            match self.next_wakeup(next).await {
                Wakeup::Due => return Ok(()),
                Wakeup::Lost(Loss::MissedPing) => {
                    next = self.record(Attempt::failed(self.missed_ping(), None))?;
                }
                Wakeup::Lost(Loss::Closed) => {
                    self.commit(|state| state.session = None)?;
                    next = self.hasten(next)?;
                }
                Wakeup::Hinted(hints) => {
                    self.rejected |= hints.rejected;
                    if hints.throttled {
                        self.commit(|state| {
                            state.breaker.on_throttled(Instant::now(), &self.settings)
                        })?;
                    }
                    if hints.suspect {
                        next = self.hasten(next)?;
                    }
                }
            }
        }
    }

    async fn next_wakeup(&self, due: Instant) -> Wakeup {
        let connection = self.current_connection();
        let lost = async {
            match &connection {
                Some(connection) => connection.lost().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            loss = lost => Wakeup::Lost(loss),
            () = sleep_until(due) => Wakeup::Due,
            hints = self.monitor.transport.next_hints() => Wakeup::Hinted(hints),
        }
    }

    /// Moves the next probe to the earliest time that is allowed, and gives its time.
    fn hasten(&mut self, next: Instant) -> Result<Instant, Superseded> {
        let early = self.calm_until.max(Instant::now());
        if early >= next {
            return Ok(next);
        }
        self.calm_until = early + self.settings.backoff_initial;
        self.commit(|state| state.schedule(early))?;
        Ok(early)
    }

    fn commit<T>(&self, change: impl FnOnce(&mut MonitorState) -> T) -> Result<T, Superseded> {
        self.monitor.update(|state| {
            if self.replaced.is_cancelled() {
                return Err(Superseded);
            }
            Ok(change(state))
        })
    }

    fn current_connection(&self) -> Option<Arc<Connection>> {
        let state = self.monitor.state.lock();
        state
            .session
            .as_ref()
            .map(|session| session.connection.clone())
    }

    fn timer(&self) -> CoarseTimer {
        CoarseTimer::of(&self.settings, self.monitor.position)
    }

    fn missed_ping(&self) -> Failure {
        let address = &self.access.0.endpoint.address;
        let limit = self.settings.keepalive_timeout;
        let message = format!(
            "connection: {address} did not answer a ping within {limit:?}; check the network"
        );
        Failure::timeout(Reason::ConnectionLost, message, limit)
    }
}

/// Takes over what an attempt learnt, and its connection if that is still good. Gives back its
/// outcome.
fn adopt(state: &mut MonitorState, attempt: Attempt) -> Result<(), Failure> {
    if attempt.outcome.is_ok() {
        state.health.last_success = Some(Timestamp::now());
        state.health.round_trip = Some(attempt.round_trip);
    }
    if let Some(server) = attempt.server {
        adopt_server(state, server);
    }
    state
        .session
        .take_if(|session| session.connection.is_lost());
    if let Some(issued) = attempt.issued {
        state.health.credentials_expire_at = issued.expires;
        if let Some(connection) = attempt
            .connection
            .filter(|connection| !connection.is_lost())
        {
            let unchanged = state.session.as_ref().is_some_and(|session| {
                session.connection.serial == connection.serial && session.issued == issued
            });
            if !unchanged {
                state.session = Some(Session::new(connection, issued, state.incarnation));
            }
        }
    }
    attempt.outcome
}

fn adopt_server(state: &mut MonitorState, server: ServerInfo) {
    if server.version.is_some() {
        state.health.kubernetes_version = server.version;
    }
    if server.uid.is_some() && server.uid != state.cluster_uid {
        if state.cluster_uid.is_some() {
            state.incarnation += 1;
        }
        state.cluster_uid = server.uid;
    }
}
