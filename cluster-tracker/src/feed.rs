//! Announces that something has changed, without ever waiting for a reader.
//!
//! An announcement names what changed and carries no value, so repeated ones merge and no reader
//! can miss anything. tokio's broadcast channel is not used, because it drops what a slow reader
//! has not taken.

use std::{
    collections::{HashSet, VecDeque},
    hash::Hash,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
};

use futures::{Stream, task::AtomicWaker};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::ClusterId;

/// Is given none when the feed closes.
type Callback<K> = dyn Fn(Option<&K>) + Send + Sync;

/// Tells its readers which keys have changed. Clones share their readers.
pub struct Feed<K>(Arc<RwLock<Vec<Weak<Callback<K>>>>>);

/// Keeps a callback on a [`Feed`] until it is dropped.
#[must_use = "dropping a FeedListener stops it"]
pub struct FeedListener<K> {
    _callback: Arc<Callback<K>>,
}

/// A stream of the clusters that changed: added, removed, relabelled, or with another state, reason
/// or message. Look each one up; it is absent if it was removed. The stream ends once the tracker
/// is dropped and the last change has been read.
///
/// Changes to one cluster merge while they wait, so a slow reader blocks nobody, misses no cluster,
/// and costs at most one entry a cluster. [`Cluster::transitions`](crate::Cluster::transitions) has
/// the steps in between.
pub struct Subscription<K = ClusterId> {
    inbox: Arc<Mutex<Inbox<K>>>,
    reader: Arc<AtomicWaker>,
    _listener: FeedListener<K>,
}

struct Inbox<K> {
    order: VecDeque<K>,
    members: HashSet<K>,
    is_closed: bool,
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

impl<K: Clone + Eq + Hash + Send + Sync + 'static> Feed<K> {
    /// Tells every reader that `key` has changed.
    pub fn announce(&self, key: &K) {
        self.call_each(Some(key));
    }

    /// Ends the subscriptions.
    pub(crate) fn close(&self) {
        self.call_each(None);
    }

    /// For a reader whose work queue merges keys by itself. The callback runs on the announcer's
    /// task and under its locks: it may read caches and add to queues, and must not wait or use
    /// this feed.
    pub fn listen(&self, callback: impl Fn(&K) + Send + Sync + 'static) -> FeedListener<K> {
        self.add(Arc::new(move |key| key.into_iter().for_each(&callback)))
    }

    /// For a reader that is a task.
    pub fn subscribe(&self) -> Subscription<K> {
        let inbox = Arc::new(Mutex::new(Inbox {
            order: VecDeque::new(),
            members: HashSet::new(),
            is_closed: false,
        }));
        let reader = Arc::new(AtomicWaker::new());
        Subscription {
            inbox: inbox.clone(),
            reader: reader.clone(),
            _listener: self.add(Arc::new(move |key| {
                inbox.lock().receive(key);
                reader.wake();
            })),
        }
    }

    /// Calls `check` now and after each announcement of `key`, until it gives a value. Every
    /// announcement visits every waiter, so keep such waits short or few.
    pub async fn wait_for<T>(&self, key: &K, mut check: impl FnMut() -> Option<T>) -> T {
        let changed = Arc::new(Notify::new());
        let mut listener = None;
        loop {
            if let Some(value) = check() {
                return value;
            }
            if listener.is_some() {
                changed.notified().await;
                continue;
            }
            let wanted = key.clone();
            let changed = changed.clone();
            listener = Some(self.listen(move |key| {
                if *key == wanted {
                    changed.notify_one();
                }
            }));
        }
    }

    fn add(&self, callback: Arc<Callback<K>>) -> FeedListener<K> {
        let mut callbacks = self.0.write();
        callbacks.retain(|callback| callback.strong_count() > 0);
        callbacks.push(Arc::downgrade(&callback));
        FeedListener {
            _callback: callback,
        }
    }

    fn call_each(&self, key: Option<&K>) {
        for callback in self.0.read().iter().filter_map(Weak::upgrade) {
            callback(key);
        }
    }
}

impl<K: Clone + Eq + Hash> Inbox<K> {
    fn receive(&mut self, key: Option<&K>) {
        match key {
            Some(key) if self.members.insert(key.clone()) => self.order.push_back(key.clone()),
            Some(_) => {}
            None => self.is_closed = true,
        }
    }
}

impl<K: Eq + Hash> Stream for Subscription<K> {
    type Item = K;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<K>> {
        self.reader.register(context.waker());
        let mut inbox = self.inbox.lock();
        match inbox.order.pop_front() {
            Some(key) => {
                inbox.members.remove(&key);
                Poll::Ready(Some(key))
            }
            None if inbox.is_closed => Poll::Ready(None),
            None => Poll::Pending,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::{FutureExt, StreamExt};

    use super::*;

    fn unread(subscription: &mut Subscription<u32>) -> Vec<u32> {
        std::iter::from_fn(|| subscription.next().now_or_never()?).collect()
    }

    #[test]
    fn a_subscription_gives_what_is_left_and_then_ends() {
        let feed = Feed::default();
        let mut reader = feed.subscribe();
        assert_eq!(reader.next().now_or_never(), None);
        feed.announce(&1);
        feed.close();
        assert_eq!(reader.collect::<Vec<_>>().now_or_never(), Some(vec![1]));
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
        assert_eq!(reader.next().now_or_never(), Some(Some(1)));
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

    #[test]
    fn a_wait_checks_again_only_when_its_own_key_is_announced() {
        let feed = Feed::default();
        let value = Cell::new(None);
        let mut waiting = Box::pin(feed.wait_for(&1, || value.get()));
        assert_eq!(waiting.as_mut().now_or_never(), None);
        value.set(Some("ready"));
        feed.announce(&2);
        assert_eq!(waiting.as_mut().now_or_never(), None);
        feed.announce(&1);
        assert_eq!(waiting.now_or_never(), Some("ready"));
    }
}
