//! ManifestSets: delivers manifests to each cluster on its own, so an offline one holds up no other.

mod apply;
mod kinds;
mod library;
mod live;
mod parse;
mod pass;
mod prune;
mod record;
mod rollout;

use std::{collections::BTreeMap, sync::Arc};

use cluster_tracker::{
    Action, BoxError, Cached, Cluster, Event, ObjectKey, Priority, Queue, Reconciler,
};
use clusterhub_api::{Delivery, rest};
use kinds::Kinds;
pub use library::Library;
use library::{Loader, Set};
use parking_lot::Mutex;
use pass::{Fault, Memory, Pass};
use tokio::sync::Notify;

use super::Doorbell;
use crate::{
    fleet::{Describe, Report, clip},
    management::Management,
    objects::{
        finalizer, marks,
        workload_cluster::{Registered, id_of, key_of},
    },
};

pub fn start(management: &Arc<Management>) -> Arc<Library> {
    let library = Library::new(management);
    let doorbell = Doorbell::new(&management.fleet);
    doorbell.run(Deliverer(library.clone()));

    let bell = doorbell.clone();
    let sets = library.sets.clone();
    let registered = management.registered.clone();
    management.keep(library.news.listen(move |changed| {
        // The others too, since they may wait for an object that this set has now taken or let go.
        let others = sets.by_index("namespace", changed.namespace());
        for id in registered
            .by_index("namespace", changed.namespace())
            .iter()
            .map(|cluster| id_of(cluster.key()))
        {
            bell.ring(&id, changed.name().into(), Priority::Fresh);
            others
                .iter()
                .for_each(|other| bell.ring(&id, other.key().name().into(), Priority::Bulk));
            bell.fleet.changes.announce(&id);
        }
    }));
    let sets = library.sets.clone();
    management.keep(Box::new(management.cluster.watch(
        management.registered.source().clone(),
        move |event: Event<Registered>| {
            let Event::Changed(change) = event else {
                return;
            };
            if change.old.map(|old| &old.metadata) != change.new.map(|new| &new.metadata) {
                for set in sets.by_index("namespace", change.key.namespace()) {
                    doorbell.ring(&id_of(change.key), set.key().name().into(), change.priority);
                }
            }
        },
    )));
    management.keep(Box::new(management.run(Loader(library.clone()))));
    let led = library.clone();
    management
        .when_leading(move |management| Box::new(management.run(rollout::Conductor(led.clone()))));
    library
}

impl Library {
    /// A set for REST. `detailed` adds how it stands on each cluster.
    pub fn view(&self, set: &Cached<Set>, detailed: bool) -> rest::ManifestSet {
        let key = set.key();
        let ready = set
            .status
            .conditions
            .iter()
            .find(|condition| condition.type_ == "Ready");
        let standing = |cluster: &Cached<Registered>| {
            let reported = rollout::delivery(cluster, key.name());
            let selected = set.selects(&cluster.metadata.labels) == Some(true);
            let mut delivery = reported.cloned().or(selected.then(|| {
                build!(Delivery {
                    name: key.name().into()
                })
            }))?;
            if Some(&delivery.revision) != set.status.revision.as_ref()
                && !set.metadata.is_deleting()
            {
                let view = cluster.view(true);
                delivery.state = "Waiting".into();
                delivery.message = if view.stale {
                    format!("the cluster is {}", view.state)
                } else {
                    "for its turn".into()
                };
            }
            Some((cluster.key().name().to_owned(), delivery))
        };
        let deliveries = || {
            self.management
                .registered
                .by_index("namespace", key.namespace())
                .iter()
                .filter_map(standing)
                .collect()
        };
        build!(rest::ManifestSet {
            namespace: key.namespace().into(),
            name: key.name().into(),
            revision: set.status.revision.clone(),
            reason: ready.map_or_else(|| "Pending".into(), |ready| ready.reason.clone()),
            message: ready.map(|ready| ready.message.clone()).unwrap_or_default(),
            clusters: set.status.clusters.unwrap_or_default(),
            deliveries: detailed.then(deliveries),
        })
    }
}

pub struct Deliverer(Arc<Library>);

pub struct State {
    library: Arc<Library>,
    queue: Queue<String>,
    kinds: Kinds,
    /// Taken out while a set's pass runs.
    memories: Mutex<BTreeMap<String, Memory>>,
    /// Held from the look at an object's owner until the write to it.
    turn: tokio::sync::Mutex<()>,
    caught_up: Arc<Notify>,
    deliveries: Report<BTreeMap<String, Delivery>>,
}

/// What a pass has to say.
enum Outcome {
    Unchanged,
    /// The set does not concern this cluster.
    Nothing,
    State {
        revision: String,
        state: &'static str,
        message: String,
        retry: bool,
    },
}

impl Reconciler for Deliverer {
    const NAME: &'static str = "manifest-sets";
    /// A set's name.
    type Key = String;
    type State = State;

    fn attach(&self, cluster: &Cluster, queue: &Queue<String>) -> State {
        let management = &self.0.management;
        let deliveries: Report<BTreeMap<String, Delivery>> =
            management.fleet.changes.report(cluster);
        // What was reported before a restart or a handover stands until a pass knows better.
        let stored = management
            .registered
            .get(&key_of(cluster.id()))
            .map(|own| own.status.manifest_sets.clone());
        deliveries.set(
            stored
                .into_iter()
                .flatten()
                .map(|delivery| (delivery.name.clone(), delivery))
                .collect(),
        );
        for set in self.0.sets.by_index("namespace", cluster.id().namespace()) {
            queue.add(set.key().name().into(), Priority::Bulk);
        }
        let (kinds, memories, turn, caught_up) = Default::default();
        State {
            library: self.0.clone(),
            queue: queue.clone(),
            kinds,
            memories,
            turn,
            caught_up,
            deliveries,
        }
    }

