//! The cryptography behind all of the hub's TLS, and the ways in which it judges a server.

use std::sync::Arc;

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{
        CryptoProvider,
        aws_lc_rs::{self, kx_group},
        verify_tls12_signature, verify_tls13_signature,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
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

/// Which server certificate to accept.
pub enum Accept {
    SignedBy(RootCertStore),
    /// The one with this SHA-256, whatever names it has.
    Fingerprint(String),
    Any,
}

pub fn client_config(accept: Accept) -> Result<ClientConfig, rustls::Error> {
    let tls =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let tls = match accept {
        Accept::SignedBy(roots) => tls.with_root_certificates(roots),
        Accept::Fingerprint(wanted) => tls
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pinned(Some(wanted)))),
        Accept::Any => tls
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pinned(None))),
    };
    Ok(tls.with_no_client_auth())
}

/// A certificate's SHA-256, in hex.
pub fn fingerprint(certificate: &CertificateDer<'_>) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, certificate);
    String::from_iter(hash.as_ref().iter().map(|byte| format!("{byte:02x}")))
}

/// Accepts the certificate with this SHA-256, or any.
#[derive(Debug)]
struct Pinned(Option<String>);

type Verified = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match &self.0 {
            Some(wanted) if *wanted != fingerprint(leaf) => {
                Err(rustls::CertificateError::UnknownIssuer.into())
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified {
        verify_tls12_signature(
            message,
            leaf,
            signed,
            &provider().signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified {
        verify_tls13_signature(
            message,
            leaf,
            signed,
            &provider().signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
