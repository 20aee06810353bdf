//! One pass of one set over one cluster: what applying and pruning share.

use std::{collections::HashMap, time::Duration};

use cluster_tracker::{
    Cache, CacheState, Cached, Cluster, Error, Event, Priority, Projection, Source,
};
use kube::core::{Expression, Selector};

use super::{
    Deliverer, State,
    apply::Drift,
    kinds::Kind,
    library::Set,
    live::Live,
    parse::Identity,
    record::{self, Record, Stored},
};
use crate::objects::{converge::converge, marks};

/// Label on every applied object: the set's name, shortened to fit.
pub const SET_LABEL: &str = "clusterhub.dev/set";

/// What is kept between the passes of one set over one cluster.
#[derive(Default)]
pub struct Memory {
    pub records: Option<Cache<Stored>>,
    /// By API version and plural, and whether whole objects are watched.
    pub watches: HashMap<(String, String, bool), Cache<Live>>,
    pub drifts: HashMap<Identity, Drift>,
    /// Nothing of the set is left in the cluster.
    pub clean: bool,
}

pub enum Fault {
    /// Retried with backoff.
    Failed(String),
    Conflict(String),
    /// Says nothing about the set: the cluster has gone, or this replica may not write.
    Interrupted(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Api(_) | Error::Malformed(_) | Error::TooLarge(..) | Error::Timeout(_) => {
                Self::Failed(error.to_string())
            }
            _ => Self::Interrupted(error),
        }
    }
}

impl Fault {
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        match self {
            Self::Failed(problem) => Self::Failed(format!("{subject}: {problem}")),
            Self::Conflict(problem) => Self::Conflict(format!("{subject}: {problem}")),
            interrupted => interrupted,
        }
    }
}

pub struct Pass<'a> {
    pub deliverer: &'a Deliverer,
    pub cluster: &'a Cluster,
    pub state: &'a State,
    pub set: &'a Cached<Set>,
    pub memory: &'a mut Memory,
    /// The owner mark of this set on this cluster.
    pub owner: String,
    pub record: Record,
    /// When to come back, though nothing changes.
    pub revisit: Option<Duration>,
}

impl Pass<'_> {
    pub fn hub(&self) -> &str {
        &self.deliverer.0.management.hub_name
    }

    pub fn revisit_in(&mut self, wait: Duration) {
        self.revisit = self.revisit.into_iter().chain([wait]).min();
    }

    /// Starts a watch that brings this set back when `concerns` says so.
    fn watch<P: Projection>(
        &self,
        source: Source,
        concerns: impl Fn(&cluster_tracker::Change<P>) -> bool + Send + Sync + 'static,
    ) -> Cache<P> {
        let queue = self.state.queue.clone();
        let caught_up = self.state.caught_up.clone();
        let name = self.set.key().name().to_owned();
        self.cluster.watch(source, move |event| match event {
            Event::Changed(change) if !concerns(&change) => {}
            Event::State(CacheState::Stale) => {}
            _ => {
                caught_up.notify_waiters();
                queue.add(name.clone(), Priority::Fresh);
            }
        })
    }

    async fn synced<P: Projection>(&self, cache: &Cache<P>) -> Result<(), Fault> {
        loop {
            let changed = self.state.caught_up.notified();
            match cache.state() {
                CacheState::Synced => return Ok(()),
                state => state.problem().map_or(Ok(()), |problem| {
                    Err(Fault::Failed(format!("{}: {problem}", cache.source())))
                })?,
            }
            if !self.cluster.health().state.is_available() {
                return Err(Fault::Interrupted(Error::Connection(
                    "the cluster became unavailable".into(),
                )));
            }
            let _ = tokio::time::timeout(Duration::from_millis(250), changed).await;
        }
    }

    /// The watch on a kind's applied objects, once it has caught up.
    pub async fn objects(&mut self, kind: &Kind, whole: bool) -> Result<Cache<Live>, Fault> {
        let key = (kind.api_version.clone(), kind.plural.clone(), whole);
        let cache = self.memory.watches.get(&key).cloned().unwrap_or_else(|| {
            let ours = [
                Expression::Equal(marks::HUB.into(), self.hub().into()),
                Expression::Exists(SET_LABEL.into()),
            ];
            let source = Source::new(&kind.api_version, &kind.plural)
                .labelled(Selector::from_iter(ours))
                .optional();
            let owner = self.owner.clone();
            self.watch(
                if whole {
                    source
                } else {
                    source.metadata_only()
                },
                move |change: &cluster_tracker::Change<Live>| {
                    let [old, new] = [change.old, change.new]
                        .map(|live| live.and_then(|live| live.owner.as_ref()));
                    // Another set's object that goes, or changes hands, may end a conflict.
                    new == Some(&owner) || (old.is_some() && old != new)
                },
            )
        });
        self.memory.watches.insert(key.clone(), cache.clone());
        let synced = self.synced(&cache).await;
        if cache.state() == CacheState::Absent {
            self.state.kinds.forget(kind);
            self.memory.watches.remove(&key);
        }
        synced.map(|()| cache)
    }

    async fn records(&mut self) -> Result<Cache<Stored>, Fault> {
        let key = record::key(&self.owner);
        let opened = self.memory.records.clone();
        let cache = opened.unwrap_or_else(|| {
            self.watch(record::source(self.hub()), move |change| *change.key == key)
        });
        self.memory.records = Some(cache.clone());
        self.synced(&cache).await.map(|()| cache)
    }

    pub async fn load(&mut self) -> Result<(), Fault> {
        let key = record::key(&self.owner);
        let record = self
            .records()
            .await?
            .get(&key)
            .map(|stored| Record::read(&stored))
            .transpose();
        self.record = record
            .map_err(|problem| Fault::Failed(format!("the inventory, ConfigMap {key}, {problem}")))?
            .unwrap_or_default();
        Ok(())
    }

    /// Writes the inventory if it changed, and deletes it once it lists nothing.
    pub async fn save(&mut self) -> Result<(), Fault> {
        let records = self.records().await?;
        let key = record::key(&self.owner);
        let existing = records.get(&key);
        let wanted = (!self.record.objects.is_empty()).then(|| {
            self.record
                .stored(self.hub(), &self.owner, existing.as_deref())
        });
        let saved = converge(&records, &key, existing.as_ref(), wanted.as_ref()).await;
        saved.map_err(|error| Fault::from(error).about("the inventory"))
    }

    /// Whether another set of this hub lays claim to an object on this cluster. None until its sources are read.
    pub fn claims(&self, other: &Cached<Set>, identity: &Identity, kind: &Kind) -> Option<bool> {
        if other.metadata.is_deleting() || other.selects(&self.cluster.labels()) == Some(false) {
            return Some(false);
        }
        let same = |theirs: &Identity| {
            (&theirs.group, &theirs.kind) == (&identity.group, &identity.kind)
                && kind.key(theirs) == kind.key(identity)
        };
        let loaded = self.deliverer.0.current(other)?;
        Some(loaded.last_good.as_ref().is_some_and(|bundle| {
            bundle
                .manifests
                .iter()
                .any(|manifest| same(&manifest.identity))
        }))
    }
}
