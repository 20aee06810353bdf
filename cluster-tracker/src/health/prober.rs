//! The task that waits, dials and probes for the breaker. No other task gives a cluster a new
//! connection.
//!
//! After a failure the next probe uses a new connection, since the fault may be that of one server
//! behind a load balancer. A server whose only failed check is `shutdown` is draining: the prober
//! dials again at once, and moves with no verdict if another server answers. A timeout gives no
//! verdict if this process was stalled for half of it.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    attempt::{Attempt, adopt},
    monitor::{Assignment, Monitor, MonitorState},
    probe::Probe,
};
use crate::{
    Access, Reason, Settings,
    access::Issued,
    pacing::{CoarseTimer, Redial},
    slow_start::DialPermit,
    transport::{Connection, Disconnect, EndpointDialer, Hints},
    verdict::Failure,
};

/// The least time between requested probes, or less if the backoff is shorter. The caller knows
/// something that the breaker does not, so a long backoff must not delay the probe.
const REQUEST_SPACING: Duration = Duration::from_secs(1);

pub(super) struct Prober {
    monitor: Arc<Monitor>,
    access: Access,
    /// The probe only asks whether the server answers, since the credentials cannot be used.
    is_anonymous: bool,
    settings: Arc<Settings>,
    replaced: CancellationToken,
    /// No attempt of this prober has counted yet.
    is_new: bool,
    /// The server answered 401 to the credentials in use.
    rejected: bool,
    renew_at: Option<Instant>,
    /// The earliest time for a probe after a request has failed, so that failures cannot make
    /// probes spin.
    calm_until: Instant,
    /// The earliest time for a probe that someone asks for.
    next_request: Instant,
    /// Someone has asked for the next attempt, or for the one that is under way.
    is_requested: bool,
}

/// A newer registration has a prober of its own, so this one must change nothing more.
struct Superseded;

/// What ends a wait between probes.
enum Wakeup {
    Due,
    Lost(Disconnect),
    Hinted(Hints),
    Requested,
}

impl Prober {
    pub fn new(monitor: Arc<Monitor>, assignment: Assignment) -> Self {
        Self {
            monitor,
            access: assignment.access,
            is_anonymous: assignment.is_anonymous,
            settings: assignment.settings,
            replaced: assignment.replaced,
            is_new: true,
            rejected: false,
            renew_at: None,
            calm_until: Instant::now(),
            next_request: Instant::now(),
            is_requested: false,
        }
    }

    pub async fn run(mut self) {
        while self.probe_and_wait().await.is_ok() {}
    }

    async fn probe_and_wait(&mut self) -> Result<(), Superseded> {
        let span = tracing::debug_span!("probe", cluster = %self.monitor.id());
        // Boxed so that an idle cluster does not carry the state of a dial.
        let mut attempt = Box::pin(self.attempt().instrument(span)).await;
        if self.is_anonymous {
            attempt = attempt.into_reachability();
        }
        self.is_requested = false;
        let next = self.record(attempt)?;
        self.wait(next).await
    }

    async fn attempt(&mut self) -> Attempt {
        let shared = self.monitor.transport.shared.clone();
        let is_trial = self.monitor.state.lock().breaker.is_open();
        if is_trial {
            self.wait_to_redial().await;
        }
        let issued = match self.credentials().await {
            Ok(issued) => issued,
            Err(failure) => return Attempt::failed(failure, None),
        };
        // Paced, because a whole fleet can be registered or get new settings at the same moment.
        let permit = if self.is_new && !is_trial {
            Some(shared.first_dials.permit().await)
        } else {
            None
        };

        if let Some(connection) = self.reusable_connection(&issued) {
            let attempt = self.examine(&connection, &issued, permit.as_ref()).await;
            // A connector knows why its stream was cut, and says so at the next dial.
            let was_cut = attempt.failure_reason() == Some(Reason::ConnectionLost)
                && connection.endpoint().route.has_connector();
            // A draining server causes no verdict if another server answers.
            if !attempt.is_draining() && !was_cut {
                return attempt;
            }
        }
        let dialled = if is_trial && !self.is_requested {
            self.dial_again_on_request(&issued).await
        } else {
            self.dial(&issued).await
        };
        let connection = match dialled {
            Ok(connection) => connection,
            Err(failure) => return Attempt::failed(failure, Some(issued)),
        };
        let mut attempt = self.examine(&connection, &issued, permit.as_ref()).await;
        // Requests stay where they are unless the new connection is better.
        let is_no_better = attempt.is_draining() && self.current_connection().is_some();
        if is_no_better || !attempt.was_answered() {
            attempt.connection = None;
        }
        attempt
    }

