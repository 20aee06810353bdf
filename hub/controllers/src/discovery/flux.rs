//! Discovers the clusters that Flux delivers to.
//!
//! Many Kustomizations and HelmReleases name one cluster, and no single one represents it. So the
//! unit of work is the Secret, and the cluster lasts as long as anything names that Secret.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, CacheState, Cached, Cluster, Controller, Event, ObjectKey, Priority,
    Queue, Reconciler,
};
use clusterhub_api::{SecretFormat, SecretRef};
use clusterhub_core::{
    config::ManagementConfig,
    identity::garbage::{self, Evidence},
    kubernetes::{
        Key, Labels, Versioned,
        backup::{RESTORE_STATUS, restore_time_left},
        marks::{digest, is_object_name},
    },
    management::Management,
    workload_cluster::{DISCOVERED_FROM, WorkloadCluster},
};
use dashmap::{DashMap, DashSet};
use jiff::Timestamp;
use kube::core::SelectorExt;
use serde_json::json;
use tokio::time::Instant;

use super::{
    flux_objects::{FluxObject, unusual_key},
    higher_sources::{HigherSourceKinds, HigherSources},
    log_problem, require_workload_clusters,
};

/// A key of a Secret. None means the usual keys.
type DataKey = Option<String>;

pub struct FluxDiscoverer {
    management: Arc<Management>,
    higher_sources: HigherSourceKinds,
    /// Whether `--selector` lets through a WorkloadCluster without labels.
    would_be_served: bool,
    grace: Duration,
    /// Since when nothing has named each WorkloadCluster's Secret.
    unused: DashMap<ObjectKey, Instant>,
    /// The WorkloadClusters whose Secret this process has seen named.
    seen: DashSet<ObjectKey>,
}

pub struct State {
    kinds: [Arc<Versioned<FluxObject>>; 2],
    higher_sources: HigherSources,
    queue: Queue<Key>,
    _workload_clusters: Cache<WorkloadCluster>,
}

impl Reconciler for FluxDiscoverer {
    const NAME: &'static str = "discover-flux";
    /// A Secret.
    type Key = Key;
    type State = State;

    fn attach(&self, _: &Cluster, queue: &Queue<Key>) -> State {
        let namespace = &self.management.namespace;
        let kinds = FluxObject::sources(namespace).map(|sources| {
            let queue = queue.clone();
            Versioned::new(sources, move |source| queue.watch(source, on_flux_event))
        });
        let workload_clusters = self
            .management
            .follow_workload_clusters(queue, |queue, change| {
                if !super::concerns_discovery(&change) {
                    return;
                }
                for cluster in change.old.into_iter().chain(change.new) {
                    let secret = &cluster.spec.secret_ref.name;
                    queue.add(secret_beside(change.key, secret), change.priority);
                }
            });
        State {
            kinds,
            higher_sources: HigherSources::watch(self.higher_sources, namespace, queue),
            queue: queue.clone(),
            _workload_clusters: workload_clusters,
        }
    }

