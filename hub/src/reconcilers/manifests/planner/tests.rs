//! The planner against a model cluster, in which others interfere, requests fail and the hub dies
//! in mid-run.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;

const OWNER: &str = "hub/default/cluster/set";
const RIVAL: &str = "rival/default/cluster/set";
const NAMES: u8 = 4;
const PRUNING: Options = Options {
    prune: true,
    waits_for_health: false,
    bundle_age: HANDOVER,
};

fn manifest(kind: &str, name: &str, value: u8) -> Manifest {
    Manifest {
        identity: Identity {
            group: String::new(),
            kind: kind.into(),
            namespace: "default".into(),
            name: name.into(),
        },
        api_version: "v1".into(),
        body: Value::Null,
        digest: value.to_string(),
        secret: false,
    }
}

fn live(uid: u32, owner: Option<&str>) -> LiveObject {
    let mut object: LiveObject =
        serde_json::from_value(json!({"metadata": {"uid": uid.to_string()}})).unwrap();
    object.owner = owner.map(Into::into);
    object
}

/// What befalls the write of this number, counted from 0 within one run.
#[derive(Clone, Copy, Debug)]
enum Mishap {
    None,
    Refused(usize),
    /// The write lands, and the hub dies before it hears of that.
    Crash(usize),
}

#[derive(Clone, Debug)]
enum Event {
    /// Each name with its value, if the sources have it.
    EditSources(Vec<Option<u8>>),
    Reconcile(Mishap),
    SomeoneDeletes(u8),
    SomeoneEdits(u8),
    RivalTakes(u8),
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
        2 => (0..NAMES).prop_map(Event::SomeoneDeletes),
        1 => (0..NAMES).prop_map(Event::SomeoneEdits),
        1 => (0..NAMES).prop_map(Event::RivalTakes),
        1 => (0..NAMES).prop_map(Event::SomeoneRestores),
    ]
}

struct Model {
    objects: BTreeMap<String, LiveObject>,
    /// The UIDs of the objects that the hub created.
    created: BTreeSet<String>,
    stored: Inventory,
    drifts: Drifts,
    uids: u32,
    now: Instant,
    /// Of the current run.
    mishap: Mishap,
    writes: usize,
    dead: bool,
}

impl Model {
    fn new() -> Self {
        Self {
            objects: BTreeMap::new(),
            created: BTreeSet::new(),
            stored: Inventory::default(),
            drifts: Drifts::new(),
            uids: 0,
            now: Instant::now(),
            mishap: Mishap::None,
            writes: 0,
            dead: false,
        }
    }

    fn new_object(&mut self, owner: Option<&str>) -> LiveObject {
        self.uids += 1;
        live(self.uids, owner)
    }

    fn write(&mut self, change: impl FnOnce(&mut Self)) -> Result<(), Fault> {
        let number = self.writes;
        self.writes += 1;
        if matches!(self.mishap, Mishap::Refused(refused) if refused == number) {
            return Err(Fault::Failed("refused".into()));
        }
        change(self);
        if matches!(self.mishap, Mishap::Crash(last) if last == number) {
            self.dead = true;
            return Err(Fault::Interrupted(Error::Fenced));
        }
        Ok(())
    }

    fn save(&mut self, inventory: &Inventory) -> Result<(), Fault> {
        if *inventory == self.stored {
            return Ok(());
        }
        self.write(|model| model.stored = inventory.clone())
    }

    fn apply(&mut self, planner: &mut Planner, manifest: &Manifest) -> Result<(), Fault> {
        let name = &manifest.identity.name;
        let watched = self.objects.get(name).filter(|object| planner.owns(object));
        if !planner.needs_write(manifest, watched, self.now)? {
            return Ok(());
        }
        if planner
            .plan_write(manifest, self.objects.get(name), |_| false)?
            .save_inventory_first
        {
            self.save(planner.inventory())?;
        }
        self.write(|model| {
            let mut object = model.objects.remove(name).unwrap_or_else(|| {
                let object = model.new_object(None);
                model.created.insert(object.uid.clone());
                object
            });
            assert_ne!(
                object.owner.as_deref(),
                Some(RIVAL),
                "wrote to another's object"
            );
            object.owner = Some(OWNER.into());
            object.fields.clone_from(&manifest.digest);
            model.objects.insert(name.clone(), object);
        })?;
        planner.applied(manifest, &self.objects[name], self.now);
        Ok(())
    }

