//! A WorkloadCluster, as the hub caches it.

use cluster_tracker::{ClusterId, Index, IndexEntry, ObjectKey, Projection, Reason, State};
use clusterhub_api::{WorkloadClusterSpec, WorkloadClusterStatus};
use serde::Deserialize;

use super::{Meta, agent::published_name, delivery::Delivery, token::renewed_name};

/// Annotation on a discovered WorkloadCluster: `HUB/ORIGIN/NAME` of what it was made from.
pub const DISCOVERED_FROM: &str = "clusterhub.dev/discovered-from";
/// Annotation, `true`, `false` or `unknown`: whether the origin is paused, or was when it
/// disappeared.
pub const ORIGIN_PAUSED: &str = "clusterhub.dev/origin-paused";

#[derive(PartialEq, Deserialize)]
pub struct WorkloadCluster {
    pub metadata: Meta,
    pub spec: WorkloadClusterSpec,
    #[serde(default)]
    pub status: WorkloadClusterStatus,
}

impl WorkloadCluster {
    pub const BY_NAMESPACE: Index<Self> = Index::new("namespace");
    /// By `NAMESPACE/NAME` of its Secret, and of each Secret that the hub writes for it.
    pub const BY_SECRET: Index<Self> = Index::new("secret");
    /// By `NAMESPACE/` and its [`DISCOVERED_FROM`].
    pub const BY_ORIGIN: Index<Self> = Index::new("origin");
    /// By the [`server_key`] of the URL in its status.
    pub const BY_SERVER: Index<Self> = Index::new("server");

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

    pub fn deliveries(&self) -> impl Iterator<Item = Delivery> {
        self.status.manifest_sets.iter().map(Delivery::from)
    }

    pub fn delivery(&self, set: &str) -> Option<Delivery> {
        self.status
            .manifest_sets
            .iter()
            .find(|delivery| delivery.name == set)
            .map(Delivery::from)
    }

    /// Whether its origin may have been moved to another management cluster, which pauses it first,
    /// and not deleted.
    pub fn may_have_moved(&self) -> bool {
        self.metadata
            .annotation(ORIGIN_PAUSED)
            .is_some_and(|paused| paused != "false")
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
        let formats = self.spec.agent.iter().flat_map(|agent| &agent.publish);
        let published = formats.map(|format| published_name(name, *format));
        for secret in published.chain(self.spec.renew_token.then(|| renewed_name(name))) {
            indexes.push(Self::BY_SECRET.entry(format!("{namespace}/{secret}")));
        }
        if let Some(origin) = self.metadata.annotation(DISCOVERED_FROM) {
            indexes.push(Self::BY_ORIGIN.entry(format!("{namespace}/{origin}")));
        }
        if let Some(server) = &self.status.server {
            indexes.push(Self::BY_SERVER.entry(server_key(server)));
        }
        indexes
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