    async fn reconcile(&self, _: &Cluster, state: &State, key: &Key) -> Result<Action, BoxError> {
        let kinds = state.kinds.each_ref().map(|kind| kind.current());
        let Key::One(secret) = key else {
            self.queue_all(&kinds, &state.queue);
            return Ok(Action::Done);
        };
        require_workload_clusters(&self.management)?;
        let is_complete = are_complete(&kinds);
        let named = named_keys(&kinds, secret);
        let workload_clusters = &self.management.workload_clusters;
        let users = workload_clusters.find(WorkloadCluster::BY_SECRET, &secret.to_string());
        let (ours, others): (Vec<_>, Vec<_>) = users.iter().partition(|user| self.is_ours(user));
        let is_registered_otherwise = |key: &DataKey| {
            let mut staying = others.iter().filter(|other| !other.metadata.is_deleting());
            staying.any(|other| covers(&other.spec.secret_ref, key))
        };

        let restore_wait = restore_time_left(last_restored(&kinds, secret));
        for key in named.iter().filter(|_| restore_wait.is_none()) {
            let exists = users.iter().any(|user| covers(&user.spec.secret_ref, key));
            let is_left_to_a_higher_source = key.is_none() && state.higher_sources.may_use(secret);
            if self.would_be_served && !exists && !is_left_to_a_higher_source {
                self.create(secret, key).await?;
            }
        }
        let mut next_expiry: Option<Duration> = restore_wait;
        for cluster in ours.into_iter().filter(|ours| !ours.metadata.is_deleting()) {
            let key = data_key(&cluster.spec.secret_ref);
            if named.contains(&key) {
                self.seen.insert(cluster.key().clone());
                self.record(cluster).await?;
            } else if !cluster.has_recorded_origin() {
                continue;
            }
            let time_left = if is_registered_otherwise(&key) {
                Duration::ZERO
            } else if is_complete && !named.contains(&key) {
                self.grace_left(cluster)
            } else {
                self.unused.remove(cluster.key());
                continue;
            };
            if time_left.is_zero() {
                workload_clusters.delete(cluster).await?;
                self.seen.remove(cluster.key());
                self.unused.remove(cluster.key());
            } else {
                next_expiry = Some(next_expiry.map_or(time_left, |next| next.min(time_left)));
            }
        }
        Ok(next_expiry.map_or(Action::Done, Action::RequeueAfter))
    }
}

fn on_flux_event(queue: &Queue<Key>, event: Event<FluxObject>) {
    let Event::Changed(change) = event else {
        queue.add(Key::All, Priority::Fresh);
        return;
    };
    let versions = change.old.into_iter().chain(change.new);
    for secret in versions.filter_map(FluxObject::secret_name) {
        queue.add(secret_beside(change.key, secret), change.priority);
    }
}

fn secret_beside(object: &ObjectKey, name: &str) -> Key {
    Key::One(ObjectKey::new(object.namespace(), name))
}

/// Whether every object that names a Secret is in the caches. Many users install only one of the
/// two kinds.
fn are_complete(kinds: &[Cache<FluxObject>; 2]) -> bool {
    let states = kinds.each_ref().map(Cache::state);
    let is_known = |state: &CacheState| matches!(state, CacheState::Synced | CacheState::Absent);
    states.iter().all(is_known) && states.contains(&CacheState::Synced)
}

fn named_keys(kinds: &[Cache<FluxObject>], secret: &ObjectKey) -> BTreeSet<DataKey> {
    let secret = secret.to_string();
    let objects = kinds
        .iter()
        .flat_map(|kind| kind.find(FluxObject::BY_SECRET, &secret));
    objects
        .map(|object| object.unusual_key().map(Into::into))
        .collect()
}

/// When Velero last restored an object that names the Secret.
fn last_restored(kinds: &[Cache<FluxObject>], secret: &ObjectKey) -> Option<Timestamp> {
    let secret = secret.to_string();
    let objects = kinds
        .iter()
        .flat_map(|kind| kind.find(FluxObject::BY_SECRET, &secret));
    objects.filter_map(|object| object.restored_at()).max()
}

fn data_key(reference: &SecretRef) -> DataKey {
    unusual_key(reference.key.as_deref()).map(Into::into)
}

/// Whether a registration with this reference is for the cluster in a key of the same Secret.
pub fn covers(reference: &SecretRef, key: &DataKey) -> bool {
    // Argo CD's Secrets describe one cluster each.
    reference.format == Some(SecretFormat::ArgoCD) || data_key(reference) == *key
}

/// The names to try: a plain one, then one that no other cluster is likely to have.
fn names(secret: &str, key: &DataKey) -> Vec<String> {
    let plain = match key {
        None => secret.to_owned(),
        Some(key) => format!("{secret}-{key}")
            .to_ascii_lowercase()
            .replace('_', "-"),
    };
    let start = secret[..secret.floor_char_boundary(200)].trim_end_matches(['.', '-']);
    let identity = format!("{secret}/{}", key.as_deref().unwrap_or_default());
    let mut names = vec![plain, format!("{start}-{}", digest(identity.as_bytes(), 8))];
    names.retain(|name| is_object_name(name));
    names
}

