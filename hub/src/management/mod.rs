//! Everything that lives in the management cluster.
//!
//! That cluster is tracked like any other, in a tracker of its own. So its caches survive an outage, and the work
//! on it parks and catches up by the same rules.

use std::{
    any::Any,
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::ensure;
use cluster_tracker::{
    Access, Cache, CacheState, Cluster, ClusterId, Error, Event, ObjectKey, Priority, Queue,
    QueueOptions, Reconciler, Registration, Settings, Source, Tracker, TrackerOptions,
};
use clusterhub_api::{ManifestSet, WorkloadCluster, rest};
use kube::CustomResourceExt;
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    cli::flags::{self, Origin, Run},
    config::{files::Files, kubeconfig},
    fleet::Fleet,
    objects::workload_cluster::{Registered, id_of, key_of},
    publish::{pause, profiles, status},
    replicas::Standing,
    sources::{discovery, registry},
};

/// The CustomResourceDefinitions, as YAML.
pub fn crds() -> anyhow::Result<String> {
    let documents =
        [WorkloadCluster::crd(), ManifestSet::crd()].map(|crd| serde_saphyr::to_string(&crd));
    Ok(documents
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?
        .join("---\n"))
}

/// Keeps a reconciler running until it is dropped.
pub type Running = Box<dyn Any + Send + Sync>;

type Job = Box<dyn Fn(&Arc<Management>) -> Running + Send + Sync>;

pub struct Management {
    pub flags: flags::Management,
    pub hub_name: String,
    pub fleet: Arc<Fleet>,
    pub tracker: Tracker,
    pub cluster: Cluster,
    pub registered: Cache<Registered>,
    pub standing: Arc<Standing>,
    /// What a WorkloadCluster's own settings start from.
    pub defaults: Settings,
    queue: QueueOptions,
    /// The access, and the settings of each connection that uses it.
    lines: Mutex<(Access, Vec<(ClusterId, Settings)>)>,
    listed: Arc<AtomicBool>,
    running: Mutex<Vec<Running>>,
    leader_jobs: Mutex<Vec<Job>>,
    leading: Mutex<Option<Vec<Running>>>,
    pub registry: OnceLock<Queue<ObjectKey>>,
}

impl Management {
    pub fn connect(
        run: &Run,
        options: TrackerOptions,
        fleet: &Arc<Fleet>,
        standing: Arc<Standing>,
    ) -> anyhow::Result<Arc<Self>> {
        let flags = run.management.clone();
        ensure!(
            run.context.len() <= 1,
            "--context names the management cluster; give one, or add --standalone"
        );
        for (after, origin, name) in [
            (flags.capi_pause_after, Origin::Capi, "capi"),
            (flags.argocd_pause_after, Origin::Argocd, "argocd"),
        ] {
            ensure!(
                after.is_none() || flags.discover.contains(&origin),
                "--{name}-pause-after needs --discover {name}"
            );
        }
        let path = run.kubeconfig.clone();
        let context = run.context.first().cloned();
        let (access, files) = kubeconfig::management(path.as_deref(), context.as_deref())?;

        let defaults = run.clusters.settings();
        let mut settings = defaults.clone();
        settings.qps = flags.kube_api_qps;
        settings.burst = flags.kube_api_burst;
        settings.concurrency = 64;
        // Every cluster's work may wait here, in order of arrival; it is bounded per cluster already.
        settings.max_waiting = u32::MAX;
        settings.max_cache_bytes = usize::MAX / 2;
        // The hub is granted nothing outside its own kinds there.
        settings.check_identity = false;
        settings.backoff_max = settings.backoff_max.min(settings.backoff_initial * 2);
        let tracker = Tracker::new(options);
        let id = ClusterId::new("management", "api");
        let cluster = tracker.upsert(id.clone(), registration(&access, &settings));

        let listed = Arc::new(AtomicBool::new(false));
        let source =
            Source::of::<WorkloadCluster>().within(flags.namespace.as_deref().unwrap_or_default());
        let listing = fleet.clone();
        let has_listed = listed.clone();
        let registered = cluster.watch(
            source.labelled(flags.selector.clone().unwrap_or_default()),
            move |event| match event {
                Event::Changed(change) if change.new.is_some() => {
                    listing.list(&id_of(change.key));
                    listing.changes.announce(&id_of(change.key));
                }
                Event::State(CacheState::Synced | CacheState::Incomplete(_)) => {
                    has_listed.store(true, Relaxed)
                }
                _ => {}
            },
        );
        let mut queue = run.reconcilers.queue();
        queue.concurrency = 32;
        queue.qps = 1e5;
        queue.burst = 100_000;
        let management = Arc::new(Self {
            flags,
            hub_name: run.hub_name.clone(),
            fleet: fleet.clone(),
            tracker,
            cluster,
            registered,
            defaults,
            queue,
            lines: Mutex::new((access, vec![(id, settings)])),
            listed,
            running: Mutex::default(),
            leader_jobs: Mutex::default(),
            leading: Mutex::default(),
            registry: OnceLock::new(),
            standing,
        });
        tokio::spawn(
            management
                .clone()
                .follow_access(Files::new(files), path, context),
        );
        Ok(management)
    }

