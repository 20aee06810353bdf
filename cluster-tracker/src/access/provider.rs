//! Which cryptography the tracker's connections use.

use std::sync::{Arc, OnceLock};

use rustls::{NamedGroup, crypto::CryptoProvider};

/// The provider that the program has installed for the process, else ring.
///
/// ring is kube's default too. Any other would be a second provider in most programs, and with two,
/// kube's own clients panic. Nothing is installed from here, so the choice stays the program's.
pub fn provider() -> &'static Arc<CryptoProvider> {
    static INSTALLED: OnceLock<Arc<CryptoProvider>> = OnceLock::new();
    static DEFAULT: OnceLock<Arc<CryptoProvider>> = OnceLock::new();
    match CryptoProvider::get_default() {
        Some(installed) => INSTALLED.get_or_init(|| with_cheap_handshakes((**installed).clone())),
        None => DEFAULT.get_or_init(|| with_cheap_handshakes(default_provider())),
    }
}

#[cfg(feature = "ring")]
#[allow(deprecated, reason = "only for a program that has chosen no provider")]
fn default_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[cfg(not(feature = "ring"))]
fn default_provider() -> CryptoProvider {
    panic!("install a rustls provider, or enable the feature `ring` of cluster-tracker")
}

/// Every handshake pays for a key of the first group, and P-384 is the slowest by far.
fn with_cheap_handshakes(mut provider: CryptoProvider) -> Arc<CryptoProvider> {
    provider
        .kx_groups
        .sort_by_key(|group| group.name() == NamedGroup::secp384r1);
    Arc::new(provider)
}
