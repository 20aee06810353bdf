//! Writes each WorkloadCluster's status when its view changes.

use std::{sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, Cluster, ClusterId, Controller, ObjectKey, Priority, Queue,
    Reconciler, State,
};
use clusterhub_api::WorkloadClusterStatus;
use dashmap::DashMap;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use super::events::EventRecorder;
use crate::{
    fleet::{Fleet, feed::Listener, view::ClusterView},
    management::Management,
    objects::{
        conditions::{self, Progress},
        workload_cluster::{WorkloadCluster, id_of, key_of},
    },
};

/// The least time between two writes of one status. Changes within it are merged.
const SPACING: Duration = Duration::from_millis(500);
/// The same when the reason stays, and only figures differ.
const SPACING_OF_COUNTS: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
enum Plan {
    Nothing,
    Wait(Duration),
    Write(Box<WorkloadClusterStatus>),
}

/// What decides, beside the view and the stored status.
struct Circumstances<'a> {
    hub: &'a str,
    /// The generation of the spec that the view reflects.
    generation: i64,
    /// How long the cluster has been in its state.
    state_age: Duration,
    since_last_write: Option<Duration>,
}

fn plan(stored: &WorkloadCluster, view: &ClusterView, now: &Circumstances) -> Plan {
    let has_stored_verdict =
        stored.status.state.is_some() && stored.status.observed_generation == now.generation;
    if view.state == State::Connecting && has_stored_verdict {
        return Plan::Nothing;
    }
    // A new connection's figures follow within moments; waiting for them saves a write.
    let is_settling = match view.state {
        State::Connecting => true,
        State::Healthy => view.stale || !view.queue.is_empty(),
        _ => false,
    };
    if is_settling && now.state_age < SPACING {
        return Plan::Wait(SPACING / 10);
    }
    let status = status_of(view, stored, now);
    if status == stored.status {
        return Plan::Nothing;
    }
    let spacing = if status.reason == stored.status.reason {
        SPACING_OF_COUNTS
    } else {
        SPACING
    };
    match now.since_last_write {
        Some(elapsed) if elapsed < spacing => Plan::Wait(spacing - elapsed),
        _ => Plan::Write(Box::new(status)),
    }
}

/// The status to store. What a freshly started hub does not know yet stays as it was, so a restart
/// writes nothing.
fn status_of(
    view: &ClusterView,
    stored: &WorkloadCluster,
    now: &Circumstances,
) -> WorkloadClusterStatus {
    let old = &stored.status;
    let progress = match view.state {
        State::Healthy | State::Degraded => Progress::Current,
        State::Invalid => Progress::Failed,
        State::Suspended => Progress::Resting,
        _ => Progress::Reconciling,
    };
    let mut wanted = conditions::kstatus(progress, view.reason.as_str(), &view.message);
    wanted.extend_from_slice(&view.conditions);
    let since = match &old.since {
        Some(since) if stored.state() == Some(view.state) => since.clone(),
        _ => conditions::whole_seconds(view.since),
    };
    build!(WorkloadClusterStatus {
        state: Some(view.state.to_string()),
        reason: Some(view.reason.as_str().into()),
        message: Some(view.message.clone()),
        since: Some(since),
        server: view.server.clone().or(old.server.clone()),
        kubernetes_version: view
            .kubernetes_version
            .clone()
            .or(old.kubernetes_version.clone()),
        nodes: view.nodes.or(old.nodes),
        machines: view.machines,
        manifest_sets: view.deliveries.iter().cloned().map(Into::into).collect(),
        hub: Some(now.hub.into()),
        replica: view.replica.clone(),
        observed_generation: now.generation,
        conditions: conditions::merge(&old.conditions, &wanted, now.generation),
    })
}

pub struct StatusWriter {
    management: Arc<Management>,
    fleet: Arc<Fleet>,
    last_written: DashMap<ObjectKey, Instant>,
    events: EventRecorder,
}

pub struct Inputs {
    workload_clusters: Cache<WorkloadCluster>,
    _changes: Listener<ClusterId>,
}

impl StatusWriter {
    pub fn start(management: &Arc<Management>, fleet: &Arc<Fleet>) -> Controller<Self> {
        management.connections.run(Self {
            management: management.clone(),
            fleet: fleet.clone(),
            last_written: DashMap::new(),
            events: EventRecorder::new(),
        })
    }
}

