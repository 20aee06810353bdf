//! The proxy's error responses.
//!
//! Go shows its caller only the reason phrase, so that holds the whole message. A lost cluster
//! gives a 503 without `Retry-After`, because client-go would hold its worker for ten retries after
//! that header or after a plain close.

use std::sync::Arc;

use cluster_tracker::{Address, NetworkFailure};

use super::usage::CallResult;

/// The limits of a request, which a refusal names.
pub const MAX_HEAD_BYTES: usize = 8 << 10;
pub const MAX_HEADERS: usize = 64;
const MAX_PHRASE_BYTES: usize = 400;

pub const CONNECTED: &str = "HTTP/1.1 200 OK\r\n\r\n";
pub const PHRASE_PREFIX: &str = "clusterhub: ";
/// On the answer to a ping: the ID of the replica.
pub const REPLICA_HEADER: &str = "Clusterhub-Replica";
/// On a refusal that a sidecar must pass on, since dialling by itself would only hold its caller.
pub const CLUSTER_DOWN_HEADER: &str = "Clusterhub-Cluster-Down";

/// client-go repeats a request ten times if its error holds one of these.
const RETRIED_WORDS: [(&str, &str); 3] = [
    ("connection reset by peer", "reset by the other end"),
    ("use of closed network connection", "closed"),
    ("client connection lost", "lost"),
];

#[derive(Debug)]
pub enum Refusal {
    Malformed(&'static str),
    TooLarge,
    TooSlow,
    /// The caller has sent no request, and other callers are waiting.
    CrowdedOut,
    NotConnect,
    Unauthorized,
    NotAllowed(Address),
    /// A sidecar has asked for an address that it must dial by itself.
    LeftToSidecar(Address),
    /// A sidecar tells its caller why the hub gave no stream.
    FromHub(String),
    /// The destination is the hub itself.
    OwnAddress(Address),
    /// The hub's own `HTTPS_PROXY` leads back to it.
    Loop,
    Starting,
    NoRoute(String),
    /// This replica cannot reach the cluster by a fault of its own.
    OwnFault(Arc<str>),
    /// `whom` names a cluster, or all of them.
    Full {
        whom: Arc<str>,
        limit: usize,
    },
    Unreachable {
        whom: Arc<str>,
        outage: NetworkFailure,
        outcome: CallResult,
    },
}

impl Refusal {
    pub fn outcome(&self) -> CallResult {
        match self {
            Self::Malformed(_)
            | Self::TooLarge
            | Self::TooSlow
            | Self::CrowdedOut
            | Self::NotConnect => CallResult::Malformed,
            Self::Unauthorized => CallResult::Unauthorized,
            Self::NotAllowed(_) => CallResult::NotAllowed,
            Self::LeftToSidecar(_) => CallResult::LeftToSidecar,
            Self::FromHub(_) => CallResult::Refused,
            Self::OwnAddress(_) | Self::Loop => CallResult::Loop,
            Self::Starting => CallResult::Starting,
            Self::NoRoute(_) | Self::OwnFault(_) => CallResult::DialFailed,
            Self::Full { .. } => CallResult::Full,
            Self::Unreachable { outcome, .. } => *outcome,
        }
    }

    pub fn response(&self) -> String {
        let extra_header = match self {
            Self::Unauthorized => "Proxy-Authenticate: Basic realm=\"clusterhub\"\r\n",
            Self::NotConnect => "Allow: CONNECT\r\n",
            Self::Unreachable {
                outcome: CallResult::Refused | CallResult::Released,
                ..
            } => &format!("{CLUSTER_DOWN_HEADER}: true\r\n"),
            _ => "",
        };
        format!(
            "HTTP/1.1 {} {PHRASE_PREFIX}{}\r\n{extra_header}\
             Connection: close\r\nContent-Length: 0\r\n\r\n",
            self.status(),
            as_phrase(&self.message())
        )
    }

    fn status(&self) -> u16 {
        match self {
            Self::Malformed(_) => 400,
            Self::NotAllowed(_) | Self::LeftToSidecar(_) => 403,
            Self::NotConnect => 405,
            Self::Unauthorized => 407,
            Self::TooSlow | Self::CrowdedOut => 408,
            Self::TooLarge => 431,
            Self::Starting
            | Self::FromHub(_)
            | Self::NoRoute(_)
            | Self::OwnFault(_)
            | Self::Full { .. }
            | Self::Unreachable { .. } => 503,
            Self::OwnAddress(_) | Self::Loop => 508,
        }
    }

    pub fn message(&self) -> String {
        match self {
            Self::Malformed(problem) => (*problem).into(),
            Self::TooLarge => {
                format!("a request may have {MAX_HEAD_BYTES} bytes and {MAX_HEADERS} headers")
            }
            Self::TooSlow => "the request came too slowly".into(),
            Self::CrowdedOut => "the request came too slowly, while others waited".into(),
            Self::NotConnect => "only CONNECT is served; set HTTPS_PROXY, not HTTP_PROXY".into(),
            Self::Unauthorized => "the proxy's password is missing or wrong".into(),
            Self::NotAllowed(address) => format!(
                "{address} is no registered cluster; register it, or add it to NO_PROXY or \
                 --proxy-allow"
            ),
            Self::LeftToSidecar(address) => format!("{address} is no registered cluster"),
            Self::FromHub(message) => message.clone(),
            Self::OwnAddress(address) => format!("{address} is the hub itself"),
            Self::Loop => "the hub's own HTTPS_PROXY leads back to the hub; remove it".into(),
            Self::Starting => "this replica does not know every cluster's address yet".into(),
            Self::NoRoute(problem) => format!("the hub's own {problem}"),
            Self::OwnFault(whom) => format!("the hub cannot reach {whom}, by a fault of its own"),
            Self::Full { whom, limit } => {
                format!("{whom} has reached its limit of {limit} streams")
            }
            Self::Unreachable { whom, outage, .. } => format!("{whom} is unreachable: {outage}"),
        }
    }
}

/// Names and causes come from tenants and clusters, and must not end the line.
fn as_phrase(message: &str) -> String {
    let visible = |letter: char| {
        if letter.is_ascii_graphic() {
            letter
        } else {
            ' '
        }
    };
    let mut phrase: String = message
        .chars()
        .take(MAX_PHRASE_BYTES)
        .map(visible)
        .collect();
    for (retried, harmless) in RETRIED_WORDS {
        phrase = phrase.replace(retried, harmless);
    }
    phrase
}

#[cfg(test)]
mod tests {
    use cluster_tracker::Reason;

    use super::*;

    fn status_line(whom: &str, cause: &str) -> String {
        let refusal = Refusal::Unreachable {
            whom: whom.into(),
            outage: NetworkFailure::new(Reason::ConnectionLost, cause),
            outcome: CallResult::Refused,
        };
        let response = refusal.response();
        let (line, rest) = response.split_once("\r\n").unwrap();
        assert_eq!(
            rest,
            "Clusterhub-Cluster-Down: true\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
        );
        line.into()
    }

    #[test]
    fn a_name_cannot_add_a_header() {
        assert_eq!(
            status_line("a\r\nRetry-After: 9\u{1b}", "gone"),
            "HTTP/1.1 503 clusterhub: a  Retry-After: 9  is unreachable: ConnectionLost: gone"
        );
    }

    #[test]
    fn a_cause_cannot_make_client_go_try_again() {
        assert!(!status_line("a", "connection reset by peer").contains("reset by peer"));
    }
}
