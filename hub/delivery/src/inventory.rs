//! The inventory of what a set applied to a cluster. It lives in that cluster, as a ConfigMap.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use cluster_tracker::{ObjectKey, Projection, Source};
use clusterhub_core::{
    compact::{Compressed, Interned},
    identity::{installation::CLAIMED_BY, set::Stamp},
    kubernetes::{Labels, Marks, converge::Managed, heap, marks, or_default},
};
use clusterhub_manifests::{Identity, Manifest};
use compact_str::CompactString;
use kube::core::{Expression, Selector};
use serde::{Deserialize, Serialize};

use crate::live::Owner;

const LABEL: &str = "clusterhub.dev/inventory";
const KEY: &str = "inventory.json";
const VERSION: u64 = 2;

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct InventoryConfigMap {
    metadata: Marks,
    #[serde(deserialize_with = "or_default")]
    data: Labels,
}

/// An [`InventoryConfigMap`] as the hub caches it, for each set on each cluster.
#[derive(PartialEq, Deserialize, Serialize)]
#[serde(from = "InventoryConfigMap")]
pub struct CachedInventory {
    #[serde(skip)]
    pub owner: Option<Interned<str>>,
    /// The mark of the installation that last wrote the inventory.
    #[serde(skip)]
    pub claim: Option<Interned<str>>,
    #[serde(flatten)]
    pub config_map: Compressed<InventoryConfigMap>,
}

impl From<InventoryConfigMap> for CachedInventory {
    fn from(config_map: InventoryConfigMap) -> Self {
        let claim = config_map.metadata.annotations.get(CLAIMED_BY);
        Self {
            owner: config_map.metadata.owner().map(Into::into),
            claim: claim.map(|claim| claim.as_str().into()),
            config_map: Compressed::of(&config_map),
        }
    }
}

impl PartialEq<InventoryConfigMap> for CachedInventory {
    fn eq(&self, other: &InventoryConfigMap) -> bool {
        self.config_map.open() == *other
    }
}

impl Projection for CachedInventory {
    fn heap_bytes(&self) -> Option<usize> {
        let marks = heap::of_texts::<&str>(
            self.owner
                .as_deref()
                .into_iter()
                .chain(self.claim.as_deref()),
        );
        Some(marks + self.config_map.heap_bytes())
    }
}

impl Managed for CachedInventory {
    const KIND: &'static str = "ConfigMap";
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// The ID of the set that wrote it. Version 1 has none.
    pub set_id: Option<String>,
    /// The revision that was last tried.
    pub revision: String,
    /// The sequence of the revision's stamp.
    pub sequence: i64,
    /// The owner mark under the cluster's former name, which objects may still have.
    pub former_mark: Option<String>,
    /// The set has hooks for only one kind of release, and has not been upgraded here yet.
    pub is_install: bool,
    pub objects: BTreeMap<Identity, Entry>,
}

/// An object is entered before it is applied, with nothing but its API version, so that a crash
/// loses none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub api_version: CompactString,
    pub uid: String,
    /// The manifest's digest.
    pub digest: CompactString,
    /// [`LiveObject::fields`](super::live::LiveObject::fields) just after the apply.
    pub fields: CompactString,
    /// The object is a Job that has failed, which must be known after its TTL has removed it.
    pub failed: bool,
    /// The object would not be deleted on leaving the set.
    pub spared: bool,
}

/// All that another version of the format is sure to have.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

/// The fields here and in a row are sorted by name, as every release writes them. Another order
/// would have all inventories written again after an upgrade.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Format {
    #[serde(skip_serializing_if = "Option::is_none")]
    former_mark: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    install: bool,
    objects: Vec<Row>,
    revision: String,
    #[serde(default)]
    sequence: i64,
    set_id: Option<String>,
    version: u64,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(default)]
    api_version: CompactString,
    #[serde(default)]
    digest: CompactString,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    failed: bool,
    #[serde(default)]
    fields: CompactString,
    group: CompactString,
    kind: CompactString,
    name: CompactString,
    namespace: CompactString,
    /// Absent where the kind alone says it.
    #[serde(skip_serializing_if = "Option::is_none")]
    spared: Option<bool>,
    #[serde(default)]
    uid: String,
}

impl Row {
    fn join((identity, entry): (&Identity, &Entry)) -> Self {
        Self {
            api_version: entry.api_version.clone(),
            digest: entry.digest.clone(),
            failed: entry.failed,
            fields: entry.fields.clone(),
            group: identity.group.clone(),
            kind: identity.kind.clone(),
            name: identity.name.clone(),
            namespace: identity.namespace.clone(),
            spared: Some(entry.spared).filter(|spared| *spared != identity.holds_data()),
            uid: entry.uid.clone(),
        }
    }

    fn split(self) -> (Identity, Entry) {
        let identity = Identity {
            group: self.group,
            kind: self.kind,
            namespace: self.namespace,
            name: self.name,
        };
        let entry = Entry {
            api_version: self.api_version,
            uid: self.uid,
            digest: self.digest,
            fields: self.fields,
            failed: self.failed,
            spared: self.spared.unwrap_or(identity.holds_data()),
        };
        (identity, entry)
    }
}

