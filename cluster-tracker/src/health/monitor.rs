//! Holds one cluster's verdict, and tells the gate, the log and subscribers when it changes.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::breaker::Breaker;
use crate::{
    Access, ClusterId, Health, Reason, Registration, Settings, State, Transition, Unavailable,
    clock,
    id::Serial,
    shared::Shared,
    transport::{Gate, Resolver, Session, Transport},
    verdict::Verdict,
};

const TRANSITIONS_KEPT: usize = 20;

pub(crate) struct Monitor {
    pub transport: Arc<Transport>,
    /// Cancelled on removal, which ends every task and socket of the cluster.
    pub alive: CancellationToken,
    /// How many clusters the tracker had before this one.
    pub(super) position: usize,
    pub(super) resolver: Arc<Resolver>,
    pub(super) state: Mutex<MonitorState>,
}

pub(super) struct MonitorState {
    registration: Option<Registration>,
    /// Cancelled, under this lock, when the prober is replaced.
    prober: CancellationToken,
    pub breaker: Breaker,
    pub session: Option<Arc<Session>>,
    /// Cancelling this closes every connection, including those that drain after a GOAWAY.
    pub close_all: CancellationToken,
    /// Counts the times that the server may have become another cluster.
    pub incarnation: u64,
    pub health: Health,
    /// By informer.
    cache_troubles: BTreeMap<Serial, String>,
    transitions: VecDeque<Transition>,
}

/// What a new prober needs, and the token that stops it.
pub(super) struct Assignment {
    pub access: Access,
    pub is_anonymous: bool,
    pub settings: Arc<Settings>,
    pub replaced: CancellationToken,
}

impl MonitorState {
    pub fn schedule(&mut self, next: Instant) {
        let wait = next.saturating_duration_since(Instant::now());
        self.health.next_attempt = clock::now().checked_add(wait).ok();
    }

    fn verdict(&self) -> Verdict {
        let Some(registration) = &self.registration else {
            return Verdict::new(
                State::Invalid,
                Reason::NotRegistered,
                "the cluster was removed from the tracker",
            );
        };
        if registration.suspended {
            return Verdict::new(State::Suspended, Reason::Suspended, "paused on request");
        }
        match &registration.access {
            Err(failure) if failure.reason == Reason::Pending => failure.verdict(State::Connecting),
            Err(_) if registration.anonymous.is_some() && !self.breaker.is_closed() => {
                self.breaker.verdict(None)
            }
            Err(failure) => failure.verdict(State::Invalid),
            Ok(_) => {
                let first_trouble = self.cache_troubles.values().next();
                self.breaker.verdict(first_trouble.map(String::as_str))
            }
        }
    }

    fn is_reachable(&self) -> bool {
        let is_probed = self.registration.as_ref().and_then(Registration::probed);
        match self.health.state {
            State::Invalid => is_probed.is_some(),
            state => state.is_available(),
        }
    }

    fn record_transition(&mut self) {
        if self.transitions.len() == TRANSITIONS_KEPT {
            self.transitions.pop_front();
        }
        self.transitions.push_back(Transition {
            at: clock::now(),
            state: self.health.state,
            reason: self.health.reason,
            message: self.health.message.clone(),
        });
    }
}

impl Monitor {
    pub fn new(id: ClusterId, shared: Arc<Shared>, position: usize) -> Arc<Self> {
        let alive = CancellationToken::new();
        let breaker = Breaker::new(fastrand::u64(..));
        let health = Health::new(breaker.verdict(None));
        let transport = Arc::new(Transport::new(shared, unavailable(&id, &health)));
        let state = MonitorState {
            registration: None,
            prober: alive.child_token(),
            breaker,
            session: None,
            close_all: alive.child_token(),
            incarnation: 0,
            health,
            cache_troubles: BTreeMap::new(),
            transitions: VecDeque::new(),
        };
        Arc::new(Self {
            transport,
            alive,
            position,
            resolver: Arc::default(),
            state: Mutex::new(state),
        })
    }

    pub fn id(&self) -> &ClusterId {
        &self.transport.cluster
    }

    pub fn health(&self) -> Health {
        self.state.lock().health.clone()
    }

    pub fn transitions(&self) -> Vec<Transition> {
        self.state.lock().transitions.iter().cloned().collect()
    }

    /// Reads the registration; none once the cluster is removed.
    pub fn registration<T>(&self, read: impl FnOnce(&Registration) -> T) -> Option<T> {
        self.state.lock().registration.as_ref().map(read)
    }

    /// Applies a registration. If that needs a new prober, this stops the old one and returns the
    /// new one's assignment.
    pub(super) fn configure(&self, mut new: Registration) -> Option<Assignment> {
        new.settings = new.settings.bounded();
        self.update(|state| {
            let old = state.registration.take();
            let mut unchanged = false;
            if let Some(old) = old.as_ref().filter(|old| old.access == new.access) {
                // The old value holds the token that its exec plugin gave.
                new.access = old.access.clone();
                unchanged = old.suspended == new.suspended
                    && old.settings == new.settings
                    && old.anonymous == new.anonymous;
            }
            // An answer to a probe without credentials says nothing of one with them.
            let verdict_holds = old.is_some_and(|old| {
                let has_same_question = old.access.is_ok() == new.access.is_ok();
                old.probed().is_some()
                    && !old.suspended
                    && (has_same_question || state.breaker.is_open())
            });
            let assignment = if unchanged {
                None
            } else {
                self.restart(state, &new, verdict_holds)
            };
            state.registration = Some(new);
            assignment
        })
    }

