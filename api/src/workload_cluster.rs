#![allow(
    missing_docs,
    clippy::duplicated_attributes,
    reason = "both come from deriving the custom resource"
)]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{DURATION, Delivery, unobserved};

const SAME_SYSTEM_NAMESPACE: &str = "\
    (has(self.spec.systemNamespace) ? self.spec.systemNamespace : 'kube-system') == \
    (has(oldSelf.spec.systemNamespace) ? oldSelf.spec.systemNamespace : 'kube-system') || \
    !has(oldSelf.status.manifestSets) || \
    oldSelf.status.manifestSets.all(set, set.state == 'Failed')";

/// How to reach a cluster, and how gently.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "clusterhub.dev",
    version = "v1alpha1",
    kind = "WorkloadCluster",
    namespaced,
    shortname = "wlc"
)]
#[kube(
    status = "WorkloadClusterStatus",
    doc = "A cluster that the hub tracks."
)]
#[kube(
    label("clusterctl.cluster.x-k8s.io", ""),
    label("clusterctl.cluster.x-k8s.io/move", "")
)]
#[kube(validation = Rule::new(SAME_SYSTEM_NAMESPACE).message(
    "spec.systemNamespace cannot change while ManifestSets are delivered to the cluster, since their inventories are there"
))]
#[kube(selectable = ".status.state")]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"))]
#[kube(printcolumn(name = "Since", type_ = "date", json_path = ".status.since"))]
#[kube(printcolumn(name = "Ready", type_ = "integer", json_path = ".status.nodes.ready"))]
#[kube(printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes.total"))]
#[kube(printcolumn(
    name = "Version",
    type_ = "string",
    json_path = ".status.kubernetesVersion"
))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[kube(printcolumn(
    name = "Flag",
    type_ = "string",
    json_path = ".status.conditions[?(@.reason==\"NodesNotReady\")].reason"
))]
#[kube(printcolumn(
    name = "Expected",
    type_ = "boolean",
    json_path = ".status.expectedOffline"
))]
#[kube(printcolumn(
    name = "Replica",
    type_ = "string",
    json_path = ".status.replica",
    priority = 1
))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = ".status.message",
    priority = 1
))]
#[serde(rename_all = "camelCase")]
pub struct WorkloadClusterSpec {
    /// The Secret, in the same namespace, that holds the endpoint and credentials.
    pub secret_ref: SecretRef,
    /// Closes the connection and parks all work.
    #[serde(default)]
    pub suspend: bool,
    /// Overrides the hub's limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// Overrides the hub's health timings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthTimings>,
    /// Planned downtime, which raises no alert.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<Maintenance>,
    /// Reaches the cluster through its agent's tunnel. The Secret then describes the join token.
    /// `clusterhub join` sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Agent>,
    /// Renews the service account token of the kubeconfig, into the Secret NAME-renewed-token.
    /// `clusterhub register` sets it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub renew_token: bool,
    /// The namespace in the cluster that holds the hub's account and inventories; kube-system by
    /// default. It cannot change once a ManifestSet has been delivered there.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub system_namespace: Option<String>,
}

/// What the hub does for a cluster that an agent connects.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Agent {
    /// The Secrets in which the hub keeps the credentials of the account clusterhub-controllers:
    /// Kubeconfig as NAME-kubeconfig, and ArgoCD as NAME-argocd.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub publish: Vec<SecretFormat>,
}

/// A time until which a cluster is expected to be offline.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema, ToSchema)]
pub struct Maintenance {
    /// When it ends, such as 2027-01-04T06:00:00Z.
    #[schemars(with = "Time")]
    pub until: String,
    /// What is being done.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub note: Option<String>,
}

/// Where the credentials are.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(
        length(min = 1, max = 253),
        pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")
    )]
    pub name: String,
    /// The key of the kubeconfig. By default the first of value, value.yaml, kubeconfig and config.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub key: Option<String>,
    /// The kubeconfig's context. By default the current one, or the only one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub context: Option<String>,
    /// Kubeconfig, the default, or ArgoCD for one of Argo CD's cluster Secrets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<SecretFormat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum SecretFormat {
    Kubeconfig,
    ArgoCD,
}

/// How much the hub may ask of a cluster, and how long it waits.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// Requests a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    // Not `minimum`, which the server rounds down when the value is a whole number.
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "self >= 0.01", "message": "must be at least 0.01"},
    ]))]
    pub qps: Option<f64>,
    /// Requests allowed at once above qps.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 100_000))]
    pub burst: Option<u32>,
    /// Requests in flight.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 1000))]
    pub concurrency: Option<u32>,
    /// DNS, TCP, proxy and TLS together, such as 20s.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), pattern(DURATION))]
    pub connect_timeout: Option<String>,
    /// One request, body included.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), pattern(DURATION))]
    pub request_timeout: Option<String>,
}

