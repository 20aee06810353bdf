#![allow(
    missing_docs,
    clippy::duplicated_attributes,
    reason = "both come from deriving the custom resource"
)]

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{Condition, LabelSelector},
    util::intstr::IntOrString,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{DURATION, unobserved};

/// Which manifests go to which clusters.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "clusterhub.dev",
    version = "v1alpha1",
    kind = "ManifestSet",
    namespaced,
    shortname = "mset"
)]
#[kube(
    status = "ManifestSetStatus",
    doc = "Manifests that the hub keeps applied to clusters of the same namespace."
)]
#[kube(printcolumn(
    name = "Selected",
    type_ = "integer",
    json_path = ".status.clusters.selected"
))]
#[kube(printcolumn(
    name = "Applied",
    type_ = "integer",
    json_path = ".status.clusters.applied"
))]
#[kube(printcolumn(
    name = "Waiting",
    type_ = "integer",
    json_path = ".status.clusters.waiting"
))]
#[kube(printcolumn(
    name = "Failed",
    type_ = "integer",
    json_path = ".status.clusters.failed"
))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ManifestSetSpec {
    /// Selects WorkloadClusters of the same namespace; {} selects all.
    pub cluster_selector: LabelSelector,
    /// Where the manifests are, in the same namespace.
    #[schemars(length(min = 1, max = 32))]
    pub sources: Vec<ManifestSource>,
    /// Whether to delete what leaves the sources. True by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = true))]
    pub prune: Option<bool>,
    /// What happens to the objects when a cluster stops matching or the set is deleted.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// Stops applying, repairing and pruning.
    #[serde(default)]
    pub suspend: bool,
    /// Bounds how many clusters change at once. Without it, all do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// How long deleting the set under Delete waits for clusters. 1h by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), pattern(DURATION))]
    pub orphan_after: Option<String>,
}

/// A ConfigMap, or a Secret of type clusterhub.dev/manifests. Each of its keys holds YAML or JSON.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ManifestSource {
    /// ConfigMap or Secret.
    pub kind: SourceKind,
    /// Its name.
    #[schemars(
        length(min = 1, max = 253),
        pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")
    )]
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub enum SourceKind {
    #[default]
    ConfigMap,
    Secret,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub enum DeletionPolicy {
    #[default]
    Orphan,
    Delete,
}

/// The pace of a change.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Rollout {
    /// How many clusters may be updated and not yet healthy: a number, or a percentage that is
    /// rounded up.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "type(self) == int ? self >= 1 : self.matches('^([1-9][0-9]?|100)%$')",
        "message": "must be at least 1, or a percentage from 1% to 100%",
    }]))]
    pub max_unavailable: IntOrString,
}

/// How far the manifests have come.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = {"observedGeneration": -1}))]
#[non_exhaustive]
pub struct ManifestSetStatus {
    /// The hub that writes this status. No other does until it is cleared.
    pub hub: Option<String>,
    /// A digest of the manifests.
    pub revision: Option<String>,
    /// The selected clusters, by progress.
    pub clusters: Option<DeliveryCounts>,
    /// The first few clusters that failed.
    #[serde(default)]
    pub failures: Vec<DeliveryFailure>,
    /// The generation that this status describes.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// Ready, Reconciling and Stalled as kstatus reads them, and Conflict.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// Clusters by progress.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ToSchema,
)]
#[serde(default)]
#[non_exhaustive]
pub struct DeliveryCounts {
    /// Those that the selector matches.
    pub selected: i64,
    /// Those that have the current revision.
    pub applied: i64,
    /// Those of the applied whose workloads are healthy.
    pub healthy: i64,
    /// Those that are unreachable or await their turn.
    pub waiting: i64,
    /// Those with a failure or a conflict.
    pub failed: i64,
}

/// Why one cluster failed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct DeliveryFailure {
    /// The WorkloadCluster's name.
    pub cluster: String,
    /// The object and the cause.
    pub message: String,
}

/// How one ManifestSet stands on one cluster.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema, ToSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Delivery {
    /// The ManifestSet's name.
    pub name: String,
    /// The revision that was last applied or tried.
    pub revision: String,
    /// Applied, Progressing, Failed, Conflict, Waiting or Removed.
    pub state: String,
    /// The object and the cause, unless Applied.
    pub message: String,
}
