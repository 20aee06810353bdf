//! ManifestSets: delivers manifests to each cluster on its own, so an offline one holds up no
//! other.
//!
//! The `catalog` reads each set's sources once. On each cluster the `deliverer` asks `intent`
//! whether to deliver, repair or withdraw a set, and the `executor` makes the writes that the
//! `planner` asks for. The leader's `rollout` controller admits clusters to a new revision and
//! writes the set's status, and `revisions` keeps a copy of each revision.
//!
//! Sets need no lock against each other: a create succeeds only if the object is absent, and an
//! adoption only for the version that was read.

mod apply;
pub mod catalog;
mod deliverer;
mod executor;
mod fault;
mod health;
mod hold;
mod hooks;
mod intent;
mod inventory;
mod inventory_store;
mod live;
pub mod manifest_set;
mod memory_use;
pub mod metrics;
mod other_sets;
mod planner;
pub mod preview;
mod reconcile;
mod report;
mod revisions;
mod rollout;
mod set_state;
pub mod storage;
mod turns;
mod watches;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use catalog::{Catalog, Loader};
use cluster_tracker::{Cache, Cached, Controller, Event, FeedListener, ObjectKey};
use clusterhub_core::{
    fleet::{Fleet, view::ClusterView},
    kubernetes::marks,
    management::Management,
    workload_cluster::{
        WorkloadCluster,
        delivery::{Delivery, DeliveryState},
        id_of,
    },
};
use deliverer::Deliverer;
use manifest_set::ManifestSet;
use revisions::RevisionKeeper;
use rollout::RolloutController;
pub use rollout::withdrawal::Leavers;

/// Runs until it is dropped.
pub struct ManifestSets {
    management: Arc<Management>,
    catalog: Arc<Catalog>,
    _loader: Controller<Loader>,
    _set_changes: FeedListener<ObjectKey>,
    _cluster_changes: Cache<WorkloadCluster>,
    _withdrawals: Cache<ManifestSet>,
}

/// What only the leader does. Runs until it is dropped.
pub struct LeaderJobs {
    _rollouts: Controller<RolloutController>,
    _revisions: Controller<RevisionKeeper>,
}

impl ManifestSets {
    pub fn start(management: &Arc<Management>, fleet: &Arc<Fleet>) -> Self {
        let catalog = Catalog::new(management);
        let deliverer = fleet.run(Deliverer {
            management: management.clone(),
            catalog: catalog.clone(),
            changes: fleet.changes.clone(),
            options: fleet.queue.clone(),
        });
        let set_changes = follow_sets(management, &catalog, fleet, deliverer.clone());
        let withdrawals = follow_withdrawals(management, &catalog, deliverer.clone());
        let cluster_changes = follow_clusters(management, &catalog, deliverer);
        Self {
            management: management.clone(),
            _loader: Loader::start(management, &catalog),
            catalog,
            _set_changes: set_changes,
            _cluster_changes: cluster_changes,
            _withdrawals: withdrawals,
        }
    }

    pub fn start_leader_jobs(&self) -> LeaderJobs {
        let connections = &self.management.connections;
        LeaderJobs {
            _rollouts: connections.run(RolloutController {
                management: self.management.clone(),
                catalog: self.catalog.clone(),
                watched: dashmap::DashMap::new(),
            }),
            _revisions: connections.run(RevisionKeeper {
                turns: turns::Turns::default(),
                unlisted: dashmap::DashMap::new(),
                management: self.management.clone(),
                catalog: self.catalog.clone(),
            }),
        }
    }

    pub fn cache(&self) -> Cache<ManifestSet> {
        self.catalog.sets.clone()
    }

    pub fn all(&self) -> Vec<Cached<ManifestSet>> {
        self.catalog.sets.all()
    }

    pub fn get(&self, key: &ObjectKey) -> Option<Cached<ManifestSet>> {
        self.catalog.sets.get(key)
    }

    /// The sets that select a cluster and have not begun there.
    pub fn awaited_by(&self, key: &ObjectKey) -> Vec<Delivery> {
        let Some(cluster) = self.management.workload_clusters.get(key) else {
            return Vec::new();
        };
        let mut sets = self.all();
        sets.retain(|set| {
            set.key().namespace() == key.namespace() && cluster.delivery(set.key().name()).is_none()
        });
        sets.iter()
            .filter_map(|set| delivery(set, &cluster))
            .collect()
    }

    /// A set's state on each cluster that it selects or is still on, by the cluster's name.
    pub fn deliveries(&self, set: &ManifestSet) -> BTreeMap<String, Delivery> {
        let clusters = self
            .management
            .workload_clusters
            .find(WorkloadCluster::BY_NAMESPACE, &set.metadata.namespace);
        let of_cluster = |cluster: &Cached<WorkloadCluster>| {
            Some((cluster.metadata.name.clone(), delivery(set, cluster)?))
        };
        clusters.iter().filter_map(of_cluster).collect()
    }
}

