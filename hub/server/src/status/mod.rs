//! Writes each WorkloadCluster's status when its view changes.
//!
//! There are two queues. The first looks at every change, and writes those of working clusters at
//! once. It passes outages and recoveries to the second, which has at most four requests waiting.
//! So the second can use all of `--kube-api-qps`, and yet a healthy cluster's status waits behind
//! four writes and not thousands. A status that only has to name a new replica comes last there.

mod events;
mod plan;

use std::{sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Cluster, ClusterId, Controller, FeedListener, ObjectKey,
    Priority, Queue, Reconciler,
};
use clusterhub_api::WorkloadClusterStatus;
use clusterhub_core::{
    clock,
    fleet::{Fleet, view::ClusterView},
    identity::cluster,
    kubernetes::outdated_crd::check_kept,
    management::Management,
    workload_cluster::{WorkloadCluster, id_of, key_of},
};
use dashmap::DashMap;
use events::EventRecorder;
use plan::{Circumstances, Plan, SPACING, Urgency, plan, urgency};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::history::{History, ToStore};

/// The reconciler of the first queue.
pub struct StatusWriter {
    statuses: Arc<Statuses>,
    background: Controller<BackgroundWriter>,
}

pub struct Inputs {
    _parking: Parking,
    _changes: FeedListener<ClusterId>,
}

/// The reconciler of the second queue.
struct BackgroundWriter(Arc<Statuses>);

struct Statuses {
    management: Arc<Management>,
    fleet: Arc<Fleet>,
    last_written: DashMap<ObjectKey, Instant>,
    events: EventRecorder,
    history: Arc<History>,
}

/// What a key needs next.
enum Next {
    NoWrite(Action),
    Write(Box<Write>),
}

struct Write {
    stored: Cached<WorkloadCluster>,
    view: ClusterView,
    status: WorkloadClusterStatus,
}

#[derive(Serialize)]
struct StatusPatch<'a> {
    metadata: Value,
    status: &'a WorkloadClusterStatus,
}

impl StatusWriter {
    pub fn start(
        management: &Arc<Management>,
        fleet: &Arc<Fleet>,
        history: &Arc<History>,
    ) -> Controller<Self> {
        let declarations = management.workload_clusters.clone();
        fleet.describe_with(move |view| {
            if let Some(declared) = declarations.get(&key_of(&view.id)) {
                let condition = cluster::condition(&declared, view.cluster_uid.as_deref());
                view.conditions.extend(condition);
            }
        });
        let statuses = Arc::new(Statuses {
            management: management.clone(),
            fleet: fleet.clone(),
            last_written: DashMap::new(),
            events: EventRecorder::new(),
            history: history.clone(),
        });
        let connections = &management.connections;
        let background = connections.run_in_background(BackgroundWriter(statuses.clone()));
        connections.run(Self {
            statuses,
            background,
        })
    }
}

impl Reconciler for StatusWriter {
    const NAME: &'static str = "status";
    type Key = ObjectKey;
    type State = Inputs;

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Inputs {
        let parking = self.statuses.park_while_behind(queue);
        let queue = queue.clone();
        let changes = &self.statuses.fleet.changes;
        let listener = changes.listen(move |id| queue.add(key_of(id), Priority::Fresh));
        Inputs {
            _parking: parking,
            _changes: listener,
        }
    }

    async fn reconcile(
        &self,
        management: &Cluster,
        _: &Inputs,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let write = match self.statuses.next(key) {
            Next::NoWrite(action) => return Ok(action),
            Next::Write(write) => write,
        };
        let priority = match urgency(&write.stored, &write.view, &write.status) {
            Urgency::AtOnce => return self.statuses.write(management, &write).await,
            Urgency::Outage => Priority::Fresh,
            Urgency::Handover => Priority::Bulk,
        };
        if let Some(background) = self.background.queue(management.id()) {
            background.add(key.clone(), priority);
        }
        Ok(Action::Done)
    }
}

