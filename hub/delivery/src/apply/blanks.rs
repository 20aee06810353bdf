//! Leaves out of a manifest the blanks that a controller fills, such as `caBundle: ""`. To apply
//! one would wipe the value that the controller put there.

use clusterhub_manifests::{Identity, Json};
use serde_json::Value;

use super::managers::{Manager, names_item};

/// A line break in base64, which kubebuilder's manifests have in place of a CA.
const PLACEHOLDER_CA: &str = "Cg==";
/// In these kinds an empty list grants nothing, and whoever filled it must not keep what they
/// added.
const KINDS_THAT_GRANT: [&str; 3] = ["Role", "Binding", "Policy"];

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty() || text == PLACEHOLDER_CA,
        Value::Array(items) => items.is_empty(),
        _ => false,
    }
}

/// Removes the blanks that are there only to be filled, by whomever.
pub fn remove_placeholders(identity: &Identity, body: &mut Json) {
    let paths: &[&[&str]] = match (identity.group.as_str(), identity.kind.as_str()) {
        ("admissionregistration.k8s.io", _) => &[&["webhooks", "clientConfig", "caBundle"]],
        ("apiregistration.k8s.io", _) => &[&["spec", "caBundle"]],
        ("apiextensions.k8s.io", _) => {
            &[&["spec", "conversion", "webhook", "clientConfig", "caBundle"]]
        }
        ("", "ServiceAccount") => &[&["secrets"], &["imagePullSecrets"]],
        ("", "Service") => &[
            &["spec", "clusterIP"],
            &["spec", "clusterIPs"],
            &["spec", "ports", "nodePort"],
        ],
        ("", "PersistentVolumeClaim") => &[&["spec", "volumeName"]],
        _ => &[],
    };
    for path in paths {
        remove_if_blank(body, path);
    }
    let is_aggregated = identity.is("rbac.authorization.k8s.io", "ClusterRole")
        && body
            .at(&["aggregationRule"])
            .and_then(Json::fields)
            .is_some();
    if let Some(role) = body.fields().filter(|_| is_aggregated) {
        // The controller replaces them, blank or not.
        role.remove("rules");
    }
}

/// A list on the path stands for each of its items.
fn remove_if_blank(node: &mut Json, path: &[&str]) {
    for item in node.items().into_iter().flatten() {
        remove_if_blank(item, path);
        // Turned back into text, so that only one item is decoded at a time.
        *item = Json::of(item);
    }
    match (node.fields(), path) {
        (Some(fields), [last]) => {
            fields.retain(|name, field| name != last || !is_placeholder(field))
        }
        (Some(fields), [next, rest @ ..]) => {
            if let Some(field) = fields.get_mut(*next) {
                remove_if_blank(field, rest);
            }
        }
        _ => {}
    }
}

fn is_placeholder(field: &Json) -> bool {
    // No blank is longer than the quoted CA.
    let is_short = field
        .text()
        .is_some_and(|text| text.len() <= PLACEHOLDER_CA.len() + 2);
    is_short && is_blank(&field.to_value())
}

/// Removes any other blank that a controller has filled. Until one has, the blank is applied, since
/// it may be needed: a TLS Secret must have its two keys.
pub fn remove_filled(identity: &Identity, body: &mut Value, managers: &[Manager]) {
    if KINDS_THAT_GRANT
        .iter()
        .any(|ending| identity.kind.ends_with(ending))
    {
        return;
    }
    for held in managers.iter().filter_map(Manager::fields_of_controller) {
        remove_held(body, held);
    }
}

fn remove_held(node: &mut Value, held: &Value) {
    match node {
        Value::Object(fields) => fields.retain(|name, field| {
            let Some(held) = held.get(format!("f:{name}")) else {
                return true;
            };
            remove_held(field, held);
            !is_blank(field)
        }),
        Value::Array(items) => {
            for (key, held) in held.as_object().into_iter().flatten() {
                if let Some(item) = items.iter_mut().find(|item| names_item(key, item)) {
                    remove_held(item, held);
                }
            }
        }
        _ => {}
    }
}
