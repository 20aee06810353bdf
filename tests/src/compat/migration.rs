//! What the current hub adds to the objects of earlier releases. Nothing else may change.

use aws_lc_rs::{digest, hmac};
use base64::{Engine, engine::general_purpose::STANDARD};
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
        if let Some(data) = object.get_mut("data").and_then(Value::as_object_mut)
            && data.contains_key("token-digest")
        {
            data.retain(|key, _| !["id", "enrolment"].contains(&key.as_str()));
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
        if is_published_for_argocd(object) {
            let metadata = &mut object["metadata"];
            metadata["labels"]["name"] = Value::Null;
            metadata["annotations"]["clusterhub.dev/copied-labels"] = Value::Null;
        }
        if let Some(status) = object.get_mut("status").and_then(Value::as_object_mut) {
            status.retain(|field, _| {
                !["id", "clusterUid", "agent", "origin"].contains(&field.as_str())
            });
            if let Some(conditions) = status.get_mut("conditions").and_then(Value::as_array_mut) {
                let is_absent_sriov = |condition: &Value| {
                    condition["type"] == "SriovReady" && condition["reason"] == "CrdNotFound"
                };
                conditions.retain(|condition| {
                    condition["type"] != "Paused" && !is_absent_sriov(condition)
                });
            }
        }
        if let Some(mut inventory) = inventory_in(object) {
            let fields = inventory.as_object_mut().unwrap();
            fields.retain(|field, _| !["version", "setId", "sequence"].contains(&field.as_str()));
            object["data"]["inventory.json"] = inventory;
        }
    }
    objects
}

/// What `before` should become once the digests of its secret content are keyed, and `after`, each
/// without the key and without what the rewriting of a digest touches.
pub fn with_keyed_digests(before: &Objects, after: &Objects) -> [Objects; 2] {
    let mut after = after.clone();
    let stored = after
        .remove("/registry/secrets/default/clusterhub-digest-key")
        .unwrap();
    let key = STANDARD
        .decode(stored["data"]["key"].as_str().unwrap())
        .unwrap();
    let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
    let mut expected = before.clone();
    let had_key = expected
        .remove("/registry/secrets/default/clusterhub-digest-key")
        .is_some();
    let mut text = json!(expected).to_string();
    let login = "/registry/secrets/default/login";
    let kept =
        before["/registry/clusterhub.dev/manifestsets/default/addons"]["status"]["revisions"]
            .as_array();
    let revisions = kept.unwrap().iter().map(|kept| &kept["revision"]);
    let digests =
        revisions.chain([&before[login]["metadata"]["annotations"]["clusterhub.dev/digest"]]);
    for plain in digests.filter_map(Value::as_str).filter(|_| !had_key) {
        let hash = digest::digest(&digest::SHA256, hmac::sign(&key, plain.as_bytes()).as_ref());
        let hex = hash
            .as_ref()
            .iter()
            .fold(String::new(), |hex, byte| hex + &format!("{byte:02x}"));
        text = text.replace(plain, &format!("k{}", &hex[..plain.len() - 1]));
    }
    [serde_json::from_str(&text).unwrap(), after].map(|mut objects: Objects| {
        objects.get_mut(login).unwrap()["metadata"]["managedFields"] = Value::Null;
        let status = &mut objects
            .get_mut("/registry/clusterhub.dev/manifestsets/default/addons")
            .unwrap()["status"];
        for condition in status["conditions"].as_array_mut().unwrap() {
            condition["lastTransitionTime"] = Value::Null;
        }
        objects
    })
}

/// Whether a write makes the key, or puts a keyed digest on the delivered Secret.
pub fn keys_a_digest(write: &Audited) -> bool {
    write.resource == "secrets"
        && ["login", "clusterhub-digest-key"].contains(&write.name.as_str())
        && write.verb != "delete"
}

/// Such a Secret gets its cluster's labels. The recorded cluster has only the label `name`.
fn is_published_for_argocd(object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    labels["clusterhub.dev/published-by"].is_string()
        && labels["argocd.argoproj.io/secret-type"] == "cluster"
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
