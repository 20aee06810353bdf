//! An HTTPS server for misbehaviour that a real API server cannot be made to show.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use http_body_util::StreamBody;
use hyper::{body::Frame, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use crate::pki::{AUTHORITY, Pair};

#[derive(Default, Clone)]
pub struct Reply {
    pub code: u16,
    pub body: String,
    pub retry_after: Option<u32>,
    pub headers: Vec<(&'static str, String)>,
    /// The body never ends.
    pub stalls: bool,
    /// The body comes a byte at a time, each after this pause.
    pub drips: Option<Duration>,
    /// The body is sent again and again, as fast as it is read.
    pub repeats: bool,
}

pub fn reply(code: u16, body: impl ToString) -> Reply {
    Reply {
        code,
        body: body.to_string(),
        ..Reply::default()
    }
}

fn pieces(body: String, drips: Option<Duration>, repeats: bool) -> BoxStream<'static, Bytes> {
    if repeats {
        return stream::repeat(body.into()).boxed();
    }
    let Some(pause) = drips else {
        return stream::iter([body.into()]).boxed();
    };
    let drip = move |byte: u8| async move {
        tokio::time::sleep(pause).await;
        Bytes::from(vec![byte])
    };
    stream::iter(body.into_bytes()).then(drip).boxed()
}

pub struct Mock {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<(String, http::HeaderMap)>>>,
    _task: AbortOnDropHandle<()>,
}

impl Mock {
    /// `answer` gets `METHOD /path?query`, and ` impersonating` after that if it names a group.
    /// What it leaves unanswered gets an empty 200, which passes the probe.
    pub async fn new(answer: impl Fn(&str) -> Option<Reply> + Send + Sync + 'static) -> Self {
        Self::serving(&AUTHORITY.issue("mock"), answer).await
    }

    pub async fn serving(
        identity: &Pair,
        answer: impl Fn(&str) -> Option<Reply> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let tls = identity.acceptor();
        let log = requests.clone();
        let answer = Arc::new(answer);
        let service = service_fn(move |request: http::Request<hyper::body::Incoming>| {
            let mut line = format!("{} {}", request.method(), request.uri());
            if request.headers().contains_key("impersonate-group") {
                line += " impersonating";
            }
            let Reply {
                code,
                body,
                retry_after,
                headers,
                stalls,
                drips,
                repeats,
            } = answer(&line).unwrap_or_else(|| Reply {
                headers: vec![("audit-id", "mock".into())],
                ..reply(200, "{}")
            });
            log.lock().push((line, request.headers().clone()));
            let frames =
                pieces(body, drips, repeats).map(|piece| Ok::<_, Infallible>(Frame::data(piece)));
            let mut response = http::Response::builder().status(code);
            if let Some(seconds) = retry_after {
                response = response.header("retry-after", seconds);
            }
            for (name, value) in headers {
                response = response.header(name, value);
            }
            std::future::ready(response.body(StreamBody::new(
                frames.chain(stream::pending().take(stalls.into())),
            )))
        });
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let handshake = tls.accept(stream);
                let service = service.clone();
                connections.spawn(async move {
                    let stream = TokioIo::new(handshake.await.ok()?);
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(stream, service)
                        .await
                        .ok()
                });
            }
        });
        Self {
            address,
            requests,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// How many requests so far contain this text.
    pub fn count(&self, text: &str) -> usize {
        self.headers_of(text).len()
    }

    /// The headers of each of those requests.
    pub fn headers_of(&self, text: &str) -> Vec<http::HeaderMap> {
        let requests = self.requests.lock();
        let matching = requests.iter().filter(|(line, _)| line.contains(text));
        matching.map(|(_, headers)| headers.clone()).collect()
    }
}
