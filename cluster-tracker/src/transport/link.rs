//! One HTTP/2 connection, or the HTTP/1.1 connections that stand in for it.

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
    Body, Resolver, body,
    dial::{Dialler, Stream},
};
use crate::{
    Error, Reason, Settings,
    access::{ClientCertificate, Endpoint},
    health::Failure,
    pacing::Grid,
};

type Http1 = http1::SendRequest<Full<Bytes>>;

/// Dropping a link closes all its sockets.
pub(crate) struct Link {
    dialler: Dialler,
    user_agent: header::HeaderValue,
    protocol: Protocol,
    tasks: Tasks,
    lost: CancellationToken,
    missed_ping: Arc<AtomicBool>,
}

enum Protocol {
    Http2(http2::SendRequest<Full<Bytes>>),
    Http1 {
        /// Only for probes. It is as old as any watch's connection, so it goes silent when they do. If it is closed
        /// without notice the link is lost, since the next connection may lead to another server.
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

impl Link {
    /// Dials. Cancelling `session` closes the link, whoever still holds it.
    pub async fn open(
        endpoint: Arc<Endpoint>,
        certificate: Option<ClientCertificate>,
        line: &super::Line,
        resolver: Arc<Resolver>,
        session: &CancellationToken,
    ) -> Result<Arc<Self>, Failure> {
        let dialler = Dialler {
            endpoint,
            certificate,
            settings: line.settings(),
            resolver,
        };
        let (stream, http2) = dialler.dial(true).await?;
        let tasks = Tasks {
            stop: session.child_token(),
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
                .timer(Grid::of(&dialler.settings, line.place))
                .keep_alive_interval(dialler.settings.keepalive_interval)
                .keep_alive_timeout(dialler.settings.keepalive_timeout)
                .keep_alive_while_idle(true)
                // Bounds what a list may send ahead of its reader, which a whole fleet does at once at start-up.
                .initial_stream_window_size(256 << 10)
                .handshake(TokioIo::new(stream))
                .await
                .map_err(failed)?;
            let lost = lost.clone();
            let missed_ping = missed_ping.clone();
            hyper::rt::Executor::execute(&tasks, async move {
                missed_ping.store(
                    connection.await.is_err_and(|error| error.is_timeout()),
                    SeqCst,
                );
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
        let user_agent = line.shared.options.user_agent.clone();
        Ok(Arc::new(Self {
            dialler,
            user_agent,
            protocol,
            tasks,
            lost,
            missed_ping,
        }))
    }

    /// Whether a new link would be dialled in the same way.
    pub fn suits(
        &self,
        endpoint: &Endpoint,
        certificate: Option<&ClientCertificate>,
        settings: &Settings,
    ) -> bool {
        let timings =
            |settings: &Settings| (settings.keepalive_interval, settings.keepalive_timeout);
        *self.dialler.endpoint == *endpoint
            && self.dialler.certificate.as_ref() == certificate
            && timings(&self.dialler.settings) == timings(settings)
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.dialler.endpoint
    }

    /// Whether the link finds out by itself that it has gone silent.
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

    /// Waits until the link takes no more requests, and says whether a missed ping is why.
    pub async fn lost(&self) -> bool {
        while self
            .lost
            .run_until_cancelled(self.tasks.ended.notified())
            .await
            .is_some()
            && (self.has_pings() || !self.is_lost())
        {}
        self.missed_ping.load(SeqCst)
    }

    pub fn close(&self) {
        self.tasks.stop.cancel();
    }

    pub async fn send(self: &Arc<Self>, request: Request<Bytes>) -> Result<Response<Body>, Error> {
        self.exchange(request, false).await
    }

    pub async fn send_probe(
        self: &Arc<Self>,
        request: Request<Bytes>,
    ) -> Result<Response<Body>, Error> {
        self.exchange(request, true).await
    }

    async fn exchange(
        self: &Arc<Self>,
        request: Request<Bytes>,
        probe: bool,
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
        let response = match &self.protocol {
            _ if request.headers().contains_key(header::UPGRADE) => {
                self.dial_http1()
                    .await?
                    .send_request(origin_form(request)?)
                    .await
            }
            Protocol::Http2(sender) => sender.clone().send_request(request).await,
            Protocol::Http1 { canary, pool } => {
                let idle = if probe {
                    canary.lock().take()
                } else {
                    let mut pool = pool.lock();
                    pool.retain(|sender| !sender.is_closed());
                    pool.iter()
                        .rposition(Http1::is_ready)
                        .map(|index| pool.remove(index))
                };
                let mut sender = self.reuse_or_dial(idle).await?;
                let response = sender.send_request(origin_form(request)?);
                if probe {
                    let response = response.await;
                    *canary.lock() =
                        Some(sender).filter(|_| !response.as_ref().is_ok_and(announces_close));
                    response
                } else {
                    // It is ready again once its response has been read.
                    pool.lock().push(sender);
                    response.await
                }
            }
        };
        let response = response.map_err(|error| Error::connection(&error))?;
        let link = self.clone();
        // The link outlives a graceful GOAWAY for as long as its responses do.
        Ok(response.map(|inner| {
            body::holding(
                inner
                    .map_err(|error| Error::connection(&error))
                    .boxed_unsync(),
                link,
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
        let (stream, _) = Box::pin(self.dialler.dial(false))
            .await
            .map_err(|failed| Error::Connection(failed.message))?;
        self.tasks
            .http1(stream)
            .await
            .map_err(|error| Error::connection(&error))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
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

/// A stream that fails once its link is closed. After an upgrade it belongs to the caller and to no task of ours.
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
