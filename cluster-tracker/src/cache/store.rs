//! One projection's objects, and the rules that keep an older version from replacing a newer one.
//! No I/O and no locks.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock},
};

use super::{Cached, Index, ObjectKey, Projection, object_version::ObjectVersion};
use crate::shared::guarded;

/// What a store spends on an object's slot, its allocations and an entry in an index.
const BOOKKEEPING_BYTES: usize = 256;

/// About how much memory an object takes in a store. `value` is none if it cannot be decoded.
pub(super) fn footprint<P: Projection>(object: &ObjectVersion, value: Option<&P>) -> usize {
    let names = object.key.namespace().len() + object.key.name().len() + object.uid.len();
    let heap = value.and_then(|value| guarded(|| value.heap_bytes())?);
    BOOKKEEPING_BYTES + names + size_of::<P>() + heap.unwrap_or(object.weight)
}

pub(super) struct Slot<P> {
    uid: Arc<str>,
    version: u64,
    weight: usize,
    footprint: usize,
    /// The last state that could be decoded.
    value: Option<Arc<P>>,
}

struct Tombstone {
    uid: Arc<str>,
    /// The last version seen before the delete.
    version: u64,
}

/// Sorts so that the objects with one value in one index are neighbours.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct IndexRow {
    value: IndexValue,
    key: ObjectKey,
}

/// A hash of an index's name and a value, which takes a third of their memory. It has 128 bits and
/// a secret key, so no two are alike by chance or by design.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct IndexValue([u64; 2]);

impl IndexValue {
    fn of(name: &str, value: &str) -> Self {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self([0, 1].map(|half: u8| KEY.hash_one((half, name, value))))
    }
}

/// A change that readers can see.
pub(super) struct Delta<P> {
    pub key: ObjectKey,
    pub old: Option<Arc<P>>,
    pub new: Option<Arc<P>>,
}

pub(super) struct Store<P> {
    objects: BTreeMap<ObjectKey, Slot<P>>,
    index: BTreeSet<IndexRow>,
    /// Objects whose newest state cannot be decoded.
    pub undecodable: BTreeSet<ObjectKey>,
    /// What we deleted and the watch has yet to report, so that its older events cannot revive it.
    deleted: BTreeMap<ObjectKey, Tombstone>,
    /// The last version that the watch has delivered.
    position: u64,
    pub weight: usize,
    pub footprint: usize,
}

impl<P> Default for Store<P> {
    fn default() -> Self {
        Self {
            objects: BTreeMap::new(),
            index: BTreeSet::new(),
            undecodable: BTreeSet::new(),
            deleted: BTreeMap::new(),
            position: 0,
            weight: 0,
            footprint: 0,
        }
    }
}

impl<P: Projection> Store<P> {
    pub fn get(&self, key: &ObjectKey) -> Option<Cached<P>> {
        self.objects.get_key_value(key).and_then(cached)
    }

    /// The object, if the store has decoded exactly this state of it.
    pub fn get_exactly(&self, object: &ObjectVersion) -> Option<Cached<P>> {
        let cached = self.get(&object.key)?;
        let is_same = object.version != 0 && cached.version == object.version;
        (is_same && cached.uid == object.uid && !self.undecodable.contains(&object.key))
            .then_some(cached)
    }

    pub fn all(&self) -> Vec<Cached<P>> {
        self.objects.iter().filter_map(cached).collect()
    }

    pub fn for_each(&self, mut visit: impl FnMut(&ObjectKey, &P)) {
        for (key, slot) in &self.objects {
            if let Some(value) = &slot.value {
                visit(key, value);
            }
        }
    }

    /// Leaves out the objects that could never be decoded.
    pub fn visible_len(&self) -> usize {
        let never_decoded = |key: &&ObjectKey| {
            self.objects
                .get(key)
                .is_some_and(|slot| slot.value.is_none())
        };
        self.objects.len() - self.undecodable.iter().filter(never_decoded).count()
    }

    pub fn len(&self) -> usize {
        self.objects.len()
    }

    /// Zero for an object that is not in the store.
    pub fn footprint_of(&self, key: &ObjectKey) -> usize {
        self.objects.get(key).map_or(0, |slot| slot.footprint)
    }

    pub fn footprints(&self) -> impl Iterator<Item = (&ObjectKey, usize)> {
        self.objects.iter().map(|(key, slot)| (key, slot.footprint))
    }

    pub fn find(&self, index: Index<P>, value: &str, limit: usize) -> Vec<Cached<P>> {
        let value = IndexValue::of(index.name, value);
        let first = IndexRow {
            value,
            key: ObjectKey::lowest(),
        };
        self.index
            .range(first..)
            .take_while(|entry| entry.value == value)
            .filter_map(|entry| self.get(&entry.key))
            .take(limit)
            .collect()
    }

    /// The watch reports an object; `value` is none if it cannot be decoded.
    pub fn watched(&mut self, object: &ObjectVersion, value: Option<P>) -> Option<Delta<P>> {
        self.position = self.position.max(object.version);
        self.offer(object, value)
    }

    /// The watch reports a deletion.
    pub fn watched_delete(&mut self, object: &ObjectVersion) -> Option<Delta<P>> {
        self.position = self.position.max(object.version);
        if self
            .deleted
            .get(&object.key)
            .is_some_and(|tombstone| tombstone.uid == object.uid)
        {
            self.deleted.remove(&object.key);
        }
        let slot = self.objects.get(&object.key)?;
        if object.version != 0 && slot.version > object.version {
            // Our own write has already put a newer object in its place.
            return None;
        }
        self.remove(&object.key)
    }

