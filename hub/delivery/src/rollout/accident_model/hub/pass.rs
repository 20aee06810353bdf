//! One reconcile in the model, with the checks on what it deletes.

use std::{sync::Arc, time::Duration};

use cluster_tracker::ClusterId;
use clusterhub_api::Adoption;
use clusterhub_core::identity::{
    self,
    cluster::Destination,
    confirmation::Confirmations,
    installation::InstallationMark,
    object::Holder,
    set::{Stamp, has_written},
};
use clusterhub_manifests::Manifest;
use serde_json::json;
use tokio::time::Instant;

use super::Hub;
use crate::{
    catalog::values_of,
    hold::Change,
    intent::Intent,
    inventory::Inventory,
    live::{LiveObject, Mark, Owner},
    planner::{Memory, Mode, Planner, Prune},
    rollout::accident_model::{Object, World},
};

/// One reconcile that may write.
pub struct Pass<'a> {
    hub: &'a mut Hub,
    world: &'a mut World,
    place: usize,
    site: usize,
    owner: Owner,
    claim: InstallationMark,
    destination: Destination,
}

impl<'a> Pass<'a> {
    pub fn new(hub: &'a mut Hub, world: &'a mut World, place: usize) -> Self {
        let cluster = &hub.clusters[place];
        let found = world.sites[cluster.site].uid.to_string();
        Self {
            site: cluster.site,
            owner: Owner::new(
                "hub",
                &ClusterId::new("n", cluster.name()),
                "kube-system",
                "set",
            ),
            claim: InstallationMark {
                management_uid: hub.installation.to_string(),
                registration_uid: cluster.uid.to_string(),
                registered: cluster.declared.metadata.creation_timestamp.unwrap(),
            },
            destination: Destination::of(&cluster.declared, Some(&found)),
            hub,
            world,
            place,
        }
    }

    fn is_unregistered(&self, mark: &str) -> bool {
        let name = Mark::parse(mark).unwrap().cluster;
        self.hub
            .clusters
            .iter()
            .all(|cluster| cluster.name() != name)
    }

    fn open(&mut self, set_id: &str) -> Option<Inventory> {
        let inventories = &self.world.sites[self.site].inventories;
        if inventories
            .values()
            .any(|(_, claim)| self.claim.is_superseded_by(claim))
        {
            self.world.counts.takeovers += 1;
            return None;
        }
        let own = inventories.get(&self.owner.mark);
        let mut inventory = own.map(|(own, _)| own.clone()).unwrap_or_default();
        if inventory.applied().next().is_none()
            && self.destination == Destination::Registered
            && let Some(mark) = inventories
                .keys()
                .find(|mark| self.is_unregistered(mark))
                .cloned()
        {
            inventory = self.world.sites[self.site]
                .inventories
                .remove(&mark)
                .unwrap()
                .0;
            inventory.former_mark = Some(mark);
            self.world.counts.renames += 1;
        }
        if inventory.objects.is_empty() {
            inventory.set_id = Some(set_id.into());
        }
        self.save(&inventory);
        Some(inventory)
    }

    fn save(&mut self, inventory: &Inventory) {
        let inventories = &mut self.world.sites[self.site].inventories;
        inventories.insert(
            self.owner.mark.clone(),
            (inventory.clone(), self.claim.to_string()),
        );
        inventories.retain(|_, (inventory, _)| !inventory.objects.is_empty());
    }

    pub fn run(mut self, intent: Intent) {
        let set = self.hub.set.clone();
        let set_id = identity::set::id(&set.metadata).unwrap();
        let stamp = Stamp::of(&set.metadata).unwrap();
        let opened = self.open(set_id);
        let is_own = opened
            .iter()
            .any(|opened| has_written(set_id, opened.set_id.as_deref()));
        if intent == Intent::Withdraw {
            if let Some(inventory) = opened.filter(|_| is_own) {
                self.write(inventory, &[], Mode::Withdraw);
            }
            self.hub.clusters[self.place].declared.status.manifest_sets = [].into();
            return;
        }
        let Some(mut inventory) = opened else { return };
        let bundle = self.hub.bundle.clone();
        let cluster = &mut self.hub.clusters[self.place];
        let change = Change {
            inventory: &inventory,
            stamp: &stamp,
            values: &values_of(&cluster.declared.metadata),
            confirmations: &Confirmations::of(&set.metadata),
        };
        if is_own && let Some(held) = change.held(&change.pruned_by(&bundle)) {
            return cluster.report(&inventory.revision, Some(held));
        }
        cluster.report(&stamp.revision, None);
        if !is_own {
            inventory.pass_to(set_id, &bundle.manifests);
        }
        let mode = Mode::Deliver {
            stamp: &stamp,
            prune: true,
            adoption: Adoption::IfLossless,
            bundle_age: Duration::MAX,
        };
        self.write(inventory, &bundle.manifests, mode);
    }