impl FluxDiscoverer {
    pub fn start(
        config: &ManagementConfig,
        management: &Arc<Management>,
        higher_sources: HigherSourceKinds,
    ) -> Controller<Self> {
        management.connections.run(Self {
            management: management.clone(),
            higher_sources,
            would_be_served: config.selector.matches(&Labels::new()),
            grace: config.credentials_grace,
            unused: DashMap::new(),
            seen: DashSet::new(),
        })
    }

    fn mark(&self, secret: &str) -> String {
        format!("{}/flux/{secret}", self.management.hub_name)
    }

    /// A WorkloadCluster that a person has pointed at another Secret is theirs from then on.
    fn is_ours(&self, cluster: &WorkloadCluster) -> bool {
        let mark = self.mark(&cluster.spec.secret_ref.name);
        cluster.metadata.annotation(DISCOVERED_FROM) == Some(&mark)
    }

    async fn record(&self, cluster: &Cached<WorkloadCluster>) -> Result<(), BoxError> {
        let origin = clusterhub_api::OriginStatus {
            name: self.mark(&cluster.spec.secret_ref.name),
            ..Default::default()
        };
        super::record_origin(&self.management, cluster, &origin).await
    }

    fn grace_left(&self, cluster: &Cached<WorkloadCluster>) -> Duration {
        let since = *self
            .unused
            .entry(cluster.key().clone())
            .or_insert_with(Instant::now);
        let evidence = if self.seen.contains(cluster.key()) {
            Evidence::SawDeletion
        } else {
            Evidence::Absence
        };
        garbage::wait(evidence, self.grace).saturating_sub(since.elapsed())
    }

    fn queue_all(&self, kinds: &[Cache<FluxObject>], queue: &Queue<Key>) {
        self.management.workload_clusters.for_each(|key, cluster| {
            if self.is_ours(cluster) {
                queue.add(
                    secret_beside(key, &cluster.spec.secret_ref.name),
                    Priority::Bulk,
                );
            }
        });
        for kind in kinds {
            log_problem(kind);
            kind.for_each(|key, object| {
                if let Some(secret) = object.secret_name() {
                    queue.add(secret_beside(key, secret), Priority::Bulk);
                }
            });
        }
    }

    async fn create(&self, secret: &ObjectKey, key: &DataKey) -> Result<(), BoxError> {
        let workload_clusters = &self.management.workload_clusters;
        let reference = SecretRef {
            name: secret.name().into(),
            key: key.clone(),
            ..SecretRef::default()
        };
        for name in names(secret.name(), key) {
            let object = json!({
                "apiVersion": "clusterhub.dev/v1alpha1",
                "kind": "WorkloadCluster",
                "metadata": {
                    "name": name,
                    "annotations": {DISCOVERED_FROM: self.mark(secret.name()), RESTORE_STATUS: "true"},
                },
                "spec": {"secretRef": reference},
            });
            match workload_clusters.create(secret.namespace(), &object).await {
                Err(error) if error.code() == Some(409) => {}
                Err(error) => return Err(error.into()),
                Ok(created) => return self.record(&created).await,
            }
            let taken = ObjectKey::new(secret.namespace(), &name);
            let holder = workload_clusters.get_live(&taken).await?;
            let held = &holder
                .as_ref()
                .ok_or("its name has just come free")?
                .spec
                .secret_ref;
            // The WorkloadCluster is outside the selector, or the watch has not delivered it yet.
            if held.name == secret.name() && covers(held, key) {
                return Ok(());
            }
        }
        Err(format!("found no free name for the cluster of the Secret {secret}").into())
    }
}
