//! Opens the sockets of [`Callers`](super::callers::Callers), in the form that hyper's client takes.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use http::Uri;

use super::{HyperSocket, connection_state::ConnectionState};
use crate::BoxError;

#[derive(Clone)]
pub struct SocketOpener {
    pub connection_state: Arc<ConnectionState>,
    pub offers_http2: bool,
}

impl tower::Service<Uri> for SocketOpener {
    type Response = HyperSocket;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let opener = self.clone();
        Box::pin(async move {
            let dialled = opener
                .connection_state
                .dialer
                .dial(opener.offers_http2)
                .await;
            let dialled = dialled.map_err(|failure| failure.message)?;
            Ok(HyperSocket::new(dialled.stream, dialled.http2))
        })
    }
}
