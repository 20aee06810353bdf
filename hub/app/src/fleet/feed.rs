//! The hub's one way to announce that something changed.
//!
//! An announcement names what changed and carries no value, so any number of them about one thing
//! merge into one. No reader can fall behind, miss anything or hold up the announcer. tokio's
//! broadcast channel is not used, because it drops what a slow reader has not taken.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

type Callback<K> = dyn Fn(&K) + Send + Sync;

/// Cheap to clone; the clones share their readers.
pub struct Feed<K>(Arc<RwLock<Vec<Weak<Callback<K>>>>>);

/// Keeps a callback on a feed until it is dropped.
#[must_use = "dropping a Listener stops it"]
pub struct Listener<K> {
    _callback: Arc<Callback<K>>,
}

/// The keys that were announced since a task last asked.
pub struct Subscription<K> {
    inbox: Arc<Inbox<K>>,
    /// Taken from the inbox as a whole, so that a key which keeps changing cannot starve the
    /// others.
    batch: BTreeSet<K>,
    _listener: Listener<K>,
}

struct Inbox<K> {
    waiting: Mutex<BTreeSet<K>>,
    arrived: Notify,
}

impl<K> Default for Feed<K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K> Clone for Feed<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Clone + Ord + Send + Sync + 'static> Feed<K> {
    pub fn announce(&self, key: &K) {
        for callback in self.0.read().iter().filter_map(Weak::upgrade) {
            callback(key);
        }
    }

    /// For a reader that has a work queue, which merges keys by itself. The callback runs on the
    /// announcer's task and under its locks: it may read caches and add to queues, and must not
    /// wait or use this feed.
    pub fn listen(&self, callback: impl Fn(&K) + Send + Sync + 'static) -> Listener<K> {
        let callback: Arc<Callback<K>> = Arc::new(callback);
        let mut callbacks = self.0.write();
        callbacks.retain(|callback| callback.strong_count() > 0);
        callbacks.push(Arc::downgrade(&callback));
        Listener {
            _callback: callback,
        }
    }

    /// For a reader that is a task.
    pub fn subscribe(&self) -> Subscription<K> {
        let inbox = Arc::new(Inbox {
            waiting: Mutex::default(),
            arrived: Notify::new(),
        });
        let filled = inbox.clone();
        let listener = self.listen(move |key| {
            filled.waiting.lock().insert(key.clone());
            filled.arrived.notify_one();
        });
        Subscription {
            inbox,
            batch: BTreeSet::new(),
            _listener: listener,
        }
    }
}

impl<K: Ord> Subscription<K> {
    /// Waits for the next key. Safe to cancel.
    pub async fn next(&mut self) -> K {
        loop {
            if self.batch.is_empty() {
                self.batch = std::mem::take(&mut self.inbox.waiting.lock());
            }
            if let Some(key) = self.batch.pop_first() {
                return key;
            }
            self.inbox.arrived.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn unread(subscription: &mut Subscription<u32>) -> Vec<u32> {
        std::iter::from_fn(|| subscription.next().now_or_never()).collect()
    }

    #[test]
    fn a_slow_reader_hears_of_every_key_once() {
        let feed = Feed::default();
        let mut slow = feed.subscribe();
        for key in (0..10_000).cycle().take(30_000) {
            feed.announce(&key);
        }
        assert_eq!(unread(&mut slow), Vec::from_iter(0..10_000));
    }

    #[test]
    fn a_key_that_keeps_changing_starves_no_other() {
        let feed = Feed::default();
        let mut reader = feed.subscribe();
        feed.announce(&1);
        feed.announce(&2);
        assert_eq!(reader.next().now_or_never(), Some(1));
        feed.announce(&1);
        assert_eq!(unread(&mut reader), [2, 1]);
    }

    #[test]
    fn a_dropped_listener_is_not_called() {
        let feed = Feed::default();
        let heard = Arc::new(Mutex::new(Vec::new()));
        let log = heard.clone();
        let listener = feed.listen(move |key: &u32| log.lock().push(*key));
        feed.announce(&1);
        drop(listener);
        feed.announce(&2);
        assert_eq!(*heard.lock(), [1]);
    }
}
