//! Which clusters this replica owns at the moment, and which replica owns each of the others.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use cluster_tracker::ClusterId;
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    handover::{self, LEAVE_LIMIT},
    lease::Contact,
    protocol::{HandoverState, MAX_WITNESSES, Members, Reach, Share, covers},
};
use crate::clock;

/// The replica that owns this key is the leader. No cluster has the key, since theirs contain a
/// slash.
const LEADER: &str = "leader";

/// Another replica that is renewing its Lease.
#[derive(PartialEq)]
pub(super) struct Peer {
    pub lease_name: String,
    pub member_list: Members,
    pub handover_state: HandoverState,
    pub contact: Contact,
}

/// The clusters that this replica will have once the replicas that are joining or leaving have done
/// so.
#[derive(Default, PartialEq)]
pub(super) struct NextShare {
    pub lease_name: String,
    pub members: Members,
    /// The clusters that other replicas cannot reach, and ask this one to try.
    pub asked_about: Vec<ClusterId>,
}

/// What this replica is to do with a cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Owner,
    /// This replica connects without owning the cluster. It is about to become the owner, or the
    /// owner has asked whether the cluster can be reached.
    Standby,
    None,
}

#[derive(Default)]
pub struct Ownership {
    /// Without `--leader-elect` this replica owns everything, whatever the other fields say.
    alone: AtomicBool,
    share: RwLock<Share>,
    next_share: RwLock<NextShare>,
    /// Cancelled when this replica is about to stop.
    pub(super) leaving: CancellationToken,
    /// When writes must stop. The elector sets it last in each step, so it also signals that step.
    deadline: watch::Sender<Option<Instant>>,
    peers: RwLock<Vec<Peer>>,
    /// Cancelled once this replica is alone, or has held a Lease.
    joined: CancellationToken,
    /// None until the share first changes.
    last_change: Mutex<Option<Timestamp>>,
    reach: Mutex<Reach>,
    /// Whether this replica leaves the clusters to the others, since it cannot reach them.
    pub(super) withdrawn: watch::Sender<bool>,
}

impl Peer {
    pub fn asks_about(&self) -> impl Iterator<Item = ClusterId> {
        let asked = self.handover_state.reach.cannot_reach.iter();
        asked.take(MAX_WITNESSES).cloned()
    }
}

impl NextShare {
    fn includes(&self, key: &str) -> bool {
        covers(&self.lease_name, &self.members, key)
    }
}

impl Ownership {
    pub fn of_everything() -> Arc<Self> {
        let ownership = Self::of_nothing();
        ownership.take_everything();
        ownership
    }

    /// Owns nothing until an [`Elector`](super::Elector) gives it a share, or it is known to be alone.
    pub fn of_nothing() -> Arc<Self> {
        Arc::default()
    }

    pub fn take_everything(&self) {
        self.alone.store(true, SeqCst);
        self.joined.cancel();
    }

    fn is_alone(&self) -> bool {
        self.alone.load(SeqCst)
    }

    /// Whether another replica stays to take over when this one stops.
    pub fn has_successor(&self) -> bool {
        self.peers
            .read()
            .iter()
            .any(|peer| !peer.handover_state.leaving)
    }

    /// The write fence, which is checked just before a write is sent.
    pub fn may_write(&self) -> bool {
        self.is_alone()
            || self
                .deadline
                .borrow()
                .is_some_and(|deadline| Instant::now() < deadline)
    }

    pub fn owns(&self, id: &ClusterId) -> bool {
        self.is_alone() || self.share.read().includes(&id.to_string())
    }

    /// Whether this replica will own the cluster once the replicas that are joining or leaving have
    /// done so.
    pub fn expects(&self, id: &ClusterId) -> bool {
        self.next_share.read().includes(&id.to_string())
    }

    pub fn role(&self, id: &ClusterId) -> Role {
        self.in_role(id, |role| role)
    }

    /// The role cannot change while `act` runs.
    pub fn in_role<T>(&self, id: &ClusterId, act: impl FnOnce(Role) -> T) -> T {
        let key = id.to_string();
        let share = self.share.read();
        let next_share = self.next_share.read();
        act(if self.is_alone() || share.includes(&key) {
            Role::Owner
        } else if next_share.includes(&key) || next_share.asked_about.contains(id) {
            Role::Standby
        } else {
            Role::None
        })
    }

