//! What other sets and registrations have or want in one cluster.

use std::collections::BTreeSet;

use cluster_tracker::{Cached, Cluster, ObjectKey};
use clusterhub_core::{
    identity::{cluster::Destination, object::Holder},
    kubernetes::discovery::Kind,
    management::Management,
    workload_cluster::WorkloadCluster,
};
use clusterhub_manifests::{Bundle, Identity};
use parking_lot::Mutex;

use crate::{
    catalog::{Catalog, values_of},
    live::{Mark, Owner},
    manifest_set::ManifestSet,
};

/// The sets of one cluster that must be queued again when another set changes.
#[derive(Default)]
pub struct Askers(Mutex<BTreeSet<String>>);

impl Askers {
    /// Call this before reading the other sets, so that no change is missed in between.
    fn note(&self, set: &str) {
        self.0.lock().insert(set.into());
    }

    pub fn take(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.0.lock())
    }
}

pub struct OtherSets<'a> {
    pub askers: &'a Askers,
    pub catalog: &'a Catalog,
    pub management: &'a Management,
    pub owner: &'a Owner,
    pub cluster: &'a Cluster,
    pub declared: &'a WorkloadCluster,
}

impl OtherSets<'_> {
    /// Call this after the read on which a decision rests, since the connection may change at any
    /// time.
    pub fn destination(&self) -> Destination {
        Destination::of(self.declared, self.cluster.health().cluster_uid.as_deref())
    }

    /// Whether a mark is this hub's, and names a registration that no longer exists.
    pub fn is_unregistered(&self, mark: &Mark) -> bool {
        let clusters = &self.management.workload_clusters;
        let key = ObjectKey::new(mark.namespace, mark.cluster);
        mark.hub == self.owner.hub
            && ["", mark.namespace].contains(&self.management.namespace.as_str())
            && clusters.state().is_synced()
            && clusters.get(&key).is_none()
    }

    /// Who has an object with another owner's mark.
    pub fn holder(&self, other_mark: &str, identity: &Identity, kind: &Kind) -> Holder {
        let Some(other) = Mark::parse(other_mark) else {
            return Holder::Another;
        };
        let own = &self.declared.metadata;
        let is_near = other.hub == self.owner.hub && other.namespace == own.namespace;
        if is_near && other.cluster == own.name && self.has_let_go(other.set, identity, kind) {
            Holder::HandedOver
        } else if !self.is_unregistered(&other) {
            Holder::Another
        } else if is_near && other.set == self.owner.set {
            Holder::HandedOver
        } else {
            Holder::Abandoned
        }
    }

    /// A set gives an object up only while its sources can be read.
    fn has_let_go(&self, set: &str, identity: &Identity, kind: &Kind) -> bool {
        self.askers.note(&self.owner.set);
        let key = ObjectKey::new(&self.declared.metadata.namespace, set);
        let Some(other) = self.catalog.sets.get(&key) else {
            return true;
        };
        let is_readable = self
            .catalog
            .current(&other)
            .is_some_and(|loaded| loaded.bundle.is_ok());
        (is_readable || other.metadata.is_deleting()) && !self.may_claim(&other, identity, kind)
    }

    pub fn may_be_claimed(&self, identity: &Identity, kind: &Kind) -> bool {
        self.askers.note(&self.owner.set);
        let sets = self
            .catalog
            .sets
            .find(ManifestSet::BY_NAMESPACE, &self.declared.metadata.namespace);
        let mut others = sets
            .iter()
            .filter(|other| other.key().name() != self.owner.set);
        others.any(|other| self.may_claim(other, identity, kind))
    }

    /// Also true while that is unknown: its sources are not read yet, or a name lacks a value.
    fn may_claim(&self, other: &Cached<ManifestSet>, identity: &Identity, kind: &Kind) -> bool {
        let values = values_of(&self.declared.metadata);
        if other.metadata.is_deleting() || other.selects(values.labels) == Some(false) {
            return false;
        }
        let loaded = self.catalog.current(other);
        let Some(loaded) = loaded.filter(|loaded| loaded.no_room.is_none()) else {
            return true;
        };
        let key = |identity: &Identity| kind.key(&identity.namespace, &identity.name);
        let manifests = loaded.last_good.iter().flat_map(|bundle| &bundle.manifests);
        manifests
            .filter(|manifest| manifest.identity.is(&identity.group, &identity.kind))
            .any(|manifest| {
                Bundle::identity_in(manifest, &values)
                    .is_none_or(|theirs| key(&theirs) == key(identity))
            })
    }
}
