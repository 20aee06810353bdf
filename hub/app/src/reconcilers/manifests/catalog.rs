//! Reads each ManifestSet's sources once, for all of its clusters.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Cluster, Controller, Event, Growth, ObjectKey, Priority,
    Queue, Reconciler,
};
use clusterhub_api::{ManifestSource, SourceKind};
use dashmap::DashMap;
use tokio::time::Instant;

use super::{
    memory_use::{MemoryUse, NoRoom},
    parse::{Bundle, ReadOptions, Values},
    storage::{
        key_secret,
        sources::{self, SourceError},
    },
    turns::Turns,
};
use crate::{
    fleet::feed::Feed,
    identity::set::Stamp,
    management::Management,
    objects::{
        Meta,
        manifest_set::{KEPT_REVISIONS, ManifestSet, source_index},
        requests,
        secret::VersionOnly,
    },
};

/// A cluster that is repaired at an older revision holds on to it. The cache is there so that many
/// that ask at once cause one read.
const OLDER_REVISIONS_CACHED: u64 = 8;
/// Nothing asks for an older revision that every cluster has left, and its namespace needs the room.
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

/// What came of reading a set's sources.
pub struct Loaded {
    /// The set's resourceVersion.
    set_version: String,
    read: Vec<SourceVersion>,
    options: ReadOptions,
    pub bundle: Result<Arc<Bundle>, String>,
    /// The newest bundle that could be read, as the set's claim on its objects.
    pub last_good: Option<Arc<Bundle>>,
    /// Why a bundle that could be read is not held.
    pub no_room: Option<NoRoom>,
    /// The plain revision that is halted. Keying it would make it a new one, and end the halt.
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

impl From<&clusterhub_api::ManifestSetSpec> for ReadOptions {
    fn from(spec: &clusterhub_api::ManifestSetSpec) -> Self {
        Self {
            target_namespace: spec.target_namespace.clone(),
            substitute: spec.substitute,
        }
    }
}

impl<'a> From<&'a Meta> for Values<'a> {
    fn from(cluster: &'a Meta) -> Self {
        Self {
            name: &cluster.name,
            namespace: &cluster.namespace,
            labels: &cluster.labels,
            annotations: &cluster.annotations,
        }
    }
}

#[derive(PartialEq)]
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
            && loaded.options == (&set.spec).into()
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

/// Of the status, only a halt does.
fn concerns_all_clusters(old: &ManifestSet, new: &ManifestSet) -> bool {
    let [old_metadata, new_metadata] = [old, new].map(|set| {
        let mut metadata = set.metadata.clone();
        metadata.annotations.remove(KEPT_REVISIONS);
        metadata
    });
    old_metadata != new_metadata || old.halted_revision() != new.halted_revision()
}

/// Keeps the catalog current.
pub struct Loader {
    management: Arc<Management>,
    catalog: Arc<Catalog>,
    turns: Turns,
}

pub struct Inputs {
    sets: Cache<ManifestSet>,
    queue: Queue<ObjectKey>,
}

impl Reconciler for Loader {
    const NAME: &'static str = "manifest-sources";
    type Key = ObjectKey;
    type State = Inputs;

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Inputs {
        let sets = queue.watch(
            self.catalog.sets.source().clone(),
            |queue, event: Event<ManifestSet>| {
                let Event::Changed(change) = event else {
                    return;
                };
                if let (Some(old), Some(new)) = (change.old, change.new)
                    && !concerns_all_clusters(old, new)
                {
                    return;
                }
                queue.add(change.key.clone(), change.priority);
            },
        );
        Inputs {
            sets,
            queue: queue.clone(),
        }
    }

    async fn reconcile(
        &self,
        management: &Cluster,
        inputs: &Inputs,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let Some(_turn) = self.turns.take(key, &inputs.queue) else {
            return Ok(Action::Done);
        };
        let mut action = Action::Done;
        if let Some(set) = inputs.sets.get(key) {
            let sources = set.spec.sources.iter();
            let states: Vec<_> = sources
                .map(|source| self.watch(&inputs.queue, source.kind).state())
                .collect();
            if states
                .iter()
                .any(|state| !state.is_synced() && state.problem().is_none())
            {
                // That watch's first list brings the set back.
                return Ok(Action::Done);
            }
            let earlier = self.catalog.current(&set);
            if let Some(earlier) = &earlier
                && let Some(refusal) = &earlier.no_room
                && self.catalog.still_lacks(refusal).await
            {
                if earlier.set_version != set.resource_version() {
                    self.catalog.changes.announce(key);
                }
                return Ok(Action::RequeueAfter(FETCH_RETRY));
            }
            if earlier
                .as_ref()
                .is_none_or(|earlier| earlier.bundle.is_err())
            {
                action = self.load(management, &inputs.queue, &set).await;
                let both = self.catalog.current(&set).zip(earlier);
                if both.is_some_and(|(loaded, earlier)| loaded.repeats(&earlier)) {
                    return Ok(action);
                }
            }
        } else {
            self.catalog.loaded.remove(key);
        }
        self.catalog.memory_use.release_unused();
        self.catalog.changes.announce(key);
        Ok(action)
    }
}

