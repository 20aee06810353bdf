//! A set's counts, failures and conditions, from the progress of its clusters.

use std::collections::BTreeMap;

use clusterhub_api::{DeliveryCounts, DeliveryFailure, HeldChange};
use clusterhub_core::{
    kubernetes::conditions::{Condition, ConditionStatus, HEALTHY, Progress, kstatus},
    text::{NAMED_AT_MOST, count_of, some_of},
    workload_cluster::delivery::{DeliveryState, WorkloadHealth},
};

use super::{
    progress::{Advance, ClusterProgress, Presence},
    waves::Hold,
    withdrawal::Leavers,
};
use crate::manifest_set::{
    CONFIRMATION_REQUIRED, ManifestSet, ROLLOUT_HALTED, WAVE_UNPROVEN, WITHDRAWING,
};

/// A wave for which later clusters wait.
pub struct Awaited<'a> {
    /// Counted from 1.
    pub wave: i64,
    pub hold: &'a Hold,
}

pub fn counts(clusters: &[ClusterProgress]) -> DeliveryCounts {
    let mut counts = DeliveryCounts::default();
    for cluster in clusters {
        counts.selected += 1;
        match cluster.advance {
            Advance::Behind | Advance::BehindAndUnwell | Advance::Admitted => {
                counts.waiting += 1;
                counts.offline += i64::from(cluster.presence == Presence::Excused);
            }
            Advance::Applying => counts.waiting += 1,
            Advance::Applied => {
                counts.applied += 1;
                counts.unhealthy += i64::from(cluster.health() == Some(WorkloadHealth::Unhealthy));
            }
            Advance::Healthy => {
                counts.applied += 1;
                counts.healthy += 1;
            }
            Advance::Failed | Advance::LacksValue => counts.failed += 1,
        }
    }
    counts
}

fn failed<'a>(clusters: &'a [ClusterProgress]) -> impl Iterator<Item = &'a ClusterProgress<'a>> {
    clusters
        .iter()
        .filter(|cluster| matches!(cluster.advance, Advance::Failed | Advance::LacksValue))
}

pub fn failures(clusters: &[ClusterProgress]) -> Vec<DeliveryFailure> {
    let failure = |cluster: &ClusterProgress| {
        let message = cluster.reported.as_ref()?.message.clone();
        Some(DeliveryFailure {
            cluster: cluster.name.into(),
            message,
        })
    };
    failed(clusters)
        .filter_map(failure)
        .take(NAMED_AT_MOST)
        .collect()
}

/// The changes that wait in the clusters, once for each confirmation.
pub fn held_changes(clusters: &[ClusterProgress]) -> Vec<HeldChange> {
    let mut groups: BTreeMap<&str, (&str, Vec<&str>)> = BTreeMap::new();
    for cluster in clusters {
        if let Some(held) = &cluster.held {
            let group = groups.entry(&held.confirmation);
            let (_, names) = group.or_insert((&held.effect, Vec::new()));
            names.push(cluster.name);
        }
    }
    let describe = |(confirmation, (effect, mut names)): (&str, (&str, Vec<&str>))| {
        names.sort_unstable();
        HeldChange {
            confirmation: confirmation.into(),
            effect: format!(
                "{effect} in {} ({})",
                count_of(names.len(), "cluster"),
                some_of(&names)
            ),
        }
    };
    groups
        .into_iter()
        .take(NAMED_AT_MOST)
        .map(describe)
        .collect()
}

/// All of these as one change.
pub fn combined(held: &[HeldChange]) -> Option<HeldChange> {
    let confirmations = Vec::from_iter(held.iter().map(|held| held.confirmation.as_str()));
    let effects = Vec::from_iter(held.iter().map(|held| held.effect.as_str()));
    (!held.is_empty()).then(|| HeldChange {
        confirmation: confirmations.join(","),
        effect: effects.join(", and "),
    })
}

pub fn conditions(
    set: &ManifestSet,
    clusters: &[ClusterProgress],
    awaited: Option<Awaited>,
    held: &[HeldChange],
    leavers: &Leavers,
) -> Vec<Condition> {
    let mut conditions = readiness(set, clusters, awaited, held, leavers);
    let is_conflict = |cluster: &&ClusterProgress| {
        cluster
            .reported
            .as_ref()
            .is_some_and(|delivery| delivery.state == DeliveryState::Conflict)
    };
    if let Some(cluster) = failed(clusters).find(is_conflict) {
        conditions.push(Condition::holds(
            "Conflict",
            "Conflict",
            &cluster.describe(),
        ));
    }
    conditions
}

