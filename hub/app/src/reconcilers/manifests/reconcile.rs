//! One reconcile of one set on one cluster.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cluster_tracker::{Action, BoxError, Cached, Cluster, Queue, QueueOptions};

use super::{
    catalog::{Catalog, Loaded},
    claims::Claims,
    executor::{Executor, SharedBySets},
    fault::Fault,
    intent::{Facts, Intent, intent},
    inventory_store::{self, InventoryStore},
    live::Owner,
    parse::{Bundle, Manifest, Values},
    planner::{Memory, Mode, Outcome, Planner},
    report::Subject,
    watches::Watches,
};
use crate::{
    fleet::Announced,
    objects::{
        delivery::{Delivery, DeliveryState},
        finalizer,
        manifest_set::{ManifestSet, admission_annotation},
        workload_cluster::WorkloadCluster,
    },
};

/// After an interrupted pass that got somewhere. The queue's backoff would grow with every reset of
/// a link, though each pass makes progress.
const RESUME_AFTER: Duration = Duration::from_millis(250);

pub struct Reconcile<'a> {
    pub owner: Owner,
    pub cluster: &'a Cluster,
    pub declared: &'a WorkloadCluster,
    pub set: &'a Cached<ManifestSet>,
    pub catalog: &'a Catalog,
    pub queue: &'a Queue<String>,
    pub options: &'a QueueOptions,
    pub shared: &'a SharedBySets,
    /// What the cluster reports, by the set's name.
    pub deliveries: &'a Announced<BTreeMap<String, Delivery>>,
}

/// What is kept between the reconciles of one set on one cluster.
pub struct SetState {
    watches: Watches,
    memory: Memory,
    rendered: Option<Rendered>,
    /// Nothing of the set is left in the cluster.
    withdrawn: bool,
}

/// A revision with this cluster's values.
struct Rendered {
    bundle: Arc<Bundle>,
    inputs: Vec<Option<String>>,
    manifests: Arc<[Arc<Manifest>]>,
}

impl SetState {
    /// Substitutes only when the revision or one of its values has changed.
    fn render(
        &mut self,
        bundle: &Arc<Bundle>,
        values: &Values,
    ) -> Result<Arc<[Arc<Manifest>]>, String> {
        let inputs = bundle.inputs(values);
        if let Some(rendered) = &self.rendered
            && Arc::ptr_eq(&rendered.bundle, bundle)
            && rendered.inputs == inputs
        {
            return Ok(rendered.manifests.clone());
        }
        let manifests: Arc<[_]> = bundle.for_cluster(values)?.into();
        self.memory.forget_failures();
        self.rendered = Some(Rendered {
            bundle: bundle.clone(),
            inputs,
            manifests: manifests.clone(),
        });
        Ok(manifests)
    }
}

