//! Kinds that servers have under either of two API versions.

use std::sync::Arc;

use cluster_tracker::{Cache, CacheState, Projection, Source};
use parking_lot::Mutex;

type Open<P> = Box<dyn Fn(Source) -> Cache<P> + Send + Sync>;

/// A kind that a server may serve under either of two API versions. The second is watched from
/// when the first is found absent until the first works.
pub struct Versioned<P> {
    preferred: Cache<P>,
    fallback: Mutex<Option<Cache<P>>>,
    fallback_source: Source,
    open: Open<P>,
}

impl<P: Projection> Versioned<P> {
    /// When a cache's state changes, the handler given by `open` must queue every key again: a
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
        match self.preferred.state() {
            CacheState::Absent if fallback.is_none() => {
                *fallback = Some((self.open)(self.fallback_source.clone()));
            }
            CacheState::Synced | CacheState::Incomplete(_) => *fallback = None,
            // An error says nothing about whether the preferred version has come.
            _ => {}
        }
        match &*fallback {
            Some(working) if working.state() != CacheState::Absent => working.clone(),
            // Neither works, and the preferred one's state says whether the kind is absent.
            _ => self.preferred.clone(),
        }
    }
}
