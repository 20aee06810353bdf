//! The types that describe a cluster's health.

use std::time::Duration;

use jiff::Timestamp;
use strum::{Display, EnumString, IntoStaticStr};

use crate::clock;

/// A cluster's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr)]
#[strum(parse_err_ty = UnknownName, parse_err_fn = UnknownName::of)]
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
    /// The variant's name, as it is displayed and parsed.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether requests and work flow.
    pub fn is_available(self) -> bool {
        matches!(self, Self::Healthy | Self::Degraded)
    }
}

/// Why a cluster is in its [`State`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr)]
#[strum(parse_err_ty = UnknownName, parse_err_fn = UnknownName::of)]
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
    /// A needed kind cannot be listed, watched or decoded, or its list is too slow; or a watch floods.
    CacheFailed,
    /// The Secret with the credentials does not exist.
    SecretNotFound,
    /// The credentials cannot be read or obtained.
    InvalidCredentials,
    /// The tracker has no such cluster.
    NotRegistered,
    /// The cluster's agent has no tunnel open.
    AgentDisconnected,
    /// The fault is this process's own, such as a lack of file descriptors. Nothing is known of the
    /// cluster.
    HubFault,
}

/// One step on the way to a working cluster. They are listed in the order in which they are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr)]
#[strum(parse_err_ty = UnknownName, parse_err_fn = UnknownName::of)]
#[non_exhaustive]
pub enum Stage {
    /// Reading or obtaining the credentials.
    Config,
    /// Resolving the server's name.
    Dns,
    /// Reaching its port, through the proxy if there is one.
    Tcp,
    /// The TLS handshake.
    Tls,
    /// Having the credentials accepted.
    Auth,
    /// Asking the server whether it is ready.
    Readiness,
    /// Listing and watching.
    Caches,
}

impl Reason {
    /// The variant's name, as it is displayed and parsed.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether this reason means that nothing at all comes back from the server.
    pub fn is_network(self) -> bool {
        matches!(
            self,
            Self::DnsFailed
                | Self::ConnectionRefused
                | Self::ConnectTimeout
                | Self::ConnectFailed
                | Self::ProxyFailed
                | Self::ConnectionLost
                | Self::AgentDisconnected
        )
    }

    /// The stage at which this usually arises; none if it is no failure. [`Health::stage`] has the
    /// actual one.
    pub fn stage(self) -> Option<Stage> {
        match self {
            Self::Ready | Self::Pending | Self::Suspended | Self::NotRegistered => None,
            Self::SecretNotFound | Self::InvalidCredentials => Some(Stage::Config),
            Self::DnsFailed => Some(Stage::Dns),
            Self::ConnectionRefused
            | Self::ConnectTimeout
            | Self::ConnectFailed
            | Self::ProxyFailed
            | Self::ConnectionLost
            | Self::AgentDisconnected
            | Self::HubFault => Some(Stage::Tcp),
            Self::TlsFailed | Self::CertificateExpired => Some(Stage::Tls),
            Self::Unauthorized | Self::Forbidden => Some(Stage::Auth),
            Self::NotReady | Self::Throttled | Self::Timeout => Some(Stage::Readiness),
            Self::CacheFailed => Some(Stage::Caches),
        }
    }
}

/// The text is not the name of a [`State`], [`Reason`] or [`Stage`]. A later release may know it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a name that this release knows")]
#[non_exhaustive]
pub struct UnknownName;

impl UnknownName {
    fn of(_name: &str) -> Self {
        Self
    }
}

/// What is known of a cluster at one moment.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Health {
    /// The cluster's state.
    pub state: State,
    /// Why the cluster is in that state.
    pub reason: Reason,
    /// What happened and what to check.
    pub message: String,
    /// The stage that failed, if one did.
    pub stage: Option<Stage>,
    /// Whether the API server is known to answer. That may be so even if the cluster is `Invalid`.
    pub reachable: bool,
    /// When the cluster entered this state.
    pub since: Timestamp,
    /// The API server's URL.
    pub server: Option<String>,
    /// The API server's version, as of the last connect.
    pub kubernetes_version: Option<String>,
    /// The UID of `kube-system`, as it was last read. It differs between any two clusters, and
    /// changes before any request reaches another one.
    pub cluster_uid: Option<String>,
    /// When the client certificate or token expires, if that is known.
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
            stage: verdict.stage,
            reachable: false,
            since: clock::now(),
            server: None,
            kubernetes_version: None,
            cluster_uid: None,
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
        self.stage = verdict.stage;
    }
}

/// A past change of state or reason.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Transition {
    /// When the change happened.
    pub at: Timestamp,
    /// The state entered.
    pub state: State,
    /// Why the cluster entered that state.
    pub reason: Reason,
    /// What happened.
    pub message: String,
}

/// A cluster's state, and the reason for it.
pub(crate) struct Verdict {
    pub state: State,
    pub reason: Reason,
    pub message: String,
    pub stage: Option<Stage>,
}

impl Verdict {
    pub fn new(state: State, reason: Reason, message: &str) -> Self {
        Self {
            state,
            reason,
            message: message.into(),
            stage: reason.stage(),
        }
    }
}

/// Why credentials, a dial or a probe did not work.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Failure {
    pub reason: Reason,
    /// Starts with the stage, as in `TLS: `.
    pub message: String,
    pub stage: Option<Stage>,
    /// The time limit that ran out, if that is how it failed.
    pub waited: Option<Duration>,
    /// The server is about to shut down, and serves as usual until it does.
    pub draining: bool,
    pub weight: Weight,
}

/// What a failure does to the breaker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Weight {
    /// The breaker ignores the failure.
    Unobserved,
    /// The cluster is `Degraded`, and the failure is not counted.
    Tolerated,
    /// The failure counts towards the threshold.
    Counted,
    /// The failure opens the breaker at once.
    Conclusive,
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
            stage: reason.stage(),
            waited: None,
            draining: false,
            weight: Weight::Counted,
        }
    }

    pub fn timeout(reason: Reason, message: String, waited: Duration) -> Self {
        Self {
            waited: Some(waited),
            ..Self::new(reason, message)
        }
    }

    /// For a failure at another stage than is usual for its reason.
    pub fn at(self, stage: Stage) -> Self {
        Self {
            stage: Some(stage),
            ..self
        }
    }

    pub fn verdict(&self, state: State) -> Verdict {
        Verdict {
            stage: self.stage,
            ..Verdict::new(state, self.reason, &self.message)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reads_back_and_an_unknown_one_is_refused() {
        assert_eq!(State::Unreachable.to_string(), "Unreachable");
        assert_eq!("Unreachable".parse(), Ok(State::Unreachable));
        assert_eq!(Reason::DnsFailed.as_str().parse(), Ok(Reason::DnsFailed));
        assert_eq!("Sunspots".parse::<Reason>(), Err(UnknownName));
    }
}
