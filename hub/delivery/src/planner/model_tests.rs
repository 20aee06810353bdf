//! The planner against a model cluster, in which others interfere, requests fail and the hub dies
//! in mid-run.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
    time::Duration,
};

use cluster_tracker::{ClusterId, Error};
use clusterhub_api::Adoption;
use clusterhub_core::identity::{cluster::Destination, object::Holder, set::Stamp};
use clusterhub_manifests::{Identity, Manifest};
use compact_str::{CompactString, ToCompactString};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;
use tokio::time::Instant;

use super::*;
use crate::{
    fault::{Fault, Severity},
    inventory::Inventory,
    live::{LiveObject, Owner},
};

pub(super) static OWN: LazyLock<Owner> = LazyLock::new(|| {
    Owner::new(
        "hub",
        &ClusterId::new("default", "cluster"),
        "kube-system",
        "set",
    )
});
pub(super) const OWNER: &str = "hub/default/cluster/set";
const OTHER_SET: &str = "other/default/cluster/set";
const NAMES: u8 = 4;
pub(super) static STAMP: Stamp = Stamp {
    revision: String::new(),
    sequence: 0,
};
pub(super) const PRUNING: Mode = Mode::Deliver {
    stamp: &STAMP,
    prune: true,
    adoption: Adoption::Always,
    bundle_age: Duration::MAX,
};

type Bundle = [Arc<Manifest>];

pub(super) fn manifest(kind: &str, name: &str, value: u8) -> Arc<Manifest> {
    let body =
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "value": value});
    Arc::new(Manifest::new(clusterhub_manifests::Json::of(&body), "default", false).unwrap())
}

pub(super) fn live(uid: u32, owner: Option<&str>) -> LiveObject {
    let mut object: LiveObject =
        serde_json::from_value(json!({"metadata": {"uid": uid.to_string()}})).unwrap();
    object.owner = owner.map(Into::into);
    object
}

/// What happens to the write of this number, counted from 0 within one run.
#[derive(Clone, Copy, Debug)]
enum Mishap {
    None,
    Refused(usize),
    /// The write lands, and the hub dies before it hears of that.
    Crash(usize),
    /// The same, but only the connection is lost.
    Reset(usize),
    /// The hub dies, and the write lands only after the next run.
    Late(usize),
}

#[derive(Clone, Debug)]
enum Event {
    /// Each name with its value, if the sources have it.
    EditSources(Vec<Option<u8>>),
    Reconcile(Mishap),
    SomeoneDeletes(u8),
    SomeoneEdits(u8),
    OtherSetTakes(u8),
    /// Deletes the object, and creates one with the same marks.
    SomeoneRestores(u8),
}

fn event() -> impl Strategy<Value = Event> {
    let sources = prop::collection::vec(prop::option::of(0..2u8), NAMES as usize);
    prop_oneof![
        3 => sources.prop_map(Event::EditSources),
        3 => Just(Event::Reconcile(Mishap::None)),
        2 => (0..6usize).prop_map(|write| Event::Reconcile(Mishap::Refused(write))),
        4 => (0..6usize).prop_map(|write| Event::Reconcile(Mishap::Crash(write))),
        3 => (0..6usize).prop_map(|write| Event::Reconcile(Mishap::Reset(write))),
        3 => (0..6usize).prop_map(|write| Event::Reconcile(Mishap::Late(write))),
        2 => (0..NAMES).prop_map(Event::SomeoneDeletes),
        1 => (0..NAMES).prop_map(Event::SomeoneEdits),
        1 => (0..NAMES).prop_map(Event::OtherSetTakes),
        1 => (0..NAMES).prop_map(Event::SomeoneRestores),
    ]
}

struct Model {
    objects: BTreeMap<CompactString, LiveObject>,
    /// The UIDs of the objects that the hub created.
    created: BTreeSet<Box<str>>,
    stored: Inventory,
    memory: Memory,
    uids: u32,
    now: Instant,
    /// An apply that is still on its way, with the UID that is its precondition.
    late: Option<(Arc<Manifest>, Option<Box<str>>)>,
    /// Of the current run.
    mishap: Mishap,
    writes: usize,
    cut_off: bool,
}

impl Model {
    fn new() -> Self {
        Self {
            objects: BTreeMap::new(),
            created: BTreeSet::new(),
            stored: Inventory::default(),
            memory: Memory::default(),
            uids: 0,
            now: Instant::now(),
            late: None,
            mishap: Mishap::None,
            writes: 0,
            cut_off: false,
        }
    }

