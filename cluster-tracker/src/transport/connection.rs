//! One HTTP/2 connection, or the HTTP/1.1 connections that stand in for it.
//!
//! hyper-util's pool is not used, because it cannot say that a connection was lost or missed a
//! ping.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Request, Response, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::Notify,
};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::{
    body::{self, Body},
    dial::{Dialer, Dialled, Stream},
};
use crate::{
    Error, Reason, Settings,
    access::{ClientCertificate, Endpoint},
    id::Serial,
    pacing::CoarseTimer,
    verdict::Failure,
};

type Http1 = http1::SendRequest<Full<Bytes>>;

/// Dropping a connection closes all its sockets.
pub(crate) struct Connection {
    pub serial: Serial,
    dialer: Dialer,
    user_agent: header::HeaderValue,
    protocol: Protocol,
    tasks: Tasks,
    lost: CancellationToken,
    missed_ping: Arc<AtomicBool>,
}

/// Why a connection takes no more requests.
pub(crate) enum Loss {
    MissedPing,
    Closed,
}

/// Who a request is for. Under HTTP/1.1 they use different sockets.
#[derive(Clone, Copy)]
enum Purpose {
    Probe,
    Work,
}

enum Protocol {
    Http2(http2::SendRequest<Full<Bytes>>),
    Http1 {
        /// Only for probes. It is as old as any watch's connection, so it goes silent when they do.
        /// If it is closed without notice the connection is lost, since the next connection may
        /// lead to another server.
        canary: Mutex<Option<Http1>>,
        pool: Mutex<Vec<Http1>>,
    },
}

/// Runs hyper's connection tasks, and ends them on demand.
#[derive(Clone)]
struct Tasks {
    stop: CancellationToken,
    /// Signalled when an HTTP/1.1 connection ends.
    ended: Arc<Notify>,
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(Box::pin(task)));
    }
}

impl Tasks {
    async fn http1(&self, stream: Stream) -> Result<Http1, hyper::Error> {
        let severed = Box::pin(self.stop.clone().cancelled_owned());
        let (sender, connection) =
            http1::handshake(TokioIo::new(Severable { stream, severed })).await?;
        let ended = self.ended.clone();
        hyper::rt::Executor::execute(self, async move {
            drop(connection.with_upgrades().await);
            ended.notify_one();
        });
        Ok(sender)
    }
}

impl Connection {
    /// Dials. Cancelling `close_all` closes the connection, whoever still holds it.
    pub async fn open(
        dialer: Dialer,
        user_agent: header::HeaderValue,
        timer: CoarseTimer,
        close_all: &CancellationToken,
    ) -> Result<Arc<Self>, Failure> {
        let Dialled { stream, http2 } = dialer.dial(true).await?;
        let tasks = Tasks {
            stop: close_all.child_token(),
            ended: Arc::default(),
        };
        let lost = tasks.stop.child_token();
        let missed_ping = Arc::new(AtomicBool::new(false));
        let failed = |error: hyper::Error| {
            Failure::new(
                Reason::ConnectionLost,
                Error::connection(&error).to_string(),
            )
        };
        let protocol = if http2 {
            let (sender, connection) = http2::Builder::new(tasks.clone())
                .timer(timer)
                .keep_alive_interval(dialer.settings.keepalive_interval)
                .keep_alive_timeout(dialer.settings.keepalive_timeout)
                .keep_alive_while_idle(true)
                // Bounds what a list may send ahead of its reader, which a whole fleet does at once
                // at start-up.
                .initial_stream_window_size(256 << 10)
                .handshake(TokioIo::new(stream))
                .await
                .map_err(failed)?;
            let lost = lost.clone();
            let missed_ping = missed_ping.clone();
            hyper::rt::Executor::execute(&tasks, async move {
                let ended = connection.await;
                missed_ping.store(ended.is_err_and(|error| error.is_timeout()), SeqCst);
                lost.cancel();
            });
            Protocol::Http2(sender)
        } else {
            let canary = Mutex::new(Some(tasks.http1(stream).await.map_err(failed)?));
            Protocol::Http1 {
                canary,
                pool: Mutex::default(),
            }
        };

        Ok(Arc::new(Self {
            serial: Serial::next(),
            dialer,
            user_agent,
            protocol,
            tasks,
            lost,
            missed_ping,
        }))
    }

    /// Whether a new connection would be dialled in the same way.
    pub fn suits(
        &self,
        endpoint: &Endpoint,
        certificate: Option<&ClientCertificate>,
        settings: &Settings,
    ) -> bool {
        let timings =
            |settings: &Settings| (settings.keepalive_interval, settings.keepalive_timeout);
        *self.dialer.endpoint == *endpoint
            && self.dialer.certificate.as_ref() == certificate
            && timings(&self.dialer.settings) == timings(settings)
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.dialer.endpoint
    }

