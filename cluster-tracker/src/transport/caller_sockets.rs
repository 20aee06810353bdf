//! Opens the sockets of [`Callers`](super::callers::Callers), in the form that hyper's client takes.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::{
    client::legacy::connect::{Connected, Connection},
    rt::TokioIo,
};

use super::{connection_state::ConnectionState, tcp::Stream};
use crate::BoxError;

#[derive(Clone)]
pub struct SocketOpener {
    pub connection_state: Arc<ConnectionState>,
    pub offers_http2: bool,
}

pub struct Socket {
    stream: TokioIo<Stream>,
    is_http2: bool,
}

impl tower::Service<Uri> for SocketOpener {
    type Response = Socket;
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
            Ok(Socket {
                stream: TokioIo::new(dialled.stream),
                is_http2: dialled.http2,
            })
        })
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        if self.is_http2 {
            Connected::new().negotiated_h2()
        } else {
            Connected::new()
        }
    }
}

impl Read for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: ReadBufCursor,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl Write for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
