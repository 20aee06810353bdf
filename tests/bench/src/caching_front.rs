//! Lets one real API server play 10,000 clusters on two cores.
//!
//! Their pings and probes alone would cost that server both cores. So a front answers the pings,
//! and gives a request the answer that the server gave to the same one within the last second.
//! Each watch is passed on.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::stream;
use http::{HeaderMap, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, client::conn::http2::SendRequest};
use moka::future::Cache;
use testbed::front::{Answer, Front, Request, answer_of, connect, pieces_of};
use tokio::sync::Mutex;

/// The front sends all watches on one connection.
pub const SERVER_FLAG: &str = "--http2-max-streams-per-connection=50000";

pub async fn start(server: SocketAddr) -> Front {
    let upstream = Upstream {
        server,
        sender: Arc::new(Mutex::new(connect(server, "bench").await)),
        recent: Cache::builder()
            .time_to_live(Duration::from_secs(1))
            .build(),
    };
    Front::start(move |request| upstream.clone().answer(request)).await
}

#[derive(Clone)]
struct Upstream {
    server: SocketAddr,
    sender: Arc<Mutex<SendRequest<Empty<Bytes>>>>,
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
            return Ok(answer_of(head.status, head.headers, pieces_of(body)));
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
        self.sender().await.send_request(request).await.unwrap()
    }

    /// The server closes a connection that has been idle for 90 s.
    async fn sender(&self) -> SendRequest<Empty<Bytes>> {
        let mut sender = self.sender.lock().await;
        if sender.is_closed() {
            *sender = connect(self.server, "bench").await;
        }
        sender.clone()
    }
}
