//! Shares one watch among all readers of a source, and keeps count of what their stores hold.

use std::{
    any::Any,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    CacheState, CacheStatus, Handler, Projection, Source,
    shared_store::{AnyStore, PendingList, SharedStore, Size, Update},
    source::Need,
    tenants::Tenants,
    watch_problem::WatchProblem,
};
use crate::{Error, MemoryBudget, budget::Charge, health::Monitor, id::Serial};

pub(super) struct Informer {
    pub source: Arc<Source>,
    pub monitor: Arc<Monitor>,
    /// Signalled when a new reader needs a list, or someone asks for a retry.
    pub wake: Notify,
    /// For what its stores hold. Set under the lock of `readers`.
    pub charge: Charge,
    serial: Serial,
    /// The bytes of JSON in all informers of the cluster, including this one.
    cluster_weight: Arc<AtomicUsize>,
    /// Held while readers are told, so that they hear of changes in order.
    readers: Mutex<Readers>,
    /// Has its own lock, so that a handler can read it while `readers` is locked.
    summary: Mutex<Summary>,
}

#[derive(Default)]
struct Readers {
    /// One for each projection.
    stores: Vec<Weak<dyn AnyStore>>,
    state: CacheState,
    /// That of the reader who needs this source most.
    need: Need,
    watch_problem: Option<WatchProblem>,
    trouble: Option<String>,
    weight: usize,
}

#[derive(Clone, Default)]
struct Summary {
    state: CacheState,
    objects: usize,
}

impl Readers {
    fn stores(&self) -> impl Iterator<Item = Arc<dyn AnyStore>> {
        self.stores.iter().filter_map(Weak::upgrade)
    }

    fn store_of<P: Projection>(&self) -> Option<Arc<SharedStore<P>>> {
        self.stores()
            .find_map(|store| (store as Arc<dyn Any + Send + Sync>).downcast().ok())
    }
}

impl Informer {
    pub fn new(
        source: Source,
        monitor: Arc<Monitor>,
        cluster_weight: Arc<AtomicUsize>,
        charge: Charge,
    ) -> Self {
        Self {
            source: Arc::new(source),
            monitor,
            wake: Notify::new(),
            charge,
            serial: Serial::next(),
            cluster_weight,
            readers: Mutex::default(),
            summary: Mutex::default(),
        }
    }

    /// Adds a handler, and gives the store of its projection.
    pub fn add_reader<P: Projection>(
        &self,
        handler: &Arc<Handler<P>>,
        need: Need,
    ) -> Arc<SharedStore<P>> {
        let mut readers = self.readers.lock();
        readers.need = readers.need.max(need);
        let store = match readers.store_of::<P>() {
            Some(store) => store,
            None => {
                let tenants = self
                    .tenant_budget()
                    .map(|budget| Tenants::new(budget, self.source.to_string()));
                let store = Arc::new(SharedStore::<P>::new(self.source.clone(), tenants));
                readers.stores.retain(|store| store.strong_count() > 0);
                readers
                    .stores
                    .push(Arc::downgrade(&store) as Weak<dyn AnyStore>);
                self.wake.notify_waiters();
                store
            }
        };
        store.listen(handler);
        self.publish(&mut readers);
        store
    }

    pub fn status(&self) -> CacheStatus {
        let Summary { state, objects } = self.summary.lock().clone();
        CacheStatus {
            resource: self.source.to_string(),
            state,
            objects,
        }
    }

    pub fn apply(&self, update: &Update) {
        let mut readers = self.readers.lock();
        for store in readers.stores() {
            store.apply(update);
        }
        self.publish(&mut readers);
    }

    /// Starts collecting a list for each projection.
    pub fn begin_list(&self) -> Vec<Box<dyn PendingList>> {
        self.readers
            .lock()
            .stores()
            .map(AnyStore::begin_list)
            .collect()
    }

