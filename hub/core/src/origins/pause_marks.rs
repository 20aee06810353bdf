//! The annotations on a Cluster API Cluster or an Argo CD Secret that the hub has paused.

use cluster_tracker::Cached;
use serde_json::{Value, json};

use super::Pausable;

/// Annotation on what the hub paused: the hub's name.
pub const PAUSED_BY: &str = "clusterhub.dev/paused-by";
/// Annotation: someone lifted this hub's pause, so the hub does not pause again in this outage.
pub const OVERRULED: &str = "clusterhub.dev/pause-overruled";

/// The merge patch that removes our marks, and with `lift` the pause.
pub fn unmark<O: Pausable>(origin: &Cached<O>, lift: bool) -> Value {
    let mut patch = json!({"metadata": {"annotations": {PAUSED_BY: null, OVERRULED: null}}});
    if lift {
        origin.set_paused(&mut patch, false);
    }
    patch
}
