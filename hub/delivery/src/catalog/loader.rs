//! Reads a set's sources when it or they have changed.

use std::sync::Arc;

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Change, Cluster, Controller, Event, Growth, ObjectKey,
    Priority, Queue, Reconciler,
};
use clusterhub_api::SourceKind;
use clusterhub_core::{
    identity::set::Stamp,
    kubernetes::{requests, secret::VersionOnly},
    management::Management,
};
use clusterhub_manifests::Bundle;
use tokio::time::Instant;

use super::{Catalog, FETCH_RETRY, Loaded, SourceVersion};
use crate::{
    catalog::read_options,
    manifest_set::{KEPT_REVISIONS, ManifestSet, source_index},
    storage::{
        key_secret,
        sources::{self, SourceError},
    },
    turns::Turns,
};

/// The only change of status that concerns all clusters is a halt.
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
        let sets = queue.watch_changes(
            self.catalog.sets.source().clone(),
            |queue, change: Change<ManifestSet>| {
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
                // That watch's first list queues the set again.
                return Ok(Action::Done);
            }
            let earlier = self.catalog.current(&set);
            if let Some(earlier) = &earlier
                && let Some(refusal) = &earlier.no_room
                && self.catalog.still_lacks(refusal).await
            {
                if earlier.set_version != set.resource_version() {
                    let seen = Loaded {
                        set_version: set.resource_version(),
                        ..Loaded::clone(earlier)
                    };
                    self.catalog.loaded.insert(key.clone(), Arc::new(seen));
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
        let options = read_options(&set.spec);
        let namespace = set.key().namespace();
        let absent = read
            .iter()
            .find(|version| version.resource_version.is_none());
        let bundle = match absent {
            Some(SourceVersion { source, .. }) => {
                let state = self.watch(queue, source.kind).state();
                let path = sources::path(source.kind, namespace, &source.name);
                if state.is_synced() && requests::is_yet_to_be_watched(management, &path).await {
                    // The set's watch event queues the set again.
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

/// The set's present revision cannot prune anything.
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
