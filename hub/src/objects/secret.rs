//! Secrets and ConfigMaps, whose contents are fetched when something refers to them and never
//! cached.

use std::collections::BTreeMap;

use cluster_tracker::Projection;
use k8s_openapi::ByteString;
use serde::Deserialize;

use super::or_default;

pub type Data = BTreeMap<String, ByteString>;

#[derive(Deserialize)]
pub struct Secret {
    #[serde(default, deserialize_with = "or_default")]
    pub data: Data,
}

/// All that is cached of a Secret or ConfigMap that may not concern us: enough to tell that it
/// changed.
#[derive(PartialEq, Deserialize)]
pub struct VersionOnly {
    metadata: Version,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    resource_version: Box<str>,
}

impl Projection for VersionOnly {}

/// One key as trimmed text; empty if it is missing.
pub fn text(data: &Data, key: &str) -> String {
    data.get(key)
        .map(|bytes| encoding_rs::UTF_8.decode(&bytes.0).0.trim().to_owned())
        .unwrap_or_default()
}
