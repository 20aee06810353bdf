//! Finds what a resource's name means in one cluster, as kubectl does.

use anyhow::{Context, bail};
use clusterhub_core::kubernetes::{
    discovery::{Group, GroupVersion, Kind, path_of},
    or_default,
};
use kube::core::discovery::v2::ACCEPT_AGGREGATED_DISCOVERY_V2;
use serde::Deserialize;

use super::endpoint::Endpoint;

const JSON: &str = "application/json";

/// What was typed: `po`, `Deployment.apps` or `deployments.v1.apps`.
pub struct Wanted {
    name: String,
    /// A group, the start of one, or a version and a group.
    qualifier: Option<String>,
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

    /// None if the cluster certainly lacks the resource.
    pub async fn find(&self, endpoint: &Endpoint) -> anyhow::Result<Option<Kind>> {
        // The core group comes first in kubectl too, and spares most queries the list of groups.
        if self.may_be_in("", "v1") {
            let core: Option<GroupVersion> = endpoint.get("/api/v1", JSON).await?;
            let mut kinds = core
                .context("is not an API server")?
                .kinds("v1")
                .into_iter();
            if let Some(found) = kinds.find(|one| self.is_name_of(one) || self.is_short_for(one)) {
                return Ok(Some(found));
            }
        }
        // From Kubernetes 1.27 on, this answer has every resource. Before, it only names the groups.
        let accept = format!("{ACCEPT_AGGREGATED_DISCOVERY_V2},{JSON}");
        let all: Option<Groups> = endpoint.get("/apis", &accept).await?;
        let mut by_short_name = None;
        let mut unavailable = None;
        for listed in all.context("is not an API server")?.groups {
            let group = listed.name();
            for version in listed.versions {
                if !self.may_be_in(&group, &version.version) {
                    continue;
                }
                let Some(kinds) = kinds_of(endpoint, &group, version).await else {
                    unavailable = Some(group.clone());
                    continue;
                };
                if let Some(found) = kinds.iter().find(|one| self.is_name_of(one)) {
                    return Ok(Some(found.clone()));
                }
                by_short_name =
                    by_short_name.or(kinds.into_iter().find(|one| self.is_short_for(one)));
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

    fn is_name_of(&self, kind: &Kind) -> bool {
        let names = [kind.plural.as_str(), &kind.singular, kind.name()];
        names
            .iter()
            .any(|name| name.eq_ignore_ascii_case(&self.name))
    }

    fn is_short_for(&self, kind: &Kind) -> bool {
        kind.short_names.contains(&self.name)
    }
}

/// None if the group is unavailable.
async fn kinds_of(endpoint: &Endpoint, group: &str, mut listed: GroupVersion) -> Option<Vec<Kind>> {
    let api_version = format!("{group}/{}", listed.version);
    if listed.freshness == "Stale" {
        return None;
    }
    if listed.freshness.is_empty() && listed.resources.is_none() {
        let asked = endpoint.get(&path_of(&api_version), JSON).await.ok()?;
        listed = asked.unwrap_or_default();
    }
    Some(listed.kinds(&api_version))
}
