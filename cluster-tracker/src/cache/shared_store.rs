//! One projection's store and its readers, behind an interface that hides the projection's type
//! from the watch.

use std::{
    any::Any,
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, RwLock};

use super::{
    CacheState, Change, Event, Handler, ObjectKey, Projection, Source,
    object_version::ObjectVersion,
    store::{Delta, Store, footprint},
    tenants::Tenants,
};
use crate::{Priority, shared::guarded};

/// Something that happened to one object.
pub(super) enum Update<'a> {
    Watched(&'a ObjectVersion, &'a [u8]),
    WatchedDelete(&'a ObjectVersion),
    Written(&'a ObjectVersion, &'a [u8]),
    WrittenDelete(&'a ObjectKey, &'a str),
}

pub(super) trait AnyStore: Any + Send + Sync {
    fn apply(&self, update: &Update);
    /// Starts collecting a list, which stays unseen until it is committed.
    fn begin_list(self: Arc<Self>) -> Box<dyn PendingList>;
    /// Takes the watch's state, and gives the store's own, which may be worse.
    fn follow(&self, state: &CacheState) -> CacheState;
    fn lacks_list(&self) -> bool;
    fn size(&self) -> Size;
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Size {
    pub objects: usize,
    /// In bytes of JSON before projection.
    pub weight: usize,
    /// In bytes of memory.
    pub footprint: usize,
}

pub(super) trait PendingList: Send {
    /// Gives the memory that the object takes.
    fn add(&mut self, object: &ObjectVersion, json: &[u8]) -> usize;
    fn commit(self: Box<Self>, version: u64, rewound: bool);
}

pub(super) struct SharedStore<P> {
    pub contents: RwLock<Contents<P>>,
    source: Arc<Source>,
    handlers: Mutex<Vec<Weak<Handler<P>>>>,
}

pub(super) struct Contents<P> {
    pub store: Store<P>,
    pub state: CacheState,
    listed: bool,
    tenants: Option<Tenants>,
}

impl<P> SharedStore<P> {
    pub fn new(source: Arc<Source>, tenants: Option<Tenants>) -> Self {
        let contents = Contents {
            store: Store::default(),
            state: CacheState::Syncing,
            listed: false,
            tenants,
        };
        Self {
            contents: RwLock::new(contents),
            source,
            handlers: Mutex::default(),
        }
    }
}

impl Update<'_> {
    fn key(&self) -> &ObjectKey {
        match self {
            Self::Watched(object, _) | Self::WatchedDelete(object) | Self::Written(object, _) => {
                &object.key
            }
            Self::WrittenDelete(key, _) => key,
        }
    }
}

/// A panic in a caller's code must not end the watch that others share. An object on which the
/// projection panics counts as one that cannot be decoded.
fn decode<P: Projection>(json: &[u8], source: &Source) -> Option<P> {
    guarded(|| {
        let projection = P::decode(json, source).ok()?;
        drop(projection.indexes());
        Some(projection)
    })?
}

impl<P: Projection> SharedStore<P> {
    pub fn listen(&self, handler: &Arc<Handler<P>>) {
        let (present, state) = {
            let contents = self.contents.read();
            (contents.store.all(), contents.state.clone())
        };
        for object in &present {
            handler(Event::Changed(Change {
                key: object.key(),
                old: None,
                new: Some(object),
                priority: Priority::Bulk,
            }));
        }
        if state != CacheState::Syncing {
            handler(Event::State(&state));
        }
        let mut handlers = self.handlers.lock();
        handlers.retain(|handler| handler.strong_count() > 0);
        handlers.push(Arc::downgrade(handler));
    }

    fn tell<'a>(&self, event: impl Fn() -> Event<'a, P>) {
        for handler in self.handlers.lock().iter().filter_map(Weak::upgrade) {
            guarded(|| handler(event()));
        }
    }

    fn announce(&self, Delta { key, old, new }: &Delta<P>, priority: Priority) {
        self.tell(|| {
            Event::Changed(Change {
                key,
                old: old.as_deref(),
                new: new.as_deref(),
                priority,
            })
        });
    }
}

