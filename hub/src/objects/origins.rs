//! The objects of other tools that stand for a cluster.

use cluster_tracker::{Projection, Source};
use clusterhub_api::{SecretFormat, SecretRef};
use kube::core::Expression;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    management::Management,
    objects::{
        Meta, ObservedCondition, is_true,
        marks::is_object_name,
        or_default,
        secret::{Data, text},
    },
};

/// Annotation on a Cluster API Cluster: the Secret to use instead of Cluster API's own.
const SECRET_OVERRIDE: &str = "clusterhub.dev/kubeconfig-secret";
const SKIP_RECONCILE: &str = "argocd.argoproj.io/skip-reconcile";
pub const ARGOCD_LABEL: (&str, &str) = ("argocd.argoproj.io/secret-type", "cluster");
pub const KUBECONFIG_LABEL: (&str, &str) = ("sigs.k8s.io/multicluster-runtime-kubeconfig", "true");

pub trait Origin: Projection {
    /// As `--discover` names it.
    const NAME: &'static str;
    const RECONCILER: &'static str;
    /// Whether a new object of the same name is a new cluster. A Secret may merely have been replaced.
    const UID_IS_IDENTITY: bool = false;

    fn sources(management: &Management) -> [Source; 2];
    fn metadata(&self) -> &Meta;
    /// The WorkloadCluster's name and Secret, if this object should have one.
    fn cluster(&self) -> Option<(String, SecretRef)>;

    fn is_paused(&self) -> bool {
        false
    }
}

/// An origin whose own controller can be told to leave a cluster alone.
pub trait Pausable: Origin {
    const PAUSER: &'static str;

    /// Adds to a merge patch what pauses it, or lifts the pause.
    fn set_paused(patch: &mut Value, paused: bool);
}

fn by_target(origin: &impl Origin) -> Vec<(&'static str, String)> {
    Vec::from_iter(
        origin
            .cluster()
            .map(|(name, _)| ("target", format!("{}/{name}", origin.metadata().namespace))),
    )
}

fn labelled_secrets(management: &Management, (key, value): (&str, &str)) -> Source {
    management
        .source("v1", "secrets")
        .labelled(Expression::Equal(key.into(), value.into()))
}

fn has_label(metadata: &Meta, (key, value): (&str, &str)) -> bool {
    metadata.labels.get(key).is_some_and(|given| given == value)
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "RawCluster")]
pub struct CapiCluster {
    metadata: Meta,
    paused: bool,
    initialised: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawCluster {
    metadata: Meta,
    spec: RawSpec,
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSpec {
    paused: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    control_plane_ready: bool,
    initialization: Value,
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<ObservedCondition>,
}

impl From<RawCluster> for CapiCluster {
    fn from(
        RawCluster {
            metadata,
            spec,
            status,
        }: RawCluster,
    ) -> Self {
        let initialised = status.initialization["controlPlaneInitialized"] == true
            || status.control_plane_ready
            || is_true(&status.conditions, "ControlPlaneInitialized");
        Self {
            metadata,
            paused: spec.paused == Some(true),
            initialised,
        }
    }
}

impl Projection for CapiCluster {
    fn indexes(&self) -> Vec<(&'static str, String)> {
        by_target(self)
    }
}

impl Origin for CapiCluster {
    const NAME: &'static str = "capi";
    const RECONCILER: &'static str = "discover-capi";
    const UID_IS_IDENTITY: bool = true;

    fn sources(management: &Management) -> [Source; 2] {
        management.capi("clusters")
    }

    fn metadata(&self) -> &Meta {
        &self.metadata
    }

    fn cluster(&self) -> Option<(String, SecretRef)> {
        let name = self.metadata.name.clone();
        let secret = self
            .metadata
            .annotation(SECRET_OVERRIDE)
            .map(str::trim)
            .filter(|secret| !secret.is_empty());
        let secret = secret.map_or_else(|| format!("{name}-kubeconfig"), Into::into);
        self.initialised
            .then(|| (name, build!(SecretRef { name: secret })))
    }

    fn is_paused(&self) -> bool {
        self.paused
    }
}

impl Pausable for CapiCluster {
    const PAUSER: &'static str = "pause-capi";

    fn set_paused(patch: &mut Value, paused: bool) {
        patch["spec"] = json!({"paused": paused.then_some(true)});
    }
}

/// One of Argo CD's cluster Secrets, without its credentials.
#[derive(PartialEq, Deserialize)]
#[serde(from = "RawSecret")]
pub struct ArgoSecret {
    metadata: Meta,
    name: String,
}

#[derive(Deserialize)]
struct RawSecret {
    metadata: Meta,
    #[serde(default, deserialize_with = "or_default")]
    data: Data,
}

impl From<RawSecret> for ArgoSecret {
    fn from(RawSecret { metadata, data }: RawSecret) -> Self {
        let name = Some(text(&data, "name"))
            .filter(|name| is_object_name(name))
            .unwrap_or(metadata.name.clone());
        Self { metadata, name }
    }
}

impl Projection for ArgoSecret {
    fn indexes(&self) -> Vec<(&'static str, String)> {
        by_target(self)
    }
}

impl Origin for ArgoSecret {
    const NAME: &'static str = "argocd";
    const RECONCILER: &'static str = "discover-argocd";

    fn sources(management: &Management) -> [Source; 2] {
        [(); 2].map(|()| labelled_secrets(management, ARGOCD_LABEL))
    }

    fn metadata(&self) -> &Meta {
        &self.metadata
    }

    fn cluster(&self) -> Option<(String, SecretRef)> {
        let secret = build!(SecretRef {
            name: self.metadata.name.clone(),
            format: Some(SecretFormat::ArgoCD)
        });
        has_label(&self.metadata, ARGOCD_LABEL).then(|| (self.name.clone(), secret))
    }

    fn is_paused(&self) -> bool {
        self.metadata
            .annotation(SKIP_RECONCILE)
            .is_some_and(|skip| skip.eq_ignore_ascii_case("true"))
    }
}

impl Pausable for ArgoSecret {
    const PAUSER: &'static str = "pause-argocd";

    fn set_paused(patch: &mut Value, paused: bool) {
        patch["metadata"]["annotations"][SKIP_RECONCILE] = json!(paused.then_some("true"));
    }
}

/// A Secret labelled for multicluster-runtime's kubeconfig provider.
#[derive(PartialEq, Deserialize)]
pub struct KubeconfigSecret {
    metadata: Meta,
}

impl Projection for KubeconfigSecret {
    fn indexes(&self) -> Vec<(&'static str, String)> {
        by_target(self)
    }
}

impl Origin for KubeconfigSecret {
    const NAME: &'static str = "secrets";
    const RECONCILER: &'static str = "discover-secrets";

    fn sources(management: &Management) -> [Source; 2] {
        [(); 2].map(|()| labelled_secrets(management, KUBECONFIG_LABEL).metadata_only())
    }

    fn metadata(&self) -> &Meta {
        &self.metadata
    }

    fn cluster(&self) -> Option<(String, SecretRef)> {
        let name = self.metadata.name.clone();
        has_label(&self.metadata, KUBECONFIG_LABEL)
            .then(|| (name.clone(), build!(SecretRef { name })))
    }
}
