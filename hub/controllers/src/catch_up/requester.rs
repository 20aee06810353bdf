//! Asks one controller for another try of each object that an outage has left behind.
//!
//! A worker stays with its object until the controller has handled the request. So the number of
//! workers bounds the backlog that the hub can give a controller, however many clusters return.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Cluster, Event, Feed, FeedListener, ObjectKey, Priority,
    Queue, Reconciler, Stage, State,
};
use clusterhub_core::{
    fleet::{Fleet, endpoints::Refused},
    kubernetes::Versioned,
    management::Management,
    origins::{ArgoSecret, Origin},
    replicas::Ownership,
    workload_cluster::{Outage, WorkloadCluster, key_of},
};
use dashmap::DashMap;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{
    object::{CAUGHT_UP, GitOpsObject, Kind, Remedy, Stored, Target, Tool},
    plan::{self, Return, Step},
    targets::Targets,
};

/// How long a worker waits for the controller. One that waits for a rollout takes minutes.
const HANDLING_TIME: Duration = Duration::from_secs(5);
/// Argo CD ignores a request that reaches it before the end of a pause does.
const UNPAUSE_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Object(ObjectKey),
    /// Queues the objects of a WorkloadCluster.
    Cluster(ObjectKey),
    /// Queues every object.
    All,
}

pub struct Requester<T> {
    pub management: Arc<Management>,
    pub fleet: Arc<Fleet>,
    pub ownership: Arc<Ownership>,
    /// If false, the objects are only watched, so that their failures can be shown.
    pub is_enabled: bool,
    /// After how long an outage the hub pauses this controller.
    pub pause_after: Option<Duration>,
    pub tool: PhantomData<T>,
}

pub struct Inputs<T> {
    objects: Arc<Versioned<Stored<T>>>,
    pub targets: Targets,
    changed: Feed<ObjectKey>,
    /// For each cluster, the last refusal by this replica's proxy that no status records.
    refusals: Arc<DashMap<ObjectKey, Outage>>,
    /// When the pause of each of Argo CD's Secrets was last lifted.
    unpaused: Arc<DashMap<ObjectKey, Instant>>,
    queue: Queue<Key>,
    _returns: FeedListener<Refused>,
}

impl<T: Tool> Reconciler for Requester<T> {
    const NAME: &'static str = T::RECONCILER;
    type Key = Key;
    type State = Inputs<T>;

    fn attach(&self, _: &Cluster, queue: &Queue<Key>) -> Inputs<T> {
        let management = &self.management;
        let changed = Feed::default();
        let keys = queue.clone();
        let announced = changed.clone();
        let objects = Versioned::new(T::sources(&management.namespace), move |source| {
            let announced = announced.clone();
            keys.watch(source, move |queue, event| {
                on_object_event(queue, event, &announced)
            })
        });
        let clusters = management.follow_workload_clusters(queue, |queue, change| {
            let [old, new] = [change.old, change.new].map(|cluster| cluster?.ended_outage());
            if change.new.is_none() || (new.is_some() && old != new) {
                queue.add(Key::Cluster(change.key.clone()), Priority::Fresh);
            }
        });
        let unpaused = Arc::default();
        let argo_secrets = (T::KIND == Kind::Application)
            .then(|| watch_argo_secrets(management, queue, Arc::clone(&unpaused)));
        let refusals = Arc::default();
        Inputs {
            objects,
            _returns: self.follow_refusals(queue.clone(), Arc::clone(&refusals)),
            targets: Targets {
                clusters,
                argo_secrets,
            },
            changed,
            refusals,
            unpaused,
            queue: queue.clone(),
        }
    }

    async fn reconcile(
        &self,
        _: &Cluster,
        inputs: &Inputs<T>,
        key: &Key,
    ) -> Result<Action, BoxError> {
        let objects = inputs.objects.current();
        let add = |key: &ObjectKey, stored: &Stored<T>| {
            if self.pause_after.is_some() || !stored.object.failures.is_empty() {
                inputs.queue.add(Key::Object(key.clone()), Priority::Bulk);
            }
        };
        match key {
            Key::Cluster(key) if inputs.targets.clusters.get(key).is_none() => {
                inputs.refusals.remove(key);
            }
            _ if !self.is_enabled => {}
            Key::All => objects.for_each(add),
            Key::Cluster(key) => {
                for stored in inputs.objects_of(key) {
                    add(stored.key(), &stored);
                }
            }
            Key::Object(key) => {
                if let Some(stored) = objects.get(key) {
                    return self.catch_up(inputs, &objects, &stored).await;
                }
            }
        }
        Ok(Action::Done)
    }
}

