//! A ManifestSet, as the hub caches it.

use cluster_tracker::{Index, IndexEntry, ObjectKey, Projection};
use clusterhub_api::{
    DeletionPolicy, KeptRevision, ManifestSetSpec, ManifestSetStatus, SourceKind,
};
use clusterhub_core::kubernetes::{Labels, Meta, heap, marks, selector};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

/// The reason of a set's conditions while a failure halts its rollout.
pub const ROLLOUT_HALTED: &str = "RolloutHalted";
/// The reason while no cluster of a wave can show that the revision is healthy.
pub const WAVE_UNPROVEN: &str = "WaveUnproven";
/// The reason while a large or backward change waits for `clusterhub rollout confirm`.
pub const CONFIRMATION_REQUIRED: &str = "ConfirmationRequired";
/// The reason while all is delivered, and clusters that the set no longer selects still have its
/// objects.
pub const WITHDRAWING: &str = "Withdrawing";
/// The reason while the set's sources cannot be read.
pub const SOURCE_INVALID: &str = "SourceInvalid";

/// Annotation: `status.revisions`, as JSON.
pub const KEPT_REVISIONS: &str = "clusterhub.dev/revisions";

#[derive(Clone, PartialEq, Deserialize)]
pub struct ManifestSet {
    pub metadata: Meta,
    pub spec: ManifestSetSpec,
    #[serde(default)]
    pub status: ManifestSetStatus,
}

impl From<&clusterhub_api::ManifestSet> for ManifestSet {
    fn from(whole: &clusterhub_api::ManifestSet) -> Self {
        Self {
            metadata: Meta::from(&whole.metadata),
            spec: whole.spec.clone(),
            status: whole.status.clone().unwrap_or_default(),
        }
    }
}

impl ManifestSet {
    pub const BY_NAMESPACE: Index<Self> = Index::new("namespace");
    /// By the [`source_index`] of each of its sources.
    pub const BY_SOURCE: Index<Self> = Index::new("source");

    pub fn selector(&self) -> Result<Selector, String> {
        selector::of_clusters(&self.spec.cluster_selector)
    }

    /// None if the selector is invalid, which is no evidence either way.
    pub fn selects(&self, labels: &Labels) -> Option<bool> {
        Some(self.selector().ok()?.matches(labels))
    }

    /// Whether the set's objects are deleted when a cluster stops matching or the set is deleted.
    pub fn deletes(&self) -> bool {
        self.spec.deletion_policy == DeletionPolicy::Delete
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.type_ == kind)
    }

    /// The clusters from which the leader has ordered its objects to be deleted now.
    pub fn started_withdrawals(&self) -> &[String] {
        let withdrawal = self.status.withdrawal.as_ref();
        withdrawal.map_or(&[], |withdrawal| &withdrawal.started)
    }

    /// The revisions that the hub keeps, newest first. A restore may have dropped the status, so
    /// an annotation has a copy of the list.
    pub fn kept_revisions(&self) -> Vec<KeptRevision> {
        if !self.status.revisions.is_empty() {
            return self.status.revisions.clone();
        }
        let copy = self.metadata.annotation(KEPT_REVISIONS);
        copy.and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default()
    }

    /// The revision whose rollout is halted.
    pub fn halted_revision(&self) -> Option<&str> {
        let halted = self
            .status
            .conditions
            .iter()
            .any(|condition| condition.reason == ROLLOUT_HALTED);
        self.status.revision.as_deref().filter(|_| halted)
    }
}

impl Projection for ManifestSet {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        let namespace = &self.metadata.namespace;
        let mut indexes = vec![Self::BY_NAMESPACE.entry(namespace)];
        for source in &self.spec.sources {
            let key = ObjectKey::new(namespace, &source.name);
            indexes.push(Self::BY_SOURCE.entry(source_index(source.kind, &key)));
        }
        indexes
    }

    fn heap_bytes(&self) -> Option<usize> {
        /// Allows for the status, and for the fields that the CRD bounds.
        const OTHER_FIELDS_BYTES: usize = 16 << 10;
        let waves = self.spec.rollout.iter().flat_map(|rollout| &rollout.waves);
        let selectors = waves
            .map(|wave| &wave.cluster_selector)
            .chain([&self.spec.cluster_selector]);
        let selectors: usize = selectors.map(heap::of_selector).sum();
        Some(OTHER_FIELDS_BYTES + heap::of_meta(&self.metadata) + selectors)
    }
}

pub fn source_index(kind: SourceKind, key: &ObjectKey) -> String {
    format!("{kind:?}/{key}")
}

/// The annotation on a WorkloadCluster that holds the revision of a set which that cluster may
/// take.
pub fn admission_annotation(set: &str) -> String {
    format!("rollout.clusterhub.dev/{}", marks::label_value(set))
}