pub fn source(owner: &Owner) -> Source {
    let ours = Selector::from_iter([
        Expression::Equal(marks::HUB.into(), owner.hub.clone()),
        Expression::Exists(LABEL.into()),
    ]);
    Source::new("v1", "configmaps")
        .within(&owner.system_namespace)
        .labelled(ours)
        .optional()
}

pub fn key(owner: &Owner) -> ObjectKey {
    let set = marks::slug(&owner.set, 30);
    ObjectKey::new(
        &owner.system_namespace,
        &format!("clusterhub-{set}-{}", marks::digest(&owner.mark, 16)),
    )
}

impl Inventory {
    pub fn read(stored: &InventoryConfigMap) -> Result<Self, &'static str> {
        let text = stored.data.get(KEY).map_or("", String::as_str);
        let is_newer = |Versioned { version }| version > VERSION;
        match serde_json::from_str::<Format>(text) {
            Ok(format) if format.version <= VERSION => Ok(Self {
                set_id: format.set_id,
                revision: format.revision,
                sequence: format.sequence,
                former_mark: format.former_mark,
                is_install: format.install,
                objects: format.objects.into_iter().map(Row::split).collect(),
            }),
            _ if serde_json::from_str(text).is_ok_and(is_newer) => {
                Err("was written by a newer hub; upgrade this one")
            }
            _ => Err("cannot be read; delete it to start afresh"),
        }
    }

    /// Passes the inventory to a later set of the same name. That set takes over the objects that
    /// it also has, and leaves the others in place.
    pub fn pass_to(&mut self, set_id: &str, wanted: &[Arc<Manifest>]) {
        let wanted: HashSet<&Identity> = wanted.iter().map(|manifest| &manifest.identity).collect();
        self.objects.retain(|identity, _| wanted.contains(identity));
        self.set_id = Some(set_id.into());
        self.sequence = 0;
    }

    pub fn stamp(&self) -> Stamp {
        Stamp {
            revision: self.revision.clone(),
            sequence: self.sequence,
        }
    }

    /// The objects that are known to have been applied.
    pub fn applied(&self) -> impl Iterator<Item = (&Identity, &Entry)> {
        let objects = self.objects.iter();
        objects.filter(|(_, entry)| !entry.uid.is_empty())
    }

    /// The objects that would be deleted if the set had only these.
    pub fn pruned_unless_in(&self, wanted: &HashSet<&Identity>) -> Vec<&Identity> {
        self.applied()
            .filter(|(identity, entry)| !entry.spared && !wanted.contains(identity))
            .map(|(identity, _)| identity)
            .collect()
    }

    pub fn to_config_map(
        &self,
        hub: &str,
        owner: &str,
        claim: &str,
        existing: Option<&InventoryConfigMap>,
    ) -> InventoryConfigMap {
        let mut metadata = existing
            .map(|existing| existing.metadata.clone())
            .unwrap_or_default();
        metadata.labels.extend([
            (marks::HUB.into(), hub.into()),
            (LABEL.into(), "true".into()),
        ]);
        metadata.annotations.extend([
            (marks::OWNER.into(), owner.into()),
            (CLAIMED_BY.into(), claim.into()),
        ]);
        let format = Format {
            former_mark: self.former_mark.clone(),
            install: self.is_install,
            sequence: self.sequence,
            set_id: self.set_id.clone(),
            objects: self.objects.iter().map(Row::join).collect(),
            revision: self.revision.clone(),
            version: VERSION,
        };
        let json = serde_json::to_string(&format).expect("it holds only texts, flags and numbers");
        InventoryConfigMap {
            metadata,
            data: [(KEY.into(), json)].into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As users have it stored. Never change this text: add another for a new version.
    const VERSION_1: &str = r#"{"objects":[{"apiVersion":"apps/v1","digest":"d","fields":"f","group":"apps","kind":"Deployment","name":"web","namespace":"shop","uid":"u"}],"revision":"r","version":1}"#;
    const VERSION_2: &str = r#"{"formerMark":"h/n/old/s","install":true,"objects":[{"apiVersion":"apps/v1","digest":"d","fields":"f","group":"apps","kind":"Deployment","name":"web","namespace":"shop","spared":true,"uid":"u"}],"revision":"r","sequence":7,"setId":"i","version":2}"#;

    #[test]
    fn every_version_opens_whole_and_a_newer_one_is_refused() {
        let stored = |text: &str| InventoryConfigMap {
            data: [(KEY.into(), text.into())].into(),
            ..InventoryConfigMap::default()
        };
        let written_again = |text: &str| {
            let inventory = Inventory::read(&stored(text)).unwrap();
            inventory.to_config_map("h", "h/n/c/s", "", None).data[KEY].clone()
        };
        assert_eq!(written_again(VERSION_2), VERSION_2);
        assert_eq!(
            written_again(VERSION_1),
            VERSION_1.replace(r#""version":1"#, r#""sequence":0,"setId":null,"version":2"#)
        );
        let cluster = cluster_tracker::ClusterId::new("n", "c");
        assert_eq!(
            key(&Owner::new("h", &cluster, "kube-system", "s")).name(),
            format!("clusterhub-s-{}", marks::digest("h/n/c/s", 16))
        );
        assert!(
            Inventory::read(&stored(r#"{"version": 3}"#))
                .unwrap_err()
                .contains("newer")
        );
        assert!(Inventory::read(&stored("oops")).is_err());
    }
}
