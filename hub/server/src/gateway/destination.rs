//! Finds the replica that serves a request's cluster, also through a handover.

use std::time::Duration;

use cluster_tracker::{Cluster, ClusterId, State};
use clusterhub_core::{replicas::Contact, workload_cluster::key_of};
use tokio::time::timeout;

use super::state::GatewayState;
use crate::problem::Problem;

/// How long a request waits for a cluster that a replica is starting to serve.
const HANDOVER_WAIT: Duration = Duration::from_secs(3);
/// The same for a joined cluster that was working. Its agent may wait seven seconds before it dials.
const AGENT_WAIT: Duration = Duration::from_secs(15);

pub enum Destination {
    Here(Cluster),
    Owner(Contact),
}

/// How a destination failed a read.
pub enum Refusal {
    /// It answered 503.
    Answered,
    NoAnswer,
}

pub struct Finder<'a> {
    pub state: &'a GatewayState,
    pub id: &'a ClusterId,
    /// Another replica has passed the request on, so this one must not.
    pub is_forwarded: bool,
}

impl Finder<'_> {
    /// Waits through a handover, and for a cluster's first verdict.
    pub async fn destination(&self) -> Result<Destination, Problem> {
        let id = self.id;
        let changes = &self.state.fleet.changes;
        let waiting = changes.wait_for(id, || self.find_destination());
        if let Ok(found) = timeout(self.handover_wait(), waiting).await {
            return found;
        }
        let connecting = self.state.fleet.directory.tracked(id);
        let found = connecting.map(|cluster| Ok(Destination::Here(cluster)));
        found
            .or_else(|| self.find_destination())
            .unwrap_or_else(|| {
                let message = format!("no replica serves {id} at the moment");
                Err(Problem::unavailable(message))
            })
    }

    fn handover_wait(&self) -> Duration {
        let declared = self
            .state
            .management
            .workload_clusters
            .get(&key_of(self.id));
        let awaits_agent = declared.is_some_and(|declared| {
            declared.spec.agent.is_some() && declared.state().is_some_and(State::is_available)
        });
        if awaits_agent {
            AGENT_WAIT
        } else {
            HANDOVER_WAIT
        }
    }

    /// None if the request should wait. An unknown cluster gives no 404, since a client would take
    /// that to be about its object.
    fn find_destination(&self) -> Option<Result<Destination, Problem>> {
        let GatewayState {
            fleet,
            management,
            ownership,
            ..
        } = self.state;
        let id = self.id;
        if let Some(cluster) = fleet.directory.tracked(id) {
            let refusal = cluster.client().err();
            let is_connecting = refusal.is_some_and(|refusal| refusal.state == State::Connecting);
            return (!is_connecting).then_some(Ok(Destination::Here(cluster)));
        }
        if management.blocker().is_none() && management.workload_clusters.get(&key_of(id)).is_none()
        {
            return Some(Err(Problem::unavailable(format!(
                "there is no cluster {id}"
            ))));
        }
        let owner = ownership.owner(id)?;
        let may_forward =
            !self.is_forwarded && !ownership.owns(id) && !owner.gateway_url.is_empty();
        may_forward.then_some(Ok(Destination::Owner(owner)))
    }

    /// The cluster's next owner, if a handover is why `former` has failed a read.
    pub async fn successor(&self, former: &Destination, refusal: Refusal) -> Option<Destination> {
        let fleet = &self.state.fleet;
        let patience = match (former, refusal) {
            (Destination::Here(_), _) if fleet.directory.tracked(self.id).is_some() => {
                return None;
            }
            // The owner has waited for a handover itself, and the callers of a dead cluster must not.
            (Destination::Owner(_), Refusal::Answered) => Duration::ZERO,
            _ => self.handover_wait(),
        };
        let successor = || match (self.find_destination()?, former) {
            (Ok(Destination::Owner(new)), Destination::Owner(old))
                if new.replica == old.replica =>
            {
                None
            }
            (found, _) => Some(found),
        };
        let waiting = fleet.changes.wait_for(self.id, successor);
        timeout(patience, waiting).await.ok()?.ok()
    }
}
