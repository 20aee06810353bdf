//! Whether the other sets of a namespace want an object in one cluster.

use std::collections::BTreeSet;

use cluster_tracker::{Cached, ObjectKey};
use parking_lot::Mutex;

use super::{
    catalog::Catalog,
    live::Owner,
    parse::{Bundle, Identity, Values},
};
use crate::objects::{kinds::Kind, manifest_set::ManifestSet};

/// The sets of one cluster that have asked what the others want, since one of those last changed.
#[derive(Default)]
pub struct Askers(Mutex<BTreeSet<String>>);

impl Askers {
    /// Call it before asking, so that no change slips between the answer and the note.
    fn note(&self, set: &str) {
        self.0.lock().insert(set.into());
    }

    pub fn take(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.0.lock())
    }
}

pub struct Claims<'a> {
    pub askers: &'a Askers,
    pub catalog: &'a Catalog,
    pub owner: &'a Owner,
    pub cluster: &'a Values<'a>,
}

impl Claims<'_> {
    /// Only a set of the same hub and registration can let go, and only while its sources can be
    /// read.
    pub fn has_let_go(&self, other_mark: &str, identity: &Identity, kind: &Kind) -> bool {
        let Some(name) = self.owner.neighbour(other_mark) else {
            return false;
        };
        self.askers.note(&self.owner.set);
        let key = ObjectKey::new(self.cluster.namespace, name);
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
            .find(ManifestSet::BY_NAMESPACE, self.cluster.namespace);
        let mut others = sets
            .iter()
            .filter(|other| other.key().name() != self.owner.set);
        others.any(|other| self.may_claim(other, identity, kind))
    }

    /// Also true while that is unknown: its sources are not read yet, or a name lacks a value.
    fn may_claim(&self, other: &Cached<ManifestSet>, identity: &Identity, kind: &Kind) -> bool {
        if other.metadata.is_deleting() || other.selects(self.cluster.labels) == Some(false) {
            return false;
        }
        let Some(loaded) = self.catalog.current(other) else {
            return true;
        };
        let key = |identity: &Identity| kind.key(&identity.namespace, &identity.name);
        let manifests = loaded.last_good.iter().flat_map(|bundle| &bundle.manifests);
        manifests
            .filter(|manifest| manifest.identity.is(&identity.group, &identity.kind))
            .any(|manifest| {
                Bundle::identity_in(manifest, self.cluster)
                    .is_none_or(|theirs| key(&theirs) == key(identity))
            })
    }
}
