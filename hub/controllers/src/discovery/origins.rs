//! Discovers the clusters that are each represented by one object of another tool, which is their
//! origin.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Change, Cluster, Controller, Event, ObjectKey, Priority,
    Queue, Reconciler,
};
use clusterhub_api::{OriginStatus, SecretRef};
use clusterhub_core::{
    config::ManagementConfig,
    identity::garbage::{self, Evidence},
    kubernetes::{
        Key, Labels, Versioned,
        backup::{RESTORE_STATUS, restore_time_left, restored_at},
        copied_labels::{self, COPIED_LABELS},
        map_patch,
    },
    management::Management,
    origins::Origin,
    workload_cluster::{DISCOVERED_FROM, ORIGIN_PAUSED, WorkloadCluster},
};
use dashmap::{DashMap, DashSet};
use kube::core::{Selector, SelectorExt};
use serde_json::json;
use tokio::time::Instant;

use super::{
    concerns_discovery,
    higher_sources::{HigherSourceKinds, HigherSources},
    log_problem, record_origin, require_workload_clusters,
};

const OWN_ANNOTATIONS: [&str; 3] = [DISCOVERED_FROM, COPIED_LABELS, ORIGIN_PAUSED];

pub struct Discoverer<O> {
    management: Arc<Management>,
    served: Selector,
    grace: Duration,
    higher_sources: HigherSourceKinds,
    /// The start of [`DISCOVERED_FROM`]'s value, up to the origin's name.
    prefix: String,
    /// Since when each WorkloadCluster has been without its origin.
    missing: DashMap<ObjectKey, Instant>,
    /// Whether each origin was paused when it was deleted. A reconcile may come too late to see
    /// that.
    left_paused: Arc<DashMap<ObjectKey, bool>>,
    /// The WorkloadClusters that this process has seen together with their origins.
    seen: DashSet<ObjectKey>,
    origin: PhantomData<O>,
}

pub struct State<O> {
    higher_sources: HigherSources,
    origins: Arc<Versioned<O>>,
    queue: Queue<Key>,
    _workload_clusters: Cache<WorkloadCluster>,
}

/// The parts of a WorkloadCluster that follow from its origin.
struct Derived {
    labels: Labels,
    annotations: Labels,
    secret: SecretRef,
}

impl<O: Origin> Reconciler for Discoverer<O> {
    const NAME: &'static str = O::RECONCILER;
    /// A WorkloadCluster that exists or should.
    type Key = Key;
    type State = State<O>;

    fn attach(&self, _: &Cluster, queue: &Queue<Key>) -> State<O> {
        let keys = queue.clone();
        let left_paused = self.left_paused.clone();
        let origins = Versioned::new(O::sources(&self.management.namespace), move |source| {
            let left_paused = left_paused.clone();
            keys.watch(source, move |queue, event: Event<O>| match event {
                Event::Changed(change) => on_origin_change(queue, &change, &left_paused),
                _ => queue.add(Key::All, Priority::Fresh),
            })
        });
        let workload_clusters = self
            .management
            .follow_workload_clusters(queue, |queue, change| {
                if concerns_discovery(&change) {
                    queue.add(Key::One(change.key.clone()), change.priority);
                }
            });
        State {
            higher_sources: HigherSources::watch(
                self.higher_sources,
                &self.management.namespace,
                queue,
            ),
            origins,
            queue: queue.clone(),
            _workload_clusters: workload_clusters,
        }
    }

    async fn reconcile(
        &self,
        _: &Cluster,
        state: &State<O>,
        key: &Key,
    ) -> Result<Action, BoxError> {
        let origins = state.origins.current();
        let Key::One(key) = key else {
            self.queue_all(&origins, &state.queue);
            return Ok(Action::Done);
        };
        require_workload_clusters(&self.management)?;
        let existing = self.management.workload_clusters.get(key);
        let made_from = existing
            .as_ref()
            .and_then(|existing| self.origin_name(existing));
        // Of two origins that ask for one name, the one that has it keeps it.
        let candidates = origins.find(O::BY_TARGET, &key.to_string());
        let holder = candidates
            .iter()
            .find(|origin| Some(origin.key().name()) == made_from);
        let origin = holder.or(candidates.first());
        if made_from.is_none() {
            self.missing.remove(key);
            self.left_paused.remove(key);
            self.seen.remove(key);
        }
        match (origin, &existing, made_from) {
            (Some(origin), None, _) if state.higher_sources.share_a_secret_with(&**origin) => {}
            (Some(origin), None, _) => return self.create(key, origin).await,
            (Some(origin), Some(existing), Some(_)) => {
                self.update(existing, origin).await?;
                self.missing.remove(key);
                self.left_paused.remove(key);
                self.seen.insert(key.clone());
            }
            (None, Some(existing), Some(made_from)) => {
                return self.remove(existing, &origins, made_from).await;
            }
            // There is no WorkloadCluster, or this hub did not make it.
            _ => {}
        }
        Ok(Action::Done)
    }
}

