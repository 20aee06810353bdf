//! One installation in the model. It takes the steps as the rollout controller and a reconcile do.

use std::{sync::Arc, time::Duration};

use cluster_tracker::ClusterId;
use clusterhub_api::{Adoption, HeldChange};
use clusterhub_core::{
    identity::{
        self,
        cluster::Destination,
        confirmation::{CONFIRMED, Confirmations},
        installation::InstallationMark,
        object::Holder,
        set::{Stamp, has_written},
    },
    workload_cluster::{
        WorkloadCluster,
        delivery::{Delivery, DeliveryState},
    },
};
use clusterhub_manifests::{Bundle, Manifest, Reader};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use super::{OBJECTS, Object, SITES, World};
use crate::{
    catalog::values_of,
    hold::Change,
    intent::{Intent, IntentFacts, intent},
    inventory::Inventory,
    live::{LiveObject, Mark, Owner},
    manifest_set::ManifestSet,
    planner::{Memory, Mode, Planner, Prune},
    rollout::plan::{Plan, Situation, Sources, missing_annotations, plan},
};

#[derive(Clone)]
pub struct Registration {
    declared: WorkloadCluster,
    uid: u32,
    /// Where its credentials lead.
    pub site: usize,
    /// For the checks alone: the cluster that it first reached, and whether the set selected it.
    first_reached: Option<u32>,
    was_selected: bool,
}

#[derive(Clone)]
pub struct Hub {
    pub installation: u32,
    pub clusters: Vec<Registration>,
    set: ManifestSet,
    set_uid: u32,
    bundle: Arc<Bundle>,
    orders: Orders,
}

/// What people have told one installation. Only the checks read it.
#[derive(Clone, Default)]
struct Orders {
    set: u32,
    delivery: u32,
    /// When a person last confirmed, or 0.
    confirmed: u32,
    restored: u32,
    withdrawals: Vec<Timestamp>,
}

impl Registration {
    pub fn new(world: &mut World, name: &str, site: usize) -> Self {
        let uid = world.next();
        let metadata = json!({"namespace": "n", "name": name, "labels": {"site": "shop"}, "creationTimestamp": world.now});
        let declared = json!({"metadata": metadata, "spec": {"secretRef": {"name": ""}}});
        Self {
            declared: serde_json::from_value(declared).unwrap(),
            uid,
            site,
            first_reached: None,
            was_selected: false,
        }
    }

    pub fn name(&self) -> &str {
        &self.declared.metadata.name
    }

    pub fn label(&mut self, is_shop: bool) {
        let value = if is_shop { "shop" } else { "other" };
        self.declared
            .metadata
            .labels
            .insert("site".into(), value.into());
    }

    fn report(&mut self, revision: &str, held: Option<HeldChange>) {
        let applied = Delivery::new("set", revision, DeliveryState::Applied, "");
        self.declared.status.manifest_sets = vec![Delivery { held, ..applied }.into()];
    }
}

