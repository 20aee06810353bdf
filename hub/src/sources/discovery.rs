//! Creates, updates and removes WorkloadClusters for the clusters that other tools know.

use std::{marker::PhantomData, sync::Arc};

use crate::{
    cli::flags,
    management::{Management, Running},
    objects::{
        Key, Labels, Versioned, map_patch,
        origins::{ArgoSecret, CapiCluster, KubeconfigSecret, Origin},
        workload_cluster::{DISCOVERED_FROM, Registered},
    },
};
use cluster_tracker::{
    Action, BoxError, Cache, CacheState, Cached, Cluster, Event, ObjectKey, Priority, Queue,
    Reconciler,
};
use clusterhub_api::SecretRef;
use dashmap::DashMap;
use kube::core::SelectorExt;
use serde_json::json;
use tokio::time::Instant;

/// Annotations on a discovered WorkloadCluster. The first lists the labels that came from its origin, so that those
/// which a person added are left alone.
const COPIED_LABELS: &str = "clusterhub.dev/copied-labels";
const ORIGIN_UID: &str = "clusterhub.dev/origin-uid";
/// `true`, `false` or `unknown`: whether the origin is paused, or was when it disappeared.
const ORIGIN_PAUSED: &str = "clusterhub.dev/origin-paused";

/// Labels by which other tools find what to prune. On a copy they would get it pruned.
const TRACKING: [&str; 14] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/",
    "clusterctl.cluster.x-k8s.io",
    "helm.sh/",
    "helm.toolkit.fluxcd.io/",
    "kapp.k14s.io/",
    "kustomize.toolkit.fluxcd.io/",
    "objectset.rio.cattle.io/",
    "reconcile.external-secrets.io/",
    "sigs.k8s.io/multicluster-runtime-kubeconfig",
    "topology.cluster.x-k8s.io/owned",
    "config.k8s.io/owning-inventory",
];

/// Whether the origin may have been moved to another management cluster, which pauses it first, and not deleted.
pub fn may_have_moved(own: &Registered) -> bool {
    own.metadata
        .annotation(ORIGIN_PAUSED)
        .is_some_and(|paused| paused != "false")
}

pub fn start(management: &Arc<Management>) -> Vec<Running> {
    fn run<O: Origin>(management: &Arc<Management>) -> Running {
        let prefix = mark::<O>(management, "");
        Box::new(management.run(Discovery::<O> {
            management: management.clone(),
            prefix,
            missing: DashMap::new(),
            left_paused: Arc::default(),
            origin: PhantomData,
        }))
    }
    let on = |origin| management.flags.discover.contains(&origin);
    let capi = on(flags::Origin::Capi).then(|| run::<CapiCluster>(management));
    let argocd = on(flags::Origin::Argocd).then(|| run::<ArgoSecret>(management));
    let secrets = on(flags::Origin::Secrets).then(|| run::<KubeconfigSecret>(management));
    [capi, argocd, secrets].into_iter().flatten().collect()
}

/// The value of [`DISCOVERED_FROM`] for an origin of this name.
pub fn mark<O: Origin>(management: &Management, name: &str) -> String {
    format!("{}/{}/{name}", management.hub_name, O::NAME)
}

struct Discovery<O> {
    management: Arc<Management>,
    prefix: String,
    /// Since when each WorkloadCluster has been without its origin.
    missing: DashMap<ObjectKey, Instant>,
    /// Whether each origin that we saw go was paused. A reconcile may come too late to see that.
    left_paused: Arc<DashMap<ObjectKey, bool>>,
    origin: PhantomData<O>,
}

struct State<O> {
    origins: Arc<Versioned<O>>,
    queue: Queue<Key>,
    _registered: Cache<Registered>,
}

impl<O: Origin> Reconciler for Discovery<O> {
    const NAME: &'static str = O::RECONCILER;
    /// A WorkloadCluster that exists or should.
    type Key = Key;
    type State = State<O>;

