//! The key of a reconciler that works object by object.

use cluster_tracker::{Event, ObjectKey, Priority, Queue};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    One(ObjectKey),
    /// Queues every object, from the cache.
    All,
}

impl Key {
    /// A handler that queues what changed, and everything when the cache's state does.
    pub fn follow<P>(queue: &Queue<Self>, event: Event<P>) {
        match event {
            Event::Changed(change) => queue.add(Self::One(change.key.clone()), change.priority),
            _ => queue.add(Self::All, Priority::Fresh),
        }
    }
}
