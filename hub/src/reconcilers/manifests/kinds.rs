//! API discovery for one cluster. It asks for one group version at a time, so a broken aggregated API spoils only
//! its own kinds.

use std::collections::HashMap;

use cluster_tracker::{Cluster, Error, ObjectKey, Source};
use parking_lot::Mutex;
use serde::Deserialize;

use super::parse::Identity;
use crate::objects::or_default;

#[derive(Clone, Deserialize)]
pub struct Kind {
    #[serde(skip)]
    pub api_version: String,
    #[serde(rename = "name")]
    pub plural: String,
    kind: String,
    namespaced: bool,
}

impl Kind {
    pub fn key(&self, identity: &Identity) -> ObjectKey {
        ObjectKey::new(
            if self.namespaced {
                &identity.namespace
            } else {
                ""
            },
            &identity.name,
        )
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
    match cluster
        .call(http::Request::get(path).body(Vec::new())?)
        .await
    {
        Err(error) if error.code() == Some(404) => Ok(Discovered::default()),
        answer => answer,
    }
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
        let found = found.map(|found| Kind {
            api_version: api_version.into(),
            ..found
        });
        self.0
            .lock()
            .extend(found.clone().map(|found| (key, found)));
        Ok(found)
    }

    /// The kind under any version of its group, for an object whose own version may be gone.
    pub async fn find_any(
        &self,
        cluster: &Cluster,
        api_version: &str,
        identity: &Identity,
    ) -> Result<Option<Kind>, Error> {
        let found = self.find(cluster, api_version, &identity.kind).await?;
        if found.is_some() || identity.group.is_empty() {
            return Ok(found);
        }
        let Discovered { versions, .. } =
            discover(cluster, &format!("{}/", identity.group)).await?;
        for version in versions.iter().take(16) {
            if let Some(found) = self
                .find(cluster, &version.group_version, &identity.kind)
                .await?
            {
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
