//! The bodies of the REST API.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Delivery, DeliveryCounts, MachineCounts, Maintenance, NodeCounts};

macro_rules! bodies {
    ($($body:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, ToSchema)]
        #[serde(default, rename_all = "camelCase")]
        $body
    )*};
}

mod history;
mod hub;

pub use history::*;
pub use hub::*;

bodies! {
    /// One cluster.
    pub struct Cluster {
        /// The namespace of its registration.
        pub namespace: String,
        /// The name of its registration.
        pub name: String,
        /// The labels of its registration.
        pub labels: BTreeMap<String, String>,
        /// Connecting, Healthy, Degraded, Unreachable, Suspended or Invalid.
        pub state: String,
        /// Why, as one word from an open set.
        pub reason: String,
        /// What happened and what to check.
        pub message: String,
        /// The stage that failed, if one did: Config, Dns, Tcp, Tls, Auth, Readiness or Caches.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub stage: Option<String>,
        /// Whether it is in an offline window or in maintenance, whatever its state.
        pub expected_offline: bool,
        /// When that ends; none if it is not within a week.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub expected_offline_until: Option<Timestamp>,
        /// The cluster's maintenance, while that lasts.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub maintenance: Option<Maintenance>,
        /// The LinkProfile that applies to it.
        pub link_profile: Option<String>,
        /// When it entered this state.
        pub since: Timestamp,
        /// The API server's URL.
        pub server: Option<String>,
        /// The API server's version.
        pub kubernetes_version: Option<String>,
        /// When the client certificate or token expires, if it says.
        pub credentials_expire_at: Option<Timestamp>,
        /// The cluster's health probe.
        pub probe: Probe,
        /// The cluster's Nodes; null until they have been listed.
        pub nodes: Option<NodeCounts>,
        /// What its Nodes add up to.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub capacity: Option<Capacity>,
        /// The cluster's Nodes, counted by kubelet version.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        pub kubelet_versions: BTreeMap<String, i64>,
        /// The cluster's Cluster API Machines.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub machines: Option<MachineCounts>,
        /// How each ManifestSet stands here.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub manifest_sets: Vec<Delivery>,
        /// The verdict of each reconciler that runs on it, and on its credentials.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub conditions: Vec<Condition>,
        /// Whether the cached figures may be out of date.
        pub stale: bool,
        /// The cluster's work, over all reconcilers.
        pub queue: Queue,
        /// The replica of the hub that tracks it.
        pub replica: Option<String>,
        /// The cluster's recent transitions, oldest first. Only when one cluster is asked for.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub transitions: Option<Vec<Transition>>,
        /// The cluster's watches. Only when one cluster is asked for.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub caches: Option<Vec<Cache>>,
        /// The cluster's callers through the proxy, over all replicas. Only when one cluster is asked for,
        /// and the proxy is on.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub callers: Option<Callers>,
        /// Up to 20 other registrations of the same API server, as `NAMESPACE/NAME`. Only when one
        /// cluster is asked for.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub twins: Vec<String>,
        /// The name that Argo CD has for it, if that is another. Only when one cluster is asked for.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub argocd_name: Option<String>,
        /// Up to 200 Kustomizations, HelmReleases and Applications that are failing there. Only when
        /// one cluster is asked for.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub failing: Vec<FailingObject>,
        /// How many more are failing.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub more_failing: Option<usize>,
    }

    /// An object of Flux or Argo CD that is failing.
    pub struct FailingObject {
        /// Kustomization, HelmRelease or Application.
        pub kind: String,
        /// The object's namespace in the management cluster.
        pub namespace: String,
        /// The object's name.
        pub name: String,
        /// Why, as one word.
        pub reason: String,
        /// What its controller says.
        pub message: String,
        /// When it last failed.
        pub at: Option<Timestamp>,
    }

    /// The callers of each cluster that has had any, over all replicas.
    pub struct CallersList {
        /// Whether the proxy is on.
        pub enabled: bool,
        /// By `NAMESPACE/NAME` of the cluster.
        pub clusters: BTreeMap<String, Callers>,
        /// The replicas that did not answer, and so are not counted.
        pub missing_replicas: Vec<String>,
    }

    /// What the proxy has done for those who call a cluster. Registrations that share an address and
    /// a route share these figures. A replica counts from its start.
    pub struct Callers {
        /// Streams that are open or being dialled.
        pub streams: u64,
        /// Streams and dials that were cut, because the cluster was lost.
        pub released: u64,
        /// Requests that were refused, because the cluster was unreachable.
        pub refused: u64,
        /// Whether a replica is refusing them now.
        pub refusing: bool,
        /// The replicas that did not answer, and so are not counted.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub missing_replicas: Vec<String>,
    }

    /// A cluster's health probe.
    pub struct Probe {
        /// When it last passed.
        pub last_success: Option<Timestamp>,
        /// Failed probes and missed pings since then.
        pub consecutive_failures: u32,
        /// When it runs next.
        pub next_attempt: Option<Timestamp>,
        /// How long the last good one took.
        pub round_trip_millis: Option<f64>,
    }

    /// Queued work.
    pub struct Queue {
        /// Keys that wait only for their turn.
        pub ready: usize,
        /// Keys being reconciled.
        pub running: usize,
        /// Keys that wait for their cluster.
        pub parked: usize,
    }

    /// The capacity of one Node or of several.
    pub struct Capacity {
        /// Thousandths of a core.
        pub cpu_millis: u64,
        /// Bytes of memory.
        pub memory_bytes: u64,
        /// Pods.
        pub pods: u64,
    }

    /// One verdict on a cluster.
    pub struct Condition {
        /// What is judged, such as HostEndpointsReady.
        pub r#type: String,
        /// True, False or Unknown.
        pub status: String,
        /// Why, as one word.
        pub reason: String,
        /// What happened and what to check.
        pub message: String,
        /// The objects concerned, by state.
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        pub counts: BTreeMap<String, i64>,
    }

    /// A change of state or reason.
    pub struct Transition {
        /// When.
        pub at: Timestamp,
        /// The state entered.
        pub state: String,
        /// Why.
        pub reason: String,
        /// What happened.
        pub message: String,
    }

    /// One watch.
    pub struct Cache {
        /// Such as nodes.
        pub resource: String,
        /// Syncing, Synced, Stale, Incomplete, Forbidden, Absent or Failed.
        pub state: String,
        /// What is wrong.
        pub message: Option<String>,
        /// How many objects it holds.
        pub objects: usize,
    }

    /// A page of clusters, sorted by namespace and name.
    pub struct ClusterList {
        /// The clusters.
        pub items: Vec<Cluster>,
        /// Pass it as `continue` for the next page; null on the last.
        pub r#continue: Option<String>,
    }

    /// A cluster's Nodes, from the cache.
    pub struct NodeList {
        /// Sorted by name.
        pub items: Vec<Node>,
        /// Whether they may be out of date.
        pub stale: bool,
    }

    /// One Node.
    pub struct Node {
        /// The Node's name.
        pub name: String,
        /// Whether its Ready condition is True.
        pub ready: bool,
        /// Why it is not ready.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reason: Option<String>,
        /// The same, for a person.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub message: Option<String>,
        /// Since when it is not ready, by its cluster's clock.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub since: Option<Timestamp>,
        /// Those of MemoryPressure, DiskPressure and PIDPressure that hold.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub pressures: Vec<String>,
        /// Whether it is cordoned.
        pub unschedulable: bool,
        /// The Node's kubelet's version.
        pub kubelet_version: String,
        /// The Node's capacity.
        pub capacity: Capacity,
        /// The Node's SR-IOV state, where that operator runs.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub sriov: Option<Sriov>,
    }

    /// One Node's SR-IOV state.
    pub struct Sriov {
        /// Succeeded, Failed, InProgress or empty.
        pub sync_status: String,
        /// The operator's last error.
        pub last_sync_error: String,
        /// Virtual functions that exist.
        pub configured_vfs: u64,
        /// Virtual functions that the cards can have.
        pub total_vfs: u64,
    }

    /// A cluster's Cluster API Machines, from the cache.
    pub struct MachineList {
        /// Sorted by name.
        pub items: Vec<Machine>,
        /// Whether they may be out of date.
        pub stale: bool,
    }

    /// One Machine, joined to its Node.
    pub struct Machine {
        /// The Machine's name.
        pub name: String,
        /// Whether it has a healthy Node; null while that is unknown.
        pub ready: Option<bool>,
        /// Ready, Pending, NodeLost, Unhealthy or Unknown.
        pub state: String,
        /// The Machine's Node's name.
        pub node: Option<String>,
        /// The Machine's provider ID.
        pub provider_id: Option<String>,
    }

    /// The clusters that the caller may see, added up.
    pub struct Summary {
        /// How many there are.
        pub total: usize,
        /// How many are in each state.
        pub states: BTreeMap<String, usize>,
        /// How many may be out of date.
        pub stale: usize,
        /// How many are Unreachable in planned downtime. They count under `states` too.
        pub expected_offline: usize,
        /// How many have a Node that is not ready.
        pub with_unready_nodes: usize,
        /// Their Nodes.
        pub nodes: NodeCounts,
        /// How many run each Kubernetes version.
        pub versions: BTreeMap<String, usize>,
        /// Their work on the replica that answers.
        pub queue: Queue,
    }

    /// The queues at one moment.
    pub struct Sample {
        /// When.
        pub at: Timestamp,
        /// Their depth.
        pub queue: Queue,
        /// The longest that a ready key waited since the sample before.
        pub max_wait_millis: f64,
    }

    /// ManifestSets, sorted by namespace and name.
    pub struct ManifestSetList {
        /// The sets.
        pub items: Vec<ManifestSet>,
    }

    /// One ManifestSet.
    pub struct ManifestSet {
        /// The set's namespace.
        pub namespace: String,
        /// The set's name.
        pub name: String,
        /// A digest of its manifests.
        pub revision: Option<String>,
        /// The reason of its Ready condition.
        pub reason: String,
        /// The message of its Ready condition.
        pub message: String,
        /// Whether it cannot go on without a person, as when a source is broken.
        pub stalled: bool,
        /// Of its workloads: Healthy, Progressing, Unhealthy or Unknown.
        pub health: String,
        /// The cluster and the workload that are not healthy, or why the health is unknown.
        pub health_message: String,
        /// The set's clusters, by progress.
        pub clusters: DeliveryCounts,
        /// How it stands on each selected cluster, by the cluster's name. Only when one set is
        /// asked for.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub deliveries: Option<BTreeMap<String, Delivery>>,
    }

    /// Puts a cluster into maintenance. Give one of `until` and `for`.
    pub struct MaintenanceRequest {
        /// When it ends.
        pub until: Option<Timestamp>,
        /// How long it lasts from now, such as 2h.
        pub r#for: Option<String>,
        /// What is being done, in up to 256 characters.
        pub note: Option<String>,
    }

    /// An error, as RFC 9457 describes it.
    pub struct Problem {
        /// The name of the HTTP status.
        pub title: String,
        /// The HTTP status.
        pub status: u16,
        /// What went wrong.
        pub detail: String,
    }
}