fn on_origin_change<O: Origin>(
    queue: &Queue<Key>,
    change: &Change<O>,
    left_paused: &DashMap<ObjectKey, bool>,
) {
    if let (Some(old), None) = (change.old, change.new)
        && O::UID_IS_IDENTITY
        && old.target().is_some()
    {
        left_paused.insert(change.key.clone(), old.is_paused());
    }
    for target in change
        .old
        .into_iter()
        .chain(change.new)
        .filter_map(O::target)
    {
        queue.add(
            Key::One(ObjectKey::new(change.key.namespace(), &target.name)),
            change.priority,
        );
    }
}

impl<O: Origin> Discoverer<O> {
    pub fn start(
        config: &ManagementConfig,
        management: &Arc<Management>,
        higher_sources: HigherSourceKinds,
    ) -> Controller<Self> {
        management.connections.run(Self {
            management: management.clone(),
            served: config.selector.clone(),
            grace: config.credentials_grace,
            higher_sources,
            prefix: O::mark_prefix(&management.hub_name),
            missing: DashMap::new(),
            left_paused: Arc::default(),
            seen: DashSet::new(),
            origin: PhantomData,
        })
    }

    /// None unless this hub made the WorkloadCluster from an origin of this kind.
    fn origin_name<'a>(&self, cluster: &'a WorkloadCluster) -> Option<&'a str> {
        cluster
            .metadata
            .annotation(DISCOVERED_FROM)?
            .strip_prefix(&self.prefix)
    }

    fn queue_all(&self, origins: &Cache<O>, queue: &Queue<Key>) {
        log_problem(origins);
        self.management
            .workload_clusters
            .for_each(|key, _| queue.add(Key::One(key.clone()), Priority::Bulk));
        origins.for_each(|key, origin| {
            if let Some(target) = origin.target() {
                queue.add(
                    Key::One(ObjectKey::new(key.namespace(), &target.name)),
                    Priority::Bulk,
                );
            }
        });
    }

    fn derive(&self, origin: &Cached<O>) -> Derived {
        let labels = copied_labels::copyable(&origin.metadata().labels);
        let copied: Vec<&str> = labels.keys().map(String::as_str).collect();
        let mut annotations = Labels::from([
            (
                DISCOVERED_FROM.into(),
                format!("{}{}", self.prefix, origin.key().name()),
            ),
            (COPIED_LABELS.into(), copied.join(",")),
        ]);
        if O::UID_IS_IDENTITY && origin.is_paused() {
            annotations.insert(ORIGIN_PAUSED.into(), "true".into());
        }
        let secret = origin
            .target()
            .map(|target| target.secret)
            .unwrap_or_default();
        Derived {
            labels,
            annotations,
            secret,
        }
    }

    async fn create(&self, key: &ObjectKey, origin: &Cached<O>) -> Result<Action, BoxError> {
        let mut wanted = self.derive(origin);
        if !self.served.matches(&wanted.labels) {
            return Ok(Action::Done);
        }
        if let Some(wait) = restore_time_left(restored_at(origin.metadata())) {
            return Ok(Action::RequeueAfter(wait));
        }
        wanted
            .annotations
            .insert(RESTORE_STATUS.into(), "true".into());
        // Only these fields, so that the hub does not come to own the defaults of the others.
        let object = json!({
            "apiVersion": "clusterhub.dev/v1alpha1",
            "kind": "WorkloadCluster",
            "metadata": {
                "name": key.name(),
                "labels": wanted.labels,
                "annotations": wanted.annotations,
            },
            "spec": {"secretRef": wanted.secret},
        });
        match self
            .management
            .workload_clusters
            .create(key.namespace(), &object)
            .await
        {
            // The WorkloadCluster is outside the selector, or the watch has not delivered it yet.
            Err(error) if error.code() == Some(409) => Ok(Action::Done),
            Err(error) => Err(error.into()),
            Ok(created) => {
                record_origin(&self.management, &created, &self.status_of(origin)).await?;
                Ok(Action::Done)
            }
        }
    }

    fn status_of(&self, origin: &Cached<O>) -> OriginStatus {
        OriginStatus {
            name: format!("{}{}", self.prefix, origin.key().name()),
            uid: if O::UID_IS_IDENTITY {
                origin.uid().into()
            } else {
                String::new()
            },
            deleted: false,
        }
    }

    /// Whether the origin was seen to be deleted while it was not paused. A move pauses it first.
    fn was_deleted(&self, cluster: &Cached<WorkloadCluster>) -> bool {
        let seen = self.left_paused.get(cluster.key()).map(|paused| !*paused);
        seen.unwrap_or(cluster.status.origin.iter().any(|origin| origin.deleted))
    }

    async fn update(
        &self,
        existing: &Cached<WorkloadCluster>,
        origin: &Cached<O>,
    ) -> Result<(), BoxError> {
        let workload_clusters = &self.management.workload_clusters;
        if existing.metadata.is_deleting() {
            return Ok(());
        }
        // A new UID alone may come from a restore.
        let current = self.status_of(origin);
        let mut recorded = existing.status.origin.iter();
        if recorded.any(|recorded| recorded.uid != current.uid) && self.was_deleted(existing) {
            return Ok(workload_clusters.delete(existing).await?);
        }
        let old = Derived::as_stored(existing);
        let new = self.derive(origin);
        if old.matches(&new) {
            return record_origin(&self.management, existing, &current).await;
        }
        let patch = json!({
            "metadata": {
                "labels": map_patch(&old.labels, &new.labels),
                "annotations": map_patch(&old.annotations, &new.annotations),
            },
            "spec": {"secretRef": {"name": new.secret.name, "format": new.secret.format}},
        });
        workload_clusters.patch_unchanged(existing, patch).await?;
        record_origin(&self.management, existing, &current).await
    }

    async fn remove(
        &self,
        existing: &Cached<WorkloadCluster>,
        origins: &Cache<O>,
        made_from: &str,
    ) -> Result<Action, BoxError> {
        let workload_clusters = &self.management.workload_clusters;
        let key = existing.key();
        let recorded = existing.status.origin.as_deref();
        let Some(recorded) = recorded.filter(|_| existing.has_recorded_origin()) else {
            return Ok(Action::Done);
        };
        if !origins.state().is_synced() || existing.metadata.is_deleting() {
            return Ok(Action::Done);
        }
        let gone = OriginStatus {
            deleted: self.was_deleted(existing),
            ..recorded.clone()
        };
        record_origin(&self.management, existing, &gone).await?;
        // First store how the origin was deleted, since that decides whether the cluster's load
        // balancers are deleted with it.
        let stored = existing.metadata.annotation(ORIGIN_PAUSED);
        let seen = self.left_paused.get(key).map(|paused| paused.to_string());
        let paused = seen.as_deref().or(stored).unwrap_or("unknown");
        if O::UID_IS_IDENTITY && stored != Some(paused) {
            let metadata = json!({"uid": existing.uid(), "annotations": {ORIGIN_PAUSED: paused}});
            workload_clusters
                .patch(key, &json!({"metadata": metadata}))
                .await?;
            return Ok(Action::Done);
        }

        let missing_since = *self.missing.entry(key.clone()).or_insert_with(Instant::now);
        let evidence = if self.seen.contains(key) || self.was_deleted(existing) {
            Evidence::SawDeletion
        } else {
            Evidence::Absence
        };
        let grace_left =
            garbage::wait(evidence, self.grace).saturating_sub(missing_since.elapsed());
        if !grace_left.is_zero() {
            return Ok(Action::RequeueAfter(grace_left));
        }
        if let Some(live) = origins
            .get_live(&ObjectKey::new(key.namespace(), made_from))
            .await?
        {
            // A Cluster whose status was lost, as in a restore, has no target but is still there.
            let same_object = recorded.uid == live.uid();
            if same_object
                || (O::UID_IS_IDENTITY && !self.was_deleted(existing))
                || live
                    .target()
                    .is_some_and(|target| target.name == key.name())
            {
                return Ok(Action::Done);
            }
        }
        workload_clusters.delete(existing).await?;
        Ok(Action::Done)
    }
}

impl Derived {
    fn as_stored(cluster: &WorkloadCluster) -> Self {
        let labels = copied_labels::on(&cluster.metadata);
        let mut annotations = cluster.metadata.annotations.clone();
        annotations.retain(|key, _| OWN_ANNOTATIONS.contains(&key.as_str()));
        Self {
            labels,
            annotations,
            secret: cluster.spec.secret_ref.clone(),
        }
    }

    /// Ignores the Secret's key and context, which a person may choose.
    fn matches(&self, other: &Self) -> bool {
        self.labels == other.labels
            && self.annotations == other.annotations
            && self.secret.name == other.secret.name
            && self.secret.format == other.secret.format
    }
}
