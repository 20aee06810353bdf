//! A WorkloadCluster's status, in a form that takes little memory. Every replica holds that of every
//! cluster.

use clusterhub_api::{
    AgentStatus, Delivery, LastOutage, MachineCounts, NodeCounts, OriginStatus,
    WorkloadClusterStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde::{Deserialize, Serialize};

use crate::{
    compact::{Compressed, Interned},
    kubernetes::heap,
};

/// The fields are those of [`WorkloadClusterStatus`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(from = "WorkloadClusterStatus", into = "WorkloadClusterStatus")]
pub struct Status {
    pub state: Option<Interned<str>>,
    pub reason: Option<Interned<str>>,
    pub message: Option<Interned<str>>,
    pub stage: Option<Interned<str>>,
    pub since: Option<Time>,
    pub expected_offline: Option<bool>,
    pub last_outage: Option<LastOutage>,
    pub server: Option<Box<str>>,
    pub kubernetes_version: Option<Interned<str>>,
    pub cluster_uid: Option<Box<str>>,
    pub agent: Option<Box<AgentStatus>>,
    pub origin: Option<Box<OriginStatus>>,
    pub nodes: Option<NodeCounts>,
    pub machines: Option<Box<MachineCounts>>,
    pub manifest_sets: Box<[Interned<Delivery>]>,
    history: Option<Compressed<String>>,
    pub hub: Option<Interned<str>>,
    pub replica: Option<Interned<str>>,
    pub observed_generation: i64,
    conditions: Box<[TimedCondition]>,
}

#[derive(Clone, Debug, PartialEq)]
struct TimedCondition {
    since: Time,
    verdict: Interned<Verdict>,
}

/// The part of a condition that clusters have alike.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Verdict {
    kind: String,
    status: String,
    reason: String,
    message: String,
    observed_generation: Option<i64>,
}

impl Status {
    pub fn has_history(&self) -> bool {
        self.history.is_some()
    }

    pub fn history(&self) -> Option<String> {
        self.history.as_ref().map(Compressed::open)
    }

    pub fn conditions(&self) -> impl Iterator<Item = Condition> {
        self.conditions.iter().map(Condition::from)
    }

    /// A message counts for each cluster that has it, since a tenant can make them all differ.
    pub(super) fn heap_bytes(&self) -> usize {
        let messages = self.manifest_sets.iter().map(|set| &set.message);
        let history = self.history.as_ref().map_or(0, Compressed::heap_bytes);
        history + heap::of_texts(messages)
    }
}

impl From<Condition> for TimedCondition {
    fn from(condition: Condition) -> Self {
        Self {
            since: condition.last_transition_time,
            verdict: Interned::new(Verdict {
                kind: condition.type_,
                status: condition.status,
                reason: condition.reason,
                message: condition.message,
                observed_generation: condition.observed_generation,
            }),
        }
    }
}

impl From<&TimedCondition> for Condition {
    fn from(TimedCondition { since, verdict }: &TimedCondition) -> Self {
        Self {
            last_transition_time: since.clone(),
            type_: verdict.kind.clone(),
            status: verdict.status.clone(),
            reason: verdict.reason.clone(),
            message: verdict.message.clone(),
            observed_generation: verdict.observed_generation,
        }
    }
}

impl From<WorkloadClusterStatus> for Status {
    fn from(whole: WorkloadClusterStatus) -> Self {
        Self {
            state: whole.state.map(Into::into),
            reason: whole.reason.map(Into::into),
            message: whole.message.map(Into::into),
            stage: whole.stage.map(Into::into),
            since: whole.since,
            expected_offline: whole.expected_offline,
            last_outage: whole.last_outage,
            server: whole.server.map(Into::into),
            kubernetes_version: whole.kubernetes_version.map(Into::into),
            cluster_uid: whole.cluster_uid.map(Into::into),
            agent: whole.agent.map(Box::new),
            origin: whole.origin.map(Box::new),
            nodes: whole.nodes,
            machines: whole.machines.map(Box::new),
            manifest_sets: whole.manifest_sets.into_iter().map(Interned::new).collect(),
            history: whole.history.as_ref().map(Compressed::of),
            hub: whole.hub.map(Into::into),
            replica: whole.replica.map(Into::into),
            observed_generation: whole.observed_generation,
            conditions: whole.conditions.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<Status> for WorkloadClusterStatus {
    fn from(status: Status) -> Self {
        let owned = |text: Interned<str>| text.to_string();
        Self {
            history: status.history(),
            conditions: status.conditions().collect(),
            state: status.state.map(owned),
            reason: status.reason.map(owned),
            message: status.message.map(owned),
            stage: status.stage.map(owned),
            since: status.since,
            expected_offline: status.expected_offline,
            last_outage: status.last_outage,
            server: status.server.map(Into::into),
            kubernetes_version: status.kubernetes_version.map(owned),
            cluster_uid: status.cluster_uid.map(Into::into),
            agent: status.agent.map(|agent| *agent),
            origin: status.origin.map(|origin| *origin),
            nodes: status.nodes,
            machines: status.machines.map(|machines| *machines),
            manifest_sets: status
                .manifest_sets
                .iter()
                .map(|set| Delivery::clone(set))
                .collect(),
            hub: status.hub.map(owned),
            replica: status.replica.map(owned),
            observed_generation: status.observed_generation,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_field_comes_back_as_it_was_stored() {
        let time = "2027-01-01T00:00:00Z";
        let condition = json!({
            "type": "a", "status": "b", "reason": "c", "message": "d",
            "observedGeneration": 2, "lastTransitionTime": time,
        });
        let stored = json!({
            "state": "e", "reason": "f", "message": "g", "stage": "h", "since": time,
            "expectedOffline": true, "lastOutage": {"start": time, "end": null},
            "server": "i", "kubernetesVersion": "j", "clusterUid": "k",
            "agent": {"hubAuthority": "l", "enrolment": "m", "secretVersion": "n"},
            "origin": {"name": "o", "uid": "p", "deleted": true},
            "nodes": {"total": 3, "ready": 1},
            "machines": MachineCounts { total: 4, ..MachineCounts::default() },
            "manifestSets": [{"name": "q", "revision": "r", "state": "s", "message": "t"}],
            "history": "not even \"JSON\" \u{1f4a5}", "hub": "u", "replica": "v",
            "observedGeneration": 5, "conditions": [condition],
        });
        assert_eq!(json!(Status::deserialize(&stored).unwrap()), stored);
    }
}
