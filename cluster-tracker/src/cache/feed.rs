//! Shares one watch among all readers of a source, and keeps count of what a cluster's caches hold.

use std::{
    any::Any,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::DropGuard;

use super::{
    Cache, CacheState, CacheStatus, Handler, Projection, Source,
    reflect::Reflector,
    shelf::{Shelf, Sink, Staged, Update},
};
use crate::{Error, health::Monitor};

/// One cluster's watches.
#[derive(Default)]
pub(crate) struct Feeds {
    watches: Mutex<Vec<Weak<Watch>>>,
    started: AtomicU64,
    weight: Arc<AtomicUsize>,
}

/// Keeps a feed's task running.
pub(super) struct Watch {
    pub feed: Arc<Feed>,
    _task: DropGuard,
}

pub(super) struct Feed {
    pub source: Source,
    pub monitor: Arc<Monitor>,
    /// Signalled when a new reader needs a list, or someone asks for a retry.
    pub wake: Notify,
    number: u64,
    cluster_weight: Arc<AtomicUsize>,
    /// Held while readers are told, so that they hear of changes in order.
    readers: Mutex<Readers>,
    /// Apart from `readers`, so that a handler may ask for it.
    status: Mutex<(CacheState, usize)>,
}

#[derive(Default)]
struct Readers {
    sinks: Vec<Weak<dyn Sink>>,
    state: CacheState,
    needed: bool,
    trouble: Option<String>,
    weight: usize,
}

impl Readers {
    fn sinks(&self) -> impl Iterator<Item = Arc<dyn Sink>> {
        self.sinks.iter().filter_map(Weak::upgrade)
    }
}

impl Feeds {
    pub fn read<P: Projection>(
        &self,
        monitor: &Arc<Monitor>,
        source: Source,
        handler: Arc<Handler<P>>,
    ) -> Cache<P> {
        let needed = !source.optional;
        let watch = self.watch(monitor, source);
        let mut readers = watch.feed.readers.lock();
        readers.needed |= needed;
        let existing = readers
            .sinks()
            .find_map(|sink| (sink as Arc<dyn Any + Send + Sync>).downcast().ok());
        let shelf = existing.unwrap_or_else(|| {
            let shelf = Arc::new(Shelf::<P>::default());
            readers.sinks.retain(|sink| sink.strong_count() > 0);
            readers.sinks.push(Arc::downgrade(&shelf) as Weak<dyn Sink>);
            watch.feed.wake.notify_waiters();
            shelf
        });
        shelf.listen(&handler);
        watch.feed.settle(&mut readers);
        drop(readers);
        Cache {
            watch,
            shelf,
            handler,
        }
    }

    fn watch(&self, monitor: &Arc<Monitor>, source: Source) -> Arc<Watch> {
        let mut watches = self.watches.lock();
        watches.retain(|watch| watch.strong_count() > 0);
        if let Some(watch) = watches
            .iter()
            .filter_map(Weak::upgrade)
            .find(|at| at.feed.source.same_objects(&source))
        {
            return watch;
        }
        let feed = Arc::new(Feed {
            source,
            monitor: monitor.clone(),
            wake: Notify::new(),
            number: self.started.fetch_add(1, Relaxed),
            cluster_weight: self.weight.clone(),
            readers: Mutex::default(),
            status: Mutex::default(),
        });
        let stop = monitor.alive.child_token();
        tokio::spawn(
            stop.clone()
                .run_until_cancelled_owned(Box::pin(Reflector::new(feed.clone()).run())),
        );
        let watch = Arc::new(Watch {
            feed,
            _task: stop.drop_guard(),
        });
        watches.push(Arc::downgrade(&watch));
        watch
    }

    fn running(&self) -> Vec<Arc<Watch>> {
        self.watches
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    pub fn retry_now(&self) {
        self.running()
            .iter()
            .for_each(|watch| watch.feed.wake.notify_waiters());
    }

    pub fn statuses(&self) -> Vec<CacheStatus> {
        let status = |watch: Arc<Watch>| {
            let (state, objects) = watch.feed.status.lock().clone();
            CacheStatus {
                resource: watch.feed.source.to_string(),
                state,
                objects,
            }
        };
        self.running().into_iter().map(status).collect()
    }
}

impl Feed {
    pub fn apply(&self, update: &Update) {
        let mut readers = self.readers.lock();
        readers.sinks().for_each(|sink| sink.apply(update));
        self.settle(&mut readers);
    }

    pub fn stage(&self) -> Vec<Box<dyn Staged>> {
        self.readers.lock().sinks().map(Sink::stage).collect()
    }

    pub fn commit(&self, lists: Vec<Box<dyn Staged>>, version: u64, rewound: bool) {
        let mut readers = self.readers.lock();
        lists
            .into_iter()
            .for_each(|list| list.commit(version, rewound));
        self.settle(&mut readers);
    }

    pub fn set_state(&self, next: impl FnOnce(&CacheState) -> CacheState) {
        let mut readers = self.readers.lock();
        readers.state = next(&readers.state);
        self.settle(&mut readers);
    }

    /// Whether a reader has joined that has seen no list. Only projections are kept, so it needs a new one.
    pub fn lacks_list(&self) -> bool {
        self.readers.lock().sinks().any(|sink| !sink.is_listed())
    }

    /// Checks the cluster's limit, counting this feed at `weight` if given.
    pub fn check_limit(&self, weight: Option<usize>, limit: usize) -> Result<(), Error> {
        let own = self.readers.lock().weight;
        let total = self.cluster_weight.load(Relaxed).saturating_sub(own) + weight.unwrap_or(own);
        if total > limit {
            Err(Error::TooLarge("what this cluster's caches hold", limit))
        } else {
            Ok(())
        }
    }

    /// Passes the state on to the readers, the cluster's health and the accounts.
    fn settle(&self, readers: &mut Readers) {
        let mut worst = readers.state.clone();
        let mut size = (0, 0);
        for sink in readers.sinks() {
            let state = sink.settle(&readers.state);
            if state.problem().is_some() {
                worst = state;
            }
            size = size.max(sink.size());
        }
        self.cluster_weight
            .fetch_add(size.1.wrapping_sub(readers.weight), Relaxed);
        readers.weight = size.1;
        let trouble = worst
            .problem()
            .filter(|_| readers.needed)
            .map(|problem| format!("{}: {problem}", self.source));
        *self.status.lock() = (worst, size.0);
        if trouble != readers.trouble {
            readers.trouble.clone_from(&trouble);
            self.monitor.set_cache_trouble(self.number, trouble);
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let readers = self.readers.get_mut();
        self.cluster_weight.fetch_sub(readers.weight, Relaxed);
        if readers.trouble.is_some() {
            self.monitor.set_cache_trouble(self.number, None);
        }
    }
}
