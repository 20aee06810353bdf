//! The cryptography behind the hub's own server and clients.

use std::sync::Arc;

#[allow(
    deprecated,
    reason = "the tracker and kube use ring, and one provider is enough"
)]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // Every handshake pays for a key of the first group, which by default is the slowest by far.
    provider
        .kx_groups
        .sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    Arc::new(provider)
}
