//! Maps the hub's own types to the bodies of the REST API.

use cluster_tracker::{CacheStatus, Transition};
use clusterhub_api::rest;
use clusterhub_core::{
    fleet::view::{ClusterView, ProbeRecord},
    kubernetes::conditions::Condition,
};
use jiff::{Timestamp, Unit};

use crate::metrics::history::QueueSample;

pub fn cluster(view: ClusterView) -> rest::Cluster {
    rest::Cluster {
        namespace: view.id.namespace().into(),
        name: view.id.name().into(),
        labels: view.labels,
        state: view.state.to_string(),
        reason: view.reason.as_str().into(),
        message: view.message,
        stage: view.stage.map(|stage| stage.to_string()),
        since: whole_millis(view.since),
        expected_offline: view.expectation.is_offline,
        expected_offline_until: view.expectation.until,
        maintenance: view.expectation.maintenance,
        link_profile: view.link_profile,
        server: view.server,
        kubernetes_version: view.kubernetes_version,
        credentials_expire_at: view.credentials_expire_at,
        probe: probe(view.probe),
        nodes: view.nodes,
        capacity: view.capacity.map(Into::into),
        kubelet_versions: view.kubelet_versions,
        machines: view.machines,
        manifest_sets: view.deliveries.into_iter().map(Into::into).collect(),
        conditions: view.conditions.into_iter().map(condition).collect(),
        stale: view.stale,
        queue: view.queue.into(),
        replica: view.replica,
        ..Default::default()
    }
}

fn probe(probe: ProbeRecord) -> rest::Probe {
    let tenths_of_millis = probe
        .round_trip
        .map(|time| (time.as_secs_f64() * 1e4).round());
    rest::Probe {
        last_success: probe.last_success.map(whole_millis),
        consecutive_failures: probe.consecutive_failures,
        next_attempt: probe.next_attempt.map(whole_millis),
        round_trip_millis: tenths_of_millis.map(|tenths| tenths / 10.0),
    }
}

fn condition(condition: Condition) -> rest::Condition {
    let counts = condition
        .counts
        .into_iter()
        .map(|(state, count)| (state.to_owned(), count));
    rest::Condition {
        r#type: condition.kind,
        status: condition.status.as_ref().into(),
        reason: condition.reason,
        message: condition.message,
        counts: counts.collect(),
    }
}

pub fn transition(transition: Transition) -> rest::Transition {
    rest::Transition {
        at: whole_millis(transition.at),
        state: transition.state.to_string(),
        reason: transition.reason.to_string(),
        message: transition.message,
    }
}

pub fn cache(cache: CacheStatus) -> rest::Cache {
    rest::Cache {
        resource: cache.resource,
        state: cache.state.name().into(),
        message: cache.state.problem().map(Into::into),
        objects: cache.objects,
    }
}

pub fn sample(sample: QueueSample) -> rest::Sample {
    rest::Sample {
        at: whole_millis(sample.at),
        queue: sample.depth.into(),
        max_wait_millis: sample.longest_wait.as_micros() as f64 / 1e3,
    }
}

fn whole_millis(time: Timestamp) -> Timestamp {
    time.round(Unit::Millisecond).unwrap_or(time)
}
