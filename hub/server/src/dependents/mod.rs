//! Deletes the Secrets and ConfigMaps that belong to a WorkloadCluster or a ManifestSet once that
//! is gone, and keeps the marks that a backup needs on both.
//!
//! The leader deletes such an object two seconds after it has seen the owner deleted, and after a
//! day if the owner is merely missing. It tells the deletion of a CRD from that of one object by
//! discovery, where a CRD that is being deleted loses the verb `create`. That needs no right on
//! CRDs.

mod marking;
mod owner;

use std::{collections::HashMap, sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Change, Cluster, Error, ObjectKey, Priority, Queue, Reconciler,
};
use clusterhub_api::{ManifestSource, SourceKind};
use clusterhub_core::{
    identity::garbage::{self, Evidence},
    kubernetes::{
        dependent::{BELONGS_TO, OwnerKind},
        discovery,
    },
    management::Management,
    workload_cluster::WorkloadCluster,
};
use clusterhub_delivery::{manifest_set::ManifestSet, storage::sources::plural};
use dashmap::{DashMap, DashSet};
use kube::core::Expression;
use owner::{Dependent, Owner};
use tokio::time::Instant;

/// From an owner's deletion to that of its dependents. By then every API server knows whether the
/// whole CRD was deleted, in which case nothing is deleted.
const GRACE: Duration = Duration::from_secs(2);

pub struct Dependents {
    management: Arc<Management>,
    /// None if this hub serves no ManifestSets.
    sets: Option<Cache<ManifestSet>>,
    /// The owners that were seen to be deleted, until their dependents have been noted.
    deleted: Arc<DashSet<Owner>>,
    /// For each owner, the dependents that it does not use, by their resourceVersion and UID. So one
    /// that is written again, as by a second `register`, starts to wait anew.
    unused: DashMap<Owner, HashMap<String, Unused>>,
}

#[derive(Clone, Copy)]
struct Unused {
    since: Instant,
    evidence: Evidence,
}

pub struct Caches {
    config_maps: Cache<Dependent>,
    secrets: Cache<Dependent>,
    _clusters: Cache<WorkloadCluster>,
    _sets: Option<Cache<ManifestSet>>,
}

impl Caches {
    fn of(&self, kind: SourceKind) -> &Cache<Dependent> {
        match kind {
            SourceKind::ConfigMap => &self.config_maps,
            SourceKind::Secret => &self.secrets,
        }
    }
}

impl Reconciler for Dependents {
    const NAME: &'static str = "dependents";
    type Key = Owner;
    type State = Caches;

    fn attach(&self, _: &Cluster, queue: &Queue<Owner>) -> Caches {
        let watch = |kind: SourceKind| {
            let source = self.management.source("v1", plural(kind));
            let marked = source.labelled(Expression::Exists(BELONGS_TO.into()));
            queue.watch_changes(
                marked.metadata_only(),
                |queue, change: Change<Dependent>| {
                    if let Some(owner) = change.new.and_then(Dependent::owner) {
                        queue.add(owner, change.priority);
                    }
                },
            )
        };
        let deleted = self.deleted.clone();
        let clusters = self
            .management
            .follow_workload_clusters(queue, move |queue, change| {
                if change.old.map(|old| &old.metadata) != change.new.map(|new| &new.metadata) {
                    on_owner_change(queue, &deleted, OwnerKind::WorkloadCluster, &change);
                }
            });
        let deleted = self.deleted.clone();
        let on_set_event = move |queue: &Queue<Owner>, change: Change<ManifestSet>| {
            if change.old.map(|old| &old.metadata) != change.new.map(|new| &new.metadata) {
                on_owner_change(queue, &deleted, OwnerKind::ManifestSet, &change);
            }
        };
        Caches {
            config_maps: watch(SourceKind::ConfigMap),
            secrets: watch(SourceKind::Secret),
            _clusters: clusters,
            _sets: self
                .sets
                .as_ref()
                .map(|sets| queue.watch_changes(sets.source().clone(), on_set_event)),
        }
    }

