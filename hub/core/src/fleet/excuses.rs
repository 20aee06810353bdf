//! Which clusters are unreachable by a fault of the hub's own. `own_faults` decides that.

use std::sync::Arc;

use cluster_tracker::{ClusterId, Feed, Reason, State};
use dashmap::DashMap;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::view::{ClusterView, StateReason};

/// A time in which this replica had no way to its clusters.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnFault {
    /// A cluster that was lost before this has an outage of its own.
    pub began: Timestamp,
    /// When the evidence was complete.
    pub noticed: Timestamp,
    pub ended: Option<Timestamp>,
    /// What the evidence is, as a clause for a person.
    pub evidence: Arc<str>,
}

/// One cluster's part in an [`OwnFault`].
#[derive(Clone)]
pub struct Excuse {
    /// The cluster has been unobserved since.
    pub since: Timestamp,
    /// None if the cluster was down already, and so keeps its own cause.
    pub evidence: Option<Arc<str>>,
}

pub struct Excuses {
    latest_fault: Mutex<Option<OwnFault>>,
    clusters: DashMap<ClusterId, Excuse>,
    changes: Feed<ClusterId>,
}

impl Excuses {
    pub(super) fn new(changes: Feed<ClusterId>) -> Self {
        Self {
            latest_fault: Mutex::default(),
            clusters: DashMap::new(),
            changes,
        }
    }

    /// The fault that lasts, or else the last that has ended.
    pub fn latest_fault(&self) -> Option<OwnFault> {
        self.latest_fault.lock().clone()
    }

    pub fn present_fault(&self) -> Option<OwnFault> {
        self.latest_fault().filter(|fault| fault.ended.is_none())
    }

    pub(crate) fn set_fault(&self, fault: OwnFault) {
        *self.latest_fault.lock() = Some(fault);
    }

    pub fn of(&self, id: &ClusterId) -> Option<Excuse> {
        self.clusters.get(id).map(|excuse| excuse.clone())
    }

    pub(crate) fn grant(&self, id: &ClusterId, excuse: Excuse) {
        self.clusters.insert(id.clone(), excuse);
        self.changes.announce(id);
    }

    pub(crate) fn revoke(&self, id: &ClusterId) {
        self.clusters.remove(id);
        self.changes.announce(id);
    }

    pub(super) fn apply(&self, view: &mut ClusterView) {
        if view.state == State::Unreachable
            && let Some(evidence) = self.of(&view.id).and_then(|excuse| excuse.evidence)
        {
            view.reason = StateReason::Known(Reason::HubFault);
            view.stage = Reason::HubFault.stage();
            view.message = format!("the fault is the hub's own: {evidence}; check its network");
        }
    }
}
