//! The store against a model of a server whose watch lags, breaks and relists.

use std::collections::VecDeque;

use proptest::{prelude::*, test_runner::RngSeed};
use serde::Deserialize;

use super::*;
use crate::IndexEntry;

#[derive(Debug, PartialEq, Deserialize)]
struct Colour(u8);

const BY_COLOUR: Index<Colour> = Index::new("colour");

impl Projection for Colour {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        vec![BY_COLOUR.entry(self.0.to_string())]
    }
}

fn state_of(name: u8, uid: u64, version: u64) -> ObjectVersion {
    ObjectVersion {
        key: ObjectKey::new("", &name.to_string()),
        uid: uid.to_string().into(),
        version,
        weight: 1,
    }
}

#[test]
fn an_unchanged_projection_is_no_change_but_moves_the_version() {
    let mut store = Store::default();
    assert!(store.watched(&state_of(1, 1, 1), Some(Colour(1))).is_some());
    assert!(store.watched(&state_of(1, 1, 2), Some(Colour(1))).is_none());
    assert_eq!(store.all()[0].resource_version(), "2");
}

#[test]
fn an_undecodable_update_keeps_the_object_and_its_delete_leaves_no_ghost() {
    let mut store = Store::default();
    store.watched(&state_of(1, 1, 1), Some(Colour(1)));
    store.watched(&state_of(1, 1, 2), None);
    assert_eq!((store.all().len(), store.undecodable.len()), (1, 1));
    store.watched_delete(&state_of(1, 1, 3));
    assert_eq!(
        (
            store.len(),
            store.undecodable.len(),
            store.weight,
            store.footprint
        ),
        (0, 0, 0, 0)
    );
}

#[test]
fn an_object_that_was_never_decoded_is_neither_counted_nor_visited() {
    let mut store = Store::default();
    store.watched(&state_of(1, 1, 1), Some(Colour(7)));
    store.watched(&state_of(1, 1, 2), None);
    store.watched(&state_of(2, 2, 3), None);
    let mut visited = Vec::new();
    store.for_each(|_, colour| visited.push(colour.0));
    assert_eq!((store.visible_len(), visited), (1, vec![7]));
}

#[test]
fn a_late_answer_does_not_revive_what_the_watch_saw_deleted() {
    let mut store = Store::default();
    store.watched(&state_of(1, 1, 1), Some(Colour(1)));
    store.watched_delete(&state_of(1, 1, 2));
    assert!(store.written(&state_of(1, 1, 1), Some(Colour(1))).is_none());
}

#[derive(Clone, Copy, Debug)]
enum Writer {
    Us,
    Another,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Write { by: Writer, name: u8, colour: u8 },
    Delete { by: Writer, name: u8 },
    DeliverEvent,
    Relist,
}

const MAX_STEPS: usize = 120;
const COLOURS: u8 = 3;

fn step() -> impl Strategy<Value = Step> {
    let writer = || prop_oneof![Just(Writer::Us), Just(Writer::Another)];
    let write = (writer(), 0..3u8, 0..COLOURS);
    let delete = (writer(), 0..3u8);
    prop_oneof![
        2 => write.prop_map(|(by, name, colour)| Step::Write { by, name, colour }),
        2 => delete.prop_map(|(by, name)| Step::Delete { by, name }),
        3 => Just(Step::DeliverEvent),
        1 => Just(Step::Relist),
    ]
}

#[derive(Default)]
struct Model {
    store: Store<Colour>,
    clock: u64,
    /// What the server holds: each object, and its colour.
    server: BTreeMap<u8, (ObjectVersion, u8)>,
    /// Watch events that have not arrived. One without a colour is a delete.
    in_flight: VecDeque<(ObjectVersion, Option<u8>)>,
    /// The newest version of each object that a reader has had.
    newest_read: BTreeMap<ObjectKey, u64>,
    /// What a handler knows from the deltas alone.
    heard: BTreeMap<ObjectKey, u8>,
}

impl Model {
    fn take(&mut self, step: Step) {
        self.clock += 1;
        let deltas = match step {
            Step::Write { by, name, colour } => Vec::from_iter(self.write(by, name, colour)),
            Step::Delete { by, name } => Vec::from_iter(self.delete(by, name)),
            Step::DeliverEvent => Vec::from_iter(self.deliver_event()),
            Step::Relist => self.relist(),
        };
        for Delta { key, old, new } in deltas {
            let known = match new {
                Some(new) => self.heard.insert(key, new.0),
                None => self.heard.remove(&key),
            };
            assert_eq!(known, old.map(|old| old.0), "a delta was skipped");
        }
        for seen in self.store.all() {
            let before = self.newest_read.insert(seen.key.clone(), seen.version);
            assert!(before.unwrap_or(0) <= seen.version, "a read went back");
        }
    }

    fn write(&mut self, by: Writer, name: u8, colour: u8) -> Option<Delta<Colour>> {
        let uid = match self.server.get(&name) {
            Some((old, _)) => old.uid.parse().unwrap(),
            None => self.clock,
        };
        let new = state_of(name, uid, self.clock);
        self.server.insert(name, (new.clone(), colour));
        self.in_flight.push_back((new.clone(), Some(colour)));
        if let Writer::Another = by {
            return None;
        }
        let delta = self.store.written(&new, Some(Colour(colour)));
        assert_eq!(self.store.get(&new.key).unwrap().0, colour);
        delta
    }

    fn delete(&mut self, by: Writer, name: u8) -> Option<Delta<Colour>> {
        let (mut old, _) = self.server.remove(&name)?;
        old.version = self.clock;
        self.in_flight.push_back((old.clone(), None));
        // We can delete only an object that we have read.
        if matches!(by, Writer::Another) || self.store.get(&old.key)?.uid() != &*old.uid {
            return None;
        }
        self.newest_read.insert(old.key.clone(), self.clock);
        self.store.written_delete(&old.key, &old.uid)
    }

    fn deliver_event(&mut self) -> Option<Delta<Colour>> {
        match self.in_flight.pop_front()? {
            (object, Some(colour)) => self.store.watched(&object, Some(Colour(colour))),
            (object, None) => self.store.watched_delete(&object),
        }
    }

    fn relist(&mut self) -> Vec<Delta<Colour>> {
        self.in_flight.clear();
        let listed = self.server.values();
        let listed = listed.map(|(object, colour)| (object.clone(), Some(Colour(*colour))));
        self.store
            .replace(listed.collect(), &BTreeSet::new(), self.clock, false)
    }

    fn assert_converged(&self) {
        let mut truth = BTreeMap::new();
        for (object, colour) in self.server.values() {
            truth.insert(object.key.clone(), *colour);
        }
        let mut indexed = BTreeMap::new();
        for colour in 0..COLOURS {
            for seen in self.store.find(BY_COLOUR, &colour.to_string(), usize::MAX) {
                indexed.insert(seen.key.clone(), seen.0);
            }
        }
        assert_eq!(self.heard, truth);
        assert_eq!(indexed, truth);
        assert_eq!(self.store.weight, truth.len());
        assert_eq!(self.store.index.len(), truth.len());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn reads_see_own_writes_never_go_back_and_converge(
        steps in prop::collection::vec(step(), 1..MAX_STEPS),
    ) {
        let mut model = Model::default();
        for step in steps.into_iter().chain([Step::DeliverEvent; MAX_STEPS]) {
            model.take(step);
        }
        model.assert_converged();
    }
}