impl Reconciler for StatusWriter {
    const NAME: &'static str = "status";
    type Key = ObjectKey;
    type State = Inputs;

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Inputs {
        // Every change to a WorkloadCluster is announced on the fleet's feed too, so the watch only
        // parks the queue.
        let workload_clusters = self.management.follow_workload_clusters(queue, |_, _| {});
        let queue = queue.clone();
        let changes = self
            .fleet
            .changes
            .listen(move |id| queue.add(key_of(id), Priority::Fresh));
        Inputs {
            workload_clusters,
            _changes: changes,
        }
    }

    async fn reconcile(
        &self,
        management: &Cluster,
        inputs: &Inputs,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let id = id_of(key);
        let directory = &self.fleet.directory;
        let (Some(stored), Some(declaration), Some(cluster)) = (
            inputs.workload_clusters.get(key),
            directory.declaration(&id),
            directory.tracked(&id),
        ) else {
            self.last_written.remove(key);
            self.events.forget(key);
            return Ok(Action::Done);
        };
        if declaration.uid != stored.uid()
            || self.management.is_foreign(stored.status.hub.as_deref())
        {
            return Ok(Action::Done);
        }
        let view = self.fleet.view(&cluster);
        let state_age = Timestamp::now().duration_since(view.since);
        let circumstances = Circumstances {
            hub: &self.management.hub_name,
            generation: declaration.generation,
            // Negative if the clock was set back, which is no reason to wait.
            state_age: state_age.try_into().unwrap_or(SPACING),
            since_last_write: self.last_written.get(key).map(|written| written.elapsed()),
        };
        let status = match plan(&stored, &view, &circumstances) {
            Plan::Nothing => return Ok(Action::Done),
            Plan::Wait(wait) => return Ok(Action::RequeueAfter(wait)),
            Plan::Write(status) => status,
        };

        let patch =
            json!({"metadata": {"resourceVersion": stored.resource_version()}, "status": status});
        match inputs.workload_clusters.patch_status(key, &patch).await {
            // The watch is about to bring the newer object, or its removal.
            Err(error) if matches!(error.code(), Some(404 | 409)) => {
                return Ok(Action::RequeueAfter(SPACING));
            }
            written => written?,
        }
        self.last_written.insert(key.clone(), Instant::now());
        if stored.state() != Some(view.state) {
            self.events.state_changed(management, &stored, &view).await;
        }
        Ok(Action::Done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATER: Circumstances = Circumstances {
        hub: "hub",
        generation: 1,
        state_age: Duration::from_secs(60),
        since_last_write: None,
    };

    /// A WorkloadCluster as the hub left it, and the view that it was written from.
    fn healthy() -> (WorkloadCluster, ClusterView) {
        let status = json!({
            "state": "Healthy",
            "reason": "Ready",
            "nodes": {"total": 3},
            "kubernetesVersion": "v1",
        });
        let stored =
            json!({"metadata": {}, "spec": {"secretRef": {"name": "a"}}, "status": status});
        let mut stored: WorkloadCluster = serde_json::from_value(stored).unwrap();
        let view = ClusterView::of_stored(&stored);
        stored.status = status_of(&view, &stored, &LATER);
        (stored, view)
    }

    #[test]
    fn a_restarted_hub_writes_nothing_for_what_it_does_not_know_yet() {
        let (stored, view) = healthy();
        let connecting = ClusterView {
            state: State::Connecting,
            ..view.clone()
        };
        assert_eq!(plan(&stored, &connecting, &LATER), Plan::Nothing);
        let unlisted = ClusterView {
            nodes: None,
            kubernetes_version: None,
            since: Timestamp::MAX,
            ..view
        };
        assert_eq!(plan(&stored, &unlisted, &LATER), Plan::Nothing);
    }

    #[test]
    fn a_new_generation_is_written_even_without_a_verdict() {
        let (stored, view) = healthy();
        let connecting = ClusterView {
            state: State::Connecting,
            ..view
        };
        let edited = Circumstances {
            generation: 2,
            ..LATER
        };
        assert!(matches!(
            plan(&stored, &connecting, &edited),
            Plan::Write(status) if status.observed_generation == 2
        ));
    }

    #[test]
    fn a_change_soon_after_a_write_waits_for_the_spacing() {
        let (stored, view) = healthy();
        let changed = ClusterView {
            message: "other".into(),
            ..view
        };
        let just_written = Circumstances {
            since_last_write: Some(SPACING_OF_COUNTS / 4),
            ..LATER
        };
        assert_eq!(
            plan(&stored, &changed, &just_written),
            Plan::Wait(SPACING_OF_COUNTS * 3 / 4)
        );
        assert!(matches!(plan(&stored, &changed, &LATER), Plan::Write(_)));
    }
}