    /// Stores the answer to our own write, unless the watch has already passed that version.
    pub fn written(&mut self, object: &ObjectVersion, value: Option<P>) -> Option<Delta<P>> {
        if object.version <= self.position {
            return None;
        }
        self.offer(object, value)
    }

    /// Our own delete went through.
    pub fn written_delete(&mut self, key: &ObjectKey, uid: &str) -> Option<Delta<P>> {
        let slot = self.objects.get(key).filter(|slot| *slot.uid == *uid)?;
        self.deleted.insert(
            key.clone(),
            Tombstone {
                uid: slot.uid.clone(),
                version: slot.version,
            },
        );
        self.remove(key)
    }

    /// Takes a whole list as of `version`. `rewound` says that earlier versions mean nothing any
    /// more. The objects in `unchanged` exist too, and keep the state that the store has.
    pub fn replace(
        &mut self,
        list: Vec<(ObjectVersion, Option<P>)>,
        unchanged: &BTreeSet<ObjectKey>,
        version: u64,
        rewound: bool,
    ) -> Vec<Delta<P>> {
        let own_write = |slot: &Slot<P>| !rewound && version != 0 && slot.version > version;
        let keys: BTreeMap<&ObjectKey, &str> = list
            .iter()
            .map(|(object, _)| (&object.key, &*object.uid))
            .collect();
        let hidden = |(key, slot): (&ObjectKey, &Slot<P>)| {
            (!keys.contains_key(key) && !unchanged.contains(key) && !own_write(slot))
                .then(|| key.clone())
        };
        let gone: Vec<ObjectKey> = self.objects.iter().filter_map(hidden).collect();
        let mut deltas: Vec<_> = gone.iter().filter_map(|key| self.remove(key)).collect();
        // Our delete is newer than the list if the list still has the object, or is older than it.
        self.deleted.retain(|key, dead| {
            !rewound && (keys.get(key) == Some(&&*dead.uid) || dead.version > version)
        });
        for (object, value) in list {
            if !self.is_deleted(&object) && !self.objects.get(&object.key).is_some_and(own_write) {
                deltas.extend(self.set(&object, value));
            }
        }
        self.position = version;
        // A tree that is filled in order has half-empty nodes, and one that is built at once has not.
        self.objects = std::mem::take(&mut self.objects).into_iter().collect();
        self.index = std::mem::take(&mut self.index).into_iter().collect();
        deltas
    }

    fn is_deleted(&self, object: &ObjectVersion) -> bool {
        self.deleted
            .get(&object.key)
            .is_some_and(|dead| dead.uid == object.uid || object.version < dead.version)
    }

    /// Whether this state of the object is later than the one that the store has.
    pub fn is_newer(&self, object: &ObjectVersion) -> bool {
        let slot = self.objects.get(&object.key);
        object.version == 0 || slot.is_none_or(|slot| slot.version < object.version)
    }

    fn offer(&mut self, object: &ObjectVersion, value: Option<P>) -> Option<Delta<P>> {
        if !self.is_newer(object) || self.is_deleted(object) {
            return None;
        }
        self.set(object, value)
    }

    fn set(&mut self, object: &ObjectVersion, value: Option<P>) -> Option<Delta<P>> {
        let ObjectVersion {
            key,
            uid,
            version,
            weight,
        } = object.clone();
        let empty = || Slot {
            uid: uid.clone(),
            version,
            weight: 0,
            footprint: 0,
            value: None,
        };
        let slot = self.objects.entry(key.clone()).or_insert_with(empty);
        self.weight = self.weight - slot.weight + weight;
        slot.version = version;
        slot.weight = weight;
        let footprint = footprint(object, value.as_ref().or(slot.value.as_deref()));
        self.footprint = self.footprint - slot.footprint + footprint;
        slot.footprint = footprint;
        let Some(value) = value else {
            self.undecodable.insert(key);
            return None;
        };
        self.undecodable.remove(&key);
        // If the projection's comparison panics, its readers are told of a change.
        let is_equal = || slot.value.as_deref() == Some(&value);
        if slot.uid == uid && guarded(is_equal) == Some(true) {
            return None;
        }
        slot.uid = uid;
        let old = slot.value.replace(Arc::new(value));
        let delta = Delta {
            key,
            old,
            new: slot.value.clone(),
        };
        self.reindex(&delta);
        Some(delta)
    }

    fn remove(&mut self, key: &ObjectKey) -> Option<Delta<P>> {
        let slot = self.objects.remove(key)?;
        self.weight -= slot.weight;
        self.footprint -= slot.footprint;
        self.undecodable.remove(key);
        let delta = Delta {
            key: key.clone(),
            old: Some(slot.value?),
            new: None,
        };
        self.reindex(&delta);
        Some(delta)
    }

    fn reindex(&mut self, delta: &Delta<P>) {
        let entries = |projection: &Option<Arc<P>>| {
            let indexes = projection.as_deref().map(P::indexes).unwrap_or_default();
            indexes.into_iter().map(|entry| IndexRow {
                value: IndexValue::of(entry.index.name, &entry.value),
                key: delta.key.clone(),
            })
        };
        for entry in entries(&delta.old) {
            self.index.remove(&entry);
        }
        self.index.extend(entries(&delta.new));
    }
}

fn cached<P>((key, slot): (&ObjectKey, &Slot<P>)) -> Option<Cached<P>> {
    Some(Cached {
        key: key.clone(),
        uid: slot.uid.clone(),
        version: slot.version,
        value: slot.value.clone()?,
    })
}

#[cfg(test)]
mod tests;
