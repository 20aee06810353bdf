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
    waiting: Mutex<(VecDeque<ClusterId>, HashSet<ClusterId>)>,
    arrived: Notify,
}

impl Subscription {
    /// Waits for the next changed cluster. Look it up to see how it stands; it is absent if it was removed.
    /// Safe to cancel.
    pub async fn next(&mut self) -> ClusterId {
        loop {
            {
                let (order, members) = &mut *self.0.waiting.lock();
                if let Some(id) = order.pop_front() {
                    members.remove(&id);
                    return id;
                }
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
        self.0.lock().retain(|inbox| {
            let Some(inbox) = inbox.upgrade() else {
                return false;
            };
            let (order, members) = &mut *inbox.waiting.lock();
            if members.insert(id.clone()) {
                order.push_back(id.clone());
                inbox.arrived.notify_one();
            }
            true
        });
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
        ids.iter()
            .cycle()
            .take(10_000)
            .for_each(|id| subscribers.announce(id));
        assert_eq!(
            std::iter::from_fn(|| slow.next().now_or_never()).collect::<Vec<_>>(),
            ids
        );
    }
}
