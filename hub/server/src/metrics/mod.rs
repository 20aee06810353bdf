//! Prometheus metrics, and the recent history of the queues.

pub mod history;
mod recorder;
mod snapshot;

use std::fmt;

use clusterhub_core::{fleet::Fleet, management::Management};
use prometheus_client::{collector::Collector, encoding::text, registry::Registry};
pub use recorder::{Host, Metrics, Recorder};
use snapshot::Snapshot;

type Label = (&'static str, &'static str);

/// A queue has both names, because controller-runtime's dashboards use both.
fn queue_labels(reconciler: &'static str) -> [Label; 2] {
    [("name", reconciler), ("controller", reconciler)]
}

/// The text of `/metrics`. `others` are the metrics of the parts that only some hubs have.
pub fn encode(
    metrics: &Metrics,
    fleet: &Fleet,
    management: Option<&Management>,
    others: Vec<Box<dyn Collector>>,
) -> Result<String, fmt::Error> {
    let mut registry = Registry::default();
    metrics.register(&mut registry);
    registry.register_collector(Box::new(Snapshot::take(fleet, management)));
    for collector in others {
        registry.register_collector(collector);
    }
    let mut encoded = String::new();
    text::encode(&mut encoded, &registry)?;
    Ok(encoded)
}
