//! API discovery, one group version at a time, so that a broken aggregated API affects only its own
//! kinds. kube's discovery is not used, because it drops the short names that `get` needs.

use std::collections::HashMap;

use cluster_tracker::{Cluster, Error, ObjectKey, Source};
use parking_lot::Mutex;
use serde::Deserialize;

use super::{Meta, or_default, requests};

/// More versions of one group than this are not looked through.
const MAX_VERSIONS: usize = 16;

/// A resource that a server offers, as either plain or aggregated discovery describes it.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Kind {
    #[serde(skip)]
    pub api_version: String,
    #[serde(rename = "name", alias = "resource")]
    pub plural: String,
    #[serde(rename = "singularName", alias = "singularResource")]
    pub singular: String,
    #[serde(deserialize_with = "or_default")]
    pub short_names: Vec<String>,
    kind: String,
    response_kind: Option<ResponseKind>,
    namespaced: bool,
    scope: String,
    #[serde(deserialize_with = "or_default")]
    verbs: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct GroupVersion {
    pub version: String,
    /// None if they must be asked for at [`path_of`].
    pub resources: Option<Vec<Kind>>,
    pub freshness: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Group {
    name: String,
    metadata: Meta,
    /// The preferred one first.
    #[serde(deserialize_with = "or_default")]
    pub versions: Vec<GroupVersion>,
}

impl Kind {
    /// Such as `Deployment`.
    pub fn name(&self) -> &str {
        let aggregated = self.response_kind.as_ref();
        aggregated.map_or(&self.kind, |response| &response.kind)
    }

    pub fn is_namespaced(&self) -> bool {
        self.namespaced || self.scope == "Namespaced"
    }

    /// The namespace is ignored for a cluster-scoped kind.
    pub fn key(&self, namespace: &str, name: &str) -> ObjectKey {
        ObjectKey::new(if self.is_namespaced() { namespace } else { "" }, name)
    }
}

impl GroupVersion {
    /// Leaves out subresources, such as `pods/log`, which have the kind of their parent.
    pub fn kinds(self, api_version: &str) -> Vec<Kind> {
        let mut kinds = self.resources.unwrap_or_default();
        kinds.retain(|kind| !kind.plural.contains('/'));
        for kind in &mut kinds {
            kind.api_version = api_version.into();
        }
        kinds
    }
}

impl Group {
    pub fn name(&self) -> String {
        format!("{}{}", self.name, self.metadata.name)
    }
}

/// Where a server describes a group version, or with `GROUP/` a group.
pub fn path_of(api_version: &str) -> String {
    Source::new(api_version, "").path(&ObjectKey::new("", ""))
}

/// By API version and kind. Only the kinds that were asked for are kept.
#[derive(Default)]
pub struct Kinds(Mutex<HashMap<(String, String), Kind>>);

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
    /// None if the server does not serve the kind. That answer is not cached.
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
        let served = requests::find::<GroupVersion>(cluster, &path_of(api_version)).await?;
        let served = served.unwrap_or_default().kinds(api_version);
        let Some(found) = served.into_iter().find(|served| served.name() == kind) else {
            return Ok(None);
        };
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
        let served = requests::find::<Group>(cluster, &path_of(&format!("{group}/"))).await?;
        for served in served
            .unwrap_or_default()
            .versions
            .iter()
            .take(MAX_VERSIONS)
        {
            let api_version = format!("{group}/{}", served.version);
            if let Some(found) = self.find(cluster, &api_version, kind).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub fn forget(&self, kind: &Kind) {
        self.0
            .lock()
            .remove(&(kind.api_version.clone(), kind.name().into()));
    }
}
