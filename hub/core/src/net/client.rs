//! A pooled HTTP client: the command line's for a hub, a replica's for another, and the hub's for
//! the receiver of its notifications.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use axum::body::Body;
use bytes::Bytes;
use cluster_tracker::Authority;
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri, header::CONTENT_TYPE};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};

use super::connector::Connector;

/// Less than the time after which a hub closes an idle connection, so that no request meets one
/// that is closing.
const IDLE_TIME: Duration = Duration::from_secs(5);
/// An HTTP/2 connection that has been silent for this long is pinged, and given up after as long
/// again.
const PING_TIME: Duration = Duration::from_secs(10);
const CONNECT_TIME: Duration = Duration::from_secs(2);
/// HTTP/1.1 has no pings, so TCP keepalive finds a replica that has gone.
const KEEPALIVE: Duration = Duration::from_secs(5);
const BUFFER_BYTES: usize = 32 << 10;

/// One request.
pub struct Call<'a> {
    pub method: Method,
    /// With its query, if it has one.
    pub path: &'a str,
    pub headers: HeaderMap,
    /// JSON, or nothing.
    pub body: Bytes,
    /// Until the response's headers.
    pub time_limit: Duration,
}

#[derive(Clone, Copy)]
pub enum Protocols {
    /// HTTP/2 or HTTP/1.1, with or without TLS.
    Any,
    /// HTTP/1.1 over TLS, which can be upgraded.
    Upgradable,
}

/// Cheap to clone; the clones share their connections.
#[derive(Clone)]
pub struct Client(legacy::Client<HttpsConnector<Connector>, Body>);

impl Client {
    /// Follows `HTTPS_PROXY` and `NO_PROXY`.
    pub fn new(authority: &Authority) -> Self {
        Self::build(authority, Protocols::Any, true)
    }

    /// Takes no proxy, since a pod's address means nothing outside its cluster.
    pub fn for_a_replica(authority: &Authority, protocols: Protocols) -> Self {
        Self::build(authority, protocols, false)
    }

    fn build(authority: &Authority, protocols: Protocols, uses_proxy: bool) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let tls = HttpsConnectorBuilder::new().with_tls_config(authority.client_config());
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        let connector = match protocols {
            Protocols::Any => tls
                .https_or_http()
                .enable_all_versions()
                .wrap_connector(Connector { tcp, uses_proxy }),
            Protocols::Upgradable => {
                tcp.set_connect_timeout(Some(CONNECT_TIME));
                tcp.set_keepalive(Some(KEEPALIVE));
                tcp.set_keepalive_interval(Some(KEEPALIVE));
                tcp.set_keepalive_retries(Some(2));
                builder.http1_max_buf_size(BUFFER_BYTES);
                tls.https_only()
                    .enable_http1()
                    .wrap_connector(Connector { tcp, uses_proxy })
            }
        };
        builder
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIME)
            .http2_keep_alive_interval(PING_TIME)
            .http2_keep_alive_timeout(PING_TIME);
        Self(builder.build(connector))
    }

    /// Sends a request as it is, with no time limit.
    pub async fn request(&self, request: Request<Body>) -> anyhow::Result<Response<Incoming>> {
        Ok(self.0.request(request).await?)
    }

    pub async fn send(&self, hub_url: &str, call: Call<'_>) -> anyhow::Result<Response<Incoming>> {
        let url = format!("{}{}", hub_url.trim_end_matches('/'), call.path);
        let uri: Uri = url.parse().context("not a valid URL")?;
        ensure!(
            matches!(uri.scheme_str(), Some("http" | "https")),
            "the URL must start with http:// or https://"
        );
        let mut request = Request::builder()
            .method(call.method)
            .uri(uri)
            .body(Body::from(call.body))?;
        *request.headers_mut() = call.headers;
        request
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        match tokio::time::timeout(call.time_limit, self.0.request(request)).await {
            Ok(response) => Ok(response?),
            Err(_) => bail!("no answer within {:?}", call.time_limit),
        }
    }
}
