//! Tells readers which clusters changed, without ever waiting for one of them.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::ClusterId;

/// Tells which clusters changed: added, removed, relabelled, or with another state, reason or message.
///
/// Changes to one cluster merge while they wait, so a slow reader blocks nobody, misses no cluster, and costs at
/// most one entry a cluster. [`Cluster::transitions`](crate::Cluster::transitions) has the steps in between.
pub struct Subscription(Arc<Inbox>);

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
    /// Waits for the next changed cluster. Look it up to see how it stands; it is absent if it was removed.
    /// Safe to cancel.
    pub async fn next(&mut self) -> ClusterId {
        loop {
            if let Some(id) = self.0.pop() {
                return id;
            }
            self.0.arrived.notified().await;
        }
    }
}

#[derive(Default)]
pub(crate) struct Subscribers(Mutex<Vec<Weak<Inbox>>>);

impl Subscribers {
    pub fn subscribe(&self) -> Subscription {
        let inbox = Arc::default();
        self.0.lock().push(Arc::downgrade(&inbox));
        Subscription(inbox)
    }

    pub fn announce(&self, id: &ClusterId) {
        let mut inboxes = self.0.lock();
        inboxes.retain(|inbox| inbox.strong_count() > 0);
        for inbox in inboxes.iter().filter_map(Weak::upgrade) {
            inbox.push(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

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
