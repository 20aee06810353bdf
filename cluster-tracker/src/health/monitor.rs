//! Holds one cluster's verdict, and tells the gate, the log and subscribers when it changes.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Failure, Health, Reason, State, Transition, breaker::Breaker, driver::Driver};
use crate::{
    Access, ClusterId, Registration, Unavailable,
    tracker::Shared,
    transport::{Gate, Line, Resolver, Route},
};

const TRANSITIONS_KEPT: usize = 20;

pub(crate) struct Monitor {
    pub id: ClusterId,
    pub line: Arc<Line>,
    /// Cancelled on removal, which ends every task and socket of the cluster.
    pub alive: CancellationToken,
    pub(super) resolver: Arc<Resolver>,
    pub(super) vitals: Mutex<Vitals>,
}

pub(super) struct Vitals {
    registration: Option<Registration>,
    /// Cancelled, under this lock, when the driver is replaced.
    driver: CancellationToken,
    pub breaker: Breaker,
    pub route: Option<Arc<Route>>,
    /// Parent of every link. Replaced to close them all, also those that drain after a GOAWAY.
    pub session: CancellationToken,
    pub cluster_uid: Option<String>,
    pub incarnation: u64,
    pub health: Health,
    /// By watch.
    cache_troubles: BTreeMap<u64, String>,
    transitions: VecDeque<Transition>,
}

impl Vitals {
    fn access(&self) -> Option<&Access> {
        self.registration.as_ref()?.access.as_ref().ok()
    }

    pub fn schedule(&mut self, next: Instant) {
        self.health.next_attempt = Timestamp::now()
            .checked_add(next.saturating_duration_since(Instant::now()))
            .ok();
    }

    fn verdict(&self) -> (State, Reason, &str) {
        match &self.registration {
            None => (
                State::Invalid,
                Reason::NotRegistered,
                "the cluster was removed from the tracker",
            ),
            Some(registration) if registration.suspended => {
                (State::Suspended, Reason::Suspended, "paused on request")
            }
            Some(Registration {
                access:
                    Err(Failure {
                        reason: Reason::Pending,
                        message,
                        ..
                    }),
                ..
            }) => (State::Connecting, Reason::Pending, message),
            Some(Registration {
                access: Err(failure),
                ..
            }) => (State::Invalid, failure.reason, &failure.message),
            Some(_) => self
                .breaker
                .verdict(self.cache_troubles.values().next().map(String::as_str)),
        }
    }
}

impl Monitor {
    pub fn new(id: ClusterId, shared: Arc<Shared>, place: usize) -> Arc<Self> {
        let alive = CancellationToken::new();
        let breaker = Breaker::new(fastrand::u64(..));
        let (state, reason, message) = breaker.verdict(None);
        let health = Health {
            state,
            reason,
            message: message.into(),
            since: Timestamp::now(),
            server: None,
            kubernetes_version: None,
            credentials_expire_at: None,
            last_success: None,
            round_trip: None,
            consecutive_failures: 0,
            next_attempt: None,
        };
        let line = Arc::new(Line::new(shared, place, unavailable(&id, &health)));
        let vitals = Vitals {
            registration: None,
            driver: alive.child_token(),
            breaker,
            route: None,
            session: alive.child_token(),
            cluster_uid: None,
            incarnation: 0,
            health,
            cache_troubles: BTreeMap::new(),
            transitions: VecDeque::new(),
        };
        Arc::new(Self {
            id,
            line,
            alive,
            resolver: Arc::default(),
            vitals: Mutex::new(vitals),
        })
    }

    pub fn health(&self) -> Health {
        self.vitals.lock().health.clone()
    }

    pub fn transitions(&self) -> Vec<Transition> {
        self.vitals.lock().transitions.iter().cloned().collect()
    }

    pub fn registration<T>(&self, read: impl FnOnce(&Registration) -> T) -> Option<T> {
        self.vitals.lock().registration.as_ref().map(read)
    }

    /// Applies a registration before returning, and starts a driver that tries it at once.
    pub fn configure(self: &Arc<Self>, mut new: Registration) {
        new.settings = new.settings.bounded();
        self.update(|vitals| {
            let old = vitals.registration.take();
            if let Some(old) = old.as_ref().filter(|old| old.access == new.access) {
                // The old value holds the token that its exec plugin gave.
                new.access = old.access.clone();
            }
            let same = |old: &Registration| {
                (&old.access, old.suspended, &old.settings)
                    == (&new.access, new.suspended, &new.settings)
            };
            let unchanged = old.as_ref().is_some_and(same);
            vitals.registration = Some(new);
            if !unchanged {
                self.restart(vitals, old);
            }
        });
    }

