//! A LinkProfile, as the hub caches it.

use cluster_tracker::{Cache, Cached, Index, IndexEntry, Projection};
use clusterhub_api::LinkProfileSpec;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

use crate::kubernetes::{Meta, heap, selector};

/// Annotation on a WorkloadCluster: the zone in which its profile's windows apply.
pub const TIME_ZONE: &str = "clusterhub.dev/time-zone";
/// Allows for the fields that the CRD bounds.
const OTHER_FIELDS_BYTES: usize = 4 << 10;

#[derive(PartialEq, Deserialize)]
pub struct LinkProfile {
    pub metadata: Meta,
    pub spec: LinkProfileSpec,
}

impl LinkProfile {
    const BY_NAMESPACE: Index<Self> = Index::new("namespace");

    pub fn selector(&self) -> Result<Selector, String> {
        selector::of_clusters(&self.spec.cluster_selector)
    }

    /// The one that applies to a cluster.
    pub fn choose(profiles: &Cache<Self>, cluster: &Meta) -> Option<Cached<Self>> {
        let mut candidates = profiles.find(Self::BY_NAMESPACE, &cluster.namespace);
        candidates.retain(|profile| {
            profile
                .selector()
                .is_ok_and(|selector| selector.matches(&cluster.labels))
        });
        candidates.into_iter().min_by(|one, other| {
            let higher_first = other.spec.priority.cmp(&one.spec.priority);
            higher_first.then_with(|| one.metadata.name.cmp(&other.metadata.name))
        })
    }
}

impl Projection for LinkProfile {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        vec![Self::BY_NAMESPACE.entry(&self.metadata.namespace)]
    }

    fn heap_bytes(&self) -> Option<usize> {
        Some(
            OTHER_FIELDS_BYTES
                + heap::of_meta(&self.metadata)
                + heap::of_selector(&self.spec.cluster_selector),
        )
    }
}
