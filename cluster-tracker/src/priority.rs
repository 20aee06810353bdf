//! How urgent a piece of work is. Caches say it, and queues obey it.

/// How urgent a key is. Fresh keys go first, but every fifth turn is for a bulk one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Priority {
    /// Initial lists and resyncs.
    Bulk,
    /// Something has just changed.
    Fresh,
}
