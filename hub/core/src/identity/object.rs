//! Whether a set may write or delete one object in a workload cluster.

use clusterhub_api::Adoption;

use super::cluster::Destination;

/// Who has an object that exists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    ThisSet,
    /// A set of this hub that no longer wants the object here, or this set under a former
    /// registration.
    HandedOver,
    /// Another set of this hub, under a registration that is gone.
    Abandoned,
    /// No hub has marked the object.
    Site,
    Another,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Permission {
    Granted,
    /// Only if no value in the object would be changed or lost.
    IfLossless,
    Refused,
}

pub fn may_write(holder: Holder, adoption: Adoption, destination: Destination) -> Permission {
    match (holder, destination, adoption) {
        (Holder::ThisSet, ..) => Permission::Granted,
        (Holder::Another, ..) | (_, Destination::Another, _) => Permission::Refused,
        (Holder::HandedOver, ..) | (.., Adoption::Always) => Permission::Granted,
        (Holder::Abandoned | Holder::Site, _, Adoption::IfLossless) => Permission::IfLossless,
    }
}

/// What is known of an object that has left its set.
#[derive(Clone, Copy)]
pub struct Leaver {
    /// The object has the set's mark, and the UID that the inventory lists.
    pub is_listed: bool,
    /// The object existed before the hub adopted it.
    pub is_adopted: bool,
    /// What the object's own annotations say about pruning, if anything.
    pub prune: Option<bool>,
    /// Deleting an object of this kind destroys data.
    pub holds_data: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Delete,
    /// Remove the hub's marks, and leave the object.
    Release,
    Leave,
}

pub fn fate(leaver: Leaver) -> Fate {
    match leaver.prune {
        _ if !leaver.is_listed => Fate::Leave,
        Some(true) => Fate::Delete,
        _ if leaver.is_adopted => Fate::Release,
        None if !leaver.holds_data => Fate::Delete,
        _ => Fate::Leave,
    }
}