impl Reconcile<'_> {
    pub async fn run(&self, kept: &mut Option<SetState>) -> Result<Action, BoxError> {
        let loaded = self.catalog.current(self.set);
        let current = loaded.as_deref().and_then(Loaded::bundle_and_age);
        let before = self.reported();
        let intent = intent(self.facts(current.map(|(bundle, _)| &**bundle), before.as_ref()));
        if intent == Intent::Forget {
            *kept = None;
            self.stop_reporting();
            return Ok(Action::Done);
        }
        let kept = kept.get_or_insert_with(|| self.new_state());
        match (intent, current, &before) {
            (Intent::Deliver, Some((bundle, bundle_age)), _) => {
                let mode = Mode::Deliver {
                    revision: &bundle.revision,
                    prune: self.set.spec.prune != Some(false),
                    bundle_age,
                };
                self.deliver(kept, bundle, mode, before.as_ref()).await
            }
            (Intent::Repair, _, Some(before)) => self.repair(kept, before).await,
            (Intent::Withdraw, ..) => self.withdraw(kept, before.as_ref()).await,
            _ => Ok(Action::Done),
        }
    }

    fn facts(&self, bundle: Option<&Bundle>, before: Option<&Delivery>) -> Facts {
        let set = self.set;
        let metadata = &self.declared.metadata;
        let selected = set.selects(&metadata.labels);
        let is_current = |revision: Option<&str>| {
            bundle.is_some_and(|bundle| revision == Some(&bundle.revision))
        };
        let written = before
            .filter(|before| !before.lacks_value)
            .map(|before| before.revision.as_str());
        Facts {
            frozen: set.spec.suspend || selected.is_none() || metadata.is_deleting(),
            wanted: selected == Some(true) && !set.metadata.is_deleting(),
            deletes: set.deletes(),
            has_finalizer: finalizer::is_on(&set.metadata, &self.owner.hub),
            paced: set.spec.rollout.is_some(),
            has_bundle: bundle.is_some(),
            cluster_has_revision: is_current(written),
            admitted: is_current(metadata.annotation(&admission_annotation(&self.owner.set))),
            halted: is_current(set.halted_revision()),
            cluster_has_older: written.is_some() && !is_current(written),
        }
    }

    fn new_state(&self) -> SetState {
        SetState {
            watches: Watches::new(self.owner.clone(), self.cluster, self.queue),
            memory: Memory::new(self.options),
            rendered: None,
            withdrawn: false,
        }
    }

    fn values(&self) -> Values<'_> {
        let metadata = &self.declared.metadata;
        Values {
            name: &metadata.name,
            namespace: &metadata.namespace,
            labels: &metadata.labels,
            annotations: &metadata.annotations,
        }
    }

    fn subject<'a>(
        &'a self,
        revision: &'a str,
        objects: usize,
        before: Option<&'a Delivery>,
    ) -> Subject<'a> {
        Subject {
            set: &self.owner.set,
            revision,
            paced: self.set.spec.rollout.is_some(),
            objects,
            before,
        }
    }

    async fn deliver(
        &self,
        kept: &mut SetState,
        bundle: &Arc<Bundle>,
        mode: Mode<'_>,
        before: Option<&Delivery>,
    ) -> Result<Action, BoxError> {
        kept.withdrawn = false;
        let revision = &bundle.revision;
        let wanted = match kept.render(bundle, &self.values()) {
            Ok(wanted) => wanted,
            // The cluster's report is what says which revision it has, so a repair leaves it.
            Err(_) if mode == Mode::Repair => return Ok(Action::Done),
            Err(problem) => {
                let failed =
                    Delivery::new(&self.owner.set, revision, DeliveryState::Failed, &problem);
                self.report(Delivery {
                    lacks_value: true,
                    ..failed
                });
                return Ok(Action::Done);
            }
        };
        let subject = self.subject(revision, wanted.len(), before);
        if subject.paced
            && before.is_none_or(|before| before.revision != *revision || before.lacks_value)
        {
            // From now on the rollout must take the cluster for changed, even if it goes offline.
            self.report(subject.waiting("applying"));
        }
        match self.pass(kept, &wanted, mode).await {
            Ok(outcome) => self.conclude(&subject, outcome),
            Err(fault) => self.give_up(&subject, fault),
        }
    }

    async fn repair(&self, kept: &mut SetState, before: &Delivery) -> Result<Action, BoxError> {
        let at_hand = kept
            .rendered
            .as_ref()
            .map(|rendered| rendered.bundle.clone());
        let bundle = match at_hand.filter(|bundle| bundle.revision == before.revision) {
            Some(bundle) => Some(bundle),
            None => self.catalog.kept(self.set, &before.revision).await?,
        };
        match bundle {
            Some(bundle) => {
                self.deliver(kept, &bundle, Mode::Repair, Some(before))
                    .await
            }
            None => Ok(Action::Done),
        }
    }

    /// A set that is being deleted still selects its clusters, and waits until each says that it
    /// has been removed.
    async fn withdraw(
        &self,
        kept: &mut SetState,
        before: Option<&Delivery>,
    ) -> Result<Action, BoxError> {
        let selected = self.set.selects(&self.declared.metadata.labels) == Some(true);
        let subject = self.subject("", 0, before);
        if !kept.withdrawn {
            match self.prune_all(kept, selected || before.is_some()).await {
                Ok(None) => {
                    *kept = SetState {
                        withdrawn: true,
                        ..self.new_state()
                    }
                }
                Ok(Some(outcome))
                    if outcome.problem.is_some() || outcome.interruption.is_some() =>
                {
                    return self.conclude(&subject, outcome);
                }
                Ok(Some(outcome)) => {
                    return Ok(outcome.revisit.map_or(Action::Done, Action::RequeueAfter));
                }
                Err(fault) => return self.give_up(&subject, fault),
            }
        }
        if selected {
            self.report(Delivery::new(
                &self.owner.set,
                "",
                DeliveryState::Removed,
                "",
            ));
        } else {
            self.stop_reporting();
        }
        Ok(Action::Done)
    }

    /// None once nothing of the set is left.
    async fn prune_all(
        &self,
        kept: &mut SetState,
        expected: bool,
    ) -> Result<Option<Outcome>, Fault> {
        if kept.rendered.take().is_some() {
            kept.memory.forget_failures();
        }
        let inventory_is_watched = kept.watches.shows_inventory();
        if !inventory_is_watched
            && !inventory_store::exists(self.cluster, &self.owner, expected).await?
        {
            return Ok(None);
        }
        let outcome = self.pass(kept, &[], Mode::Withdraw).await?;
        // An inventory that the watch has yet to show is not an empty one, and nothing was done.
        let is_done = outcome.has_written
            && outcome.inventory_is_empty
            && outcome.problem.is_none()
            && outcome.interruption.is_none();
        Ok((!is_done).then_some(outcome))
    }

    async fn pass(
        &self,
        kept: &mut SetState,
        wanted: &[Arc<Manifest>],
        mode: Mode<'_>,
    ) -> Result<Outcome, Fault> {
        let (store, inventory) = InventoryStore::load(&kept.watches).await?;
        let planner = Planner::new(&self.owner, wanted, mode, inventory, &mut kept.memory);
        let values = self.values();
        let claims = Claims {
            askers: &self.shared.askers,
            catalog: self.catalog,
            owner: &self.owner,
            cluster: &values,
        };
        Ok(
            Executor::new(self.cluster, self.shared, claims, store, planner)
                .run(wanted)
                .await,
        )
    }

    /// An error is returned to have it logged and counted. The planner spaces the retries itself.
    fn conclude(&self, subject: &Subject, outcome: Outcome) -> Result<Action, BoxError> {
        if let Some(delivery) = subject.of_outcome(&outcome) {
            self.report(delivery);
        }
        match (outcome.interruption, outcome.problem) {
            (Some(_), _) if outcome.has_written => Ok(Action::RequeueAfter(RESUME_AFTER)),
            (Some(error), _) => Err(error.into()),
            (None, Some(problem)) if outcome.failed_anew => Err(problem.message.into()),
            (None, _) => Ok(outcome.revisit.map_or(Action::Done, Action::RequeueAfter)),
        }
    }

    /// For a pass that could not begin.
    fn give_up(&self, subject: &Subject, fault: Fault) -> Result<Action, BoxError> {
        match fault {
            Fault::Interrupted(error) => Err(error.into()),
            Fault::Problem(problem) => {
                self.report(subject.of_problem(&problem));
                Err(problem.message.into())
            }
        }
    }

    fn reported(&self) -> Option<Delivery> {
        self.deliveries
            .read(|deliveries| deliveries.get(&self.owner.set).cloned())
    }

    fn report(&self, delivery: Delivery) {
        self.deliveries.set_entry(&self.owner.set, Some(delivery));
    }

    fn stop_reporting(&self) {
        self.deliveries.set_entry(&self.owner.set, None);
    }
}
