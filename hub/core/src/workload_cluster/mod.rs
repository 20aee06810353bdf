//! A WorkloadCluster, as the hub caches it.

pub mod agent;
pub mod delivery;
mod status;

use agent::{Enrolment, published_name};
use cluster_tracker::{ClusterId, Index, IndexEntry, ObjectKey, Projection, Reason, State};
use clusterhub_api::WorkloadClusterSpec;
use delivery::{Delivery, DeliveryState};
use jiff::Timestamp;
use serde::Deserialize;
pub use status::Status;

use crate::kubernetes::{
    Meta, backup::is_moving, dependent::JOIN_SUFFIX, heap, secret::name_for, token::renewed_name,
};

/// Annotation on a discovered WorkloadCluster: `HUB/ORIGIN/NAME` of what it was made from.
pub const DISCOVERED_FROM: &str = "clusterhub.dev/discovered-from";
/// Annotation, `true`, `false` or `unknown`: whether the origin is paused, or was when it
/// disappeared.
pub const ORIGIN_PAUSED: &str = "clusterhub.dev/origin-paused";
/// Annotation: the UID of `kube-system` in the cluster that is meant. Setting it accepts a rebuilt
/// cluster.
pub const CLUSTER_UID: &str = "clusterhub.dev/cluster-uid";
/// The annotation in which 21ea79c kept the enrolment.
const ANNOTATED_ENROLMENT: &str = "clusterhub.dev/enrolment";
pub const USUAL_SYSTEM_NAMESPACE: &str = "kube-system";

#[derive(Clone, PartialEq, Deserialize)]
pub struct WorkloadCluster {
    pub metadata: Meta,
    pub spec: WorkloadClusterSpec,
    #[serde(default)]
    pub status: Status,
}

/// A time in which a cluster could not be used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outage {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl WorkloadCluster {
    pub const BY_NAMESPACE: Index<Self> = Index::new("namespace");
    /// By `NAMESPACE/NAME` of its Secret, and of each Secret that the hub writes for it.
    pub const BY_SECRET: Index<Self> = Index::new("secret");
    /// By `NAMESPACE/` and its [`DISCOVERED_FROM`].
    pub const BY_ORIGIN: Index<Self> = Index::new("origin");
    /// By the [`server_key`] of the URL in its status.
    pub const BY_SERVER: Index<Self> = Index::new("server");

    /// By `NAMESPACE/` and its [`Self::cluster_uid`].
    pub const BY_CLUSTER_UID: Index<Self> = Index::new("cluster-uid");
    /// By its namespace, if a set is in conflict there.
    pub const BY_CONFLICT: Index<Self> = Index::new("conflict");

    /// The UID of `kube-system` in the registered cluster; none before the first contact.
    pub fn cluster_uid(&self) -> Option<&str> {
        let chosen = self.metadata.annotation(CLUSTER_UID).map(str::trim);
        chosen.or(self.status.cluster_uid.as_deref())
    }

    /// Where the hub's account and inventories are in the cluster.
    pub fn system_namespace(&self) -> &str {
        self.spec
            .system_namespace
            .as_deref()
            .unwrap_or(USUAL_SYSTEM_NAMESPACE)
    }

    /// Which agent's certificate is valid. The old annotation never causes a certificate to be
    /// issued, and is not read once the hub has written the status.
    pub fn enrolment(&self) -> Option<Enrolment> {
        match &self.status.agent {
            Some(agent) => Enrolment::parse(&agent.enrolment),
            None => Enrolment::parse(self.metadata.annotation(ANNOTATED_ENROLMENT)?),
        }
    }

    /// The name ignores `spec.secretRef`, which a user with lesser rights can change.
    pub fn join_secret(&self) -> ObjectKey {
        let name = name_for(&self.metadata.name, JOIN_SUFFIX);
        ObjectKey::new(&self.metadata.namespace, &name)
    }

    /// The names of the Secrets in which the hub publishes a joined cluster's credentials.
    pub fn published_secrets(&self) -> Vec<String> {
        let formats = self.spec.agent.iter().flat_map(|agent| &agent.publish);
        let name = |format: &_| published_name(&self.metadata.name, *format);
        formats.map(name).collect()
    }

    /// Whether the hub itself has recorded what its [`DISCOVERED_FROM`] says.
    pub fn has_recorded_origin(&self) -> bool {
        let recorded = self.status.origin.as_ref();
        recorded
            .is_some_and(|origin| self.metadata.annotation(DISCOVERED_FROM) == Some(&origin.name))
    }

    /// The state in its status; none before a hub has written one.
    pub fn state(&self) -> Option<State> {
        self.status.state.as_ref()?.parse().ok()
    }

    /// The reason in its status, if this release knows it.
    pub fn reason(&self) -> Option<Reason> {
        self.status.reason.as_ref()?.parse().ok()
    }

    pub fn is_available(&self) -> bool {
        self.state().is_some_and(State::is_available)
    }

    /// The outage from which its status says that it has returned. None while it is down.
    pub fn ended_outage(&self) -> Option<Outage> {
        let last = self
            .status
            .last_outage
            .as_ref()
            .filter(|_| self.is_available())?;
        Some(Outage {
            start: last.start.0,
            end: last.end.as_ref()?.0,
        })
    }

    pub fn deliveries(&self) -> impl Iterator<Item = Delivery> {
        self.status
            .manifest_sets
            .iter()
            .map(|set| Delivery::from(&**set))
    }

    pub fn delivery(&self, set: &str) -> Option<Delivery> {
        self.status
            .manifest_sets
            .iter()
            .find(|delivery| delivery.name == set)
            .map(|delivery| Delivery::from(&**delivery))
    }

    /// Whether it or its origin may have been moved to another management cluster, and not deleted.
    /// A move pauses the origin first.
    pub fn may_have_moved(&self) -> bool {
        let paused = self.metadata.annotation(ORIGIN_PAUSED);
        paused.is_some_and(|paused| paused != "false") || is_moving(&self.metadata)
    }
}

