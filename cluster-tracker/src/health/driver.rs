//! The task that waits, dials and probes on the breaker's behalf. Only it opens a cluster's link.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{
    Failure, Monitor, Reason,
    monitor::Vitals,
    probe::{Identity, Probe},
};
use crate::{
    Access, Settings,
    access::Issued,
    pacing::Grid,
    ramp::Turn,
    transport::{Link, Route},
};

pub(super) struct Driver {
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

/// How far an attempt got.
#[derive(Default)]
struct Attempt {
    issued: Option<Issued>,
    link: Option<Arc<Link>>,
    identity: Option<Identity>,
    round_trip: Duration,
}

impl Driver {
    pub fn new(monitor: Arc<Monitor>, access: Access, replaced: CancellationToken) -> Self {
        let settings = monitor.line.settings();
        Self {
            monitor,
            access,
            settings,
            replaced,
            rejected: false,
            renew_at: None,
            calm_until: Instant::now(),
        }
    }

    pub async fn run(mut self) -> Option<()> {
        loop {
            let mut attempt = Attempt::default();
            // Boxed so that an idle cluster does not carry the state of a dial.
            let outcome = Box::pin(self.attempt(&mut attempt)).await;
            let next = self.record(attempt, outcome)?;
            self.wait(next).await?;
            if self.monitor.vitals.lock().breaker.is_open() {
                self.monitor.line.shared.redials.take().await;
            }
        }
    }

    fn commit<T>(&self, change: impl FnOnce(&mut Vitals) -> T) -> Option<T> {
        self.monitor
            .update(|vitals| (!self.replaced.is_cancelled()).then(|| change(vitals)))
    }

    fn link(&self) -> Option<Arc<Link>> {
        self.monitor
            .vitals
            .lock()
            .route
            .as_ref()
            .map(|route| route.link.clone())
    }

    async fn attempt(&mut self, attempt: &mut Attempt) -> Result<(), Failure> {
        let line = &self.monitor.line;
        let endpoint = &self.access.0.endpoint;
        self.renew_at = None;
        let issuing = self
            .access
            .0
            .credentials
            .issue(&line.shared.plugins, std::mem::take(&mut self.rejected));
        let (issued, renew_in) = issuing
            .await
            .map_err(|problem| Failure::new(Reason::InvalidCredentials, problem))?;
        self.renew_at = renew_in.map(|wait| Instant::now() + wait);
        let issued = attempt.issued.insert(issued);
        let certificate = issued.certificate.as_ref();
        let kept = self
            .link()
            .filter(|link| !link.is_lost() && link.suits(endpoint, certificate, &self.settings));
        let dialled = kept.is_none();
        let first = self.monitor.vitals.lock().breaker.is_untried();
        let turn = OptionFuture::from(first.then(|| line.shared.first_dials.turn())).await;
        let link = match kept {
            Some(link) => link,
            None => {
                let session = self.monitor.vitals.lock().session.clone();
                let resolver = self.monitor.resolver.clone();
                Link::open(
                    endpoint.clone(),
                    certificate.cloned(),
                    line,
                    resolver,
                    &session,
                )
                .await?
            }
        };
        turn.iter().for_each(Turn::connected);
        let probe = Probe {
            link: &link,
            issued,
            timeout: self.settings.probe_timeout,
        };
        let started = Instant::now();
        let outcome = probe.ready().await;
        attempt.round_trip = started.elapsed();
        let answered = outcome
            .as_ref()
            .err()
            .is_none_or(|failure| failure.reason == Reason::Throttled);
        if dialled && answered {
            turn.into_iter().for_each(Turn::answered);
            attempt.identity = Some(probe.identity(self.settings.check_identity).await?);
        }
        let silent =
            |failure: &Failure| matches!(failure.reason, Reason::Timeout | Reason::ConnectionLost);
        if !link.has_pings() && outcome.as_ref().is_err_and(silent) {
            // Without pings, this is the only sign that the watches' connections are dead too.
            link.close();
        }
        if answered || !dialled {
            attempt.link = Some(link);
        }
        outcome
    }

