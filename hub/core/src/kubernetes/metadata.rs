//! Pieces that projections of Kubernetes objects have in common.

use std::collections::BTreeMap;

use cluster_tracker::Projection;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Deserializer, Serialize};

pub type Labels = BTreeMap<String, String>;

/// Go writes `null` for many empty lists and maps.
pub fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// The metadata that people and controllers set.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub namespace: String,
    pub name: String,
    pub generation: i64,
    #[serde(deserialize_with = "or_default")]
    pub labels: Labels,
    #[serde(deserialize_with = "annotations")]
    pub annotations: Labels,
    #[serde(deserialize_with = "or_default")]
    pub finalizers: Vec<String>,
    pub creation_timestamp: Option<jiff::Timestamp>,
    pub deletion_timestamp: Option<jiff::Timestamp>,
}

/// Leaves out kubectl's copy of the whole object, which for a Secret holds its data.
fn annotations<'de, D: Deserializer<'de>>(input: D) -> Result<Labels, D::Error> {
    let mut annotations: Labels = or_default(input)?;
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    Ok(annotations)
}

impl From<&ObjectMeta> for Meta {
    fn from(whole: &ObjectMeta) -> Self {
        let whole = whole.clone();
        Self {
            namespace: whole.namespace.unwrap_or_default(),
            name: whole.name.unwrap_or_default(),
            generation: whole.generation.unwrap_or_default(),
            labels: whole.labels.unwrap_or_default(),
            annotations: whole.annotations.unwrap_or_default(),
            finalizers: whole.finalizers.unwrap_or_default(),
            creation_timestamp: whole.creation_timestamp.map(|time| time.0),
            deletion_timestamp: whole.deletion_timestamp.map(|time| time.0),
        }
    }
}

impl Meta {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

/// The labels and annotations of an object that the hub writes.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Marks {
    #[serde(deserialize_with = "or_default")]
    pub labels: Labels,
    #[serde(deserialize_with = "annotations")]
    pub annotations: Labels,
}

impl Marks {
    pub fn owner(&self) -> Option<&str> {
        self.annotations
            .get(super::marks::OWNER)
            .map(String::as_str)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeAddresses {
    pub addresses: Vec<NodeAddress>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeAddress {
    r#type: String,
    address: String,
}

impl NodeAddresses {
    pub fn of_type(&self, kind: &str) -> impl Iterator<Item = &str> {
        self.addresses
            .iter()
            .filter(move |entry| entry.r#type == kind)
            .map(|entry| entry.address.as_str())
    }
}

/// An object of which only the metadata matters.
#[derive(PartialEq, Deserialize)]
pub struct MetaOnly {
    pub metadata: Meta,
}

impl Projection for MetaOnly {}

/// A condition that another controller wrote.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ObservedCondition {
    pub r#type: String,
    pub status: String,
}

pub fn is_true(conditions: &[ObservedCondition], kind: &str) -> bool {
    conditions
        .iter()
        .any(|condition| condition.r#type == kind && condition.status == "True")
}

/// The merge patch that turns one map into another.
pub fn map_patch(old: &Labels, new: &Labels) -> BTreeMap<String, Option<String>> {
    let removed = old.keys().map(|key| (key.clone(), None));
    removed
        .chain(
            new.iter()
                .map(|(key, value)| (key.clone(), Some(value.clone()))),
        )
        .collect()
}
