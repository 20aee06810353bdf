//! A link's options and errors.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::BoxFuture;
use jiff::Timestamp;

use crate::{Access, ClusterId, Reason, Settings, id::printable, verdict::Failure};

/// What is known of the clusters that a [`Link`](super::Link) leads to.
#[derive(Clone, derive_more::Debug)]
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
    /// The API servers at the address. Callers are released if every one of them holds requests.
    /// With none, or with more than eight, that is not checked.
    pub backends: Vec<Backend>,
    /// The program that uses the link.
    #[debug(skip)]
    pub owner: Option<Arc<dyn LinkOwner>>,
}

/// One API server at a link's address. A front may serve several, by name or by path.
#[derive(Clone, Debug, PartialEq)]
pub struct Backend {
    /// The name that TLS asks for.
    pub server_name: String,
    /// What comes before `/api` in each request's path.
    pub path: String,
    /// What is known of it.
    pub kind: BackendKind,
}

/// What is known of a [`Backend`].
#[derive(Clone, Debug, PartialEq)]
pub enum BackendKind {
    /// The link reads with this cluster's credentials, where it can get them.
    Registered(ClusterId),
    /// An API server for which there are no credentials.
    Kubernetes,
    /// Any server. It is checked only once it has answered as an API server does.
    Unknown,
}

/// What a link needs of the program that uses it, and what it tells that program.
pub trait LinkOwner: Send + Sync {
    /// The credentials of a cluster that the link's tracker does not have.
    fn access_of<'a>(&'a self, cluster: &'a ClusterId) -> BoxFuture<'a, Option<Access>>;

    /// The link gives streams to this cluster again, after refusing them from `since` until now.
    fn note_return(&self, cluster: &ClusterId, since: Timestamp);
}

impl Default for LinkOptions {
    fn default() -> Self {
        Self {
            settings: Vec::new(),
            server_names: BTreeSet::new(),
            clusters: Vec::new(),
            checked: true,
            backends: Vec::new(),
            owner: None,
        }
    }
}

/// Why no answer comes back from an address.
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