    /// Tells the other replicas that this one is about to stop, and waits until they have connected
    /// to its clusters.
    pub async fn hand_over(&self) {
        self.leaving.cancel();
        let give_up = Instant::now() + LEAVE_LIMIT;
        let mut steps = self.deadline.subscribe();
        while self.may_write() && !self.may_leave() {
            if Instant::now() >= give_up {
                tracing::warn!("stopping before the other replicas have connected to all clusters");
                return;
            }
            let Some(deadline) = *self.deadline.borrow() else {
                return;
            };
            // The loop checks again, whether or not the wait timed out.
            let _ = timeout_at(give_up.min(deadline), steps.changed()).await;
        }
    }

    fn may_leave(&self) -> bool {
        let own_name = self.next_share.read().lease_name.clone();
        let peers = self.peers.read();
        handover::may_leave(&own_name, peers.iter().map(|peer| &peer.handover_state))
    }

    pub fn leads(&self) -> bool {
        self.is_alone() || self.share.read().includes(LEADER)
    }

    /// Whether this replica has ever been able to take a share.
    pub fn has_joined(&self) -> bool {
        self.joined.is_cancelled()
    }

    pub async fn until_joined(&self) {
        self.joined.cancelled().await;
    }

    /// The live replica, other than this one, that owns a cluster.
    pub fn owner(&self, id: &ClusterId) -> Option<Contact> {
        let key = id.to_string();
        let peers = self.peers.read();
        let owner = peers
            .iter()
            .find(|peer| covers(&peer.lease_name, &peer.member_list, &key))?;
        Some(owner.contact.clone())
    }

    /// Whether the cluster's owner says that it is connected to the cluster.
    pub fn is_connected_elsewhere(&self, id: &ClusterId) -> bool {
        let key = id.to_string();
        self.peers.read().iter().any(|peer| {
            let is_covered_by = |member_list: &Members| covers(&peer.lease_name, member_list, &key);
            is_covered_by(&peer.member_list) && is_covered_by(&peer.handover_state.connected_for)
        })
    }

    pub(crate) fn asked_about(&self) -> Vec<ClusterId> {
        self.next_share.read().asked_about.clone()
    }

    /// A replica that says that it reaches the cluster, and is not about to stop.
    pub(crate) fn replica_that_reaches(&self, id: &ClusterId) -> Option<String> {
        let peers = self.peers.read();
        let found = peers.iter().find(|peer| {
            !peer.handover_state.leaving && peer.handover_state.reach.reaches.contains(id)
        });
        Some(found?.contact.replica.clone())
    }

    pub(super) fn reach(&self) -> Reach {
        self.reach.lock().clone()
    }

    /// The next renewal of the Lease publishes it.
    pub(crate) fn set_reach(&self, reach: Reach) {
        *self.reach.lock() = reach;
    }

    pub(crate) fn set_withdrawn(&self, is_withdrawn: bool) {
        self.withdrawn.send_replace(is_withdrawn);
    }

    /// Whether this replica has left its clusters to others that are still there.
    pub fn is_withdrawn(&self) -> bool {
        *self.withdrawn.borrow() && self.has_successor()
    }

    /// When the share last changed. No other replica has watched one of its clusters since.
    pub fn last_change(&self) -> Timestamp {
        self.last_change.lock().unwrap_or_else(clock::now)
    }

    /// The live replicas other than this one.
    pub fn peers(&self) -> Vec<Contact> {
        self.peers
            .read()
            .iter()
            .map(|peer| peer.contact.clone())
            .collect()
    }

    /// Returns whether the share has changed.
    pub(super) fn replace_share(&self, new: Share) -> bool {
        let changed = replace(&self.share, new);
        if changed {
            *self.last_change.lock() = Some(clock::now());
        }
        changed
    }

    /// Returns whether the next share has changed.
    pub(super) fn replace_next_share(&self, new: NextShare) -> bool {
        replace(&self.next_share, new)
    }

    /// Returns whether the peers have changed.
    pub(super) fn replace_peers(&self, new: Vec<Peer>) -> bool {
        replace(&self.peers, new)
    }

    pub(super) fn set_deadline(&self, deadline: Option<Instant>) {
        self.deadline.send_replace(deadline);
        if deadline.is_some() {
            self.joined.cancel();
        }
    }
}

fn replace<T: PartialEq>(slot: &RwLock<T>, new: T) -> bool {
    let mut current = slot.write();
    let changed = *current != new;
    *current = new;
    changed
}
