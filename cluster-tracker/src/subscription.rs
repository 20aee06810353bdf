//! Tells readers which clusters changed, without ever waiting for one of them.

use std::{
    collections::{HashSet, VecDeque},
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
};

use futures::Stream;
use parking_lot::Mutex;

use crate::ClusterId;

/// A stream of the clusters that changed: added, removed, relabelled, or with another state, reason
/// or message. Look each up to see how it stands; it is absent if it was removed. The stream ends
/// once the tracker is dropped and the last change has been read.
///
/// Changes to one cluster merge while they wait, so a slow reader blocks nobody, misses no cluster,
/// and costs at most one entry a cluster. [`Cluster::transitions`](crate::Cluster::transitions) has
/// the steps in between.
pub struct Subscription(Arc<Mutex<Inbox>>);

#[derive(Default)]
struct Inbox {
    order: VecDeque<ClusterId>,
    members: HashSet<ClusterId>,
    is_closed: bool,
    reader: Option<Waker>,
}

impl Stream for Subscription {
    type Item = ClusterId;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<ClusterId>> {
        let mut inbox = self.0.lock();
        if let Some(id) = inbox.order.pop_front() {
            inbox.members.remove(&id);
            return Poll::Ready(Some(id));
        }
        if inbox.is_closed {
            return Poll::Ready(None);
        }
        inbox.reader = Some(context.waker().clone());
        Poll::Pending
    }
}

#[derive(Default)]
pub(crate) struct Subscribers {
    inboxes: Mutex<Vec<Weak<Mutex<Inbox>>>>,
}

impl Subscribers {
    pub fn subscribe(&self) -> Subscription {
        let inbox = Arc::default();
        self.inboxes.lock().push(Arc::downgrade(&inbox));
        Subscription(inbox)
    }

    /// Says that nothing more will be announced.
    pub fn close(&self) {
        self.change_each(|inbox| inbox.is_closed = true);
    }

    pub fn announce(&self, id: &ClusterId) {
        self.change_each(|inbox| {
            if inbox.members.insert(id.clone()) {
                inbox.order.push_back(id.clone());
            }
        });
    }

    fn change_each(&self, change: impl Fn(&mut Inbox)) {
        let mut inboxes = self.inboxes.lock();
        inboxes.retain(|inbox| inbox.strong_count() > 0);
        for inbox in inboxes.iter().filter_map(Weak::upgrade) {
            let mut inbox = inbox.lock();
            change(&mut inbox);
            let reader = inbox.reader.take();
            drop(inbox);
            if let Some(reader) = reader {
                reader.wake();
            }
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
        let mut stream = subscribers.subscribe();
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
            std::iter::from_fn(|| slow.next().now_or_never()?).collect::<Vec<_>>(),
            ids
        );
    }
}