    fn attach(&self, _: &Cluster, queue: &Queue<Key>) -> State<O> {
        let keys = queue.clone();
        let left_paused = self.left_paused.clone();
        let origins = Versioned::new(O::sources(&self.management), move |source| {
            let left_paused = left_paused.clone();
            keys.watch(source, move |queue, event: Event<O>| match event {
                Event::Changed(change) => {
                    if let (Some(old), None) = (
                        change
                            .old
                            .filter(|old| O::UID_IS_IDENTITY && old.cluster().is_some()),
                        change.new,
                    ) {
                        left_paused.insert(change.key.clone(), old.is_paused());
                    }
                    for (name, _) in change
                        .old
                        .into_iter()
                        .chain(change.new)
                        .filter_map(O::cluster)
                    {
                        queue.add(
                            Key::One(ObjectKey::new(change.key.namespace(), &name)),
                            change.priority,
                        );
                    }
                }
                _ => queue.add(Key::All, Priority::Fresh),
            })
        });
        let registered = queue.watch(
            self.management.registered.source().clone(),
            |queue, event: Event<Registered>| {
                let Event::Changed(change) = event else {
                    return;
                };
                if change.old.map(|old| &old.metadata) != change.new.map(|new| &new.metadata) {
                    queue.add(Key::One(change.key.clone()), change.priority);
                }
            },
        );
        State {
            origins,
            queue: queue.clone(),
            _registered: registered,
        }
    }

    async fn reconcile(
        &self,
        _: &Cluster,
        state: &State<O>,
        key: &Key,
    ) -> Result<Action, BoxError> {
        let origins = state.origins.current();
        let registered = &self.management.registered;
        let Key::One(key) = key else {
            let resource = origins.source();
            let watched = origins.state();
            if watched == CacheState::Absent {
                tracing::info!(%resource, "not installed; discovery waits for it");
            } else if let Some(problem) = watched.problem() {
                tracing::warn!(%resource, problem, "cannot discover");
            }
            let target = |origin: Cached<O>| {
                Some(ObjectKey::new(
                    origin.key().namespace(),
                    &origin.cluster()?.0,
                ))
            };
            let existing = registered.all().into_iter().map(|own| own.key().clone());
            for key in existing.chain(origins.all().into_iter().filter_map(target)) {
                state.queue.add(Key::One(key), Priority::Bulk);
            }
            return Ok(Action::Done);
        };
        if let Some(problem) = registered
            .state()
            .problem()
            .filter(|_| registered.all().is_empty())
        {
            return Err(format!("{}: {problem}", registered.source()).into());
        }
        let existing = registered.get(key);
        let from = existing.as_ref().and_then(|own| {
            own.metadata
                .annotation(DISCOVERED_FROM)?
                .strip_prefix(&self.prefix)
        });
        // Of two origins that ask for one name, the one that has it keeps it.
        let candidates = origins.by_index("target", &key.to_string());
        let origin = candidates
            .iter()
            .find(|origin| Some(origin.key().name()) == from)
            .or(candidates.first());
        if origin.is_some() || from.is_none() {
            self.missing.remove(key);
            self.left_paused.remove(key);
        }
        match (origin, &existing, from) {
            (Some(origin), None, _) => self.create(key, origin).await?,
            (Some(origin), Some(own), Some(_)) => self.update(own, origin).await?,
            (None, Some(own), Some(from)) => return self.remove(own, &origins, from).await,
            _ => {}
        }
        Ok(Action::Done)
    }
}

