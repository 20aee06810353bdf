//! Outages and availability.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

bodies! {
    /// A cluster's outages that overlap a range of time.
    pub struct OutageList {
        /// Oldest first.
        pub items: Vec<Outage>,
        /// The start of the range, rounded down where detail has been merged.
        pub since: Timestamp,
        /// The range's end, rounded up likewise.
        pub until: Timestamp,
    }

    /// One outage, or all those of an hour or a day whose detail has been merged.
    pub struct Outage {
        /// When the cluster last answered a probe.
        pub start: Timestamp,
        /// When it answered again; none while it lasts. If it returned while no hub watched, when it
        /// was last seen down.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub end: Option<Timestamp>,
        /// The reason of its first verdict.
        pub reason: String,
        /// The message of that verdict. Only the latest messages are kept.
        pub message: String,
        /// Whether all of it was in planned downtime.
        pub expected: bool,
        /// How much of it was not in planned downtime.
        pub down_seconds: i64,
        /// How much of it was.
        pub expected_seconds: i64,
        /// For merged detail, how many outages began between `start` and `end`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub merged: Option<u32>,
    }

    /// A page of clusters, sorted by namespace and name.
    pub struct AvailabilityList {
        /// The clusters.
        pub items: Vec<Availability>,
        /// Pass it as `continue` for the next page; null on the last.
        pub r#continue: Option<String>,
        /// The start of the range that was asked for. Pass it on, so that all pages agree.
        pub since: Timestamp,
        /// The range's end.
        pub until: Timestamp,
    }

    /// How one cluster spent a range of time. The four times add up to the range.
    pub struct Availability {
        /// The namespace of its registration.
        pub namespace: String,
        /// The name of its registration.
        pub name: String,
        /// The labels of its registration.
        pub labels: BTreeMap<String, String>,
        /// The cluster's registration is gone. If another has the name, this one's ends in ~ and a few digits.
        pub removed: bool,
        /// The start of the range, rounded down where detail has been merged.
        pub since: Timestamp,
        /// The range's end, rounded up likewise.
        pub until: Timestamp,
        /// The API server answered.
        pub up_seconds: i64,
        /// Unreachable, outside planned downtime.
        pub down_seconds: i64,
        /// Unreachable, in planned downtime.
        pub expected_seconds: i64,
        /// No hub watched it: none ran, the fault was the hub's own, or it was not probed.
        pub unobserved_seconds: i64,
        /// How many outages overlap the range, expected ones included.
        pub outages: u32,
        /// Up as a percentage of up and down, rounded down to two places; null if both are zero.
        pub available_percent: Option<f64>,
        /// The reason that cost the most within the range.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reason: Option<String>,
        /// The reasons of its other outages, the costliest first.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub other_reasons: Vec<String>,
        /// When its latest outage in the range began.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub last_outage_start: Option<Timestamp>,
        /// Whether that outage has not ended yet.
        pub ongoing: bool,
        /// The range that was asked for, in equal parts. Only if `steps` is given.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub steps: Vec<Step>,
    }

    /// What happened to the fleet in a range of time.
    pub struct Report {
        /// The start of the range.
        pub since: Timestamp,
        /// The range's end.
        pub until: Timestamp,
        /// All clusters, added up.
        pub total: Group,
        /// The clusters that had outages, or were unobserved for a hundredth of the range. Those that
        /// were down longest come first.
        pub items: Vec<Availability>,
        /// How many of the other clusters were unobserved at all.
        pub briefly_unobserved: usize,
        /// The longest that one of those was.
        pub briefly_unobserved_seconds: i64,
        /// With `by`, the clusters that have each value of that label, added up. Those that were down
        /// longest come first.
        pub groups: Vec<Group>,
        /// Set if merged detail has widened the range for some clusters.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub widened: Option<Widened>,
    }

    /// Several clusters, added up.
    pub struct Group {
        /// The value of the label that they share.
        pub value: String,
        /// How many there are.
        pub clusters: usize,
        /// Those that were down outside planned downtime.
        pub affected: usize,
        /// Those that were down only in planned downtime.
        pub planned: usize,
        /// Their time up.
        pub up_seconds: i64,
        /// Their time down, outside planned downtime.
        pub down_seconds: i64,
        /// Their time down in planned downtime.
        pub expected_seconds: i64,
        /// The time in which no hub watched them.
        pub unobserved_seconds: i64,
        /// Their outages, expected ones included.
        pub outages: u32,
        /// Up as a percentage of up and down, rounded down to two places; null if both are zero.
        pub available_percent: Option<f64>,
    }

    /// The clusters whose figures cover more than the range that was asked for.
    pub struct Widened {
        /// How many there are.
        pub clusters: usize,
        /// The earliest time that is counted for one of them.
        pub since: Timestamp,
        /// The latest.
        pub until: Timestamp,
    }

    /// One part of a range. Merged detail is spread evenly over its hour or day.
    pub struct Step {
        /// When it starts.
        pub start: Timestamp,
        /// For one cluster, seconds. In a timeline, the clusters that count under none of the others.
        pub up: i64,
        /// Seconds, or the clusters that were down at some moment.
        pub down: i64,
        /// Seconds, or the other clusters that were offline as expected at some moment.
        pub expected: i64,
        /// Seconds, or the other clusters that no hub watched at some moment.
        pub unobserved: i64,
        /// In a timeline, the most clusters that were down at the same moment.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub peak_down: Option<i64>,
        /// In a timeline, the most that were offline as expected at the same moment.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub peak_expected: Option<i64>,
    }

    /// The fleet's outages over a range of time.
    pub struct Timeline {
        /// Oldest first.
        pub items: Vec<Step>,
        /// The end of the last step.
        pub until: Timestamp,
    }
}
