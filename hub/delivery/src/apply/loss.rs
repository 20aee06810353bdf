//! Finds what adopting an existing object would lose.
//!
//! The server is asked for a dry run, because only it knows each kind's defaults, which of its lists
//! are merged, and that `1000m` is `1`.

use std::collections::BTreeSet;

use cluster_tracker::{Cluster, Error};
use clusterhub_core::{kubernetes::requests, text::some_of};
use clusterhub_manifests::Manifest;
use http::{Request, header::CONTENT_TYPE};
use serde_json::{Value, json};

use super::{ApplyError, blanks, managers::Manager};
use crate::{fault::Fault, live::Owner};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Clone, Copy, PartialEq)]
enum FieldLoss {
    Removed,
    RemovedOrChanged,
}

/// Names the fields of the object at `path` that the manifest would change or remove, if there are
/// any. No value is quoted.
pub async fn ask(
    cluster: &Cluster,
    path: &str,
    owner: &Owner,
    manifest: &Manifest,
) -> Result<Option<String>, Fault> {
    let before: Value = requests::get(cluster, path)
        .await
        .map_err(|error| match error.code() {
            Some(404) => Fault::still_being_deleted(),
            _ => Fault::of_api(error, &manifest.api_version),
        })?;
    let managers = before["metadata"]["managedFields"].clone();
    let managers: Vec<Manager> = serde_json::from_value(managers).unwrap_or_default();
    let mut body = manifest.body();
    blanks::remove_placeholders(&manifest.identity, &mut body);
    let mut body = body.to_value();
    blanks::remove_filled(&manifest.identity, &mut body, &managers);

    let after = match dry_run(cluster, path, &owner.manager(), &body).await {
        Ok(after) => after,
        Err(error) => {
            return match ApplyError::of(error, manifest) {
                ApplyError::Immutable(fields) => Ok(Some(fields)),
                ApplyError::Other(fault) => Err(fault),
            };
        }
    };
    let lost = lost_fields(&before, &after, &body);
    let names = Vec::from_iter(lost.iter().map(|path| path.trim_start_matches('.')));
    Ok((!names.is_empty()).then(|| some_of(&names)))
}

async fn dry_run(
    cluster: &Cluster,
    path: &str,
    manager: &str,
    body: &Value,
) -> Result<Value, Error> {
    let request = Request::patch(format!(
        "{path}?dryRun=All&force=true&fieldManager={manager}"
    ))
    .header(CONTENT_TYPE, "application/apply-patch+yaml");
    cluster.call(request.body(serde_json::to_vec(body)?)?).await
}

/// A field that `kubectl apply` set and the manifest lacks counts too, since the object's author
/// wants something that the manifest does not describe.
fn lost_fields(before: &Value, after: &Value, manifest: &Value) -> BTreeSet<String> {
    let mut lost = BTreeSet::new();
    compare(
        "",
        &content(before),
        &content(after),
        FieldLoss::RemovedOrChanged,
        &mut lost,
    );
    let last_applied = before["metadata"]["annotations"][LAST_APPLIED].as_str();
    if let Some(Ok(last_applied)) = last_applied.map(serde_json::from_str::<Value>) {
        compare(
            "",
            &content(&last_applied),
            &content(manifest),
            FieldLoss::Removed,
            &mut lost,
        );
    }
    lost
}

/// An object without what the server and the hub keep in it.
fn content(object: &Value) -> Value {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields.remove("status");
    if let Some(Value::Object(strings)) = fields.remove("stringData") {
        let mut data = object["data"].as_object().cloned().unwrap_or_default();
        data.extend(strings);
        fields.insert("data".into(), data.into());
    }
    let [labels, annotations] = ["labels", "annotations"].map(|name| {
        let mut marks = object["metadata"][name]
            .as_object()
            .cloned()
            .unwrap_or_default();
        marks.retain(|key, _| key != LAST_APPLIED && !key.starts_with("clusterhub.dev/"));
        marks
    });
    fields.insert(
        "metadata".into(),
        json!({"labels": labels, "annotations": annotations}),
    );
    fields.into()
}

fn compare(path: &str, old: &Value, new: &Value, loss: FieldLoss, lost: &mut BTreeSet<String>) {
    match old {
        Value::Null => {}
        Value::Object(fields) => {
            for (name, field) in fields {
                compare(&format!("{path}.{name}"), field, &new[name], loss, lost);
            }
        }
        Value::Array(items) if items.iter().all(Value::is_object) => {
            let new_items = new.as_array().map_or(&[][..], Vec::as_slice);
            for (index, item) in items.iter().enumerate() {
                let is_namesake =
                    |other: &&Value| !item["name"].is_null() && other["name"] == item["name"];
                let counterpart = new_items
                    .iter()
                    .find(|other| *other == item)
                    .or_else(|| new_items.iter().find(is_namesake))
                    .unwrap_or(&new[index]);
                compare(&format!("{path}[{index}]"), item, counterpart, loss, lost);
            }
        }
        _ if new.is_null() || (loss == FieldLoss::RemovedOrChanged && old != new) => {
            lost.insert(path.into());
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lost(before: &Value, after: &Value) -> Vec<String> {
        Vec::from_iter(lost_fields(before, after, after))
    }

    #[test]
    fn additions_and_a_new_order_lose_nothing() {
        let before = json!({"spec": {"env": [{"name": "a", "value": "1"}]}, "status": {"x": 1}});
        let env = json!([{"name": "b"}, {"name": "a", "value": "1", "more": true}]);
        assert_eq!(
            lost(&before, &json!({"spec": {"env": env, "new": 1}})),
            [""; 0]
        );
    }

    #[test]
    fn a_changed_value_and_a_dropped_item_are_named() {
        let before = json!({"args": ["a"], "rules": [{"verbs": ["get"]}, {"verbs": ["list"]}]});
        let after = json!({"args": ["a", "b"], "rules": [{"verbs": ["get"]}]});
        assert_eq!(lost(&before, &after), [".args", ".rules[1].verbs"]);
    }

    #[test]
    fn a_key_that_kubectl_applied_counts_however_the_secret_was_written() {
        let last_applied = json!({"stringData": {"user": "u", "password": "p"}}).to_string();
        let secret = json!({"metadata": {"annotations": {LAST_APPLIED: last_applied}}});
        let manifest = json!({"data": {"user": "dQ=="}});
        let lost = Vec::from_iter(lost_fields(&secret, &secret, &manifest));
        assert_eq!(lost, [".data.password"]);
    }
}
