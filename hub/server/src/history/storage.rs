//! Where histories and the replicas' uptime are stored, and the tasks that store them.

use std::{sync::Arc, time::Duration};

use cluster_tracker::{ClusterId, Feed, Subscription};
use clusterhub_core::{
    clock::StepDetector, fleet::Fleet, kubernetes::conditions::Condition, management::Management,
    replicas::Ownership, workload_cluster::key_of,
};
use dashmap::DashMap;
use futures::{StreamExt, future::OptionFuture, stream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Archiver, History, ToStore,
    archive::Archive,
    copy::Copy,
    format,
    leases::{SWEEP_EVERY, UptimeLeases},
    ledger::{Kind, RETENTION},
    recorder::{Recording, Verdict},
    uptime::{HEARTBEAT, ReplicaUptime},
};
use crate::standalone::state_dir::{Saved, StateDir};

/// A standalone hub has one replica, whatever its host is called today.
const STANDALONE: &str = "standalone";
/// How long a stopping replica tries to store its uptime.
const LAST_HEARTBEAT_TIME: Duration = Duration::from_secs(1);
/// How long a stopping replica copies histories.
const LAST_COPIES_TIME: Duration = Duration::from_secs(3);
const COPIES_AT_ONCE: usize = 16;

pub enum Storage {
    Memory,
    Disk(Arc<StateDir>),
    Status {
        leases: UptimeLeases,
        archive: Arc<Archive>,
    },
}

impl Storage {
    pub(super) fn has_declarations(&self) -> bool {
        matches!(self, Self::Status { .. })
    }

    pub(super) fn has_uptime(&self) -> bool {
        match self {
            Self::Status { leases, .. } => leases.are_listed(),
            Self::Memory | Self::Disk(_) => true,
        }
    }

    /// The UID of the cluster's WorkloadCluster, and its stored history.
    pub(super) fn load(&self, id: &ClusterId) -> (Option<String>, Option<String>) {
        match self {
            Self::Memory => (None, None),
            Self::Disk(folder) => (None, folder.saved(id).and_then(|saved| saved.history)),
            Self::Status { archive, .. } => {
                match archive.management.workload_clusters.get(&key_of(id)) {
                    Some(stored) => (Some(stored.uid().into()), stored.status.history()),
                    None => (None, None),
                }
            }
        }
    }

    async fn store_uptime(&self, text: String) -> anyhow::Result<()> {
        match self {
            Self::Memory => {}
            Self::Disk(folder) => {
                let folder = folder.clone();
                tokio::task::spawn_blocking(move || folder.save_uptime(&text)).await??;
            }
            // Before the Leases are listed, the uptime of this replica's earlier processes would be
            // overwritten.
            Self::Status { leases, .. } if leases.are_listed() => leases.store_own(&text).await?,
            Self::Status { .. } => {}
        }
        Ok(())
    }
}

impl History {
    pub fn standalone(fleet: &Arc<Fleet>, folder: Option<Arc<StateDir>>) -> Arc<Self> {
        let uptime = Arc::new(ReplicaUptime::new(STANDALONE));
        if let Some(folder) = &folder {
            uptime.load(STANDALONE, folder.earlier_uptime());
        }
        let storage = folder.map_or(Storage::Memory, Storage::Disk);
        Self::new(fleet, Ownership::of_everything(), uptime, storage)
    }

    pub fn in_status(
        fleet: &Arc<Fleet>,
        ownership: &Arc<Ownership>,
        management: &Arc<Management>,
    ) -> (Arc<Self>, Archiver) {
        let uptime = Arc::new(ReplicaUptime::new(&fleet.replica));
        let leases = UptimeLeases::watch(management, &uptime);
        let archive = Arc::new(Archive::watch(management));
        let storage = Storage::Status {
            leases,
            archive: archive.clone(),
        };
        let history = Self::new(fleet, ownership.clone(), uptime, storage);
        let archiver = Archiver::new(&history, &archive);
        (history, archiver)
    }

    fn new(
        fleet: &Arc<Fleet>,
        ownership: Arc<Ownership>,
        uptime: Arc<ReplicaUptime>,
        storage: Storage,
    ) -> Arc<Self> {
        let unreadable = Arc::new(DashMap::<ClusterId, Condition>::new());
        let shown = unreadable.clone();
        fleet.describe_with(move |view| {
            view.conditions
                .extend(shown.get(&view.id).map(|condition| condition.clone()));
        });
        Arc::new(Self {
            fleet: fleet.clone(),
            ownership,
            uptime,
            storage,
            adoptions: Feed::default(),
            entries: DashMap::new(),
            unreadable,
        })
    }