impl<P: Projection> AnyStore for SharedStore<P> {
    fn apply(&self, update: &Update) {
        let value = match update {
            Update::Watched(object, json) | Update::Written(object, json) => {
                // Each of our own writes comes twice: as its answer, and from the watch. The
                // informer makes one update at a time, so what is found here still holds below.
                let is_newer = self.contents.read().store.is_newer(object);
                if is_newer {
                    decode(json, &self.source)
                } else {
                    None
                }
            }
            _ => None,
        };
        let delta = {
            let Contents {
                store,
                listed,
                tenants,
                ..
            } = &mut *self.contents.write();
            let key = update.key();
            let before = store.footprint_of(key);
            if let (Some(tenants), Update::Watched(object, _) | Update::Written(object, _)) =
                (&mut *tenants, update)
                && store.is_newer(object)
                && !tenants.admits(key, before, footprint(object, value.as_ref()))
            {
                return;
            }
            let delta = match update {
                Update::Written(object, _) => store.written(object, value),
                Update::WrittenDelete(key, uid) => store.written_delete(key, uid),
                _ if !*listed => None,
                Update::Watched(object, _) => store.watched(object, value),
                Update::WatchedDelete(object) => store.watched_delete(object),
            };
            if let Some(tenants) = tenants {
                tenants.count(key.namespace(), before, store.footprint_of(key));
            }
            delta
        };
        if let Some(delta) = delta {
            self.announce(&delta, Priority::Fresh);
        }
    }

    fn begin_list(self: Arc<Self>) -> Box<dyn PendingList> {
        let tenants = self.contents.read().tenants.as_ref().map(Tenants::for_list);
        Box::new(List {
            tenants,
            unchanged: BTreeSet::new(),
            shared_store: self,
            objects: Vec::new(),
        })
    }

    fn follow(&self, watch: &CacheState) -> CacheState {
        let mut contents = self.contents.write();
        let state = match (watch, contents.store.undecodable.first()) {
            (CacheState::Synced | CacheState::Stale, _) if !contents.listed => CacheState::Syncing,
            (CacheState::Synced, Some(key)) => {
                CacheState::Incomplete(format!("{key} cannot be decoded"))
            }
            _ => watch.clone(),
        };
        if contents.state != state {
            contents.state = state.clone();
            drop(contents);
            self.tell(|| Event::State(&state));
        }
        state
    }

    fn lacks_list(&self) -> bool {
        let contents = self.contents.read();
        !contents.listed
            || contents
                .tenants
                .as_ref()
                .is_some_and(Tenants::has_room_for_refused)
    }

    fn size(&self) -> Size {
        let store = &self.contents.read().store;
        Size {
            objects: store.len(),
            weight: store.weight,
            footprint: store.footprint,
        }
    }
}

struct List<P> {
    shared_store: Arc<SharedStore<P>>,
    objects: Vec<(ObjectVersion, Option<P>)>,
    tenants: Option<Tenants>,
    /// The objects whose new state was left out for lack of memory.
    unchanged: BTreeSet<ObjectKey>,
}

impl<P: Projection> PendingList for List<P> {
    fn add(&mut self, object: &ObjectVersion, json: &[u8]) -> usize {
        let value = decode(json, &self.shared_store.source);
        let bytes = footprint(object, value.as_ref());
        if let Some(tenants) = &mut self.tenants {
            let key = &object.key;
            let before = self.shared_store.contents.read().store.footprint_of(key);
            if !tenants.admits(key, before, bytes) {
                self.unchanged.extend((before > 0).then(|| key.clone()));
                return 0;
            }
            tenants.count(key.namespace(), 0, bytes.saturating_sub(before));
        }
        self.objects.push((object.clone(), value));
        bytes
    }

    fn commit(self: Box<Self>, version: u64, rewound: bool) {
        let mut contents = self.shared_store.contents.write();
        let Contents { store, tenants, .. } = &mut *contents;
        let deltas = store.replace(self.objects, &self.unchanged, version, rewound);
        if let Some((tenants, list)) = tenants.as_mut().zip(self.tenants) {
            tenants.recount(list, store.footprints());
        }
        let priority = if contents.listed {
            Priority::Fresh
        } else {
            Priority::Bulk
        };
        contents.listed = true;
        drop(contents);
        for delta in deltas.iter() {
            self.shared_store.announce(delta, priority);
        }
    }
}
