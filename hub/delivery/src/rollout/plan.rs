//! Decides a set's annotations, admissions, finalizer and status from what the clusters report. The
//! time is passed in, and there is no I/O.

use std::time::Duration;

use clusterhub_api::{HeldChange, ManifestSetStatus};
use clusterhub_core::{
    config::durations,
    identity::{
        self,
        set::{STAMP, Stamp},
    },
    kubernetes::{
        Labels,
        backup::{RESTORE_STATUS, is_moving},
        conditions::{Condition, Progress, clip, kstatus},
        finalizer, marks,
    },
    workload_cluster::WorkloadCluster,
};
use clusterhub_manifests::Bundle;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::{Selector, SelectorExt};

use super::{
    progress::{Advance, ClusterProgress, Presence},
    summary::{self, Awaited},
    waves::{Hold, Waves},
    withdrawal::{Leavers, SETTLE, WithdrawalLimits},
};
use crate::manifest_set::{ManifestSet, SOURCE_INVALID};

const DEFAULT_ORPHAN_AFTER: Duration = Duration::from_hours(1);
const HELD_RECHECK: Duration = Duration::from_mins(1);
const HOOKS_NAMED_AT_MOST: usize = 20;

pub struct Situation<'a> {
    pub hub: &'a str,
    pub set: &'a ManifestSet,
    pub sources: Sources<'a>,
    /// All clusters of the set's namespace, selected or not.
    pub clusters: &'a [&'a WorkloadCluster],
    /// For how long the same clusters have been leaving with no order.
    pub unordered_for: Duration,
    /// The set is being deleted only because its CRD is.
    pub is_being_uninstalled: bool,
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
    /// Clusters that lose their admission, because they went offline before they began or need a
    /// confirmation. They must not all begin at once afterwards.
    pub turn_back: Vec<usize>,
    /// Clusters that may take the revision in the status.
    pub admit: Vec<usize>,
    pub status: ManifestSetStatus,
    pub revisit: Option<Duration>,
}

impl Update {
    fn revisit_in(&mut self, wait: Duration) {
        self.revisit = Some(self.revisit.map_or(wait, |sooner| sooner.min(wait)));
    }

    fn revisit_at(&mut self, time: Timestamp, now: Timestamp) {
        self.revisit_in(time.duration_since(now).try_into().unwrap_or_default());
    }
}

/// The annotations to write before anything else. `uid` is the set's.
pub fn missing_annotations(
    set: &ManifestSet,
    uid: &str,
    sources: Sources,
    now: Timestamp,
) -> Labels {
    let mut missing = Labels::new();
    if identity::set::id(&set.metadata).is_none() {
        missing.insert(marks::ID.into(), identity::set::new_id(&set.status, uid));
    }
    if set.metadata.annotation(RESTORE_STATUS).is_none() {
        missing.insert(RESTORE_STATUS.into(), "true".into());
    }
    if let Sources::Read(bundle) = sources {
        let last = Stamp::of(&set.metadata);
        let stamp = Stamp::after(last.clone(), &bundle.revision, now);
        if last.as_ref() != Some(&stamp) {
            missing.insert(STAMP.into(), stamp.to_string());
        }
    }
    missing
}

pub fn plan(situation: &Situation) -> Plan {
    let set = situation.set;
    let rollout = set.spec.rollout.as_ref();
    let waves = Waves::new(rollout.map_or(&[], |rollout| &rollout.waves));
    let leavers = Leavers::of(set, situation.clusters);
    if let Some(deleted_at) = set.metadata.deletion_timestamp {
        return plan_deletion(situation, leavers, waves.ok(), deleted_at);
    }
    if finalizer::is_on(&set.metadata, situation.hub) != set.deletes() {
        return Plan::SetFinalizer(set.deletes());
    }
    let stalled = |reason: &str, problem: &str| Update {
        status: status(situation, kstatus(Progress::Failed, reason, problem)),
        ..Update::default()
    };
    let update = match (situation.sources, set.selector(), waves) {
        (Sources::Unread, ..) => return Plan::Wait,
        (_, Err(problem), _) => stalled("InvalidSelector", &problem),
        (Sources::Invalid(problem), ..) => stalled(SOURCE_INVALID, problem),
        (.., Err(problem)) => stalled("InvalidWave", &problem),
        (Sources::Read(bundle), Ok(selector), Ok(waves)) => {
            plan_rollout(situation, &selector, &waves, bundle, leavers)
        }
    };
    Plan::Update(Box::new(update))
}

