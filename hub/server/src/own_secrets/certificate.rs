//! The serving certificate that all replicas share, and its CA.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use anyhow::Context;
use cluster_tracker::ObjectKey;
use clusterhub_core::{
    config::CertificateSecret,
    kubernetes::secret::{Data, text},
};
use jiff::{Timestamp, tz::TimeZone};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use x509_parser::{extensions::GeneralName, pem::parse_x509_pem};

use super::kept::{Contents, Keeper, data};
use crate::listener::ServingCertificate;

const DAY: Duration = Duration::from_hours(24);
/// macOS refuses a server certificate that lasts over 825 days.
const LIFE_DAYS: u32 = 730;
const RENEW_DAYS_BEFORE: u32 = 90;

pub async fn keep(keeper: Keeper, secret: CertificateSecret, serving: ServingCertificate) {
    let key = ObjectKey::new(&keeper.namespace, &secret.name);
    let names = secret.names.iter().map(|name| normal(name)).collect();
    keeper.keep(key, Serving { names, serving }).await;
}

struct Serving {
    names: BTreeSet<String>,
    serving: ServingCertificate,
}

impl Contents for Serving {
    const TYPE: &str = "kubernetes.io/tls";

    fn changes(&self, stored: &Data) -> anyhow::Result<Option<Data>> {
        renewal(stored, &self.names, Timestamp::now())
    }

    fn install(&mut self, stored: Data) -> anyhow::Result<()> {
        let [chain, key, authority] =
            ["tls.crt", "tls.key", "ca.crt"].map(|key| text(&stored, key));
        self.serving.replace(&chain, &key, authority)
    }
}

/// The new data, if the certificate is missing, lacks a name or ends soon. A renewal keeps the old
/// names, so that replicas with different flags never take turns.
fn renewal(
    stored: &Data,
    wanted: &BTreeSet<String>,
    now: Timestamp,
) -> anyhow::Result<Option<Data>> {
    let mut names = wanted.clone();
    let present = text(stored, "tls.crt");
    if !present.is_empty() {
        let (old_names, end) = names_and_end(&present).context("its tls.crt is no certificate")?;
        if wanted.is_subset(&old_names) && now + DAY * RENEW_DAYS_BEFORE < end {
            return Ok(None);
        }
        names.extend(old_names);
    }
    let (mut authorities, mut authority_key) = (text(stored, "ca.crt"), text(stored, "ca.key"));
    if authority_key.is_empty() {
        let key = KeyPair::generate()?;
        // The old CA stays trusted until every replica has the new certificate.
        authorities = format!("{}{authorities}", authority().self_signed(&key)?.pem());
        authority_key = key.serialize_pem();
    }
    let issuer = Issuer::from_ca_cert_pem(&authorities, KeyPair::from_pem(&authority_key)?)?;
    let key = KeyPair::generate()?;
    let certificate = server(names, now)?.signed_by(&key, &issuer)?;
    Ok(Some(data([
        ("ca.crt", authorities),
        ("ca.key", authority_key),
        ("tls.crt", certificate.pem()),
        ("tls.key", key.serialize_pem()),
    ])))
}

/// The CA never expires.
fn authority() -> CertificateParams {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, "clusterhub-ca");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

fn server(names: BTreeSet<String>, now: Timestamp) -> anyhow::Result<CertificateParams> {
    let date = |time: Timestamp| {
        let day = TimeZone::UTC.to_datetime(time);
        rcgen::date_time_ymd(
            day.year().into(),
            day.month().unsigned_abs(),
            day.day().unsigned_abs(),
        )
    };
    // This tells addresses from host names.
    let mut params = CertificateParams::new(Vec::from_iter(names))?;
    params
        .distinguished_name
        .push(DnType::CommonName, "clusterhub");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    params.not_before = date(now - DAY);
    params.not_after = date(now + DAY * LIFE_DAYS);
    Ok(params)
}

/// An address that the certificate has as a host name does not verify, and so is left out.
fn names_and_end(pem: &str) -> anyhow::Result<(BTreeSet<String>, Timestamp)> {
    let (_, pem) = parse_x509_pem(pem.as_bytes())?;
    let certificate = pem.parse_x509()?;
    let extension = certificate.subject_alternative_name()?;
    let names = extension
        .iter()
        .flat_map(|names| &names.value.general_names);
    let names = names.filter_map(|name| match *name {
        GeneralName::DNSName(host) if host.parse::<IpAddr>().is_err() => Some(normal(host)),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(
                v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from))
                    .ok()?
                    .to_string(),
            )
        }
        _ => None,
    });
    let end = Timestamp::from_second(certificate.validity().not_after.timestamp())?;
    Ok((names.collect(), end))
}

/// The same for each spelling of a name or an address.
fn normal(name: &str) -> String {
    let name = name.trim().trim_matches(['[', ']']).to_ascii_lowercase();
    name.parse::<IpAddr>()
        .map_or(name, |address| address.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(names: &[&str]) -> BTreeSet<String> {
        names.iter().map(|name| normal(name)).collect()
    }

    #[test]
    fn a_certificate_is_renewed_under_the_same_ca_for_a_new_name_or_near_its_end() {
        let now = Timestamp::now();
        let first = names(&["Hub.example", "2001:DB8:0::1"]);
        let stored = renewal(&Data::new(), &first, now).unwrap().unwrap();
        assert_eq!(renewal(&stored, &first, now).unwrap(), None);
        assert!(renewal(&stored, &first, now + DAY * 700).unwrap().is_some());

        let second = names(&["192.0.2.1"]);
        let renewed = renewal(&stored, &second, now).unwrap().unwrap();
        assert_eq!(text(&renewed, "ca.crt"), text(&stored, "ca.crt"));
        for flags in [first, second] {
            assert_eq!(renewal(&renewed, &flags, now).unwrap(), None);
        }
    }
}
