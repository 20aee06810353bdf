//! Tells readers which clusters changed, without ever waiting for one of them.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Arc, Weak},
};

use futures::{Stream, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::ClusterId;

/// Tells which clusters changed: added, removed, relabelled, or with another state, reason or
/// message.
///
/// Changes to one cluster merge while they wait, so a slow reader blocks nobody, misses no cluster,
/// and costs at most one entry a cluster. [`Cluster::transitions`](crate::Cluster::transitions) has
/// the steps in between.
pub struct Subscription {
    inbox: Arc<Inbox>,
    tracker_dropped: CancellationToken,
}

#[derive(Default)]
struct Inbox {
    waiting: Mutex<Waiting>,
    arrived: Notify,
}

#[derive(Default)]
struct Waiting {
    order: VecDeque<ClusterId>,
    members: HashSet<ClusterId>,
}

impl Inbox {
    fn push(&self, id: &ClusterId) {
        let mut waiting = self.waiting.lock();
        if waiting.members.insert(id.clone()) {
            waiting.order.push_back(id.clone());
            self.arrived.notify_one();
        }
    }

    fn pop(&self) -> Option<ClusterId> {
        let mut waiting = self.waiting.lock();
        let id = waiting.order.pop_front()?;
        waiting.members.remove(&id);
        Some(id)
    }
}

impl Subscription {
    /// Waits for the next changed cluster. Look it up to see how it stands; it is absent if it was
    /// removed. Safe to cancel.
    pub async fn next(&mut self) -> ClusterId {
        loop {
            if let Some(id) = self.inbox.pop() {
                return id;
            }
            self.inbox.arrived.notified().await;
        }
    }

    /// The same changes as a stream. It ends once the tracker is dropped and the last change has
    /// been read.
    pub fn into_stream(self) -> impl Stream<Item = ClusterId> + Send + Unpin + 'static {
        Box::pin(stream::unfold(self, |mut subscription| async move {
            let tracker_dropped = subscription.tracker_dropped.clone();
            let id = tokio::select! {
                biased;
                id = subscription.next() => Some(id),
                () = tracker_dropped.cancelled() => None,
            };
            let id = id.or_else(|| subscription.inbox.pop())?;
            Some((id, subscription))
        }))
    }
}

#[derive(Default)]
pub(crate) struct Subscribers {
    inboxes: Mutex<Vec<Weak<Inbox>>>,
    closed: CancellationToken,
}

impl Subscribers {
    pub fn subscribe(&self) -> Subscription {
        let inbox = Arc::default();
        self.inboxes.lock().push(Arc::downgrade(&inbox));
        Subscription {
            inbox,
            tracker_dropped: self.closed.clone(),
        }
    }

    /// Says that nothing more will be announced.
    pub fn close(&self) {
        self.closed.cancel();
    }

    pub fn announce(&self, id: &ClusterId) {
        let mut inboxes = self.inboxes.lock();
        inboxes.retain(|inbox| inbox.strong_count() > 0);
        for inbox in inboxes.iter().filter_map(Weak::upgrade) {
            inbox.push(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};

    use super::*;

    #[test]
    fn the_stream_gives_what_is_left_and_then_ends() {
        let subscribers = Subscribers::default();
        let mut stream = subscribers.subscribe().into_stream();
        assert_eq!(stream.next().now_or_never(), None);
        subscribers.announce(&ClusterId::new("n", "a"));
        subscribers.close();
        let rest = stream.collect::<Vec<_>>().now_or_never();
        assert_eq!(rest, Some(vec![ClusterId::new("n", "a")]));
    }

    #[test]
    fn a_reader_that_fell_behind_hears_of_each_cluster_once() {
        let subscribers = Subscribers::default();
        let mut slow = subscribers.subscribe();
        let ids = [ClusterId::new("n", "b"), ClusterId::new("n", "a")];
        for id in ids.iter().cycle().take(10_000) {
            subscribers.announce(id);
        }
        assert_eq!(
            std::iter::from_fn(|| slow.next().now_or_never()).collect::<Vec<_>>(),
            ids
        );
    }
}
