//! The proxy's metrics, read at each scrape so that those of a cluster go when it does.

use std::fmt;

use cluster_tracker::ClusterId;
use clusterhub_api::rest::Callers;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType::{self, Counter, Gauge},
};
use strum::IntoEnumIterator;

use super::{Proxy, usage::CallResult};

type Labels = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
pub struct ProxyMetrics(Vec<Metric>);

#[derive(Debug)]
struct Metric {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    series: Vec<(Labels, u64)>,
}

impl ProxyMetrics {
    pub fn of(proxy: &Proxy) -> Self {
        let mut metrics = Self::default();
        metrics.add_totals(proxy);
        metrics.add_clusters(proxy);
        metrics
    }

    fn add(
        &mut self,
        kind: MetricType,
        name: &'static str,
        help: &'static str,
        series: Vec<(Labels, u64)>,
    ) {
        self.0.push(Metric {
            name,
            help,
            kind,
            series,
        });
    }

    fn add_totals(&mut self, proxy: &Proxy) {
        let totals = &proxy.totals;
        let only = |value: u64| vec![(Labels::new(), value)];
        let requests = CallResult::iter().map(|outcome| {
            (
                vec![("outcome", outcome.to_string())],
                totals.requests(outcome).get(),
            )
        });
        self.add(
            Counter,
            "clusterhub_proxy_requests",
            "Requests, by what became of them.",
            requests.collect(),
        );
        self.add(
            Counter,
            "clusterhub_proxy_released",
            "Streams and dials that were cut because their cluster was lost.",
            only(totals.usage.released.get()),
        );
        let bytes = vec![
            (
                vec![("to", "cluster".into())],
                totals.bytes_to_clusters.get(),
            ),
            (vec![("to", "caller".into())], totals.bytes_to_callers.get()),
        ];
        self.add(
            Counter,
            "clusterhub_proxy_relayed_bytes",
            "Bytes relayed.",
            bytes,
        );
        self.add(
            Gauge,
            "clusterhub_proxy_streams",
            "Streams that are open or being dialled.",
            only(totals.usage.streams.get() as u64),
        );
        self.add(
            Gauge,
            "clusterhub_proxy_stream_limit",
            "The most streams that this replica holds.",
            only(totals.stream_limit(proxy.fleet.directory.count()) as u64),
        );
        self.add(
            Gauge,
            "clusterhub_proxy_buffered_bytes",
            "Bytes that wait for a slow reader.",
            only(totals.usage.buffered_bytes.get() as u64),
        );
    }

    /// Only the clusters that have had a caller here.
    fn add_clusters(&mut self, proxy: &Proxy) {
        let mut ids = proxy.fleet.directory.ids();
        ids.retain(|id| proxy.destinations.of_cluster(id).is_some());
        let clusters: Vec<(Labels, Callers)> = ids
            .iter()
            .map(|id| (labels_of(id), proxy.callers(id)))
            .collect();
        let each = |value: fn(&Callers) -> u64| {
            clusters
                .iter()
                .map(|(labels, callers)| (labels.clone(), value(callers)))
                .collect()
        };
        self.add(
            Gauge,
            "clusterhub_proxy_cluster_streams",
            "The cluster's streams.",
            each(|callers| callers.streams),
        );
        self.add(
            Gauge,
            "clusterhub_proxy_cluster_refusing",
            "Whether the cluster's callers are refused.",
            each(|callers| callers.refusing.into()),
        );
        self.add(
            Counter,
            "clusterhub_proxy_cluster_released",
            "Streams and dials that were cut because the cluster was lost.",
            each(|callers| callers.released),
        );
        self.add(
            Counter,
            "clusterhub_proxy_cluster_refused",
            "Requests that were refused because the cluster was unreachable.",
            each(|callers| callers.refused),
        );
    }
}

fn labels_of(id: &ClusterId) -> Labels {
    vec![
        ("cluster_namespace", id.namespace().into()),
        ("cluster_name", id.name().into()),
    ]
}

impl Collector for ProxyMetrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        for metric in &self.0 {
            let mut family = out.encode_descriptor(metric.name, metric.help, None, metric.kind)?;
            for (labels, value) in &metric.series {
                let mut series = family.encode_family(labels)?;
                match metric.kind {
                    Counter => series.encode_counter::<NoLabelSet, u64, u64>(value, None)?,
                    _ => series.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}
