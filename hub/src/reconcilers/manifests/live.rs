//! An applied object as the hub watches it: whose it is, whether our fields are intact, and whether
//! it is healthy.

use cluster_tracker::{ClusterId, Projection};
use serde::Deserialize;
use serde_json::Value;

use super::parse::Identity;
use crate::objects::{Labels, heap, marks, or_default};

/// Annotation: `true` lets a protected kind be pruned, and `false` protects any object.
const PRUNE: &str = "clusterhub.dev/prune";
/// Annotation: `keep` is how a chart protects an object.
const HELM_POLICY: &str = "helm.sh/resource-policy";

/// Annotation: the digest of the manifest that was last applied. It shows a late write of an older
/// revision, which changes values but not who holds them.
pub const DIGEST: &str = "clusterhub.dev/digest";

/// Label on every applied object: the set's name, shortened to fit.
pub const SET_LABEL: &str = "clusterhub.dev/set";

/// What [`DIGEST`] says on a Job that is suspended until the inventory records it.
pub fn held_digest(digest: &str) -> String {
    format!("{digest}-held")
}

/// One set on one cluster.
#[derive(Clone)]
pub struct Owner {
    pub hub: String,
    pub set: String,
    /// As the annotation [`marks::OWNER`] has it.
    pub mark: String,
}

impl Owner {
    pub fn new(hub: &str, cluster: &ClusterId, set: &str) -> Self {
        Self {
            hub: hub.into(),
            set: set.into(),
            mark: format!("{}/{set}", marks::owner(hub, cluster)),
        }
    }

    pub fn owns(&self, live: &LiveObject) -> bool {
        live.owner.as_ref() == Some(&self.mark)
    }

    pub fn manager(&self) -> String {
        manager(&self.mark)
    }

    /// The name of the set with this mark, if it is of the same hub and registration.
    pub fn neighbour<'a>(&self, mark: &'a str) -> Option<&'a str> {
        mark.strip_prefix(self.mark.strip_suffix(&self.set)?)
    }
}

/// The field manager of the set that an owner mark names.
pub fn manager(owner: &str) -> String {
    format!(
        "clusterhub-{}",
        marks::label_value(owner.rsplit('/').next().unwrap_or_default())
    )
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Current,
    InProgress(String),
    Failed(String),
}

impl Health {
    pub fn of_failed_job() -> Self {
        Self::Failed("the Job failed".into())
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "Raw")]
pub struct LiveObject {
    pub uid: String,
    pub owner: Option<String>,
    /// A digest of the fields that the owner's manager holds. Whoever changes or removes one of
    /// them takes it out of that list, so metadata alone shows drift, while a status update or
    /// another field leaves it as it is.
    pub fields: String,
    /// None on an object that an earlier release applied.
    pub digest: Option<String>,
    /// Others than the owner have written more than its status.
    pub has_other_managers: bool,
    prune: Option<bool>,
    pub deleting: bool,
    pub health: Health,
}

