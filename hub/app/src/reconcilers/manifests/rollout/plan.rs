//! Decides a set's admissions, finalizer and status from what the clusters report. It is handed the
//! time, and does no I/O.

use std::time::Duration;

use clusterhub_api::{ManifestSetStatus, Rollout};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::{Selector, SelectorExt};

use super::{
    standing::{Advance, Presence, Standing, some_of},
    summary::{self, Awaited},
    waves::{Hold, Waves},
};
use crate::{
    config::durations,
    objects::{
        conditions::{Condition, Progress, clip, kstatus},
        delivery::DeliveryState,
        finalizer,
        manifest_set::{ManifestSet, SOURCE_INVALID},
        workload_cluster::WorkloadCluster,
    },
    reconcilers::manifests::parse::Bundle,
};

const DEFAULT_ORPHAN_AFTER: Duration = Duration::from_hours(1);
const HOOKS_NAMED_AT_MOST: usize = 20;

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
    Read(&'a Bundle),
}

#[derive(Debug, PartialEq)]
pub enum Plan {
    Wait,
    SetFinalizer(bool),
    /// Remove the finalizer, though these clusters still have the set's objects.
    GiveUpWaiting {
        clusters: String,
    },
    Update(Box<Update>),
}

/// Clusters are given by their positions in [`Situation::clusters`].
#[derive(Debug, Default, PartialEq)]
pub struct Update {
    /// Those that went offline before they began. They must not all begin at once on their return.
    pub turn_back: Vec<usize>,
    /// Those that may take the revision in the status.
    pub admit: Vec<usize>,
    pub status: ManifestSetStatus,
    pub revisit: Option<Duration>,
}

pub fn plan(situation: &Situation) -> Plan {
    let set = situation.set;
    if let Some(deleted_at) = set.metadata.deletion_timestamp {
        return plan_deletion(situation, deleted_at);
    }
    if finalizer::is_on(&set.metadata, situation.hub) != set.deletes() {
        return Plan::SetFinalizer(set.deletes());
    }
    let stalled = |reason: &str, problem: &str| Update {
        status: status(situation, kstatus(Progress::Failed, reason, problem)),
        ..Update::default()
    };
    let waves = Waves::new(
        set.spec
            .rollout
            .as_ref()
            .map_or(&[], |rollout| &rollout.waves),
    );
    let update = match (situation.sources, set.selector(), waves) {
        (Sources::Unread, ..) => return Plan::Wait,
        (_, Err(problem), _) => stalled("InvalidSelector", &problem),
        (Sources::Invalid(problem), ..) => stalled(SOURCE_INVALID, problem),
        (.., Err(problem)) => stalled("InvalidWave", &problem),
        (Sources::Read(bundle), Ok(selector), Ok(waves)) => {
            plan_rollout(situation, &selector, &waves, bundle)
        }
    };
    Plan::Update(Box::new(update))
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
    Plan::Update(Box::new(Update {
        status: status(
            situation,
            kstatus(Progress::Reconciling, "Deleting", &message),
        ),
        revisit: Some(time_left),
        ..Update::default()
    }))
}

fn orphan_after(set: &ManifestSet) -> Result<Duration, String> {
    match &set.spec.orphan_after {
        Some(text) => durations::from_field("spec.orphanAfter", text),
        None => Ok(DEFAULT_ORPHAN_AFTER),
    }
}

fn plan_rollout(
    situation: &Situation,
    selector: &Selector,
    waves: &Waves,
    bundle: &Bundle,
) -> Update {
    let Situation { set, now, .. } = *situation;
    let mut selected = Vec::new();
    for (position, cluster) in situation.clusters.iter().enumerate() {
        if selector.matches(&cluster.metadata.labels) {
            selected.push(Standing::new(position, cluster, set, &bundle.revision));
        }
    }
    let is_stopped = set.spec.suspend
        || selected
            .iter()
            .any(|cluster| cluster.advance == Advance::Failed);
    let is_same_revision = set.status.revision.as_ref() == Some(&bundle.revision);
    let stored = set.status.waves.as_ref().filter(|_| is_same_revision);
    let position = waves.advance(stored, &selected, is_stopped, now);
    let passed = position.progress.passed;
    let has_turn = |cluster: &Standing| waves.before(cluster.labels) as i64 <= passed;

    let mut update = Update::default();
    if let Some(rollout) = set.spec.rollout.as_ref().filter(|_| !is_stopped) {
        update.admit = admit(&selected, budget(rollout, selected.len()), has_turn);
    }
    for cluster in &selected {
        if cluster.advance == Advance::Admitted && cluster.presence == Presence::Excused {
            update.turn_back.push(cluster.position);
        }
    }
    if let Some(Hold::Soaking { until }) = position.hold {
        update.revisit = until.duration_since(now).try_into().ok();
    }

    let is_awaited = selected
        .iter()
        .any(|cluster| cluster.is_behind() && !has_turn(cluster));
    let awaited = position
        .hold
        .as_ref()
        .filter(|_| is_awaited)
        .map(|hold| Awaited {
            wave: passed + 1,
            hold,
        });
    let mut conditions = summary::conditions(set, &selected, awaited);
    conditions.push(summary::health(&selected));
    let hooks = bundle.skipped_hooks.iter().take(HOOKS_NAMED_AT_MOST);
    let hooks: Vec<String> = hooks.map(|hook| clip(&hook.to_string())).collect();
    update.status = status(situation, conditions);
    update.status.revision = Some(bundle.revision.clone());
    update.status.clusters = Some(summary::counts(&selected));
    update.status.failures = summary::failures(&selected);
    update.status.waves = (!waves.is_empty()).then_some(position.progress);
    update.status.skipped_hooks = (!hooks.is_empty()).then_some(hooks);
    update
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

fn admit(selected: &[Standing], budget: usize, has_turn: impl Fn(&Standing) -> bool) -> Vec<usize> {
    let room = budget.saturating_sub(
        selected
            .iter()
            .filter(|cluster| cluster.holds_slot())
            .count(),
    );
    let mut ready: Vec<&Standing> = selected
        .iter()
        .filter(|cluster| {
            cluster.is_behind() && cluster.presence == Presence::Available && has_turn(cluster)
        })
        .collect();
    // A fix goes first to where the fault is.
    ready.sort_by_key(|cluster| cluster.advance != Advance::BehindAndUnwell);
    ready
        .iter()
        .take(room)
        .map(|cluster| cluster.position)
        .collect()
}

/// The stored status, with these conditions.
fn status(situation: &Situation, mut wanted: Vec<Condition>) -> ManifestSetStatus {
    let set = situation.set;
    let generation = set.metadata.generation;
    wanted.extend(Condition::of_unusable_durations(
        orphan_after(set).err().as_slice(),
    ));
    let mut status = set.status.clone();
    status.hub = Some(situation.hub.into());
    status.observed_generation = generation;
    let to_store = |condition: &Condition| condition.to_stored(&set.status.conditions, generation);
    status.conditions = wanted.iter().map(to_store).collect();
    status
}