    async fn follow_access(
        self: Arc<Self>,
        mut files: Files,
        path: Option<PathBuf>,
        context: Option<String>,
    ) {
        loop {
            files.changed().await;
            match kubeconfig::management(path.as_deref(), context.as_deref()) {
                Ok((access, paths)) => {
                    files = Files::new(paths);
                    let mut lines = self.lines.lock();
                    for (id, settings) in &lines.1 {
                        self.tracker
                            .upsert(id.clone(), registration(&access, settings));
                    }
                    lines.0 = access;
                }
                Err(error) => tracing::warn!(
                    error = format!("{error:#}"),
                    "keeping the old management credentials"
                ),
            }
        }
    }

    /// Another connection with limits of its own, for calls that must not queue behind the reconcilers.
    pub fn side_line(&self, name: &str) -> Cluster {
        let mut lines = self.lines.lock();
        let id = ClusterId::new("management", name);
        let mut settings = lines.1[0].1.clone();
        settings.qps = 200.0;
        settings.burst = 400;
        settings.max_waiting = 256;
        lines.1.push((id.clone(), settings.clone()));
        self.tracker.upsert(id, registration(&lines.0, &settings))
    }

    /// Runs a reconciler on the management cluster.
    pub fn run<R: Reconciler>(&self, reconciler: R) -> cluster_tracker::Controller<OnMain<R>> {
        self.tracker.run(
            OnMain(reconciler, self.cluster.id().clone()),
            self.queue.clone(),
        )
    }

    pub fn keep(&self, running: Running) {
        self.running.lock().push(running);
    }

    /// Adds a job that only one replica may run.
    pub fn when_leading(&self, job: impl Fn(&Arc<Self>) -> Running + Send + Sync + 'static) {
        self.leader_jobs.lock().push(Box::new(job));
    }

    pub fn start(self: &Arc<Self>) {
        let registry = registry::start(self);
        self.keep(status::start(self, registry));
        self.rebalance();
    }

    /// Stops what is no longer this replica's before it returns, and starts what now is.
    pub fn rebalance(self: &Arc<Self>) {
        for id in self.fleet.ids() {
            let owned = self.standing.owns(&id);
            let tracked = self.fleet.tracker.get(&id).is_some();
            if !owned {
                self.fleet.tracker.remove(&id);
                // Whether its status is current may have changed.
                self.fleet.changes.announce(&id);
            }
            if let Some(registry) = self.registry.get().filter(|_| owned != tracked) {
                registry.add(key_of(&id), Priority::Fresh);
            }
        }
        let mut leading = self.leading.lock();
        if self.standing.leads() != leading.is_some() {
            *leading = self.standing.leads().then(|| self.fleet_wide_jobs());
            tracing::info!(leading = leading.is_some(), "fleet-wide jobs");
        }
    }