impl Projection for LiveObject {
    fn heap_bytes(&self) -> Option<usize> {
        let message = match &self.health {
            Health::Current => None,
            Health::InProgress(message) | Health::Failed(message) => Some(message),
        };
        let optional = [self.owner.as_ref(), self.digest.as_ref(), message];
        Some(
            heap::of_texts([&self.uid, &self.fields])
                + heap::of_texts(optional.into_iter().flatten()),
        )
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Raw {
    metadata: RawMeta,
    spec: Value,
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawMeta {
    uid: String,
    generation: i64,
    deletion_timestamp: Option<String>,
    #[serde(deserialize_with = "or_default")]
    annotations: Labels,
    #[serde(deserialize_with = "or_default")]
    managed_fields: Vec<Value>,
}

impl From<Raw> for LiveObject {
    fn from(mut raw: Raw) -> Self {
        let owner = raw.metadata.annotations.remove(marks::OWNER);
        let ours = manager(owner.as_deref().unwrap_or_default());
        let is_ours = |entry: &&Value| entry["manager"] == ours && entry["operation"] == "Apply";
        let managers = &raw.metadata.managed_fields;
        let entry = managers.iter().find(is_ours);
        let annotation = |name: &str| raw.metadata.annotations.get(name).map(|value| value.trim());
        let is_kept_by_helm =
            annotation(HELM_POLICY).is_some_and(|policy| policy.eq_ignore_ascii_case("keep"));
        Self {
            owner,
            fields: entry
                .map(|entry| marks::digest(entry["fieldsV1"].to_string(), 16))
                .unwrap_or_default(),
            digest: annotation(DIGEST).map(String::from),
            has_other_managers: managers
                .iter()
                .any(|entry| !is_ours(&entry) && entry["subresource"] != "status"),
            // Anything but a clear yes keeps the object.
            prune: annotation(PRUNE)
                .map(|value| value.eq_ignore_ascii_case("true"))
                .or(is_kept_by_helm.then_some(false)),
            deleting: raw.metadata.deletion_timestamp.is_some(),
            health: health(&raw),
            uid: raw.metadata.uid,
        }
    }
}

impl LiveObject {
    pub fn may_be_pruned(&self, identity: &Identity) -> bool {
        self.prune.unwrap_or(!identity.holds_data())
    }

    pub fn is_held_at(&self, digest: &str) -> bool {
        self.digest == Some(held_digest(digest))
    }
}

/// Whether this kind's health is judged, for which its watch needs more than metadata.
pub fn has_health(identity: &Identity) -> bool {
    matches!(
        (identity.group.as_str(), identity.kind.as_str()),
        ("apps", "Deployment" | "DaemonSet" | "StatefulSet") | ("batch", "Job")
    )
}

/// The rules of kstatus. Items of a list carry no `kind`, so the kinds are told apart by their
/// fields.
fn health(object: &Raw) -> Health {
    let has = |field: &str| !object.spec[field].is_null();
    if !has("template") {
        Health::Current
    } else if has("completionMode") || has("backoffLimit") {
        object.job_health()
    } else if object.count("observedGeneration") != object.metadata.generation {
        Health::InProgress("its controller has not seen the change".into())
    } else if has("strategy") {
        object.deployment_health()
    } else if has("podManagementPolicy") {
        object.stateful_set_health()
    } else {
        object.daemon_set_health()
    }
}

fn current_if(pods_are_ready: bool) -> Health {
    if pods_are_ready {
        Health::Current
    } else {
        Health::InProgress("its pods are not all updated and ready".into())
    }
}

impl Raw {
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

    fn job_health(&self) -> Health {
        let holds = |kind: &str| {
            self.condition(kind)
                .is_some_and(|condition| condition["status"] == "True")
        };
        if holds("Failed") {
            return Health::of_failed_job();
        }
        current_if(holds("Complete") || !self.status["startTime"].is_null())
    }

    fn deployment_health(&self) -> Health {
        let progress = self
            .condition("Progressing")
            .map(|condition| &condition["reason"]);
        if progress.is_some_and(|reason| reason == "ProgressDeadlineExceeded") {
            return Health::Failed("its progress deadline was exceeded".into());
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
        let strategy = &self.spec["updateStrategy"];
        if strategy["type"] == "OnDelete" {
            return Health::Current;
        }
        let updated = match strategy["rollingUpdate"]["partition"].as_i64() {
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
    use serde_json::json;

    use super::*;

    #[test]
    fn workloads_are_judged_by_the_rules_of_kstatus() {
        let deployment = json!({"replicas": 2, "strategy": {}});
        let job = json!({"backoffLimit": 6});
        let stateful = json!({
            "replicas": 2,
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"rollingUpdate": {"partition": 1}},
        });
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
        for (spec, status, expected) in [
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
            (&json!({"updateStrategy": {}}), daemons(2), "Current"),
            (&json!({"updateStrategy": {}}), daemons(1), "InProgress"),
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
            object["spec"]["template"] = json!({});
            object["status"]
                .as_object_mut()
                .unwrap()
                .entry("observedGeneration")
                .or_insert(json!(2));
            let health = serde_json::from_value::<LiveObject>(object.clone())
                .unwrap()
                .health;
            assert!(
                format!("{health:?}").starts_with(expected),
                "{object}: {health:?}"
            );
        }
    }
}
