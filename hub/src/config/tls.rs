//! The cryptography behind all of the hub's TLS.

use std::sync::Arc;

use rustls::crypto::{
    CryptoProvider,
    aws_lc_rs::{self, kx_group},
};

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(with_cheap_handshakes())
}

/// Gives the tracker the same provider, since it uses that of the process.
pub fn install_provider() {
    // It fails only if the program that calls the hub's `main` has chosen a provider itself.
    let _ = with_cheap_handshakes().install_default();
}

/// The post-quantum group is left out. Go's servers insist on it once it is offered, and it adds
/// over 2 KB to each handshake, which a fleet on bad links makes all day.
fn with_cheap_handshakes() -> CryptoProvider {
    CryptoProvider {
        kx_groups: vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1],
        ..aws_lc_rs::default_provider()
    }
}
