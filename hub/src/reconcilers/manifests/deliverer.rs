//! The reconciler that keeps each set on one cluster, and reports how it stands there.

use std::{collections::BTreeMap, sync::Arc};

use cluster_tracker::{
    Action, BoxError, Cached, Cluster, ClusterId, ObjectKey, Priority, Queue, Reconciler,
};
use parking_lot::Mutex;

use super::{
    catalog::Catalog,
    executor::{Executor, SharedBySets},
    intent::{Facts, Intent, intent},
    live::Health,
    parse::Bundle,
    planner::{Drifts, Fault, Options, Planner},
    watches::Watches,
};
use crate::{
    fleet::{Announced, Describe, feed::Feed, view::ClusterView},
    management::Management,
    objects::{
        conditions::clip,
        delivery::{Delivery, DeliveryState},
        finalizer,
        manifest_set::{ManifestSet, admission_annotation},
        workload_cluster::{WorkloadCluster, key_of},
    },
};

pub struct Deliverer {
    pub management: Arc<Management>,
    pub catalog: Arc<Catalog>,
    pub changes: Feed<ClusterId>,
}

pub struct State {
    catalog: Arc<Catalog>,
    queue: Queue<String>,
    shared: SharedBySets,
    /// By the set's name. A set's entry is taken out while it is reconciled.
    sets: Mutex<BTreeMap<String, SetState>>,
    deliveries: Announced<BTreeMap<String, Delivery>>,
}

/// What is kept between the reconciles of one set on one cluster.
struct SetState {
    watches: Watches,
    drifts: Drifts,
    /// Nothing of the set is left in the cluster.
    withdrawn: bool,
}

/// One reconcile of one set on one cluster.
struct Reconcile<'a> {
    hub: &'a str,
    cluster: &'a Cluster,
    state: &'a State,
    set: &'a Cached<ManifestSet>,
}

impl Describe for State {
    fn describe(&self, view: &mut ClusterView) {
        let sets = &self.catalog.sets;
        view.deliveries = self.deliveries.get().into_values().collect();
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

impl State {
    fn report(&self, delivery: Delivery) {
        self.deliveries.update(|deliveries| {
            deliveries.insert(delivery.set.clone(), delivery);
        });
    }

    fn stop_reporting(&self, set: &str) {
        self.deliveries.update(|deliveries| {
            deliveries.remove(set);
        });
    }

    fn forget(&self, set: &str) {
        self.sets.lock().remove(set);
        self.stop_reporting(set);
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
        // What was reported before a restart or a handover stands until a reconcile knows better.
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
            state.forget(name);
            return Ok(Action::Done);
        };
        let Some(declared) = self.management.workload_clusters.get(&key_of(cluster.id())) else {
            return Ok(Action::Done);
        };
        let reconcile = Reconcile {
            hub: &self.management.hub_name,
            cluster,
            state,
            set: &set,
        };
        reconcile.run(&declared).await
    }
}

impl Reconcile<'_> {
    fn name(&self) -> &str {
        self.set.key().name()
    }

    async fn run(&self, declared: &WorkloadCluster) -> Result<Action, BoxError> {
        let loaded = self.state.catalog.current(self.set);
        let bundle = loaded
            .as_ref()
            .and_then(|loaded| loaded.bundle.as_deref().ok());
        let reported = self.state.deliveries.get().remove(self.name());
        let intent = intent(self.facts(declared, bundle, reported.as_ref()));
        if intent == Intent::Forget {
            self.state.forget(self.name());
            return Ok(Action::Done);
        }

        let kept = self.state.sets.lock().remove(self.name());
        let mut kept = kept.unwrap_or_else(|| self.new_state());
        let result = match (intent, bundle.zip(loaded.as_ref())) {
            (Intent::Deliver, Some((bundle, loaded))) => {
                let options = Options {
                    prune: self.set.spec.prune != Some(false),
                    waits_for_health: self.set.spec.rollout.is_some(),
                    bundle_age: loaded.at.elapsed(),
                };
                self.deliver(&mut kept, bundle, options).await
            }
            (Intent::Withdraw, _) => {
                let selected = self.set.selects(&declared.metadata.labels) == Some(true);
                self.withdraw(&mut kept, selected, reported.is_some()).await
            }
            _ => Ok(Action::Done),
        };
        self.state.sets.lock().insert(self.name().into(), kept);
        result
    }

