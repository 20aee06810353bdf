//! A Node type for the tuned kube-rs peer, which parses and keeps only what the hub does.

use k8s_openapi::{ClusterResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Deserializer};

/// The fields are only there to be held.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ProjectedNode {
    #[serde(deserialize_with = "identity_only")]
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    #[serde(rename = "providerID")]
    provider_id: Box<str>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    conditions: Box<[Condition]>,
    capacity: Capacity,
    node_info: Info,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Condition {
    r#type: Box<str>,
    status: Box<str>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Capacity {
    cpu: Box<str>,
    memory: Box<str>,
    pods: Box<str>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    kubelet_version: Box<str>,
}

fn identity_only<'de, D: Deserializer<'de>>(input: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Identity {
        name: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
    }
    let identity = Identity::deserialize(input)?;
    Ok(ObjectMeta {
        name: identity.name,
        uid: identity.uid,
        resource_version: identity.resource_version,
        ..ObjectMeta::default()
    })
}

impl k8s_openapi::Resource for ProjectedNode {
    const API_VERSION: &'static str = "v1";
    const GROUP: &'static str = "";
    const KIND: &'static str = "Node";
    const VERSION: &'static str = "v1";
    const URL_PATH_SEGMENT: &'static str = "nodes";
    type Scope = ClusterResourceScope;
}

impl k8s_openapi::Metadata for ProjectedNode {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