    fn prune(
        &mut self,
        planner: &mut Planner,
        identity: &Identity,
        bundle: &Bundle,
    ) -> Result<(), Fault> {
        if let Some(object) = self.objects.get(&identity.name)
            && planner.plan_prune(identity, object, || false) == Prune::Delete
        {
            let listed = &self.stored.objects[identity].uid;
            assert_eq!(
                object.owner.as_deref(),
                Some(OWNER),
                "deleted another's object"
            );
            assert!(listed.is_empty() || *listed == object.uid, "deleted a copy");
            assert!(
                bundle
                    .manifests
                    .iter()
                    .all(|manifest| manifest.identity != *identity),
                "deleted a wanted object"
            );
            assert!(
                self.has_all_of(bundle),
                "pruned before everything was applied"
            );
            self.write(|model| drop(model.objects.remove(&identity.name)))?;
        }
        planner.forget(identity);
        Ok(())
    }

    /// Takes the steps as the executor does, and gives the number of writes.
    fn reconcile(&mut self, bundle: &Bundle, mishap: Mishap) -> usize {
        self.mishap = mishap;
        self.writes = 0;
        self.dead = false;
        // Long enough for no repair to be backed off.
        self.now += Duration::from_hours(2);
        let mut drifts = std::mem::take(&mut self.drifts);
        let mut planner =
            Planner::deliver(OWNER, bundle, self.stored.clone(), &mut drifts, PRUNING);
        while !self.dead
            && let Some(step) = planner.next()
        {
            let result = match &step {
                Step::SaveInventory => self.save(planner.inventory()),
                Step::Apply(manifest) => self.apply(&mut planner, manifest),
                Step::Prune(leaving) => self.prune(&mut planner, &leaving.identity, bundle),
            };
            if let Err(fault) = result {
                planner.failed(&step, fault);
            }
        }
        if !self.dead {
            planner.finish();
            self.drifts = drifts;
        }
        self.writes
    }

    fn has_all_of(&self, bundle: &Bundle) -> bool {
        bundle.manifests.iter().all(|manifest| {
            let object = self.objects.get(&manifest.identity.name);
            object.is_some_and(|object| object.owner.as_deref() == Some(OWNER))
        })
    }

    fn interfere(&mut self, event: &Event) {
        match *event {
            Event::SomeoneDeletes(name) => drop(self.objects.remove(&name.to_string())),
            Event::SomeoneEdits(name) => {
                if let Some(object) = self.objects.get_mut(&name.to_string()) {
                    object.fields = "edited".into();
                }
            }
            Event::RivalTakes(name) => {
                if let Some(object) = self.objects.get_mut(&name.to_string()) {
                    object.owner = Some(RIVAL.into());
                }
            }
            Event::SomeoneRestores(name) => {
                if let Some(old) = self.objects.remove(&name.to_string()) {
                    let copy = self.new_object(old.owner.as_deref());
                    self.objects.insert(name.to_string(), copy);
                }
            }
            Event::EditSources(_) | Event::Reconcile(_) => unreachable!(),
        }
    }

    /// The objects that the hub created and that are still its own.
    fn own_objects(&self) -> impl Iterator<Item = (&String, &LiveObject)> {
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
                entry.is_some_and(|entry| entry.uid.is_empty() || entry.uid == object.uid);
            assert!(is_listed, "{name} could never be pruned: {:?}", self.stored);
        }
    }
}

