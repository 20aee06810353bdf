//! Requests for objects that no cache holds.
//!
//! `kube::Api` is not used. Its errors quote what they cannot decode, which may be a Secret, and
//! they would end up in statuses. It also does not escape names, which come from manifests.

use cluster_tracker::{Cluster, Error, ObjectKey, Source};
use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use k8s_openapi::api::core::v1::Namespace;
use kube::Resource;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use super::or_default;

#[derive(Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
pub struct List<T> {
    #[serde(default, deserialize_with = "or_default")]
    pub items: Vec<T>,
}

pub async fn get<T: DeserializeOwned>(cluster: &Cluster, path: &str) -> Result<T, Error> {
    cluster.call(Request::get(path).body(Vec::new())?).await
}

/// As [`get`], with none for an object that does not exist.
pub async fn find<T: DeserializeOwned>(cluster: &Cluster, path: &str) -> Result<Option<T>, Error> {
    match get(cluster, path).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        found => found.map(Some),
    }
}

/// Asks for nothing but the metadata of an object, or with the suffix `List` of a list's objects.
pub async fn get_metadata<T: DeserializeOwned>(
    cluster: &Cluster,
    path: &str,
    suffix: &str,
) -> Result<T, Error> {
    let accept = format!(
        "application/json;as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1,application/json"
    );
    let request = Request::get(path).header(ACCEPT, accept);
    cluster.call(request.body(Vec::new())?).await
}

/// One request for a whole collection.
pub async fn list<T: DeserializeOwned>(cluster: &Cluster, path: &str) -> Result<Vec<T>, Error> {
    Ok(get::<List<T>>(cluster, path).await?.items)
}

/// Whether the server confirms that it has an object which a watch lacks. Watches are not in step,
/// so one can show a reference before another shows what it refers to.
pub async fn is_yet_to_be_watched(cluster: &Cluster, path: &str) -> bool {
    get_metadata::<IgnoredAny>(cluster, path, "").await.is_ok()
}

/// None if the caller may not read the namespace.
pub async fn namespace_uid(cluster: &Cluster, name: &str) -> Result<Option<String>, Error> {
    match get::<Namespace>(cluster, &format!("/api/v1/namespaces/{name}")).await {
        Err(error) if error.code() == Some(403) => Ok(None),
        read => Ok(read?.metadata.uid),
    }
}

/// Creates an object in the namespace that it names, if any, and gives the server's answer.
pub async fn create<K>(cluster: &Cluster, object: &K) -> Result<K, Error>
where
    K: Resource<DynamicType = ()> + Serialize + DeserializeOwned,
{
    let path = K::url_path(&(), object.meta().namespace.as_deref());
    send(cluster, Method::POST, &path, object).await
}

/// Applies a merge patch, or creates the object from it if there is none. `query` may be empty.
pub async fn upsert<T: DeserializeOwned>(
    cluster: &Cluster,
    kind: &Source,
    key: &ObjectKey,
    patch: &Value,
    query: &str,
) -> Result<T, Error> {
    match send(cluster, Method::PATCH, &(kind.path(key) + query), patch).await {
        Err(error) if error.code() == Some(404) => {
            let collection = kind.path(&ObjectKey::new(key.namespace(), "")) + query;
            send(cluster, Method::POST, &collection, &without_nulls(patch)).await
        }
        patched => patched,
    }
}

/// In a patch a null removes a field. In a new object it would be a value.
fn without_nulls(patch: &Value) -> Value {
    let Value::Object(fields) = patch else {
        return patch.clone();
    };
    let kept = fields.iter().filter(|(_, value)| !value.is_null());
    kept.map(|(key, value)| (key, without_nulls(value)))
        .collect()
}

/// Says whether the object existed.
pub async fn delete(cluster: &Cluster, path: &str) -> Result<bool, Error> {
    match cluster
        .call::<IgnoredAny>(Request::delete(path).body(Vec::new())?)
        .await
    {
        Err(error) if error.code() == Some(404) => Ok(false),
        deleted => deleted.map(|_| true),
    }
}

/// Sends a JSON body. A PATCH is a merge patch.
pub async fn send<T: DeserializeOwned>(
    cluster: &Cluster,
    method: Method,
    path: &str,
    body: &impl Serialize,
) -> Result<T, Error> {
    let format = if method == Method::PATCH {
        "application/merge-patch+json"
    } else {
        "application/json"
    };
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header(CONTENT_TYPE, format);
    cluster.call(request.body(serde_json::to_vec(body)?)?).await
}
