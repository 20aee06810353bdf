//! A copy of one cluster's history, in a ConfigMap beside its WorkloadCluster.
//!
//! The copy includes the uptime so far, so it needs no Lease. It outlives the WorkloadCluster, and
//! a backup that drops the status keeps it. `docs/formats.md` describes its format.

use std::time::Duration;

use cluster_tracker::{ClusterId, Index, IndexEntry, ObjectKey, Projection, Source};
use clusterhub_core::{
    compact::Compressed,
    identity::garbage::{self, Evidence},
    kubernetes::{Labels, Meta, backup, marks, or_default},
    management::Management,
    workload_cluster::WorkloadCluster,
};
use jiff::Timestamp;
use kube::core::Expression;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{format, ledger::Ledger};

/// Label: the hub's name.
const HISTORY_OF: &str = "clusterhub.dev/history-of";
const KEY: &str = "history.json";
const VERSION: u32 = 1;

#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Copy {
    version: u32,
    #[serde(skip)]
    pub namespace: String,
    pub name: String,
    /// Empty if the hub never learnt it.
    pub cluster_uid: String,
    /// When the WorkloadCluster was created.
    pub registered: Option<Timestamp>,
    pub labels: Compressed<Labels>,
    /// Whether the hub saw the WorkloadCluster deleted.
    pub removed: bool,
    history: Compressed<String>,
    /// When its ConfigMap was created; none before it is stored.
    #[serde(skip)]
    stored: Option<Timestamp>,
}

impl Copy {
    /// `ledger` is settled.
    pub fn of(cluster: &WorkloadCluster, ledger: &Ledger) -> Self {
        Self {
            version: VERSION,
            namespace: cluster.metadata.namespace.clone(),
            name: cluster.metadata.name.clone(),
            cluster_uid: cluster.cluster_uid().unwrap_or_default().into(),
            registered: cluster.metadata.creation_timestamp,
            labels: Compressed::of(&cluster.metadata.labels),
            removed: false,
            history: Compressed::of(&format::encode(ledger)),
            stored: None,
        }
    }

    /// The last copy of a WorkloadCluster that has been deleted.
    pub fn of_removed(cluster: &WorkloadCluster, ledger: &Ledger) -> Self {
        Self {
            removed: true,
            ..Self::of(cluster, ledger)
        }
    }

    /// Whether a restore may still bring its WorkloadCluster.
    pub fn awaits_its_owner(&self, now: Timestamp) -> bool {
        let wait = garbage::wait(Evidence::Absence, Duration::ZERO);
        !self.removed && self.stored.is_none_or(|stored| now < stored + wait)
    }

    pub fn id(&self) -> ClusterId {
        ClusterId::new(&self.namespace, &self.name)
    }

    pub fn ledger(&self) -> Option<Ledger> {
        format::decode(&self.history.open()).ok()
    }

    /// Whether a registration has both its name and its cluster.
    pub fn is_of(&self, cluster: &WorkloadCluster) -> bool {
        self.name == cluster.metadata.name
            && self.cluster_uid == cluster.cluster_uid().unwrap_or_default()
    }

    pub fn key(&self, hub: &str) -> ObjectKey {
        key(hub, &self.id(), &self.cluster_uid)
    }

    pub fn to_config_map(&self, hub: &str) -> Value {
        json!({
            "metadata": {"name": self.key(hub).name(), "labels": {HISTORY_OF: hub, backup::MOVE: ""}},
            "data": {KEY: json!(self).to_string()},
        })
    }
}

pub fn key(hub: &str, id: &ClusterId, cluster_uid: &str) -> ObjectKey {
    let digest = marks::digest(format!("{hub}/{}/{cluster_uid}", id.name()), 12);
    let name = format!("{}-history-{digest}", marks::slug(id.name(), 40));
    ObjectKey::new(id.namespace(), &name)
}

pub fn source(management: &Management) -> Source {
    let ours = Expression::Equal(HISTORY_OF.into(), management.hub_name.clone());
    management
        .source("v1", "configmaps")
        .labelled(ours)
        .optional()
}

/// None if the ConfigMap is not a copy that this release can read.
#[derive(PartialEq, Deserialize)]
#[serde(from = "Raw")]
pub struct StoredCopy(pub Option<Copy>);

#[derive(Deserialize)]
struct Raw {
    metadata: Meta,
    #[serde(default, deserialize_with = "or_default")]
    data: Labels,
}

impl From<Raw> for StoredCopy {
    fn from(Raw { metadata, data }: Raw) -> Self {
        let copy = data
            .get(KEY)
            .and_then(|text| serde_json::from_str::<Copy>(text).ok());
        let copy = copy.map(|copy| Copy {
            namespace: metadata.namespace,
            stored: metadata.creation_timestamp,
            ..copy
        });
        let hub = metadata.labels.get(HISTORY_OF).map_or("", String::as_str);
        Self(copy.filter(|copy| {
            copy.version == VERSION
                && copy.history.open().len() <= format::MAX_BYTES
                && copy.key(hub).name() == metadata.name
        }))
    }
}

impl StoredCopy {
    /// By `NAMESPACE/` and the cluster's UID, if that is known.
    pub const BY_CLUSTER_UID: Index<Self> = Index::new("cluster-uid");
    /// By `NAMESPACE/NAME` of the registration.
    pub const BY_NAME: Index<Self> = Index::new("name");
}

/// A copy is charged as its JSON, and not as it is held. A tenant can write one that compresses to
/// almost nothing, and a report opens those of all removed clusters at once.
impl Projection for StoredCopy {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        let Some(copy) = &self.0 else {
            return Vec::new();
        };
        let mut indexes = vec![Self::BY_NAME.entry(copy.id().to_string())];
        if !copy.cluster_uid.is_empty() {
            let cluster = format!("{}/{}", copy.namespace, copy.cluster_uid);
            indexes.push(Self::BY_CLUSTER_UID.entry(cluster));
        }
        indexes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_that_compresses_well_is_charged_for_what_a_report_makes_of_it() {
        let note = "x".repeat(100_000);
        let copy = json!({
            "version": 1, "name": "a", "clusterUid": "", "removed": true,
            "labels": {"note": note}, "history": "",
        });
        let name = key("hub", &ClusterId::new("n", "a"), "").name().to_owned();
        let config_map = json!({
            "metadata": {"name": name, "labels": {HISTORY_OF: "hub"}},
            "data": {KEY: copy.to_string()},
        });
        let stored = StoredCopy::deserialize(&config_map).unwrap();
        assert!(stored.0.is_some());
        let charged = stored.heap_bytes().unwrap_or(config_map.to_string().len());
        assert!(charged > note.len(), "{charged}");
    }
}
