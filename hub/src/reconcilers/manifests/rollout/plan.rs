//! Decides a set's admissions, finalizer and status from what the clusters report. It is handed the
//! time, and does no I/O.

use std::time::Duration;

use clusterhub_api::{DeliveryCounts, DeliveryFailure, ManifestSetStatus, Rollout};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::{Selector, SelectorExt};

use crate::{
    config::durations,
    objects::{
        conditions::{self, Condition, Progress, kstatus},
        delivery::{Delivery, DeliveryState},
        finalizer,
        manifest_set::{ManifestSet, ROLLOUT_HALTED, admission_annotation},
        workload_cluster::WorkloadCluster,
    },
};

/// How many clusters a status names.
const NAMED_AT_MOST: usize = 5;
const DEFAULT_ORPHAN_AFTER: Duration = Duration::from_hours(1);

pub struct Situation<'a> {
    pub hub: &'a str,
    pub set: &'a ManifestSet,
    pub sources: Sources<'a>,
    /// All of the set's namespace, selected or not.
    pub clusters: &'a [&'a WorkloadCluster],
    pub now: Timestamp,
}

#[derive(Clone, Copy)]
pub enum Sources<'a> {
    Unread,
    Invalid(&'a str),
    Revision(&'a str),
}

#[derive(Debug, PartialEq)]
pub enum Plan {
    Wait,
    SetFinalizer(bool),
    /// Remove the finalizer, though these clusters still have the set's objects.
    GiveUpWaiting {
        clusters: String,
    },
    Update {
        /// Positions in [`Situation::clusters`] of those to admit to the revision in the status.
        admit: Vec<usize>,
        status: Box<ManifestSetStatus>,
        revisit: Option<Duration>,
    },
}

/// How far one cluster has come with the set's current revision.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Advance {
    Behind,
    /// On an older revision, which is not well there.
    BehindAndUnwell,
    Admitted,
    Progressing,
    Healthy,
    Failed,
}

struct Selected<'a> {
    /// In [`Situation::clusters`].
    position: usize,
    name: &'a str,
    advance: Advance,
    available: bool,
    reported: Option<Delivery>,
}

pub fn plan(situation: &Situation) -> Plan {
    let set = situation.set;
    if let Some(deleted_at) = set.metadata.deletion_timestamp {
        return plan_deletion(situation, deleted_at);
    }
    if finalizer::is_on(&set.metadata, situation.hub) != set.deletes() {
        return Plan::SetFinalizer(set.deletes());
    }
    let stalled = |reason: &str, problem: &str| Plan::Update {
        admit: Vec::new(),
        status: status(situation, kstatus(Progress::Failed, reason, problem)),
        revisit: None,
    };
    match (situation.sources, set.selector()) {
        (Sources::Unread, _) => Plan::Wait,
        (_, Err(problem)) => stalled("InvalidSelector", &problem),
        (Sources::Invalid(problem), _) => stalled("SourceInvalid", problem),
        (Sources::Revision(revision), Ok(selector)) => plan_rollout(situation, &selector, revision),
    }
}

fn plan_deletion(situation: &Situation, deleted_at: Timestamp) -> Plan {
    let set = situation.set;
    let may_have_objects = |cluster: &WorkloadCluster| match cluster.delivery(&set.metadata.name) {
        Some(delivery) => delivery.state != DeliveryState::Removed,
        None => set.selects(&cluster.metadata.labels) == Some(true),
    };
    let waiting = situation
        .clusters
        .iter()
        .filter(|cluster| may_have_objects(cluster));
    let waiting: Vec<&str> = waiting
        .map(|cluster| cluster.metadata.name.as_str())
        .collect();
    if waiting.is_empty() || !set.deletes() {
        return Plan::SetFinalizer(false);
    }
    let waited = situation
        .now
        .duration_since(deleted_at)
        .try_into()
        .unwrap_or_default();
    let time_left = orphan_after(set)
        .unwrap_or(DEFAULT_ORPHAN_AFTER)
        .saturating_sub(waited);
    if time_left.is_zero() {
        return Plan::GiveUpWaiting {
            clusters: some_of(&waiting),
        };
    }
    let message = format!("waiting to remove the objects from {}", some_of(&waiting));
    Plan::Update {
        admit: Vec::new(),
        status: status(
            situation,
            kstatus(Progress::Reconciling, "Deleting", &message),
        ),
        revisit: Some(time_left),
    }
}

fn orphan_after(set: &ManifestSet) -> Result<Duration, String> {
    match &set.spec.orphan_after {
        Some(text) => durations::from_field("spec.orphanAfter", text),
        None => Ok(DEFAULT_ORPHAN_AFTER),
    }
}

fn plan_rollout(situation: &Situation, selector: &Selector, revision: &str) -> Plan {
    let set = situation.set;
    let annotation = admission_annotation(&set.metadata.name);
    let mut selected = Vec::new();
    for (position, cluster) in situation.clusters.iter().enumerate() {
        if selector.matches(&cluster.metadata.labels) {
            let reported = cluster.delivery(&set.metadata.name);
            let admitted = cluster.metadata.annotation(&annotation) == Some(revision);
            selected.push(Selected {
                position,
                name: &cluster.metadata.name,
                advance: advance(reported.as_ref(), admitted, revision),
                available: cluster.is_available(),
                reported,
            });
        }
    }
    let admit = match &set.spec.rollout {
        Some(rollout) if !set.spec.suspend => admit(&selected, budget(rollout, selected.len())),
        _ => Vec::new(),
    };
    let mut status = status(situation, rollout_conditions(set, &selected));
    status.revision = Some(revision.into());
    status.clusters = Some(counts(&selected));
    status.failures = failures(&selected)
        .take(NAMED_AT_MOST)
        .map(|(cluster, delivery)| {
            build!(DeliveryFailure {
                cluster: cluster.into(),
                message: delivery.message.clone()
            })
        })
        .collect();
    Plan::Update {
        admit,
        status,
        revisit: None,
    }
}

