//! Each selected cluster's progress with a set's current revision.

use std::collections::{BTreeMap, BTreeSet};

use cluster_tracker::State;
use clusterhub_api::HeldChange;
use clusterhub_core::{
    identity::{
        confirmation::{Confirmations, is_about},
        set::Stamp,
    },
    kubernetes::Labels,
    workload_cluster::{
        WorkloadCluster,
        delivery::{Delivery, DeliveryState, WorkloadHealth},
    },
};

use crate::manifest_set::{ManifestSet, admission_annotation};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Advance {
    Behind,
    /// On an older revision, which has failed or is unhealthy there.
    BehindAndUnwell,
    /// The cluster may take the revision, and has not begun.
    Admitted,
    /// The cluster cannot begin, because a variable has no value.
    LacksValue,
    Applying,
    /// Applied, and not known to be healthy.
    Applied,
    Healthy,
    Failed,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Available,
    /// Suspended, or offline as expected.
    Excused,
    Lost,
}

impl Presence {
    fn of(cluster: &WorkloadCluster) -> Self {
        let is_excused = cluster.state() == Some(State::Suspended)
            || cluster.status.expected_offline == Some(true);
        match (cluster.is_available(), is_excused) {
            (true, _) => Self::Available,
            (false, true) => Self::Excused,
            (false, false) => Self::Lost,
        }
    }
}

/// The sets whose progress a change to this cluster affects. None if that may be all.
pub fn changed_sets<'a>(
    old: &'a WorkloadCluster,
    new: &'a WorkloadCluster,
) -> Option<BTreeSet<&'a str>> {
    if old.metadata != new.metadata || Presence::of(old) != Presence::of(new) {
        return None;
    }
    let [old, new] = [old, new].map(|cluster| {
        let deliveries = cluster.status.manifest_sets.iter();
        BTreeMap::from_iter(deliveries.map(|delivery| (delivery.name.as_str(), delivery)))
    });
    let names = old.keys().chain(new.keys()).copied();
    Some(
        names
            .filter(|name| old.get(name) != new.get(name))
            .collect(),
    )
}

pub struct ClusterProgress<'a> {
    /// The index among the clusters of the namespace.
    pub position: usize,
    pub name: &'a str,
    pub labels: &'a Labels,
    pub advance: Advance,
    pub presence: Presence,
    pub reported: Option<Delivery>,
    /// The change there that needs a confirmation which the set does not have.
    pub held: Option<HeldChange>,
}

impl<'a> ClusterProgress<'a> {
    pub fn new(
        position: usize,
        cluster: &'a WorkloadCluster,
        set: &ManifestSet,
        revision: &str,
    ) -> Self {
        let reported = cluster.delivery(&set.metadata.name);
        let admission = cluster
            .metadata
            .annotation(&admission_annotation(&set.metadata.name));
        let advance = match &reported {
            Some(delivery) if delivery.revision == revision => {
                advance_with(delivery, set.spec.rollout.is_some())
            }
            _ if admission == Some(revision) => Advance::Admitted,
            Some(older) if older.state != DeliveryState::Applied => Advance::BehindAndUnwell,
            _ => Advance::Behind,
        };
        let held = reported.as_ref().and_then(|reported| reported.held.clone());
        let held = held.filter(|HeldChange { confirmation, .. }| {
            // A cluster that is offline still reports what it held of an earlier revision.
            Stamp::of(&set.metadata).is_some_and(|stamp| is_about(confirmation, &stamp))
                && !Confirmations::of(&set.metadata).has(confirmation)
        });
        Self {
            held,
            position,
            name: &cluster.metadata.name,
            labels: &cluster.metadata.labels,
            advance,
            presence: Presence::of(cluster),
            reported,
        }
    }

    pub fn is_behind(&self) -> bool {
        matches!(self.advance, Advance::Behind | Advance::BehindAndUnwell)
    }

    /// Whether the cluster counts against `maxUnavailable`.
    pub fn holds_slot(&self) -> bool {
        match self.advance {
            Advance::Behind | Advance::BehindAndUnwell | Advance::LacksValue => false,
            Advance::Admitted => self.presence != Presence::Excused,
            Advance::Applying | Advance::Applied | Advance::Failed => true,
            // The update may be why the cluster became unreachable.
            Advance::Healthy => self.presence == Presence::Lost,
        }
    }

    /// A cluster that is unreachable before its admission says nothing about the revision.
    pub fn holds_wave(&self) -> bool {
        self.holds_slot() || (self.is_behind() && self.presence == Presence::Available)
    }

    /// The health of whichever revision the cluster has.
    pub fn health(&self) -> Option<WorkloadHealth> {
        self.reported.as_ref()?.health
    }

    /// The cluster's name, and what it reports.
    pub fn describe(&self) -> String {
        let message = self
            .reported
            .as_ref()
            .map_or("", |delivery| &delivery.message);
        format!("{}: {message}", self.name)
    }
}

fn advance_with(delivery: &Delivery, paced: bool) -> Advance {
    match (&delivery.state, delivery.health) {
        _ if delivery.lacks_value => Advance::LacksValue,
        (DeliveryState::Applied, Some(WorkloadHealth::Healthy)) => Advance::Healthy,
        // The first release reported no health, and judged it only under a rollout.
        (DeliveryState::Applied, None) if paced => Advance::Healthy,
        (DeliveryState::Applied | DeliveryState::Progressing, _) => Advance::Applied,
        (DeliveryState::Failed | DeliveryState::Conflict, _) => Advance::Failed,
        _ => Advance::Applying,
    }
}
