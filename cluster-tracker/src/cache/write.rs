//! Writes whose results the cache shows at once, without waiting for the watch.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Cache, Cached, ObjectKey, Projection, object_version::ObjectVersion, shared_store::Update,
};
use crate::Error;

const JSON: &str = "application/json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";
const MERGE_PATCH: &str = "application/merge-patch+json";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    kind: String,
    metadata: AnswerMeta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AnswerMeta {
    labels: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<String>>,
    deletion_timestamp: Option<String>,
    deletion_grace_period_seconds: Option<i64>,
}

impl AnswerMeta {
    fn lingers(&self) -> bool {
        self.finalizers
            .as_ref()
            .is_some_and(|names| !names.is_empty())
            || self.deletion_grace_period_seconds > Some(0)
    }
}

impl<P: Projection> Cache<P> {
    /// If the source is [`metadata_only`](crate::Source::metadata_only), has the server answer
    /// writes and [`Self::get_live`] with metadata too. A large object then crosses the link once.
    #[must_use]
    pub fn with_brief_answers(mut self) -> Self {
        self.brief_answers = true;
        self
    }

    /// Creates an object in a namespace, which is empty for a cluster-scoped kind. Gives the stored
    /// object, whether or not the source selects it.
    pub async fn create(
        &self,
        namespace: &str,
        object: &impl Serialize,
    ) -> Result<Cached<P>, Error> {
        let path = self.collection_path(namespace);
        self.write(Method::POST, path, JSON, object).await
    }

    /// Applies a JSON merge patch, and gives the stored object. Put `metadata.resourceVersion` or
    /// `metadata.uid` in the patch for a precondition.
    pub async fn patch(&self, key: &ObjectKey, patch: &impl Serialize) -> Result<Cached<P>, Error> {
        self.merge(self.source().path(key), patch).await
    }

    /// As [`Self::patch`], but fails with 409 unless the object is still as it was cached.
    pub async fn patch_unchanged(
        &self,
        object: &Cached<P>,
        mut patch: Value,
    ) -> Result<Cached<P>, Error> {
        patch["metadata"]["resourceVersion"] = object.resource_version().into();
        self.patch(object.key(), &patch).await
    }

    /// As [`Self::patch_unchanged`], for the status subresource.
    pub async fn patch_status_unchanged(
        &self,
        object: &Cached<P>,
        mut patch: Value,
    ) -> Result<Cached<P>, Error> {
        patch["metadata"]["resourceVersion"] = object.resource_version().into();
        self.patch_status(object.key(), &patch).await
    }

    /// As [`Self::patch`], for the status subresource.
    pub async fn patch_status(
        &self,
        key: &ObjectKey,
        patch: &impl Serialize,
    ) -> Result<Cached<P>, Error> {
        self.merge(self.status_path(key), patch).await
    }

    /// Applies an object on the server's side, taking over any fields that other managers hold, and
    /// gives the result.
    pub async fn apply(
        &self,
        key: &ObjectKey,
        manager: &str,
        object: &impl Serialize,
    ) -> Result<Cached<P>, Error> {
        let manager: String = form_urlencoded::byte_serialize(manager.as_bytes()).collect();
        let path = self.source().path(key);
        let path = format!("{path}?fieldValidation=Strict&fieldManager={manager}&force=true");
        self.write(Method::PATCH, path, APPLY_PATCH, object).await
    }

    /// Deletes this object, on condition that it is unchanged since it was cached. An object that
    /// is already gone is no error.
    pub async fn delete(&self, object: &Cached<P>) -> Result<(), Error> {
        let version = Some(object.resource_version()).filter(|version| !version.is_empty());
        let preconditions = json!({"uid": object.uid(), "resourceVersion": version});
        let options = json!({"propagationPolicy": "Background", "preconditions": preconditions});
        match self
            .send(
                Method::DELETE,
                self.source().path(object.key()),
                JSON,
                &options,
            )
            .await
        {
            Ok(body) => {
                let answer: Answer = serde_json::from_slice(&body)?;
                if answer.kind != "Status" && answer.metadata.deletion_timestamp.is_some() {
                    return self.record(&body).map(drop);
                }
            }
            Err(error) if error.code() == Some(404) => {}
            Err(error) => return Err(error),
        }
        self.handle
            .informer
            .apply(&Update::WrittenDelete(object.key(), object.uid()));
        Ok(())
    }

