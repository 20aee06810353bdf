//! Reads each ManifestSet's sources once, for all of its clusters.

mod loader;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use cluster_tracker::{Cache, Cached, Cluster, Feed, Growth, ObjectKey};
use clusterhub_api::{ManifestSource, SourceKind};
use clusterhub_core::{
    kubernetes::{Meta, secret::VersionOnly},
    management::Management,
};
use clusterhub_manifests::{Bundle, ReadOptions, Values};
use dashmap::DashMap;
pub use loader::Loader;
use tokio::time::Instant;

use crate::{
    manifest_set::ManifestSet,
    memory_use::{MemoryUse, NoRoom},
    storage::{
        key_secret,
        sources::{self, SourceError},
    },
};

/// The cache makes many clusters that are repaired at one older revision cause one read. Each then
/// keeps its own reference.
const OLDER_REVISIONS_CACHED: u64 = 8;
/// An older revision that no cluster asks for is dropped after this, to free its namespace's
/// memory.
const OLDER_REVISIONS_IDLE: Duration = Duration::from_secs(10);
pub const FETCH_RETRY: Duration = Duration::from_secs(5);

/// The ManifestSets, with what their sources hold.
pub struct Catalog {
    pub sets: Cache<ManifestSet>,
    /// Names each set that changed or was read again.
    pub changes: Feed<ObjectKey>,
    pub memory_use: MemoryUse,
    management: Cluster,
    loaded: DashMap<ObjectKey, Arc<Loaded>>,
    /// By the first part of the hub's copy. None if that copy is gone or damaged.
    older: moka::future::Cache<ObjectKey, Option<Arc<Bundle>>>,
    /// Started by the first set that needs each, so a hub without sets watches no ConfigMaps.
    config_maps: OnceLock<Cache<VersionOnly>>,
    secrets: OnceLock<Cache<VersionOnly>>,
}

/// The result of reading a set's sources.
#[derive(Clone)]
pub struct Loaded {
    /// The set's resourceVersion.
    set_version: String,
    read: Vec<SourceVersion>,
    options: ReadOptions,
    pub bundle: Result<Arc<Bundle>, String>,
    /// The newest bundle that could be read. Other sets must not take its objects.
    pub last_good: Option<Arc<Bundle>>,
    /// Why a bundle that could be read is not held.
    pub no_room: Option<NoRoom>,
    /// The unkeyed revision that is halted. Keying it would make it a new revision, and end the
    /// halt.
    left_plain: Option<String>,
    at: Instant,
}

impl Loaded {
    /// Whether a retry has failed in the same way, for a set that is as it was.
    fn repeats(&self, earlier: &Self) -> bool {
        self.set_version == earlier.set_version
            && self.read == earlier.read
            && self.bundle.is_err()
            && self.bundle.as_ref().err() == earlier.bundle.as_ref().err()
    }

    pub fn bundle_and_age(&self) -> Option<(&Arc<Bundle>, Duration)> {
        Some((self.bundle.as_ref().ok()?, self.at.elapsed()))
    }
}

/// How a set's sources are read.
pub fn read_options(spec: &clusterhub_api::ManifestSetSpec) -> ReadOptions {
    ReadOptions {
        target_namespace: spec.target_namespace.clone(),
        substitute: spec.substitute,
    }
}

/// What a cluster gives to the variables of a manifest.
pub fn values_of(cluster: &Meta) -> Values<'_> {
    Values {
        name: &cluster.name,
        namespace: &cluster.namespace,
        labels: &cluster.labels,
        annotations: &cluster.annotations,
    }
}

#[derive(Clone, PartialEq)]
struct SourceVersion {
    source: ManifestSource,
    /// None if it does not exist.
    resource_version: Option<String>,
}

