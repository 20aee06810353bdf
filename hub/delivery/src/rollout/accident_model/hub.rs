//! One installation in the model. It takes the steps as the rollout controller and a reconcile do.

mod pass;

use std::{sync::Arc, time::Duration};

use clusterhub_api::HeldChange;
use clusterhub_core::{
    compact::Interned,
    identity::confirmation::{CONFIRMED, Confirmations},
    workload_cluster::{
        WorkloadCluster,
        delivery::{Delivery, DeliveryState},
    },
};
use clusterhub_manifests::{Bundle, Reader};
use jiff::Timestamp;
use pass::Pass;
use serde_json::json;

use super::{OBJECTS, SITES, World};
use crate::{
    intent::{Intent, IntentFacts, intent},
    manifest_set::ManifestSet,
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
        self.declared.status.manifest_sets =
            [Interned::new(Delivery { held, ..applied }.into())].into();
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
        status.cluster_uid.get_or_insert(found.to_string().into());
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
