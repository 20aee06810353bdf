//! One object of a set.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Value, json};

use super::{
    hooks,
    identity::{Identity, Stage},
};
use crate::objects::marks::digest;

#[derive(Debug, PartialEq)]
pub struct Manifest {
    pub identity: Identity,
    pub api_version: String,
    /// The object as it was given, without what a server assigns. Text takes a tenth of the memory
    /// of a parsed value.
    pub json: String,
    pub digest: String,
    pub stage: Stage,
    /// It is a Secret or came from one, so its values are never shown.
    pub secret: bool,
    /// It has variables, and so differs from cluster to cluster.
    pub per_cluster: bool,
}

impl Manifest {
    pub fn new(
        mut given: Value,
        target_namespace: &str,
        from_secret: bool,
    ) -> Result<Self, String> {
        let api_version = text_at(&given, "/apiVersion")?;
        let (group, _version) = api_version.split_once('/').unwrap_or_default();
        let identity = Identity {
            group: group.into(),
            kind: text_at(&given, "/kind")?,
            name: text_at(&given, "/metadata/name")?,
            namespace: match &given["metadata"]["namespace"] {
                named if named.is_null() || named == "" => target_namespace.into(),
                _ => text_at(&given, "/metadata/namespace")?,
            },
        };
        if let Some(object) = given.as_object_mut() {
            remove_assigned_fields(object)?;
        }
        let hook_stage = hooks::job_stage(&given).filter(|_| identity.is_job());
        Ok(Self {
            api_version,
            json: given.to_string(),
            stage: hook_stage.unwrap_or(identity.stage()),
            digest: digest(body_of(given, &identity)?.to_string(), 16),
            secret: from_secret || identity.is("", "Secret"),
            per_cluster: false,
            identity,
        })
    }

    pub(super) fn given(&self) -> Value {
        // Only `new` makes this text, and from a value.
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    /// What to apply.
    pub fn body(&self) -> Value {
        // `new` has seen this succeed.
        body_of(self.given(), &self.identity).unwrap_or_default()
    }
}

fn body_of(mut given: Value, identity: &Identity) -> Result<Value, String> {
    if let Some(metadata) = given["metadata"].as_object_mut() {
        metadata.remove("namespace");
    }
    if let Some(secret) = given.as_object_mut().filter(|_| identity.is("", "Secret")) {
        encode_string_data(secret)?;
    }
    Ok(given)
}

pub fn text_at(body: &Value, pointer: &str) -> Result<String, String> {
    match body.pointer(pointer) {
        Some(Value::String(text)) if !text.is_empty() => Ok(text.clone()),
        _ => {
            let field = pointer[1..].replace('/', ".");
            Err(format!("{field} is missing, or is not text"))
        }
    }
}

/// Removes what `kubectl get` adds and an apply must not send.
fn remove_assigned_fields(object: &mut Map<String, Value>) -> Result<(), String> {
    const ASSIGNED: [&str; 6] = [
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "managedFields",
        "selfLink",
    ];
    object.remove("status");
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else {
        return Ok(());
    };
    metadata.retain(|key, _| !ASSIGNED.contains(&key.as_str()));
    for key in ["labels", "annotations"] {
        if !metadata.get(key).is_none_or(is_mapping) {
            return Err("metadata.labels and metadata.annotations must be mappings".into());
        }
    }
    Ok(())
}

/// The server tracks no owner for what it makes of `stringData`, so an edit would go unseen.
fn encode_string_data(secret: &mut Map<String, Value>) -> Result<(), String> {
    let Some(Value::Object(plain)) = secret.remove("stringData") else {
        return Ok(());
    };
    let data = secret.entry("data").or_insert(Value::Null);
    for (key, value) in plain {
        match value {
            Value::String(text) if is_mapping(data) => data[&key] = json!(STANDARD.encode(text)),
            _ => return Err(format!("stringData.{key} must be text")),
        }
    }
    Ok(())
}

/// An empty mapping is often written as nothing at all.
fn is_mapping(value: &Value) -> bool {
    value.is_object() || value.is_null()
}
