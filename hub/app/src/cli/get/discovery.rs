//! Finds what a resource's name means in one cluster, as kubectl does.

use anyhow::{Context, bail};
use cluster_tracker::{ObjectKey, Source};
use serde::Deserialize;

use super::endpoint::Endpoint;
use crate::objects::or_default;

const JSON: &str = "application/json";
/// All groups in one answer, from Kubernetes 1.27 on. An older server lists only their names.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,\
                          application/json";

/// What was typed: `po`, `Deployment.apps` or `deployments.v1.apps`.
pub struct Wanted {
    name: String,
    /// A group, the start of one, or a version and a group.
    qualifier: Option<String>,
}

pub struct Resource {
    pub api_version: String,
    pub plural: String,
    pub kind: String,
    pub namespaced: bool,
}

/// A resource, in either form of discovery.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Described {
    #[serde(alias = "resource")]
    name: String,
    #[serde(alias = "singularResource")]
    singular_name: String,
    #[serde(deserialize_with = "or_default")]
    short_names: Vec<String>,
    kind: String,
    response_kind: Option<ResponseKind>,
    namespaced: bool,
    scope: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    /// None if they must be asked for.
    resources: Option<Vec<Described>>,
    freshness: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    name: String,
    metadata: Named,
    /// The preferred one first.
    #[serde(deserialize_with = "or_default")]
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Groups {
    #[serde(alias = "items", deserialize_with = "or_default")]
    groups: Vec<Group>,
}

impl Wanted {
    pub fn new(text: &str) -> Self {
        let text = text.to_lowercase();
        match text.split_once('.') {
            Some((name, qualifier)) => Self {
                name: name.into(),
                qualifier: Some(qualifier.into()),
            },
            None => Self {
                name: text,
                qualifier: None,
            },
        }
    }

    /// None if the cluster certainly lacks it.
    pub async fn find(&self, endpoint: &Endpoint) -> anyhow::Result<Option<Resource>> {
        // The core group comes first in kubectl too, and spares most queries the list of groups.
        if self.may_be_in("", "v1") {
            let core: Version = endpoint
                .get("/api/v1", JSON)
                .await?
                .context("is not an API server")?;
            let core = core.resources.unwrap_or_default();
            if let Some(found) = core
                .iter()
                .find(|one| self.is_name_of(one) || self.is_short_for(one))
            {
                return Ok(Some(found.resource("v1")));
            }
        }
        let Groups { groups } = endpoint
            .get("/apis", AGGREGATED)
            .await?
            .context("is not an API server")?;
        let mut by_short_name = None;
        let mut unavailable = None;
        for Group {
            name,
            metadata,
            versions,
        } in groups
        {
            let group = name + &metadata.name;
            for version in versions {
                if !self.may_be_in(&group, &version.version) {
                    continue;
                }
                let api_version = format!("{group}/{}", version.version);
                let Some(resources) = resources_of(endpoint, &api_version, version).await else {
                    unavailable = Some(group.clone());
                    continue;
                };
                if let Some(found) = resources.iter().find(|one| self.is_name_of(one)) {
                    return Ok(Some(found.resource(&api_version)));
                }
                let short = resources.iter().find(|one| self.is_short_for(one));
                by_short_name = by_short_name.or(short.map(|found| found.resource(&api_version)));
            }
        }
        if let (None, Some(group)) = (&by_short_name, unavailable) {
            bail!(
                "{} was not found, but the API group {group} is unavailable",
                self.name
            );
        }
        Ok(by_short_name)
    }

    fn may_be_in(&self, group: &str, version: &str) -> bool {
        let Some(qualifier) = &self.qualifier else {
            return true;
        };
        let is_start = group
            .strip_prefix(qualifier)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        is_start || *qualifier == format!("{version}.{group}")
    }

    fn is_name_of(&self, resource: &Described) -> bool {
        let names = [
            resource.name.as_str(),
            &resource.singular_name,
            resource.kind(),
        ];
        // A subresource, such as pods/log, has its parent's kind.
        !resource.name.contains('/')
            && names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(&self.name))
    }

    fn is_short_for(&self, resource: &Described) -> bool {
        resource.short_names.contains(&self.name)
    }
}

/// None if the group is unavailable.
async fn resources_of(
    endpoint: &Endpoint,
    api_version: &str,
    listed: Version,
) -> Option<Vec<Described>> {
    match listed.freshness.as_str() {
        "Stale" => None,
        "" if listed.resources.is_none() => {
            let path = Source::new(api_version, "").path(&ObjectKey::new("", ""));
            let asked: Option<Version> = endpoint.get(&path, JSON).await.ok()?;
            Some(
                asked
                    .and_then(|version| version.resources)
                    .unwrap_or_default(),
            )
        }
        _ => Some(listed.resources.unwrap_or_default()),
    }
}

impl Described {
    fn kind(&self) -> &str {
        self.response_kind
            .as_ref()
            .map_or(&self.kind, |response| &response.kind)
    }

    fn resource(&self, api_version: &str) -> Resource {
        Resource {
            api_version: api_version.into(),
            plural: self.name.clone(),
            kind: self.kind().into(),
            namespaced: self.namespaced || self.scope == "Namespaced",
        }
    }
}
