//! One cluster as the hub sees it. REST, status and metrics are each mapped from this, and never
//! read back.

use std::{collections::BTreeMap, ops::AddAssign, time::Duration};

use cluster_tracker::{Cluster, ClusterId, QueueStats, Reason, Stage, State};
use clusterhub_api::{MachineCounts, NodeCounts, WorkloadClusterSpec, rest};
use jiff::Timestamp;

use super::downtime::{Downtime, Expectation};
use crate::{
    clock,
    kubernetes::{
        Labels, Meta,
        conditions::{CREDENTIALS_VALID, Condition, ConditionStatus},
    },
    workload_cluster::{Status, WorkloadCluster, delivery::Delivery},
};

pub const STATES: [State; 6] = [
    State::Connecting,
    State::Healthy,
    State::Degraded,
    State::Unreachable,
    State::Suspended,
    State::Invalid,
];

#[derive(Clone, Debug)]
pub struct ClusterView {
    pub id: ClusterId,
    pub labels: Labels,
    pub state: State,
    pub reason: StateReason,
    pub message: String,
    /// The stage that failed, if one did.
    pub stage: Option<Stage>,
    pub expectation: Expectation,
    pub link_profile: Option<String>,
    /// When the cluster entered this state.
    pub since: Timestamp,
    pub server: Option<String>,
    pub kubernetes_version: Option<String>,
    /// The UID of `kube-system` in the cluster that answers.
    pub cluster_uid: Option<String>,
    pub credentials_expire_at: Option<Timestamp>,
    pub probe: ProbeRecord,
    /// None until the Nodes have been listed.
    pub nodes: Option<NodeCounts>,
    pub capacity: Option<Capacity>,
    pub kubelet_versions: BTreeMap<String, i64>,
    pub machines: Option<MachineCounts>,
    pub deliveries: Vec<Delivery>,
    /// The verdict of each reconciler, and those on its registration.
    pub conditions: Vec<Condition>,
    /// Whether the cached figures may be out of date.
    pub stale: bool,
    /// The verdict is the stored one, since this replica has none of its own yet.
    pub inherited: bool,
    pub queue: QueueDepth,
    /// The replica that tracks it.
    pub replica: Option<String>,
}

/// Reasons are an open set, so during an upgrade another replica may store one that this release
/// does not know.
#[derive(Clone, Debug, PartialEq)]
pub enum StateReason {
    Known(Reason),
    Other(String),
}

impl StateReason {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Known(reason) => reason.as_str(),
            Self::Other(name) => name,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ProbeRecord {
    pub last_success: Option<Timestamp>,
    pub consecutive_failures: u32,
    pub next_attempt: Option<Timestamp>,
    pub round_trip: Option<Duration>,
}

/// What one Node can hold, or several together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Capacity {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub pods: u64,
}

impl AddAssign for Capacity {
    /// Saturates, since a cluster can claim any capacity.
    fn add_assign(&mut self, other: Self) {
        self.cpu_millis = self.cpu_millis.saturating_add(other.cpu_millis);
        self.memory_bytes = self.memory_bytes.saturating_add(other.memory_bytes);
        self.pods = self.pods.saturating_add(other.pods);
    }
}

impl From<Capacity> for rest::Capacity {
    fn from(capacity: Capacity) -> Self {
        Self {
            cpu_millis: capacity.cpu_millis,
            memory_bytes: capacity.memory_bytes,
            pods: capacity.pods,
        }
    }
}

/// Keys, over all reconcilers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct QueueDepth {
    pub ready: usize,
    pub running: usize,
    pub parked: usize,
}

impl QueueDepth {
    pub fn of(cluster: &Cluster) -> Self {
        let mut depth = Self::default();
        for queue in cluster.queues() {
            depth += Self::from(&queue);
        }
        depth
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}

impl From<&QueueStats> for QueueDepth {
    fn from(queue: &QueueStats) -> Self {
        Self {
            ready: queue.ready,
            running: queue.running,
            parked: queue.parked,
        }
    }
}

impl From<QueueDepth> for rest::Queue {
    fn from(depth: QueueDepth) -> Self {
        Self {
            ready: depth.ready,
            running: depth.running,
            parked: depth.parked,
        }
    }
}

impl AddAssign for QueueDepth {
    fn add_assign(&mut self, other: Self) {
        self.ready += other.ready;
        self.running += other.running;
        self.parked += other.parked;
    }
}

impl ClusterView {
    /// What the tracker knows of a cluster, before the reconcilers add to it.
    pub(super) fn of_tracked(cluster: &Cluster, replica: &str) -> Self {
        let health = cluster.health();
        Self {
            id: cluster.id().clone(),
            labels: cluster.labels(),
            state: health.state,
            reason: StateReason::Known(health.reason),
            message: health.message,
            stage: health.stage,
            expectation: Expectation::default(),
            link_profile: None,
            since: health.since,
            server: health.server,
            kubernetes_version: health.kubernetes_version,
            cluster_uid: health.cluster_uid,
            credentials_expire_at: health.credentials_expire_at,
            probe: ProbeRecord {
                last_success: health.last_success,
                consecutive_failures: health.consecutive_failures,
                next_attempt: health.next_attempt,
                round_trip: health.round_trip,
            },
            nodes: None,
            capacity: None,
            kubelet_versions: BTreeMap::new(),
            machines: None,
            deliveries: Vec::new(),
            conditions: Vec::new(),
            stale: !health.state.is_available(),
            inherited: false,
            queue: QueueDepth::of(cluster),
            replica: Some(replica.into()),
        }
    }