    /// Hands an attempt to the breaker, and says when to make the next.
    fn record(&mut self, attempt: Attempt, outcome: Result<(), Failure>) -> Option<Instant> {
        let reason = outcome.as_ref().err().map(|failure| failure.reason);
        self.rejected = matches!(
            reason,
            Some(Reason::Unauthorized | Reason::CertificateExpired)
        );
        let lag = &self.monitor.line.shared.lag;
        // Our own stall also makes pings run out, which fails the probe in flight as a lost connection.
        let waited = |failure: &Failure| {
            failure.waited.or((failure.reason == Reason::ConnectionLost)
                .then_some(self.settings.keepalive_timeout))
        };
        let excused = outcome
            .as_ref()
            .err()
            .and_then(waited)
            .is_some_and(|waited| lag.excuses(waited));
        self.commit(|vitals| {
            let now = Instant::now();
            if outcome.is_ok() {
                vitals.health.last_success = Some(Timestamp::now());
                vitals.health.round_trip = Some(attempt.round_trip);
            }
            adopt(vitals, attempt);
            let next = match excused {
                true => now + self.settings.backoff_initial / 10,
                false => vitals.breaker.on_probe(outcome, now, &self.settings),
            };
            let next = self
                .renew_at
                .filter(|_| !vitals.breaker.is_open())
                .map_or(next, |renewal| renewal.min(next));
            let next = if vitals.breaker.failures == 0 {
                Grid::of(&self.settings, self.monitor.line.place)
                    .align(next.into_std())
                    .into()
            } else {
                next
            };
            vitals.schedule(next);
            next
        })
    }

    /// Sleeps until `next`, or less when something calls for a probe.
    async fn wait(&mut self, mut next: Instant) -> Option<()> {
        loop {
            let link = self.link();
            let lost = async { Some(link.as_ref()?.lost().await) };
            tokio::select! {
                biased;
                Some(missed_ping) = lost => {
                    if missed_ping {
                        next = self.record(Attempt::default(), Err(self.missed_ping()))?;
                        continue;
                    }
                    self.commit(|vitals| vitals.route = None)?;
                }
                () = sleep_until(next) => return Some(()),
                hints = self.monitor.line.next_hints() => {
                    self.rejected |= hints.rejected;
                    if hints.throttled {
                        self.commit(|vitals| vitals.breaker.on_throttled(Instant::now(), &self.settings))?;
                    }
                    if !hints.suspect {
                        continue;
                    }
                }
            }
            let early = self.calm_until.max(Instant::now());
            if early < next {
                next = early;
                self.calm_until = early + self.settings.backoff_initial;
                self.commit(|vitals| vitals.schedule(next))?;
            }
        }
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

/// Takes over what an attempt learnt, and its link if that is still good.
fn adopt(vitals: &mut Vitals, attempt: Attempt) {
    if let Some(Identity { version, uid }) = attempt.identity {
        vitals.health.kubernetes_version = version.or(vitals.health.kubernetes_version.take());
        if uid.is_some() && uid != vitals.cluster_uid {
            vitals.incarnation += u64::from(vitals.cluster_uid.is_some());
            vitals.cluster_uid = uid;
        }
    }
    vitals.route.take_if(|route| route.link.is_lost());
    let Some(issued) = attempt.issued else { return };
    vitals.health.credentials_expire_at = issued.expires;
    if let Some(link) = attempt.link.filter(|link| !link.is_lost()) {
        let same = |route: &Arc<Route>| Arc::ptr_eq(&route.link, &link) && route.issued == issued;
        if !vitals.route.as_ref().is_some_and(same) {
            vitals.route = Some(Arc::new(Route {
                link,
                issued,
                incarnation: vitals.incarnation,
            }));
        }
    }
}