/// `waves` is none if they are invalid.
fn plan_deletion(
    situation: &Situation,
    mut leavers: Leavers,
    waves: Option<Waves>,
    deleted_at: Timestamp,
) -> Plan {
    let Situation { set, now, .. } = *situation;
    if leavers.count() == 0 || situation.is_being_uninstalled || is_moving(&set.metadata) {
        return Plan::SetFinalizer(false);
    }
    let limit = orphan_after(set).unwrap_or(DEFAULT_ORPHAN_AFTER);
    let time_left = |since: Timestamp| {
        limit.saturating_sub(now.duration_since(since).try_into().unwrap_or_default())
    };
    // A cluster whose withdrawal started late gets as much time as the first.
    let is_overdue = time_left(leavers.last_start().unwrap_or(deleted_at)).is_zero();
    let waves = waves.filter(|_| !set.spec.suspend && set.selector().is_ok());
    if time_left(deleted_at).is_zero() && (waves.is_none() || leavers.are_stuck(is_overdue)) {
        return Plan::GiveUpWaiting {
            clusters: leavers.names(),
        };
    }
    let mut update = Update::default();
    let mut message = format!("waiting to remove the objects from {}", leavers.names());
    if let Some(waves) = &waves {
        order_withdrawals(situation, &mut leavers, &mut update);
        let limits = WithdrawalLimits {
            waves,
            slots: slots(set, selected_before(set)),
            is_overdue,
        };
        if let Some(end) = leavers.start(&limits, now) {
            message += &format!("; the last wave soaks until {end:.0}");
            update.revisit_at(end, now);
        }
    }
    let starts = [Some(deleted_at), leavers.last_start()]
        .into_iter()
        .flatten();
    for wait in starts.map(time_left).filter(|wait| !wait.is_zero()) {
        update.revisit_in(wait);
    }
    update.status = status(
        situation,
        kstatus(Progress::Reconciling, "Deleting", &message),
    );
    update.status.withdrawal = leavers.to_stored();
    Plan::Update(Box::new(update))
}

/// How many clusters the set had when its status was last counted.
fn selected_before(set: &ManifestSet) -> usize {
    let counts = set.status.clusters.unwrap_or_default();
    usize::try_from(counts.selected).unwrap_or_default()
}