    async fn reconcile(
        &self,
        management: &Cluster,
        caches: &Caches,
        owner: &Owner,
    ) -> Result<Action, BoxError> {
        let was_deleted = self.deleted.remove(owner).is_some();
        let evidence = if was_deleted {
            Evidence::SawDeletion
        } else {
            Evidence::Absence
        };
        match (owner.kind, &self.sets) {
            (OwnerKind::WorkloadCluster, _) => {
                let Some(cluster) = self.management.workload_clusters.get(&owner.key) else {
                    return self
                        .collect(management, caches, owner, None, evidence)
                        .await;
                };
                self.unused.remove(owner);
                marking::mark_cluster(&self.management, caches, owner, &cluster).await?;
                Ok(Action::Done)
            }
            (OwnerKind::ManifestSet, Some(sets)) => {
                let Some(set) = sets.get(&owner.key) else {
                    return self
                        .collect(management, caches, owner, None, evidence)
                        .await;
                };
                let mut used = set.spec.sources.clone();
                used.extend(
                    set.kept_revisions()
                        .into_iter()
                        .flat_map(|kept| kept.sources),
                );
                marking::mark_dependents(&self.management, caches, owner, &used).await?;
                self.collect(management, caches, owner, Some(&used), Evidence::Absence)
                    .await
            }
            (OwnerKind::ManifestSet, None) => Ok(Action::Done),
        }
    }
}

fn on_owner_change<P>(
    queue: &Queue<Owner>,
    deleted: &DashSet<Owner>,
    kind: OwnerKind,
    change: &Change<P>,
) {
    let owner = Owner {
        kind,
        key: change.key.clone(),
    };
    let mut priority = Priority::Bulk;
    if change.new.is_none() {
        deleted.insert(owner.clone());
        priority = Priority::Fresh;
    }
    queue.add(owner, priority);
}

impl Dependents {
    pub fn new(management: &Arc<Management>, sets: Option<Cache<ManifestSet>>) -> Self {
        Self {
            management: management.clone(),
            sets,
            deleted: Arc::default(),
            unused: DashMap::new(),
        }
    }

    /// Deletes the dependents that have been unused for long enough. `used` is none if the owner is
    /// missing.
    async fn collect(
        &self,
        management: &Cluster,
        caches: &Caches,
        owner: &Owner,
        used: Option<&[ManifestSource]>,
        evidence: Evidence,
    ) -> Result<Action, BoxError> {
        let earlier = self
            .unused
            .get(owner)
            .map(|unused| unused.clone())
            .unwrap_or_default();
        let mut unused = HashMap::new();
        let mut due: Vec<(SourceKind, Cached<Dependent>)> = Vec::new();
        let mut next: Option<Duration> = None;
        for kind in [SourceKind::ConfigMap, SourceKind::Secret] {
            for dependent in caches.of(kind).find(Dependent::BY_OWNER, &owner.index()) {
                let name = dependent.key().name();
                let is_it = |source: &ManifestSource| source.kind == kind && source.name == name;
                if used.is_some_and(|used| used.iter().any(is_it)) {
                    continue;
                }
                let version = format!("{} {}", dependent.uid(), dependent.resource_version());
                let known = earlier.get(&version).copied();
                // A deletion shortens the wait, and the owner's return ends that.
                let known = known.filter(|known| match known.evidence {
                    Evidence::SawDeletion => used.is_none(),
                    Evidence::Absence => evidence == Evidence::Absence,
                });
                let state = known.unwrap_or(Unused {
                    since: Instant::now(),
                    evidence,
                });
                unused.insert(version, state);
                let left =
                    garbage::wait(state.evidence, GRACE).saturating_sub(state.since.elapsed());
                if left.is_zero() {
                    due.push((kind, dependent));
                } else {
                    next = Some(next.map_or(left, |next| next.min(left)));
                }
            }
        }
        if unused.is_empty() {
            self.unused.remove(owner);
        } else {
            self.unused.insert(owner.clone(), unused);
        }
        if !due.is_empty() && used.is_none() && !self.is_gone(management, owner).await? {
            self.unused.remove(owner);
            return Ok(Action::RequeueAfter(garbage::wait(
                Evidence::Absence,
                GRACE,
            )));
        }
        for (kind, dependent) in due {
            caches.of(kind).delete(&dependent).await?;
        }
        Ok(next.map_or(Action::Done, Action::RequeueAfter))
    }

    /// Asks the server, since the owner may only be outside this hub's selector.
    async fn is_gone(&self, management: &Cluster, owner: &Owner) -> Result<bool, Error> {
        if discovery::is_being_uninstalled(management, owner.kind.as_str()).await? {
            return Ok(false);
        }
        let key: &ObjectKey = &owner.key;
        Ok(match (owner.kind, &self.sets) {
            (OwnerKind::ManifestSet, Some(sets)) => sets.get_live(key).await?.is_none(),
            _ => self
                .management
                .workload_clusters
                .get_live(key)
                .await?
                .is_none(),
        })
    }
}
