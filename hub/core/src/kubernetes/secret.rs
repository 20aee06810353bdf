//! Secrets and ConfigMaps, whose contents are fetched when something refers to them and never
//! cached.

use std::collections::BTreeMap;

use cluster_tracker::{ClusterId, Projection};
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Marks, dependent::OwnerKind, marks, or_default};

pub type Data = BTreeMap<String, ByteString>;

#[derive(Deserialize)]
pub struct Secret {
    #[serde(default)]
    pub metadata: Marks,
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
pub struct Version {
    pub resource_version: String,
}

impl Projection for VersionOnly {
    fn heap_bytes(&self) -> Option<usize> {
        Some(self.metadata.resource_version.len())
    }
}

/// One key as trimmed text; empty if it is missing.
pub fn text(data: &Data, key: &str) -> String {
    data.get(key)
        .map(|bytes| {
            encoding_rs::UTF_8
                .decode_with_bom_removal(&bytes.0)
                .0
                .trim()
                .to_owned()
        })
        .unwrap_or_default()
}

/// The bytes of a new key or token.
pub fn random_bytes() -> [u8; 32] {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).expect("aws-lc aborts if the system gives no random numbers");
    bytes
}

/// `CLUSTER-SUFFIX`, with a shorter substitute for a name that is too long.
pub fn name_for(cluster: &str, suffix: &str) -> String {
    let plain = format!("{cluster}-{suffix}");
    if marks::is_object_name(&plain) {
        return plain;
    }
    format!("{}-{suffix}", marks::label_value(cluster))
}

/// An empty Secret that has the hub's marks, and is deleted with the WorkloadCluster.
pub fn owned_by(hub: &str, id: &ClusterId, name: &str) -> Value {
    let mut secret = dependent(id, name);
    secret["metadata"]["labels"][marks::HUB] = json!(hub);
    secret["metadata"]["annotations"][marks::OWNER] = json!(marks::owner(hub, id));
    secret
}

/// An empty Secret that is deleted with the WorkloadCluster.
pub fn dependent(id: &ClusterId, name: &str) -> Value {
    let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}});
    OwnerKind::WorkloadCluster.mark(&mut secret, id.name());
    secret
}
