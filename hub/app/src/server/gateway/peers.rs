//! Passes a request on to the gateway of the replica that owns its cluster.

use std::time::Duration;

use axum::body::Body;
use http::{HeaderName, HeaderValue, Request, Response, header};
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use moka::future::Cache;

use crate::{
    config::tls::Accept,
    replicas::{Contact, client},
};

/// Keeps two replicas that disagree about the owner from passing a request back and forth.
pub const FORWARDED: HeaderName = HeaderName::from_static("x-clusterhub-forwarded");
const CONNECT_TIME: Duration = Duration::from_secs(2);
/// Finds a replica that has gone without closing its sockets.
const KEEPALIVE: Duration = Duration::from_secs(5);
const BUFFER_BYTES: usize = 32 << 10;
const UNUSED_CLIENT_LIFETIME: Duration = Duration::from_mins(10);

/// It speaks HTTP/1.1, which upgrades need.
type PeerClient = Client<HttpsConnector<HttpConnector>, Body>;

/// One client for each certificate, since a pooled socket was checked against exactly one.
pub struct Peers(Cache<String, PeerClient>);

impl Peers {
    pub fn new() -> Self {
        Self(
            Cache::builder()
                .time_to_idle(UNUSED_CLIENT_LIFETIME)
                .build(),
        )
    }

    /// The owner checks the caller's `token` again.
    pub async fn send(
        &self,
        owner: &Contact,
        token: HeaderValue,
        mut request: Request<Body>,
    ) -> anyhow::Result<Response<Incoming>> {
        let path = request
            .uri()
            .path_and_query()
            .map_or("/", |path| path.as_str());
        *request.uri_mut() = format!("{}{path}", owner.gateway_url).parse()?;
        request.headers_mut().insert(header::AUTHORIZATION, token);
        request
            .headers_mut()
            .insert(FORWARDED, HeaderValue::from_static("1"));
        let client = self
            .0
            .try_get_with_by_ref(&owner.fingerprint, async { pinned(&owner.fingerprint) });
        Ok(client.await?.request(request).await?)
    }
}

fn pinned(fingerprint: &str) -> Result<PeerClient, rustls::Error> {
    let mut tcp = client::tcp();
    tcp.set_connect_timeout(Some(CONNECT_TIME));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(2));
    let tls = client::connector(Accept::Fingerprint(fingerprint.into()))?;
    Ok(Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(client::IDLE_TIME)
        .http1_max_buf_size(BUFFER_BYTES)
        .build(tls.https_only().enable_http1().wrap_connector(tcp)))
}