    /// A connector needs no turn: it dials nothing while its agent is away, and agents are paced as
    /// they connect.
    async fn wait_to_redial(&mut self) {
        if self.access.0.endpoint.route.has_connector() {
            return;
        }
        let transport = &self.monitor.transport;
        if !self.is_requested {
            tokio::select! {
                biased;
                () = transport.probe_requested.notified() => {}
                () = transport.shared.redials.take(Redial::Trial) => return,
            }
            self.is_requested = true;
            self.next_request = Instant::now() + self.request_spacing();
        }
        transport.shared.redials.take(Redial::Request).await;
    }

    fn request_spacing(&self) -> Duration {
        self.settings.backoff_initial.min(REQUEST_SPACING)
    }

    /// Probes, and on a new socket also reads the server's version and the cluster's UID.
    async fn examine(
        &self,
        connection: &Arc<Connection>,
        issued: &Issued,
        permit: Option<&DialPermit<'_>>,
    ) -> Attempt {
        if let Some(permit) = permit {
            permit.connected();
        }
        let probe = Probe {
            connection,
            issued,
            timeout: self.settings.probe_timeout,
        };
        let attempt = self.probe(&probe).await;
        if !attempt.was_answered() {
            return attempt;
        }
        if let Some(permit) = permit {
            permit.answered();
        }
        let current = self.current_connection();
        let is_current = current.is_some_and(|current| current.serial == connection.serial);
        // An anonymous probe has not verified the server, so it must not identify the cluster.
        if self.is_anonymous || (is_current && !connection.is_unidentified()) {
            return attempt;
        }
        connection.mark_identified();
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

    /// None after a failure. Only a new connection can show whether the whole cluster failed, or
    /// one server behind its load balancer.
    fn reusable_connection(&self, issued: &Issued) -> Option<Arc<Connection>> {
        let connection = self.current_connection()?;
        let is_reusable = !self.monitor.state.lock().breaker.is_in_doubt()
            && !connection.is_lost()
            && connection.serves(&self.access.0.endpoint, issued.certificate.as_ref())
            && connection.keeps_timings(&self.settings);
        is_reusable.then_some(connection)
    }

    async fn dial(&self, issued: &Issued) -> Result<Arc<Connection>, Failure> {
        let options = &self.monitor.transport.shared.options;
        let dialer = EndpointDialer {
            endpoint: self.access.0.endpoint.clone(),
            certificate: issued.certificate.clone(),
            settings: self.settings.clone(),
            resolver: self.monitor.resolver.clone(),
            via: options.via.clone(),
            highest_descriptor: options.highest_descriptor,
        };
        let user_agent = options.user_agent.clone();
        let close_all = self.monitor.state.lock().close_all.clone();
        Connection::open(dialer, user_agent, self.timer(), &close_all).await
    }

    /// A dial that began while the network was down may hang after it is back. So a request to probe
    /// replaces the dial, but only once, since a slow link needs time to finish one.
    async fn dial_again_on_request(&self, issued: &Issued) -> Result<Arc<Connection>, Failure> {
        tokio::select! {
            biased;
            () = self.monitor.transport.probe_requested.notified() => {}
            dialled = self.dial(issued) => return dialled,
        }
        self.dial(issued).await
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
        self.is_new &= excused;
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
                next = self.timer().align(next);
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

    /// Sleeps until `next`, or until something requires an earlier probe.
    async fn wait(&mut self, mut next: Instant) -> Result<(), Superseded> {
        loop {
            match self.next_wakeup(next).await {
                Wakeup::Due => return Ok(()),
                Wakeup::Lost(Disconnect::Failed(failure)) => {
                    let after_loss = self.record(Attempt::failed(*failure, None))?;
                    next = if self.is_requested {
                        next.min(after_loss)
                    } else {
                        after_loss
                    };
                }
                Wakeup::Lost(Disconnect::Closed) => {
                    self.commit(|state| state.session = None)?;
                    next = self.hasten(next)?;
                }
                Wakeup::Requested => next = self.grant_request(next)?,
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
            () = self.monitor.transport.probe_requested.notified() => Wakeup::Requested,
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

    /// Moves the next probe forward for someone who asked, and gives its time.
    fn grant_request(&mut self, next: Instant) -> Result<Instant, Superseded> {
        if self.is_requested {
            return Ok(next);
        }
        self.is_requested = true;
        let next = next.min(self.next_request.max(Instant::now()));
        self.next_request = next + self.request_spacing();
        self.commit(|state| state.schedule(next))?;
        Ok(next)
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
}
