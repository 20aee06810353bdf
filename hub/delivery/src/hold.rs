//! Whether a revision needs a confirmation before it is applied to one cluster. No I/O.
//!
//! The cluster's own inventory decides, since a status may be lost or restored from an old backup.

use clusterhub_api::HeldChange;
use clusterhub_core::{
    identity::{
        confirmation::{self, Confirmations},
        set::Stamp,
    },
    text::some_of,
};
use clusterhub_manifests::{Bundle, Identity, Values};

use crate::inventory::Inventory;

/// The change from what a cluster has to the set's revision.
pub struct Change<'a> {
    pub inventory: &'a Inventory,
    pub stamp: &'a Stamp,
    pub values: &'a Values<'a>,
    pub confirmations: &'a Confirmations<'a>,
}

impl Change<'_> {
    /// The objects that this revision would prune from the cluster. There are none if a name lacks
    /// a value, since nothing is written then.
    pub fn pruned_by(&self, bundle: &Bundle) -> Vec<&Identity> {
        let manifests = bundle.manifests.iter();
        let wanted: Option<Vec<Identity>> = manifests
            .map(|manifest| Bundle::identity_in(manifest, self.values))
            .collect();
        wanted.map_or(Vec::new(), |wanted| {
            self.inventory.pruned_unless_in(&wanted.iter().collect())
        })
    }

    /// None if the change may go ahead. `pruned` leaves out what a person has already confirmed.
    pub fn held(&self, pruned: &[&Identity]) -> Option<HeldChange> {
        let has = self.inventory.stamp();
        let objects = self.inventory.applied().count();
        let names = Vec::from_iter(pruned.iter().map(ToString::to_string));
        let prune = format!(
            "prune {} of {objects} objects ({})",
            pruned.len(),
            some_of(&Vec::from_iter(names.iter().map(String::as_str)))
        );
        let held = if confirmation::is_revert(&has, self.stamp) {
            let mut effect = format!("go back from the later revision {}", has.revision);
            if !pruned.is_empty() {
                effect += &format!(" and {prune}");
            }
            HeldChange {
                confirmation: confirmation::of_revert(&has, self.stamp),
                effect,
            }
        } else if confirmation::is_large_prune(pruned.len(), objects) {
            HeldChange {
                confirmation: confirmation::of_prune(self.stamp),
                effect: prune,
            }
        } else {
            return None;
        };
        (!self.confirmations.has(&held.confirmation)).then_some(held)
    }
}
