//! The server's certificate.

use std::sync::Arc;

use anyhow::Context;
use cluster_tracker::{Authority, provider};
use clusterhub_core::config::{CertificateFiles, files::Files};
use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

/// Cheap to clone; the clones follow a reload.
#[derive(Clone)]
pub struct ServingCertificate(Arc<RwLock<Loaded>>);

struct Loaded {
    acceptor: TlsAcceptor,
    /// The certificate's SHA-256.
    fingerprint: String,
    /// The PEM of its CA, if the hub keeps the certificate itself.
    authority: Option<String>,
}

impl ServingCertificate {
    pub fn self_signed() -> anyhow::Result<Self> {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let names = ["localhost".into(), "127.0.0.1".into(), "::1".into()];
        let certificate = rcgen::CertificateParams::new(names)?.self_signed(&key)?;
        let loaded = Loaded::new(
            vec![certificate.der().clone()],
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        )?;
        Ok(Self(Arc::new(RwLock::new(loaded))))
    }

    /// Also returns the task that reads the files again whenever they change into a valid pair.
    pub fn from_files(paths: CertificateFiles) -> anyhow::Result<(Self, impl Future<Output = ()>)> {
        let files = Files::new(vec![paths.certificate.clone(), paths.key.clone()]);
        let certificate = Self(Arc::new(RwLock::new(Loaded::read(&paths)?)));
        let shared = certificate.0.clone();
        let reloading = files.reload_on_change("keeping the old serving certificate", move |_| {
            let loaded = Loaded::read(&paths)?;
            *shared.write() = loaded;
            Ok(())
        });
        Ok((certificate, reloading))
    }

    /// Takes the contents of the hub's own Secret, in PEM.
    pub fn replace(&self, chain: &str, key: &str, authority: String) -> anyhow::Result<()> {
        let chain: Result<_, _> = CertificateDer::pem_slice_iter(chain.as_bytes()).collect();
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).context("tls.key")?;
        *self.0.write() = Loaded {
            authority: Some(authority),
            ..Loaded::new(chain.context("tls.crt")?, key)?
        };
        Ok(())
    }

    /// None until [`Self::replace`] has been called.
    pub fn authority(&self) -> Option<String> {
        self.0.read().authority.clone()
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.read().acceptor.clone()
    }

    pub fn fingerprint(&self) -> String {
        self.0.read().fingerprint.clone()
    }
}

impl Loaded {
    fn read(paths: &CertificateFiles) -> anyhow::Result<Self> {
        let CertificateFiles { certificate, key } = paths;
        let chain = CertificateDer::pem_file_iter(certificate)
            .and_then(Iterator::collect)
            .with_context(|| format!("--tls-cert-file {certificate:?}"))?;
        let key =
            PrivateKeyDer::from_pem_file(key).with_context(|| format!("--tls-key-file {key:?}"))?;
        Self::new(chain, key)
    }

    fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> anyhow::Result<Self> {
        let fingerprint = chain
            .first()
            .map(|leaf| Authority::fingerprint(leaf))
            .unwrap_or_default();
        let mut config = ServerConfig::builder_with_provider(provider().clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .context("the serving certificate and key are not a usable pair")?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self {
            acceptor: Arc::new(config).into(),
            fingerprint,
            authority: None,
        })
    }
}
