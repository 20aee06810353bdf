//! What this replica may do at the moment, and who has the rest.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use cluster_tracker::ClusterId;
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::{
    lease::Contact,
    protocol::{Claim, Share, covers},
};

/// The key whose owner leads. No cluster has it, since theirs contain a slash.
const LEADER: &str = "leader";

/// Another replica that is renewing its Lease.
#[derive(PartialEq)]
pub(super) struct Peer {
    pub lease_name: String,
    pub claim: Claim,
    pub contact: Contact,
}

#[derive(Default)]
pub struct Ownership {
    /// Without `--leader-elect` everything is ours, whatever the other fields say.
    alone: bool,
    share: RwLock<Share>,
    /// When writes must stop.
    deadline: Mutex<Option<Instant>>,
    peers: RwLock<Vec<Peer>>,
    has_held_lease: AtomicBool,
    /// None until the share first changes.
    last_change: Mutex<Option<Timestamp>>,
}

impl Ownership {
    pub fn of_everything() -> Arc<Self> {
        Arc::new(Self {
            alone: true,
            ..Self::default()
        })
    }

    /// Owns nothing until an [`Elector`](super::Elector) gives it a share.
    pub fn to_be_elected() -> Arc<Self> {
        Arc::default()
    }

    /// The fence, asked just before a write is sent.
    pub fn may_write(&self) -> bool {
        self.alone
            || self
                .deadline
                .lock()
                .is_some_and(|deadline| Instant::now() < deadline)
    }

    pub fn owns(&self, id: &ClusterId) -> bool {
        self.alone || self.share.read().includes(&id.to_string())
    }

    /// Runs `act` if the cluster is ours. The share cannot change meanwhile.
    pub fn while_owned(&self, id: &ClusterId, act: impl FnOnce()) {
        let share = self.share.read();
        if self.alone || share.includes(&id.to_string()) {
            act();
        }
    }

    pub fn leads(&self) -> bool {
        self.alone || self.share.read().includes(LEADER)
    }

    /// Whether this replica has ever been able to take a share.
    pub fn has_joined(&self) -> bool {
        self.alone || self.has_held_lease.load(SeqCst)
    }

    /// The live replica, other than this one, that claims a cluster.
    pub fn owner(&self, id: &ClusterId) -> Option<Contact> {
        let key = id.to_string();
        let peers = self.peers.read();
        let owner = peers
            .iter()
            .find(|peer| covers(&peer.lease_name, &peer.claim, &key))?;
        Some(owner.contact.clone())
    }

    /// When the share last changed. No other replica has watched one of its clusters since.
    pub fn last_change(&self) -> Timestamp {
        self.last_change.lock().unwrap_or_else(Timestamp::now)
    }

    /// The live replicas other than this one.
    pub fn peers(&self) -> Vec<Contact> {
        self.peers
            .read()
            .iter()
            .map(|peer| peer.contact.clone())
            .collect()
    }

    /// Says whether the share is another than before.
    pub(super) fn replace_share(&self, new: Share) -> bool {
        let changed = replace(&self.share, new);
        if changed {
            *self.last_change.lock() = Some(Timestamp::now());
        }
        changed
    }

    /// Says whether the peers are others than before.
    pub(super) fn replace_peers(&self, new: Vec<Peer>) -> bool {
        replace(&self.peers, new)
    }

    pub(super) fn set_deadline(&self, deadline: Option<Instant>) {
        *self.deadline.lock() = deadline;
        if deadline.is_some() {
            self.has_held_lease.store(true, SeqCst);
        }
    }
}

fn replace<T: PartialEq>(slot: &RwLock<T>, new: T) -> bool {
    let mut current = slot.write();
    let changed = *current != new;
    *current = new;
    changed
}