    /// The task that records each verdict from this call on, and saves it if there is a folder.
    /// Recording never waits for the disk or the management cluster, so no outage is missed.
    pub fn record(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let history = self.clone();
        let mut changes = self.fleet.changes.subscribe();
        let saving = match &self.storage {
            Storage::Disk(folder) => Some(
                self.clone()
                    .keep_saving(folder.ids(), self.fleet.changes.subscribe()),
            ),
            Storage::Memory | Storage::Status { .. } => None,
        };
        async move {
            let recording = async {
                while let Some(id) = changes.next().await {
                    history.observe(&id);
                    tokio::task::coop::consume_budget().await;
                }
            };
            tokio::join!(recording, OptionFuture::from(saving));
        }
    }

    async fn keep_saving(
        self: Arc<Self>,
        saved_earlier: Vec<ClusterId>,
        mut unsaved: Subscription<ClusterId>,
    ) {
        self.fleet.directory.endpoints.until_known().await;
        // A context may have left the kubeconfig while no hub ran.
        for id in saved_earlier {
            self.fleet.changes.announce(&id);
        }
        while let Some(id) = unsaved.next().await {
            if let Err(error) = self.save(&id).await {
                tracing::warn!(cluster = %id, %error, "cannot write to --state-dir");
                sleep(HEARTBEAT).await;
                self.fleet.changes.announce(&id);
            }
        }
    }

    /// Returns once all that is known of a cluster is safely under `--state-dir`, if there is one.
    pub async fn save(self: &Arc<Self>, id: &ClusterId) -> anyhow::Result<()> {
        let Storage::Disk(folder) = &self.storage else {
            return Ok(());
        };
        let folder = folder.clone();
        let history = self.clone();
        let id = id.clone();
        tokio::task::spawn_blocking(move || folder.save(&id, |old| history.to_save(&id, old)))
            .await?
    }

    fn to_save(&self, id: &ClusterId, old: Option<&Saved>) -> Option<Saved> {
        let history = match self.observe(id) {
            ToStore::Text(text) => Some(text.to_string()),
            _ => old.and_then(|old| old.history.clone()),
        };
        if let Some(cluster) = self.fleet.directory.tracked(id) {
            return Some(Saved::of(&self.fleet.view(&cluster), history, old));
        }
        // The context has left the kubeconfig. Its file stays in case it comes back, and the hub's
        // uptime from now on must not count for it.
        let mut saved = old?.clone();
        let last = self.latest(id).ok()??;
        let now = super::now();
        let closed = (last.last().kind != Kind::Unobserved).then(|| {
            Recording::adopt(Some(last.clone()), &Verdict::none(now), now, &self.uptime).ledger
        });
        saved.history = Some(format::encode(&closed.unwrap_or(last)));
        Some(saved)
    }

    /// Deletes the files of the contexts that left the kubeconfig before all that is kept.
    fn sweep_folder(&self, folder: &StateDir) -> std::io::Result<()> {
        let horizon = super::now() - RETENTION;
        for id in folder.ids() {
            let Ok(ledger) = self.latest(&id) else {
                continue;
            };
            // A ledger is closed only after its context has left, and until then may still grow.
            let is_old = ledger.is_none_or(|ledger| {
                let uptime = self.uptime.stored_by(&ledger.watcher);
                let is_closed = ledger.last().kind == Kind::Unobserved;
                let last_run = uptime.last().filter(|_| !is_closed);
                ledger
                    .observed_until()
                    .max(last_run.map_or(0, |run| run.end))
                    < horizon
            });
            if is_old && !self.fleet.directory.contains(&id) {
                folder.remove(&id)?;
                self.entries.remove(&id);
            }
        }
        Ok(())
    }

