//! Reads a set's ConfigMaps and Secrets.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use cluster_tracker::{Cluster, Error, ObjectKey, Source};
use clusterhub_api::{ManifestSource, SourceKind};
use clusterhub_core::kubernetes::{or_default, requests, secret::Data};
use clusterhub_manifests::{
    Bundle, ReadOptions, Reader,
    packed::{self, Joiner, Part, Unpacked},
};
use serde::Deserialize;

pub const SECRET_TYPE: &str = "clusterhub.dev/manifests";

/// What one source holds.
pub struct Contents {
    /// Such as `ConfigMap base`.
    name: String,
    is_secret: bool,
    keys: BTreeMap<String, Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    /// Only a change to the sources can fix this.
    #[error("{0}")]
    Invalid(String),
    /// A retry may fix this.
    #[error("{0}")]
    Unread(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
    r#type: String,
    #[serde(deserialize_with = "or_default")]
    data: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    binary_data: Data,
}

pub fn plural(kind: SourceKind) -> &'static str {
    if kind == SourceKind::Secret {
        "secrets"
    } else {
        "configmaps"
    }
}

/// An empty name gives the collection.
pub fn path(kind: SourceKind, namespace: &str, name: &str) -> String {
    Source::new("v1", plural(kind)).path(&ObjectKey::new(namespace, name))
}

pub fn describe(source: &ManifestSource) -> String {
    format!("{:?} {}", source.kind, source.name)
}

/// Fetches and parses. The parsing is done off the runtime's threads.
pub async fn load(
    management: &Cluster,
    namespace: &str,
    sources: &[ManifestSource],
    options: ReadOptions,
) -> Result<Bundle, SourceError> {
    let mut fetched = Vec::new();
    for source in sources {
        fetched.push(fetch(management, namespace, source).await?);
    }
    let parsed = tokio::task::spawn_blocking(move || parse(&fetched, options)).await;
    let parsed = parsed.unwrap_or_else(|_| Err("the YAML parser failed on these sources".into()));
    parsed.map_err(SourceError::Invalid)
}

async fn fetch(
    management: &Cluster,
    namespace: &str,
    source: &ManifestSource,
) -> Result<Contents, SourceError> {
    let name = describe(source);
    let unread = |error: Error| match error.code() {
        Some(404) => SourceError::Invalid(format!("{name}: does not exist")),
        _ => SourceError::Unread(format!("{name}: {error}")),
    };
    let stored: Stored = requests::get(management, &path(source.kind, namespace, &source.name))
        .await
        .map_err(unread)?;
    let is_secret = source.kind == SourceKind::Secret;
    if is_secret && stored.r#type != SECRET_TYPE {
        // Otherwise any Secret of the namespace could be copied out to a cluster.
        return Err(SourceError::Invalid(format!(
            "{name}: must have the type {SECRET_TYPE}"
        )));
    }
    let mut keys = BTreeMap::new();
    for (key, text) in stored.data {
        let bytes = if is_secret {
            STANDARD.decode(text).unwrap_or_default()
        } else {
            text.into_bytes()
        };
        keys.insert(key, bytes);
    }
    for (key, bytes) in stored.binary_data {
        keys.insert(key, bytes.0);
    }
    Ok(Contents {
        name,
        is_secret,
        keys,
    })
}

/// Reads parts as the hub will once they are stored.
pub fn unpack(parts: &[Part], options: ReadOptions) -> Result<Bundle, String> {
    let stored = |part: &Part| Contents {
        name: "the packed manifests".into(),
        is_secret: part.secret,
        keys: [(part.key.clone(), part.bytes.clone())].into(),
    };
    parse(&parts.iter().map(stored).collect::<Vec<_>>(), options)
}

fn parse(sources: &[Contents], options: ReadOptions) -> Result<Bundle, String> {
    let mut reader = Reader::of_stored_sources(options);
    let mut joiner = Joiner::default();
    for Contents {
        name,
        is_secret,
        keys,
    } in sources
    {
        match keys.first_key_value() {
            Some((key, bytes)) if keys.len() == 1 && packed::is_part(key) => {
                let unpacked = joiner
                    .add(key, bytes, *is_secret)
                    .map_err(|problem| format!("{name}: {problem}"))?;
                if let Some(Unpacked { text, secret }) = unpacked {
                    reader.source(name, |reader| reader.file(name, secret, &text))?;
                }
            }
            _ => reader.source(name, |reader| {
                for (key, bytes) in keys {
                    reader.file(&format!("{name}, key {key}"), *is_secret, bytes)?;
                }
                Ok(())
            })?,
        }
    }
    joiner.finish()?;
    Ok(reader.finish())
}
