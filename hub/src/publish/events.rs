//! Records a Kubernetes Event when a cluster's state changes.

use std::{num::NonZeroU32, time::Duration};

use cluster_tracker::{Cached, Cluster, ObjectKey, State};
use dashmap::DashMap;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use jiff::Timestamp;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};

use crate::{
    fleet::view::ClusterView,
    objects::{marks, requests, workload_cluster::WorkloadCluster},
};

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

/// An Event beyond its limits is dropped: the status has the same news.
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
        if let Err(error) = requests::create(management, &event(object, view)).await {
            tracing::warn!(cluster = %view.id, %error, "cannot record an Event");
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

fn event(object: &Cached<WorkloadCluster>, view: &ClusterView) -> Event {
    let key = object.key();
    let mut note = format!("{}: {}", view.reason.as_str(), view.message);
    note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
    let severity = match view.state {
        State::Healthy | State::Suspended => "Normal",
        _ if view.is_offline_as_expected() => "Normal",
        _ => "Warning",
    };
    Event {
        metadata: ObjectMeta {
            namespace: Some(key.namespace().into()),
            generate_name: Some(format!("{}-", marks::slug(key.name(), 50))),
            ..ObjectMeta::default()
        },
        event_time: Some(MicroTime(Timestamp::now())),
        type_: Some(severity.into()),
        reason: Some(view.state.to_string()),
        action: Some("Probe".into()),
        note: Some(note),
        reporting_controller: Some("clusterhub.dev/hub".into()),
        reporting_instance: view.replica.as_deref().map(marks::label_value),
        regarding: Some(ObjectReference {
            api_version: Some("clusterhub.dev/v1alpha1".into()),
            kind: Some("WorkloadCluster".into()),
            namespace: Some(key.namespace().into()),
            name: Some(key.name().into()),
            uid: Some(object.uid().into()),
            ..ObjectReference::default()
        }),
        ..Event::default()
    }
}
