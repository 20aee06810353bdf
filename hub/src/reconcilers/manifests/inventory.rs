//! The inventory of what a set applied to a cluster. It lives in that cluster, as a ConfigMap.

use std::collections::BTreeMap;

use cluster_tracker::{ObjectKey, Projection, Source};
use kube::core::{Expression, Selector};
use serde::{Deserialize, Serialize};

use super::parse::Identity;
use crate::objects::{Labels, Marks, converge::Managed, marks, or_default};

const NAMESPACE: &str = "kube-system";
const LABEL: &str = "clusterhub.dev/inventory";
const KEY: &str = "inventory.json";
const VERSION: u32 = 1;

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct InventoryConfigMap {
    metadata: Marks,
    #[serde(deserialize_with = "or_default")]
    data: Labels,
}

impl Projection for InventoryConfigMap {}

impl Managed for InventoryConfigMap {
    const KIND: &'static str = "ConfigMap";
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// The revision that was last tried.
    pub revision: String,
    pub objects: BTreeMap<Identity, Entry>,
}

/// An object is entered before it is applied, with nothing but its API version, so that a crash
/// loses none.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub api_version: String,
    pub uid: String,
    /// Of the manifest.
    pub digest: String,
    /// [`LiveObject::fields`](super::live::LiveObject::fields) just after the apply.
    pub fields: String,
    /// It is a Job that has failed, which must be known after its TTL has removed it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
}

#[derive(Deserialize, Serialize)]
struct Format {
    version: u32,
    revision: String,
    objects: Vec<Row>,
}

#[derive(Deserialize, Serialize)]
struct Row {
    #[serde(flatten)]
    identity: Identity,
    #[serde(flatten)]
    entry: Entry,
}

pub fn source(hub: &str) -> Source {
    let ours = Selector::from_iter([
        Expression::Equal(marks::HUB.into(), hub.into()),
        Expression::Exists(LABEL.into()),
    ]);
    Source::new("v1", "configmaps")
        .within(NAMESPACE)
        .labelled(ours)
        .optional()
}

pub fn key(owner: &str) -> ObjectKey {
    let set = marks::slug(owner.rsplit('/').next().unwrap_or_default(), 30);
    ObjectKey::new(
        NAMESPACE,
        &format!("clusterhub-{set}-{}", marks::digest(owner, 16)),
    )
}

impl Inventory {
    pub fn read(stored: &InventoryConfigMap) -> Result<Self, &'static str> {
        let json: serde_json::Value = stored
            .data
            .get(KEY)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        if json["version"].as_u64() > Some(VERSION.into()) {
            return Err("was written by a newer hub; upgrade this one");
        }
        let Format {
            revision, objects, ..
        } = serde_json::from_value(json)
            .map_err(|_| "cannot be read; delete it to start afresh")?;
        Ok(Self {
            revision,
            objects: objects
                .into_iter()
                .map(|row| (row.identity, row.entry))
                .collect(),
        })
    }

    pub fn to_config_map(
        &self,
        hub: &str,
        owner: &str,
        existing: Option<&InventoryConfigMap>,
    ) -> InventoryConfigMap {
        let mut metadata = existing
            .map(|existing| existing.metadata.clone())
            .unwrap_or_default();
        metadata.labels.extend([
            (marks::HUB.into(), hub.into()),
            (LABEL.into(), "true".into()),
        ]);
        metadata
            .annotations
            .insert(marks::OWNER.into(), owner.into());
        let objects = self
            .objects
            .clone()
            .into_iter()
            .map(|(identity, entry)| Row { identity, entry })
            .collect();
        let json = serde_json::json!(Format {
            version: VERSION,
            revision: self.revision.clone(),
            objects
        });
        InventoryConfigMap {
            metadata,
            data: [(KEY.into(), json.to_string())].into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As users have it stored. Never change this text: add another for a new version.
    const VERSION_1: &str = r#"{"objects":[{"apiVersion":"apps/v1","digest":"d","fields":"f","group":"apps","kind":"Deployment","name":"web","namespace":"shop","uid":"u"}],"revision":"r","version":1}"#;

    #[test]
    fn version_1_opens_whole_and_a_newer_one_is_refused() {
        let stored = |text: &str| InventoryConfigMap {
            data: [(KEY.into(), text.into())].into(),
            ..InventoryConfigMap::default()
        };
        let inventory = Inventory::read(&stored(VERSION_1)).unwrap();
        assert_eq!(
            inventory.to_config_map("h", "h/n/c/s", None).data[KEY],
            VERSION_1
        );
        assert_eq!(
            key("h/n/c/s").name(),
            format!("clusterhub-s-{}", marks::digest("h/n/c/s", 16))
        );
        assert!(
            Inventory::read(&stored(r#"{"version": 2}"#))
                .unwrap_err()
                .contains("newer")
        );
        assert!(Inventory::read(&stored("oops")).is_err());
    }
}
