//! An applied object as the hub watches it: whose it is, whether our fields are intact, and whether
//! it is healthy.

use cluster_tracker::{ClusterId, Projection, Source};
use clusterhub_core::{
    compact::Interned,
    identity::object::{Fate, Leaver, fate},
    kubernetes::{Labels, heap, marks, or_default},
};
use clusterhub_manifests::Identity;
use compact_str::CompactString;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::health::{Health, Workload, WorkloadKind};

/// Annotation: `true` lets a protected kind be pruned, and `false` protects any object.
const PRUNE: &str = "clusterhub.dev/prune";
/// Annotation: `keep` is how a chart protects an object.
const HELM_POLICY: &str = "helm.sh/resource-policy";

/// Annotation: the digest of the manifest that was last applied. It reveals a late write of an
/// older revision, which changes values but not their field manager.
pub const DIGEST: &str = "clusterhub.dev/digest";

/// Annotation: `true` on an object that the site had before the hub did.
pub const ADOPTED: &str = "clusterhub.dev/adopted";

/// Label on every applied object: the set's name, shortened to fit.
pub const SET_LABEL: &str = "clusterhub.dev/set";

/// What [`DIGEST`] says on a Job that is suspended until the inventory records it.
pub fn held_digest(digest: &str) -> String {
    format!("{digest}-held")
}

/// One set on one cluster.
#[derive(Clone)]
pub struct Owner {
    pub hub: String,
    pub set: String,
    /// As the annotation [`marks::OWNER`] has it.
    pub mark: String,
    /// Where its inventory is.
    pub system_namespace: String,
}

impl Owner {
    pub fn new(hub: &str, cluster: &ClusterId, system_namespace: &str, set: &str) -> Self {
        Self {
            system_namespace: system_namespace.into(),
            hub: hub.into(),
            set: set.into(),
            mark: format!("{}/{set}", marks::owner(hub, cluster)),
        }
    }

    pub fn owns(&self, live: &LiveObject) -> bool {
        live.owner.as_deref() == Some(&self.mark)
    }

    /// Another owner, as a reader of this one's namespace may be told of it.
    pub fn name_other<'a>(&self, mark: &'a str) -> &'a str {
        let namespace_of = |mark: &str| mark.split('/').nth(1).map(str::to_owned);
        if namespace_of(mark) == namespace_of(&self.mark) {
            mark
        } else {
            "a set in another namespace, which its annotation clusterhub.dev/owner names"
        }
    }

    pub fn manager(&self) -> String {
        manager(&self.mark)
    }
}

/// The parts of an owner mark.
pub struct Mark<'a> {
    pub hub: &'a str,
    pub namespace: &'a str,
    pub cluster: &'a str,
    pub set: &'a str,
}

impl<'a> Mark<'a> {
    pub fn parse(mark: &'a str) -> Option<Self> {
        let [hub, namespace, cluster, set] = Vec::from_iter(mark.split('/')).try_into().ok()?;
        Some(Self {
            hub,
            namespace,
            cluster,
            set,
        })
    }
}

/// The field manager of the set that an owner mark names.
pub fn manager(owner: &str) -> String {
    format!(
        "clusterhub-{}",
        marks::label_value(owner.rsplit('/').next().unwrap_or_default())
    )
}

/// A hub holds one for each object in each cluster, so it is kept small.
#[derive(PartialEq, Deserialize)]
#[serde(from = "Raw")]
pub struct LiveObject {
    pub uid: Box<str>,
    pub owner: Option<Interned<str>>,
    /// A digest of the fields that the owner's manager holds. Whoever changes or removes one of
    /// them takes it out of that list, so metadata alone shows drift, while a status update or
    /// another field leaves it as it is.
    pub fields: CompactString,
    /// None on an object that an earlier release applied.
    pub digest: Option<CompactString>,
    /// Other managers have written more than the object's status.
    pub has_other_managers: bool,
    prune: Option<bool>,
    pub is_adopted: bool,
    pub deleting: bool,
    pub health: Health,
}

