//! Reads each ManifestSet's sources once, for all of its clusters.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use cluster_tracker::{
    Action, BoxError, Cache, Cached, Cluster, Controller, Event, ObjectKey, Priority, Queue,
    Reconciler,
};
use clusterhub_api::{ManifestSource, SourceKind};
use dashmap::DashMap;
use serde::Deserialize;
use tokio::time::Instant;

use super::parse::{Bundle, Reader};
use crate::{
    fleet::feed::Feed,
    management::Management,
    objects::{
        manifest_set::{ManifestSet, source_index},
        or_default, requests,
        secret::{Data, VersionOnly},
    },
};

const SECRET_TYPE: &str = "clusterhub.dev/manifests";
const FETCH_RETRY: Duration = Duration::from_secs(5);

/// The ManifestSets, with what their sources hold.
pub struct Catalog {
    pub sets: Cache<ManifestSet>,
    /// Names each set that changed or was read again.
    pub changes: Feed<ObjectKey>,
    loaded: DashMap<ObjectKey, Arc<Loaded>>,
    /// Started by the first set that needs each, so a hub without sets watches no ConfigMaps.
    config_maps: OnceLock<Cache<VersionOnly>>,
    secrets: OnceLock<Cache<VersionOnly>>,
}

/// What came of reading a set's sources.
pub struct Loaded {
    read: Vec<SourceVersion>,
    pub bundle: Result<Arc<Bundle>, String>,
    /// The newest bundle that could be read, as the set's claim on its objects.
    pub last_good: Option<Arc<Bundle>>,
    pub at: Instant,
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
            loaded: DashMap::new(),
            config_maps: OnceLock::new(),
            secrets: OnceLock::new(),
        })
    }

    /// The set's manifests; none while a change to them is still being read.
    pub fn current(&self, set: &Cached<ManifestSet>) -> Option<Arc<Loaded>> {
        let loaded = self.loaded.get(set.key())?.clone();
        (loaded.read == self.versions(set)).then_some(loaded)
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

/// Keeps the catalog current.
pub struct Loader {
    management: Arc<Management>,
    catalog: Arc<Catalog>,
}

pub struct Inputs {
    sets: Cache<ManifestSet>,
    queue: Queue<ObjectKey>,
}

/// A ConfigMap or Secret that was read.
struct Fetched {
    /// Such as `ConfigMap base`.
    name: String,
    is_secret: bool,
    contents: Contents,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Contents {
    r#type: String,
    #[serde(deserialize_with = "or_default")]
    data: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    binary_data: Data,
}

enum FetchError {
    /// The watch will tell when that changes.
    Absent(String),
    /// Only a retry will.
    Failed(String),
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
                // Of the status, only a halt concerns the clusters.
                if let (Some(old), Some(new)) = (change.old, change.new)
                    && old.metadata == new.metadata
                    && old.halted_revision() == new.halted_revision()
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
            if self
                .catalog
                .current(&set)
                .is_none_or(|loaded| loaded.bundle.is_err())
            {
                action = self.load(management, &inputs.queue, &set).await?;
            }
        } else {
            self.catalog.loaded.remove(key);
        }
        self.catalog.changes.announce(key);
        Ok(action)
    }
}

impl Loader {
    pub fn start(management: &Arc<Management>, catalog: &Arc<Catalog>) -> Controller<Self> {
        management.connections.run(Self {
            management: management.clone(),
            catalog: catalog.clone(),
        })
    }

    fn watch(&self, queue: &Queue<ObjectKey>, kind: SourceKind) -> &Cache<VersionOnly> {
        self.catalog.watched(kind).get_or_init(|| {
            let plural = if kind == SourceKind::Secret {
                "secrets"
            } else {
                "configmaps"
            };
            let source = self.management.source("v1", plural).metadata_only();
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
    ) -> Result<Action, BoxError> {
        let read = self.catalog.versions(set);
        let mut action = Action::Done;
        let bundle = match self
            .fetch(management, queue, set.key().namespace(), &read)
            .await
        {
            Ok(sources) => tokio::task::spawn_blocking(move || parse(&sources))
                .await?
                .map(Arc::new),
            Err(FetchError::Absent(problem)) => Err(problem),
            Err(FetchError::Failed(problem)) => {
                action = Action::RequeueAfter(FETCH_RETRY);
                Err(problem)
            }
        };
        let last_good = match &bundle {
            Ok(bundle) => Some(bundle.clone()),
            Err(_) => self
                .catalog
                .loaded
                .get(set.key())
                .and_then(|old| old.last_good.clone()),
        };
        let loaded = Loaded {
            read,
            bundle,
            last_good,
            at: Instant::now(),
        };
        self.catalog
            .loaded
            .insert(set.key().clone(), Arc::new(loaded));
        Ok(action)
    }

    async fn fetch(
        &self,
        management: &Cluster,
        queue: &Queue<ObjectKey>,
        namespace: &str,
        sources: &[SourceVersion],
    ) -> Result<Vec<Fetched>, FetchError> {
        let mut fetched = Vec::new();
        for SourceVersion {
            source,
            resource_version,
        } in sources
        {
            let name = format!("{:?} {}", source.kind, source.name);
            let cache = self.watch(queue, source.kind);
            if resource_version.is_none() {
                let state = cache.state();
                let problem = state.problem().unwrap_or("does not exist");
                return Err(FetchError::Absent(format!("{name}: {problem}")));
            }
            let path = cache
                .source()
                .path(&ObjectKey::new(namespace, &source.name));
            match requests::get(management, &path).await {
                Ok(contents) => fetched.push(Fetched {
                    name,
                    is_secret: source.kind == SourceKind::Secret,
                    contents,
                }),
                Err(error) => return Err(FetchError::Failed(format!("{name}: {error}"))),
            }
        }
        Ok(fetched)
    }
}

fn parse(sources: &[Fetched]) -> Result<Bundle, String> {
    let mut reader = Reader::default();
    for Fetched {
        name,
        is_secret,
        contents,
    } in sources
    {
        if *is_secret && contents.r#type != SECRET_TYPE {
            // Otherwise any Secret of the namespace could be copied out to a cluster.
            return Err(format!("{name}: must have the type {SECRET_TYPE}"));
        }
        let mut keys = BTreeMap::new();
        for (key, text) in &contents.data {
            let bytes = if *is_secret {
                STANDARD.decode(text).unwrap_or_default()
            } else {
                text.clone().into_bytes()
            };
            keys.insert(key.as_str(), bytes);
        }
        for (key, bytes) in &contents.binary_data {
            keys.insert(key.as_str(), bytes.0.clone());
        }
        reader.source(
            name,
            *is_secret,
            keys.iter().map(|(key, bytes)| (*key, bytes.as_slice())),
        )?;
    }
    Ok(reader.finish())
}