fn bundle(values: &[Option<u8>]) -> Bundle {
    let named = values.iter().enumerate();
    let manifests =
        named.filter_map(|(name, value)| Some(manifest("ConfigMap", &name.to_string(), (*value)?)));
    Bundle {
        manifests: manifests.collect(),
        revision: format!("{values:?}"),
    }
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

        model.objects.retain(|_, object| object.owner.as_deref() != Some(RIVAL));
        model.reconcile(&sources, Mishap::None);
        for manifest in &sources.manifests {
            prop_assert_eq!(&model.objects[&manifest.identity.name].fields, &manifest.digest);
        }
        let wanted = sources.manifests.iter().map(|manifest| &manifest.identity);
        prop_assert!(model.stored.objects.keys().eq(wanted));
        model.assert_nothing_leaks();
        prop_assert_eq!(model.reconcile(&sources, Mishap::None), 0, "a steady set writes nothing");
    }
}

/// An inventory that lists these objects as applied, with the UID 1.
fn inventory_of(manifests: &[Manifest]) -> Inventory {
    let entry = |manifest: &Manifest| {
        (
            manifest.identity.clone(),
            Entry {
                uid: "1".into(),
                ..Entry::default()
            },
        )
    };
    Inventory {
        revision: String::new(),
        objects: manifests.iter().map(entry).collect(),
    }
}

fn pruned_kinds(planner: &mut Planner) -> Vec<String> {
    let steps = std::iter::from_fn(|| planner.next());
    let pruned = steps.filter_map(|step| match step {
        Step::Prune(leaving) => Some(leaving.identity.kind),
        _ => None,
    });
    pruned.collect()
}

#[test]
fn objects_are_pruned_in_the_reverse_of_the_order_of_applying() {
    let inventory =
        inventory_of(&["Namespace", "Pod", "Secret"].map(|kind| manifest(kind, "a", 0)));
    let mut drifts = Drifts::new();
    let mut planner = Planner::withdraw(OWNER, inventory, &mut drifts);
    assert_eq!(pruned_kinds(&mut planner), ["Pod", "Secret", "Namespace"]);
}

#[test]
fn a_prune_waits_out_the_handover() {
    let empty = bundle(&[]);
    let options = Options {
        bundle_age: HANDOVER / 4,
        ..PRUNING
    };
    let mut drifts = Drifts::new();
    let mut planner = Planner::deliver(
        OWNER,
        &empty,
        inventory_of(&[manifest("Pod", "a", 0)]),
        &mut drifts,
        options,
    );
    assert!(pruned_kinds(&mut planner).is_empty());
    let outcome = planner.finish();
    assert_eq!(
        (outcome.revisit, outcome.inventory_is_empty),
        (Some(HANDOVER * 3 / 4), false)
    );
}

#[test]
fn without_pruning_an_object_only_leaves_the_inventory() {
    let empty = bundle(&[]);
    let options = Options {
        prune: false,
        ..PRUNING
    };
    let mut drifts = Drifts::new();
    let mut planner = Planner::deliver(
        OWNER,
        &empty,
        inventory_of(&[manifest("Pod", "a", 0)]),
        &mut drifts,
        options,
    );
    assert!(pruned_kinds(&mut planner).is_empty());
    assert!(planner.finish().inventory_is_empty);
}

#[test]
fn a_claimed_object_waits_and_a_precious_one_is_left() {
    let manifests = [manifest("Pod", "a", 0), manifest("Namespace", "a", 0)];
    let mut drifts = Drifts::new();
    let planner = Planner::withdraw(OWNER, inventory_of(&manifests), &mut drifts);
    let [pod, namespace] = manifests.map(|manifest| manifest.identity);
    let ours = live(1, Some(OWNER));
    assert_eq!(planner.plan_prune(&pod, &ours, || false), Prune::Delete);
    assert_eq!(planner.plan_prune(&pod, &ours, || true), Prune::Wait);
    assert_eq!(
        planner.plan_prune(&namespace, &ours, || false),
        Prune::Forget
    );
}
