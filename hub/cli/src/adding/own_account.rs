//! Which account in a workload cluster is a registration's own.
//!
//! Two registrations that shared one would each have the rights of both. So the first gets
//! `clusterhub` in the system namespace and marks it, and any other gets an account that is named after it.

use cluster_tracker::{Cluster, ClusterId, Error, ObjectKey, Source};
use clusterhub_agents::stored::{HUB_ACCOUNT, own_name};
use clusterhub_core::kubernetes::requests;
use http::Method;
use k8s_openapi::api::{core::v1::ServiceAccount, rbac::v1::ClusterRoleBinding};
use kube::ResourceExt;
use serde::de::IgnoredAny;
use serde_json::json;

use super::accounts::binding_name;

/// Annotation on the account: `NAMESPACE/NAME` of its registration.
const REGISTRATION: &str = "clusterhub.dev/registration";

pub enum Found {
    Own(ObjectKey),
    /// The usual account exists, and was made by hand or by 21ea79c.
    Unmarked {
        resource_version: String,
    },
    /// The usual account does not exist.
    Free,
    /// The usual account is another registration's.
    Taken,
}

pub fn usual(namespace: &str) -> ObjectKey {
    ObjectKey::new(namespace, HUB_ACCOUNT)
}

pub async fn find(cluster: &Cluster, id: &ClusterId, namespace: &str) -> Result<Found, Error> {
    let named = named_after(id, namespace);
    let read = async |key: &ObjectKey| {
        requests::find::<ServiceAccount>(cluster, &accounts().path(key)).await
    };
    if read(&named).await?.is_some() {
        return Ok(Found::Own(named));
    }
    let Some(account) = read(&usual(namespace)).await? else {
        return Ok(Found::Free);
    };
    Ok(match account.annotations().get(REGISTRATION) {
        Some(owner) if *owner == id.to_string() => Found::Own(usual(namespace)),
        Some(_) => Found::Taken,
        None => Found::Unmarked {
            resource_version: account.resource_version().unwrap_or_default(),
        },
    })
}

/// Chooses the account, and marks it if it is the usual one. `in_use` is the account of the
/// registration's present token.
pub async fn claim(
    cluster: &Cluster,
    id: &ClusterId,
    namespace: &str,
    in_use: Option<&ObjectKey>,
    is_dry_run: bool,
) -> Result<ObjectKey, Error> {
    let mut metadata = json!({"name": HUB_ACCOUNT, "annotations": {REGISTRATION: id.to_string()}});
    let (method, key) = match find(cluster, id, namespace).await? {
        Found::Own(account) => return Ok(account),
        Found::Free => (Method::POST, ObjectKey::new(namespace, "")),
        Found::Unmarked { resource_version } if in_use == Some(&usual(namespace)) => {
            metadata["resourceVersion"] = json!(resource_version);
            (Method::PATCH, usual(namespace))
        }
        Found::Unmarked { .. } | Found::Taken => return Ok(named_after(id, namespace)),
    };
    let query = if is_dry_run { "?dryRun=All" } else { "" };
    let path = format!("{}{query}", accounts().path(&key));
    match requests::send::<IgnoredAny>(cluster, method, &path, &json!({"metadata": metadata})).await
    {
        Ok(_) => Ok(usual(namespace)),
        // Another registration was quicker.
        Err(error) if error.code() == Some(409) => Ok(named_after(id, namespace)),
        Err(error) => Err(error),
    }
}

pub async fn all_bindings(cluster: &Cluster) -> Result<Vec<ClusterRoleBinding>, Error> {
    requests::list(cluster, &bindings().path(&ObjectKey::new("", ""))).await
}

/// Whether `register` or `join` made this binding for this account.
pub fn is_binding_of(binding: &ClusterRoleBinding, account: &ObjectKey) -> bool {
    binding.name_any() == binding_name(account, &binding.role_ref.name)
}

pub fn bindings() -> Source {
    Source::new("rbac.authorization.k8s.io/v1", "clusterrolebindings")
}

fn named_after(id: &ClusterId, namespace: &str) -> ObjectKey {
    ObjectKey::new(namespace, &own_name(id))
}

fn accounts() -> Source {
    Source::new("v1", "serviceaccounts")
}
