//! An HTTP/2 server with TLS that stands in front of a real API server, and can go dark.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream::BoxStream};
use http::{HeaderMap, StatusCode};
use http_body_util::StreamBody;
use hyper::{
    body::{Frame, Incoming},
    server::conn::http2,
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use testbed::pki::AUTHORITY;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

pub type Request = http::Request<Incoming>;
pub type Answer = http::Response<StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>>;

pub struct Front {
    pub url: String,
    is_dark: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

impl Front {
    pub async fn start<F>(answer: impl Fn(Request) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<Answer>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let mut tls = rustls::ServerConfig::clone(AUTHORITY.issue("front").acceptor().config());
        tls.alpn_protocols = vec![b"h2".into()];
        let tls = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
        let (is_dark, darkness) = watch::channel(false);
        let accepting = unless_dark(darkness.clone(), async move {
            let mut connections = JoinSet::new();
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                while connections.try_join_next().is_some() {}
                stream.set_nodelay(true).unwrap();
                let handshake = tls.accept(stream);
                let service = service_fn(answer.clone());
                connections.spawn(unless_dark(darkness.clone(), async move {
                    // The hub may hang up at any point.
                    if let Ok(stream) = handshake.await {
                        let server = http2::Builder::new(TokioExecutor::new());
                        let _ = server.serve_connection(TokioIo::new(stream), service).await;
                    }
                }));
            }
        });
        Self {
            url,
            is_dark,
            _task: AbortOnDropHandle::new(tokio::spawn(accepting)),
        }
    }

    /// While it is dark it reads, writes and accepts nothing, as a frozen process would.
    pub fn set_dark(&self, is_dark: bool) {
        self.is_dark.send_replace(is_dark);
    }
}

/// Runs `work` to its end, and pauses it while the front is dark.
async fn unless_dark(mut darkness: watch::Receiver<bool>, work: impl Future<Output = ()>) {
    let mut work = Box::pin(work);
    while darkness.wait_for(|is_dark| !is_dark).await.is_ok() {
        tokio::select! {
            biased;
            _ = darkness.changed() => {}
            () = &mut work => return,
        }
    }
}

pub fn answer_of(
    status: StatusCode,
    headers: HeaderMap,
    pieces: impl Stream<Item = Bytes> + Send + 'static,
) -> Answer {
    let frames = pieces.map(|piece| Ok(Frame::data(piece)));
    let mut answer = Answer::new(StreamBody::new(frames.boxed()));
    *answer.status_mut() = status;
    *answer.headers_mut() = headers;
    answer
}
