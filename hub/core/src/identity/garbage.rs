//! When something that has lost its owner may be deleted.

use std::time::Duration;

use crate::config::timings::timings;

/// How the hub knows that an owner is missing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
    /// The hub saw the owner, and then saw it deleted.
    SawDeletion,
    /// The hub only finds no owner. A restore brings objects in any order, so the owner may still
    /// come.
    Absence,
}

/// How long the owner must stay missing. `grace` is that time after a deletion.
pub fn wait(evidence: Evidence, grace: Duration) -> Duration {
    match evidence {
        Evidence::SawDeletion => grace,
        Evidence::Absence => grace.max(timings().missing_owner),
    }
}
