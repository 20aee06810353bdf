//! A link's options and errors.

use std::collections::BTreeSet;

use crate::{ClusterId, Reason, Settings, id::printable, verdict::Failure};

/// What is known of the clusters that a [`Link`](super::Link) leads to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LinkOptions {
    /// The settings of each cluster. For each timing the longest applies; with none, the default.
    pub settings: Vec<Settings>,
    /// The names that TLS asks for there; with none, the host's. An answer for any of them counts.
    /// A link with more than eight is not checked.
    pub server_names: BTreeSet<String>,
    /// The clusters' names in the tracker. A check pings a connection that the tracker has anyway,
    /// and the tracker probes at once when a lost link returns.
    pub clusters: Vec<ClusterId>,
    /// If false, the link sends nothing of its own, and is never lost.
    pub checked: bool,
}

impl Default for LinkOptions {
    fn default() -> Self {
        Self {
            settings: Vec::new(),
            server_names: BTreeSet::new(),
            clusters: Vec::new(),
            checked: true,
        }
    }
}

/// Why nothing comes back from an address.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{reason}: {message}")]
#[non_exhaustive]
pub struct NetworkFailure {
    /// The kind of failure.
    pub reason: Reason,
    /// What happened and what to check.
    pub message: String,
}

impl NetworkFailure {
    /// For [`Link::assume_lost`](super::Link::assume_lost).
    pub fn new(reason: Reason, message: &str) -> Self {
        Self {
            reason,
            message: printable(message),
        }
    }

    pub(super) fn of(failure: Failure) -> Self {
        Self {
            reason: failure.reason,
            message: failure.message,
        }
    }
}

/// Why a link gave no stream.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum LinkError {
    /// The link is lost, so nothing was dialled.
    #[error(transparent)]
    Refused(NetworkFailure),
    /// The link was found to be lost while the dial hung.
    #[error(transparent)]
    Released(NetworkFailure),
    /// This one dial failed.
    #[error(transparent)]
    Failed(NetworkFailure),
}

impl LinkError {
    /// The cause, whichever kind of error it is.
    pub fn outage(&self) -> &NetworkFailure {
        match self {
            Self::Refused(outage) | Self::Released(outage) | Self::Failed(outage) => outage,
        }
    }
}
