//! A gauge that is computed at each scrape.

use std::fmt;

use prometheus_client::{
    encoding::{DescriptorEncoder, MetricEncoder},
    metrics::MetricType,
};

use crate::fleet::view::ClusterView;

/// One gauge whose series are being written.
pub struct Gauge<'a>(MetricEncoder<'a>);

impl<'a> Gauge<'a> {
    pub fn start(
        out: &'a mut DescriptorEncoder,
        name: &'a str,
        help: &str,
    ) -> Result<Self, fmt::Error> {
        out.encode_descriptor(name, help, None, MetricType::Gauge)
            .map(Self)
    }

    pub fn set(&mut self, labels: &[(&str, &str)], value: impl Into<f64>) -> fmt::Result {
        self.0.encode_family(&labels)?.encode_gauge(&value.into())
    }

    pub fn set_for(
        &mut self,
        cluster: &ClusterView,
        labels: &[(&str, &str)],
        value: impl Into<f64>,
    ) -> fmt::Result {
        let own = [
            ("cluster_namespace", cluster.id.namespace()),
            ("cluster_name", cluster.id.name()),
        ];
        self.set(&[&own, labels].concat(), value)
    }
}
