//! *Origins*: the objects of Cluster API, Argo CD and multicluster-runtime that describe a cluster.

pub mod pause_marks;

use cluster_tracker::{Address, Index, IndexEntry, Projection, Source};
use clusterhub_api::{SecretFormat, SecretRef};
use kube::core::Expression;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    credentials::argocd,
    kubernetes::{
        Meta, ObservedCondition, is_true,
        marks::is_object_name,
        or_default,
        secret::{Data, text},
    },
};

/// Annotation on a Cluster API Cluster: the Secret to use instead of Cluster API's own.
const SECRET_OVERRIDE: &str = "clusterhub.dev/kubeconfig-secret";
pub const SKIP_RECONCILE: &str = "argocd.argoproj.io/skip-reconcile";
pub const ARGOCD_LABEL: (&str, &str) = ("argocd.argoproj.io/secret-type", "cluster");
const KUBECONFIG_LABEL: (&str, &str) = ("sigs.k8s.io/multicluster-runtime-kubeconfig", "true");

/// The WorkloadCluster that an origin asks for.
pub struct Target {
    pub name: String,
    pub secret: SecretRef,
}

pub trait Origin: Projection {
    /// As `--discover` names it.
    const NAME: &'static str;
    const RECONCILER: &'static str;
    /// Whether an object that is deleted and created again is a new cluster. A Secret may merely
    /// have been replaced.
    const UID_IS_IDENTITY: bool = false;
    /// By `NAMESPACE/NAME` of its target.
    const BY_TARGET: Index<Self> = Index::new("target");
    /// By `NAMESPACE/NAME` of its [`Self::secret_name`].
    const BY_SECRET: Index<Self> = Index::new("secret");

    /// Where to find the kind, in the order of preference.
    fn sources(namespace: &str) -> [Source; 2];
    fn metadata(&self) -> &Meta;
    /// None if this object should have no WorkloadCluster.
    fn target(&self) -> Option<Target>;

    /// The Secret of the WorkloadCluster that it asks for, now or later.
    fn secret_name(&self) -> Option<String> {
        Some(self.target()?.secret.name)
    }

    fn is_paused(&self) -> bool {
        false
    }

    /// How a WorkloadCluster's mark of its origin starts. The origin's name follows.
    fn mark_prefix(hub: &str) -> String {
        format!("{hub}/{}/", Self::NAME)
    }
}

/// An origin whose own controller can be told to leave a cluster alone.
pub trait Pausable: Origin {
    const PAUSER: &'static str;
    const PAUSE_REPORTER: &'static str;
    /// The controller, as a person writes it.
    const TOOL: &'static str;
    /// The format of the Secret that is such an origin for a joined cluster.
    const PUBLISHED_AS: Option<SecretFormat> = None;

    /// Adds to a merge patch the fields that pause the origin, or lift the pause.
    fn set_paused(&self, patch: &mut Value, paused: bool);
}

/// A Cluster API kind, newest version first.
pub fn cluster_api_sources(plural: &str, namespace: &str) -> [Source; 2] {
    ["cluster.x-k8s.io/v1beta2", "cluster.x-k8s.io/v1beta1"]
        .map(|version| Source::new(version, plural).within(namespace).optional())
}

fn indexes<O: Origin>(origin: &O) -> Vec<IndexEntry<O>> {
    let namespace = &origin.metadata().namespace;
    let mut entries = Vec::new();
    if let Some(target) = origin.target() {
        entries.push(O::BY_TARGET.entry(format!("{namespace}/{}", target.name)));
    }
    if let Some(secret) = origin.secret_name() {
        entries.push(O::BY_SECRET.entry(format!("{namespace}/{secret}")));
    }
    entries
}

fn labelled_secrets(namespace: &str, (key, value): (&str, &str)) -> Source {
    Source::new("v1", "secrets")
        .within(namespace)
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
    /// The Cluster's `controlPlaneEndpoint`, which is set before the control plane is up.
    pub endpoint: Option<Address>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawCluster {
    metadata: Meta,
    spec: RawSpec,
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    paused: Option<bool>,
    #[serde(deserialize_with = "or_default")]
    control_plane_endpoint: RawEndpoint,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawEndpoint {
    host: String,
    port: i64,
}

impl RawEndpoint {
    fn address(&self) -> Option<Address> {
        let port = u16::try_from(self.port).ok().filter(|port| *port > 0)?;
        // Parsed again, so that only a host which a CONNECT could name is kept.
        Address::new(&self.host, port).to_string().parse().ok()
    }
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
            endpoint: spec.control_plane_endpoint.address(),
            initialised,
        }
    }
}

impl Projection for CapiCluster {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        indexes(self)
    }
}

impl Origin for CapiCluster {
    const NAME: &'static str = "capi";
    const RECONCILER: &'static str = "discover-capi";
    const UID_IS_IDENTITY: bool = true;

    fn sources(namespace: &str) -> [Source; 2] {
        cluster_api_sources("clusters", namespace)
    }

    fn metadata(&self) -> &Meta {
        &self.metadata
    }

    fn target(&self) -> Option<Target> {
        let secret = self.secret_name().filter(|_| self.initialised)?;
        Some(Target {
            name: self.metadata.name.clone(),
            secret: SecretRef {
                name: secret,
                ..Default::default()
            },
        })
    }

