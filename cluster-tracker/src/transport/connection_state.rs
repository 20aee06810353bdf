//! What the sockets of one connection share: how to dial another, and when they all end.

use std::sync::OnceLock;

use tokio_util::sync::CancellationToken;

use super::dial::EndpointDialer;
use crate::{Error, Reason, verdict::Failure};

pub(super) struct ConnectionState {
    pub dialer: EndpointDialer,
    /// Cancelling this closes every socket.
    pub closed: CancellationToken,
    lost: CancellationToken,
    loss: OnceLock<Disconnect>,
}

/// Why a connection takes no more requests.
#[derive(Clone)]
pub(crate) enum Disconnect {
    /// The server closed the connection, which alone says nothing about the cluster.
    Closed,
    /// A ping went unanswered, or the socket that should replace the last one could not be opened.
    Failed(Box<Failure>),
}

/// Why a request got no response on a connection.
pub(crate) enum SendError {
    /// No socket could be opened, so the request was not sent.
    NoSocket(Failure),
    /// The server did not process the request, so it is safe to repeat whatever its method.
    NotTaken(Error),
    Failed(Error),
}

impl ConnectionState {
    pub fn new(dialer: EndpointDialer, close_all: &CancellationToken) -> Self {
        let closed = close_all.child_token();
        Self {
            dialer,
            lost: closed.child_token(),
            closed,
            loss: OnceLock::new(),
        }
    }

    /// Runs a socket's task until the connection is closed.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = Box::pin(task);
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(task));
    }

    /// Stops new requests. Responses that are under way may still finish.
    pub fn lose(&self, loss: Disconnect) {
        self.loss.get_or_init(|| loss);
        self.lost.cancel();
    }

    pub fn is_lost(&self) -> bool {
        self.lost.is_cancelled()
    }

    pub async fn lost(&self) -> Disconnect {
        self.lost.cancelled().await;
        self.loss.get().cloned().unwrap_or(Disconnect::Closed)
    }
}

pub(super) fn handshake_failure(error: &(dyn std::error::Error + 'static)) -> Failure {
    Failure::new(Reason::ConnectionLost, Error::connection(error).to_string())
}