impl Reconciler for BackgroundWriter {
    const NAME: &'static str = "status-outages";
    type Key = ObjectKey;
    type State = Parking;

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Parking {
        self.0.park_while_behind(queue)
    }

    async fn reconcile(
        &self,
        management: &Cluster,
        _: &Parking,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let write = match self.0.next(key) {
            Next::NoWrite(action) => return Ok(action),
            Next::Write(write) => write,
        };
        // Connecting to the other clusters comes first. Sleeping here keeps the other keys of the
        // handover in the queue, and outages have workers of their own.
        if self.0.fleet.is_starting()
            && urgency(&write.stored, &write.view, &write.status) == Urgency::Handover
        {
            tokio::time::sleep(SPACING).await;
            return Ok(Action::RequeueAfter(SPACING));
        }
        self.0.write(management, &write).await
    }
}

/// Keeps a queue parked while the cache of WorkloadClusters is behind.
type Parking = Cache<WorkloadCluster>;

impl Statuses {
    /// Every change to a WorkloadCluster is announced on the fleet's feed, so this adds no keys.
    fn park_while_behind(&self, queue: &Queue<ObjectKey>) -> Parking {
        self.management.follow_workload_clusters(queue, |_, _| {})
    }

    fn next(&self, key: &ObjectKey) -> Next {
        let id = id_of(key);
        let directory = &self.fleet.directory;
        let (Some(stored), Some(declaration), Some(cluster)) = (
            self.management.workload_clusters.get(key),
            directory.declaration(&id),
            directory.tracked(&id),
        ) else {
            self.last_written.remove(key);
            self.events.forget(key);
            return Next::NoWrite(Action::Done);
        };
        if declaration.uid != stored.uid()
            || self.management.is_foreign(stored.status.hub.as_deref())
        {
            return Next::NoWrite(Action::Done);
        }
        let view = self.fleet.view(&cluster);
        let history = match self.history.observe(&id) {
            ToStore::NotYet => return Next::NoWrite(Action::RequeueAfter(SPACING / 10)),
            ToStore::Unchanged => None,
            ToStore::Text(text) => Some(text),
        };
        // By this replica's own verdict, since the view's age may be inherited.
        let judged = cluster.health().since;
        let judged = judged.max(directory.taken_up(&id).unwrap_or(judged));
        let state_age = clock::now().duration_since(judged);
        let circumstances = Circumstances {
            hub: &self.management.hub_name,
            generation: declaration.generation,
            // Negative if the clock was set back, which is no reason to wait.
            state_age: state_age.try_into().unwrap_or(Duration::MAX),
            history: history.as_deref(),
            since_last_write: self.last_written.get(key).map(|written| written.elapsed()),
        };
        match plan(&stored, &view, &circumstances) {
            Plan::Nothing => Next::NoWrite(Action::Done),
            Plan::Wait(wait) => Next::NoWrite(Action::RequeueAfter(wait)),
            Plan::Write(status) => Next::Write(Box::new(Write {
                stored,
                view,
                status: *status,
            })),
        }
    }

    async fn write(&self, management: &Cluster, write: &Write) -> Result<Action, BoxError> {
        let Write {
            stored,
            view,
            status,
        } = write;
        let key = stored.key();
        let patch = StatusPatch {
            metadata: json!({"resourceVersion": stored.resource_version()}),
            status,
        };
        let workload_clusters = &self.management.workload_clusters;
        let written = match workload_clusters.patch_status(key, &patch).await {
            // The watch is about to bring the newer object, or its removal.
            Err(error) if matches!(error.code(), Some(404 | 409)) => {
                return Ok(Action::RequeueAfter(SPACING));
            }
            written => written?,
        };
        self.last_written.insert(key.clone(), Instant::now());
        if stored.state() != Some(view.state) {
            self.events.state_changed(management, stored, view).await;
        }
        self.events
            .conditions_changed(management, stored, &status.conditions, view)
            .await;
        check_kept("status", status, &written.status)?;
        Ok(Action::Done)
    }
}
