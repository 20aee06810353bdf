//! Decides from Leases alone which replica owns which cluster. The time and the server's answers
//! are passed in, and nothing here waits.
//!
//! Each replica has one Lease, in which it publishes a member list: the replicas that it believes
//! to be alive. A member list covers the keys that its author wins among those members by
//! rendezvous hashing. A replica works on a key only if its own member list covers it, and a read
//! of all Leases made after that list was stored shows no other list that does. It stops working on
//! a key before it publishes a list that covers less. So of two replicas that want one key, at
//! least one sees the other and waits.
//!
//! A dead replica's share ends when another replica deletes its Lease. That happens only once the
//! Lease has not been renewed for a whole lease duration by the deleter's clock. The dead replica
//! stopped writing earlier, at the renew deadline by its own clock.
//!
//! No leader-election library is used, because those choose one holder of one Lease and cannot
//! share out keys.

use std::{collections::BTreeMap, time::Duration};

use cluster_tracker::ClusterId;
use tokio::time::Instant;

use crate::config::LeaseTimings;

/// The replicas that one replica believes to be alive, as the sorted names of their Leases.
pub type Members = Vec<String>;

#[derive(Clone, Debug, PartialEq)]
pub struct LeaseState {
    pub name: String,
    pub version: String,
    pub member_list: Members,
    pub duration: Duration,
    pub handover_state: HandoverState,
}

/// What a replica tells the others for the sake of handovers. This protocol only passes it on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HandoverState {
    /// The replica is about to stop.
    pub leaving: bool,
    /// The replica is connected to every cluster that it wins among these members. The list is
    /// empty until that is first true.
    pub connected_for: Members,
    pub reach: Reach,
}

/// How many clusters a replica may ask the others to try.
pub const MAX_WITNESSES: usize = 3;

/// How replicas find out whether one of them has lost its way to the clusters.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reach {
    /// Some of the replica's own clusters, if none of them answers it. The others then try these.
    pub cannot_reach: Vec<ClusterId>,
    /// Those that other replicas cannot reach, and this one can.
    pub reaches: Vec<ClusterId>,
}

/// FNV-1a with a final mix. Replicas of different releases must agree on it, so it can never
/// change.
fn score(member: &str, key: &str) -> u64 {
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    for byte in member.bytes().chain([0]).chain(key.bytes()) {
        hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    }
    // MurmurHash3's finalizer, without which names that differ only at the end score alike.
    hash = (hash ^ (hash >> 33)).wrapping_mul(0xff51_afd7_ed55_8ccd);
    hash = (hash ^ (hash >> 33)).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
    hash ^ (hash >> 33)
}

pub fn covers(author: &str, member_list: &Members, key: &str) -> bool {
    member_list
        .iter()
        .max_by_key(|member| score(member, key))
        .is_some_and(|winner| winner == author)
}

/// The keys that a replica may work on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Share {
    me: String,
    /// Every member list that this replica's Lease may hold, now or once a request in flight is
    /// applied.
    mine: Vec<Members>,
    others: Vec<(String, Members)>,
}

impl Share {
    pub fn includes(&self, key: &str) -> bool {
        !self.mine.is_empty()
            && self
                .mine
                .iter()
                .all(|member_list| covers(&self.me, member_list, key))
            && !self
                .others
                .iter()
                .any(|(author, member_list)| covers(author, member_list, key))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Create,
    /// Renews this replica's Lease, on condition that it is at this version.
    Renew {
        version: String,
        member_list: Members,
    },
    /// A consistent read of all Leases.
    List,
    /// Deletes another replica's Lease, on condition that it is at this version.
    Evict {
        name: String,
        version: String,
    },
    Wait(Instant),
}

pub struct Member {
    timings: LeaseTimings,
    /// Work on keys outside this share must stop before the next step is taken.
    pub share: Share,
    /// No write may be sent after this time.
    pub deadline: Option<Instant>,
    /// The version and the member list of this replica's Lease.
    held: Option<(String, Members)>,
    wanted: Members,
    /// Member lists that were sent against the held version, and may still be applied.
    unsettled: Vec<Members>,
    must_list: bool,
    has_listed: bool,
    renew_at: Instant,
    peers: BTreeMap<String, Observed>,
}

/// Another replica's Lease.
struct Observed {
    lease: LeaseState,
    /// By this replica's clock.
    unchanged_since: Instant,
}

impl Member {
    pub fn new(name: &str, timings: LeaseTimings, now: Instant) -> Self {
        let share = Share {
            me: name.into(),
            ..Share::default()
        };

        Self {
            timings,
            share,
            deadline: None,
            held: None,
            wanted: Members::new(),
            unsettled: Vec::new(),
            must_list: true,
            has_listed: false,
            renew_at: now,
            peers: BTreeMap::new(),
        }
    }

