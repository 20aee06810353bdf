//! How urgent a piece of work is. A cache's event gives the priority, and a queue orders its keys
//! by it.

/// How urgent a key is. Fresh keys go first, but every fifth key that starts is a bulk one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Priority {
    /// Initial lists and resyncs.
    Bulk,
    /// Something has just changed.
    Fresh,
}
