//! The hub's verdicts, and how Kubernetes stores them as status conditions.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition as StoredCondition, Time};

use crate::clock;

pub const READY: &str = "Ready";
pub const CREDENTIALS_VALID: &str = "CredentialsValid";
pub const NODES_READY: &str = "NodesReady";
/// Present, and true, only while the hub has paused the cluster in Cluster API or Argo CD.
pub const PAUSED: &str = "Paused";
/// Of a ManifestSet's workloads.
pub const HEALTHY: &str = "Healthy";
const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
/// Present, and false, only while a value of the spec cannot be used.
const SETTINGS_VALID: &str = "SettingsValid";
const PENDING: &str = "Pending";
const MAX_MESSAGE_CHARS: usize = 700;

#[derive(Clone, Copy, Debug, PartialEq, strum::AsRefStr)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

/// One verdict on a cluster or a ManifestSet.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    /// The condition's `type`, such as `HostEndpointsReady`.
    pub kind: String,
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
    /// The objects concerned, by state. These are not stored.
    pub counts: BTreeMap<&'static str, i64>,
}

impl Condition {
    pub fn new(kind: &str, status: ConditionStatus, reason: &str, message: &str) -> Self {
        Self {
            kind: kind.into(),
            status,
            reason: reason.into(),
            message: clip(message),
            counts: BTreeMap::new(),
        }
    }

    pub fn holds(kind: &str, reason: &str, message: &str) -> Self {
        Self::new(kind, ConditionStatus::True, reason, message)
    }

    pub fn fails(kind: &str, reason: &str, message: &str) -> Self {
        Self::new(kind, ConditionStatus::False, reason, message)
    }

    /// Nothing is known yet.
    pub fn pending(kind: &str) -> Self {
        Self::new(kind, ConditionStatus::Unknown, PENDING, "")
    }

    pub fn is_pending(&self) -> bool {
        self.status == ConditionStatus::Unknown && self.reason == PENDING
    }

    /// Says which durations of a spec are not in force; none if all are.
    pub fn of_unusable_durations(problems: &[String]) -> Option<Self> {
        if problems.is_empty() {
            return None;
        }
        let message = format!(
            "{}; the default applies until that is corrected",
            problems.join("; ")
        );
        Some(Self::fails(SETTINGS_VALID, "InvalidDuration", &message))
    }

    /// The same for a cluster, whose planned downtime may have problems too.
    pub fn of_unusable_settings(durations: &[String], schedule: &[String]) -> Option<Self> {
        if schedule.is_empty() {
            return Self::of_unusable_durations(durations);
        }
        let problems = [schedule, durations].concat().join("; ");
        let message = format!("{problems}; it is ignored until that is corrected");
        Some(Self::fails(SETTINGS_VALID, "InvalidSchedule", &message))
    }

    pub fn from_stored(stored: &StoredCondition) -> Self {
        let status = match stored.status.as_str() {
            "True" => ConditionStatus::True,
            "Unknown" => ConditionStatus::Unknown,
            _ => ConditionStatus::False,
        };
        Self::new(&stored.type_, status, &stored.reason, &stored.message)
    }

    /// Whether it is one of those that [`kstatus`] gives.
    pub fn is_kstatus(&self) -> bool {
        [READY, RECONCILING, STALLED].contains(&self.kind.as_str())
    }

    /// The condition as it is to be stored. Its transition time changes only when its status does.
    pub fn to_stored(&self, stored: &[StoredCondition], generation: i64) -> StoredCondition {
        let unchanged = stored
            .iter()
            .find(|old| old.type_ == self.kind && old.status == self.status.as_ref());
        let last_transition_time = match unchanged {
            Some(old) => old.last_transition_time.clone(),
            None => whole_seconds(clock::now()),
        };
        StoredCondition {
            type_: self.kind.clone(),
            status: self.status.as_ref().into(),
            reason: self.reason.clone(),
            message: self.message.clone(),
            observed_generation: Some(generation),
            last_transition_time,
        }
    }
}

/// How kstatus should read an object.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Current,
    Reconciling,
    Failed,
    /// Not ready, and nothing is being done about it.
    Resting,
}

/// The conditions from which kstatus reads this progress.
pub fn kstatus(progress: Progress, reason: &str, message: &str) -> Vec<Condition> {
    let not_ready = Condition::fails(READY, reason, message);
    match progress {
        Progress::Current => vec![Condition::holds(READY, reason, message)],
        Progress::Reconciling => vec![not_ready, Condition::holds(RECONCILING, reason, message)],
        Progress::Failed => vec![not_ready, Condition::holds(STALLED, reason, message)],
        Progress::Resting => vec![not_ready],
    }
}

/// The conditions to store. One that is still pending stays as it was stored.
pub fn merge(
    stored: &[StoredCondition],
    wanted: &[Condition],
    generation: i64,
) -> Vec<StoredCondition> {
    let to_store = |new: &Condition| {
        if new.is_pending() {
            stored.iter().find(|old| old.type_ == new.kind).cloned()
        } else {
            Some(new.to_stored(stored, generation))
        }
    };
    wanted.iter().filter_map(to_store).collect()
}

/// The API server keeps no fraction of a second.
pub fn whole_seconds(at: Timestamp) -> Time {
    Time(Timestamp::from_second(at.as_second()).unwrap_or(at))
}

/// Bounds text that came from a cluster. The middle goes, since the cause is often at the end.
pub fn clip(text: &str) -> String {
    const GAP: &str = "...";
    const END_CHARS: usize = 250;
    let length = text.chars().count();
    if length <= MAX_MESSAGE_CHARS {
        return text.into();
    }
    let start = text.chars().take(MAX_MESSAGE_CHARS - END_CHARS - GAP.len());
    let end = text.chars().skip(length - END_CHARS);
    start.chain(GAP.chars()).chain(end).collect()
}
