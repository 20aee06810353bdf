//! An HTTP/2 server with TLS that stands in front of a real API server, and can go dark.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use bytes::Bytes;
use futures::{Stream, StreamExt, future::ready, stream::BoxStream};
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::{Body, Frame, Incoming},
    client::conn::http2::{SendRequest, handshake},
    server::conn::http2,
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::pki::AUTHORITY;

pub type Request = http::Request<Incoming>;
pub type Answer = http::Response<StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>>;

pub struct Front {
    pub address: SocketAddr,
    is_dark: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

impl Front {
    pub async fn start<F>(answer: impl Fn(Request) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<Answer>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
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
            address,
            is_dark,
            _task: AbortOnDropHandle::new(tokio::spawn(accepting)),
        }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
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

/// The connection on which a front passes requests on, as this user.
pub async fn connect<B>(server: SocketAddr, user: &str) -> SendRequest<B>
where
    B: Body<Data = Bytes> + Send + Unpin + 'static,
    B::Error: std::error::Error + Send + Sync,
{
    let mut tls = AUTHORITY.issue(user).client_config();
    tls.alpn_protocols = vec![b"h2".into()];
    let socket = TcpStream::connect(server).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(tls));
    let socket = connector.connect(server.ip().into(), socket).await.unwrap();
    let opening = handshake(TokioExecutor::new(), TokioIo::new(socket));
    let (sender, connection) = opening.await.unwrap();
    tokio::spawn(connection);
    sender
}

/// The data of a body, up to its first error. A body whose connection has broken repeats that error
/// without end, so a reader that skipped errors would keep its thread for ever.
pub fn pieces_of(body: impl Body<Data = Bytes>) -> impl Stream<Item = Bytes> {
    let results = body.into_data_stream();
    results.scan((), |(), piece| ready(piece.ok()))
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
