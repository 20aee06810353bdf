//! Lets a replica connect to clusters before it takes them over. No I/O.
//!
//! Each replica publishes a [`HandoverState`] in its Lease, as the annotations
//! `clusterhub.dev/leaving` and `clusterhub.dev/connected-for`. These decide only when a replica
//! joins or leaves, and never who may write. So a late or wrong one costs at most a time in which a
//! cluster is not watched.
//!
//! Each replica works out which clusters it will own once those that are leaving have gone, and
//! registers the ones that it lacks on standby. The tracker then connects and runs the reconcilers
//! that only read, and the rest of the hub does not see the cluster. A new replica creates its
//! Lease when its standby clusters have their Nodes. A stopping replica deletes its Lease when no
//! other's `connected-for` names it. Taking a cluster over then needs no request at all.

use std::{collections::BTreeSet, time::Duration};

use super::protocol::{HandoverState, LeaseState, Members};

/// How long a new replica connects to its share before it joins all the same.
pub const JOIN_LIMIT: Duration = Duration::from_mins(1);
/// How long a stopping replica waits for the others to connect to its share.
pub const LEAVE_LIMIT: Duration = Duration::from_secs(20);

impl HandoverState {
    /// Stops reporting the clusters that this replica does not win among `expected`, and adds none.
    pub fn narrow_to(&mut self, expected: &Members) {
        if self.is_watching() {
            // Adding a member can only take clusters away from this replica, so it is connected to
            // all that it wins among the union.
            let both: BTreeSet<String> =
                self.connected_for.iter().chain(expected).cloned().collect();
            self.connected_for = both.into_iter().collect();
        }
    }

    fn is_watching(&self) -> bool {
        !self.connected_for.is_empty()
    }

    /// Whether this replica has connected to the clusters that it will get from `leaver`.
    fn is_ready_without(&self, leaver: &str) -> bool {
        self.is_watching() && self.connected_for.iter().all(|member| member != leaver)
    }
}

/// The replicas that there will be once those that are leaving have gone. This one counts even if
/// it is leaving too, since the others may go first.
pub fn expected<'a>(own_name: &str, peers: impl Iterator<Item = &'a LeaseState>) -> Members {
    let staying = peers.filter(|peer| !peer.handover_state.leaving);
    let mut members: Members = staying.map(|peer| peer.name.clone()).collect();
    members.push(own_name.into());
    members.sort();
    members
}

/// Whether a replica that joined now would take clusters from one that is watching them.
pub fn would_interrupt<'a>(mut live_peers: impl Iterator<Item = &'a LeaseState>) -> bool {
    live_peers.any(|peer| peer.handover_state.is_watching())
}

/// Whether this replica can stop without leaving a cluster unwatched.
pub fn may_leave<'a>(
    own_name: &str,
    live_peers: impl Iterator<Item = &'a HandoverState> + Clone,
) -> bool {
    let nobody_stays = live_peers.clone().all(|peer| peer.leaving);
    let mut peers = live_peers;
    nobody_stays || peers.all(|peer| peer.is_ready_without(own_name))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::subsequence};

    use super::*;
    use crate::replicas::protocol::covers;

    fn connected_for(members: &[&str]) -> HandoverState {
        HandoverState {
            connected_for: members.iter().map(|member| (*member).into()).collect(),
            ..HandoverState::default()
        }
    }

    #[test]
    fn a_replica_leaves_once_every_other_has_connected_to_its_part() {
        let may_a_leave = |peers: &[HandoverState]| may_leave("a", peers.iter());
        let ready = connected_for(&["b", "c"]);
        assert!(may_a_leave(&[ready.clone(), ready.clone()]));
        assert!(!may_a_leave(&[
            ready.clone(),
            connected_for(&["a", "b", "c"])
        ]));
        assert!(!may_a_leave(&[ready, HandoverState::default()]));
    }

    #[test]
    fn a_replica_does_not_wait_when_all_are_leaving() {
        let leaving = HandoverState {
            leaving: true,
            ..connected_for(&["a", "b"])
        };
        assert!(may_leave("a", [leaving].iter()));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_narrowed_handover_state_covers_exactly_what_both_lists_do(
            old in subsequence(vec!["b", "c", "d", "e"], 0..=4),
            new in subsequence(vec!["b", "c", "d", "e"], 0..=4),
            key in "[a-z]{3}",
        ) {
            let with_own = |others: &[&str]| connected_for(&[&["a"], others].concat());
            let covered = |handover_state: &HandoverState| covers("a", &handover_state.connected_for, &key);
            let mut narrowed = with_own(&old);
            narrowed.narrow_to(&with_own(&new).connected_for);
            prop_assert_eq!(covered(&narrowed), covered(&with_own(&old)) && covered(&with_own(&new)));
        }
    }
}
