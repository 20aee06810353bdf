//! Reads manifests as kubectl does. No error quotes the text, which may come from a Secret.

mod documents;

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::documents::{Document, SyntaxError};
use crate::objects::marks::digest;

const MAX_OBJECTS: usize = 1000;
/// Of all sources together, both as text and as JSON once aliases are expanded.
const MAX_MEBIBYTES: usize = 8;
const MAX_BYTES: usize = MAX_MEBIBYTES << 20;

/// Names an object, whatever its API version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Identity {
    pub group: String,
    pub kind: String,
    /// `default` if the manifest names none. It means nothing for a kind that turns out to be
    /// cluster-scoped.
    pub namespace: String,
    pub name: String,
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.namespace.as_str() {
            "default" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

impl Identity {
    /// Lower goes first, and is pruned last.
    pub fn rank(&self) -> u8 {
        match (self.group.as_str(), self.kind.as_str()) {
            ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition") => 0,
            ("", "ServiceAccount" | "ConfigMap" | "Secret")
            | ("scheduling.k8s.io", _)
            | (_, "Role" | "ClusterRole") => 1,
            // A webhook whose server is not up yet would refuse the rest.
            ("admissionregistration.k8s.io", _) => 3,
            _ => 2,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Manifest {
    pub identity: Identity,
    pub api_version: String,
    pub body: Value,
    pub digest: String,
    /// The server's complaints about it may quote secret values.
    pub secret: bool,
}

/// A set's objects, in the order in which to apply them.
#[derive(Debug, PartialEq)]
pub struct Bundle {
    pub manifests: Vec<Manifest>,
    pub revision: String,
}

#[derive(Default)]
pub struct Reader {
    found: BTreeMap<Identity, Found>,
    text_bytes: usize,
    json_bytes: usize,
    /// Repeats included.
    objects: usize,
}

struct Found {
    manifest: Manifest,
    /// Its source, key, document and line.
    place: String,
}

impl Reader {
    /// Reads the keys of one source, which must give at least one object: an emptied source is more
    /// often a mistake than a wish to delete everything.
    pub fn source<'a>(
        &mut self,
        name: &str,
        secret: bool,
        keys: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    ) -> Result<(), String> {
        let objects_before = self.objects;
        for (key, bytes) in keys {
            self.text_bytes += bytes.len();
            if self.text_bytes > MAX_BYTES {
                return Err(format!(
                    "{name}: the sources are larger than {MAX_MEBIBYTES} MiB together"
                ));
            }
            let (text, _, garbled) = encoding_rs::UTF_8.decode(bytes);
            if garbled {
                return Err(format!("{name}, key {key}: is not UTF-8 text"));
            }
            for (number, document) in (1..).zip(documents::split(&text)) {
                let place = format!("{name}, key {key}, document {number}");
                self.document(&document, secret, &place)?;
            }
        }
        if self.objects == objects_before {
            return Err(format!("{name}: holds no objects"));
        }
        Ok(())
    }

    fn document(&mut self, document: &Document, secret: bool, place: &str) -> Result<(), String> {
        let values = document.values(MAX_BYTES).map_err(|SyntaxError { line }| {
            format!(
                "{place}, line {line}: not valid YAML or JSON; look for tabs, odd characters, \
                 bad indentation, a repeated key or too many aliases"
            )
        })?;
        let place = format!("{place}, line {}", document.first_line_of_contents());
        for value in values {
            self.value(value, secret, &place)
                .map_err(|problem| format!("{place}: {problem}"))?;
        }
        Ok(())
    }

    /// Reads an object, or a list of them.
    fn value(&mut self, mut body: Value, secret: bool, place: &str) -> Result<(), String> {
        let is_list = body["kind"]
            .as_str()
            .is_some_and(|kind| kind.ends_with("List"));
        let items = body.get_mut("items").filter(|_| is_list).map(Value::take);
        // What is dropped below counts too, or aliases there could be expanded without end.
        self.count(&body)?;
        if body.is_null() {
            return Ok(());
        }
        let Some(items) = items else {
            return self.add(Manifest::new(body, secret)?, place);
        };
        for item in items_of(&body, items)? {
            self.value(item, secret, place)?;
        }
        Ok(())
    }

    fn add(&mut self, manifest: Manifest, place: &str) -> Result<(), String> {
        self.objects += 1;
        let identity = manifest.identity.clone();
        if let Some(first) = self.found.get(&identity) {
            if first.manifest.digest != manifest.digest {
                return Err(format!(
                    "{identity} is defined differently in {}",
                    first.place
                ));
            }
            return Ok(());
        }
        let place = place.to_owned();
        self.found.insert(identity, Found { manifest, place });
        if self.found.len() > MAX_OBJECTS {
            return Err(format!("a set may have {MAX_OBJECTS} objects; split it"));
        }
        Ok(())
    }

    fn count(&mut self, value: &Value) -> Result<(), String> {
        self.json_bytes += value.to_string().len();
        if self.json_bytes > MAX_BYTES {
            return Err(format!(
                "a set may have {MAX_MEBIBYTES} MiB as JSON, with aliases expanded; split it"
            ));
        }
        Ok(())
    }

    pub fn finish(self) -> Bundle {
        let mut manifests: Vec<Manifest> = self
            .found
            .into_values()
            .map(|found| found.manifest)
            .collect();
        manifests.sort_by_key(|manifest| manifest.identity.rank());
        let all: String = manifests
            .iter()
            .map(|manifest| format!("{}{}", manifest.identity.namespace, manifest.digest))
            .collect();
        Bundle {
            revision: digest(all, 12),
            manifests,
        }
    }
}

impl Manifest {
    fn new(mut body: Value, from_secret: bool) -> Result<Self, String> {
        let api_version = text_at(&body, "/apiVersion")?;
        let kind = text_at(&body, "/kind")?;
        let name = text_at(&body, "/metadata/name")?;
        let namespace = match &body["metadata"]["namespace"] {
            given if given.is_null() || given == "" => "default".into(),
            _ => text_at(&body, "/metadata/namespace")?,
        };
        let (group, _version) = api_version.split_once('/').unwrap_or_default();
        let is_secret = group.is_empty() && kind == "Secret";
        if let Some(object) = body.as_object_mut() {
            remove_assigned_fields(object)?;
            if is_secret {
                encode_string_data(object)?;
            }
        }
        Ok(Self {
            identity: Identity {
                group: group.into(),
                kind,
                namespace,
                name,
            },
            api_version,
            digest: digest(body.to_string(), 16),
            body,
            secret: from_secret || is_secret,
        })
    }
}

fn text_at(body: &Value, pointer: &str) -> Result<String, String> {
    match body.pointer(pointer) {
        Some(Value::String(text)) if !text.is_empty() => Ok(text.clone()),
        _ => {
            let field = pointer[1..].replace('/', ".");
            Err(format!("{field} is missing, or is not text"))
        }
    }
}

fn items_of(list: &Value, items: Value) -> Result<Vec<Value>, String> {
    let api_version = text_at(list, "/apiVersion")?;
    let kind = text_at(list, "/kind")?;
    let mut items = match items {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        _ => return Err("items must be a list".into()),
    };
    // The items of a typed list, such as a ConfigMapList, may leave out their type.
    if kind != "List" {
        for item in items.iter_mut().filter_map(Value::as_object_mut) {
            item.entry("kind")
                .or_insert(json!(kind.strip_suffix("List")));
            item.entry("apiVersion").or_insert(json!(api_version));
        }
    }
    Ok(items)
}

/// Removes what `kubectl get` adds and an apply must not send.
fn remove_assigned_fields(object: &mut Map<String, Value>) -> Result<(), String> {
    const ASSIGNED: [&str; 7] = [
        "namespace",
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

#[cfg(test)]
mod tests;
