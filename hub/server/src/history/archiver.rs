//! Copies each tracked cluster's history periodically and when the cluster is removed, and
//! continues a history from the copies that it finds.

use std::sync::Arc;

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Change, Cluster, ClusterId, FeedListener, ObjectKey, Priority,
    Queue, Reconciler,
};
use clusterhub_core::{
    config::timings::timings,
    workload_cluster::{WorkloadCluster, id_of, key_of},
};
use dashmap::DashMap;
use tokio::time::Instant;

use super::{
    History, ToStore,
    archive::{Archive, MAX_NAMES},
    copy::{Copy, StoredCopy},
    format,
    ledger::{DAY, Ledger},
};

pub struct Archiver {
    history: Arc<History>,
    archive: Arc<Archive>,
    noted: Arc<Noted>,
    /// When each tracked cluster's history is to be copied next.
    due: DashMap<ObjectKey, Instant>,
}

/// What only a watch event shows, and the cache no longer has.
#[derive(Default)]
struct Noted {
    /// The last copy of each WorkloadCluster that has been deleted.
    removed: DashMap<ObjectKey, Copy>,
    /// Velero writes a status after it has created the object, when the hub may already track the
    /// cluster.
    restored: DashMap<ObjectKey, Ledger>,
}

pub struct Inputs {
    _clusters: Cache<WorkloadCluster>,
    _copies: Cache<StoredCopy>,
    _adoptions: FeedListener<ClusterId>,
}

impl Reconciler for Archiver {
    const NAME: &'static str = "history-copies";
    type Key = ObjectKey;
    type State = Inputs;

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Inputs {
        let management = &self.archive.management;
        let history = self.history.clone();
        let noted = self.noted.clone();
        let clusters = management.follow_workload_clusters(queue, move |queue, change| {
            if noted.note(&history, &change) {
                queue.add(change.key.clone(), change.priority);
            }
        });
        let all = clusters.clone();
        let source = self.archive.copies.source().clone();
        let copies = queue.watch_changes(source, move |queue, change: Change<StoredCopy>| {
            let Some(StoredCopy(Some(copy))) = change.new else {
                return;
            };
            let key = key_of(&copy.id());
            if all.get(&key).is_none() {
                let index = format!("{}/{}", copy.namespace, copy.cluster_uid);
                for cluster in all.find_first(WorkloadCluster::BY_CLUSTER_UID, &index, MAX_NAMES) {
                    queue.add(cluster.key().clone(), Priority::Bulk);
                }
            }
            queue.add(key, Priority::Bulk);
        });
        let queue = queue.clone();
        let adoptions = &self.history.adoptions;
        Inputs {
            _clusters: clusters,
            _copies: copies,
            _adoptions: adoptions.listen(move |id| queue.add(key_of(id), Priority::Bulk)),
        }
    }

    async fn reconcile(
        &self,
        _: &Cluster,
        _: &Inputs,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        if let Some(last) = self.noted.removed.get(key).map(|copy| copy.clone()) {
            match self.archive.store(&last).await {
                // The namespace is being deleted too, or the hub lacks the right for good.
                Err(error) if matches!(error.code(), Some(403 | 404)) => {
                    tracing::warn!(cluster = %key, %error, "cannot keep the history of a removed cluster");
                }
                stored => stored?,
            }
            self.noted.removed.remove(key);
        }
        let id = id_of(key);
        let cluster = self.archive.management.workload_clusters.get(key);
        let is_tracked = self.history.fleet.directory.tracked(&id).is_some();
        let Some(cluster) = cluster.filter(|_| is_tracked) else {
            self.due.remove(key);
            self.noted.restored.remove(key);
            return Ok(Action::Done);
        };
        // The key is queued again when this replica begins to record the cluster.
        if !matches!(self.history.observe(&id), ToStore::Text(_)) {
            return Ok(Action::Done);
        }
        let superseded = self.carry_on(&cluster);
        let period = timings().history_copy;
        let mut due = *self
            .due
            .entry(key.clone())
            .or_insert(Instant::now() + period);
        let stored = self.archive.copy_of(&cluster);
        let is_marked_removed = stored.is_some_and(|copy| copy.removed);
        if due <= Instant::now() || !superseded.is_empty() || is_marked_removed {
            self.archive.store(&self.history.copy_of(&cluster)).await?;
            due = Instant::now() + period;
            self.due.insert(key.clone(), due);
        }
        for copy in superseded {
            self.archive.copies.delete(&copy).await?;
        }
        Ok(Action::RequeueAfter(due - Instant::now()))
    }
}

impl Archiver {
    pub fn new(history: &Arc<History>, archive: &Arc<Archive>) -> Self {
        Self {
            history: history.clone(),
            archive: archive.clone(),
            noted: Arc::default(),
            due: DashMap::new(),
        }
    }

    /// Merges earlier copies into the cluster's history, and gives those that are no longer needed.
    fn carry_on(&self, cluster: &Cached<WorkloadCluster>) -> Vec<Cached<StoredCopy>> {
        let id = id_of(cluster.key());
        if let Some((_, restored)) = self.noted.restored.remove(cluster.key()) {
            self.history.fill(&id, &restored);
        }
        let mut found = Vec::new();
        for stored in self.archive.predecessors(cluster) {
            if let Some(ledger) = stored.0.as_ref().and_then(Copy::ledger) {
                found.push((stored, ledger));
            }
        }
        found.sort_by_key(|(_, ledger)| -ledger.through);
        let created = cluster
            .metadata
            .creation_timestamp
            .unwrap_or_default()
            .as_second();
        let mut superseded = Vec::new();
        for (stored, ledger) in found {
            let Some(copy) = &stored.0 else { continue };
            // Two registrations that ran side by side for long each have a history of their own.
            if copy.name != id.name() && ledger.through > created + DAY {
                continue;
            }
            self.history.fill(&id, &ledger);
            if !copy.is_of(cluster) {
                superseded.push(stored);
            }
        }
        superseded
    }
}

impl Noted {
    /// Says whether the change concerns the cluster's copies.
    fn note(&self, history: &History, change: &Change<WorkloadCluster>) -> bool {
        let Some(old) = change
            .old
            .filter(|_| history.ownership.owns(&id_of(change.key)))
        else {
            return false;
        };
        let settled = |cluster: &WorkloadCluster| {
            let ledger = format::decode(&cluster.status.history()?).ok()?;
            Some(history.settled(ledger))
        };
        let successor = change
            .new
            .filter(|new| new.metadata.creation_timestamp == old.metadata.creation_timestamp);
        let Some(new) = successor else {
            if let Some(ledger) = settled(old) {
                self.removed
                    .insert(change.key.clone(), Copy::of_removed(old, &ledger));
            }
            return true;
        };
        if !old.status.has_history()
            && let Some(ledger) = settled(new)
        {
            self.restored.insert(change.key.clone(), ledger);
            return true;
        }
        old.cluster_uid() != new.cluster_uid()
    }
}