    fn new_object(&mut self, owner: Option<&str>) -> LiveObject {
        self.uids += 1;
        live(self.uids, owner)
    }

    fn write(&mut self, change: impl FnOnce(&mut Self)) -> Result<(), Fault> {
        let number = self.writes;
        self.writes += 1;
        match self.mishap {
            _ if self.cut_off => {}
            Mishap::Refused(refused) if refused == number => {
                return Err(Fault::new(Severity::Failed, "refused"));
            }
            Mishap::Late(late) if late == number => {}
            Mishap::Crash(last) | Mishap::Reset(last) if last == number => change(self),
            _ => {
                change(self);
                return Ok(());
            }
        }
        self.cut_off = true;
        Err(Fault::Interrupted(Error::Fenced))
    }

    fn save(&mut self, planner: &mut Planner) -> Result<(), Fault> {
        let inventory = planner.inventory().clone();
        if inventory != self.stored {
            self.write(|model| model.stored = inventory.clone())?;
        }
        planner.saved(inventory);
        Ok(())
    }

    /// What the server does with an apply.
    fn land(&mut self, manifest: &Manifest, precondition: Option<&str>) {
        let name = &manifest.identity.name;
        if self.objects.get(name).map(|object| &*object.uid) != precondition {
            return;
        }
        let mut object = self.objects.remove(name).unwrap_or_else(|| {
            let object = self.new_object(None);
            self.created.insert(object.uid.clone());
            object
        });
        object.owner = Some(OWNER.into());
        // Each revision sets the same fields, to other values.
        object.fields = "ours".into();
        object.digest = Some(manifest.digest.as_str().into());
        self.objects.insert(name.clone(), object);
    }

    fn apply(&mut self, planner: &mut Planner, manifest: &Arc<Manifest>) -> Result<(), Fault> {
        let name = &manifest.identity.name;
        let existing = self.objects.get(name);
        if let Some(object) = existing {
            planner.plan_write(manifest, object, Destination::Registered, |_| {
                Holder::Another
            })?;
            assert_ne!(
                object.owner.as_deref(),
                Some(OTHER_SET),
                "wrote to another's object"
            );
        }
        let precondition = existing.map(|object| object.uid.clone());
        if matches!(self.mishap, Mishap::Late(late) if late == self.writes) {
            self.late = Some((manifest.clone(), precondition.clone()));
        }
        self.write(|model| model.land(manifest, precondition.as_deref()))?;
        planner.applied(manifest, &self.objects[name], self.now);
        Ok(())
    }

    fn watched(&self, identity: &Identity) -> Option<&LiveObject> {
        self.objects
            .get(&identity.name)
            .filter(|object| OWN.owns(object))
    }

    fn prune(
        &mut self,
        planner: &mut Planner,
        identity: &Identity,
        bundle: &Bundle,
    ) -> Result<(), Fault> {
        if !planner.needs_prune(identity, self.watched(identity).is_some(), self.now) {
            return Ok(());
        }
        let Some(object) = self.objects.get(&identity.name) else {
            planner.note_gone(identity, self.now);
            return Ok(());
        };
        if planner.plan_prune(identity, object, || false) == Prune::Delete {
            let listed = &self.stored.objects[identity].uid;
            assert!(OWN.owns(object), "deleted another's object");
            assert!(
                listed.is_empty() || *listed == *object.uid,
                "deleted a copy"
            );
            assert!(
                bundle.iter().all(|manifest| manifest.identity != *identity),
                "deleted a wanted object"
            );
            assert!(
                self.has_all_of(bundle),
                "pruned before everything was applied"
            );
            self.write(|model| drop(model.objects.remove(&identity.name)))?;
            planner.note_gone(identity, self.now);
        } else {
            planner.forget(identity);
        }
        Ok(())
    }

    /// Takes the steps as the executor does.
    fn pass(&mut self, planner: &mut Planner, bundle: &Bundle) -> Result<(), Fault> {
        let mut writes = bundle.to_vec();
        writes.retain(|manifest| {
            planner.needs_write(manifest, self.watched(&manifest.identity), self.now)
        });
        if !writes.is_empty() && planner.must_save_before_writing() {
            self.save(planner)?;
        }
        for manifest in &writes {
            if planner.may_start(&manifest.identity, self.now)
                && let Err(fault) = self.apply(planner, manifest)
            {
                planner.failed(&manifest.identity, fault, self.now);
            }
        }
        for Leaving { identity, .. } in planner.leaving() {
            if let Err(fault) = self.prune(planner, &identity, bundle) {
                planner.failed(&identity, fault, self.now);
            }
        }
        self.save(planner)
    }