/// Whether an object that is as its manifest says would be deleted on leaving its set.
pub fn may_be_pruned(manifest: &clusterhub_manifests::Manifest) -> bool {
    let object = serde_json::from_value::<live::LiveObject>(manifest.body().to_value());
    object.map_or(true, |object| object.may_be_pruned(&manifest.identity))
}

/// What the cluster reports, unless that is about another revision than the set's.
fn delivery(set: &ManifestSet, cluster: &WorkloadCluster) -> Option<Delivery> {
    let name = &set.metadata.name;
    let reported = cluster.delivery(name);
    if let Some(reported) = &reported
        && (set.metadata.is_deleting() || set.status.revision.as_ref() == Some(&reported.revision))
    {
        return Some(reported.clone());
    }
    if reported.is_none() && set.selects(&cluster.metadata.labels) != Some(true) {
        return None;
    }
    let held = reported
        .as_ref()
        .and_then(|reported| reported.held.as_ref());
    let message = if let Some(held) = held {
        format!("for a confirmation to {}", held.effect)
    } else if cluster.is_available() {
        "for its turn".into()
    } else {
        format!("the cluster is {}", ClusterView::of_stored(cluster).state)
    };
    let revision = reported.as_ref().map_or("", |reported| &reported.revision);
    Some(Delivery {
        health: reported.as_ref().and_then(|reported| reported.health),
        ..Delivery::new(name, revision, DeliveryState::Waiting, &message)
    })
}

/// Queues a set that changed on every cluster of its namespace.
fn follow_sets(
    management: &Management,
    catalog: &Catalog,
    fleet: &Fleet,
    deliverer: Controller<Deliverer>,
) -> FeedListener<ObjectKey> {
    let sets = catalog.sets.clone();
    let workload_clusters = management.workload_clusters.clone();
    let fleet_changes = fleet.changes.clone();
    catalog.changes.listen(move |changed| {
        let is_gone = sets.get(changed).is_none();
        for cluster in workload_clusters.find(WorkloadCluster::BY_NAMESPACE, changed.namespace()) {
            let id = id_of(cluster.key());
            if let Some(state) = deliverer.state(&id) {
                state.set_changed(changed.name());
            }
            // A deleted set leaves the view even of a cluster whose work is parked.
            if is_gone {
                fleet_changes.announce(&id);
            }
        }
    })
}

/// Queues a set on each cluster whose withdrawal has started.
fn follow_withdrawals(
    management: &Management,
    catalog: &Catalog,
    deliverer: Controller<Deliverer>,
) -> Cache<ManifestSet> {
    let clusters = management.workload_clusters.clone();
    let on_event = move |event: Event<ManifestSet>| {
        let Event::Changed(change) = event else {
            return;
        };
        let [old, new] = [change.old, change.new].map(|set| {
            let started = set.into_iter().flat_map(ManifestSet::started_withdrawals);
            started.collect::<HashSet<&String>>()
        });
        let started = &new - &old;
        if started.is_empty() {
            return;
        }
        for cluster in clusters.find(WorkloadCluster::BY_NAMESPACE, change.key.namespace()) {
            if started.contains(&marks::label_value(&cluster.metadata.name)) {
                let set = change.key.name().into();
                deliverer.enqueue(&id_of(cluster.key()), set, change.priority);
            }
        }
    };
    let source = catalog.sets.source().clone();
    management.connections.main.watch(source, on_event)
}

/// Queues every set on a cluster whose labels or annotations changed. The removal of a registration
/// may also end a conflict under the cluster's new name.
fn follow_clusters(
    management: &Management,
    catalog: &Catalog,
    deliverer: Controller<Deliverer>,
) -> Cache<WorkloadCluster> {
    let sets = catalog.sets.clone();
    let clusters = management.workload_clusters.clone();
    let on_event = move |event: Event<WorkloadCluster>| {
        let Event::Changed(change) = event else {
            return;
        };
        if change.old.map(|old| &old.metadata) == change.new.map(|new| &new.metadata) {
            return;
        }
        let namespace = change.key.namespace();
        let mut concerned = vec![id_of(change.key)];
        if change.new.is_none() {
            let in_conflict = clusters.find(WorkloadCluster::BY_CONFLICT, namespace);
            concerned.extend(in_conflict.iter().map(|cluster| id_of(cluster.key())));
        }
        for set in sets.find(ManifestSet::BY_NAMESPACE, namespace) {
            for cluster in &concerned {
                deliverer.enqueue(cluster, set.key().name().into(), change.priority);
            }
        }
    };
    let source = management.workload_clusters.source().clone();
    management.connections.main.watch(source, on_event)
}
