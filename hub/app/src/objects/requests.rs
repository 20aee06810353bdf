//! Requests for objects that no cache holds.

use cluster_tracker::{Cluster, Error};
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
