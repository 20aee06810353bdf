//! The server's certificate.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::config::{files::Files, tls::provider};

#[derive(Clone)]
pub struct Identity(watch::Receiver<Served>);

/// With the certificate's SHA-256.
type Served = (Arc<ServerConfig>, String);

impl Identity {
    pub fn self_signed() -> anyhow::Result<Self> {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let names = ["localhost".into(), "127.0.0.1".into(), "::1".into()];
        let certificate = rcgen::CertificateParams::new(names)?.self_signed(&key)?;
        let served = config(
            vec![certificate.der().clone()],
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        )?;
        Ok(Self(watch::channel(served).1))
    }

    /// Serves the given files, and the new ones whenever they change into a valid pair.
    pub fn follow(certificate: PathBuf, key: PathBuf) -> anyhow::Result<Self> {
        let mut files = Files::new(vec![certificate.clone(), key.clone()]);
        let (sender, receiver) = watch::channel(load(&certificate, &key)?);
        tokio::spawn(async move {
            loop {
                files.changed().await;
                match load(&certificate, &key) {
                    Ok(config) => drop(sender.send_replace(config)),
                    Err(error) => tracing::warn!(
                        error = format!("{error:#}"),
                        "keeping the old serving certificate"
                    ),
                }
            }
        });
        Ok(Self(receiver))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        TlsAcceptor::from(self.0.borrow().0.clone())
    }

    pub fn fingerprint(&self) -> String {
        self.0.borrow().1.clone()
    }
}

fn load(certificate: &Path, key: &Path) -> anyhow::Result<Served> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.with_context(|| format!("--tls-cert-file {certificate:?}"))?;
    config(
        chain,
        PrivateKeyDer::from_pem_file(key).with_context(|| format!("--tls-key-file {key:?}"))?,
    )
}

fn config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> anyhow::Result<Served> {
    let fingerprint = chain
        .first()
        .map(|leaf| crate::objects::marks::digest(leaf, 64))
        .unwrap_or_default();
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key);
    Ok((
        Arc::new(config.context("the serving certificate and key are not a usable pair")?),
        fingerprint,
    ))
}
