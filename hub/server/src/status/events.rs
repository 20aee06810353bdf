//! Records a Kubernetes Event when a cluster's state changes, or when it is paused.

use std::{num::NonZeroU32, time::Duration};

use cluster_tracker::{Cached, Cluster, ObjectKey, State};
use clusterhub_core::{
    fleet::view::ClusterView,
    identity::cluster::SAME_CLUSTER,
    kubernetes::{conditions::PAUSED, event::Occurrence, requests},
    workload_cluster::WorkloadCluster,
};
use dashmap::DashMap;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use k8s_openapi::{api::events::v1::Event, apimachinery::pkg::apis::meta::v1::Condition};

/// An Event beyond the rate limits is dropped, since the status has the same information.
pub struct EventRecorder {
    fleet_limit: DefaultDirectRateLimiter,
    cluster_limits: DashMap<ObjectKey, DefaultDirectRateLimiter>,
}

fn limiter(one_every: Duration, burst: u32) -> DefaultDirectRateLimiter {
    let quota = Quota::with_period(one_every).expect("the period is not zero");
    RateLimiter::direct(quota.allow_burst(NonZeroU32::new(burst).unwrap_or(NonZeroU32::MIN)))
}

impl EventRecorder {
    pub fn new() -> Self {
        Self {
            fleet_limit: limiter(Duration::from_millis(50), 100),
            cluster_limits: DashMap::new(),
        }
    }

    pub fn forget(&self, key: &ObjectKey) {
        self.cluster_limits.remove(key);
    }

    pub async fn state_changed(
        &self,
        management: &Cluster,
        object: &Cached<WorkloadCluster>,
        view: &ClusterView,
    ) {
        if view.state == State::Connecting || !self.is_within_limits(object.key()) {
            return;
        }
        record(management, view, &event(object, view)).await;
    }

    /// For the conditions that a person should hear of. The cluster's outages do not use up this
    /// rate limit. `object` has the earlier conditions.
    pub async fn conditions_changed(
        &self,
        management: &Cluster,
        object: &Cached<WorkloadCluster>,
        new: &[Condition],
        view: &ClusterView,
    ) {
        let old = &Vec::from_iter(object.status.conditions());
        let normal = |reason, note| Occurrence {
            kind: "WorkloadCluster",
            is_warning: false,
            action: "Probe",
            reason,
            note,
            reporter: view.replica.as_deref(),
        };
        let occurrences = [
            added(SAME_CLUSTER, old, new).map(|other| Occurrence {
                is_warning: true,
                ..normal(&other.reason, &other.message)
            }),
            added(PAUSED, old, new).map(|pause| normal("Paused", &pause.message)),
            added(PAUSED, new, old).map(|_| normal("Unpaused", "the pause has ended")),
        ];
        for occurrence in occurrences.into_iter().flatten() {
            if self.fleet_limit.check().is_ok() {
                record(management, view, &occurrence.event_about(object)).await;
            }
        }
    }

    fn is_within_limits(&self, key: &ObjectKey) -> bool {
        let cluster_limit = self
            .cluster_limits
            .entry(key.clone())
            .or_insert_with(|| limiter(Duration::from_mins(1), 6));
        cluster_limit.check().is_ok() && self.fleet_limit.check().is_ok()
    }
}

/// The condition of this type, if only `after` has one.
fn added<'a>(kind: &str, before: &[Condition], after: &'a [Condition]) -> Option<&'a Condition> {
    let is_new = before.iter().all(|condition| condition.type_ != kind);
    after
        .iter()
        .find(|condition| is_new && condition.type_ == kind)
}

async fn record(management: &Cluster, view: &ClusterView, event: &Event) {
    if let Err(error) = requests::create(management, event).await {
        tracing::warn!(cluster = %view.id, %error, "cannot record an Event");
    }
}

fn event(object: &Cached<WorkloadCluster>, view: &ClusterView) -> Event {
    let is_well = matches!(view.state, State::Healthy | State::Suspended);
    let occurrence = Occurrence {
        kind: "WorkloadCluster",
        is_warning: !is_well && !view.is_offline_as_expected(),
        action: "Probe",
        reason: &view.state.to_string(),
        note: &format!("{}: {}", view.reason.as_str(), view.message),
        reporter: view.replica.as_deref(),
    };
    occurrence.event_about(object)
}
