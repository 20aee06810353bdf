//! Requests for objects that no cache holds.

use cluster_tracker::{Cluster, Error};
use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use kube::Resource;
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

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

/// Whether the server confirms that it has an object which a watch lacks. Watches are not in step,
/// so one can show a reference before another shows what it refers to.
pub async fn is_yet_to_be_watched(cluster: &Cluster, path: &str) -> bool {
    get_metadata::<IgnoredAny>(cluster, path, "").await.is_ok()
}

/// Creates an object in the namespace that it names, if any, and gives the server's answer.
pub async fn create<K>(cluster: &Cluster, object: &K) -> Result<K, Error>
where
    K: Resource<DynamicType = ()> + Serialize + DeserializeOwned,
{
    let path = K::url_path(&(), object.meta().namespace.as_deref());
    send(cluster, Method::POST, &path, object).await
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