    pub fn commit(&self, lists: Vec<Box<dyn PendingList>>, version: u64, rewound: bool) {
        let mut readers = self.readers.lock();
        for list in lists {
            list.commit(version, rewound);
        }
        self.publish(&mut readers);
    }

    pub fn set_state(&self, state: CacheState) {
        let mut readers = self.readers.lock();
        readers.state = state;
        self.publish(&mut readers);
    }

    /// Makes a `Synced` cache `Stale`. Any other state already says that it is not current.
    pub fn mark_stale(&self) {
        let mut readers = self.readers.lock();
        if readers.state.is_synced() {
            readers.state = CacheState::Stale;
        }
        self.publish(&mut readers);
    }

    pub fn begin_problem(&self, watch_problem: WatchProblem) {
        let mut readers = self.readers.lock();
        readers.watch_problem = Some(watch_problem);
        self.publish(&mut readers);
    }

    pub fn end_problem(&self) {
        let mut readers = self.readers.lock();
        if readers.watch_problem.take().is_some() {
            self.publish(&mut readers);
        }
    }

    pub fn tenant_budget(&self) -> Option<&MemoryBudget> {
        self.monitor.transport.shared.options.tenant_budget.as_ref()
    }

    /// Whether a new list is needed: a new reader has seen none, or there is now room for objects
    /// that were left out. Only projections are kept, so neither can be served from the store.
    pub fn lacks_list(&self) -> bool {
        self.readers.lock().stores().any(|store| store.lacks_list())
    }

    /// Checks the cluster's limit, counting this informer at `weight` if given.
    pub fn check_limit(&self, weight: Option<usize>, limit: usize) -> Result<(), Error> {
        let own = self.readers.lock().weight;
        let others = self.cluster_weight.load(Relaxed).saturating_sub(own);
        if others + weight.unwrap_or(own) > limit {
            return Err(Error::TooLarge {
                what: "what this cluster's caches hold",
                limit,
            });
        }
        Ok(())
    }

    /// Passes the state on to the readers, the cluster's health and the counts of its size.
    fn publish(&self, readers: &mut Readers) {
        let mut worst = readers.state.clone();
        let mut largest = Size::default();
        let mut footprint = 0;
        for store in readers.stores() {
            let state = store.follow(&readers.state);
            if state.problem().is_some() {
                worst = state;
            }
            let size = store.size();
            largest = largest.max(size);
            footprint += size.footprint;
        }
        self.charge.set(footprint);

        if largest.weight >= readers.weight {
            self.cluster_weight
                .fetch_add(largest.weight - readers.weight, Relaxed);
        } else {
            self.cluster_weight
                .fetch_sub(readers.weight - largest.weight, Relaxed);
        }
        readers.weight = largest.weight;

        let is_needed = match readers.need {
            Need::None => false,
            Need::IfAllowed => !matches!(worst, CacheState::Forbidden(_)),
            Need::Always => true,
        };
        let problem = worst.problem().filter(|_| is_needed);
        // A flood is reported even for an optional source, since it costs just as much CPU.
        let watch_problem = readers
            .watch_problem
            .filter(|watch_problem| is_needed || *watch_problem == WatchProblem::Flood);
        let problem = problem.or(watch_problem.map(WatchProblem::message));
        let trouble = problem.map(|problem| format!("{}: {problem}", self.source));
        *self.summary.lock() = Summary {
            state: worst,
            objects: largest.objects,
        };
        if trouble != readers.trouble {
            readers.trouble.clone_from(&trouble);
            self.monitor.set_cache_trouble(self.serial, trouble);
        }
    }
}

impl Drop for Informer {
    fn drop(&mut self) {
        let readers = self.readers.get_mut();
        self.cluster_weight.fetch_sub(readers.weight, Relaxed);
        if readers.trouble.is_some() {
            self.monitor.set_cache_trouble(self.serial, None);
        }
    }
}
