//! Gets a byte stream to a server by other means than TCP.

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    Reason,
    id::printable,
    verdict::{Failure, Weight},
};

/// Whatever reads and writes bytes, as a socket does.
pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for T {}

/// Opens streams to one API server in place of DNS and TCP, as the tunnel of an agent does. TLS,
/// probes, limits and caches work on its streams as they do on sockets.
///
/// Give it to [`Access::through`](crate::Access::through) or
/// [`Route::through`](crate::Route::through).
pub trait Connector: Send + Sync + 'static {
    /// Opens one stream. The future is dropped after
    /// [`connect_timeout`](crate::Settings::connect_timeout).
    fn open(&self) -> BoxFuture<'_, Result<Box<dyn ByteStream>, ConnectorError>>;
}

/// Why a [`Connector`] gave no stream. The constructor decides what that does to the cluster's state.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", .0.message)]
pub struct ConnectorError(pub(crate) Failure);

impl ConnectorError {
    /// Nothing is known of the cluster for now. The cluster keeps its state, and the tracker dials
    /// again soon.
    pub fn unobserved(reason: Reason, message: &str) -> Self {
        Self::new(reason, message, Weight::Unobserved)
    }

    /// The cluster is expected back shortly. It is `Degraded`, however often this is repeated.
    pub fn interrupted(reason: Reason, message: &str) -> Self {
        Self::new(reason, message, Weight::Tolerated)
    }

    /// Counts like any failed dial.
    pub fn failed(reason: Reason, message: &str) -> Self {
        Self::new(reason, message, Weight::Counted)
    }

    /// The cluster is `Unreachable`, with no second attempt.
    pub fn lost(reason: Reason, message: &str) -> Self {
        Self::new(reason, message, Weight::Conclusive)
    }

    /// The kind of failure.
    pub fn reason(&self) -> Reason {
        self.0.reason
    }

    fn new(reason: Reason, message: &str, weight: Weight) -> Self {
        Self(Failure {
            weight,
            ..Failure::new(reason, printable(message))
        })
    }
}
