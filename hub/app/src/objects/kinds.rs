//! API discovery for one cluster. It asks for one group version at a time, so a broken aggregated
//! API spoils only its own kinds. kube's discovery is not used, because its client logs the answers
//! that it cannot decode.

use std::collections::HashMap;

use cluster_tracker::{Cluster, Error, ObjectKey, Source};
use parking_lot::Mutex;
use serde::Deserialize;

use super::{or_default, requests};

/// More versions of one group than this are not looked through.
const MAX_VERSIONS: usize = 16;

#[derive(Clone, Deserialize)]
pub struct Kind {
    #[serde(skip)]
    pub api_version: String,
    #[serde(rename = "name")]
    pub plural: String,
    kind: String,
    namespaced: bool,
    #[serde(default, deserialize_with = "or_default")]
    verbs: Vec<String>,
}

impl Kind {
    /// The namespace is ignored for a cluster-scoped kind.
    pub fn key(&self, namespace: &str, name: &str) -> ObjectKey {
        ObjectKey::new(if self.namespaced { namespace } else { "" }, name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Discovered {
    #[serde(deserialize_with = "or_default")]
    resources: Vec<Kind>,
    #[serde(deserialize_with = "or_default")]
    versions: Vec<Version>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    group_version: String,
}

/// By API version and kind. Only the kinds that were asked for are kept.
#[derive(Default)]
pub struct Kinds(Mutex<HashMap<(String, String), Kind>>);

/// An empty answer if the server does not have the path.
async fn discover(cluster: &Cluster, api_version: &str) -> Result<Discovered, Error> {
    let path = Source::new(api_version, "").path(&ObjectKey::new("", ""));
    match requests::get(cluster, &path).await {
        Err(error) if error.code() == Some(404) => Ok(Discovered::default()),
        answer => answer,
    }
}

/// Whether the CRD of one of the hub's own kinds is gone or being deleted. That deletes every object
/// of the kind, and the server then no longer offers to create one.
pub async fn is_being_uninstalled(management: &Cluster, kind: &str) -> Result<bool, Error> {
    let kinds = Kinds::default();
    let served = kinds
        .find(management, "clusterhub.dev/v1alpha1", kind)
        .await?;
    Ok(served.is_none_or(|served| !served.verbs.iter().any(|verb| verb == "create")))
}

impl Kinds {
    /// None if the server does not serve it, which is asked anew each time.
    pub async fn find(
        &self,
        cluster: &Cluster,
        api_version: &str,
        kind: &str,
    ) -> Result<Option<Kind>, Error> {
        let key = (api_version.to_owned(), kind.to_owned());
        if let Some(known) = self.0.lock().get(&key) {
            return Ok(Some(known.clone()));
        }
        let Discovered { resources, .. } = discover(cluster, api_version).await?;
        let found = resources
            .into_iter()
            .find(|resource| resource.kind == kind && !resource.plural.contains('/'));
        let Some(mut found) = found else {
            return Ok(None);
        };
        found.api_version = api_version.into();
        self.0.lock().insert(key, found.clone());
        Ok(Some(found))
    }

    /// The kind under any version of its group, for an object whose own version may be gone.
    pub async fn find_in_group(
        &self,
        cluster: &Cluster,
        api_version: &str,
        kind: &str,
    ) -> Result<Option<Kind>, Error> {
        if let Some(found) = self.find(cluster, api_version, kind).await? {
            return Ok(Some(found));
        }
        let Some((group, _version)) = api_version.split_once('/') else {
            return Ok(None);
        };
        let Discovered { versions, .. } = discover(cluster, &format!("{group}/")).await?;
        for version in versions.iter().take(MAX_VERSIONS) {
            if let Some(found) = self.find(cluster, &version.group_version, kind).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub fn forget(&self, kind: &Kind) {
        self.0
            .lock()
            .remove(&(kind.api_version.clone(), kind.kind.clone()));
    }
}