    /// Gives the number of writes.
    fn reconcile(&mut self, bundle: &Bundle, mishap: Mishap) -> usize {
        self.mishap = mishap;
        self.writes = 0;
        self.cut_off = false;
        // Long enough for no repair to be backed off.
        self.now += Duration::from_hours(2);
        let late = self.late.take();
        let mut memory = std::mem::take(&mut self.memory);
        let mut planner = Planner::new(&OWN, bundle, PRUNING, self.stored.clone(), &mut memory);
        if let Err(fault) = self.pass(&mut planner, bundle) {
            planner.failed_in_general(fault);
        }
        planner.finish(self.now);
        if !self.cut_off || matches!(mishap, Mishap::Reset(_)) {
            self.memory = memory;
        }
        if let Some((manifest, precondition)) = late {
            self.land(&manifest, precondition.as_deref());
        }
        self.writes
    }

    fn has_all_of(&self, bundle: &Bundle) -> bool {
        bundle.iter().all(|manifest| {
            let object = self.objects.get(&manifest.identity.name);
            object.is_some_and(|object| object.owner.as_deref() == Some(OWNER))
        })
    }

    fn interfere(&mut self, event: &Event) {
        match *event {
            Event::SomeoneDeletes(name) => drop(self.objects.remove(&name.to_compact_string())),
            Event::SomeoneEdits(name) => {
                if let Some(object) = self.objects.get_mut(&name.to_compact_string()) {
                    object.fields = "edited".into();
                }
            }
            Event::OtherSetTakes(name) => {
                // A real set takes only what the hub has given up, and takes it again if need be.
                self.late = None;
                if let Some(object) = self.objects.get_mut(&name.to_compact_string()) {
                    object.owner = Some(OTHER_SET.into());
                }
            }
            Event::SomeoneRestores(name) => {
                if let Some(old) = self.objects.remove(&name.to_compact_string()) {
                    let copy = self.new_object(old.owner.as_deref());
                    self.objects.insert(name.to_compact_string(), copy);
                }
            }
            Event::EditSources(_) | Event::Reconcile(_) => unreachable!(),
        }
    }

    /// The objects that the hub created and that are still its own.
    fn own_objects(&self) -> impl Iterator<Item = (&CompactString, &LiveObject)> {
        let is_own = |object: &LiveObject| {
            self.created.contains(&object.uid) && object.owner.as_deref() == Some(OWNER)
        };
        self.objects
            .iter()
            .filter(move |(_, object)| is_own(object))
    }

    fn assert_nothing_leaks(&self) {
        for (name, object) in self.own_objects() {
            let entry = self
                .stored
                .objects
                .get(&manifest("ConfigMap", name, 0).identity);
            let is_listed =
                entry.is_some_and(|entry| entry.uid.is_empty() || entry.uid == *object.uid);
            assert!(is_listed, "{name} could never be pruned: {:?}", self.stored);
        }
    }
}

fn bundle(values: &[Option<u8>]) -> Vec<Arc<Manifest>> {
    let named = values.iter().enumerate();
    named
        .filter_map(|(name, value)| {
            Some(manifest("ConfigMap", &name.to_compact_string(), (*value)?))
        })
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 2000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn nothing_leaks_or_is_wrongly_deleted_and_calm_brings_convergence(
        events in prop::collection::vec(event(), 1..40),
    ) {
        let mut model = Model::new();
        let mut sources = bundle(&[Some(0)]);
        for event in &events {
            match event {
                Event::EditSources(values) => sources = bundle(values),
                Event::Reconcile(mishap) => drop(model.reconcile(&sources, *mishap)),
                other => model.interfere(other),
            }
            model.assert_nothing_leaks();
        }

        model.objects.retain(|_, object| object.owner.as_deref() != Some(OTHER_SET));
        // The last late write lands after the first of these, and is given up for lost in the
        // second.
        for _ in 0..2 {
            model.reconcile(&sources, Mishap::None);
        }
        for manifest in &sources {
            let object = &model.objects[&manifest.identity.name];
            prop_assert_eq!(object.digest.as_deref(), Some(&*manifest.digest));
            prop_assert_eq!(&object.fields, "ours");
        }
        let wanted = sources.iter().map(|manifest| &manifest.identity);
        prop_assert!(model.stored.objects.keys().eq(wanted));
        model.assert_nothing_leaks();
        prop_assert_eq!(model.reconcile(&sources, Mishap::None), 0, "a steady set writes nothing");
    }
}
