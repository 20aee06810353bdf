//! The reconciler that keeps each set on one cluster, and reports its state there.

use std::{collections::BTreeMap, sync::Arc};

use cluster_tracker::{
    Action, BoxError, Cluster, ClusterId, Feed, ObjectKey, Priority, Queue, QueueOptions,
    Reconciler,
};
use clusterhub_core::{
    fleet::{Announced, Describe, view::ClusterView},
    identity,
    management::Management,
    workload_cluster::{delivery::Delivery, key_of},
};
use parking_lot::Mutex;

use crate::{
    catalog::Catalog, executor::SharedBySets, live::Owner, manifest_set::ManifestSet,
    reconcile::Reconcile, report::Reporter, set_state::SetState,
};

pub struct Deliverer {
    pub management: Arc<Management>,
    pub catalog: Arc<Catalog>,
    pub changes: Feed<ClusterId>,
    pub options: QueueOptions,
}

pub struct State {
    catalog: Arc<Catalog>,
    queue: Queue<String>,
    shared: SharedBySets,
    /// By the set's name. An entry outlives a reconcile that is dropped at its deadline.
    sets: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<Option<SetState>>>>>,
    deliveries: Announced<BTreeMap<String, Delivery>>,
}

impl State {
    /// Queues a set that changed, and those that may wait for an object which it has now taken or
    /// given up.
    pub fn set_changed(&self, name: &str) {
        self.queue.add(name.into(), Priority::Fresh);
        for asker in self.shared.askers.take() {
            self.queue.add(asker, Priority::Bulk);
        }
    }
}

impl Describe for State {
    fn describe(&self, view: &mut ClusterView) {
        let sets = &self.catalog.sets;
        view.deliveries = self
            .deliveries
            .read(|deliveries| deliveries.values().cloned().collect());
        // A parked cluster cannot notice by itself that a set is gone.
        if !view.deliveries.is_empty() && sets.state().is_synced() {
            let namespace = view.id.namespace();
            view.deliveries.retain(|delivery| {
                sets.get(&ObjectKey::new(namespace, &delivery.set))
                    .is_some()
            });
        }
    }
}

impl Reconciler for Deliverer {
    const NAME: &'static str = "manifest-sets";
    /// A set's name.
    type Key = String;
    type State = State;

    fn attach(&self, cluster: &Cluster, queue: &Queue<String>) -> State {
        let state = State {
            catalog: self.catalog.clone(),
            queue: queue.clone(),
            shared: SharedBySets::default(),
            sets: Mutex::default(),
            deliveries: Announced::new(cluster, &self.changes),
        };
        // What was reported before a restart or a handover stays until a reconcile replaces it.
        if let Some(stored) = self.management.workload_clusters.get(&key_of(cluster.id())) {
            state.deliveries.set(
                stored
                    .deliveries()
                    .map(|delivery| (delivery.set.clone(), delivery))
                    .collect(),
            );
        }
        for set in self
            .catalog
            .sets
            .find(ManifestSet::BY_NAMESPACE, cluster.id().namespace())
        {
            queue.add(set.key().name().into(), Priority::Bulk);
        }
        state
    }

    async fn reconcile(
        &self,
        cluster: &Cluster,
        state: &State,
        name: &String,
    ) -> Result<Action, BoxError> {
        let Some(set) = self
            .catalog
            .sets
            .get(&ObjectKey::new(cluster.id().namespace(), name))
        else {
            state.sets.lock().remove(name);
            state.deliveries.set_entry(name, None);
            return Ok(Action::Done);
        };
        let Some(declared) = self.management.workload_clusters.get(&key_of(cluster.id())) else {
            return Ok(Action::Done);
        };
        // The leader's annotation queues the set again.
        let Some(set_id) = identity::set::id(&set.metadata) else {
            return Ok(Action::Done);
        };
        let claim = self.management.claim(&declared).await;
        let claim = claim.map_err(|error| format!("the management cluster: {error}"))?;
        let kept = state.sets.lock().entry(name.clone()).or_default().clone();
        let reconcile = Reconcile {
            owner: Owner::new(
                &self.management.hub_name,
                cluster.id(),
                declared.system_namespace(),
                name,
            ),
            set_id,
            claim,
            cluster,
            management: &self.management,
            declared: &declared,
            set: &set,
            catalog: &state.catalog,
            queue: &state.queue,
            options: &self.options,
            shared: &state.shared,
            reporter: Reporter {
                set: name,
                deliveries: &state.deliveries,
            },
        };
        reconcile.run(&mut *kept.lock().await).await
    }
}
