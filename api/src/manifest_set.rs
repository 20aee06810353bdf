#![allow(
    missing_docs,
    clippy::duplicated_attributes,
    reason = "both come from deriving the custom resource"
)]

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{Condition, LabelSelector, Time},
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
#[kube(
    label("clusterctl.cluster.x-k8s.io", ""),
    label("clusterctl.cluster.x-k8s.io/move", "")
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
    name = "Healthy",
    type_ = "integer",
    json_path = ".status.clusters.healthy"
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
pub struct ManifestSetSpec {
    /// Selects WorkloadClusters of the same namespace; {} selects all.
    pub cluster_selector: LabelSelector,
    /// Where the manifests are, in the same namespace. `clusterhub deliver` fills this in.
    #[schemars(length(min = 1, max = 32))]
    pub sources: Vec<ManifestSource>,
    /// The namespace of objects that name none. `default` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub target_namespace: Option<String>,
    /// Replaces ${cluster.name}, ${cluster.namespace}, ${labels.KEY} and ${annotations.KEY} inside
    /// strings, with the values of each WorkloadCluster. Each may end in :-DEFAULT.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub substitute: bool,
    /// Has `clusterhub deliver` store all manifests in Secrets, and not only the Secrets among them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub secret: bool,
    /// Whether to delete what leaves the sources. True by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = true))]
    pub prune: Option<bool>,
    /// When to take over an object that a cluster already has. IfLossless by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adopt: Option<Adoption>,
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
pub struct ManifestSource {
    /// ConfigMap or Secret.
    pub kind: SourceKind,
    /// The source's name.
    #[schemars(
        length(min = 1, max = 253),
        pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")
    )]
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum SourceKind {
    #[default]
    ConfigMap,
    Secret,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Orphan,
    Delete,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Adoption {
    #[default]
    IfLossless,
    Always,
}

/// The pace of a change.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// How many clusters may be updated and not yet healthy: a number, or a percentage that is
    /// rounded up.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "type(self) == int ? (self >= 1 && self <= 2147483647) : self.matches('^([1-9][0-9]?|100)%$')",
        "message": "must be at least 1 and below 2147483648, or a percentage from 1% to 100%",
    }]))]
    pub max_unavailable: IntOrString,
    /// Groups of clusters that take a revision one after another. A cluster is in the first wave
    /// that selects it, and clusters in no wave come last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub waves: Vec<Wave>,
}

/// A group of clusters that must prove a revision before the next group gets it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Wave {
    /// Selects among the set's clusters.
    pub cluster_selector: LabelSelector,
    /// How long its clusters must stay healthy before the next wave starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), pattern(DURATION))]
    pub soak: Option<String>,
}

/// How far the current revision has come through the waves.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaveProgress {
    /// How many waves have proved the revision.
    pub passed: i64,
    /// Since when all clusters of the next wave have been healthy.
    pub soaking_since: Option<Time>,
    /// A digest of the waves' selectors. If they change, the waves start again.
    pub selectors: String,
}

/// The clusters from which a set is being withdrawn.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Withdrawal {
    /// Those that await their wave, a slot or their return.
    pub waiting: Vec<String>,
    /// Those from which the objects are being deleted now.
    pub started: Vec<String>,
    /// When the last of them started.
    pub last_start: Option<Time>,
    /// The wave that started last, counted from 0.
    pub wave: Option<i64>,
    /// Since when no cluster of that wave has had the set.
    pub soaking_since: Option<Time>,
    /// The withdrawals of the last hour that needed no confirmation.
    pub recent: Vec<RecentWithdrawal>,
    /// The last confirmation that was used. It allows nothing more.
    pub confirmed: Option<String>,
}

/// The withdrawals that were ordered within one minute.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct RecentWithdrawal {
    /// Of the first.
    pub time: Time,
    /// From how many clusters.
    pub clusters: i64,
}

/// A revision that the hub keeps, to repair clusters that still have it and to go back to it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeptRevision {
    /// Counts up. A revision that comes back gets a new number.
    pub number: i64,
    /// The digest of its manifests.
    pub revision: String,
    /// When it last became the set's revision.
    pub time: Option<Time>,
    /// How many objects it has.
    pub objects: i64,
    /// The hub's copy of its manifests.
    pub sources: Vec<ManifestSource>,
    /// As it was in the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_namespace: Option<String>,
    /// As it was in the spec.
    #[serde(default)]
    pub substitute: bool,
}

/// How far the manifests have come.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = {"observedGeneration": -1}))]
pub struct ManifestSetStatus {
    /// The hub that writes this status. No other does until it is cleared.
    pub hub: Option<String>,
    /// A copy of the annotation clusterhub.dev/id, from which the hub puts it back.
    pub id: Option<String>,
    /// A digest of the manifests.
    pub revision: Option<String>,
    /// Present while a change waits for a person.
    pub held: Option<HeldChange>,
    /// Absent until the set has left a cluster under Delete.
    pub withdrawal: Option<Withdrawal>,
    /// The selected clusters, by progress.
    pub clusters: Option<DeliveryCounts>,
    /// The first few clusters that failed.
    #[serde(default)]
    pub failures: Vec<DeliveryFailure>,
    /// Absent unless the rollout has waves.
    pub waves: Option<WaveProgress>,
    /// The latest revisions, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<KeptRevision>,
    /// The first few Helm hooks that are not applied, since they are for a delete, a rollback or a
    /// test.
    pub skipped_hooks: Option<Vec<String>>,
    /// The generation that this status describes.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// Ready, Reconciling and Stalled as kstatus reads them, Healthy, and Conflict.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// Clusters by progress.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ToSchema,
)]
#[serde(default)]
pub struct DeliveryCounts {
    /// Those that the selector matches.
    pub selected: i64,
    /// Those that have the current revision.
    pub applied: i64,
    /// Those of the applied whose workloads are healthy.
    pub healthy: i64,
    /// Those of the applied with a workload that has failed.
    pub unhealthy: i64,
    /// Those that are unreachable, await their turn, or are still being written to.
    pub waiting: i64,
    /// Those of the waiting that are suspended or offline as expected, and were not updated.
    pub offline: i64,
    /// Those with a failure or a conflict.
    pub failed: i64,
}

/// Why one cluster failed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct DeliveryFailure {
    /// The WorkloadCluster's name.
    pub cluster: String,
    /// The object and the cause.
    pub message: String,
}

/// How one ManifestSet stands on one cluster.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema, ToSchema,
)]
#[serde(default)]
pub struct Delivery {
    /// The ManifestSet's name.
    pub name: String,
    /// The revision that was last applied or tried.
    pub revision: String,
    /// Applied, Progressing, Failed, Conflict, Waiting or Removed.
    pub state: String,
    /// The object and the cause, unless all is well.
    pub message: String,
    /// Healthy, Progressing or Unhealthy. Absent until the whole revision is applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<String>,
    /// MissingValue, if it Failed because the cluster lacks a value to substitute. Nothing was
    /// written then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Present while the set's revision waits for a person here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<HeldChange>,
}

/// A change that waits for a person.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema, ToSchema,
)]
#[serde(default)]
pub struct HeldChange {
    /// What allows it, in the set's annotation clusterhub.dev/confirmed.
    pub confirmation: String,
    /// What it would do.
    pub effect: String,
}
