//! Status conditions as Kubernetes stores them.

use clusterhub_api::rest;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::fleet::condition;

/// How kstatus should read an object.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Current,
    Reconciling,
    Failed,
    /// Not ready, and nothing is being done about it.
    Resting,
}

pub fn kstatus(progress: Progress, reason: &str, message: &str) -> Vec<rest::Condition> {
    let abnormal = match progress {
        Progress::Reconciling => Some("Reconciling"),
        Progress::Failed => Some("Stalled"),
        Progress::Current | Progress::Resting => None,
    };
    let ready = condition(
        "Ready",
        Some(progress == Progress::Current),
        reason,
        message,
    );
    [ready]
        .into_iter()
        .chain(abnormal.map(|kind| condition(kind, Some(true), reason, message)))
        .collect()
}

/// Whole seconds, which is all that the API server keeps.
pub fn time(at: Timestamp) -> Time {
    Time(Timestamp::from_second(at.as_second()).unwrap_or(at))
}

/// A condition to store. Its time moves only with its status.
pub fn stamp(stored: &[Condition], new: &rest::Condition, generation: i64) -> Condition {
    let unchanged = stored
        .iter()
        .find(|old| old.type_ == new.r#type && old.status == new.status);
    Condition {
        type_: new.r#type.clone(),
        status: new.status.clone(),
        reason: new.reason.clone(),
        message: new.message.clone(),
        observed_generation: Some(generation),
        last_transition_time: unchanged.map_or_else(
            || time(Timestamp::now()),
            |old| old.last_transition_time.clone(),
        ),
    }
}

/// The conditions to store. One that is still unknown stays as it was stored.
pub fn merge(stored: &[Condition], wanted: &[rest::Condition], generation: i64) -> Vec<Condition> {
    let one = |new: &rest::Condition| match new.status.as_str() {
        "Unknown" => stored.iter().find(|old| old.type_ == new.r#type).cloned(),
        _ => Some(stamp(stored, new, generation)),
    };
    wanted.iter().filter_map(one).collect()
}
