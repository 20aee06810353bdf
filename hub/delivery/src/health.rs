//! Judges whether an applied workload is healthy, by the rules of kstatus.

use cluster_tracker::Source;
use jiff::Timestamp;
use serde_json::Value;

/// `Why` is a fixed text for one object, and names the object for a whole set.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Health<Why = &'static str> {
    #[default]
    Current,
    InProgress(Why),
    Failed(Why),
}

impl Health {
    pub const FAILED_JOB: Self = Self::Failed("the Job failed");
    /// After an undo, a Deployment's controller first reports the old failure with the new
    /// generation. So this verdict may be about to end.
    pub const FAILED_BEFORE_CHANGE: Self =
        Self::Failed("its progress deadline was exceeded before its last change");
}

/// What an object's health is read from.
pub struct Workload {
    pub generation: i64,
    /// When it was last applied with a change, by its cluster's clock.
    pub changed_at: Option<Timestamp>,
    pub spec: Value,
    pub status: Value,
}

/// Their other kinds have no standard conditions, and some are large.
const BUILT_IN_GROUPS: [&str; 12] = [
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "apps",
    "autoscaling",
    "batch",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

const UNSEEN: Health = Health::InProgress("its controller has not seen the change");

/// A kind whose health is judged. Its watch needs more than metadata.
#[derive(Clone, Copy, PartialEq)]
pub enum WorkloadKind {
    Deployment,
    DaemonSet,
    StatefulSet,
    Job,
    Custom,
}

impl WorkloadKind {
    pub fn of(source: &Source) -> Option<Self> {
        match (source.api_version().split_once('/')?.0, source.plural()) {
            ("apps", "deployments") => Some(Self::Deployment),
            ("apps", "daemonsets") => Some(Self::DaemonSet),
            ("apps", "statefulsets") => Some(Self::StatefulSet),
            ("batch", "jobs") => Some(Self::Job),
            (group, _) if BUILT_IN_GROUPS.contains(&group) => None,
            _ => Some(Self::Custom),
        }
    }
}

fn current_if(pods_are_ready: bool) -> Health {
    if pods_are_ready {
        Health::Current
    } else {
        Health::InProgress("its pods are not all updated and ready")
    }
}

impl Workload {
    pub fn health(&self, kind: WorkloadKind) -> Health {
        match kind {
            WorkloadKind::Job => self.job_health(),
            WorkloadKind::Custom => self.custom_health(),
            _ if self.count("observedGeneration") != self.generation => UNSEEN,
            // Nothing replaces its pods, so there is nothing to wait for.
            _ if self.spec["updateStrategy"]["type"] == "OnDelete" => Health::Current,
            WorkloadKind::Deployment => self.deployment_health(),
            WorkloadKind::StatefulSet => self.stateful_set_health(),
            WorkloadKind::DaemonSet => self.daemon_set_health(),
        }
    }

    /// A number in the status, which leaves out those that are 0.
    fn count(&self, field: &str) -> i64 {
        self.status[field].as_i64().unwrap_or(0)
    }

    fn counts_are(&self, wanted: i64, fields: &[&str]) -> bool {
        fields.iter().all(|field| self.count(field) == wanted)
    }

    fn replicas(&self) -> i64 {
        self.spec["replicas"].as_i64().unwrap_or(1)
    }

    fn condition(&self, kind: &str) -> Option<&Value> {
        self.status["conditions"]
            .as_array()?
            .iter()
            .find(|condition| condition["type"] == kind)
    }

    fn holds(&self, kind: &str) -> bool {
        self.condition(kind)
            .is_some_and(|condition| condition["status"] == "True")
    }

    fn custom_health(&self) -> Health {
        let is_outdated = |part: &Value| {
            let observed = part["observedGeneration"].as_i64();
            observed.is_some_and(|observed| observed != self.generation)
        };
        let ready = self.condition("Ready");
        let verdicts = [Some(&self.status), ready, self.condition("Stalled")];
        if verdicts.into_iter().flatten().any(is_outdated) {
            UNSEEN
        } else if self.holds("Stalled") {
            Health::Failed("its condition Stalled is true")
        } else if self.holds("Reconciling") {
            Health::InProgress("its condition Reconciling is true")
        } else if ready.is_some() && !self.holds("Ready") {
            Health::InProgress("its condition Ready is not true")
        } else {
            Health::Current
        }
    }

    fn job_health(&self) -> Health {
        if self.holds("Failed") {
            return Health::FAILED_JOB;
        }
        current_if(self.holds("Complete") || !self.status["startTime"].is_null())
    }

    fn deployment_health(&self) -> Health {
        let progressing = self.condition("Progressing");
        let progress = progressing.map(|condition| &condition["reason"]);
        if progress.is_some_and(|reason| reason == "ProgressDeadlineExceeded") {
            let failed_at: Option<Timestamp> = progressing
                .and_then(|condition| condition["lastUpdateTime"].as_str()?.parse().ok());
            if failed_at.is_some() && failed_at <= self.changed_at {
                return Health::FAILED_BEFORE_CHANGE;
            }
            return Health::Failed("its progress deadline was exceeded");
        }
        let counts = [
            "replicas",
            "updatedReplicas",
            "readyReplicas",
            "availableReplicas",
        ];
        let rolled_out = progress.is_none_or(|reason| reason == "NewReplicaSetAvailable");
        let available = self
            .condition("Available")
            .is_none_or(|condition| condition["status"] == "True");
        current_if(self.counts_are(self.replicas(), &counts) && rolled_out && available)
    }

    fn stateful_set_health(&self) -> Health {
        let updated = match self.spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64() {
            Some(partition) => self.count("updatedReplicas") >= self.replicas() - partition,
            None => self.status["currentRevision"] == self.status["updateRevision"],
        };
        current_if(updated && self.counts_are(self.replicas(), &["replicas", "readyReplicas"]))
    }

    fn daemon_set_health(&self) -> Health {
        let counts = [
            "currentNumberScheduled",
            "updatedNumberScheduled",
            "numberAvailable",
            "numberReady",
        ];
        current_if(self.counts_are(self.count("desiredNumberScheduled"), &counts))
    }
}

#[cfg(test)]
mod tests {
    use cluster_tracker::{Projection, Source};
    use serde_json::json;

    use crate::live::LiveObject;

    #[test]
    fn workloads_are_judged_by_the_rules_of_kstatus() {
        let deployment = (
            Source::new("apps/v1", "deployments"),
            json!({"replicas": 2}),
        );
        let job = (Source::new("batch/v1", "jobs"), json!({}));
        let daemon_set = (Source::new("apps/v1", "daemonsets"), json!({}));
        let partitioned =
            json!({"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": 1}}});
        let stateful = (Source::new("apps/v1", "statefulsets"), partitioned);
        let daemons = |ready: i64| {
            json!({
                "desiredNumberScheduled": 2,
                "currentNumberScheduled": 2,
                "updatedNumberScheduled": 2,
                "numberAvailable": ready,
                "numberReady": ready,
            })
        };
        let pods = |total: i64| {
            json!({
                "replicas": total,
                "updatedReplicas": 2,
                "readyReplicas": 2,
                "availableReplicas": 2,
            })
        };
        for ((source, spec), status, expected) in [
            (&deployment, pods(2), "Current"),
            (&deployment, pods(3), "InProgress"),
            (
                &deployment,
                json!({
                    "observedGeneration": 1,
                    "conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}],
                }),
                "InProgress",
            ),
            (
                &deployment,
                json!({
                    "conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}],
                }),
                "Failed",
            ),
            (
                &stateful,
                json!({"replicas": 2, "readyReplicas": 2, "updatedReplicas": 1}),
                "Current",
            ),
            (
                &stateful,
                json!({"replicas": 2, "readyReplicas": 2}),
                "InProgress",
            ),
            (&daemon_set, daemons(2), "Current"),
            (&daemon_set, daemons(1), "InProgress"),
            (&job, json!({}), "InProgress"),
            (
                &job,
                json!({"startTime": "2026-01-01T00:00:00Z"}),
                "Current",
            ),
            (
                &job,
                json!({"conditions": [{"type": "Failed", "status": "True"}]}),
                "Failed",
            ),
        ] {
            let mut object = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
            object["status"]
                .as_object_mut()
                .unwrap()
                .entry("observedGeneration")
                .or_insert(json!(2));
            let health = LiveObject::decode(object.to_string().as_bytes(), source)
                .unwrap()
                .health;
            assert!(
                format!("{health:?}").starts_with(expected),
                "{object}: {health:?}"
            );
        }
    }
}
