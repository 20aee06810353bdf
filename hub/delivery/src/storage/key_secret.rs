//! The Secret that holds a namespace's [`DigestKey`]. It is made for the first set with secrets, and
//! is never changed or deleted.

use base64::{Engine, engine::general_purpose::STANDARD};
use cluster_tracker::{Cluster, Error, ObjectKey};
use clusterhub_api::SourceKind;
use clusterhub_core::{
    identity::set::Stamp,
    kubernetes::{
        backup, marks, requests,
        secret::{Secret, random_bytes},
    },
};
use clusterhub_manifests::{DigestKey, is_keyed};
use http::Method;
use serde_json::json;

use super::sources::{SourceError, path};
use crate::manifest_set::ManifestSet;

const NAME: &str = "clusterhub-digest-key";
const KEY: &str = "key";

pub fn location(namespace: &str) -> ObjectKey {
    ObjectKey::new(namespace, NAME)
}

pub async fn read(management: &Cluster, namespace: &str) -> Result<Option<DigestKey>, SourceError> {
    let found =
        requests::find::<Secret>(management, &path(SourceKind::Secret, namespace, NAME)).await;
    let Some(secret) = found.map_err(|error| unread(&error))? else {
        return Ok(None);
    };
    let bytes = secret.data.get(KEY).filter(|bytes| !bytes.0.is_empty());
    let bytes =
        bytes.ok_or_else(|| SourceError::Unread(format!("Secret {NAME}: has no key `{KEY}`")))?;
    Ok(Some(DigestKey::new(&bytes.0)))
}

/// Makes no new key for a set that has had one. A restore may still bring it, and another would
/// run the set's secret Jobs again.
pub async fn read_or_create(
    management: &Cluster,
    namespace: &str,
    set: Option<&ManifestSet>,
) -> Result<DigestKey, SourceError> {
    if let Some(key) = read(management, namespace).await? {
        return Ok(key);
    }
    if !set.is_some_and(has_had_a_key) {
        create(management, namespace).await?;
    }
    read(management, namespace).await?.ok_or_else(|| {
        SourceError::Unread(format!(
            "Secret {NAME}: does not exist; restore it or, if it is lost, create it with a random `{KEY}`"
        ))
    })
}

fn has_had_a_key(set: &ManifestSet) -> bool {
    Stamp::of(&set.metadata).is_some_and(|stamp| is_keyed(&stamp.revision))
        || set
            .kept_revisions()
            .iter()
            .any(|kept| is_keyed(&kept.revision))
}

async fn create(management: &Cluster, namespace: &str) -> Result<(), SourceError> {
    let secret = json!({
        "metadata": {"name": NAME, "labels": {marks::HUB: "", backup::MOVE: ""}},
        "immutable": true,
        "data": {KEY: STANDARD.encode(random_bytes())},
    });
    let collection = path(SourceKind::Secret, namespace, "");
    match requests::send::<Secret>(management, Method::POST, &collection, &secret).await {
        Err(error) if error.code() != Some(409) => Err(unread(&error)),
        _ => Ok(()),
    }
}

fn unread(error: &Error) -> SourceError {
    SourceError::Unread(format!("Secret {NAME}: {error}"))
}
