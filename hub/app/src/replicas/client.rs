//! A pooled HTTP client for a hub: the command line's, and a replica's when it forwards to another.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, builderstates::WantsSchemes};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};

use crate::config::tls::{Accept, client_config};

/// Less than the time after which a hub closes an idle connection, so that no request meets one
/// that is closing.
pub const IDLE_TIME: Duration = Duration::from_secs(5);
/// An HTTP/2 connection that has been silent for this long is pinged, and given up after as long
/// again.
const PING_TIME: Duration = Duration::from_secs(10);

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

/// Cheap to clone; the clones share their connections.
#[derive(Clone)]
pub struct Client(legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl Client {
    pub fn new(accept: Accept) -> Result<Self, rustls::Error> {
        let connector = connector(accept)?
            .https_or_http()
            .enable_all_versions()
            .wrap_connector(tcp());
        let client = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIME)
            .http2_keep_alive_interval(PING_TIME)
            .http2_keep_alive_timeout(PING_TIME)
            .build(connector);
        Ok(Self(client))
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
            .body(Full::new(call.body))?;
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

pub fn connector(accept: Accept) -> Result<HttpsConnectorBuilder<WantsSchemes>, rustls::Error> {
    Ok(HttpsConnectorBuilder::new().with_tls_config(client_config(accept)?))
}

pub fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp
}