fn advance(reported: Option<&Delivery>, admitted: bool, revision: &str) -> Advance {
    let of_this_revision = reported.filter(|delivery| delivery.revision == revision);
    match of_this_revision.map(|delivery| &delivery.state) {
        Some(DeliveryState::Applied) => Advance::Healthy,
        Some(DeliveryState::Progressing) => Advance::Progressing,
        Some(DeliveryState::Failed | DeliveryState::Conflict) => Advance::Failed,
        _ if admitted => Advance::Admitted,
        _ if reported.is_some_and(|older| older.state != DeliveryState::Applied) => {
            Advance::BehindAndUnwell
        }
        _ => Advance::Behind,
    }
}

/// How many clusters may be updated and not yet healthy.
fn budget(rollout: &Rollout, selected: usize) -> usize {
    match &rollout.max_unavailable {
        IntOrString::Int(count) => usize::try_from(*count).unwrap_or(1),
        IntOrString::String(share) => {
            let percent: usize = share.trim_end_matches('%').parse().unwrap_or(1);
            (percent * selected).div_ceil(100)
        }
    }
}

fn admit(selected: &[Selected], budget: usize) -> Vec<usize> {
    if selected
        .iter()
        .any(|cluster| cluster.advance == Advance::Failed)
    {
        return Vec::new();
    }
    let uses_budget = |cluster: &&Selected| match cluster.advance {
        Advance::Behind | Advance::BehindAndUnwell => false,
        // A cluster lost after its update keeps its slot, since the update may be the cause.
        Advance::Healthy => !cluster.available,
        Advance::Admitted | Advance::Progressing | Advance::Failed => true,
    };
    let room = budget.saturating_sub(selected.iter().filter(uses_budget).count());
    let reachable_at = |advance: Advance| {
        selected
            .iter()
            .filter(move |cluster| cluster.available && cluster.advance == advance)
    };
    // A fix goes first to where the fault is.
    let in_order = reachable_at(Advance::BehindAndUnwell).chain(reachable_at(Advance::Behind));
    in_order
        .take(room)
        .map(|cluster| cluster.position)
        .collect()
}

fn counts(selected: &[Selected]) -> DeliveryCounts {
    let mut counts = DeliveryCounts::default();
    for cluster in selected {
        counts.selected += 1;
        match cluster.advance {
            Advance::Behind | Advance::BehindAndUnwell | Advance::Admitted => counts.waiting += 1,
            Advance::Progressing => counts.applied += 1,
            Advance::Healthy => {
                counts.applied += 1;
                counts.healthy += 1;
            }
            Advance::Failed => counts.failed += 1,
        }
    }
    counts
}

/// The name and the report of each cluster on which the revision failed.
fn failures<'a>(selected: &'a [Selected]) -> impl Iterator<Item = (&'a str, &'a Delivery)> {
    let failed = selected
        .iter()
        .filter(|cluster| cluster.advance == Advance::Failed);
    failed.filter_map(|cluster| Some((cluster.name, cluster.reported.as_ref()?)))
}

fn rollout_conditions(set: &ManifestSet, selected: &[Selected]) -> Vec<Condition> {
    let describe =
        |(cluster, delivery): (&str, &Delivery)| format!("{cluster}: {}", delivery.message);
    let unfinished = selected
        .iter()
        .filter(|cluster| cluster.advance != Advance::Healthy);
    let unfinished: Vec<&str> = unfinished.map(|cluster| cluster.name).collect();
    let mut conditions = match failures(selected).next().map(describe) {
        _ if set.spec.suspend => kstatus(Progress::Resting, "Suspended", "paused on request"),
        Some(first) if set.spec.rollout.is_some() => {
            kstatus(Progress::Failed, ROLLOUT_HALTED, &first)
        }
        Some(first) => kstatus(Progress::Reconciling, "ApplyFailed", &first),
        None if unfinished.is_empty() => kstatus(Progress::Current, "Applied", ""),
        None => kstatus(
            Progress::Reconciling,
            "Progressing",
            &format!("waiting for {}", some_of(&unfinished)),
        ),
    };
    if let Some(conflict) =
        failures(selected).find(|(_, delivery)| delivery.state == DeliveryState::Conflict)
    {
        conditions.push(Condition::holds(
            "Conflict",
            "Conflict",
            &describe(conflict),
        ));
    }
    conditions
}

/// The stored status, with these conditions.
fn status(situation: &Situation, mut wanted: Vec<Condition>) -> Box<ManifestSetStatus> {
    let set = situation.set;
    wanted.extend(Condition::of_unusable_durations(
        orphan_after(set).err().as_slice(),
    ));
    let mut status = Box::new(set.status.clone());
    status.hub = Some(situation.hub.into());
    status.observed_generation = set.metadata.generation;
    status.conditions = conditions::merge(&set.status.conditions, &wanted, set.metadata.generation);
    status
}

fn some_of(names: &[&str]) -> String {
    let (shown, rest) = names.split_at(names.len().min(NAMED_AT_MOST));
    if rest.is_empty() {
        shown.join(", ")
    } else {
        format!("{} and {} more", shown.join(", "), rest.len())
    }
}
