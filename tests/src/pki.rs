//! A certificate authority for one run.

use std::sync::{Arc, LazyLock};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

/// All servers of a run share it, so that one can stand in for another behind a proxy.
pub static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| Authority::new("testbed"));

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, as PEM.
#[derive(Clone)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

/// P-256, as k3s and RKE2 issue. An API server checks the client's certificate on every request,
/// and with rcgen's default of P-384 that would be most of what a benchmark measures.
fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, new_key()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn key_pem(&self) -> String {
        self.0.key().serialize_pem()
    }

    /// A certificate that serves loopback and signs in as an administrator of this name, until
    /// `year` begins.
    pub fn issue_until(&self, name: &str, year: i32) -> Pair {
        let names = ["localhost", "gateway.localhost", "127.0.0.1", "::1"];
        let mut params = CertificateParams::new(names.map(String::from)).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params
            .distinguished_name
            .push(DnType::OrganizationName, "system:masters");
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let key = new_key();
        Pair {
            certificate: params.signed_by(&key, &self.0).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }

    pub fn issue(&self, name: &str) -> Pair {
        self.issue_until(name, 2099)
    }
}

impl Pair {
    fn chain_and_key(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).unwrap();
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap();
        (vec![certificate], key)
    }

    /// Signs in with this pair, and trusts the run's authority.
    pub fn client_config(&self) -> rustls::ClientConfig {
        let (chain, key) = self.chain_and_key();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(AUTHORITY.0.der().clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)
            .unwrap()
    }

    pub fn acceptor(&self) -> tokio_rustls::TlsAcceptor {
        let (chain, key) = self.chain_and_key();
        // A real API server takes X25519, and rustls would ask for the far slower P-384.
        let provider = Arc::new(rustls::crypto::CryptoProvider {
            kx_groups: vec![rustls::crypto::aws_lc_rs::kx_group::X25519],
            ..rustls::crypto::aws_lc_rs::default_provider()
        });
        Arc::new(
            rustls::ServerConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap(),
        )
        .into()
    }
}
