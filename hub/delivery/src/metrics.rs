//! The metrics of ManifestSets. They come from the sets' statuses, so every replica has the same.

use std::fmt;

use cluster_tracker::{Cached, ObjectKey};
use clusterhub_api::DeliveryCounts;
use clusterhub_core::gauge::Gauge;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder};

use crate::manifest_set::ManifestSet;

#[derive(Debug)]
pub struct SetMetrics(Vec<OneSet>);

#[derive(Debug)]
struct OneSet {
    key: ObjectKey,
    halted: bool,
    awaits_confirmation: bool,
    clusters: DeliveryCounts,
}

impl SetMetrics {
    pub fn of(sets: &[Cached<ManifestSet>]) -> Self {
        let one = |set: &Cached<ManifestSet>| OneSet {
            key: set.key().clone(),
            halted: set.halted_revision().is_some(),
            awaits_confirmation: set.status.held.is_some(),
            clusters: set.status.clusters.unwrap_or_default(),
        };
        Self(sets.iter().map(one).collect())
    }
}

impl OneSet {
    fn labels(&self) -> [(&str, &str); 2] {
        [
            ("set_namespace", self.key.namespace()),
            ("set_name", self.key.name()),
        ]
    }
}

impl Collector for SetMetrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let help = "1 while a failure halts the ManifestSet's rollout.";
        let mut halted = Gauge::start(&mut out, "clusterhub_manifest_set_halted", help)?;
        for set in &self.0 {
            halted.set(&set.labels(), set.halted)?;
        }

        let help = "1 while a change to the ManifestSet waits for `clusterhub rollout confirm`.";
        let name = "clusterhub_manifest_set_confirmation_required";
        let mut unconfirmed = Gauge::start(&mut out, name, help)?;
        for set in &self.0 {
            unconfirmed.set(&set.labels(), set.awaits_confirmation)?;
        }

        let help = "The ManifestSet's clusters, as its status counts them.";
        let mut clusters = Gauge::start(&mut out, "clusterhub_manifest_set_clusters", help)?;
        for set in &self.0 {
            let [namespace, name] = set.labels();
            for (state, count) in [
                ("selected", set.clusters.selected),
                ("applied", set.clusters.applied),
                ("healthy", set.clusters.healthy),
                ("unhealthy", set.clusters.unhealthy),
                ("waiting", set.clusters.waiting),
                ("offline", set.clusters.offline),
                ("failed", set.clusters.failed),
            ] {
                clusters.set(&[namespace, name, ("state", state)], count as f64)?;
            }
        }
        Ok(())
    }
}
