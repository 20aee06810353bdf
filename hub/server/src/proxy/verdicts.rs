//! Tells a link what the circuit breakers know already, so that its first caller need not wait for
//! a check.
//!
//! If every cluster on a route is `Unreachable` for a network reason, the first caller is refused
//! at once. The link tries the route straight afterwards, which corrects a verdict that is out of
//! date. In the other direction, a lost link opens as soon as a status says that its cluster is back.

use cluster_tracker::{ClusterId, NetworkFailure, State};
use clusterhub_core::{
    fleet::{
        endpoints::Claimant,
        view::{ClusterView, StateReason},
    },
    workload_cluster::key_of,
};
use jiff::Timestamp;

use super::{Proxy, destinations::Destination};

/// The clusters are looked up for each refusal, which must stay cheap.
const MAX_CLUSTERS_FOLLOWED: usize = 8;

struct Unreachable {
    since: Timestamp,
    outage: NetworkFailure,
}

impl Proxy {
    pub(super) fn pass_on_verdicts(&self, destination: &Destination) {
        if destination.link.is_lost() {
            let claimants = destination
                .judged_clusters
                .iter()
                .take(MAX_CLUSTERS_FOLLOWED);
            let returns = claimants.filter_map(|claimant| self.stored_return(claimant.id()));
            if let Some(returned) = returns.max() {
                destination.link.assume_back(returned);
            }
            return;
        }
        let losses = destination
            .judged_clusters
            .iter()
            .map(|claimant| match claimant {
                Claimant::Registration(id) => self.loss(id),
                Claimant::ControlPlane(_) => None,
            });
        let all_lost: Option<Vec<Unreachable>> = losses.collect();
        if let Some(first) = all_lost.into_iter().flatten().min_by_key(|loss| loss.since) {
            destination.link.assume_lost(first.since, first.outage);
        }
    }

    /// None unless the network has lost the cluster. Callers can use one that merely is not ready,
    /// or that rejects the hub's credentials.
    fn loss(&self, id: &ClusterId) -> Option<Unreachable> {
        let health = self
            .fleet
            .directory
            .tracked(id)
            .map(|cluster| cluster.health());
        let (state, reason, since, message) = match health {
            Some(own) if own.state != State::Connecting => {
                (own.state, own.reason, own.since, own.message)
            }
            _ => {
                let stored = self.stored_view(id)?;
                let StateReason::Known(reason) = stored.reason else {
                    return None;
                };
                (stored.state, reason, stored.since, stored.message)
            }
        };
        (state == State::Unreachable && reason.is_network()).then(|| Unreachable {
            since,
            outage: NetworkFailure::new(reason, &message),
        })
    }

    fn stored_return(&self, id: &ClusterId) -> Option<Timestamp> {
        let stored = self
            .management
            .as_ref()?
            .workload_clusters
            .get(&key_of(id))?;
        Some(stored.ended_outage()?.end)
    }

    /// What the replica that tracks the cluster last wrote.
    fn stored_view(&self, id: &ClusterId) -> Option<ClusterView> {
        let management = self.management.as_ref()?;
        let stored = management.workload_clusters.get(&key_of(id))?;
        let is_relevant = stored.state() == Some(State::Unreachable)
            && !management.is_foreign(stored.status.hub.as_deref());
        is_relevant.then(|| ClusterView::of_stored(&stored))
    }
}
