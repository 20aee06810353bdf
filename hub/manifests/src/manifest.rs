//! One object of a set.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{
    digest_key::{DigestKey, digest},
    hooks::{self, Release},
    identity::{ApplyOrder, Identity},
    json::Json,
    template::Variable,
    variables,
};

#[derive(Debug, PartialEq)]
pub struct Manifest {
    pub identity: Identity,
    pub api_version: String,
    /// The object as it was given, without what a server assigns.
    pub json: String,
    /// Keyed if it is secret.
    pub digest: String,
    /// The digest's other form, keyed or plain, if the key is known. It is never stored.
    pub other_digest: Option<String>,
    pub stage: ApplyOrder,
    /// For a hook that Helm applies in only one kind of release.
    pub only_in: Option<Release>,
    /// The object is a Secret or came from one, so its values are never shown.
    pub secret: bool,
    /// The manifest has variables, and so differs from cluster to cluster.
    pub per_cluster: bool,
}

impl Manifest {
    pub fn new(mut given: Json, target_namespace: &str, from_secret: bool) -> Result<Self, String> {
        const NAMESPACE: &[&str] = &["metadata", "namespace"];
        let api_version = text_at(&mut given, &["apiVersion"])?;
        let (group, _version) = api_version.split_once('/').unwrap_or_default();
        let names_namespace = given
            .at(NAMESPACE)
            .is_some_and(|named| named.as_string().as_deref() != Some(""));
        let identity = Identity {
            group: group.into(),
            kind: text_at(&mut given, &["kind"])?.into(),
            name: text_at(&mut given, &["metadata", "name"])?.into(),
            namespace: if names_namespace {
                text_at(&mut given, NAMESPACE)?.into()
            } else {
                target_namespace.into()
            },
        };
        remove_assigned_fields(&mut given)?;
        let hook_stage = hooks::job_stage(&mut given).filter(|_| identity.is_job());
        Ok(Self {
            api_version,
            json: given.to_string().into_boxed_str().into(),
            stage: hook_stage.unwrap_or(identity.stage()),
            only_in: hooks::only_release(&mut given),
            digest: digest(body_of(given, &identity)?.to_string(), 16),
            other_digest: None,
            secret: from_secret || identity.is("", "Secret"),
            per_cluster: false,
            identity,
        })
    }

    pub(super) fn apply_key(&mut self, key: &DigestKey) {
        let mut other = key.keyed(&self.digest);
        if self.secret {
            std::mem::swap(&mut self.digest, &mut other);
        }
        self.other_digest = Some(other);
    }

    /// Whether a digest, in either form, is that of this manifest.
    pub fn has_digest(&self, digest: &str) -> bool {
        self.digest == digest || self.other_digest.as_deref() == Some(digest)
    }

    pub(super) fn given(&self) -> Json {
        Json::from_printed(self.json.clone())
    }

    pub(super) fn variables(&self) -> Result<BTreeSet<Variable>, String> {
        let has_encoded = variables::encoded_field(&self.api_version, &self.identity.kind)
            .is_some_and(|field| self.json.contains(field));
        if !has_encoded && !self.json.contains("${") {
            return Ok(BTreeSet::new());
        }
        variables::used_in(self.given())
    }

    /// What to apply.
    pub fn body(&self) -> Json {
        // This cannot fail, since `new` has done the same.
        body_of(self.given(), &self.identity).unwrap_or_else(|_| Json::of(&()))
    }
}

fn body_of(mut given: Json, identity: &Identity) -> Result<Json, String> {
    if let Some(metadata) = given.at(&["metadata"]).and_then(Json::fields) {
        metadata.remove("namespace");
    }
    if identity.is("", "Secret") {
        encode_string_data(&mut given)?;
    }
    Ok(given)
}

pub fn text_at(body: &mut Json, path: &[&str]) -> Result<String, String> {
    let text = body.string_at(path).filter(|text| !text.is_empty());
    text.ok_or_else(|| format!("{} is missing, or is not text", path.join(".")))
}

/// Removes what `kubectl get` adds and an apply must not send.
fn remove_assigned_fields(object: &mut Json) -> Result<(), String> {
    const ASSIGNED: [&str; 6] = [
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "managedFields",
        "selfLink",
    ];
    if let Some(fields) = object.fields() {
        fields.remove("status");
    }
    if let Some(metadata) = object.at(&["metadata"]).and_then(Json::fields) {
        metadata.retain(|key, _| !ASSIGNED.contains(&key.as_str()));
    }
    for key in ["labels", "annotations"] {
        if !is_mapping(object, &["metadata", key]) {
            return Err("metadata.labels and metadata.annotations must be mappings".into());
        }
    }
    Ok(())
}

/// The server tracks no owner for what it makes of `stringData`, so an edit would go unseen.
fn encode_string_data(secret: &mut Json) -> Result<(), String> {
    let Some(fields) = secret.fields() else {
        return Ok(());
    };
    let mut plain = fields.remove("stringData");
    let Some(plain) = plain.as_mut().and_then(Json::fields) else {
        return Ok(());
    };
    let data = fields.entry("data".into()).or_insert(Json::of(&()));
    for (key, value) in plain {
        match value.as_string() {
            Some(text) if is_mapping(data, &[]) => data.set(&[key], &STANDARD.encode(text)),
            _ => return Err(format!("stringData.{key} must be text")),
        }
    }
    Ok(())
}

/// An empty mapping is often written as nothing at all.
fn is_mapping(object: &mut Json, path: &[&str]) -> bool {
    object.at(path).is_none_or(|value| value.fields().is_some())
}