    /// Asks the server for one object, whether or not the source selects it. A cache can lag, so
    /// confirm an absence with this before deleting anything because of it.
    pub async fn get_live(&self, key: &ObjectKey) -> Result<Option<Cached<P>>, Error> {
        let request = self
            .request(Method::GET, self.source().path(key))
            .body(Bytes::new())?;
        match self.handle.informer.monitor.transport.fetch(request).await {
            Ok(body) => self.decode(ObjectVersion::read(&body)?.0, &body).map(Some),
            // A 404 without the object's name is about the kind, or comes from a proxy: it proves
            // nothing.
            Err(Error::Api(status))
                if status.code == 404
                    && status
                        .details
                        .as_ref()
                        .is_some_and(|of| !of.name.is_empty()) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn collection_path(&self, namespace: &str) -> String {
        self.source().path(&ObjectKey::new(namespace, ""))
    }

    fn status_path(&self, key: &ObjectKey) -> String {
        self.source().path(key) + "/status"
    }

    async fn merge(&self, path: String, patch: &impl Serialize) -> Result<Cached<P>, Error> {
        self.write(Method::PATCH, path, MERGE_PATCH, patch).await
    }

    /// Sends a write, and puts the object that comes back into the cache.
    async fn write(
        &self,
        method: Method,
        path: String,
        format: &str,
        body: &impl Serialize,
    ) -> Result<Cached<P>, Error> {
        let answer = self.send(method, path, format, body).await?;
        let object = self.record(&answer)?;
        let stored = self.shared_store.contents.read().store.get_exactly(&object);
        stored.map_or_else(|| self.decode(object, &answer), Ok)
    }

    async fn send(
        &self,
        method: Method,
        path: String,
        format: &str,
        body: &impl Serialize,
    ) -> Result<Bytes, Error> {
        let mut body = serde_json::to_string(body)?;
        if format == APPLY_PATCH {
            body = escaped_for_yaml(body);
        }
        let request = self
            .request(method, path)
            .header(CONTENT_TYPE, format)
            .body(Bytes::from(body))?;
        self.handle.informer.monitor.transport.fetch(request).await
    }

    fn request(&self, method: Method, path: String) -> http::request::Builder {
        let request = Request::builder().method(method).uri(path);
        if self.brief_answers {
            request.header(ACCEPT, self.source().accept(""))
        } else {
            request
        }
    }

    fn decode(&self, object: ObjectVersion, body: &[u8]) -> Result<Cached<P>, Error> {
        Ok(Cached {
            key: object.key,
            uid: object.uid,
            version: object.version,
            value: P::decode(body, self.source())?.into(),
        })
    }

    fn record(&self, body: &[u8]) -> Result<ObjectVersion, Error> {
        let (object, _) = ObjectVersion::read(body)?;
        let Answer { metadata, .. } = serde_json::from_slice(body)?;
        // A Namespace has finalizers in its spec too, so its metadata cannot tell that it is gone.
        let finalized = metadata.deletion_timestamp.is_some()
            && !metadata.lingers()
            && self.source().to_string() != "namespaces";
        if finalized {
            self.handle
                .informer
                .apply(&Update::WrittenDelete(&object.key, &object.uid));
        } else if self
            .source()
            .includes(&object.key, &metadata.labels.unwrap_or_default())
        {
            // The watch would never correct an object that it does not select.
            self.handle.informer.apply(&Update::Written(&object, body));
        }
        Ok(object)
    }
}

/// The server reads an apply as YAML, which folds or refuses some characters that JSON leaves bare.
fn escaped_for_yaml(json: String) -> String {
    if json.is_ascii() && !json.contains('\u{7f}') {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}' => {
                escaped += &format!("\\u{:04x}", u32::from(character));
            }
            _ => escaped.push(character),
        }
    }
    escaped
}
