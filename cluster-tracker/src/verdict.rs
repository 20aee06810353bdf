//! The words in which a cluster's health is stated.

use std::{fmt, time::Duration};

use jiff::Timestamp;

/// Where a cluster stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// No verdict yet.
    Connecting,
    /// The probe passes.
    Healthy,
    /// Failures below the threshold, throttled, or a needed kind cannot be watched.
    Degraded,
    /// The breaker is open; one trial probe follows each growing delay.
    Unreachable,
    /// Paused on request; there is no connection.
    Suspended,
    /// The registration cannot be used, and must change.
    Invalid,
}

impl State {
    /// Whether requests and work flow.
    pub fn is_available(self) -> bool {
        matches!(self, Self::Healthy | Self::Degraded)
    }
}

/// Why a cluster is in its [`State`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The probe passes.
    Ready,
    /// The first probe has not finished.
    Pending,
    /// Paused on request.
    Suspended,
    /// The host name does not resolve.
    DnsFailed,
    /// Nothing listens on the port.
    ConnectionRefused,
    /// TCP or TLS got no answer.
    ConnectTimeout,
    /// TCP failed in another way, such as for want of a route.
    ConnectFailed,
    /// The proxy cannot be reached, or refused the tunnel.
    ProxyFailed,
    /// The TLS handshake failed.
    TlsFailed,
    /// The server's or the client's certificate has expired.
    CertificateExpired,
    /// The server rejects the credentials.
    Unauthorized,
    /// The credentials may read neither `/readyz` nor `/version`.
    Forbidden,
    /// The server says that it is not ready.
    NotReady,
    /// The server answers 429.
    Throttled,
    /// The connection is up, but the probe got no answer.
    Timeout,
    /// The connection broke or went silent.
    ConnectionLost,
    /// A needed kind cannot be listed, watched or decoded.
    CacheFailed,
    /// The Secret with the credentials does not exist.
    SecretNotFound,
    /// The credentials cannot be read or obtained.
    InvalidCredentials,
    /// The tracker has no such cluster.
    NotRegistered,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What is known of a cluster at one moment.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Health {
    /// Where it stands.
    pub state: State,
    /// Why.
    pub reason: Reason,
    /// What happened and what to check.
    pub message: String,
    /// When it entered this state.
    pub since: Timestamp,
    /// The API server's URL.
    pub server: Option<String>,
    /// The API server's version, as of the last connect.
    pub kubernetes_version: Option<String>,
    /// When the client certificate or token expires, if it says.
    pub credentials_expire_at: Option<Timestamp>,
    /// When a probe last passed.
    pub last_success: Option<Timestamp>,
    /// How long that probe took.
    pub round_trip: Option<Duration>,
    /// Failed probes and missed pings since then.
    pub consecutive_failures: u32,
    /// When the next probe is due.
    pub next_attempt: Option<Timestamp>,
}

impl Health {
    pub(crate) fn new(verdict: Verdict) -> Self {
        Self {
            state: verdict.state,
            reason: verdict.reason,
            message: verdict.message,
            since: Timestamp::now(),
            server: None,
            kubernetes_version: None,
            credentials_expire_at: None,
            last_success: None,
            round_trip: None,
            consecutive_failures: 0,
            next_attempt: None,
        }
    }

    pub(crate) fn set_verdict(&mut self, verdict: Verdict) {
        self.state = verdict.state;
        self.reason = verdict.reason;
        self.message = verdict.message;
    }
}

/// A past change of state or reason.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Transition {
    /// When.
    pub at: Timestamp,
    /// The state entered.
    pub state: State,
    /// Why.
    pub reason: Reason,
    /// What happened.
    pub message: String,
}

/// Where a cluster stands, and why.
pub(crate) struct Verdict {
    pub state: State,
    pub reason: Reason,
    pub message: String,
}

impl Verdict {
    pub fn new(state: State, reason: Reason, message: &str) -> Self {
        Self {
            state,
            reason,
            message: message.into(),
        }
    }
}

/// Why credentials, a dial or a probe did not work.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Failure {
    pub reason: Reason,
    pub message: String,
    /// The time limit that ran out, if that is how it failed.
    pub waited: Option<Duration>,
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
            waited: None,
        }
    }

    pub fn verdict(&self, state: State) -> Verdict {
        Verdict::new(state, self.reason, &self.message)
    }

    pub fn timeout(reason: Reason, message: String, waited: Duration) -> Self {
        Self {
            reason,
            message,
            waited: Some(waited),
        }
    }
}
