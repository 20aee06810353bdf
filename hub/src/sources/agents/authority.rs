//! The hub's CA, which signs the certificates of its agents and of its replicas.
//!
//! It is kept in a Secret, so that all replicas share it and it outlasts them.

use anyhow::Context;
use cluster_tracker::{Cluster, ObjectKey, Source};
use http::Method;
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKey, SanType,
};
use serde_json::json;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{
    objects::{
        marks, requests,
        secret::{Secret, text},
    },
    tunnel::{
        identity::{AgentIdentity, REPLICA_URI},
        tls::{self, CertifiedKey, HUB_SERVER_NAME},
    },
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
    pub async fn read_or_create(
        management: &Cluster,
        namespace: &str,
        hub: &str,
    ) -> anyhow::Result<Self> {
        let key = ObjectKey::new(namespace, &format!("{hub}-tunnel-ca"));
        let secrets = Source::new("v1", "secrets");
        let stored = match requests::get::<Secret>(management, &secrets.path(&key)).await {
            Err(error) if error.code() == Some(404) => {
                let new = generate(hub)?;
                let secret = json!({
                    "metadata": {"name": key.name(), "labels": {marks::HUB: hub}},
                    "type": "kubernetes.io/tls",
                    "stringData": {"tls.crt": new.certificate, "tls.key": new.key},
                });
                let path = secrets.path(&ObjectKey::new(namespace, ""));
                match requests::send(management, Method::POST, &path, &secret).await {
                    // Another replica was quicker.
                    Err(error) if error.code() == Some(409) => {
                        requests::get(management, &secrets.path(&key)).await
                    }
                    created => created,
                }
            }
            found => found,
        };
        let stored = stored.with_context(|| format!("Secret {key}"))?;
        let pair = CertifiedKey {
            certificate: text(&stored.data, "tls.crt"),
            key: text(&stored.data, "tls.key"),
        };
        Self::of(pair).with_context(|| format!("Secret {key} holds no usable CA"))
    }

    fn of(pair: CertifiedKey) -> anyhow::Result<Self> {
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

    /// Gives a certificate in PEM. An agent chooses its key, and nothing else.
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

/// It is valid from long ago and for good, since the clock of a site may be far off.
fn named(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params
}

fn generate(hub: &str) -> anyhow::Result<CertifiedKey> {
    let mut params = named(&format!("{hub} tunnel CA"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = KeyPair::generate()?;
    Ok(CertifiedKey {
        certificate: params.self_signed(&key)?.pem(),
        key: key.serialize_pem(),
    })
}

/// It never leaves this process.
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
