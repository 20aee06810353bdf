//! Writes each WorkloadCluster's status when it changes, and an Event when its state does.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Cluster, Event, ObjectKey, Priority, Queue, Reconciler,
};
use clusterhub_api::{WorkloadClusterStatus, rest};
use dashmap::DashMap;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use jiff::Timestamp;
use serde_json::json;
use tokio::{sync::broadcast::error::RecvError, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    management::{Management, Running},
    objects::{
        conditions::{self, Progress},
        workload_cluster::{Registered, id_of, key_of},
    },
    sources::registry::Entries,
};

/// The least time between two writes of one status. Changes within it are merged.
const SPACING: Duration = Duration::from_millis(500);
/// The same when only counts differ.
const SPACING_OF_COUNTS: Duration = Duration::from_secs(1);

/// The status to store. What a freshly started hub does not know yet stays as it was, so a restart writes nothing.
fn wanted(
    stored: &WorkloadClusterStatus,
    view: rest::Cluster,
    generation: i64,
) -> WorkloadClusterStatus {
    let progress = match view.state.as_str() {
        "Healthy" | "Degraded" => Progress::Current,
        "Invalid" => Progress::Failed,
        "Suspended" => Progress::Resting,
        _ => Progress::Reconciling,
    };
    let mut verdicts = conditions::kstatus(progress, &view.reason, &view.message);
    verdicts.extend(view.conditions);
    let since = stored
        .since
        .clone()
        .filter(|_| stored.state.as_ref() == Some(&view.state));
    build!(WorkloadClusterStatus {
        since: since.or(Some(conditions::time(view.since))),
        state: Some(view.state),
        reason: Some(view.reason),
        message: Some(view.message),
        server: view.server.or(stored.server.clone()),
        kubernetes_version: view
            .kubernetes_version
            .or(stored.kubernetes_version.clone()),
        nodes: view.nodes.or(stored.nodes),
        machines: view.machines,
        manifest_sets: view.manifest_sets,
        replica: view.replica,
        observed_generation: generation,
        conditions: conditions::merge(&stored.conditions, &verdicts, generation),
    })
}

pub fn start(management: &Arc<Management>, entries: Entries) -> Running {
    let fleet_events = RateLimiter::direct(quota(Duration::from_millis(50), 100));
    Box::new(management.run(Status {
        management: management.clone(),
        entries,
        paces: DashMap::new(),
        fleet_events,
    }))
}

fn quota(every: Duration, burst: u32) -> Quota {
    let quota = Quota::with_period(every).expect("the period is not zero");
    quota.allow_burst(NonZeroU32::new(burst).unwrap_or(NonZeroU32::MIN))
}

struct Status {
    management: Arc<Management>,
    entries: Entries,
    paces: DashMap<ObjectKey, Pace>,
    fleet_events: DefaultDirectRateLimiter,
}

struct Pace {
    written: Instant,
    events: DefaultDirectRateLimiter,
}

impl Reconciler for Status {
    const NAME: &'static str = "status";
    type Key = ObjectKey;
    type State = (Cache<Registered>, AbortOnDropHandle<()>);

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Self::State {
        // Every change to a WorkloadCluster is announced to the fleet too, so the watch only holds the queue.
        let held = queue.watch(
            self.management.registered.source().clone(),
            |_, _: Event<Registered>| {},
        );
        let fleet = self.management.fleet.clone();
        let queue = queue.clone();
        let mut changes = fleet.changes.subscribe();
        let forward = tokio::spawn(async move {
            loop {
                match changes.recv().await {
                    Ok(id) => queue.add(key_of(&id), Priority::Fresh),
                    Err(RecvError::Lagged(_)) => {
                        changes = changes.resubscribe();
                        fleet
                            .ids()
                            .iter()
                            .for_each(|id| queue.add(key_of(id), Priority::Fresh));
                    }
                    Err(RecvError::Closed) => return,
                }
            }
        });
        (held, AbortOnDropHandle::new(forward))
    }

