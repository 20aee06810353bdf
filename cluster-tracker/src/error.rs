//! Why a request failed, or why a cluster takes none.

use std::{error::Error as StdError, iter::successors, time::Duration};

use jiff::Timestamp;
use kube::core::Status;

use crate::{ClusterId, Reason, State, id::printable};

/// Any error that can cross tasks.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// The cluster takes no requests now.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("cluster {cluster} is {state} ({reason}): {message}")]
#[non_exhaustive]
pub struct Unavailable {
    /// Which cluster.
    pub cluster: ClusterId,
    /// The cluster's state.
    pub state: State,
    /// Why the cluster is in that state.
    pub reason: Reason,
    /// What happened and what to check.
    pub message: String,
    /// When the cluster is probed next; none if a person must act first.
    pub next_attempt: Option<Timestamp>,
}

impl Unavailable {
    /// Finds this error among the causes of another, such as a [`kube::Error`].
    ///
    /// ```
    /// # use cluster_tracker::{Unavailable, kube};
    /// fn worth_logging(error: &kube::Error) -> bool {
    ///     Unavailable::find(error).is_none()
    /// }
    /// ```
    pub fn find<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a Self> {
        causes(error).find_map(|cause| match cause.downcast_ref() {
            Some(Error::Unavailable(unavailable)) => Some(unavailable),
            _ => cause.downcast_ref(),
        })
    }

    pub(crate) fn not_registered(cluster: ClusterId) -> Self {
        let message = "the tracker has no such cluster".into();
        Self {
            cluster,
            state: State::Invalid,
            reason: Reason::NotRegistered,
            message,
            next_attempt: None,
        }
    }
}

/// Why a request failed. Inside a [`kube::Error`] it is the cause of the `Service` variant.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The breaker refused or cancelled the request.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// Too many requests already wait for this cluster. Nothing was sent.
    #[error("too many requests already wait for this cluster")]
    Overloaded,
    /// The [write fence](crate::TrackerOptions::write_fence) said no. Nothing was sent.
    #[error("this process may not write at the moment")]
    Fenced,
    /// The deadline passed. A write may still have been applied.
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    /// The connection failed. A write may still have been applied.
    #[error("connection failed: {cause}")]
    Connection {
        /// What the network or the server did.
        cause: String,
    },
    /// A size limit in the [`Settings`](crate::Settings) was passed.
    #[error("{what} is larger than the limit of {limit} bytes")]
    TooLarge {
        /// Such as `an object`.
        what: &'static str,
        /// In bytes.
        limit: usize,
    },
    /// The API server answered with an error.
    #[error("HTTP {}: {}", .0.code, .0.message)]
    Api(Box<Status>),
    /// The request could not be built. Nothing was sent.
    #[error("invalid request: {0}")]
    InvalidRequest(#[from] http::Error),
    /// JSON does not have the form that was expected. serde's own message is left out, since it
    /// quotes the value, which may be secret.
    #[error("unexpected JSON at line {line} column {column}")]
    UnexpectedJson {
        /// Counted from 1.
        line: usize,
        /// Counted from 1.
        column: usize,
    },
    /// The answer is not one that an API server gives.
    #[error("{0}")]
    InvalidResponse(&'static str),
    /// The cluster's caches may take no more of the
    /// [budget](crate::TrackerOptions::cache_budget), which has this many bytes.
    #[error(
        "this cluster's caches need more than their share of the {} MiB for all clusters; look \
         for very many or very large objects, or raise the memory limit",
        .0 >> 20
    )]
    OverBudget(usize),
}

impl Error {
    /// The HTTP status, if the API server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Api(status) => Some(status.code),
            _ => None,
        }
    }

    /// Whether the same request may succeed later, with nothing changed by the caller. A write that
    /// failed so may still have been applied.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unavailable(unavailable) => unavailable.reason != Reason::NotRegistered,
            Self::Overloaded | Self::Fenced | Self::Timeout(_) | Self::Connection { .. } => true,
            Self::Api(status) => matches!(status.code, 408 | 429 | 500 | 502..=504),
            Self::TooLarge { .. }
            | Self::OverBudget(_)
            | Self::InvalidRequest(_)
            | Self::UnexpectedJson { .. }
            | Self::InvalidResponse(_) => false,
        }
    }

    pub(crate) fn connection(error: &(dyn StdError + 'static)) -> Self {
        Self::Connection {
            cause: root_cause(error),
        }
    }

    pub(crate) fn api(code: u16, body: &[u8]) -> Self {
        let mut status: Status = serde_json::from_slice(body).unwrap_or_default();
        status.code = code;
        status.message = printable(&status.message);
        if status.message.is_empty() {
            let known = http::StatusCode::from_u16(code)
                .ok()
                .and_then(|code| code.canonical_reason());
            status.message = known.unwrap_or("unknown status").into();
        }
        Self::Api(status.boxed())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::UnexpectedJson {
            line: error.line(),
            column: error.column(),
        }
    }
}

pub(crate) fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    successors(Some(error), |error| {
        match error.downcast_ref::<std::io::Error>() {
            // `io::Error::source` skips the error that it wraps.
            Some(io) => io.get_ref().map(|inner| inner as _),
            None => (*error).source(),
        }
    })
}

pub(crate) fn root_cause(error: &(dyn StdError + 'static)) -> String {
    printable(&causes(error).last().unwrap_or(error).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_may_pass_by_itself_is_transient() {
        let transient = |code: u16| Error::api(code, b"").is_transient();
        assert_eq!([429, 500, 503, 504].map(transient), [true; 4]);
        assert_eq!([403, 404, 409, 422, 501].map(transient), [false; 5]);
        assert!(Error::Timeout(Duration::ZERO).is_transient());
        let removed = Unavailable::not_registered(ClusterId::new("a", "b"));
        assert!(!Error::from(removed).is_transient());
    }
}
