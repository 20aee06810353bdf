//! Decides what one pass over one set does in one cluster, from what was read and the time. No I/O.
//!
//! Two things hold wherever the process dies. Nothing leaks, because an object is in the stored
//! inventory before it is applied. And nothing is pruned without positive evidence: the inventory
//! lists the object, it still has our mark and the listed UID, and everything that the set wants is
//! in place.

mod applying;
mod drift;
mod memory;
mod outcome;
mod pass;
mod pruning;
mod retry;

#[cfg(test)]
mod model_tests;
#[cfg(test)]
mod tests;

pub use applying::Write;
pub use memory::Memory;
pub use outcome::PassResult;
pub use pass::{Mode, Planner};
pub use pruning::{Leaving, Prune};