    fn restart(self: &Arc<Self>, vitals: &mut Vitals, old: Option<Registration>) {
        let Some(new) = vitals.registration.clone() else {
            return;
        };
        std::mem::replace(&mut vitals.driver, self.alive.child_token()).cancel();
        if *self.line.settings() != new.settings {
            self.line.set_settings(new.settings.clone());
        }
        let access = vitals.access().cloned();
        let server = access.as_ref().map(|access| access.server().to_owned());
        let moved = server.is_some() && server != vitals.health.server;
        if moved {
            vitals.incarnation += 1;
            vitals.health.server = server;
        }
        if moved || !old.is_some_and(|old| old.access.is_ok() && !old.suspended) {
            vitals.breaker = Breaker::new(fastrand::u64(..));
        }
        vitals.health.next_attempt = None;
        let fixed = access
            .as_ref()
            .and_then(|access| access.0.credentials.fixed().cloned());
        vitals.health.credentials_expire_at = fixed.as_ref().and_then(|issued| issued.expires);
        let Some(access) = access.filter(|_| !new.suspended) else {
            return;
        };
        // A new token goes onto the old connection. Anything else makes requests wait for the driver's new one.
        vitals.route = vitals.route.take().zip(fixed).and_then(|(route, issued)| {
            let suits = route.link.suits(
                &access.0.endpoint,
                issued.certificate.as_ref(),
                &new.settings,
            );
            let renewed = || {
                Arc::new(Route {
                    link: route.link.clone(),
                    issued: issued.clone(),
                    ..*route
                })
            };
            suits.then(|| {
                if route.issued == issued {
                    route.clone()
                } else {
                    renewed()
                }
            })
        });
        let driver = Driver::new(self.clone(), access, vitals.driver.clone());
        tokio::spawn(
            vitals
                .driver
                .clone()
                .run_until_cancelled_owned(Box::pin(driver.run())),
        );
    }

    pub fn remove(&self) {
        self.update(|vitals| {
            vitals.registration = None;
            vitals.health.next_attempt = None;
            vitals.driver.cancel();
        });
        self.alive.cancel();
    }

    pub fn set_cache_trouble(&self, watch: u64, trouble: Option<String>) {
        self.update(|vitals| match trouble {
            Some(trouble) => vitals.cache_troubles.insert(watch, trouble),
            None => vitals.cache_troubles.remove(&watch),
        });
    }

    /// Changes the vitals, then publishes whatever follows from that.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Vitals) -> T) -> T {
        let vitals = &mut *self.vitals.lock();
        let before = vitals.health.clone();
        let result = change(vitals);
        let (state, reason, message) = vitals.verdict();
        let message = message.to_owned();
        let health = &mut vitals.health;
        health.state = state;
        health.reason = reason;
        health.message = message;
        health.consecutive_failures = vitals.breaker.failures;
        if state != before.state {
            health.since = Timestamp::now();
            self.log(health);
        }
        if (state, reason) != (before.state, before.reason) {
            if vitals.transitions.len() == TRANSITIONS_KEPT {
                vitals.transitions.pop_front();
            }
            let transition = Transition {
                at: Timestamp::now(),
                state,
                reason,
                message: health.message.clone(),
            };
            vitals.transitions.push_back(transition);
        }
        self.set_gate(vitals);
        if before.state.is_available() && !state.is_available() {
            std::mem::replace(&mut vitals.session, self.alive.child_token()).cancel();
        }
        if !state.is_available() {
            vitals.route = None;
        }
        if news(&vitals.health) != news(&before) {
            self.line.shared.subscribers.announce(&self.id);
        }
        result
    }

    fn set_gate(&self, vitals: &Vitals) {
        let wanted = match &vitals.route {
            _ if !vitals.health.state.is_available() => {
                Gate::Closed(unavailable(&self.id, &vitals.health))
            }
            Some(route) => Gate::Open(route.clone()),
            None => Gate::Redialling,
        };
        self.line
            .gate
            .send_if_modified(|gate| match (std::mem::replace(gate, wanted), &*gate) {
                (Gate::Closed(_), Gate::Closed(_)) | (Gate::Redialling, Gate::Redialling) => false,
                (Gate::Open(old), Gate::Open(new)) => !Arc::ptr_eq(&old, new),
                _ => true,
            });
    }

    fn log(
        &self,
        Health {
            state,
            reason,
            message,
            ..
        }: &Health,
    ) {
        let cluster = &self.id;
        match state {
            _ if *reason == Reason::NotRegistered => tracing::info!(%cluster, "cluster removed"),
            State::Degraded | State::Unreachable | State::Invalid => {
                tracing::warn!(%cluster, %state, %reason, detail = message, "cluster state changed");
            }
            _ => tracing::info!(%cluster, %state, %reason, "cluster state changed"),
        }
    }
}

/// The part of the health that subscribers hear about; the rest moves with every probe.
fn news(health: &Health) -> impl PartialEq + '_ {
    let Health {
        state,
        reason,
        message,
        server,
        kubernetes_version,
        credentials_expire_at,
        ..
    } = health;
    (
        state,
        reason,
        message,
        server,
        kubernetes_version,
        credentials_expire_at,
    )
}

fn unavailable(id: &ClusterId, health: &Health) -> Unavailable {
    let Health {
        state,
        reason,
        next_attempt,
        ..
    } = *health;
    Unavailable {
        cluster: id.clone(),
        state,
        reason,
        message: health.message.clone(),
        next_attempt,
    }
}