    /// Stores this replica's uptime every few seconds, and once more at `stop`.
    pub async fn keep_uptime(self: Arc<Self>, stop: CancellationToken) {
        // Separate from the storing, which hangs in a management outage while the clusters are
        // still watched.
        let beating = async {
            let mut steps = StepDetector::default();
            loop {
                if let Some(by) = steps.due() {
                    self.step_the_clock(by);
                }
                self.uptime.beat();
                sleep(HEARTBEAT).await;
            }
        };
        let working =
            async { tokio::join!(beating, self.keep_storing_uptime(), self.keep_sweeping()) };
        stop.run_until_cancelled(working).await;
        // If it fails, the last few seconds count as unobserved.
        let stored = timeout(LAST_HEARTBEAT_TIME, self.store_uptime()).await;
        // If it fails, the uptime since the last copies is only in the Lease.
        let _ = timeout(LAST_COPIES_TIME, self.copy_all()).await;
        // A copy that ends later than the stored uptime would be news to the next process, which
        // would then write every cluster's status.
        if matches!(stored, Ok(Ok(()))) && !self.ownership.has_successor() {
            let _ = timeout(LAST_HEARTBEAT_TIME, self.store_uptime()).await;
        }
    }

    /// A replica that has never had a share has watched nothing.
    pub async fn store_uptime(&self) -> anyhow::Result<()> {
        if !self.ownership.has_joined() {
            return Ok(());
        }
        let fault = self.fleet.directory.excuses.present_fault();
        let text = self
            .uptime
            .encode_own(fault.map(|fault| fault.began.as_second()));
        self.storage.store_uptime(text).await
    }

    /// The last replica to stop copies every history, those of its own clusters first. The others
    /// are included because a replica that stopped just before this one has copied nothing.
    async fn copy_all(&self) {
        let Storage::Status { archive, .. } = &self.storage else {
            return;
        };
        if self.ownership.has_successor() {
            return;
        }
        let copy = async |id: ClusterId| {
            if let Some(copy) = self.last_copy(archive, &id)
                && let Err(error) = archive.store(&copy).await
            {
                tracing::debug!(cluster = %id, %error, "cannot copy the history");
            }
        };
        let mut ids = self.fleet.directory.ids();
        ids.sort_by_cached_key(|id| !self.ownership.owns(id));
        let ids = stream::iter(ids);
        ids.for_each_concurrent(COPIES_AT_ONCE, copy).await;
    }

    /// None if nothing was ever observed of the cluster, or another hub keeps its status.
    fn last_copy(&self, archive: &Archive, id: &ClusterId) -> Option<Copy> {
        let management = &archive.management;
        let cluster = management.workload_clusters.get(&key_of(id))?;
        if management.is_foreign(cluster.status.hub.as_deref()) {
            return None;
        }
        let mut ledger = self.read(id, super::now());
        ledger.observed_from()?;
        // Without a verdict of its own, this replica has not yet merged the stored copy.
        if let Some(earlier) = archive.copy_of(&cluster).and_then(|copy| copy.ledger()) {
            ledger.fill_from(&earlier);
        }
        ledger.compact(super::now());
        Some(Copy::of(&cluster, &ledger))
    }

    async fn keep_storing_uptime(&self) {
        if let Storage::Status { leases, .. } = &self.storage {
            leases.until_listed().await;
        }
        self.ownership.until_joined().await;
        let mut has_warned = false;
        loop {
            let stored = self.store_uptime().await;
            if let Err(error) = &stored
                && !has_warned
            {
                tracing::warn!(
                    %error,
                    "cannot store this replica's uptime; after a crash, this time will be unobserved"
                );
            }
            has_warned = stored.is_err();
            sleep(HEARTBEAT).await;
        }
    }

    async fn keep_sweeping(&self) {
        match &self.storage {
            Storage::Memory => {}
            Storage::Disk(folder) => self.keep_sweeping_folder(folder).await,
            Storage::Status { leases, archive } => {
                self.keep_sweeping_objects(leases, archive).await
            }
        }
    }

    async fn keep_sweeping_folder(&self, folder: &StateDir) {
        loop {
            if let Err(error) = tokio::task::block_in_place(|| self.sweep_folder(folder)) {
                tracing::warn!(%error, "cannot delete an old file under --state-dir");
            }
            sleep(SWEEP_EVERY).await;
        }
    }

    async fn keep_sweeping_objects(&self, leases: &UptimeLeases, archive: &Archive) {
        leases.until_listed().await;
        archive.management.until_listed().await;
        loop {
            if self.ownership.leads()
                && let Err(error) = archive.sweep(super::now()).await
            {
                tracing::debug!(%error, "cannot delete the histories of removed clusters");
            }
            if let Err(error) = leases.sweep().await {
                tracing::debug!(%error, "cannot delete the uptime of old replicas");
            }
            sleep(SWEEP_EVERY).await;
        }
    }
}