fn on_object_event<T: Tool>(
    queue: &Queue<Key>,
    event: Event<Stored<T>>,
    changed: &Feed<ObjectKey>,
) {
    let Event::Changed(change) = event else {
        queue.add(Key::All, Priority::Bulk);
        return;
    };
    changed.announce(change.key);
    let Some(Stored { object, .. }) = change.new else {
        return;
    };
    let has_become_ready = object.is_ready && change.old.is_some();
    if has_become_ready || !object.failures.is_empty() {
        queue.add(Key::Object(change.key.clone()), Priority::Bulk);
    }
}

fn watch_argo_secrets(
    management: &Management,
    queue: &Queue<Key>,
    unpaused: Arc<DashMap<ObjectKey, Instant>>,
) -> Cache<ArgoSecret> {
    let [source, _] = ArgoSecret::sources(&management.namespace);
    let clusters = management.workload_clusters.clone();
    queue.watch_changes::<ArgoSecret>(source, move |queue, change| {
        match (change.old, change.new) {
            (Some(old), Some(new)) if old.is_paused() && !new.is_paused() => {
                unpaused.insert(change.key.clone(), Instant::now());
                for user in clusters.find(WorkloadCluster::BY_SECRET, &change.key.to_string()) {
                    queue.add(Key::Cluster(user.key().clone()), Priority::Fresh);
                }
            }
            (_, None) => drop(unpaused.remove(change.key)),
            _ => {}
        }
    })
}

/// Whether the status says that callers get nothing from the cluster either.
fn is_down(cluster: &WorkloadCluster) -> bool {
    let stage = cluster.reason().and_then(|reason| reason.stage());
    cluster.state() == Some(State::Unreachable)
        && matches!(stage, Some(Stage::Dns | Stage::Tcp | Stage::Readiness))
}

impl<T: Tool> Requester<T> {
    /// The proxy releases callers sooner than the breaker opens, and also those of a cluster whose
    /// credentials the hub cannot use. Such an outage is known only to the replica that refused them.
    fn follow_refusals(
        &self,
        queue: Queue<Key>,
        refusals: Arc<DashMap<ObjectKey, Outage>>,
    ) -> FeedListener<Refused> {
        let clusters = self.management.workload_clusters.clone();
        self.fleet
            .directory
            .endpoints
            .returns
            .listen(move |refused| {
                let key = key_of(&refused.cluster);
                let start = refused.since;
                let is_in_status = clusters.get(&key).is_none_or(|cluster| {
                    is_down(&cluster)
                        || cluster.ended_outage().is_some_and(|last| last.end >= start)
                });
                if !is_in_status {
                    let end = Timestamp::now();
                    refusals.insert(key.clone(), Outage { start, end });
                    queue.add(Key::Cluster(key), Priority::Fresh);
                }
            })
    }

    async fn catch_up(
        &self,
        inputs: &Inputs<T>,
        objects: &Cache<Stored<T>>,
        stored: &Cached<Stored<T>>,
    ) -> Result<Action, BoxError> {
        if stored.object.is_ready {
            for dependent in objects.find(Stored::BY_AWAITED, &stored.key().to_string()) {
                inputs
                    .queue
                    .add(Key::Object(dependent.key().clone()), Priority::Bulk);
            }
        }
        match self.next_step(inputs, objects, &stored.object) {
            Step::Nothing => Ok(Action::Done),
            Step::Wait(wait) => Ok(Action::RequeueAfter(wait)),
            Step::Request { remedy, caught_up } => {
                inputs.request(objects, stored, remedy, caught_up).await
            }
        }
    }

