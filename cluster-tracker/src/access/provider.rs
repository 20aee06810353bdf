//! Which cryptography the tracker's connections use.

use std::sync::{Arc, LazyLock, OnceLock};

use rustls::{NamedGroup, crypto::CryptoProvider};

/// The provider that the host has installed for the process, else ring.
///
/// ring is kube's default too. Any other would be a second provider in most hosts' builds, and with
/// two, kube's own clients panic. Nothing is installed from here, so the choice stays the host's.
pub(super) fn provider() -> &'static Arc<CryptoProvider> {
    static INSTALLED: OnceLock<Arc<CryptoProvider>> = OnceLock::new();
    #[allow(deprecated, reason = "only for a host that has chosen no provider")]
    static RING: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| with_cheap_handshakes(rustls::crypto::ring::default_provider()));
    match CryptoProvider::get_default() {
        Some(installed) => INSTALLED.get_or_init(|| with_cheap_handshakes((**installed).clone())),
        None => &RING,
    }
}

/// Every handshake pays for a key of the first group, and P-384 is the slowest by far.
fn with_cheap_handshakes(mut provider: CryptoProvider) -> Arc<CryptoProvider> {
    provider
        .kx_groups
        .sort_by_key(|group| group.name() == NamedGroup::secp384r1);
    Arc::new(provider)
}
