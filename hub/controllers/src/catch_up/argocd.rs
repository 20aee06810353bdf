//! Reads Argo CD's Applications, and asks for another try.
//!
//! Argo CD does not repeat a failed automated sync for as long as `status.operationState` records
//! it, and that record also holds the delay before a retry. So the hub removes the record, and asks
//! for a refresh. Writing `operation` would bypass Argo CD's own checks, such as the one against
//! pruning everything.

use cluster_tracker::Source;
use clusterhub_core::{
    credentials::argocd::is_set,
    kubernetes::{Meta, or_default},
    origins::{ArgoSecret, SKIP_RECONCILE},
};
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::object::{Failure, GitOpsObject, Kind, RawCondition, Remedy, Target, Tool};

const REFRESH: &str = "argocd.argoproj.io/refresh";

pub struct Applications;

impl Tool for Applications {
    const KIND: Kind = Kind::Application;
    const RECONCILER: &'static str = "catch-up-applications";
    type Raw = RawApplication;

    fn sources(namespace: &str) -> [Source; 2] {
        let source = Source::new("argoproj.io/v1alpha1", "applications");
        let source = source.within(namespace).optional();
        [source.clone(), source]
    }

    fn request(remedy: Remedy, _: Timestamp) -> Value {
        let mut patch = json!({"metadata": {"annotations": {REFRESH: "normal"}}});
        if remedy == Remedy::Reset {
            // The status of an Application is no subresource.
            patch["status"] = json!({"operationState": null});
        }
        patch
    }
}

#[derive(Deserialize)]
pub struct RawApplication {
    metadata: Meta,
    #[serde(default, deserialize_with = "or_default")]
    spec: RawSpec,
    #[serde(default, deserialize_with = "or_default")]
    status: RawStatus,
    operation: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    destination: RawDestination,
    #[serde(deserialize_with = "or_default")]
    sync_policy: RawPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawDestination {
    server: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawPolicy {
    automated: Option<RawAutomated>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawAutomated {
    enabled: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    controller_namespace: Option<String>,
    reconciled_at: Option<Timestamp>,
    sync: RawCondition,
    health: RawCondition,
    operation_state: Option<RawOperationState>,
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<RawCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawOperationState {
    phase: String,
    message: String,
    finished_at: Option<Timestamp>,
    operation: RawOperation,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawOperation {
    initiated_by: RawInitiator,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawInitiator {
    automated: bool,
}

impl From<RawApplication> for GitOpsObject {
    fn from(application: RawApplication) -> Self {
        let RawApplication {
            metadata,
            spec,
            status,
            operation,
        } = application;
        let mut object = Self::new(&metadata);
        let automated = spec.sync_policy.automated;
        object.is_automatic &= automated.is_some_and(|automated| automated.enabled != Some(false))
            && !metadata.annotation(SKIP_RECONCILE).is_some_and(is_set);
        let state = status.operation_state.as_ref();
        let is_syncing =
            operation.is_some() && !state.is_some_and(RawOperationState::awaits_a_retry);
        object.is_busy = is_syncing || metadata.annotation(REFRESH).is_some();
        // An Application may be in another namespace than Argo CD and its cluster Secrets.
        let namespace = status
            .controller_namespace
            .as_ref()
            .unwrap_or(&metadata.namespace);
        let RawDestination { server, name } = &spec.destination;
        object.target = Some(Target::Destination(if server.is_empty() {
            ArgoSecret::destination_by_name(namespace, name)
        } else {
            ArgoSecret::destination_by_server(namespace, server)
        }));
        object.failures = status.failures();
        object
    }
}

impl RawStatus {
    fn failures(&self) -> Vec<Failure> {
        let state = self.operation_state.as_ref();
        let is_synced = self.sync.status == "Synced";
        let mut failures = Vec::from_iter(state.and_then(|state| state.failure(is_synced)));
        for condition in &self.conditions {
            let kind = &condition.r#type;
            let since = condition.last_transition_time;
            if kind == "ComparisonError" {
                failures.push(Failure {
                    remedy: Some(Remedy::Ask),
                    ..Failure::new(since.max(self.reconciled_at), kind, &condition.message)
                });
            } else if kind.ends_with("Error") {
                failures.push(Failure::new(since, kind, &condition.message));
            }
        }
        let health = &self.health;
        if health.status == "Degraded" {
            failures.push(Failure::new(
                health.last_transition_time,
                "Degraded",
                &health.message,
            ));
        }
        failures
    }
}

impl RawOperationState {
    fn awaits_a_retry(&self) -> bool {
        self.phase == "Running" && self.finished_at.is_some()
    }

    fn failure(&self, is_synced: bool) -> Option<Failure> {
        let has_given_up = matches!(self.phase.as_str(), "Failed" | "Error");
        if !has_given_up && !self.awaits_a_retry() {
            return None;
        }
        // Argo CD would not sync again, so the record of the failure must stay.
        let has_nothing_to_do = has_given_up && is_synced;
        let was_stopped = self.message.starts_with("Operation terminated");
        let may_repeat =
            self.operation.initiated_by.automated && !has_nothing_to_do && !was_stopped;
        let reason = if has_given_up {
            "SyncFailed"
        } else {
            "SyncRetrying"
        };
        Some(Failure {
            remedy: may_repeat.then_some(Remedy::Reset),
            involves_the_cluster: !self.message.contains("Failed to load target state"),
            ..Failure::new(self.finished_at, reason, &self.message)
        })
    }
}
