//! Reads each ManifestSet's sources once, for all of its clusters.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Cluster, Event, ObjectKey, Priority, Projection, Queue,
    Reconciler, Source,
};
use clusterhub_api::{
    DeletionPolicy, ManifestSetSpec, ManifestSetStatus, ManifestSource, SourceKind,
};
use dashmap::DashMap;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use tokio::time::Instant;

use super::parse::{Bundle, Reader};
use crate::{
    management::Management,
    objects::{
        Labels, Meta, or_default,
        secret::{Data, VersionOnly},
    },
};

const SECRET_TYPE: &str = "clusterhub.dev/manifests";

#[derive(PartialEq, Deserialize)]
pub struct Set {
    pub metadata: Meta,
    pub spec: ManifestSetSpec,
    #[serde(default)]
    pub status: ManifestSetStatus,
}

impl Projection for Set {
    fn indexes(&self) -> Vec<(&'static str, String)> {
        let namespace = &self.metadata.namespace;
        let sources = self.spec.sources.iter().map(|source| {
            (
                "source",
                format!("{:?}/{namespace}/{}", source.kind, source.name),
            )
        });
        sources.chain([("namespace", namespace.clone())]).collect()
    }
}

impl Set {
    pub fn selector(&self) -> Result<Selector, String> {
        Selector::try_from(self.spec.cluster_selector.clone())
            .map_err(|error| format!("spec.clusterSelector: {}", error.0))
    }

    /// None if the selector is invalid, which is no evidence either way.
    pub fn selects(&self, labels: &Labels) -> Option<bool> {
        Some(self.selector().ok()?.matches(labels))
    }

    pub fn deletes(&self) -> bool {
        self.spec.deletion_policy == DeletionPolicy::Delete
    }
}

/// What came of reading a set's sources.
pub struct Loaded {
    /// Each source with its resourceVersion, if it exists.
    read: Vec<(ManifestSource, Option<String>)>,
    pub bundle: Result<Arc<Bundle>, String>,
    /// The newest bundle that could be read, as the set's claim on its objects.
    pub last_good: Option<Arc<Bundle>>,
    pub at: Instant,
}

pub struct Library {
    pub management: Arc<Management>,
    pub sets: Cache<Set>,
    loaded: DashMap<ObjectKey, Arc<Loaded>>,
    /// Started by the first set that needs each, so a hub without sets watches no ConfigMaps.
    config_maps: OnceLock<Cache<VersionOnly>>,
    secrets: OnceLock<Cache<VersionOnly>>,
    /// Tells which sets were read again, or changed.
    pub news: Listeners,
}

type Listener = std::sync::Weak<dyn Fn(&ObjectKey) + Send + Sync>;

#[derive(Default)]
pub struct Listeners(parking_lot::Mutex<Vec<Listener>>);

impl Listeners {
    /// Listens until the result is dropped.
    pub fn listen(
        &self,
        listener: impl Fn(&ObjectKey) + Send + Sync + 'static,
    ) -> crate::management::Running {
        let listener: Arc<dyn Fn(&ObjectKey) + Send + Sync> = Arc::new(listener);
        self.0.lock().push(Arc::downgrade(&listener));
        Box::new(listener)
    }

    fn tell(&self, key: &ObjectKey) {
        self.0.lock().retain(|listener| {
            listener
                .upgrade()
                .inspect(|listener| listener(key))
                .is_some()
        });
    }
}

impl Library {
    pub fn new(management: &Arc<Management>) -> Arc<Self> {
        let sets = management.cluster.watch(
            management.source("clusterhub.dev/v1alpha1", "manifestsets"),
            |_| {},
        );
        let (loaded, config_maps, secrets, news) = Default::default();
        Arc::new(Self {
            management: management.clone(),
            sets,
            loaded,
            config_maps,
            secrets,
            news,
        })
    }

    fn watched(&self, kind: SourceKind) -> &OnceLock<Cache<VersionOnly>> {
        if kind == SourceKind::Secret {
            &self.secrets
        } else {
            &self.config_maps
        }
    }

    fn versions(&self, set: &Cached<Set>) -> Vec<(ManifestSource, Option<String>)> {
        let version = |source: &ManifestSource| {
            Some(
                self.watched(source.kind)
                    .get()?
                    .get(&ObjectKey::new(set.key().namespace(), &source.name))?
                    .resource_version(),
            )
        };
        set.spec
            .sources
            .iter()
            .map(|source| (source.clone(), version(source)))
            .collect()
    }

    /// The set's manifests; none while a change to them is still being read.
    pub fn current(&self, set: &Cached<Set>) -> Option<Arc<Loaded>> {
        self.loaded
            .get(set.key())
            .map(|loaded| loaded.clone())
            .filter(|loaded| loaded.read == self.versions(set))
    }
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

pub struct Loader(pub Arc<Library>);

impl Reconciler for Loader {
    const NAME: &'static str = "manifest-sources";
    type Key = ObjectKey;
    type State = (Cache<Set>, Queue<ObjectKey>);

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Self::State {
        let sets = queue.watch(self.0.sets.source().clone(), |queue, event: Event<Set>| {
            let Event::Changed(change) = event else {
                return;
            };
            let [old, new] = [change.old, change.new]
                .map(|set| set.map(|set| (&set.metadata, super::rollout::halted_at(set))));
            if old != new {
                queue.add(change.key.clone(), change.priority);
            }
        });
        (sets, queue.clone())
    }

