//! Flux's Kustomizations and HelmReleases, as far as they name a cluster.

use cluster_tracker::{Index, IndexEntry, Projection, Source};
use clusterhub_core::kubernetes::{Meta, backup::restored_at, or_default};
use jiff::Timestamp;
use serde::Deserialize;

/// The keys that Flux reads if it is given none. The hub tries them first, too.
const USUAL_KEYS: [&str; 3] = ["", "value", "value.yaml"];

/// A Kustomization or a HelmRelease.
#[derive(PartialEq, Deserialize)]
pub struct FluxObject {
    metadata: Metadata,
    #[serde(default, deserialize_with = "or_default")]
    spec: Spec,
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "Meta")]
struct Metadata {
    namespace: String,
    restored_at: Option<Timestamp>,
}

impl From<Meta> for Metadata {
    fn from(metadata: Meta) -> Self {
        Self {
            restored_at: restored_at(&metadata),
            namespace: metadata.namespace,
        }
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    kube_config: Option<KubeConfig>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KubeConfig {
    secret_ref: Option<SecretKey>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct SecretKey {
    name: String,
    key: Option<String>,
}

impl FluxObject {
    /// By `NAMESPACE/NAME` of its Secret.
    pub const BY_SECRET: Index<Self> = Index::new("secret");

    pub fn restored_at(&self) -> Option<Timestamp> {
        self.metadata.restored_at
    }

    /// For each kind, where to find it, newest version first.
    pub fn sources(namespace: &str) -> [[Source; 2]; 2] {
        let kind = |group: &str, versions: [&str; 2], plural: &str| {
            versions.map(|version| {
                let api_version = format!("{group}.toolkit.fluxcd.io/{version}");
                Source::new(&api_version, plural)
                    .within(namespace)
                    .optional()
            })
        };
        [
            kind("kustomize", ["v1", "v1beta2"], "kustomizations"),
            kind("helm", ["v2", "v2beta2"], "helmreleases"),
        ]
    }

    /// None if it acts on the management cluster itself, or signs in without a Secret.
    pub fn secret_name(&self) -> Option<&str> {
        self.spec.kube_config.as_ref()?.secret_name()
    }

    pub fn unusual_key(&self) -> Option<&str> {
        self.spec.kube_config.as_ref()?.unusual_key()
    }
}

impl KubeConfig {
    pub fn secret_name(&self) -> Option<&str> {
        let name = self.secret_ref.as_ref()?.name.as_str();
        (!name.is_empty()).then_some(name)
    }

    /// The Secret's key, unless it is one of the defaults.
    pub fn unusual_key(&self) -> Option<&str> {
        unusual_key(self.secret_ref.as_ref()?.key.as_deref())
    }
}

pub fn unusual_key(key: Option<&str>) -> Option<&str> {
    key.filter(|key| !USUAL_KEYS.contains(key))
}

impl Projection for FluxObject {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        let namespace = &self.metadata.namespace;
        let entry = |secret| Self::BY_SECRET.entry(format!("{namespace}/{secret}"));
        self.secret_name().map(entry).into_iter().collect()
    }
}
