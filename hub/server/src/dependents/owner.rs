//! Which Secrets and ConfigMaps belong to which owner.

use cluster_tracker::{Index, IndexEntry, ObjectKey, Projection};
use clusterhub_api::SecretFormat;
use clusterhub_core::{
    kubernetes::{
        Meta,
        dependent::{BELONGS_TO, JOIN_SUFFIX, OwnerKind, REGISTER_SUFFIX},
        secret::name_for,
        token::renewed_name,
    },
    workload_cluster::agent::published_name,
};
use clusterhub_delivery::storage::parts::Purpose;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub kind: OwnerKind,
    pub key: ObjectKey,
}

impl Owner {
    pub fn index(&self) -> String {
        format!("{}/{}", self.kind.as_str(), self.key)
    }

    /// Whether the hub or its commands give a dependent of this owner that name. A name cannot be
    /// changed, so nobody can have another object deleted by labelling it.
    pub fn may_have(&self, name: &str) -> bool {
        let owner = self.key.name();
        match self.kind {
            OwnerKind::WorkloadCluster => [
                name_for(owner, REGISTER_SUFFIX),
                name_for(owner, JOIN_SUFFIX),
                renewed_name(owner),
                published_name(owner, SecretFormat::Kubeconfig),
                published_name(owner, SecretFormat::ArgoCD),
            ]
            .iter()
            .any(|known| known == name),
            OwnerKind::ManifestSet => [Purpose::Sources, Purpose::Revisions]
                .iter()
                .any(|purpose| name.starts_with(&purpose.prefix(owner))),
        }
    }
}

/// A Secret or ConfigMap with the label [`BELONGS_TO`].
#[derive(PartialEq, Deserialize)]
#[serde(from = "Raw")]
pub struct Dependent(Option<Owner>);

#[derive(Deserialize)]
struct Raw {
    metadata: Meta,
}

impl From<Raw> for Dependent {
    fn from(Raw { metadata }: Raw) -> Self {
        let label = metadata.labels.get(BELONGS_TO);
        let mut kinds = OwnerKind::ALL.into_iter();
        let kind = kinds.find(|kind| label.is_some_and(|label| label == kind.as_str()));
        let owner = kind
            .zip(metadata.annotation(BELONGS_TO))
            .map(|(kind, name)| Owner {
                kind,
                key: ObjectKey::new(&metadata.namespace, name),
            });
        Self(owner.filter(|owner| owner.may_have(&metadata.name)))
    }
}

impl Dependent {
    /// By [`Owner::index`].
    pub const BY_OWNER: Index<Self> = Index::new("owner");

    pub fn owner(&self) -> Option<Owner> {
        self.0.clone()
    }
}

impl Projection for Dependent {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        Vec::from_iter(
            self.0
                .iter()
                .map(|owner| Self::BY_OWNER.entry(owner.index())),
        )
    }
}