impl Loader {
    pub fn start(management: &Arc<Management>, catalog: &Arc<Catalog>) -> Controller<Self> {
        management.connections.run(Self {
            management: management.clone(),
            catalog: catalog.clone(),
            turns: Turns::default(),
        })
    }

    fn watch(&self, queue: &Queue<ObjectKey>, kind: SourceKind) -> &Cache<VersionOnly> {
        self.catalog.watched(kind).get_or_init(|| {
            let source = self
                .management
                .source("v1", sources::plural(kind))
                .metadata_only();
            let sets = self.catalog.sets.clone();
            queue.watch(source, move |queue, event| {
                let users = match event {
                    Event::Changed(change) => {
                        sets.find(ManifestSet::BY_SOURCE, &source_index(kind, change.key))
                    }
                    _ => sets.all(),
                };
                for set in users {
                    queue.add(set.key().clone(), Priority::Fresh);
                }
            })
        })
    }

    async fn load(
        &self,
        management: &Cluster,
        queue: &Queue<ObjectKey>,
        set: &Cached<ManifestSet>,
    ) -> Action {
        let read = self.catalog.versions(set);
        let options = ReadOptions::from(&set.spec);
        let namespace = set.key().namespace();
        let absent = read
            .iter()
            .find(|version| version.resource_version.is_none());
        let bundle = match absent {
            Some(SourceVersion { source, .. }) => {
                let state = self.watch(queue, source.kind).state();
                let path = sources::path(source.kind, namespace, &source.name);
                if state.is_synced() && requests::is_yet_to_be_watched(management, &path).await {
                    // Its event queues the set again.
                    return Action::Done;
                }
                let name = sources::describe(source);
                let problem = state.problem().unwrap_or("does not exist");
                Err(SourceError::Invalid(format!("{name}: {problem}")))
            }
            None => sources::load(management, namespace, &set.spec.sources, options.clone()).await,
        };
        let left_plain = bundle
            .as_ref()
            .ok()
            .filter(|bundle| bundle.has_secrets())
            .map(|bundle| bundle.revision.clone());
        let left_plain = left_plain.filter(|plain| set.halted_revision() == Some(plain));
        let bundle = match bundle {
            Ok(bundle) if left_plain.is_none() => self.keyed(management, set, bundle).await,
            other => other,
        };
        let earlier = self
            .catalog
            .loaded
            .get(set.key())
            .and_then(|old| old.last_good.clone());
        let growth = if earlier.is_some() {
            Growth::Change
        } else {
            Growth::Addition
        };
        let mut no_room = None;
        let bundle = bundle.and_then(|bundle| {
            check_takes_nothing_by_accident(set, &bundle).map_err(SourceError::Invalid)?;
            let held = self.catalog.memory_use.hold(namespace, bundle, growth);
            held.map_err(|refusal| SourceError::Unread(no_room.insert(refusal).to_string()))
        });
        let action = match bundle {
            Err(SourceError::Unread(_)) => Action::RequeueAfter(FETCH_RETRY),
            _ => Action::Done,
        };
        let loaded = Loaded {
            set_version: set.resource_version(),
            read,
            options,
            last_good: bundle.as_ref().ok().cloned().or(earlier),
            bundle: bundle.map_err(|error| error.to_string()),
            no_room,
            left_plain,
            at: Instant::now(),
        };
        self.catalog
            .loaded
            .insert(set.key().clone(), Arc::new(loaded));
        action
    }

    /// A bundle without secrets gets the key too if there is one, since it may have had some.
    async fn keyed(
        &self,
        management: &Cluster,
        set: &ManifestSet,
        bundle: Bundle,
    ) -> Result<Bundle, SourceError> {
        let namespace = &set.metadata.namespace;
        let key = if bundle.has_secrets() {
            Some(key_secret::read_or_create(management, namespace, Some(set)).await?)
        } else if self
            .management
            .secrets
            .get(&key_secret::location(namespace))
            .is_some()
        {
            key_secret::read(management, namespace).await?
        } else {
            None
        };
        Ok(match key {
            Some(key) => bundle.keyed_with(key),
            None => bundle,
        })
    }
}

/// The revision that the set has already takes nothing away.
fn check_takes_nothing_by_accident(set: &ManifestSet, bundle: &Bundle) -> Result<(), String> {
    let stamped = Stamp::of(&set.metadata).map(|stamp| stamp.revision);
    if stamped
        .or(set.status.revision.clone())
        .is_some_and(|has| bundle.is_revision(&has))
    {
        return Ok(());
    }
    bundle.check_no_file_is_empty()
}
