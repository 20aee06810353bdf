//! The watches that one set needs in one cluster: on its inventory, and on each kind that it has
//! applied.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use cluster_tracker::{
    Cache, CacheState, Change, Cluster, Error, Event, ObjectKey, Priority, Projection, Queue,
    Source,
};
use clusterhub_core::kubernetes::{
    discovery::{Kind, Kinds},
    marks,
};
use clusterhub_manifests::Identity;
use kube::core::{Expression, Selector};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    fault::{Fault, Severity},
    health::{Health, WorkloadKind},
    inventory::{self, CachedInventory},
    live::{LiveObject, Owner, SET_LABEL},
};

#[derive(Clone, PartialEq, Eq, Hash)]
struct WatchKey {
    api_version: String,
    plural: String,
}

pub struct Watches {
    pub owner: Owner,
    cluster: Cluster,
    queue: Queue<String>,
    state_changed: Arc<Notify>,
    inventory: OnceLock<Cache<CachedInventory>>,
    objects: Mutex<HashMap<WatchKey, Cache<LiveObject>>>,
    /// Those asked for since the last [`Self::close_unused`].
    used: Mutex<HashSet<WatchKey>>,
    /// The UID of each Job that failed. Its TTL may remove it before a reconcile looks.
    failed_jobs: Arc<Mutex<HashMap<ObjectKey, String>>>,
}

impl Watches {
    pub fn new(owner: Owner, cluster: &Cluster, queue: &Queue<String>) -> Self {
        Self {
            owner,
            cluster: cluster.clone(),
            queue: queue.clone(),
            state_changed: Arc::default(),
            inventory: OnceLock::new(),
            objects: Mutex::default(),
            used: Mutex::default(),
            failed_jobs: Arc::default(),
        }
    }

    /// The watch on this hub's inventories, once it has caught up.
    pub async fn inventory(&self) -> Result<&Cache<CachedInventory>, Fault> {
        let cache = self.inventory.get_or_init(|| {
            let key = inventory::key(&self.owner);
            self.open(inventory::source(&self.owner), move |change| {
                *change.key == key
            })
        });
        self.until_synced(cache).await?;
        Ok(cache)
    }

    /// The watch on the applied objects of this object's kind, once it has caught up.
    pub async fn objects(
        &self,
        kind: &Kind,
        example: &Identity,
        kinds: &Kinds,
    ) -> Result<Cache<LiveObject>, Fault> {
        let key = WatchKey {
            api_version: kind.api_version.clone(),
            plural: kind.plural.clone(),
        };
        let cache = self
            .objects
            .lock()
            .entry(key.clone())
            .or_insert_with(|| self.open_objects(&key, example))
            .clone();
        self.used.lock().insert(key.clone());
        let synced = self.until_synced(&cache).await;
        if cache.state() == CacheState::Absent {
            kinds.forget(kind);
            self.objects.lock().remove(&key);
        }
        synced.map(|()| cache)
    }

    /// The UID of the last Job of this name that was seen to fail.
    pub fn failed_job(&self, key: &ObjectKey) -> Option<String> {
        self.failed_jobs.lock().get(key).cloned()
    }

    /// Call this after a pass that asked for every watch that it needs.
    pub fn close_unused(&self) {
        let used = std::mem::take(&mut *self.used.lock());
        self.objects.lock().retain(|key, _| used.contains(key));
    }

    fn open_objects(&self, key: &WatchKey, example: &Identity) -> Cache<LiveObject> {
        let ours = Selector::from_iter([
            Expression::Equal(marks::HUB.into(), self.owner.hub.clone()),
            Expression::Exists(SET_LABEL.into()),
        ]);
        let mut source = Source::new(&key.api_version, &key.plural)
            .labelled(ours)
            .optional();
        if WorkloadKind::of(&source).is_none() {
            source = source.metadata_only();
        }
        let mark = self.owner.mark.clone();
        let failed_jobs = example.is_job().then(|| self.failed_jobs.clone());
        let cache = self.open(source, move |change: &Change<LiveObject>| {
            let old_owner = change.old.and_then(|old| old.owner.as_deref());
            let new_owner = change.new.and_then(|new| new.owner.as_deref());
            let is_ours = new_owner == Some(&mark);
            if let (true, Some(failed_jobs), Some(job)) = (is_ours, &failed_jobs, change.new)
                && matches!(job.health, Health::Failed(_))
            {
                failed_jobs
                    .lock()
                    .insert(change.key.clone(), job.uid.to_string());
            }
            // Another set's object that goes, or changes hands, may end a conflict.
            let was_released = old_owner.is_some() && old_owner != new_owner;
            is_ours || was_released
        });
        cache.with_brief_answers()
    }

    /// Starts a watch that queues the set on a change that concerns it, and on most changes of
    /// state.
    fn open<P: Projection>(
        &self,
        source: Source,
        concerns_set: impl Fn(&Change<P>) -> bool + Send + Sync + 'static,
    ) -> Cache<P> {
        let queue = self.queue.clone();
        let set = self.owner.set.clone();
        let state_changed = self.state_changed.clone();
        self.cluster.watch(source, move |event| match event {
            Event::Changed(change) if !concerns_set(&change) => {}
            Event::State(CacheState::Stale) => {}
            _ => {
                state_changed.notify_waiters();
                queue.add(set.clone(), Priority::Fresh);
            }
        })
    }

    async fn until_synced<P: Projection>(&self, cache: &Cache<P>) -> Result<(), Fault> {
        loop {
            let changed = self.state_changed.notified();
            let state = cache.state();
            if state.is_synced() {
                return Ok(());
            }
            if let Some(problem) = state.problem() {
                let severity = match state {
                    CacheState::Forbidden(_) | CacheState::Incomplete(_) => Severity::Failed,
                    _ => Severity::Transient,
                };
                return Err(Fault::new(
                    severity,
                    format!("{}: {problem}", cache.source()),
                ));
            }
            tokio::select! {
                () = changed => {}
                _ = self.cluster.unavailable() => {
                    let cause = "the cluster became unavailable".into();
                    return Err(Fault::Interrupted(Error::Connection { cause }));
                }
            }
        }
    }
}