    fn facts(
        &self,
        declared: &WorkloadCluster,
        bundle: Option<&Bundle>,
        reported: Option<&Delivery>,
    ) -> Facts {
        let set = self.set;
        let selected = set.selects(&declared.metadata.labels);
        let is_current = |revision: Option<&str>| {
            bundle.is_some_and(|bundle| revision == Some(&bundle.revision))
        };
        Facts {
            frozen: set.spec.suspend || selected.is_none() || declared.metadata.is_deleting(),
            wanted: selected == Some(true) && !set.metadata.is_deleting(),
            deletes: set.deletes(),
            has_finalizer: finalizer::is_on(&set.metadata, self.hub),
            paced: set.spec.rollout.is_some(),
            has_bundle: bundle.is_some(),
            cluster_has_revision: is_current(reported.map(|reported| reported.revision.as_str())),
            admitted: is_current(
                declared
                    .metadata
                    .annotation(&admission_annotation(self.name())),
            ),
            halted: is_current(set.halted_revision()),
        }
    }

    fn new_state(&self) -> SetState {
        SetState {
            watches: Watches::new(self.hub, self.cluster, self.name(), &self.state.queue),
            drifts: Drifts::new(),
            withdrawn: false,
        }
    }

    fn executor<'a>(&'a self, watches: &'a mut Watches) -> Executor<'a> {
        Executor {
            cluster: self.cluster,
            catalog: &self.state.catalog,
            set: self.set,
            shared: &self.state.shared,
            watches,
        }
    }

    async fn deliver(
        &self,
        kept: &mut SetState,
        bundle: &Bundle,
        options: Options,
    ) -> Result<Action, BoxError> {
        kept.withdrawn = false;
        let owner = kept.watches.owner.clone();
        let mut executor = self.executor(&mut kept.watches);
        let inventory = match executor.load_inventory().await {
            Ok(inventory) => inventory,
            Err(fault) => return self.report_fault(&bundle.revision, fault, Action::Done),
        };
        let outcome = executor
            .run(Planner::deliver(
                &owner,
                bundle,
                inventory,
                &mut kept.drifts,
                options,
            ))
            .await;
        let action = outcome.revisit.map_or(Action::Done, Action::RequeueAfter);
        match outcome.result {
            Ok(Health::Current) => self.report(&bundle.revision, DeliveryState::Applied, ""),
            Ok(Health::InProgress(why)) => {
                self.report(&bundle.revision, DeliveryState::Progressing, &why)
            }
            Ok(Health::Failed(why)) => self.report(&bundle.revision, DeliveryState::Failed, &why),
            Err(fault) => return self.report_fault(&bundle.revision, fault, action),
        }
        Ok(action)
    }

    /// A set that is being deleted still selects its clusters, and waits until each says that it
    /// has been removed.
    async fn withdraw(
        &self,
        kept: &mut SetState,
        selected: bool,
        was_reported: bool,
    ) -> Result<Action, BoxError> {
        if !kept.withdrawn {
            match self
                .executor(&mut kept.watches)
                .withdraw(selected || was_reported)
                .await
            {
                Ok(true) => {
                    *kept = SetState {
                        withdrawn: true,
                        ..self.new_state()
                    }
                }
                Ok(false) => return Ok(Action::Done),
                Err(fault) => return self.report_fault("", fault, Action::Done),
            }
        }
        if selected {
            self.report("", DeliveryState::Removed, "");
        } else {
            self.state.stop_reporting(self.name());
        }
        Ok(Action::Done)
    }

    fn report(&self, revision: &str, state: DeliveryState, message: &str) {
        self.state.report(Delivery {
            set: self.name().into(),
            revision: revision.into(),
            state,
            message: clip(message),
        });
    }

    fn report_fault(
        &self,
        revision: &str,
        fault: Fault,
        unless_retried: Action,
    ) -> Result<Action, BoxError> {
        match fault {
            Fault::Interrupted(error) => Err(error.into()),
            Fault::Failed(problem) => {
                self.report(revision, DeliveryState::Failed, &problem);
                Err(problem.into())
            }
            Fault::Conflict(problem) => {
                self.report(revision, DeliveryState::Conflict, &problem);
                Ok(unless_retried)
            }
        }
    }
}