    pub fn note_downtime(&mut self, downtime: &Downtime) {
        self.expectation = downtime.expectation(&self.id);
        self.link_profile = downtime.profile(&self.id);
    }

    pub fn is_offline_as_expected(&self) -> bool {
        self.state == State::Unreachable && self.expectation.is_offline
    }

    /// The stage as it is stored: only if the reason does not imply it.
    pub fn unusual_stage(&self) -> Option<String> {
        let stage = self.stage?;
        let is_usual =
            matches!(self.reason, StateReason::Known(known) if known.stage() == self.stage);
        (!is_usual).then(|| stage.to_string())
    }

    /// Whether the Nodes have yet to be listed. They never are without the right to.
    pub fn awaits_nodes(&self) -> bool {
        self.nodes.is_none() && self.stale
    }

    /// Whether it is the hub's own fault that the cluster cannot be reached.
    pub fn is_hub_fault(&self) -> bool {
        self.state == State::Unreachable && self.reason == StateReason::Known(Reason::HubFault)
    }

    pub fn has_unready_nodes(&self) -> bool {
        self.nodes.is_some_and(|nodes| nodes.ready < nodes.total)
    }

    /// A Secret can hold well-formed credentials that do not work.
    pub(super) fn note_rejected_credentials(&mut self) {
        let were_rejected = match &self.reason {
            StateReason::Known(Reason::Unauthorized | Reason::InvalidCredentials) => true,
            StateReason::Known(Reason::CertificateExpired) => self.stage == Some(Stage::Auth),
            _ => false,
        };
        let claims_validity = |condition: &&mut Condition| {
            condition.kind == CREDENTIALS_VALID && condition.status == ConditionStatus::True
        };
        if were_rejected && let Some(condition) = self.conditions.iter_mut().find(claims_validity) {
            *condition = Condition::fails(CREDENTIALS_VALID, self.reason.as_str(), &self.message);
        }
    }

    /// For reports on a cluster whose registration is gone.
    pub fn of_removed(id: &ClusterId, labels: &Labels) -> Self {
        let gone = WorkloadCluster {
            metadata: Meta {
                namespace: id.namespace().into(),
                name: id.name().into(),
                labels: labels.clone(),
                ..Meta::default()
            },
            spec: WorkloadClusterSpec::default(),
            status: Status::default(),
        };
        Self {
            state: State::Invalid,
            reason: StateReason::Known(Reason::NotRegistered),
            ..Self::of_stored(&gone)
        }
    }

    /// What a WorkloadCluster's status says. The view is stale unless the caller knows that a live
    /// replica keeps the status current.
    pub fn of_stored(stored: &WorkloadCluster) -> Self {
        let status = &stored.status;
        let reason = match (stored.reason(), &status.reason) {
            (Some(reason), _) => StateReason::Known(reason),
            (None, Some(name)) => StateReason::Other(name.to_string()),
            (None, None) => StateReason::Known(Reason::Pending),
        };
        let conditions = status
            .conditions()
            .map(|stored| Condition::from_stored(&stored));
        Self {
            id: ClusterId::new(&stored.metadata.namespace, &stored.metadata.name),
            labels: stored.metadata.labels.clone(),
            state: stored.state().unwrap_or(State::Connecting),
            reason,
            message: status
                .message
                .as_deref()
                .unwrap_or("waiting for the hub to take it up")
                .into(),
            stage: stored_stage(stored),
            expectation: Expectation::default(),
            link_profile: None,
            since: status
                .since
                .as_ref()
                .map_or_else(clock::now, |since| since.0),
            server: status.server.as_deref().map(Into::into),
            kubernetes_version: status.kubernetes_version.as_deref().map(Into::into),
            cluster_uid: None,
            credentials_expire_at: None,
            probe: ProbeRecord::default(),
            nodes: status.nodes,
            capacity: None,
            kubelet_versions: BTreeMap::new(),
            machines: status.machines.as_deref().copied(),
            deliveries: stored.deliveries().collect(),
            // The others only repeat the state.
            conditions: conditions
                .filter(|condition| !condition.is_kstatus())
                .collect(),
            stale: true,
            inherited: false,
            queue: QueueDepth::default(),
            replica: status.replica.as_deref().map(Into::into),
        }
    }
}

fn stored_stage(stored: &WorkloadCluster) -> Option<Stage> {
    let named = stored
        .status
        .stage
        .as_ref()
        .and_then(|name| name.parse().ok());
    named.or_else(|| stored.reason()?.stage())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_a_later_release_stored_is_passed_on_as_it_is() {
        let status = json!({
            "state": "Unreachable",
            "reason": "Sunspots",
            "manifestSets": [{"state": "Soaking"}],
        });
        let stored =
            json!({"metadata": {}, "spec": {"secretRef": {"name": "a"}}, "status": status});
        let mut view = ClusterView::of_stored(&serde_json::from_value(stored).unwrap());
        assert_eq!(
            (view.state, view.reason.as_str()),
            (State::Unreachable, "Sunspots")
        );
        assert_eq!(
            clusterhub_api::Delivery::from(view.deliveries.remove(0)).state,
            "Soaking"
        );
    }

    #[test]
    fn a_stored_timeout_keeps_its_stage() {
        let status = json!({"reason": "ConnectTimeout", "stage": "Tls"});
        let stored =
            json!({"metadata": {}, "spec": {"secretRef": {"name": "a"}}, "status": status});
        assert_eq!(
            stored_stage(&serde_json::from_value(stored).unwrap()),
            Some(Stage::Tls)
        );
    }
}