impl Projection for LiveObject {
    fn decode(json: &[u8], source: &Source) -> serde_json::Result<Self> {
        let mut raw: Raw = serde_json::from_slice(json)?;
        let health = WorkloadKind::of(source).map(|kind| raw.workload(kind).health(kind));
        Ok(Self {
            health: health.unwrap_or_default(),
            ..raw.into()
        })
    }

    fn heap_bytes(&self) -> Option<usize> {
        let digest = self.digest.as_ref();
        let long_digest = digest.filter(|digest| digest.is_heap_allocated());
        let texts = [
            Some(&*self.uid),
            self.owner.as_deref(),
            long_digest.map(CompactString::as_str),
        ];
        Some(heap::of_texts(texts.into_iter().flatten()))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Raw {
    metadata: RawMeta,
    spec: Option<Box<RawValue>>,
    status: Value,
}

impl Raw {
    fn workload(&mut self, kind: WorkloadKind) -> Workload {
        // That of a custom resource may be large, and says nothing of its health.
        let spec = self.spec.take().filter(|_| kind != WorkloadKind::Custom);
        let applies = self.metadata.managed_fields.iter();
        let applies =
            applies.filter(|entry| entry.operation == "Apply" && entry.subresource.is_empty());
        Workload {
            generation: self.metadata.generation,
            changed_at: applies.filter_map(|entry| entry.time).max(),
            spec: spec
                .and_then(|spec| serde_json::from_str(spec.get()).ok())
                .unwrap_or_default(),
            status: self.status.take(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawMeta {
    uid: String,
    generation: i64,
    deletion_timestamp: Option<String>,
    #[serde(deserialize_with = "or_default")]
    annotations: Labels,
    #[serde(deserialize_with = "or_default")]
    managed_fields: Vec<RawManager>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawManager {
    manager: CompactString,
    operation: CompactString,
    subresource: CompactString,
    time: Option<Timestamp>,
    fields_v1: Value,
}

impl From<Raw> for LiveObject {
    fn from(mut raw: Raw) -> Self {
        let owner = raw.metadata.annotations.remove(marks::OWNER);
        let ours = manager(owner.as_deref().unwrap_or_default());
        let is_ours = |entry: &&RawManager| entry.manager == ours && entry.operation == "Apply";
        let managers = &raw.metadata.managed_fields;
        let entry = managers.iter().find(is_ours);
        let annotation = |name: &str| raw.metadata.annotations.get(name).map(|value| value.trim());
        let is_kept_by_helm =
            annotation(HELM_POLICY).is_some_and(|policy| policy.eq_ignore_ascii_case("keep"));
        Self {
            owner: owner.map(Into::into),
            fields: entry
                .map(|entry| {
                    marks::digest(entry.fields_v1.to_string(), 16)
                        .as_str()
                        .into()
                })
                .unwrap_or_default(),
            digest: annotation(DIGEST).map(CompactString::new),
            has_other_managers: managers
                .iter()
                .any(|entry| !is_ours(&entry) && entry.subresource != "status"),
            // Anything but a clear yes keeps the object.
            prune: annotation(PRUNE)
                .map(|value| value.eq_ignore_ascii_case("true"))
                .or(is_kept_by_helm.then_some(false)),
            is_adopted: annotation(ADOPTED).is_some(),
            deleting: raw.metadata.deletion_timestamp.is_some(),
            health: Health::Current,
            uid: raw.metadata.uid.into(),
        }
    }
}

impl LiveObject {
    /// What happens to the object when it leaves its set. `is_listed` is as in [`Leaver`].
    pub fn fate(&self, identity: &Identity, is_listed: bool) -> Fate {
        fate(Leaver {
            is_listed,
            is_adopted: self.is_adopted,
            prune: self.prune,
            holds_data: identity.holds_data(),
        })
    }

    pub fn may_be_pruned(&self, identity: &Identity) -> bool {
        self.fate(identity, true) == Fate::Delete
    }

    pub fn is_held_at(&self, digest: &str) -> bool {
        self.digest.as_deref() == Some(&held_digest(digest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_in_another_namespace_is_not_named() {
        let owner = Owner::new("h", &ClusterId::new("red", "a"), "kube-system", "base");
        assert_eq!(owner.name_other("h/red/a/other"), "h/red/a/other");
        assert!(!owner.name_other("h/blue/a/other").contains("blue"));
    }
}
