//! Gets the agent's certificate, and renews it.

use anyhow::{Context, bail};
use jiff::{SignedDuration, Timestamp};
use rcgen::{CertificateParams, KeyPair};
use x509_parser::parse_x509_certificate;

use super::{
    hub::{Hub, RefusedByHub},
    store::Store,
};
use crate::{
    protocol::{
        identity::{JoinToken, Peer},
        messages::{Greeting, Reply},
        tls::CertifiedKey,
    },
    stored::agent_secret::{CERTIFICATE, JOINING_KEY, KEY, TOKEN},
};

/// A certificate lasts a year and is replaced after a month, so a site may be off for this long.
const LEAST_LEFT: SignedDuration = SignedDuration::from_hours(335 * 24);

struct Stored {
    pair: CertifiedKey,
    holder: Peer,
    expires: Timestamp,
}

impl Stored {
    fn of(store: &Store) -> Option<Self> {
        let pair = CertifiedKey {
            certificate: store.get(CERTIFICATE)?,
            key: store.get(KEY)?,
        };
        let der = pem::parse(&pair.certificate).ok()?.into_contents();
        let (_, certificate) = parse_x509_certificate(&der).ok()?;
        Some(Self {
            pair,
            holder: Peer::named_by(&der)?,
            expires: Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()?,
        })
    }
}

/// Joins, unless the stored certificate was issued for the token in the Secret.
pub async fn obtain(hub: &Hub, store: &mut Store<'_>) -> anyhow::Result<CertifiedKey> {
    let token = store
        .get(TOKEN)
        .and_then(|text| text.parse::<JoinToken>().ok());
    let holder = token.map(|token| Peer::Agent(token.identity()));
    let earlier = match Stored::of(store) {
        Some(stored) if holder.is_none_or(|holder| holder == stored.holder) => {
            return Ok(stored.pair);
        }
        earlier => earlier,
    };
    match (join(hub, store).await, earlier) {
        // Old manifests may have been applied again, while the certificate is still valid.
        (Err(error), Some(earlier)) if error.is::<RefusedByHub>() => {
            let problem = error.to_string();
            tracing::warn!(
                ?problem,
                "cannot join again; trying the earlier certificate"
            );
            Ok(earlier.pair)
        }
        (joined, _) => joined,
    }
}

/// The key is stored before the hub sees it, and the hub lets the same key use a token again. So a
/// crash at any point loses nothing.
async fn join(hub: &Hub, store: &mut Store<'_>) -> anyhow::Result<CertifiedKey> {
    let token = store.required(TOKEN)?;
    let key = match store.get(JOINING_KEY) {
        Some(key) => KeyPair::from_pem(&key).context("the key of the join cannot be read")?,
        None => {
            let key = KeyPair::generate()?;
            store
                .write(&[(JOINING_KEY, Some(&key.serialize_pem()))])
                .await?;
            key
        }
    };
    let request = signing_request(&key)?;
    let greeting = Greeting::Join {
        token,
        request,
        cluster_uid: store.own_cluster.cluster_uid().await?,
    };
    let (_, reply) = hub.ask(None, &greeting).await?;
    let pair = keep(store, &key, reply).await?;
    tracing::info!("joined");
    Ok(pair)
}

/// The old certificate goes on working, so a crash before the new one is stored loses nothing.
pub async fn renew_if_due(hub: &Hub, store: &mut Store<'_>) -> anyhow::Result<()> {
    let is_due = |stored: &Stored| stored.expires < Timestamp::now() + LEAST_LEFT;
    if !Stored::of(store).is_some_and(|stored| is_due(&stored)) {
        return Ok(());
    }
    store.refresh().await?;
    let stored = Stored::of(store).context("the certificate has left the Secret")?;
    let key = KeyPair::generate()?;
    let request = signing_request(&key)?;
    let (_, reply) = hub
        .ask(Some(&stored.pair), &Greeting::Renew { request })
        .await?;
    keep(store, &key, reply).await?;
    tracing::info!("renewed the certificate");
    Ok(())
}

fn signing_request(key: &KeyPair) -> anyhow::Result<String> {
    Ok(CertificateParams::default().serialize_request(key)?.pem()?)
}

async fn keep(store: &mut Store<'_>, key: &KeyPair, reply: Reply) -> anyhow::Result<CertifiedKey> {
    let Reply::Certificate { pem } = reply else {
        bail!("the hub gave no certificate");
    };
    let pair = CertifiedKey {
        certificate: pem,
        key: key.serialize_pem(),
    };
    let changes = [
        (CERTIFICATE, Some(pair.certificate.as_str())),
        (KEY, Some(pair.key.as_str())),
        (JOINING_KEY, None),
    ];
    store.write(&changes).await?;
    Ok(pair)
}
