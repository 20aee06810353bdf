//! The labels and annotations of the tools that back up, restore and move the hub's objects.

use std::time::Duration;

use jiff::Timestamp;

use super::Meta;

/// Annotation: with `true`, Velero restores the object's status too.
pub const RESTORE_STATUS: &str = "velero.io/restore-status";
/// Label on each object that Velero has restored.
const RESTORED_BY: &str = "velero.io/restore-name";
/// Label: `clusterctl move` takes the object along, though no Cluster owns it.
pub const MOVE: &str = "clusterctl.cluster.x-k8s.io/move";
/// Annotation: `clusterctl move` has copied the object, and is about to delete it here.
const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
/// How long Velero may take from restoring one kind to restoring another.
const RESTORE_TIME: Duration = Duration::from_mins(10);

pub fn is_moving(metadata: &Meta) -> bool {
    metadata.annotation(DELETE_FOR_MOVE).is_some()
}

/// When Velero restored an object, if it did.
pub fn restored_at(metadata: &Meta) -> Option<Timestamp> {
    metadata
        .creation_timestamp
        .filter(|_| metadata.labels.contains_key(RESTORED_BY))
}

/// For how much longer the restore that brought an object may bring others. Velero skips an object
/// that exists, so the hub must not create one meanwhile that the backup may hold.
pub fn restore_time_left(restored_at: Option<Timestamp>) -> Option<Duration> {
    let age = Timestamp::now().duration_since(restored_at?);
    RESTORE_TIME.checked_sub(age.unsigned_abs())
}
