//! Kinds that servers have under either of two API versions.

use std::sync::Arc;

use cluster_tracker::{Cache, CacheState, Projection, Source};
use parking_lot::Mutex;

type Open<P> = Box<dyn Fn(Source) -> Cache<P> + Send + Sync>;

/// A kind that a server may serve under either of two API versions. The second is watched only
/// while the first is absent.
pub struct Versioned<P> {
    preferred: Cache<P>,
    fallback: Mutex<Option<Cache<P>>>,
    fallback_source: Source,
    open: Open<P>,
}

impl<P: Projection> Versioned<P> {
    /// When a cache's state changes, the handler given by `open` must bring every key back: a
    /// list's changes arrive while [`Self::current`] still gives the other version.
    pub fn new(
        sources: [Source; 2],
        open: impl Fn(Source) -> Cache<P> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let [preferred, fallback_source] = sources;
        Arc::new(Self {
            preferred: open(preferred),
            fallback: Mutex::default(),
            fallback_source,
            open: Box::new(open),
        })
    }

    /// May start a watch, so call it from a reconcile and never from a handler.
    pub fn current(&self) -> Cache<P> {
        let mut fallback = self.fallback.lock();
        if self.preferred.state() == CacheState::Absent {
            return fallback
                .get_or_insert_with(|| (self.open)(self.fallback_source.clone()))
                .clone();
        }
        *fallback = None;
        self.preferred.clone()
    }
}