    pub fn next(&mut self, now: Instant) -> Step {
        if self.must_list {
            return Step::List;
        }
        let Some((version, member_list)) = &self.held else {
            return Step::Create;
        };
        if now >= self.renew_at || *member_list != self.wanted {
            if !self.unsettled.contains(&self.wanted) {
                self.unsettled.push(self.wanted.clone());
            }
            return Step::Renew {
                version: version.clone(),
                member_list: self.wanted.clone(),
            };
        }
        let expiry =
            |peer: &Observed| peer.unchanged_since + peer.lease.duration.max(self.timings.lease);
        match self.peers.values().min_by_key(|peer| expiry(peer)) {
            Some(peer) if now >= expiry(peer) => Step::Evict {
                name: peer.lease.name.clone(),
                version: peer.lease.version.clone(),
            },
            Some(peer) => Step::Wait(expiry(peer).min(self.renew_at)),
            None => Step::Wait(self.renew_at),
        }
    }

    /// Notes what a watch shows. A watch may lag, so this only moves timers and prompts a list.
    pub fn observe(&mut self, leases: &[LeaseState], now: Instant) {
        let others = leases.iter().filter(|lease| lease.name != self.share.me);
        let watched_claims = others
            .clone()
            .map(|lease| (&lease.name, &lease.member_list));
        let listed_claims = self
            .share
            .others
            .iter()
            .map(|(name, member_list)| (name, member_list));
        if !watched_claims.eq(listed_claims) {
            self.must_list = true;
        }
        let mut peers = BTreeMap::new();
        for lease in others {
            let unchanged_since = match self.peers.get(&lease.name) {
                Some(old) if old.lease.version == lease.version => old.unchanged_since,
                _ => now,
            };
            peers.insert(
                lease.name.clone(),
                Observed {
                    lease: lease.clone(),
                    unchanged_since,
                },
            );
        }
        self.peers = peers;
    }

    /// Notes the answer to [`Step::List`], which is sorted by name.
    pub fn listed(&mut self, leases: &[LeaseState], now: Instant) {
        self.observe(leases, now);
        let own = leases.iter().find(|lease| lease.name == self.share.me);
        let held = own.map(|own| (own.version.clone(), own.member_list.clone()));
        if held != self.held {
            self.unsettled.clear();
        }
        self.wanted = leases.iter().map(|lease| lease.name.clone()).collect();
        self.share.mine.clear();
        if let Some(own) = own {
            self.share
                .mine
                .extend([own.member_list.clone(), self.wanted.clone()]);
            self.share.mine.extend_from_slice(&self.unsettled);
        }
        self.share.mine.dedup();
        self.share.others = self
            .peers
            .values()
            .map(|peer| (peer.lease.name.clone(), peer.lease.member_list.clone()))
            .collect();
        self.held = held;
        self.must_list = false;
        self.has_listed = true;
    }

    /// Notes that a [`Step::Renew`] which was sent at `sent` has succeeded.
    pub fn renewed(&mut self, version: String, member_list: Members, sent: Instant, now: Instant) {
        if self.deadline.is_none_or(|deadline| deadline <= now) {
            // If the API server was down, the other replicas could not renew either. So their time
            // starts again.
            for peer in self.peers.values_mut() {
                peer.unchanged_since = now;
            }
        }
        if self.share.mine != [member_list.clone()] {
            // The share may grow, but only after a read made after this member list was stored.
            self.must_list = true;
        }
        self.held = Some((version, member_list));
        self.deadline = Some(sent + self.timings.renew_deadline);
        self.unsettled.clear();
        self.renew_at = sent + self.timings.retry;
    }

    /// Notes that a step has failed, or that its result is unknown.
    pub fn unsure(&mut self) {
        self.must_list = true;
    }

    /// Brings the next renewal forward, because the Lease's contents have changed.
    pub fn renew_by(&mut self, now: Instant) {
        self.renew_at = self.renew_at.min(now);
    }

    /// The other Leases; none until they have been listed.
    pub fn peers(&self) -> Option<impl Iterator<Item = &LeaseState>> {
        let leases = self.peers.values().map(|peer| &peer.lease);
        self.has_listed.then_some(leases)
    }

    /// The other Leases that are being renewed.
    pub fn live_peers(&self, now: Instant) -> impl Iterator<Item = &LeaseState> {
        self.peers
            .values()
            .filter(move |peer| now < peer.unchanged_since + self.timings.renew_deadline)
            .map(|peer| &peer.lease)
    }
}

#[cfg(test)]
mod tests;