    fn next_step(
        &self,
        inputs: &Inputs<T>,
        objects: &Cache<Stored<T>>,
        object: &GitOpsObject,
    ) -> Step {
        let target = object.target.as_ref();
        let clusters = target.map_or_else(Vec::new, |target| inputs.targets.clusters_of(target));
        if clusters.iter().any(|cluster| is_down(cluster)) {
            return Step::Nothing;
        }
        if let Some(step) = target.and_then(|target| inputs.step_during_a_pause(target)) {
            return step;
        }
        // Several registrations of one Secret see the same outage, which must count once.
        let first = clusters.iter().min_by_key(|cluster| cluster.key());
        let returns = first.map_or_else(Vec::new, |cluster| self.returns(inputs, cluster));
        let now = Timestamp::now();
        if object.awaited.is_empty() {
            let mut steps = returns
                .iter()
                .map(|back| plan::after_return(object, back, now));
            return steps
                .find(|step| *step != Step::Nothing)
                .unwrap_or(Step::Nothing);
        }
        let returned = returns.first().map(|back| back.outage.end);
        if returned.is_none() && !self.ownership.leads() {
            return Step::Nothing;
        }
        let awaited = Vec::from_iter(object.awaited.iter().filter_map(|key| objects.get(key)));
        let awaited = Vec::from_iter(awaited.iter().map(|stored| &stored.object));
        plan::after_dependencies(object, &awaited, returned, now)
    }

    /// The returns on which this replica acts, the latest first.
    fn returns<'a>(
        &self,
        inputs: &Inputs<T>,
        cluster: &'a Cached<WorkloadCluster>,
    ) -> Vec<Return<'a>> {
        let refusal = inputs.refusals.get(cluster.key()).map(|outage| *outage);
        let recorded = cluster.ended_outage().filter(|_| self.ownership.leads());
        let mut outages = Vec::from_iter(refusal.into_iter().chain(recorded));
        outages.sort_by_key(|outage| std::cmp::Reverse(outage.end));
        let back = |outage: Outage| Return {
            outage,
            server: cluster.status.server.as_deref(),
            was_paused: Some(outage) == recorded
                && self
                    .pause_after
                    .is_some_and(|after| outage.start + after <= outage.end),
        };
        outages.into_iter().map(back).collect()
    }
}

impl<T: Tool> Inputs<T> {
    pub fn objects_of(&self, cluster: &ObjectKey) -> Vec<Cached<Stored<T>>> {
        let Some(declared) = self.targets.clusters.get(cluster) else {
            return Vec::new();
        };
        let objects = self.objects.current();
        let values = self.targets.index_values(&declared);
        let candidates = values
            .iter()
            .flat_map(|value| objects.find(Stored::BY_TARGET, value));
        let is_for_the_cluster = |stored: &Cached<Stored<T>>| {
            let targets = stored.object.target.iter();
            let mut clusters = targets.flat_map(|target| self.targets.clusters_of(target));
            clusters.any(|other| other.key() == cluster)
        };
        candidates.filter(is_for_the_cluster).collect()
    }

    /// None unless Argo CD is still skipping the target.
    fn step_during_a_pause(&self, target: &Target) -> Option<Step> {
        let secrets = self.targets.argo_secrets_of(target);
        if secrets.iter().any(|secret| secret.is_paused()) {
            return Some(Step::Nothing);
        }
        let lifted = secrets
            .iter()
            .find_map(|secret| self.unpaused.get(secret.key()))?;
        UNPAUSE_TIME.checked_sub(lifted.elapsed()).map(Step::Wait)
    }

    async fn request(
        &self,
        objects: &Cache<Stored<T>>,
        stored: &Cached<Stored<T>>,
        remedy: Remedy,
        caught_up: Timestamp,
    ) -> Result<Action, BoxError> {
        let key = stored.key();
        let mut patch = T::request(remedy, Timestamp::now());
        patch["metadata"]["annotations"][CAUGHT_UP] = json!(caught_up);
        objects.patch_unchanged(stored, patch).await?;
        let kind: &str = T::KIND.into();
        tracing::info!(kind, object = %key, ?remedy, "asked for another try after an outage");
        let is_handled = || {
            let is_open = objects.get(key).is_some_and(|stored| {
                stored.object.is_busy || stored.object.caught_up < Some(caught_up)
            });
            (!is_open).then_some(())
        };
        // A controller that takes longer must not keep the other objects waiting.
        let _ = timeout(HANDLING_TIME, self.changed.wait_for(key, is_handled)).await;
        Ok(Action::Done)
    }
}
