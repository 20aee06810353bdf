#![allow(
    missing_docs,
    clippy::duplicated_attributes,
    reason = "both come from deriving the custom resource"
)]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{HealthTimings, Limits};

const TIME_OF_DAY: &str = r"^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$";

/// Settings and offline windows for the clusters on one kind of link.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "clusterhub.dev",
    version = "v1alpha1",
    kind = "LinkProfile",
    namespaced
)]
#[kube(
    label("clusterctl.cluster.x-k8s.io", ""),
    label("clusterctl.cluster.x-k8s.io/move", "")
)]
#[kube(doc = "Limits, health settings and offline windows for clusters of the same namespace.")]
#[kube(printcolumn(name = "Priority", type_ = "integer", json_path = ".spec.priority"))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[serde(rename_all = "camelCase")]
pub struct LinkProfileSpec {
    /// Selects WorkloadClusters of the same namespace; {} selects all.
    pub cluster_selector: LabelSelector,
    /// Of the profiles that select a cluster, only the highest applies. Ties go to the name that
    /// sorts first.
    #[serde(default)]
    #[schemars(range(min = i32::MIN, max = i32::MAX))]
    pub priority: i32,
    /// Overrides the hub's limits, where the cluster's own spec does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// Overrides the hub's health timings, where the cluster's own spec does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthTimings>,
    /// When the clusters may be unreachable without an alert.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub expected_offline: Vec<OfflineWindow>,
}

/// A time of day, by the site's own clock, at which a cluster may be offline.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OfflineWindow {
    /// When it opens, such as 22:00.
    #[schemars(pattern(TIME_OF_DAY))]
    pub from: String,
    /// When it closes. A time that is not later than `from` is on the next day.
    #[schemars(pattern(TIME_OF_DAY))]
    pub to: String,
    /// The days on which it opens, such as Mon or Monday. By default every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7), inner(length(max = 16)))]
    pub days: Vec<String>,
    /// An IANA name, such as Europe/Berlin. By default UTC. A cluster's annotation
    /// clusterhub.dev/time-zone overrides it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
}
