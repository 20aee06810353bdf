//! The HTTP/1.1 sockets of one connection: for a server without HTTP/2, and for upgrades.
//!
//! HTTP/1.1 has no pings, and needs a socket for each watch. The probe keeps a socket of its own,
//! and when that goes silent or breaks, all sockets are replaced. TCP keepalive finds a single dead
//! one within 13 s. One that a middlebox keeps acknowledging is replaced when its watch is overdue.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Request, Response, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::{
    body::Body,
    connection_state::{ConnectionState, Disconnect, SendError, handshake_failure},
    deadline::{Deadline, SentOn},
    dial::Dialled,
    last_activity::LastActivity,
    request_kind::Purpose,
    tcp::Stream,
};
use crate::{Error, verdict::Failure};

pub(super) struct Socket {
    sender: SendRequest<Full<Bytes>>,
    last_activity: LastActivity,
}

pub(super) struct Sockets {
    connection_state: Arc<ConnectionState>,
    /// Only for probes. This socket is as old as any watch's, so it goes silent when they do. If it
    /// closes unexpectedly the connection is lost, since the next socket may lead to another
    /// server.
    probe_socket: Mutex<Option<Socket>>,
    pool: Mutex<Vec<Socket>>,
}

impl Sockets {
    pub fn new(connection_state: Arc<ConnectionState>) -> Arc<Self> {
        Arc::new(Self {
            connection_state,
            probe_socket: Mutex::default(),
            pool: Mutex::default(),
        })
    }

    pub async fn set_probe_socket(self: &Arc<Self>, dialled: Dialled) -> Result<(), Failure> {
        let socket = self.start(dialled).await?;
        *self.probe_socket.lock() = Some(socket);
        Ok(())
    }

    pub fn has_lost_canary(&self) -> bool {
        let probe_socket = self.probe_socket.lock();
        probe_socket
            .as_ref()
            .is_some_and(|one| one.sender.is_closed())
    }

    /// An idle socket, else a new one.
    pub async fn reserve(
        self: &Arc<Self>,
        purpose: Purpose,
        deadline: &Deadline,
    ) -> Result<Socket, Failure> {
        let idle = match purpose {
            Purpose::Probe => self.probe_socket.lock().take(),
            Purpose::Work => take_idle(&mut self.pool.lock()),
        };
        if let Some(mut socket) = idle
            && socket.sender.ready().await.is_ok()
        {
            return Ok(socket);
        }
        let dialer = &self.connection_state.dialer;
        deadline.allow_for(dialer.settings.connect_timeout);
        let dialled = Box::pin(dialer.dial(false)).await?;
        self.start(dialled).await
    }

    async fn start(self: &Arc<Self>, dialled: Dialled) -> Result<Socket, Failure> {
        let stream = ClosableStream {
            stream: dialled.stream,
            closed: Box::pin(self.connection_state.closed.clone().cancelled_owned()),
        };
        let (sender, driver) = handshake(TokioIo::new(stream))
            .await
            .map_err(|error| handshake_failure(&error))?;
        let sockets = self.clone();
        self.connection_state.spawn(async move {
            // The socket's requests report any error.
            drop(driver.with_upgrades().await);
            if sockets.has_lost_canary() {
                sockets.connection_state.lose(Disconnect::Closed);
            }
        });
        Ok(Socket {
            sender,
            last_activity: dialled.last_activity,
        })
    }

    pub async fn send(
        &self,
        mut socket: Socket,
        purpose: Purpose,
        request: Request<Bytes>,
        deadline: &Deadline,
    ) -> Result<Response<Body>, SendError> {
        let is_upgrade = request.headers().contains_key(header::UPGRADE);
        let request = origin_form(request).map_err(|error| SendError::Failed(error.into()))?;
        deadline.sent_on(SentOn::Http1(socket.last_activity.clone()));
        let response = socket.sender.try_send_request(request.map(Full::new)).await;
        let response = response.map_err(|mut error| match error.take_message() {
            Some(_unsent) => SendError::NotTaken(Error::connection(error.error())),
            None => SendError::Failed(Error::connection(error.error())),
        })?;
        // The socket is ready again once the response has been read.
        match purpose {
            _ if is_upgrade || announces_close(&response) => {}
            Purpose::Probe => *self.probe_socket.lock() = Some(socket),
            Purpose::Work => self.pool.lock().push(socket),
        }
        Ok(response.map(|body| {
            body.map_err(|error| Error::connection(&error))
                .boxed_unsync()
        }))
    }
}

fn take_idle(pool: &mut Vec<Socket>) -> Option<Socket> {
    pool.retain(|socket| !socket.sender.is_closed());
    let newest_idle = pool.iter().rposition(|socket| socket.sender.is_ready())?;
    Some(pool.remove(newest_idle))
}

fn announces_close<B>(response: &Response<B>) -> bool {
    let close = |value: &header::HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"close");
    response.version() == http::Version::HTTP_10
        || response
            .headers()
            .get(header::CONNECTION)
            .is_some_and(close)
}

fn origin_form<B>(mut request: Request<B>) -> Result<Request<B>, http::Error> {
    let uri = std::mem::take(request.uri_mut());
    request.headers_mut().insert(
        header::HOST,
        uri.authority()
            .map_or("", |host| host.as_str())
            .try_into()?,
    );
    *request.uri_mut() = uri
        .path_and_query()
        .cloned()
        .map(Uri::from)
        .unwrap_or_default();
    Ok(request)
}

/// A stream that fails once its connection is closed. After an upgrade it belongs to the caller and
/// to no task of ours.
struct ClosableStream {
    stream: Stream,
    closed: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl AsyncRead for ClosableStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.closed.as_mut().poll(cx).is_ready() {
            self.stream = Box::new(tokio::io::empty());
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for ClosableStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