/// How the hub judges a cluster.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HealthTimings {
    /// Time between probes, such as 1m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), pattern(DURATION))]
    pub probe_interval: Option<String>,
    /// How long a probe waits for its answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), pattern(DURATION))]
    pub probe_timeout: Option<String>,
    /// Silence after which the connection is pinged.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), pattern(DURATION))]
    pub keepalive_interval: Option<String>,
    /// How long a ping waits for its answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), pattern(DURATION))]
    pub keepalive_timeout: Option<String>,
    /// Failures in a row that make the cluster Unreachable.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 1000))]
    pub failure_threshold: Option<u32>,
    /// The longest delay before a reconnect.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), pattern(DURATION))]
    pub backoff_max: Option<String>,
}

/// What the hub last knew. It is written only when something changes.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = {"observedGeneration": -1}))]
pub struct WorkloadClusterStatus {
    /// Connecting, Healthy, Degraded, Unreachable, Suspended or Invalid.
    pub state: Option<String>,
    /// Why, as one word.
    pub reason: Option<String>,
    /// What happened and what to check.
    pub message: Option<String>,
    /// The stage that failed, if that is not the usual one for the reason.
    pub stage: Option<String>,
    /// When it entered this state.
    pub since: Option<Time>,
    /// True while it is Unreachable in planned downtime.
    pub expected_offline: Option<bool>,
    /// The last time that it was Unreachable. Set once it has left that state.
    pub last_outage: Option<LastOutage>,
    /// The API server's URL.
    pub server: Option<String>,
    /// The API server's version.
    pub kubernetes_version: Option<String>,
    /// The UID of the cluster's kube-system, from the first contact. The annotation
    /// clusterhub.dev/cluster-uid replaces it.
    pub cluster_uid: Option<String>,
    /// Which agent counts, if the cluster has one.
    pub agent: Option<AgentStatus>,
    /// What the hub has discovered the cluster from. The hub deletes no WorkloadCluster without it.
    pub origin: Option<OriginStatus>,
    /// The cluster's Nodes, as last seen.
    pub nodes: Option<NodeCounts>,
    /// The cluster's Cluster API Machines.
    pub machines: Option<MachineCounts>,
    /// How each ManifestSet stands here.
    #[serde(default)]
    pub manifest_sets: Vec<Delivery>,
    /// The cluster's outages, in the hub's own versioned format. `clusterhub outages` reads them.
    pub history: Option<String>,
    /// The hub that writes this status. No other does until it is cleared.
    pub hub: Option<String>,
    /// The replica of the hub that tracks it.
    pub replica: Option<String>,
    /// The generation that this status describes.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// Ready, Reconciling and Stalled as kstatus reads them, CredentialsValid, SettingsValid, and
    /// one for each reconciler.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// When a cluster became Unreachable, and when it was next available.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct LastOutage {
    /// When it became Unreachable.
    pub start: Time,
    /// When it was Healthy or Degraded again.
    pub end: Option<Time>,
}

/// What the hub has read from a joined cluster's join Secret, and its own CA.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentStatus {
    /// The hub's CA in PEM, which `clusterhub join` pins.
    pub hub_authority: String,
    /// Digests of the join token and of the key that has used it. Empty while no agent counts.
    pub enrolment: String,
    /// The resourceVersion of the join Secret.
    pub secret_version: String,
}

/// The object of another tool for which a discovered WorkloadCluster stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct OriginStatus {
    /// HUB/SOURCE/NAME, as in the annotation clusterhub.dev/discovered-from.
    pub name: String,
    /// The UID of a Cluster API Cluster.
    pub uid: String,
    /// Whether the hub saw that Cluster deleted, and not moved.
    pub deleted: bool,
}

/// How many Nodes there are.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ToSchema,
)]
#[serde(default)]
pub struct NodeCounts {
    /// All of them.
    pub total: i64,
    /// Those whose Ready condition is True.
    pub ready: i64,
}

/// How Machines match Nodes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema, ToSchema,
)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineCounts {
    /// All of them.
    pub total: i64,
    /// With a healthy Node.
    pub ready: i64,
    /// With no Node yet.
    pub pending: i64,
    /// Whose Node is gone.
    pub node_lost: i64,
    /// Whose Node is unready or under pressure.
    pub unhealthy: i64,
    /// Not judged, because the Nodes cannot be seen.
    pub unknown: i64,
}