fn new_set() -> ManifestSet {
    let metadata = json!({"namespace": "n", "name": "set", "finalizers": ["clusterhub.dev/hub"]});
    let selector = json!({"matchLabels": {"site": "shop"}});
    let spec = json!({"clusterSelector": selector, "sources": [], "deletionPolicy": "Delete"});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn bundle(objects: u32) -> Arc<Bundle> {
    let one =
        |number| format!("---\n{{apiVersion: v1, kind: Secret, metadata: {{name: s{number}}}}}\n");
    let mut reader = Reader::default();
    let text: String = (0..objects).map(one).collect();
    reader.file("", false, text.as_bytes()).unwrap();
    Arc::new(reader.finish())
}

impl Hub {
    pub fn new(world: &mut World) -> Self {
        let mut hub = Self {
            installation: world.next(),
            clusters: Vec::from_iter(
                (0..SITES).map(|site| Registration::new(world, &site.to_string(), site)),
            ),
            set: new_set(),
            set_uid: 0,
            bundle: bundle(OBJECTS),
            orders: Orders::default(),
        };
        hub.recreate_set(world, OBJECTS);
        hub
    }

    /// The old set goes with no withdrawal, as it does under Orphan or when its CRD is deleted.
    pub fn recreate_set(&mut self, world: &mut World, objects: u32) {
        self.set = new_set();
        self.set_uid = world.next();
        self.orders = Orders {
            set: self.set_uid,
            ..Orders::default()
        };
        self.deliver(world, objects);
    }

    pub fn deliver(&mut self, world: &mut World, objects: u32) {
        let new = bundle(objects);
        if new.revision != self.bundle.revision || self.orders.delivery == 0 {
            self.orders.delivery = world.next();
        }
        self.bundle = new;
        self.lead(world);
    }

    pub fn select(&mut self, has_typo: bool) {
        let value = if has_typo { "shops" } else { "shop" };
        self.set.spec.cluster_selector.match_labels = Some([("site".into(), value.into())].into());
    }

    pub fn confirm(&mut self, world: &mut World) {
        let Some(held) = &self.set.status.held else {
            return;
        };
        let value = Confirmations::of(&self.set.metadata)
            .with(&Vec::from_iter(held.confirmation.split(',')));
        self.set
            .metadata
            .annotations
            .insert(CONFIRMED.into(), value);
        self.orders.confirmed = world.next();
        world.counts.confirmations += 1;
    }

    /// From an etcd snapshot, which keeps every UID.
    pub fn restored_in_place(&self) -> Self {
        let mut restored = self.clone();
        restored.orders.restored = self.orders.confirmed;
        restored
    }

    pub fn moved(&self, world: &mut World, keeps_status: bool) -> Self {
        let mut moved = self.restored_in_place();
        moved.installation = world.next();
        moved.set_uid = world.next();
        for cluster in &mut moved.clusters {
            cluster.uid = world.next();
            cluster.declared.metadata.creation_timestamp = Some(world.now);
            if !keeps_status {
                cluster.declared.status = Default::default();
                cluster.first_reached = None;
            }
        }
        if !keeps_status {
            moved.set.status = Default::default();
            moved.orders.withdrawals.clear();
        }
        moved
    }

    pub fn settle(&mut self, world: &mut World) {
        for _round in 0..2 {
            self.lead(world);
            for place in 0..SITES {
                self.reconcile(world, place);
            }
        }
        self.lead(world);
    }

    pub fn lead(&mut self, world: &World) {
        let sources = Sources::Read(&self.bundle);
        let missing = missing_annotations(&self.set, &self.set_uid.to_string(), sources, world.now);
        self.set.metadata.annotations.extend(missing);
        let Plan::Update(update) = plan(&Situation {
            hub: "hub",
            set: &self.set,
            sources,
            clusters: &Vec::from_iter(self.clusters.iter().map(|cluster| &cluster.declared)),
            unordered_for: Duration::MAX,
            is_being_uninstalled: false,
            now: world.now,
        }) else {
            panic!("no update")
        };
        self.set.status = update.status;
    }

    pub fn reconcile(&mut self, world: &mut World, place: usize) {
        let cluster = &mut self.clusters[place];
        let found = world.sites[cluster.site].uid;
        cluster.first_reached.get_or_insert(found);
        let status = &mut cluster.declared.status;
        status.state = Some("Healthy".into());
        status.cluster_uid.get_or_insert(found.to_string());
        let wanted = self.set.selects(&cluster.declared.metadata.labels) == Some(true);
        cluster.was_selected |= wanted;
        let intent = intent(IntentFacts {
            frozen: false,
            wanted,
            deletes: true,
            has_finalizer: true,
            has_revision: true,
            is_reported: cluster.declared.delivery("set").is_some(),
            withdrawal_started: self
                .set
                .started_withdrawals()
                .contains(&cluster.name().into()),
        });
        if matches!(intent, Intent::Update | Intent::Withdraw) {
            Pass::new(self, world, place).run(intent);
        }
    }
}

/// One reconcile that may write.
struct Pass<'a> {
    hub: &'a mut Hub,
    world: &'a mut World,
    place: usize,
    site: usize,
    owner: Owner,
    claim: InstallationMark,
    destination: Destination,
}

impl<'a> Pass<'a> {
    fn new(hub: &'a mut Hub, world: &'a mut World, place: usize) -> Self {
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

    fn run(mut self, intent: Intent) {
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
            self.hub.clusters[self.place]
                .declared
                .status
                .manifest_sets
                .clear();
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