impl Projection for WorkloadCluster {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        let namespace = &self.metadata.namespace;
        let mut indexes = vec![
            Self::BY_NAMESPACE.entry(namespace),
            Self::BY_SECRET.entry(format!("{namespace}/{}", self.spec.secret_ref.name)),
        ];
        let name = &self.metadata.name;
        let published = self.published_secrets().into_iter();
        for secret in published.chain(self.spec.renew_token.then(|| renewed_name(name))) {
            indexes.push(Self::BY_SECRET.entry(format!("{namespace}/{secret}")));
        }
        if self.spec.agent.is_some() {
            indexes.push(Self::BY_SECRET.entry(self.join_secret().to_string()));
        }
        if let Some(origin) = self.metadata.annotation(DISCOVERED_FROM) {
            indexes.push(Self::BY_ORIGIN.entry(format!("{namespace}/{origin}")));
        }
        if let Some(server) = &self.status.server {
            indexes.push(Self::BY_SERVER.entry(server_key(server)));
        }
        if let Some(uid) = self.cluster_uid() {
            indexes.push(Self::BY_CLUSTER_UID.entry(format!("{namespace}/{uid}")));
        }
        let mut sets = self.status.manifest_sets.iter();
        if sets.any(|set| DeliveryState::from(&*set.state) == DeliveryState::Conflict) {
            indexes.push(Self::BY_CONFLICT.entry(namespace));
        }
        indexes
    }

    fn heap_bytes(&self) -> Option<usize> {
        // The tracker and each view have a copy of the labels.
        let labels = 2 * heap::of_labels(&self.metadata.labels);
        Some(heap::of_meta(&self.metadata) + labels + self.status.heap_bytes())
    }
}

/// The same for each spelling of an API server's URL.
pub fn server_key(url: &str) -> String {
    let ended = format!("{}/", url.to_ascii_lowercase());
    ended.replacen(":443/", "/", 1)
}

pub fn id_of(key: &ObjectKey) -> ClusterId {
    ClusterId::new(key.namespace(), key.name())
}

pub fn key_of(id: &ClusterId) -> ObjectKey {
    ObjectKey::new(id.namespace(), id.name())
}