    fn fleet_wide_jobs(self: &Arc<Self>) -> Vec<Running> {
        let mut jobs = discovery::start(self);
        jobs.extend(pause::start(self));
        jobs.extend(
            self.flags
                .publish_cluster_profiles
                .then(|| profiles::start(self)),
        );
        jobs.extend(self.leader_jobs.lock().iter().map(|job| job(self)));
        jobs
    }

    /// Whether a status is kept by another hub. Two that wrote the same one would never stop.
    pub fn is_foreign(&self, keeper: Option<&str>) -> bool {
        keeper.is_some_and(|keeper| keeper != self.hub_name)
    }

    /// A kind, within the namespace that the hub serves.
    pub fn source(&self, api_version: &str, plural: &str) -> Source {
        Source::new(api_version, plural).within(self.flags.namespace.as_deref().unwrap_or_default())
    }

    /// A Cluster API kind, newest version first.
    pub fn capi(&self, plural: &str) -> [Source; 2] {
        ["cluster.x-k8s.io/v1beta2", "cluster.x-k8s.io/v1beta1"]
            .map(|version| self.source(version, plural).optional())
    }

    /// Why the hub is not ready. Once it has been, an outage of the management cluster does not change that.
    pub fn blocker(&self) -> Option<String> {
        if self.listed.load(Relaxed) {
            return (!self.standing.has_joined())
                .then(|| "this replica has no Lease yet; the log says why".into());
        }
        let health = self.cluster.health();
        let state = self.registered.state();
        Some(match state.problem() {
            Some(_) if state == CacheState::Absent => {
                "the CRD workloadclusters.clusterhub.dev is not installed; `clusterhub crds` prints it".into()
            }
            Some(problem) => format!("workloadclusters.clusterhub.dev: {problem}"),
            None if health.state.is_available() => "listing WorkloadClusters".into(),
            None => format!("the management cluster is {}: {}", health.state, health.message),
        })
    }

    pub async fn set_suspended(&self, id: &ClusterId, suspend: bool) -> Result<(), Error> {
        self.registered
            .patch(&key_of(id), &json!({"spec": {"suspend": suspend}}))
            .await?;
        self.fleet.set_suspended(id, suspend);
        Ok(())
    }

    /// A cluster that this replica does not track, as its status describes it.
    pub fn stored_view(&self, id: &ClusterId) -> Option<rest::Cluster> {
        let registered = self.registered.get(&key_of(id))?;
        let owner = self.standing.owner(id);
        let kept_current =
            owner.is_some_and(|owner| registered.status.replica == Some(owner.replica));
        Some(registered.view(kept_current && self.registered.state().is_synced()))
    }
}

fn registration(access: &Access, settings: &Settings) -> Registration {
    let mut registration = Registration::new(access.clone());
    registration.settings = settings.clone();
    registration
}

/// Keeps a reconciler off the side lines.
pub struct OnMain<R>(R, ClusterId);

impl<R: Reconciler> Reconciler for OnMain<R> {
    const NAME: &'static str = R::NAME;
    type Key = R::Key;
    type State = R::State;

    fn wants(&self, cluster: &Cluster) -> bool {
        *cluster.id() == self.1
    }

    fn attach(&self, cluster: &Cluster, queue: &Queue<R::Key>) -> R::State {
        self.0.attach(cluster, queue)
    }

    fn reconcile(
        &self,
        cluster: &Cluster,
        state: &R::State,
        key: &R::Key,
    ) -> impl Future<Output = Result<cluster_tracker::Action, cluster_tracker::BoxError>> + Send
    {
        self.0.reconcile(cluster, state, key)
    }
}
