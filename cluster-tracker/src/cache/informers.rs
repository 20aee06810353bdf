//! One cluster's informers. Each runs for as long as a cache reads from it.

use std::sync::{Arc, Weak, atomic::AtomicUsize};

use parking_lot::Mutex;
use tokio_util::sync::DropGuard;

use super::{
    Cache, CacheStatus, Handler, Projection, Source, informer::Informer, reflector::Reflector,
};
use crate::health::Monitor;

#[derive(Default)]
pub(crate) struct Informers {
    running: Mutex<Vec<Weak<InformerHandle>>>,
    /// The size of all informers' objects, in bytes of JSON before projection.
    weight: Arc<AtomicUsize>,
    /// What they take of the budget, in bytes of memory.
    footprint: Arc<AtomicUsize>,
}

/// Keeps an informer's reflector running.
pub(super) struct InformerHandle {
    pub informer: Arc<Informer>,
    _reflector: DropGuard,
}

impl Informers {
    pub fn read<P: Projection>(
        &self,
        monitor: &Arc<Monitor>,
        source: Source,
        handler: Arc<Handler<P>>,
    ) -> Cache<P> {
        let need = source.need;
        let handle = self.find_or_start(monitor, source);
        let shared_store = handle.informer.add_reader(&handler, need);
        Cache {
            handle,
            shared_store,
            handler,
            brief_answers: false,
        }
    }

    fn find_or_start(&self, monitor: &Arc<Monitor>, source: Source) -> Arc<InformerHandle> {
        let mut running = self.running.lock();
        running.retain(|handle| handle.strong_count() > 0);
        for handle in running.iter().filter_map(Weak::upgrade) {
            if handle.informer.source.same_objects(&source) {
                return handle;
            }
        }
        let budget = &monitor.transport.shared.options.cache_budget;
        let charge = budget.charge_cluster(monitor.id().namespace(), &self.footprint);
        let informer = Arc::new(Informer::new(
            source,
            monitor.clone(),
            self.weight.clone(),
            charge,
        ));
        let stop = monitor.alive.child_token();
        let reflector = Reflector::new(informer.clone());
        monitor.transport.shared.spawn(
            "reflector",
            Some(monitor.id()),
            stop.clone(),
            reflector.run(),
        );
        let handle = Arc::new(InformerHandle {
            informer,
            _reflector: stop.drop_guard(),
        });
        running.push(Arc::downgrade(&handle));
        handle
    }

    fn handles(&self) -> Vec<Arc<InformerHandle>> {
        self.running
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    pub fn retry_now(&self) {
        for handle in self.handles() {
            handle.informer.wake.notify_waiters();
        }
    }

    pub fn statuses(&self) -> Vec<CacheStatus> {
        self.handles()
            .iter()
            .map(|handle| handle.informer.status())
            .collect()
    }
}
