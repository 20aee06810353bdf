//! The connections to the management cluster.
//!
//! That cluster is tracked like any other. So its caches survive an outage, and the work on it
//! parks and catches up by the same rules.

use std::sync::Arc;

use cluster_tracker::{
    Access, Cluster, ClusterId, Controller, QueueOptions, Reconciler, Registration, Settings,
    Tracker, TrackerOptions, Trust,
};
use parking_lot::Mutex;

use crate::{
    config::{Config, ManagementConfig, files::Files},
    credentials::kubeconfig,
};

const REQUESTS_IN_FLIGHT: u32 = 64;
const RECONCILES_AT_ONCE: u32 = 32;
const BACKGROUND_AT_ONCE: u32 = 4;
/// In effect no limit. Most reconciles here only read caches, and those that write meet the request
/// rate.
const RECONCILES_A_SECOND: u32 = 100_000;
/// The limits of each dedicated connection, whose callers have deadlines and so must not wait long.
/// The rate is that of five users' access reviews.
const DEDICATED_QPS: f64 = 1000.0;
const DEDICATED_BURST: u32 = 2000;
const DEDICATED_MAX_WAITING: u32 = 256;

pub struct Connections {
    /// For watches and reconcilers.
    pub main: Cluster,
    main_tracker: Tracker,
    /// A separate tracker, so that no reconciler runs on its connections and no fence stops their
    /// writes.
    dedicated_tracker: Tracker,
    settings: Settings,
    queue: QueueOptions,
    /// Locked until every connection has the new value.
    access: Mutex<Access>,
}

impl Connections {
    /// Also gives the task that passes on changed credentials.
    pub fn open(
        config: &Config,
        management: &ManagementConfig,
        options: TrackerOptions,
    ) -> anyhow::Result<(Arc<Self>, impl Future<Output = ()> + use<>)> {
        let (access, files) = kubeconfig::management(
            management.kubeconfig.as_deref(),
            management.context.as_deref(),
            Trust::operator(),
        )?;
        let settings = settings(&config.cluster_defaults, management);
        let mut unfenced = options.clone();
        unfenced.write_fence = Arc::new(|_| true);
        // The Leases must be seen, whatever else their namespace holds.
        unfenced.tenant_budget = None;
        let main_tracker = Tracker::new(options);
        let registration = Registration::new(access.clone()).with_settings(settings.clone());
        let queue = config.reconcilers.queue.clone();
        let connections = Arc::new(Self {
            main: main_tracker.upsert(ClusterId::new("management", "api"), registration),
            main_tracker,
            dedicated_tracker: Tracker::new(unfenced),
            settings,
            queue: queue
                .with_concurrency(RECONCILES_AT_ONCE)
                .with_qps(RECONCILES_A_SECOND.into())
                .with_burst(RECONCILES_A_SECOND),
            access: Mutex::new(access),
        });
        let shared = connections.clone();
        let path = management.kubeconfig.clone();
        let context = management.context.clone();
        let warning = "keeping the old management credentials";
        let following = Files::new(files).reload_on_change(warning, move |files| {
            let (access, paths) =
                kubeconfig::management(path.as_deref(), context.as_deref(), Trust::operator())?;
            *files = Files::new(paths);
            shared.set_access(access);
            Ok(())
        });
        Ok((connections, following))
    }

    /// Another connection, for Lease renewals or access reviews. Those must not queue behind the
    /// reconcilers, and must go on when all other writes have stopped.
    pub fn dedicated(&self, name: &str) -> Cluster {
        let access = self.access.lock();
        self.register_dedicated(ClusterId::new("management", name), &access)
    }

    /// Runs a reconciler on the management cluster until the controller is dropped.
    pub fn run<R: Reconciler>(&self, reconciler: R) -> Controller<R> {
        self.main_tracker.run(reconciler, self.queue.clone())
    }

    /// The same, for work that comes in floods and is not urgent. Few of its requests wait at any
    /// time, so it uses what the others leave of the request rate, and hardly delays them.
    pub fn run_in_background<R: Reconciler>(&self, reconciler: R) -> Controller<R> {
        self.run_with_workers(reconciler, BACKGROUND_AT_ONCE)
    }

    pub fn run_with_workers<R: Reconciler>(&self, reconciler: R, workers: u32) -> Controller<R> {
        let queue = self.queue.clone().with_concurrency(workers);
        self.main_tracker.run(reconciler, queue)
    }

    pub fn all(&self) -> Vec<Cluster> {
        let mut all = self.dedicated_tracker.clusters();
        all.push(self.main.clone());
        all
    }

    fn register_dedicated(&self, id: ClusterId, access: &Access) -> Cluster {
        let settings = self.settings.clone();
        let settings = settings
            .with_qps(DEDICATED_QPS)
            .with_burst(DEDICATED_BURST)
            .with_max_waiting(DEDICATED_MAX_WAITING)
            // A caller waits for each review, and no admission webhook should hold one up.
            .with_write_timeout(self.settings.request_timeout);
        let registration = Registration::new(access.clone()).with_settings(settings);
        self.dedicated_tracker.upsert(id, registration)
    }

    fn set_access(&self, new: Access) {
        let mut access = self.access.lock();
        *access = new;
        let registration = Registration::new(access.clone()).with_settings(self.settings.clone());
        self.main_tracker
            .upsert(self.main.id().clone(), registration);
        for dedicated in self.dedicated_tracker.clusters() {
            self.register_dedicated(dedicated.id().clone(), &access);
        }
    }
}

fn settings(defaults: &Settings, management: &ManagementConfig) -> Settings {
    defaults
        .clone()
        .with_qps(management.qps)
        .with_burst(management.burst)
        .with_concurrency(REQUESTS_IN_FLIGHT)
        // Every cluster's work may wait here, in order of arrival; it is bounded for each cluster
        // already.
        .with_max_waiting(u32::MAX)
        // No limit, and still safe to add to.
        .with_max_cache_bytes(usize::MAX / 2)
        // The hub reads that UID itself, and only once.
        .with_check_identity(false)
        // Everything waits for this cluster, and there is only one, so it is redialled often.
        .with_backoff_max(defaults.backoff_max.min(defaults.backoff_initial * 2))
}
