//! Whether the other sets of a namespace want an object in one cluster.

use cluster_tracker::{Cached, ObjectKey};

use super::{
    catalog::Catalog,
    live::Owner,
    parse::{Bundle, Identity, Values},
};
use crate::objects::{kinds::Kind, manifest_set::ManifestSet};

pub struct Claims<'a> {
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