/// Gives what waits for a person.
fn order_withdrawals(
    situation: &Situation,
    leavers: &mut Leavers,
    update: &mut Update,
) -> Option<HeldChange> {
    let settling = SETTLE.saturating_sub(situation.unordered_for);
    let held = leavers.order(settling.is_zero(), situation.now);
    if !leavers.unordered().is_empty() {
        // A withdrawal that needs a confirmation is checked again too, since earlier ones stop
        // counting.
        update.revisit_in(if held.is_some() {
            HELD_RECHECK
        } else {
            settling
        });
    }
    held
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
    mut leavers: Leavers,
) -> Update {
    let Situation { set, now, .. } = *situation;
    let clusters = situation.clusters.iter().enumerate();
    let selected: Vec<ClusterProgress> = clusters
        .filter(|(_, cluster)| selector.matches(&cluster.metadata.labels))
        .map(|(position, cluster)| ClusterProgress::new(position, cluster, set, &bundle.revision))
        .collect();
    let mut update = Update::default();
    let mut held = summary::held_changes(&selected);
    if !set.spec.suspend {
        held.extend(order_withdrawals(situation, &mut leavers, &mut update));
    }
    let is_stopped = set.spec.suspend
        || !held.is_empty()
        || selected
            .iter()
            .any(|cluster| cluster.advance == Advance::Failed);
    let is_same_revision = set.status.revision.as_ref() == Some(&bundle.revision);
    // A restored status may say that waves have passed, for a revision that no cluster has.
    let is_proven = |cluster: &ClusterProgress| {
        cluster.advance == Advance::Healthy && cluster.presence == Presence::Available
    };
    let is_outdated =
        selected.iter().any(|cluster| cluster.held.is_some()) && !selected.iter().any(is_proven);
    let stored = set
        .status
        .waves
        .as_ref()
        .filter(|_| is_same_revision && !is_outdated);
    let position = waves.advance(stored, &selected, is_stopped, now);
    let passed = position.progress.passed;
    let has_turn = |cluster: &ClusterProgress| waves.before(cluster.labels) as i64 <= passed;

    let updating = selected.iter().filter(|cluster| cluster.holds_slot());
    let mut free = slots(set, selected.len() + leavers.count()).saturating_sub(updating.count());
    let is_paced = set.spec.rollout.is_some();
    let is_held = is_paced && !held.is_empty();
    let limits = WithdrawalLimits {
        waves,
        slots: if is_held { 0 } else { free },
        is_overdue: false,
    };
    if !set.spec.suspend
        && let Some(end) = leavers.start(&limits, now)
    {
        update.revisit_at(end, now);
    }
    let withdrawal = leavers.to_stored();
    free = free.saturating_sub(withdrawal.as_ref().map_or(0, |stored| stored.started.len()));
    if is_paced && !is_stopped {
        update.admit = admit(&selected, free, has_turn);
    }
    for cluster in selected
        .iter()
        .filter(|cluster| cluster.advance == Advance::Admitted)
    {
        if cluster.presence == Presence::Excused || cluster.held.is_some() {
            update.turn_back.push(cluster.position);
        }
    }
    if let Some(Hold::Soaking { until }) = position.hold {
        update.revisit_at(until, now);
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
    let mut conditions = summary::conditions(set, &selected, awaited, &held, &leavers);
    conditions.push(summary::health(&selected));
    let hooks = bundle.skipped_hooks.iter().take(HOOKS_NAMED_AT_MOST);
    let hooks: Vec<String> = hooks.map(|hook| clip(&hook.to_string())).collect();
    update.status = status(situation, conditions);
    update.status.revision = Some(bundle.revision.clone());
    update.status.held = summary::combined(&held);
    update.status.withdrawal = withdrawal;
    update.status.clusters = Some(summary::counts(&selected));
    update.status.failures = summary::failures(&selected);
    update.status.waves = (!waves.is_empty()).then_some(position.progress);
    update.status.skipped_hooks = (!hooks.is_empty()).then_some(hooks);
    update
}

/// How many of this many clusters may be changing at once.
fn slots(set: &ManifestSet, clusters: usize) -> usize {
    match set
        .spec
        .rollout
        .as_ref()
        .map(|rollout| &rollout.max_unavailable)
    {
        None => usize::MAX,
        Some(IntOrString::Int(count)) => usize::try_from(*count).unwrap_or(1),
        Some(IntOrString::String(share)) => {
            let percent: usize = share.trim_end_matches('%').parse().unwrap_or(1);
            (percent * clusters).div_ceil(100).max(1)
        }
    }
}

fn admit(
    selected: &[ClusterProgress],
    room: usize,
    has_turn: impl Fn(&ClusterProgress) -> bool,
) -> Vec<usize> {
    let mut ready: Vec<&ClusterProgress> = selected
        .iter()
        .filter(|cluster| {
            cluster.is_behind() && cluster.presence == Presence::Available && has_turn(cluster)
        })
        .collect();
    // A fix goes first to the clusters that have the fault.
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
    status.id = identity::set::id(&set.metadata).map(Into::into);
    status.held = None;
    status.observed_generation = generation;
    let to_store = |condition: &Condition| condition.to_stored(&set.status.conditions, generation);
    status.conditions = wanted.iter().map(to_store).collect();
    status
}
