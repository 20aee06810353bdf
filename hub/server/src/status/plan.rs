//! Decides whether a status is to be written, when, and with what. No I/O.

use std::time::Duration;

use cluster_tracker::State;
use clusterhub_api::{LastOutage, WorkloadClusterStatus};
use clusterhub_core::{
    fleet::view::ClusterView,
    kubernetes::conditions::{self, Progress},
    workload_cluster::WorkloadCluster,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// The least time between two writes of one status. Changes within it are merged.
pub const SPACING: Duration = Duration::from_millis(500);
/// The same when the reason stays, and only figures differ.
const SPACING_OF_COUNTS: Duration = Duration::from_secs(1);
/// A failed probe is followed by a verdict within this time, at the default timings. Only that
/// verdict is written, which halves the writes of an outage.
const TIME_TO_CONFIRM: Duration = Duration::from_secs(8);

#[derive(Debug, PartialEq)]
pub enum Plan {
    Nothing,
    Wait(Duration),
    Write(Box<WorkloadClusterStatus>),
}

/// What decides, beside the view and the stored status.
pub struct Circumstances<'a> {
    pub hub: &'a str,
    /// The generation of the spec that the view reflects.
    pub generation: i64,
    /// How long ago this replica gave the cluster its state.
    pub state_age: Duration,
    pub since_last_write: Option<Duration>,
    /// None if the stored history is to stay.
    pub history: Option<&'a str>,
}

/// Every variant but the first can apply to thousands of clusters at once.
#[derive(Debug, PartialEq)]
pub enum Urgency {
    AtOnce,
    /// The status reports an outage or its end.
    Outage,
    /// The status only names another replica, as its history does.
    Handover,
}

pub fn urgency(
    stored: &WorkloadCluster,
    view: &ClusterView,
    new: &WorkloadClusterStatus,
) -> Urgency {
    let only_handed_over = WorkloadClusterStatus {
        replica: new.replica.clone(),
        history: new.history.clone(),
        ..stored.status.clone().into()
    };
    if only_handed_over == *new {
        Urgency::Handover
    } else if view.probe.consecutive_failures > 0 || stored.state() == Some(State::Unreachable) {
        Urgency::Outage
    } else {
        Urgency::AtOnce
    }
}

pub fn plan(stored: &WorkloadCluster, view: &ClusterView, now: &Circumstances) -> Plan {
    let has_stored_verdict =
        stored.status.state.is_some() && stored.status.observed_generation == now.generation;
    if view.inherited || (view.state == State::Connecting && has_stored_verdict) {
        return Plan::Nothing;
    }
    let is_unconfirmed = view.state == State::Degraded && view.probe.consecutive_failures > 0;
    if is_unconfirmed && now.state_age < TIME_TO_CONFIRM {
        return Plan::Wait(TIME_TO_CONFIRM - now.state_age);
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
    let old = stored.status.clone().into();
    let status = status_of(view, stored, &old, now);
    if status == old {
        return Plan::Nothing;
    }
    let spacing = if status.reason == old.reason {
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
/// writes nothing. `old` is the stored status.
fn status_of(
    view: &ClusterView,
    stored: &WorkloadCluster,
    old: &WorkloadClusterStatus,
    now: &Circumstances,
) -> WorkloadClusterStatus {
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
    WorkloadClusterStatus {
        state: Some(view.state.to_string()),
        reason: Some(view.reason.as_str().into()),
        message: Some(view.message.clone()),
        stage: view.unusual_stage(),
        last_outage: last_outage(stored, view.state, &since),
        since: Some(since),
        expected_offline: view.is_offline_as_expected().then_some(true),
        history: now.history.map(Into::into).or(old.history.clone()),
        server: view.server.clone().or(old.server.clone()),
        kubernetes_version: view
            .kubernetes_version
            .clone()
            .or(old.kubernetes_version.clone()),
        cluster_uid: stored
            .cluster_uid()
            .or(view.cluster_uid.as_deref())
            .map(Into::into),
        agent: old.agent.clone(),
        origin: old.origin.clone(),
        nodes: if view.awaits_nodes() {
            old.nodes
        } else {
            view.nodes
        },
        machines: view.machines,
        manifest_sets: view.deliveries.iter().cloned().map(Into::into).collect(),
        hub: Some(now.hub.into()),
        replica: view.replica.clone(),
        observed_generation: now.generation,
        conditions: conditions::merge(&old.conditions, &wanted, now.generation),
    }
}

/// An outage lasts until the cluster is available, whatever other states come between. `since` is
/// when the cluster entered `state`.
fn last_outage(stored: &WorkloadCluster, state: State, since: &Time) -> Option<LastOutage> {
    let old = &stored.status;
    let unfinished = old.last_outage.as_ref().filter(|last| last.end.is_none());
    let has_left = stored.state() == Some(State::Unreachable) && state != State::Unreachable;
    let start = unfinished.map(|last| &last.start);
    match start.or(old.since.as_ref().filter(|_| has_left)) {
        Some(start) => Some(LastOutage {
            start: start.clone(),
            end: state.is_available().then(|| since.clone()),
        }),
        None => old.last_outage.clone(),
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;

    const LATER: Circumstances = Circumstances {
        hub: "hub",
        generation: 1,
        state_age: Duration::from_secs(60),
        since_last_write: None,
        history: None,
    };

    fn status_of(
        view: &ClusterView,
        stored: &WorkloadCluster,
        now: &Circumstances,
    ) -> WorkloadClusterStatus {
        super::status_of(view, stored, &stored.status.clone().into(), now)
    }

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
        stored.status = status_of(&view, &stored, &LATER).into();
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
    fn an_outage_lasts_from_unreachable_to_available_whatever_comes_between() {
        use State::{Degraded, Healthy, Suspended, Unreachable};
        let (mut stored, mut view) = healthy();
        let states = [Unreachable, Suspended, Unreachable, Degraded, Healthy];
        let mut ends = Vec::new();
        for (second, state) in (1..).zip(states) {
            view.state = state;
            view.since = Timestamp::from_second(second).unwrap();
            stored.status = status_of(&view, &stored, &LATER).into();
            assert_eq!(stored.status, status_of(&view, &stored, &LATER).into());
            let outage = stored.ended_outage();
            ends.push(outage.map(|outage| [outage.start, outage.end].map(Timestamp::as_second)));
        }
        assert_eq!(ends, [None, None, None, Some([1, 4]), Some([1, 4])]);
    }

    #[test]
    fn a_status_that_only_names_a_new_replica_can_wait() {
        let (stored, mut view) = healthy();
        let with_history = Circumstances {
            history: Some("kept by the successor"),
            ..LATER
        };
        let urgency_of =
            |view: &ClusterView| urgency(&stored, view, &status_of(view, &stored, &with_history));
        view.replica = Some("successor".into());
        assert_eq!(urgency_of(&view), Urgency::Handover);
        view.kubernetes_version = Some("v2".into());
        assert_eq!(urgency_of(&view), Urgency::AtOnce);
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
    fn a_failed_probe_is_written_only_if_no_verdict_follows() {
        let (stored, mut view) = healthy();
        view.state = State::Degraded;
        view.probe.consecutive_failures = 1;
        let just_now = Circumstances {
            state_age: Duration::ZERO,
            ..LATER
        };
        assert_eq!(plan(&stored, &view, &just_now), Plan::Wait(TIME_TO_CONFIRM));
        assert!(matches!(plan(&stored, &view, &LATER), Plan::Write(_)));
        view.state = State::Unreachable;
        assert!(matches!(plan(&stored, &view, &just_now), Plan::Write(_)));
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
