//! The hub's CA, which signs the certificates of its agents and of its replicas.

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKey, SanType,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::protocol::{
    identity::{AgentIdentity, REPLICA_URI},
    tls::{self, CertifiedKey, HUB_SERVER_NAME},
};

const AGENT_LIFE: SignedDuration = SignedDuration::from_hours(365 * 24);

pub struct Authority {
    /// In PEM.
    pub certificate: String,
    pub acceptor: TlsAcceptor,
    pub outer_acceptor: TlsAcceptor,
    /// For dialling another replica.
    pub connector: TlsConnector,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn of(pair: CertifiedKey) -> anyhow::Result<Self> {
        let issuer = Issuer::from_ca_cert_pem(&pair.certificate, KeyPair::from_pem(&pair.key)?)?;
        let replica = replica_key(&issuer)?;
        Ok(Self {
            acceptor: tls::acceptor(&pair.certificate, &replica)?,
            outer_acceptor: tls::outer_acceptor(&replica)?,
            connector: tls::connector(&pair.certificate, Some(&replica))?,
            certificate: pair.certificate,
            issuer,
        })
    }

    /// Returns a certificate in PEM. An agent chooses its key, and nothing else.
    pub fn sign(&self, agent: &AgentIdentity, key: &PublicKey) -> anyhow::Result<String> {
        let mut params = named("clusterhub agent");
        params.subject_alt_names = vec![SanType::URI(agent.uri().try_into()?)];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        let end = TimeZone::UTC.to_datetime(Timestamp::now() + AGENT_LIFE);
        params.not_after = rcgen::date_time_ymd(
            end.year().into(),
            end.month().unsigned_abs(),
            end.day().unsigned_abs(),
        );
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}

/// The certificate is valid from long ago and never expires, since the clock of a site may be far
/// off.
fn named(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params
}

pub fn generate(hub: &str) -> anyhow::Result<CertifiedKey> {
    let mut params = named(&format!("{hub} tunnel CA"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = KeyPair::generate()?;
    Ok(CertifiedKey {
        certificate: params.self_signed(&key)?.pem(),
        key: key.serialize_pem(),
    })
}

/// A certificate and key for this replica. The key never leaves this process.
fn replica_key(issuer: &Issuer<'_, KeyPair>) -> anyhow::Result<CertifiedKey> {
    let mut params = named("clusterhub replica");
    params.subject_alt_names = vec![
        SanType::DnsName(HUB_SERVER_NAME.try_into()?),
        SanType::URI(REPLICA_URI.try_into()?),
    ];
    params.extended_key_usages = vec![
        ExtendedKeyUsagePurpose::ServerAuth,
        ExtendedKeyUsagePurpose::ClientAuth,
    ];
    let key = KeyPair::generate()?;
    Ok(CertifiedKey {
        certificate: params.signed_by(&key, issuer)?.pem(),
        key: key.serialize_pem(),
    })
}
