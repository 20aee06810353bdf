//! Reads Kustomizations and HelmReleases, and asks for another try as `flux reconcile` does.

use cluster_tracker::{ObjectKey, Source};
use clusterhub_core::kubernetes::{Meta, or_default};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::object::{Failure, GitOpsObject, Kind, RawCondition, Remedy, Target, Tool};
use crate::discovery::flux_objects::{FluxObject, KubeConfig};

const REQUESTED_AT: &str = "reconcile.fluxcd.io/requestedAt";
/// Counts only if it has the value of [`REQUESTED_AT`].
const RESET_AT: &str = "reconcile.fluxcd.io/resetAt";
const WAITING: &str = "DependencyNotReady";
/// The reasons for failures that come before any call to the cluster.
const LOCAL_REASONS: [&str; 8] = [
    "AccessDenied",
    "ArtifactFailed",
    "BuildFailed",
    WAITING,
    "FeatureGateDisabled",
    "InvalidCELExpression",
    "SourceNotReady",
    "ValuesError",
];

pub struct Kustomizations;
pub struct HelmReleases;

impl Tool for Kustomizations {
    const KIND: Kind = Kind::Kustomization;
    const RECONCILER: &'static str = "catch-up-kustomizations";
    type Raw = RawObject;

    fn sources(namespace: &str) -> [Source; 2] {
        let [kustomizations, _] = FluxObject::sources(namespace);
        kustomizations
    }

    fn request(_: Remedy, now: Timestamp) -> Value {
        json!({"metadata": {"annotations": {REQUESTED_AT: now}}})
    }
}

impl Tool for HelmReleases {
    const KIND: Kind = Kind::HelmRelease;
    const RECONCILER: &'static str = "catch-up-helm-releases";
    type Raw = RawObject;

    fn sources(namespace: &str) -> [Source; 2] {
        let [_, helm_releases] = FluxObject::sources(namespace);
        helm_releases
    }

    fn request(remedy: Remedy, now: Timestamp) -> Value {
        let mut patch = Kustomizations::request(remedy, now);
        if remedy == Remedy::Reset {
            patch["metadata"]["annotations"][RESET_AT] = json!(now);
        }
        patch
    }
}

#[derive(Deserialize)]
pub struct RawObject {
    metadata: Meta,
    #[serde(default, deserialize_with = "or_default")]
    spec: RawSpec,
    #[serde(default, deserialize_with = "or_default")]
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    suspend: bool,
    kube_config: Option<KubeConfig>,
    #[serde(deserialize_with = "or_default")]
    depends_on: Vec<RawDependency>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawDependency {
    namespace: Option<String>,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    last_handled_reconcile_at: Option<String>,
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<RawCondition>,
}

impl From<RawObject> for GitOpsObject {
    fn from(
        RawObject {
            metadata,
            spec,
            status,
        }: RawObject,
    ) -> Self {
        let find = |kind: &str, value: &str| {
            let mut conditions = status.conditions.iter();
            conditions.find(|condition| condition.r#type == kind && condition.status == value)
        };
        let mut object = Self::new(&metadata);
        object.is_automatic &= !spec.suspend;
        object.is_ready = find("Ready", "True").is_some();
        object.is_busy = metadata
            .annotation(REQUESTED_AT)
            .is_some_and(|asked| Some(asked) != status.last_handled_reconcile_at.as_deref());
        object.target = spec.kube_config.and_then(|config| {
            Some(Target::Secret {
                secret: ObjectKey::new(&metadata.namespace, config.secret_name()?),
                key: config.unusual_key().map(Into::into),
            })
        });
        let Some(not_ready) = find("Ready", "False") else {
            return object;
        };
        object.failures.push(failure(not_ready, Remedy::Ask));
        // Each later try replaces `Ready`. Only this says when and why Helm itself has failed, and
        // so whether the outage has used up the release's retries.
        let not_released = find("Released", "False");
        object
            .failures
            .extend(not_released.map(|condition| failure(condition, Remedy::Reset)));
        if not_ready.reason == WAITING {
            let key = |dependency: &RawDependency| {
                let namespace = dependency.namespace.as_ref().unwrap_or(&metadata.namespace);
                ObjectKey::new(namespace, &dependency.name)
            };
            object.awaited = spec.depends_on.iter().map(key).collect();
        }
        object
    }
}

fn failure(condition: &RawCondition, remedy: Remedy) -> Failure {
    Failure {
        remedy: Some(remedy),
        involves_the_cluster: !LOCAL_REASONS.contains(&condition.reason.as_str()),
        ..Failure::new(
            condition.last_transition_time,
            &condition.reason,
            &condition.message,
        )
    }
}