    async fn reconcile(
        &self,
        cluster: &Cluster,
        state: &State,
        name: &String,
    ) -> Result<Action, BoxError> {
        let mut memory = state.memories.lock().remove(name).unwrap_or_default();
        let Some(set) = self
            .0
            .sets
            .get(&ObjectKey::new(cluster.id().namespace(), name))
        else {
            state
                .deliveries
                .update(|deliveries| drop(deliveries.remove(name)));
            return Ok(Action::Done);
        };
        let owner = format!(
            "{}/{name}",
            marks::owner(&self.0.management.hub_name, cluster.id())
        );
        let mut pass = Pass {
            deliverer: self,
            cluster,
            state,
            set: &set,
            memory: &mut memory,
            owner,
            record: Default::default(),
            revisit: None,
        };
        let outcome = pass.run().await;
        let revisit = pass.revisit;
        state.memories.lock().insert(name.clone(), memory);
        match outcome? {
            Outcome::Unchanged => {}
            Outcome::Nothing => state
                .deliveries
                .update(|deliveries| drop(deliveries.remove(name))),
            Outcome::State {
                revision,
                state: word,
                message,
                retry,
            } => {
                let delivery = build!(Delivery {
                    name: name.clone(),
                    revision,
                    state: word.into(),
                    message: clip(&message)
                });
                state
                    .deliveries
                    .update(|deliveries| drop(deliveries.insert(name.clone(), delivery)));
                if retry {
                    return Err(message.into());
                }
            }
        }
        Ok(revisit.map_or(Action::Done, Action::RequeueAfter))
    }
}

impl Pass<'_> {
    async fn run(&mut self) -> Result<Outcome, cluster_tracker::Error> {
        let library = &self.deliverer.0;
        let set = self.set;
        let registration = library
            .management
            .registered
            .get(&key_of(self.cluster.id()));
        let registration =
            registration.filter(|own| !own.metadata.is_deleting() && !set.spec.suspend);
        let Some((selected, registration)) =
            registration.and_then(|own| Some((set.selects(&own.metadata.labels)?, own)))
        else {
            return Ok(Outcome::Unchanged);
        };
        let reported = self.state.deliveries.get().remove(set.key().name());
        let outcome = |revision: &str, state, message, retry| Outcome::State {
            revision: revision.into(),
            state,
            message,
            retry,
        };
        let (revision, result) = if selected && !set.metadata.is_deleting() {
            self.memory.clean = false;
            // Without the finalizer, deleting the set would leave its objects behind.
            let guarded = !set.deletes() || finalizer::is_on(&set.metadata, self.hub());
            let loaded = library.current(set).filter(|_| guarded);
            let Some((bundle, age)) =
                loaded.and_then(|loaded| Some((loaded.bundle.clone().ok()?, loaded.at.elapsed())))
            else {
                return Ok(Outcome::Unchanged);
            };
            let admitted = registration
                .metadata
                .annotation(&rollout::admission(set.key().name()))
                == Some(&bundle.revision);
            let has_it = reported.is_some_and(|reported| reported.revision == bundle.revision);
            if set.spec.rollout.is_some()
                && !has_it
                && (!admitted || rollout::halted_at(set) == Some(&bundle.revision))
            {
                return Ok(Outcome::Unchanged);
            }
            let delivered = self.deliver(&bundle, age).await;
            (
                bundle.revision.clone(),
                delivered.map(|(state, message)| outcome(&bundle.revision, state, message, false)),
            )
        } else if set.deletes() {
            let withdrawn = self
                .withdraw(selected || reported.is_some())
                .await
                .map(|done| match (done, selected) {
                    (false, _) => Outcome::Unchanged,
                    (true, false) => Outcome::Nothing,
                    (true, true) => outcome("", "Removed", String::new(), false),
                });
            (String::new(), withdrawn)
        } else {
            *self.memory = Memory::default();
            return Ok(Outcome::Nothing);
        };
        result.or_else(|fault| match fault {
            Fault::Interrupted(error) => Err(error),
            Fault::Failed(problem) => Ok(outcome(&revision, "Failed", problem, true)),
            Fault::Conflict(problem) => Ok(outcome(&revision, "Conflict", problem, false)),
        })
    }

    async fn deliver(
        &mut self,
        bundle: &parse::Bundle,
        age: std::time::Duration,
    ) -> Result<(&'static str, String), Fault> {
        self.load().await?;
        let findings = self.apply(bundle).await?;
        let outcome = match (findings.failure, findings.conflict) {
            (Some(problem), _) => Err(Fault::Failed(problem)),
            (None, Some(problem)) => Err(Fault::Conflict(problem)),
            (None, None) => self.prune(bundle, age).await,
        };
        self.save().await.and(outcome)?;
        Ok(findings
            .unhealthy
            .map_or(("Applied", String::new()), |(failed, why)| {
                (if failed { "Failed" } else { "Progressing" }, why)
            }))
    }
}

impl Describe for State {
    fn describe(&self, view: &mut rest::Cluster) {
        let sets = &self.library.sets;
        // A parked cluster cannot notice by itself that a set is gone.
        let exists = |name: &str| {
            !sets.state().is_synced() || sets.get(&ObjectKey::new(&view.namespace, name)).is_some()
        };
        view.manifest_sets = self
            .deliveries
            .get()
            .into_values()
            .filter(|delivery| exists(&delivery.name))
            .collect();
    }
}
