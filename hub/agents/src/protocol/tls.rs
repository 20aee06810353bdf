//! The mutual TLS inside the WebSocket. Whatever carries the WebSocket need not be trusted.

use std::sync::Arc;

use anyhow::Context;
use cluster_tracker::provider;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier},
    version::TLS13,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::wire::Wire;

/// The versions of the protocol that this release speaks, newest first, as ALPN names.
pub const VERSIONS: [&[u8]; 1] = [b"clusterhub-tunnel/1"];
/// The name that every replica's certificate is valid for, under whichever address it is reached.
pub const HUB_SERVER_NAME: &str = "hub.clusterhub.invalid";

/// A connection, once both ends know who the other is.
pub type Channel = TlsStream<Wire>;

/// A certificate and its key, in PEM.
#[derive(Clone)]
pub struct CertifiedKey {
    pub certificate: String,
    pub key: String,
}

impl CertifiedKey {
    fn chain(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes());
        Ok(vec![certificate.context("the certificate is not PEM")?])
    }

    fn private_key(&self) -> anyhow::Result<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_slice(self.key.as_bytes()).context("the key is not PEM")
    }
}

fn roots(authority: &str) -> anyhow::Result<RootCertStore> {
    let certificate = CertificateDer::from_pem_slice(authority.as_bytes());
    let mut roots = RootCertStore::empty();
    roots.add(certificate.context("the hub's CA is not PEM")?)?;
    Ok(roots)
}

/// Accepts only a replica under this CA.
pub fn connector(authority: &str, own: Option<&CertifiedKey>) -> anyhow::Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(provider().clone())
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(roots(authority)?);
    let mut config = match own {
        Some(own) => builder.with_client_auth_cert(own.chain()?, own.private_key()?)?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = Vec::from_iter(VERSIONS.map(Vec::from));
    Ok(Arc::new(config).into())
}

/// Accepts a certificate under this CA, or none.
pub fn acceptor(authority: &str, own: &CertifiedKey) -> anyhow::Result<TlsAcceptor> {
    let clients =
        WebPkiClientVerifier::builder_with_provider(roots(authority)?.into(), provider().clone())
            .allow_unauthenticated()
            .build()?;
    let mut config = ServerConfig::builder_with_provider(provider().clone())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(clients)
        .with_single_cert(own.chain()?, own.private_key()?)?;
    config.alpn_protocols = Vec::from_iter(VERSIONS.map(Vec::from));
    // A resumed session would not show that its certificate is still valid.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}

/// For the TLS around the WebSocket, when a `wss://` URL leads straight to the hub.
pub fn outer_acceptor(own: &CertifiedKey) -> anyhow::Result<TlsAcceptor> {
    let config = ServerConfig::builder_with_provider(provider().clone())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(own.chain()?, own.private_key()?)?;
    Ok(Arc::new(config).into())
}
