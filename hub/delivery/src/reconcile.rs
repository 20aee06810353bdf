//! One reconcile of one set on one cluster.

use std::{sync::Arc, time::Duration};

use cluster_tracker::{Action, BoxError, Cached, Cluster, Queue, QueueOptions};
use clusterhub_api::HeldChange;
use clusterhub_core::{
    identity::{
        confirmation::Confirmations,
        installation::{InstallationMark, TAKEN_OVER},
        set::Stamp,
    },
    kubernetes::{finalizer, marks},
    management::Management,
    workload_cluster::{
        WorkloadCluster,
        delivery::{Delivery, DeliveryState},
    },
};
use clusterhub_manifests::{Bundle, Manifest, Values};

use crate::{
    catalog::{Catalog, FETCH_RETRY, Loaded, values_of},
    executor::{Executor, SharedBySets},
    fault::Fault,
    hold::Change,
    intent::{Intent, IntentFacts, Turn, intent},
    inventory::Inventory,
    inventory_store::{InventoryStore, is_taken_over},
    live::Owner,
    manifest_set::{ManifestSet, admission_annotation},
    other_sets::OtherSets,
    planner::{Mode, PassResult, Planner},
    report::{Reporter, Subject},
    set_state::{RenderError, SetState},
};

pub struct Reconcile<'a> {
    pub owner: Owner,
    pub set_id: &'a str,
    pub claim: InstallationMark,
    pub cluster: &'a Cluster,
    pub declared: &'a WorkloadCluster,
    pub set: &'a Cached<ManifestSet>,
    pub management: &'a Management,
    pub catalog: &'a Catalog,
    pub queue: &'a Queue<String>,
    pub options: &'a QueueOptions,
    pub shared: &'a SharedBySets,
    pub reporter: Reporter<'a>,
}

/// The set's revision.
struct Current<'a> {
    bundle: &'a Arc<Bundle>,
    /// How long ago its sources were read.
    age: Duration,
    stamp: Stamp,
}

struct Opened {
    store: InventoryStore,
    inventory: Inventory,
}

