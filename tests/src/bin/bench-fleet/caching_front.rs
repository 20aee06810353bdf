//! Lets one real API server play 10,000 clusters on two cores.
//!
//! Their pings and probes alone would cost that server both cores. So a front answers the pings,
//! and gives a request the answer that the server gave to the same one within the last second.
//! Each watch is passed on.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt, future::ready, stream};
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    client::conn::http2::{self, SendRequest},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use moka::future::Cache;
use testbed::{ApiServer, fixtures, pki::AUTHORITY};
use tokio::net::TcpStream;

use crate::front::{Answer, Front, Request};

/// A server with this many nodes, which takes all watches on one connection.
pub async fn server(nodes: usize) -> ApiServer {
    let flags = [
        "--audit-log-path=",
        "--http2-max-streams-per-connection=50000",
    ];
    let server = ApiServer::with_flags(&flags).await;
    let nodes = (0..nodes).map(fixtures::node);
    server.api().post_all(fixtures::NODES, nodes).await;
    server
}

pub async fn start(server: std::net::SocketAddr) -> Front {
    let mut tls = AUTHORITY.issue("bench").client_config();
    tls.alpn_protocols = vec![b"h2".into()];
    let socket = TcpStream::connect(server).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(tls));
    let socket = connector.connect(server.ip().into(), socket).await.unwrap();
    let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(socket));
    let (sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let upstream = Upstream {
        sender,
        recent: Cache::builder()
            .time_to_live(Duration::from_secs(1))
            .build(),
    };
    Front::start(move |request| upstream.clone().answer(request)).await
}

#[derive(Clone)]
struct Upstream {
    sender: SendRequest<Empty<Bytes>>,
    /// By URL.
    recent: Cache<String, Whole>,
}

#[derive(Clone)]
struct Whole {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

impl Upstream {
    async fn answer(self, request: Request) -> anyhow::Result<Answer> {
        assert_eq!(request.method(), "GET");
        let url = request.uri().to_string();
        if url.contains("watch=true") {
            let (head, body) = self.pass_on(request).await.into_parts();
            let pieces = body.into_data_stream();
            let pieces = pieces.filter_map(|piece| ready(piece.ok()));
            return Ok(answer_of(head.status, head.headers, pieces));
        }
        let fetch = async {
            let (head, body) = self.pass_on(request).await.into_parts();
            Whole {
                status: head.status,
                headers: head.headers,
                body: body.collect().await.unwrap().to_bytes(),
            }
        };
        let whole = self.recent.get_with(url, fetch).await;
        let pieces = stream::iter([whole.body]);
        Ok(answer_of(whole.status, whole.headers, pieces))
    }

    async fn pass_on(&self, request: Request) -> http::Response<Incoming> {
        let request = request.map(|_| Empty::new());
        self.sender.clone().send_request(request).await.unwrap()
    }
}

fn answer_of(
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
