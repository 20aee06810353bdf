//! What the current hub adds to the objects of earlier releases. Nothing else may change.

use serde_json::{Value, json};

use super::objects::Objects;
use crate::audit::Audited;

const LABELS: [&str; 2] = [
    "clusterhub.dev/belongs-to",
    "clusterctl.cluster.x-k8s.io/move",
];
const ANNOTATIONS: [&str; 6] = [
    "clusterhub.dev/belongs-to",
    "clusterhub.dev/id",
    "clusterhub.dev/installation",
    "clusterhub.dev/revision",
    "clusterhub.dev/revisions",
    "velero.io/restore-status",
];

/// The objects without what a migration adds or replaces, and without the copies of histories.
pub fn without_migration(objects: &Objects) -> Objects {
    let mut objects = objects.clone();
    objects.retain(|_, object| object["metadata"]["labels"]["clusterhub.dev/history-of"].is_null());
    for object in objects.values_mut() {
        let is_delivered = object["metadata"]["labels"]["clusterhub.dev/set"].is_string();
        if is_delivered {
            continue;
        }
        let has_own_owner = has_own_owner(object);
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.remove("managedFields");
        if has_own_owner {
            metadata.remove("ownerReferences");
        }
        for (field, keys) in [("labels", &LABELS[..]), ("annotations", &ANNOTATIONS)] {
            let marks = metadata.entry(field).or_insert(json!({}));
            marks
                .as_object_mut()
                .unwrap()
                .retain(|key, _| !keys.contains(&key.as_str()));
        }
        if let Some(status) = object.get_mut("status").and_then(Value::as_object_mut) {
            status.retain(|field, _| !["id", "clusterUid"].contains(&field.as_str()));
        }
        if let Some(mut inventory) = inventory_in(object) {
            let fields = inventory.as_object_mut().unwrap();
            fields.retain(|field, _| !["version", "setId", "sequence"].contains(&field.as_str()));
            object["data"]["inventory.json"] = inventory;
        }
    }
    objects
}

fn inventory_in(object: &Value) -> Option<Value> {
    serde_json::from_str(object["data"]["inventory.json"].as_str()?).ok()
}

/// Whether it is a Secret or ConfigMap that the garbage collector ties to one of the hub's objects.
fn has_own_owner(object: &Value) -> bool {
    let owner = &object["metadata"]["ownerReferences"][0]["apiVersion"];
    object["apiVersion"] == "v1" && owner == "clusterhub.dev/v1alpha1"
}

/// Checks that a restore could no longer harm any of the objects.
#[track_caller]
pub fn assert_is_migrated(objects: &Objects) {
    for (key, object) in objects {
        assert!(!has_own_owner(object), "{key} has an owner reference");
        if let Some(inventory) = inventory_in(object) {
            let set_id = inventory["setId"].as_str().unwrap_or_default();
            assert!(set_id.starts_with("upgraded-"), "{key} names no set");
        }
    }
}

/// Whether a write may be part of a migration. The objects show what it has changed.
pub fn may_migrate(write: &Audited) -> bool {
    let kinds = [
        "configmaps",
        "manifestsets",
        "secrets",
        "services",
        "workloadclusters",
    ];
    write.verb == "patch"
        && kinds.contains(&write.resource.as_str())
        && !write.uri.contains("fieldManager")
}