impl<O: Origin> Discovery<O> {
    /// The labels, annotations and Secret that follow from an origin.
    fn wanted(&self, origin: &Cached<O>) -> (Labels, Labels, SecretRef) {
        let mut labels = origin.metadata().labels.clone();
        labels.retain(|key, _| !TRACKING.iter().any(|tracking| key.starts_with(tracking)));
        let annotations = [
            Some((
                DISCOVERED_FROM,
                format!("{}{}", self.prefix, origin.key().name()),
            )),
            Some((
                COPIED_LABELS,
                labels
                    .keys()
                    .map(String::as_str)
                    .collect::<Vec<_>>()
                    .join(","),
            )),
            O::UID_IS_IDENTITY.then(|| (ORIGIN_UID, origin.uid().into())),
            (O::UID_IS_IDENTITY && origin.is_paused()).then(|| (ORIGIN_PAUSED, "true".into())),
        ];
        let annotations = annotations
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.into(), value))
            .collect();
        (labels, annotations, origin.cluster().unwrap_or_default().1)
    }

    async fn create(&self, key: &ObjectKey, origin: &Cached<O>) -> Result<(), BoxError> {
        let (labels, annotations, secret) = self.wanted(origin);
        if self
            .management
            .flags
            .selector
            .as_ref()
            .is_some_and(|served| !served.matches(&labels))
        {
            return Ok(());
        }
        let object = json!({
            "apiVersion": "clusterhub.dev/v1alpha1",
            "kind": "WorkloadCluster",
            "metadata": {"name": key.name(), "labels": labels, "annotations": annotations},
            "spec": {"secretRef": secret},
        });
        match self
            .management
            .registered
            .create(key.namespace(), &object)
            .await
        {
            // It is outside the selector, or the watch is about to bring it.
            Err(error) if error.code() == Some(409) => Ok(()),
            created => Ok(created?),
        }
    }

    async fn update(&self, own: &Cached<Registered>, origin: &Cached<O>) -> Result<(), BoxError> {
        let registered = &self.management.registered;
        let metadata = &own.metadata;
        if metadata.is_deleting() {
            return Ok(());
        }
        if O::UID_IS_IDENTITY
            && metadata
                .annotation(ORIGIN_UID)
                .is_some_and(|uid| uid != origin.uid())
        {
            return Ok(registered.delete(own).await?);
        }
        let (labels, annotations, secret) = self.wanted(origin);
        let copied: Vec<&str> = metadata
            .annotation(COPIED_LABELS)
            .unwrap_or_default()
            .split(',')
            .collect();
        let mut old_labels = metadata.labels.clone();
        let mut old_annotations = metadata.annotations.clone();
        old_labels.retain(|key, _| copied.contains(&key.as_str()));
        old_annotations.retain(|key, _| {
            [DISCOVERED_FROM, COPIED_LABELS, ORIGIN_UID, ORIGIN_PAUSED].contains(&key.as_str())
        });
        let old_secret = &own.spec.secret_ref;
        if (
            &old_labels,
            &old_annotations,
            &old_secret.name,
            old_secret.format,
        ) == (&labels, &annotations, &secret.name, secret.format)
        {
            return Ok(());
        }
        let patch = json!({
            "metadata": {
                "resourceVersion": own.resource_version(),
                "labels": map_patch(&old_labels, &labels),
                "annotations": map_patch(&old_annotations, &annotations),
            },
            "spec": {"secretRef": {"name": secret.name, "format": secret.format}},
        });
        Ok(registered.patch(own.key(), &patch).await?)
    }

    async fn remove(
        &self,
        own: &Cached<Registered>,
        origins: &Cache<O>,
        from: &str,
    ) -> Result<Action, BoxError> {
        let key = own.key();
        if !origins.state().is_synced() || own.metadata.is_deleting() {
            return Ok(Action::Done);
        }
        let stored = own.metadata.annotation(ORIGIN_PAUSED);
        let paused = self
            .left_paused
            .get(key)
            .map(|paused| paused.to_string())
            .unwrap_or(stored.unwrap_or("unknown").into());
        if O::UID_IS_IDENTITY && stored != Some(&paused) {
            let metadata = json!({"uid": own.uid(), "annotations": {ORIGIN_PAUSED: paused}});
            self.management
                .registered
                .patch(key, &json!({"metadata": metadata}))
                .await?;
            return Ok(Action::Done);
        }
        let grace = self.management.flags.credentials_grace;
        let left = grace.saturating_sub(
            self.missing
                .entry(key.clone())
                .or_insert_with(Instant::now)
                .elapsed(),
        );
        if !left.is_zero() {
            return Ok(Action::RequeueAfter(left));
        }
        let live = origins
            .get_live(&ObjectKey::new(key.namespace(), from))
            .await?;
        // A Cluster whose status was lost, as in a restore, is still there.
        let same_object =
            |live: &Cached<O>| own.metadata.annotation(ORIGIN_UID) == Some(live.uid());
        if !live.is_some_and(|live| {
            same_object(&live) || live.cluster().is_some_and(|(name, _)| name == key.name())
        }) {
            self.management.registered.delete(own).await?;
        }
        Ok(Action::Done)
    }
}