impl Catalog {
    pub fn new(management: &Management) -> Arc<Self> {
        let source = management.source("clusterhub.dev/v1alpha1", "manifestsets");
        Arc::new(Self {
            sets: management.connections.main.watch(source, |_| {}),
            changes: Feed::default(),
            management: management.connections.main.clone(),
            loaded: DashMap::new(),
            memory_use: MemoryUse::new(&management.memory),
            older: moka::future::Cache::builder()
                .max_capacity(OLDER_REVISIONS_CACHED)
                .time_to_idle(OLDER_REVISIONS_IDLE)
                .build(),
            config_maps: OnceLock::new(),
            secrets: OnceLock::new(),
        })
    }

    /// The set's manifests; none while a change to them is still being read.
    pub fn current(&self, set: &Cached<ManifestSet>) -> Option<Arc<Loaded>> {
        let loaded = self.loaded.get(set.key())?.clone();
        let is_current = loaded.read == self.versions(set)
            && loaded.options == read_options(&set.spec)
            && loaded
                .left_plain
                .as_deref()
                .is_none_or(|plain| set.halted_revision() == Some(plain));
        is_current.then_some(loaded)
    }

    /// An older revision, if the hub has kept it.
    pub async fn kept(
        &self,
        set: &ManifestSet,
        revision: &str,
    ) -> Result<Option<Arc<Bundle>>, Arc<SourceError>> {
        let namespace = &set.metadata.namespace;
        let loaded = self
            .loaded
            .get(&ObjectKey::new(namespace, &set.metadata.name));
        let key = loaded.and_then(|loaded| loaded.last_good.as_ref()?.key().cloned());
        // A cluster may still name a revision as 21ea79c did.
        let keyed = key.as_ref().map(|key| key.keyed(revision));
        let is_meant = |name: &str| name == revision || keyed.as_deref() == Some(name);
        let mut revisions = set.kept_revisions().into_iter();
        let Some(kept) =
            revisions.find(|kept| is_meant(&kept.revision) && !kept.sources.is_empty())
        else {
            return Ok(None);
        };
        let options = ReadOptions {
            target_namespace: kept.target_namespace.clone(),
            substitute: kept.substitute,
        };
        let load = async {
            let read = sources::load(&self.management, namespace, &kept.sources, options).await;
            let digest_key = match key.clone() {
                None if read.as_ref().is_ok_and(Bundle::has_secrets) => {
                    key_secret::read(&self.management, namespace).await?
                }
                known => known,
            };
            let read = read.map(|bundle| match digest_key {
                Some(key) => bundle.keyed_with(key),
                None => bundle,
            });
            match read {
                Ok(bundle) if bundle.is_revision(revision) => {
                    let held = self.memory_use.hold(namespace, bundle, Growth::Change);
                    Ok(Some(held.map_err(|refusal| {
                        SourceError::Unread(refusal.to_string())
                    })?))
                }
                Ok(_) | Err(SourceError::Invalid(_)) => {
                    let set = &set.metadata.name;
                    tracing::warn!(
                        namespace,
                        set,
                        revision,
                        "a kept revision is gone or damaged"
                    );
                    Ok(None)
                }
                Err(unread) => Err(unread),
            }
        };
        self.older
            .try_get_with(ObjectKey::new(namespace, &kept.sources[0].name), load)
            .await
    }

    async fn still_lacks(&self, refusal: &NoRoom) -> bool {
        self.older.run_pending_tasks().await;
        self.memory_use.still_lacks(refusal)
    }

    fn watched(&self, kind: SourceKind) -> &OnceLock<Cache<VersionOnly>> {
        if kind == SourceKind::Secret {
            &self.secrets
        } else {
            &self.config_maps
        }
    }

    fn versions(&self, set: &ManifestSet) -> Vec<SourceVersion> {
        let version = |source: &ManifestSource| {
            let key = ObjectKey::new(&set.metadata.namespace, &source.name);
            let object = self
                .watched(source.kind)
                .get()
                .and_then(|cache| cache.get(&key));
            SourceVersion {
                source: source.clone(),
                resource_version: object.map(|object| object.resource_version()),
            }
        };
        set.spec.sources.iter().map(version).collect()
    }
}