    fn write(&mut self, inventory: Inventory, wanted: &[Arc<Manifest>], mode: Mode) {
        let owner = self.owner.clone();
        let had = inventory.applied().count();
        let mut memory = Memory::default();
        let mut planner = Planner::new(&owner, wanted, mode, inventory, &mut memory);
        for manifest in wanted {
            self.apply(&mut planner, manifest);
        }
        let mut deleted = Vec::new();
        for leaving in planner.leaving() {
            let objects = &mut self.world.sites[self.site].objects;
            let name = leaving.identity.name.as_str();
            let prune = objects
                .get(name)
                .map(|object| planner.plan_prune(&leaving.identity, &object.live, || false));
            if prune == Some(Prune::Delete) {
                if self.destination == Destination::Another {
                    continue;
                }
                deleted.extend(objects.remove(name));
            }
            planner.forget(&leaving.identity);
        }
        self.save(planner.inventory());
        if !deleted.is_empty() {
            self.assert_ordered(&deleted, had, mode == Mode::Withdraw);
        }
    }

    fn apply(&mut self, planner: &mut Planner, manifest: &Manifest) {
        let name = manifest.identity.name.to_string();
        let existing = self.world.sites[self.site]
            .objects
            .get(&name)
            .map(|object| &object.live);
        let must_write = planner.needs_write(manifest, existing, Instant::now());
        let holder = |mark: &str| {
            if self.is_unregistered(mark) {
                Holder::HandedOver
            } else {
                Holder::Another
            }
        };
        if existing.is_some_and(|live| {
            planner
                .plan_write(manifest, live, self.destination, holder)
                .is_err()
        }) {
            return;
        }
        let uid = existing.map_or(self.world.serial.to_string() + &name, |live| {
            live.uid.to_string()
        });
        let metadata =
            json!({"uid": uid, "annotations": {"clusterhub.dev/owner": self.owner.mark}});
        let live: LiveObject = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        if must_write {
            planner.applied(manifest, &live, Instant::now());
            self.world.next();
        }
        let object = Object {
            live,
            set: self.hub.orders.set,
            delivery: self.hub.orders.delivery,
            installation: self.hub.installation,
            registration: self.hub.clusters[self.place].uid,
        };
        self.world.sites[self.site].objects.insert(name, object);
    }

    fn assert_ordered(&mut self, deleted: &[Object], had: usize, is_withdrawal: bool) {
        let cluster = &self.hub.clusters[self.place];
        let orders = &mut self.hub.orders;
        let found = self.world.sites[self.site].uid;
        assert_eq!(
            cluster.first_reached,
            Some(found),
            "deleted in another cluster"
        );
        assert!(
            cluster.was_selected,
            "deleted for a registration that was never selected"
        );
        for object in deleted {
            assert_eq!(
                object.set, orders.set,
                "deleted what an earlier set had left"
            );
            let is_superseded =
                object.installation != self.hub.installation && object.registration > cluster.uid;
            assert!(
                !is_superseded,
                "deleted what a newer installation had written"
            );
            let goes_back = !is_withdrawal && object.delivery > orders.delivery;
            assert!(
                !goes_back || orders.confirmed > orders.restored,
                "went back unasked"
            );
        }
        let now = self.world.now;
        if is_withdrawal {
            self.world.counts.withdrawals += 1;
            orders
                .withdrawals
                .retain(|time| now.duration_since(*time).as_mins() < 55);
            orders.withdrawals.push(now);
            assert!(
                orders.withdrawals.len() <= 2 || orders.confirmed > 0,
                "a large withdrawal"
            );
        } else {
            self.world.counts.prunes += 1;
            let is_large = deleted.len() > 5 && deleted.len() * 2 > had;
            assert!(
                !is_large || orders.confirmed > orders.delivery,
                "a large prune"
            );
        }
    }
}
