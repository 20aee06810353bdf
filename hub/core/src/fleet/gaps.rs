//! The times in which the hub could not see a cluster that it tracks, by no fault of that cluster.
//!
//! The cluster keeps its state through such a gap, but its history must not count the gap as
//! uptime.

use cluster_tracker::{ClusterId, Feed};
use dashmap::DashMap;
use jiff::Timestamp;

use crate::clock;

#[derive(Clone, Copy)]
pub enum Gap {
    Since(Timestamp),
    Ended(Timestamp),
}

pub struct Gaps {
    latest: DashMap<ClusterId, Gap>,
    changes: Feed<ClusterId>,
}

impl Gaps {
    pub fn new(changes: Feed<ClusterId>) -> Self {
        Self {
            latest: DashMap::new(),
            changes,
        }
    }

    pub fn begin(&self, id: &ClusterId) {
        self.latest.insert(id.clone(), Gap::Since(clock::now()));
        self.changes.announce(id);
    }

    pub fn end(&self, id: &ClusterId) {
        if let Some(Gap::Since(_)) = self.latest(id) {
            self.latest.insert(id.clone(), Gap::Ended(clock::now()));
            self.changes.announce(id);
        }
    }

    pub fn latest(&self, id: &ClusterId) -> Option<Gap> {
        self.latest.get(id).map(|gap| *gap)
    }

    pub(super) fn forget(&self, id: &ClusterId) {
        self.latest.remove(id);
    }
}
