//! Passes a caller's request on to another replica, which checks the caller's token again.

use std::time::Duration;

use axum::body::Body;
use cluster_tracker::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, header::AUTHORIZATION};
use hyper::body::Incoming;
use moka::future::Cache;

use super::lease::Contact;
use crate::net::client::{Client, Protocols};

/// Keeps two replicas that disagree about the owner from passing a request back and forth.
pub const FORWARDED: HeaderName = HeaderName::from_static("x-clusterhub-forwarded");
/// A replica that is replaced gets a new certificate, so the client for the old one must expire.
const UNUSED_CLIENT_LIFETIME: Duration = Duration::from_mins(10);

pub struct PeerClients {
    protocols: Protocols,
    /// By certificate, since a pooled connection was checked against exactly one.
    clients: Cache<String, Client>,
}

impl PeerClients {
    pub fn new(protocols: Protocols) -> Self {
        let clients = Cache::builder().time_to_idle(UNUSED_CLIENT_LIFETIME);
        Self {
            protocols,
            clients: clients.build(),
        }
    }

    /// `url` is one of the peer's addresses. The token is taken from `received`, the caller's
    /// headers.
    pub async fn send(
        &self,
        peer: &Contact,
        url: &str,
        received: &HeaderMap,
        mut request: Request<Body>,
    ) -> anyhow::Result<Response<Incoming>> {
        let target = request.uri().path_and_query();
        *request.uri_mut() =
            format!("{url}{}", target.map_or("/", |path| path.as_str())).parse()?;
        let headers = request.headers_mut();
        headers.insert(FORWARDED, HeaderValue::from_static("1"));
        if let Some(token) = received.get(AUTHORIZATION) {
            headers.insert(AUTHORIZATION, token.clone());
        }
        let pinned = async {
            let authority = Authority::Fingerprint(peer.fingerprint.clone());
            Client::for_a_replica(&authority, self.protocols)
        };
        let client = self
            .clients
            .get_with_by_ref(&peer.fingerprint, pinned)
            .await;
        client.request(request).await
    }
}
