//! The cryptography behind all of the hub's TLS.

use rustls::crypto::{
    CryptoProvider,
    aws_lc_rs::{default_provider, kx_group},
};

/// Makes aws-lc-rs the provider of the process, which the tracker then uses too.
///
/// The post-quantum group is left out. Go's servers insist on it once it is offered, and it adds
/// over 2 KB to each handshake, which a fleet on bad links makes all day.
pub fn install_provider() {
    let provider = CryptoProvider {
        kx_groups: vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1],
        ..default_provider()
    };
    // This fails only if the program that calls the hub's `main` has chosen a provider itself.
    let _ = provider.install_default();
}
