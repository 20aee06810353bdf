//! Connections to the other replicas, kept open between requests.

use std::time::Duration;

use http::Response;
use hyper::body::Incoming;
use moka::future::Cache;

use super::{
    client::{Call, Client},
    lease::Contact,
};
use crate::config::tls::Accept;

/// A replica that is replaced gets a new certificate, so its predecessor's client must go at some
/// time.
const UNUSED_CLIENT_LIFETIME: Duration = Duration::from_mins(10);

/// One client for each certificate, since a pooled connection was checked against exactly one.
pub struct PeerClients(Cache<String, Client>);

impl PeerClients {
    pub fn new() -> Self {
        Self(
            Cache::builder()
                .time_to_idle(UNUSED_CLIENT_LIFETIME)
                .build(),
        )
    }

    pub async fn send(&self, peer: &Contact, call: Call<'_>) -> anyhow::Result<Response<Incoming>> {
        let new_client = async { Client::new(Accept::Fingerprint(peer.fingerprint.clone())) };
        let client = self
            .0
            .try_get_with_by_ref(&peer.fingerprint, new_client)
            .await?;
        client.send(&peer.url, call).await
    }
}