impl Reconcile<'_> {
    pub async fn run(&self, kept: &mut Option<SetState>) -> Result<Action, BoxError> {
        let loaded = self.catalog.current(self.set);
        let current = self.current(loaded.as_deref());
        let intent = intent(self.facts(current.is_some()));
        if intent == Intent::Forget {
            *kept = None;
            self.reporter.stop();
        }
        if matches!(intent, Intent::Forget | Intent::Wait) {
            return Ok(Action::Done);
        }
        kept.take_if(|kept| kept.watches.owner.system_namespace != self.owner.system_namespace);
        let kept = kept.get_or_insert_with(|| self.new_state());
        match current {
            Some(current) if intent == Intent::Update => self.update(kept, &current).await,
            _ if kept.withdrawn => Ok(self.report_withdrawn()),
            _ if intent == Intent::Withdraw => self.withdraw(kept).await,
            _ => {
                let opened = self.open(kept).await;
                self.repair(kept, opened, current.as_ref(), None).await
            }
        }
    }

    fn current<'a>(&self, loaded: Option<&'a Loaded>) -> Option<Current<'a>> {
        let (bundle, age) = loaded?.bundle_and_age()?;
        let stamp = Stamp::of(&self.set.metadata)?;
        (stamp.revision == bundle.revision).then_some(Current { bundle, age, stamp })
    }

    fn facts(&self, has_revision: bool) -> IntentFacts {
        let set = self.set;
        let metadata = &self.declared.metadata;
        let selected = set.selects(&metadata.labels);
        IntentFacts {
            frozen: set.spec.suspend || selected.is_none() || metadata.is_deleting(),
            wanted: selected == Some(true) && !set.metadata.is_deleting(),
            deletes: set.deletes(),
            has_finalizer: finalizer::is_on(&set.metadata, &self.owner.hub),
            has_revision,
            is_reported: self.reporter.last().is_some(),
            withdrawal_started: set
                .started_withdrawals()
                .contains(&marks::label_value(&metadata.name)),
        }
    }

    fn turn(&self, revision: &str, inventory: Option<&Inventory>) -> Turn {
        let admission = admission_annotation(&self.owner.set);
        let reported = self.reporter.last().filter(|last| !last.lacks_value);
        Turn {
            paced: self.set.spec.rollout.is_some(),
            admitted: self.declared.metadata.annotation(&admission) == Some(revision),
            halted: self.set.halted_revision() == Some(revision),
            is_in_inventory: inventory
                .filter(|inventory| !inventory.objects.is_empty())
                .map(|inventory| inventory.revision == revision),
            is_reported: reported.is_some_and(|reported| reported.revision == revision),
        }
    }

    fn new_state(&self) -> SetState {
        SetState::new(&self.owner, self.cluster, self.queue, self.options)
    }

    fn values(&self) -> Values<'_> {
        values_of(&self.declared.metadata)
    }

    fn other_sets(&self) -> OtherSets<'_> {
        OtherSets {
            askers: &self.shared.askers,
            catalog: self.catalog,
            management: self.management,
            owner: &self.owner,
            cluster: self.cluster,
            declared: self.declared,
        }
    }

    fn subject<'a>(&'a self, revision: &'a str, objects: usize) -> Subject<'a> {
        Subject {
            set: &self.owner.set,
            revision,
            paced: self.set.spec.rollout.is_some(),
            objects,
            before: self.reporter.last(),
        }
    }

    /// None if a newer installation of the hub has the cluster.
    async fn open(&self, kept: &SetState) -> Result<Option<Opened>, Fault> {
        let config_maps = kept.watches.inventory().await?;
        if is_taken_over(config_maps, &self.claim) {
            return Ok(None);
        }
        let (store, inventory) =
            InventoryStore::open(config_maps, &self.other_sets(), self.set_id, &self.claim).await?;
        Ok(Some(Opened { store, inventory }))
    }

    /// Whether this set wrote the inventory, and not an earlier set of its name.
    fn has_written(&self, inventory: &Inventory) -> bool {
        inventory.set_id.as_deref() == Some(self.set_id)
    }

    async fn update(&self, kept: &mut SetState, current: &Current<'_>) -> Result<Action, BoxError> {
        kept.withdrawn = false;
        let revision = &current.bundle.revision;
        let opened = match self.open(kept).await {
            Ok(Some(opened)) => opened,
            Ok(None) => {
                let conflict = DeliveryState::Conflict;
                self.reporter.hold(None);
                self.reporter.report(Delivery::new(
                    &self.owner.set,
                    revision,
                    conflict,
                    TAKEN_OVER,
                ));
                return Ok(Action::Done);
            }
            Err(fault) if self.turn(revision, None).has_come() => {
                return self.reporter.give_up(&self.subject(revision, 0), fault);
            }
            Err(fault) => return self.repair(kept, Err(fault), None, None).await,
        };
        let held = self.held_change(&opened.inventory, current).await?;
        if held.is_some() || !self.turn(revision, Some(&opened.inventory)).has_come() {
            return self
                .repair(kept, Ok(Some(opened)), Some(current), held)
                .await;
        }
        self.reporter.hold(None);
        self.deliver(kept, opened, current).await
    }

    async fn held_change(
        &self,
        inventory: &Inventory,
        current: &Current<'_>,
    ) -> Result<Option<HeldChange>, BoxError> {
        if !self.has_written(inventory) || inventory.revision == current.stamp.revision {
            return Ok(None);
        }
        let change = Change {
            inventory,
            stamp: &current.stamp,
            values: &self.values(),
            confirmations: &Confirmations::of(&self.set.metadata),
        };
        let mut pruned = Vec::new();
        if self.set.spec.prune != Some(false) {
            pruned = change.pruned_by(current.bundle);
        }
        // A cluster that was offline must not ask again for a prune that a person has confirmed
        // meanwhile.
        if change.held(&pruned).is_some()
            && let Some(missed) = change.confirmations.prune_missed_by(&inventory.stamp())
            && let Some(confirmed) = self.catalog.kept(self.set, &missed.revision).await?
        {
            let let_go = change.pruned_by(&confirmed);
            pruned.retain(|identity| !let_go.contains(identity));
        }
        Ok(change.held(&pruned))
    }

    async fn deliver(
        &self,
        kept: &mut SetState,
        mut opened: Opened,
        current: &Current<'_>,
    ) -> Result<Action, BoxError> {
        let revision = &current.bundle.revision;
        let wanted = match kept.render(current.bundle, &self.values(), &self.catalog.memory_use) {
            Ok(wanted) => wanted,
            Err(error) => {
                let (problem, action) = match error {
                    RenderError::Values(problem) => (problem, Action::Done),
                    RenderError::NoRoom(refusal) => {
                        (refusal.to_string(), Action::RequeueAfter(FETCH_RETRY))
                    }
                };
                let failed =
                    Delivery::new(&self.owner.set, revision, DeliveryState::Failed, &problem);
                self.reporter.report(Delivery {
                    lacks_value: true,
                    ..failed
                });
                return Ok(action);
            }
        };
        if !self.has_written(&opened.inventory) {
            opened.inventory.pass_to(self.set_id, &wanted);
        }
        let subject = self.subject(revision, wanted.len());
        let is_news = |before: &Delivery| before.revision != *revision || before.lacks_value;
        if subject.paced && subject.before.as_ref().is_none_or(is_news) {
            // From now on the rollout must count the cluster as changed, even if it goes offline.
            self.reporter.report(subject.waiting("applying"));
        }
        let mode = Mode::Deliver {
            stamp: &current.stamp,
            prune: self.set.spec.prune != Some(false),
            adoption: self.set.spec.adopt.unwrap_or_default(),
            bundle_age: current.age,
        };
        let outcome = self.pass(kept, opened, &wanted, mode).await;
        self.reporter.conclude(&subject, outcome)
    }

    /// Keeps the revision that the inventory names, and reports what is `held` meanwhile.
    async fn repair(
        &self,
        kept: &mut SetState,
        opened: Result<Option<Opened>, Fault>,
        current: Option<&Current<'_>>,
        held: Option<HeldChange>,
    ) -> Result<Action, BoxError> {
        let opened = match (opened, self.reporter.last()) {
            (Ok(Some(opened)), _) if self.has_written(&opened.inventory) => opened,
            (Err(fault), Some(last)) => {
                return self
                    .reporter
                    .give_up(&self.subject(&last.revision, 0), fault);
            }
            // The inventory's watch queues the set again.
            (Err(_), None) => return Ok(Action::Done),
            // The objects are another installation's, or an earlier set's.
            (Ok(_), _) => {
                self.reporter.stop();
                return Ok(Action::Done);
            }
        };
        let revision = opened.inventory.revision.clone();
        if opened.inventory.objects.is_empty() {
            self.reporter.hold(None);
            return Ok(Action::Done);
        }
        if self
            .reporter
            .last()
            .is_none_or(|last| last.revision != revision)
        {
            self.reporter
                .report(self.subject(&revision, 0).waiting("for its turn"));
        }
        self.reporter.hold(held);

        let at_hand = [
            kept.rendered_bundle(),
            current.map(|current| current.bundle),
        ]
        .into_iter()
        .flatten()
        .find(|bundle| bundle.revision == revision)
        .cloned();
        let bundle = match at_hand {
            Some(bundle) => Some(bundle),
            None => self.catalog.kept(self.set, &revision).await?,
        };
        let wanted = match bundle
            .map(|bundle| kept.render(&bundle, &self.values(), &self.catalog.memory_use))
        {
            Some(Ok(wanted)) => wanted,
            Some(Err(RenderError::NoRoom(_))) => return Ok(Action::RequeueAfter(FETCH_RETRY)),
            None | Some(Err(RenderError::Values(_))) => return Ok(Action::Done),
        };
        let subject = self.subject(&revision, wanted.len());
        let outcome = self.pass(kept, opened, &wanted, Mode::Repair).await;
        self.reporter.conclude(&subject, outcome)
    }

    async fn withdraw(&self, kept: &mut SetState) -> Result<Action, BoxError> {
        self.reporter.hold(None);
        let subject = self.subject("", 0);
        match self.prune_all(kept).await {
            Ok(None) => {
                *kept = self.new_state();
                kept.withdrawn = true;
                Ok(self.report_withdrawn())
            }
            Ok(Some(outcome)) if outcome.problem.is_some() || outcome.interruption.is_some() => {
                self.reporter.conclude(&subject, outcome)
            }
            Ok(Some(outcome)) => Ok(outcome.revisit.map_or(Action::Done, Action::RequeueAfter)),
            Err(fault) => self.reporter.give_up(&subject, fault),
        }
    }

    /// A set that is being deleted still selects its clusters, and waits until each says that it
    /// has been removed.
    fn report_withdrawn(&self) -> Action {
        if self.set.selects(&self.declared.metadata.labels) == Some(true) {
            let removed = Delivery::new(&self.owner.set, "", DeliveryState::Removed, "");
            self.reporter.report(removed);
        } else {
            self.reporter.stop();
        }
        Action::Done
    }

    /// None once nothing of the set is left.
    async fn prune_all(&self, kept: &mut SetState) -> Result<Option<PassResult>, Fault> {
        kept.forget_revision();
        let opened = self.open(kept).await?;
        let Some(opened) = opened.filter(|opened| self.has_written(&opened.inventory)) else {
            return Ok(None);
        };
        if opened.store.is_behind(self.cluster).await? {
            return Ok(Some(PassResult::default()));
        }
        let outcome = self.pass(kept, opened, &[], Mode::Withdraw).await;
        let is_done = outcome.inventory_is_empty
            && outcome.problem.is_none()
            && outcome.interruption.is_none();
        Ok((!is_done).then_some(outcome))
    }

    async fn pass(
        &self,
        kept: &mut SetState,
        Opened { store, inventory }: Opened,
        wanted: &[Arc<Manifest>],
        mode: Mode<'_>,
    ) -> PassResult {
        let planner = Planner::new(&self.owner, wanted, mode, inventory, &mut kept.memory);
        Executor::new(
            self.shared,
            self.other_sets(),
            &kept.watches,
            store,
            planner,
        )
        .run(wanted)
        .await
    }
}