    async fn reconcile(
        &self,
        management: &Cluster,
        _: &Self::State,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let id = id_of(key);
        let fleet = &self.management.fleet;
        let entry = self.entries.get(&id).map(|entry| entry.clone());
        let (Some(registered), Some(entry), Some(cluster)) = (
            self.management.registered.get(key),
            entry,
            fleet.tracker.get(&id),
        ) else {
            self.paces.remove(key);
            return Ok(Action::Done);
        };
        let stored = &registered.status;
        let view = fleet.view(&cluster);
        let no_verdict_yet = view.state == "Connecting"
            && stored.state.is_some()
            && stored.observed_generation == entry.generation;
        if entry.uid != registered.uid()
            || no_verdict_yet
            || self.management.is_foreign(stored.hub.as_deref())
        {
            return Ok(Action::Done);
        }
        // A new connection's figures follow within moments; waiting for them saves a write.
        let settling = view.state == "Connecting"
            || (view.state == "Healthy" && (view.stale || view.queue != rest::Queue::default()));
        let age =
            Duration::try_from(Timestamp::now().duration_since(view.since)).unwrap_or(SPACING);
        if settling && age < SPACING {
            return Ok(Action::RequeueAfter(SPACING / 10));
        }
        let mut status = wanted(stored, view, entry.generation);
        status.hub = Some(self.management.hub_name.clone());
        if status == *stored {
            return Ok(Action::Done);
        }
        let spacing = if status.reason == stored.reason {
            SPACING_OF_COUNTS
        } else {
            SPACING
        };
        let wait = self
            .paces
            .get(key)
            .map(|pace| spacing.saturating_sub(pace.written.elapsed()))
            .unwrap_or_default();
        if !wait.is_zero() {
            return Ok(Action::RequeueAfter(wait));
        }
        let patch = json!({"metadata": {"resourceVersion": registered.resource_version()}, "status": status});
        match self.management.registered.patch_status(key, &patch).await {
            // The watch is about to bring the newer object, or its removal.
            Err(error) if matches!(error.code(), Some(404 | 409)) => {
                return Ok(Action::RequeueAfter(SPACING));
            }
            written => written?,
        }
        let announce = {
            let events = || RateLimiter::direct(quota(Duration::from_secs(60), 6));
            let mut pace = self.paces.entry(key.clone()).or_insert_with(|| Pace {
                written: Instant::now(),
                events: events(),
            });
            pace.written = Instant::now();
            let changed =
                status.state != stored.state && status.state.as_deref() != Some("Connecting");
            changed && pace.events.check().is_ok() && self.fleet_events.check().is_ok()
        };
        if announce && let Err(error) = self.record_event(management, &registered, &status).await {
            tracing::warn!(cluster = %id, %error, "cannot record an Event");
        }
        Ok(Action::Done)
    }
}

impl Status {
    async fn record_event(
        &self,
        management: &Cluster,
        registered: &Cached<Registered>,
        status: &WorkloadClusterStatus,
    ) -> Result<(), cluster_tracker::Error> {
        let key = registered.key();
        let state = status.state.as_deref().unwrap_or_default();
        let mut note = format!(
            "{}: {}",
            status.reason.as_deref().unwrap_or_default(),
            status.message.as_deref().unwrap_or_default()
        );
        note.truncate(note.floor_char_boundary(1024));
        let event = json!({
            "metadata": {"generateName": format!("{}-", crate::objects::marks::slug(key.name(), 50))},
            "eventTime": format!("{:.6}", Timestamp::now()),
            "type": if matches!(state, "Healthy" | "Suspended") { "Normal" } else { "Warning" },
            "reason": state,
            "action": "Probe",
            "note": note,
            "reportingController": "clusterhub.dev/hub",
            "reportingInstance": crate::objects::marks::label_value(&self.management.fleet.replica),
            "regarding": {
                "apiVersion": "clusterhub.dev/v1alpha1", "kind": "WorkloadCluster",
                "namespace": key.namespace(), "name": key.name(), "uid": registered.uid(),
            },
        });
        let request = http::Request::post(format!(
            "/apis/events.k8s.io/v1/namespaces/{}/events",
            key.namespace()
        ));
        let request = request
            .header(http::header::CONTENT_TYPE, "application/json")
            .body(event.to_string().into_bytes())?;
        management
            .call::<serde::de::IgnoredAny>(request)
            .await
            .map(drop)
    }
}
