//! The watches that one set needs in one cluster: on its inventory, and on each kind that it has
//! applied.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use cluster_tracker::{
    Cache, CacheState, Change, Cluster, Error, Event, Priority, Projection, Queue, Source,
};
use kube::core::{Expression, Selector};
use tokio::{sync::Notify, time::timeout};

use super::{
    inventory::{self, InventoryConfigMap},
    live::{LiveObject, SET_LABEL},
    planner::Fault,
};
use crate::objects::{
    kinds::{Kind, Kinds},
    marks,
};

/// How often a wait for a watch looks whether the cluster is still available.
const AVAILABILITY_CHECK: Duration = Duration::from_millis(250);

/// How much of each object a watch needs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Detail {
    /// Enough to see drift.
    Metadata,
    /// Enough to judge its health.
    Whole,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct WatchKey {
    api_version: String,
    plural: String,
    detail: Detail,
}

pub struct Watches {
    pub hub: String,
    /// The owner mark of this set on this cluster.
    pub owner: String,
    set: String,
    cluster: Cluster,
    queue: Queue<String>,
    state_changed: Arc<Notify>,
    inventory: Option<Cache<InventoryConfigMap>>,
    objects: HashMap<WatchKey, Cache<LiveObject>>,
    /// Those asked for since the last [`Self::close_unused`].
    used: HashSet<WatchKey>,
}

impl Watches {
    pub fn new(hub: &str, cluster: &Cluster, set: &str, queue: &Queue<String>) -> Self {
        Self {
            hub: hub.into(),
            owner: format!("{}/{set}", marks::owner(hub, cluster.id())),
            set: set.into(),
            cluster: cluster.clone(),
            queue: queue.clone(),
            state_changed: Arc::default(),
            inventory: None,
            objects: HashMap::new(),
            used: HashSet::new(),
        }
    }

    /// The watch on this hub's inventories, once it has caught up.
    pub async fn inventory(&mut self) -> Result<Cache<InventoryConfigMap>, Fault> {
        let cache = match &self.inventory {
            Some(cache) => cache.clone(),
            None => {
                let key = inventory::key(&self.owner);
                self.open(inventory::source(&self.hub), move |change| {
                    *change.key == key
                })
            }
        };
        self.inventory = Some(cache.clone());
        self.until_synced(&cache).await?;
        Ok(cache)
    }

    /// The watch on a kind's applied objects, once it has caught up.
    pub async fn objects(
        &mut self,
        kind: &Kind,
        detail: Detail,
        kinds: &Kinds,
    ) -> Result<Cache<LiveObject>, Fault> {
        let key = WatchKey {
            api_version: kind.api_version.clone(),
            plural: kind.plural.clone(),
            detail,
        };
        let cache = match self.objects.get(&key) {
            Some(cache) => cache.clone(),
            None => self.open_objects(&key),
        };
        self.objects.insert(key.clone(), cache.clone());
        self.used.insert(key.clone());
        let synced = self.until_synced(&cache).await;
        if cache.state() == CacheState::Absent {
            kinds.forget(kind);
            self.objects.remove(&key);
        }
        synced.map(|()| cache)
    }

    /// Call it after a run that asked for every watch that it needs.
    pub fn close_unused(&mut self) {
        let used = std::mem::take(&mut self.used);
        self.objects.retain(|key, _| used.contains(key));
    }

    fn open_objects(&self, key: &WatchKey) -> Cache<LiveObject> {
        let ours = Selector::from_iter([
            Expression::Equal(marks::HUB.into(), self.hub.clone()),
            Expression::Exists(SET_LABEL.into()),
        ]);
        let mut source = Source::new(&key.api_version, &key.plural)
            .labelled(ours)
            .optional();
        if key.detail == Detail::Metadata {
            source = source.metadata_only();
        }
        let owner = self.owner.clone();
        self.open(source, move |change: &Change<LiveObject>| {
            let old_owner = change.old.and_then(|old| old.owner.as_ref());
            let new_owner = change.new.and_then(|new| new.owner.as_ref());
            // Another set's object that goes, or changes hands, may end a conflict.
            let was_released = old_owner.is_some() && old_owner != new_owner;
            new_owner == Some(&owner) || was_released
        })
    }

    /// Starts a watch that brings the set back on a change that concerns it, and on most changes of
    /// state.
    fn open<P: Projection>(
        &self,
        source: Source,
        concerns_set: impl Fn(&Change<P>) -> bool + Send + Sync + 'static,
    ) -> Cache<P> {
        let queue = self.queue.clone();
        let set = self.set.clone();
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
                return Err(Fault::Failed(format!("{}: {problem}", cache.source())));
            }
            if !self.cluster.health().state.is_available() {
                return Err(Fault::Interrupted(Error::Connection(
                    "the cluster became unavailable".into(),
                )));
            }
            // Either way the loop looks again.
            let _ = timeout(AVAILABILITY_CHECK, changed).await;
        }
    }
}