    /// Whether the connection finds out by itself that it has gone silent.
    pub fn has_pings(&self) -> bool {
        matches!(self.protocol, Protocol::Http2(_))
    }

    pub fn is_lost(&self) -> bool {
        self.lost.is_cancelled()
            || match &self.protocol {
                Protocol::Http2(sender) => sender.is_closed(),
                Protocol::Http1 { canary, .. } => {
                    canary.lock().as_ref().is_some_and(Http1::is_closed)
                }
            }
    }

    /// Waits until the connection takes no more requests.
    pub async fn lost(&self) -> Loss {
        loop {
            tokio::select! {
                () = self.lost.cancelled() => break,
                () = self.tasks.ended.notified() => {}
            }
            // An HTTP/1.1 socket has ended. That matters only if it was the probe's.
            if !self.has_pings() && self.is_lost() {
                break;
            }
        }
        if self.missed_ping.load(SeqCst) {
            Loss::MissedPing
        } else {
            Loss::Closed
        }
    }

    pub fn close(&self) {
        self.tasks.stop.cancel();
    }

    pub async fn send(self: &Arc<Self>, request: Request<Bytes>) -> Result<Response<Body>, Error> {
        self.exchange(request, Purpose::Work).await
    }

    pub async fn send_probe(
        self: &Arc<Self>,
        request: Request<Bytes>,
    ) -> Result<Response<Body>, Error> {
        self.exchange(request, Purpose::Probe).await
    }

    async fn exchange(
        self: &Arc<Self>,
        request: Request<Bytes>,
        purpose: Purpose,
    ) -> Result<Response<Body>, Error> {
        let mut request = request.map(Full::new);
        let path = request
            .uri()
            .path_and_query()
            .map_or("/", |path| path.as_str());
        *request.uri_mut() = format!("{}{path}", self.endpoint().url)
            .parse()
            .map_err(http::Error::from)?;
        request
            .headers_mut()
            .entry(header::USER_AGENT)
            .or_insert_with(|| self.user_agent.clone());
        let response = match (&self.protocol, purpose) {
            _ if request.headers().contains_key(header::UPGRADE) => {
                let mut sender = self.dial_http1().await?;
                sender.send_request(origin_form(request)?).await
            }
            (Protocol::Http2(sender), _) => sender.clone().send_request(request).await,
            (Protocol::Http1 { canary, .. }, Purpose::Probe) => {
                let idle = canary.lock().take();
                let mut sender = self.reuse_or_dial(idle).await?;
                let response = sender.send_request(origin_form(request)?).await;
                if !response.as_ref().is_ok_and(announces_close) {
                    *canary.lock() = Some(sender);
                }
                response
            }
            (Protocol::Http1 { pool, .. }, Purpose::Work) => {
                let idle = take_idle(&mut pool.lock());
                let mut sender = self.reuse_or_dial(idle).await?;
                let response = sender.send_request(origin_form(request)?);
                // It is ready again once its response has been read.
                pool.lock().push(sender);
                response.await
            }
        };
        let response = response.map_err(|error| Error::connection(&error))?;
        let connection = self.clone();
        // The connection outlives a graceful GOAWAY for as long as its responses do.
        Ok(response.map(|inner| {
            body::holding(
                inner
                    .map_err(|error| Error::connection(&error))
                    .boxed_unsync(),
                connection,
            )
        }))
    }

    async fn reuse_or_dial(&self, idle: Option<Http1>) -> Result<Http1, Error> {
        if let Some(mut sender) = idle
            && sender.ready().await.is_ok()
        {
            return Ok(sender);
        }
        self.dial_http1().await
    }

    async fn dial_http1(&self) -> Result<Http1, Error> {
        let Dialled { stream, .. } = Box::pin(self.dialer.dial(false))
            .await
            .map_err(|failed| Error::Connection(failed.message))?;
        self.tasks
            .http1(stream)
            .await
            .map_err(|error| Error::connection(&error))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

fn take_idle(pool: &mut Vec<Http1>) -> Option<Http1> {
    pool.retain(|sender| !sender.is_closed());
    let newest_idle = pool.iter().rposition(Http1::is_ready)?;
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
struct Severable {
    stream: Stream,
    severed: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl AsyncRead for Severable {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.severed.as_mut().poll(cx).is_ready() {
            self.stream = Box::new(tokio::io::empty());
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for Severable {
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