fn readiness(
    set: &ManifestSet,
    clusters: &[ClusterProgress],
    awaited: Option<Awaited>,
    held: &[HeldChange],
    leavers: &Leavers,
) -> Vec<Condition> {
    let paced = set.spec.rollout.is_some();
    let reconciling = |reason: &str, message: &str| kstatus(Progress::Reconciling, reason, message);
    if set.spec.suspend {
        return kstatus(Progress::Resting, "Suspended", "paused on request");
    }
    if let Some(held) = combined(held) {
        let message = format!(
            "the change would {}; undo it, or run `clusterhub rollout confirm {} -n {}`",
            held.effect, set.metadata.name, set.metadata.namespace
        );
        return kstatus(Progress::Failed, CONFIRMATION_REQUIRED, &message);
    }
    if paced
        && let Some(first) = clusters
            .iter()
            .find(|cluster| cluster.advance == Advance::Failed)
    {
        return kstatus(Progress::Failed, ROLLOUT_HALTED, &first.describe());
    }
    if let Some(Awaited {
        wave,
        hold: Hold::Unproven { members },
    }) = awaited
    {
        let cause = match members {
            0 => "selects no cluster; label one, or remove the wave",
            _ => "has no cluster that can take the revision now; wait for one, or remove the wave",
        };
        return reconciling(WAVE_UNPROVEN, &format!("wave {wave} {cause}"));
    }
    if let Some(first) = failed(clusters).next() {
        return reconciling("ApplyFailed", &first.describe());
    }
    if let Some(Awaited {
        wave,
        hold: Hold::Soaking { until },
    }) = awaited
    {
        return reconciling(
            "Soaking",
            &format!("wave {wave} is healthy, and soaks until {until:.0}"),
        );
    }

    let is_done = |cluster: &ClusterProgress| {
        cluster.advance == Advance::Healthy || (cluster.advance == Advance::Applied && !paced)
    };
    let mut unfinished: Vec<&ClusterProgress> = clusters
        .iter()
        .filter(|cluster| !is_done(cluster))
        .collect();
    if unfinished.is_empty() && leavers.count() > 0 {
        let message = format!("waiting to remove the objects from {}", leavers.names());
        return reconciling(WITHDRAWING, &message);
    }
    if unfinished.is_empty() {
        return kstatus(Progress::Current, "Applied", "");
    }
    // The clusters that the others wait for come first.
    unfinished.sort_by_key(|cluster| cluster.is_behind());
    let names: Vec<&str> = unfinished.iter().map(|cluster| cluster.name).collect();
    let mut message = format!("waiting for {}", some_of(&names));
    if let Some(busy) = unfinished
        .iter()
        .find(|cluster| matches!(cluster.advance, Advance::Applying | Advance::Applied))
    {
        message += &format!("; {}", busy.describe());
    }
    reconciling("Progressing", &message)
}

/// Of the workloads, at whichever revision each cluster has.
pub fn health(clusters: &[ClusterProgress]) -> Condition {
    for (health, reason) in [
        (WorkloadHealth::Unhealthy, "WorkloadFailed"),
        (WorkloadHealth::Progressing, "Progressing"),
    ] {
        if let Some(first) = clusters
            .iter()
            .find(|cluster| cluster.health() == Some(health))
        {
            return Condition::fails(HEALTHY, reason, &first.describe());
        }
    }
    let is_unjudged = |cluster: &&ClusterProgress| match cluster.presence {
        Presence::Available => cluster.health().is_none(),
        Presence::Excused => cluster.holds_slot(),
        Presence::Lost => true,
    };
    let unjudged: Vec<&str> = clusters
        .iter()
        .filter(is_unjudged)
        .map(|cluster| cluster.name)
        .collect();
    let message = if !unjudged.is_empty() {
        format!("not known for {}", some_of(&unjudged))
    } else if clusters.iter().all(|cluster| cluster.health().is_none()) {
        "no cluster has the set".into()
    } else {
        return Condition::holds(HEALTHY, "Healthy", "");
    };
    Condition::new(HEALTHY, ConditionStatus::Unknown, "NotJudged", &message)
}