    fn secret_name(&self) -> Option<String> {
        let chosen = self.metadata.annotation(SECRET_OVERRIDE).map(str::trim);
        Some(match chosen {
            None | Some("") => format!("{}-kubeconfig", self.metadata.name),
            Some(secret) => secret.into(),
        })
    }

    fn is_paused(&self) -> bool {
        self.paused
    }
}

impl Pausable for CapiCluster {
    const PAUSER: &'static str = "pause-capi";
    const PAUSE_REPORTER: &'static str = "report-pause-capi";
    const TOOL: &'static str = "Cluster API";

    fn set_paused(&self, patch: &mut Value, paused: bool) {
        // Cluster API refuses an empty spec. Without an endpoint, `paused` may be all that it has.
        let keeps_field = paused || self.endpoint.is_none();
        patch["spec"] = json!({"paused": keeps_field.then_some(paused)});
    }
}

/// One of Argo CD's cluster Secrets, without its credentials.
#[derive(PartialEq, Deserialize)]
#[serde(from = "RawSecret")]
pub struct ArgoSecret {
    metadata: Meta,
    name: String,
    /// The two ways in which an Application can name it.
    pub destinations: [String; 2],
    /// Argo CD's entry for its own cluster has no credentials, and that is not an error.
    uses_argos_identity: bool,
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
        let entry = argocd::Entry::read(&data);
        let namespace = &metadata.namespace;
        Self {
            destinations: [
                Self::destination_by_server(namespace, &text(&data, "server")),
                Self::destination_by_name(namespace, &text(&data, "name")),
            ],
            metadata,
            name,
            uses_argos_identity: entry.is_ok_and(|entry| entry.uses_argos_identity()),
        }
    }
}

impl ArgoSecret {
    /// By each of its [`Self::destinations`].
    pub const BY_DESTINATION: Index<Self> = Index::new("destination");

    /// The entry's name as Argo CD shows it, which may be any text.
    pub fn own_name(&self) -> Option<&str> {
        let prefix = Self::destination_by_name(&self.metadata.namespace, "");
        let name = self
            .destinations
            .iter()
            .find_map(|one| one.strip_prefix(&prefix));
        name.filter(|name| !name.is_empty())
    }

    pub fn destination_by_server(namespace: &str, server: &str) -> String {
        format!("{namespace}/server/{}", server.trim_end_matches('/'))
    }

    pub fn destination_by_name(namespace: &str, name: &str) -> String {
        format!("{namespace}/name/{name}")
    }
}

impl Projection for ArgoSecret {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        let mut entries = indexes(self);
        let destinations = self.destinations.iter();
        entries.extend(destinations.map(|destination| Self::BY_DESTINATION.entry(destination)));
        entries
    }
}

impl Origin for ArgoSecret {
    const NAME: &'static str = "argocd";
    const RECONCILER: &'static str = "discover-argocd";

    fn sources(namespace: &str) -> [Source; 2] {
        let secrets = labelled_secrets(namespace, ARGOCD_LABEL);
        [secrets.clone(), secrets]
    }

    fn metadata(&self) -> &Meta {
        &self.metadata
    }

    fn target(&self) -> Option<Target> {
        let secret = SecretRef {
            name: self.metadata.name.clone(),
            format: Some(SecretFormat::ArgoCD),
            ..Default::default()
        };
        // A Secret that the hub publishes is for a cluster that it has already.
        let is_published = self
            .metadata
            .labels
            .contains_key(crate::workload_cluster::agent::PUBLISHED_BY);
        let is_wanted =
            has_label(&self.metadata, ARGOCD_LABEL) && !self.uses_argos_identity && !is_published;
        is_wanted.then(|| Target {
            name: self.name.clone(),
            secret,
        })
    }

    fn is_paused(&self) -> bool {
        self.metadata
            .annotation(SKIP_RECONCILE)
            .is_some_and(argocd::is_set)
    }
}

impl Pausable for ArgoSecret {
    const PAUSER: &'static str = "pause-argocd";
    const PAUSE_REPORTER: &'static str = "report-pause-argocd";
    const TOOL: &'static str = "Argo CD";
    const PUBLISHED_AS: Option<SecretFormat> = Some(SecretFormat::ArgoCD);

    fn set_paused(&self, patch: &mut Value, paused: bool) {
        patch["metadata"]["annotations"][SKIP_RECONCILE] = json!(paused.then_some("true"));
    }
}

/// A Secret labelled for multicluster-runtime's kubeconfig provider.
#[derive(PartialEq, Deserialize)]
pub struct KubeconfigSecret {
    metadata: Meta,
}

impl Projection for KubeconfigSecret {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        indexes(self)
    }
}

impl Origin for KubeconfigSecret {
    const NAME: &'static str = "secrets";
    const RECONCILER: &'static str = "discover-secrets";

    fn sources(namespace: &str) -> [Source; 2] {
        let secrets = labelled_secrets(namespace, KUBECONFIG_LABEL).metadata_only();
        [secrets.clone(), secrets]
    }

    fn metadata(&self) -> &Meta {
        &self.metadata
    }

    fn target(&self) -> Option<Target> {
        let name = self.metadata.name.clone();
        has_label(&self.metadata, KUBECONFIG_LABEL).then(|| Target {
            name: name.clone(),
            secret: SecretRef {
                name,
                ..Default::default()
            },
        })
    }
}
