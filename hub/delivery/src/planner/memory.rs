//! What one pass over one set in one cluster keeps for the next, however it ends.

use std::collections::HashMap;

use cluster_tracker::QueueOptions;
use clusterhub_manifests::Identity;
use tokio::time::Instant;

use super::{drift::Drift, retry::Retry};
use crate::{fault::Problem, inventory::Entry};

#[derive(Default)]
pub struct Memory {
    /// For the delays between retries.
    pub(super) options: QueueOptions,
    /// The objects that were applied since the inventory was last saved.
    pub(super) unsaved: HashMap<Identity, Entry>,
    /// The UID of each applied object that has left the watch. The object may only have lost its
    /// marks.
    pub(super) last_uids: HashMap<Identity, String>,
    pub(super) drifts: HashMap<Identity, Drift>,
    pub(super) setbacks: HashMap<Identity, Setback>,
    /// For a problem that is not one object's, such as an API that is down.
    pub(super) retry: Retry,
    /// For each object that is to be pruned but may still be created by a late request: since when
    /// it is missing.
    pub(super) missing_since: HashMap<Identity, Instant>,
    pub(super) crd_applied_at: Option<Instant>,
    pub(super) deployment_changed_at: Option<Instant>,
}

/// Why the last write or prune of an object failed.
pub struct Setback {
    pub problem: Problem,
    pub retry: Retry,
}

impl Memory {
    pub fn new(options: &QueueOptions) -> Self {
        Self {
            options: options.clone(),
            ..Self::default()
        }
    }

    /// Call this when the wanted objects change, since the old failures no longer apply.
    pub fn forget_failures(&mut self) {
        self.setbacks.clear();
        self.retry = Retry::default();
    }
}