    fn restart(
        &self,
        state: &mut MonitorState,
        new: &Registration,
        verdict_holds: bool,
    ) -> Option<Assignment> {
        state.prober.cancel();
        state.prober = self.alive.child_token();
        if *self.transport.settings() != new.settings {
            self.transport.set_settings(new.settings.clone());
        }
        let access = new.probed();
        let server = access.map(|access| access.server().to_owned());
        let moved = server.is_some() && server != state.health.server;
        if moved {
            state.incarnation += 1;
            state.health.server = server;
        }
        if moved || !verdict_holds {
            state.breaker = Breaker::new(fastrand::u64(..));
        }
        let fixed_credentials = access.and_then(|access| access.0.credentials.fixed());
        state.health.credentials_expire_at = fixed_credentials.and_then(|issued| issued.expires);
        state.health.next_attempt = None;
        if new.suspended {
            return None;
        }
        let access = access?.clone();
        state.session = state
            .session
            .take()
            .and_then(|old| carry_over(old, &access));
        Some(Assignment {
            access,
            is_anonymous: new.access.is_err(),
            settings: self.transport.settings(),
            replaced: state.prober.clone(),
        })
    }

    pub fn remove(&self) {
        self.update(|state| {
            state.registration = None;
            state.health.next_attempt = None;
            state.prober.cancel();
        });
        self.alive.cancel();
    }

    pub fn set_cache_trouble(&self, informer: Serial, trouble: Option<String>) {
        self.update(|state| match trouble {
            Some(trouble) => state.cache_troubles.insert(informer, trouble),
            None => state.cache_troubles.remove(&informer),
        });
    }

    /// Changes the state, then publishes whatever follows from that.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut MonitorState) -> T) -> T {
        let mut locked = self.state.lock();
        let state = &mut *locked;
        let before = state.health.clone();
        let result = change(state);
        state.health.set_verdict(state.verdict());
        state.health.consecutive_failures = state.breaker.failures;
        state.health.reachable = state.is_reachable();

        let mut entered = None;
        if state.health.state != before.state {
            state.health.since = clock::now();
            entered = Some(state.health.clone());
        }
        if state.health.state != before.state || state.health.reason != before.reason {
            state.record_transition();
        }
        self.set_gate(state);
        if !state.health.state.is_available() {
            if before.state.is_available() {
                state.close_all.cancel();
                state.close_all = self.alive.child_token();
            }
            state.session = None;
        }
        let has_news = is_news(&before, &state.health);
        // The log and the feed's callbacks can be slow, and every lookup needs the lock.
        drop(locked);
        if has_news {
            self.transport.shared.changes.announce(self.id());
        }
        if let Some(health) = entered {
            self.log(&health);
        }
        result
    }

    fn set_gate(&self, state: &MonitorState) {
        let wanted = if state.health.state.is_available() {
            state
                .session
                .clone()
                .map_or(Gate::Reconnecting, Gate::Passing)
        } else {
            Gate::Refusing(unavailable(self.id(), &state.health))
        };
        self.transport.gate.send_if_modified(|gate| {
            let wake_waiters = !gate.acts_like(&wanted);
            *gate = wanted;
            wake_waiters
        });
    }

    fn log(&self, health: &Health) {
        let cluster = self.id();
        let Health {
            state,
            reason,
            message,
            ..
        } = health;
        match state {
            _ if *reason == Reason::NotRegistered => tracing::info!(%cluster, "cluster removed"),
            State::Degraded | State::Unreachable | State::Invalid => {
                tracing::warn!(
                    %cluster,
                    %state,
                    %reason,
                    detail = message,
                    "cluster state changed",
                );
            }
            _ => tracing::info!(%cluster, %state, %reason, "cluster state changed"),
        }
    }
}

/// A new token goes onto the old connection. Other new credentials, or a new endpoint, make
/// requests wait for the prober's new one.
fn carry_over(old: Arc<Session>, access: &Access) -> Option<Arc<Session>> {
    let issued = access.0.credentials.fixed()?;
    if !old
        .connection
        .serves(&access.0.endpoint, issued.certificate.as_ref())
    {
        return None;
    }
    if old.issued == *issued {
        return Some(old);
    }
    Some(Session::new(
        old.connection.clone(),
        issued.clone(),
        old.incarnation,
    ))
}

/// Whether subscribers hear of a change. The other fields move with every probe.
fn is_news(old: &Health, new: &Health) -> bool {
    old.state != new.state
        || old.reason != new.reason
        || old.message != new.message
        || old.reachable != new.reachable
        || old.server != new.server
        || old.kubernetes_version != new.kubernetes_version
        || old.cluster_uid != new.cluster_uid
        || old.credentials_expire_at != new.credentials_expire_at
}

fn unavailable(id: &ClusterId, health: &Health) -> Unavailable {
    Unavailable {
        cluster: id.clone(),
        state: health.state,
        reason: health.reason,
        message: health.message.clone(),
        next_attempt: health.next_attempt,
    }
}
