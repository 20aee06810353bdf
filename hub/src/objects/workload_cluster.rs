//! A WorkloadCluster, as the hub caches it.

use cluster_tracker::{ClusterId, ObjectKey, Projection, Settings};
use clusterhub_api::{WorkloadClusterSpec, WorkloadClusterStatus, rest};
use serde::Deserialize;

use crate::{config::durations::duration, fleet::condition, objects::Meta};

/// Annotation on a discovered WorkloadCluster: `HUB/ORIGIN/NAME` of what it was made from.
pub const DISCOVERED_FROM: &str = "clusterhub.dev/discovered-from";
/// The conditions that say what `state` says.
pub const KSTATUS: [&str; 3] = ["Ready", "Reconciling", "Stalled"];

#[derive(PartialEq, Deserialize)]
pub struct Registered {
    pub metadata: Meta,
    pub spec: WorkloadClusterSpec,
    #[serde(default)]
    pub status: WorkloadClusterStatus,
}

impl Projection for Registered {
    fn indexes(&self) -> Vec<(&'static str, String)> {
        let namespace = &self.metadata.namespace;
        let mut indexes = vec![
            ("namespace", namespace.clone()),
            (
                "secret",
                format!("{namespace}/{}", self.spec.secret_ref.name),
            ),
        ];
        indexes.extend(
            self.metadata
                .annotation(DISCOVERED_FROM)
                .map(|from| ("origin", format!("{namespace}/{from}"))),
        );
        indexes
    }
}

pub fn id_of(key: &ObjectKey) -> ClusterId {
    ClusterId::new(key.namespace(), key.name())
}

pub fn key_of(id: &ClusterId) -> ObjectKey {
    ObjectKey::new(id.namespace(), id.name())
}

impl Registered {
    /// The hub's settings, with this cluster's own on top. Probes, pings and redials come no faster than once a
    /// second unless the hub's flags say so, since whoever writes a WorkloadCluster does not pay for them.
    pub fn settings(&self, defaults: &Settings) -> Settings {
        let limits = self.spec.limits.clone().unwrap_or_default();
        let health = self.spec.health.clone().unwrap_or_default();
        let mut settings = defaults.clone();
        for (given, setting, is_pace) in [
            (limits.connect_timeout, &mut settings.connect_timeout, false),
            (limits.request_timeout, &mut settings.request_timeout, false),
            (health.probe_timeout, &mut settings.probe_timeout, false),
            (
                health.keepalive_timeout,
                &mut settings.keepalive_timeout,
                false,
            ),
            (health.probe_interval, &mut settings.probe_interval, true),
            (
                health.keepalive_interval,
                &mut settings.keepalive_interval,
                true,
            ),
            (health.backoff_max, &mut settings.backoff_max, true),
        ] {
            let floor = std::time::Duration::from_secs(is_pace.into()).min(*setting);
            *setting = given
                .and_then(|text| duration(&text).ok())
                .map_or(*setting, |given| given.max(floor));
        }
        settings.qps = limits.qps.unwrap_or(settings.qps);
        settings.burst = limits.burst.unwrap_or(settings.burst);
        settings.concurrency = limits.concurrency.unwrap_or(settings.concurrency);
        settings.failure_threshold = health
            .failure_threshold
            .unwrap_or(settings.failure_threshold);
        settings
    }

    pub fn is_available(&self) -> bool {
        matches!(self.status.state.as_deref(), Some("Healthy" | "Degraded"))
    }

    /// What the status says. Unless a live replica keeps that current, it is marked stale.
    pub fn view(&self, current: bool) -> rest::Cluster {
        let status = self.status.clone();
        let others = status
            .conditions
            .iter()
            .filter(|stored| !KSTATUS.contains(&stored.type_.as_str()));
        let conditions = others.map(|stored| {
            let holds = (stored.status != "Unknown").then(|| stored.status == "True");
            condition(&stored.type_, holds, &stored.reason, &stored.message)
        });
        build!(rest::Cluster {
            namespace: self.metadata.namespace.clone(),
            name: self.metadata.name.clone(),
            labels: self.metadata.labels.clone(),
            conditions: conditions.collect(),
            state: status.state.unwrap_or_else(|| "Connecting".into()),
            reason: status.reason.unwrap_or_else(|| "Pending".into()),
            message: status
                .message
                .unwrap_or_else(|| "waiting for the hub to take it up".into()),
            since: status
                .since
                .map_or_else(jiff::Timestamp::now, |since| since.0),
            server: status.server,
            kubernetes_version: status.kubernetes_version,
            nodes: status.nodes,
            machines: status.machines,
            manifest_sets: status.manifest_sets,
            stale: !(current && self.is_available()),
            replica: status.replica,
        })
    }
}
