//! Certificates and keys, accepted where Go accepts them.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use pem::Pem;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{hash::HashAlgorithm, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::parse_x509_certificate;

use super::provider::provider;

// About 100 KB, so all clusters share one copy.
static SYSTEM_ROOTS: LazyLock<RootCertStore> =
    LazyLock::new(|| roots(&rustls_native_certs::load_native_certs().certs));

fn roots(certificates: &[CertificateDer<'static>]) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    roots
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(without_bom(pem))
        .flatten()
        .collect()
}

fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(pem)
}

/// Which server certificates a client accepts.
#[derive(Clone, Debug, PartialEq)]
pub enum Authority {
    /// Those signed by one of the system's CAs.
    System,
    /// These, and those signed by one of them.
    Certificates(Arc<[CertificateDer<'static>]>),
    /// The one whose SHA-256 is this in hex, whatever names it has.
    Fingerprint(String),
    /// Any.
    Unverified,
}

impl Authority {
    /// A client's TLS settings, with no client certificate.
    pub fn client_config(&self) -> ClientConfig {
        client_config(self, None)
    }

    /// The text for [`Self::Fingerprint`].
    pub fn fingerprint(certificate: &[u8]) -> String {
        let suites = provider().cipher_suites.iter();
        let mut hashes = suites.filter_map(|suite| Some(suite.tls13()?.common.hash_provider));
        let sha256 = hashes.find(|hash| hash.algorithm() == HashAlgorithm::SHA256);
        hex::encode(sha256.expect("TLS 1.3 requires it").hash(certificate))
    }

    /// Reads the certificates of a CA file.
    pub fn from_pem(pem: &[u8]) -> Result<Self, &'static str> {
        let certificates = certificates(pem);
        if roots(&certificates).is_empty() {
            return Err("holds no usable PEM certificate");
        }
        Ok(Self::Certificates(certificates.into()))
    }
}

impl ServerCertVerifier for Authority {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chains_to = |roots: &RootCertStore| {
            let leaf = ParsedCertificate::try_from(leaf)?;
            let algorithms = provider().signature_verification_algorithms;
            verify_server_cert_signed_by_trust_anchor(
                &leaf,
                roots,
                intermediates,
                now,
                algorithms.all,
            )
        };
        match self {
            Self::Unverified => return Ok(ServerCertVerified::assertion()),
            Self::Fingerprint(wanted) if *wanted == Self::fingerprint(leaf) => {
                return Ok(ServerCertVerified::assertion());
            }
            Self::Fingerprint(_) => return Err(CertificateError::UnknownIssuer.into()),
            Self::System => chains_to(&SYSTEM_ROOTS)?,
            // Go accepts a server certificate that is itself in the bundle, CA or not; webpki does
            // not.
            Self::Certificates(trusted) if trusted.iter().any(|pinned| pinned == leaf) => {
                check_dates(leaf, now)?
            }
            Self::Certificates(trusted) => chains_to(&roots(trusted))?,
        }
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(
            message,
            certificate,
            signed,
            &provider().signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(
            message,
            certificate,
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

fn check_dates(certificate: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let (_, parsed) =
        parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    match now.as_secs() as i64 {
        now if now < parsed.validity.not_before.timestamp() => Err(CertificateError::NotValidYet),
        now if now > parsed.validity.not_after.timestamp() => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

#[derive(Clone)]
pub(crate) struct ClientCertificate {
    key: Arc<CertifiedKey>,
    pub expires: Option<Timestamp>,
}

/// Which half of a client certificate is wrong, and how.
pub(super) enum BadPair {
    Certificate(&'static str),
    Key(&'static str),
}

impl ClientCertificate {
    pub(super) fn from_pem(certificate: &[u8], key: &[u8]) -> Result<Self, BadPair> {
        let chain = certificates(certificate);
        // Not parsed by rustls, which refuses the X.509 v1 certificates that MicroK8s issues.
        let leaf = chain
            .first()
            .and_then(|leaf| parse_x509_certificate(leaf).ok());
        let (_, leaf) = leaf.ok_or(BadPair::Certificate("holds no usable PEM certificate"))?;
        // Go takes any label that ends so, and detects the key's type from its encoding.
        let blocks = pem::parse_many(key).unwrap_or_default();
        let is_key = |block: &Pem| block.tag().ends_with("PRIVATE KEY");
        let is_encrypted = |block: &Pem| {
            block.tag().starts_with("ENCRYPTED") || block.headers().get("DEK-Info").is_some()
        };
        let key = blocks
            .into_iter()
            .find(|block| is_key(block) && !is_encrypted(block));
        let key = key.ok_or(BadPair::Key("holds no unencrypted PEM private key"))?;
        let key = PrivateKeyDer::try_from(key.into_contents()).ok();
        let key = key.and_then(|key| provider().key_provider.load_private_key(key).ok());
        let key = key.ok_or(BadPair::Key(
            "is not a supported key; use RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or \
             Ed25519",
        ))?;
        if key
            .public_key()
            .is_some_and(|public| public.as_ref() != leaf.public_key().raw)
        {
            return Err(BadPair::Key("does not belong to the client certificate"));
        }
        let expires = Timestamp::from_second(leaf.validity.not_after.timestamp()).ok();
        Ok(Self {
            key: Arc::new(CertifiedKey::new(chain.clone(), key)),
            expires,
        })
    }
}

impl PartialEq for ClientCertificate {
    fn eq(&self, other: &Self) -> bool {
        self.key.cert == other.key.cert
    }
}

pub(crate) fn client_config(
    authority: &Authority,
    certificate: Option<&ClientCertificate>,
) -> ClientConfig {
    let builder = ClientConfig::builder_with_provider(provider().clone())
        .with_safe_default_protocol_versions()
        .expect("a provider supports TLS 1.2 or 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(authority.clone()));
    let mut config = match certificate {
        Some(client) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(client.key.clone())))
        }
        None => builder.with_no_client_auth(),
    };
    // Connections last for days, so a session cache would only cost memory.
    config.resumption = Resumption::disabled();
    config
}