    async fn reconcile(
        &self,
        cluster: &Cluster,
        (_, queue): &Self::State,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let library = &self.0;
        let mut again = Action::Done;
        match library.sets.get(key) {
            None => drop(library.loaded.remove(key)),
            Some(set) => {
                let caches: Vec<_> = set
                    .spec
                    .sources
                    .iter()
                    .map(|source| self.watch(queue, source.kind))
                    .collect();
                if caches
                    .iter()
                    .any(|cache| !cache.state().is_synced() && cache.state().problem().is_none())
                {
                    return Ok(Action::Done);
                }
                let old = library.loaded.get(key).map(|loaded| loaded.clone());
                if library
                    .current(&set)
                    .is_none_or(|loaded| loaded.bundle.is_err())
                {
                    let read = library.versions(&set);
                    let bundle = match fetch(cluster, key.namespace(), &read, &caches).await {
                        Ok(sources) => tokio::task::spawn_blocking(move || parse(&sources))
                            .await?
                            .map(Arc::new),
                        Err((problem, retry)) => {
                            again = retry;
                            Err(problem)
                        }
                    };
                    let last_good = bundle
                        .clone()
                        .ok()
                        .or(old.and_then(|old| old.last_good.clone()));
                    library.loaded.insert(
                        key.clone(),
                        Arc::new(Loaded {
                            read,
                            bundle,
                            last_good,
                            at: Instant::now(),
                        }),
                    );
                }
            }
        }
        library.news.tell(key);
        Ok(again)
    }
}

impl Loader {
    fn watch(&self, queue: &Queue<ObjectKey>, kind: SourceKind) -> &Cache<VersionOnly> {
        self.0.watched(kind).get_or_init(|| {
            let source: Source = self.0.management.source(
                "v1",
                if kind == SourceKind::Secret {
                    "secrets"
                } else {
                    "configmaps"
                },
            );
            let sets = self.0.sets.clone();
            queue.watch(source.metadata_only(), move |queue, event| {
                let users = match event {
                    Event::Changed(change) => {
                        sets.by_index("source", &format!("{kind:?}/{}", change.key))
                    }
                    _ => sets.all(),
                };
                users
                    .iter()
                    .for_each(|set| queue.add(set.key().clone(), Priority::Fresh));
            })
        })
    }
}

type Fetched = (String, SourceKind, Contents);

/// The error comes with whether to try again unasked.
async fn fetch(
    management: &Cluster,
    namespace: &str,
    sources: &[(ManifestSource, Option<String>)],
    caches: &[&Cache<VersionOnly>],
) -> Result<Vec<Fetched>, (String, Action)> {
    let mut fetched = Vec::new();
    for ((source, version), cache) in sources.iter().zip(caches) {
        let name = format!("{:?} {}", source.kind, source.name);
        if version.is_none() {
            return Err((
                format!(
                    "{name}: {}",
                    cache.state().problem().unwrap_or("does not exist")
                ),
                Action::Done,
            ));
        }
        let get = async {
            let path = cache
                .source()
                .path(&ObjectKey::new(namespace, &source.name));
            management
                .call::<Contents>(http::Request::get(path).body(Vec::new())?)
                .await
        };
        let retry = Action::RequeueAfter(std::time::Duration::from_secs(5));
        let contents = get
            .await
            .map_err(|error| (format!("{name}: {error}"), retry))?;
        fetched.push((name, source.kind, contents));
    }
    Ok(fetched)
}

fn parse(sources: &[Fetched]) -> Result<Bundle, String> {
    let mut reader = Reader::default();
    for (name, kind, contents) in sources {
        let secret = *kind == SourceKind::Secret;
        if secret && contents.r#type != SECRET_TYPE {
            // Otherwise any Secret of the namespace could be copied out to a cluster.
            return Err(format!("{name}: must have the type {SECRET_TYPE}"));
        }
        let decode = |text: &String| match secret {
            true => base64::Engine::decode(&base64::engine::general_purpose::STANDARD, text)
                .unwrap_or_default(),
            false => text.clone().into_bytes(),
        };
        let texts = contents.data.iter().map(|(key, text)| (key, decode(text)));
        let keys: BTreeMap<_, _> = texts
            .chain(
                contents
                    .binary_data
                    .iter()
                    .map(|(key, bytes)| (key, bytes.0.clone())),
            )
            .collect();
        reader.source(
            name,
            secret,
            keys.iter()
                .map(|(key, bytes)| (key.as_str(), bytes.as_slice())),
        )?;
    }
    Ok(reader.finish())
}
