//! Prometheus metrics. Those of a cluster are computed at each scrape, so they go when it does.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use cluster_tracker::{Observer, Outcome, QueueStats, ReconcileReport, RequestReport, Tracker};
use clusterhub_api::rest;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, text},
    metrics::{MetricType, counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use crate::fleet::{Fleet, STATES, add_queues, rounded};

const SAMPLE_EVERY: Duration = Duration::from_secs(3);
const SAMPLES_KEPT: usize = 300;
const LATENCY_BUCKETS: [f64; 12] = [
    0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0,
];
/// controller-runtime's powers of ten from a microsecond, with steps between them where an alert would look.
const QUEUE_BUCKETS: [f64; 14] = [
    1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0,
];

type Labels<const N: usize> = [(&'static str, &'static str); N];
type Histograms<const N: usize> = Family<Labels<N>, Histogram>;

pub struct Metrics {
    requests: Family<[(&'static str, String); 3], Counter>,
    request_time: Histograms<2>,
    limiter_time: Histograms<2>,
    adds: Family<Labels<2>, Counter>,
    retries: Family<Labels<2>, Counter>,
    queue_time: Histograms<2>,
    work_time: Histograms<2>,
    reconciles: Family<Labels<2>, Counter>,
    errors: Family<Labels<1>, Counter>,
    panics: Family<Labels<1>, Counter>,
    timeouts: Family<Labels<1>, Counter>,
    longest_wait_micros: AtomicU64,
    history: Mutex<VecDeque<rest::Sample>>,
}

impl Metrics {
    pub fn new() -> Arc<Self> {
        let latency = || Histograms::new_with_constructor(|| Histogram::new(LATENCY_BUCKETS));
        let queueing = || Histograms::new_with_constructor(|| Histogram::new(QUEUE_BUCKETS));
        Arc::new(Self {
            requests: Family::default(),
            request_time: latency(),
            limiter_time: latency(),
            adds: Family::default(),
            retries: Family::default(),
            queue_time: queueing(),
            work_time: queueing(),
            reconciles: Family::default(),
            errors: Family::default(),
            panics: Family::default(),
            timeouts: Family::default(),
            longest_wait_micros: AtomicU64::new(0),
            history: Mutex::default(),
        })
    }

    pub fn observer(self: &Arc<Self>, host: Host) -> Arc<dyn Observer> {
        Arc::new(Recorder(self.clone(), host))
    }

    /// The text of `/metrics`.
    pub fn encode(
        &self,
        fleet: &Fleet,
        management: Option<&Tracker>,
    ) -> Result<String, fmt::Error> {
        let mut registry = Registry::default();
        macro_rules! register {
            ($($field:ident $name:literal $help:literal)*) => {
                $(registry.register($name, $help, self.$field.clone());)*
            };
        }
        register! {
            requests "rest_client_requests" "Requests to API servers"
            request_time "rest_client_request_duration_seconds" "Time until the response headers"
            limiter_time "rest_client_rate_limiter_duration_seconds" "Time spent waiting for the rate limit"
            adds "workqueue_adds" "Keys added"
            retries "workqueue_retries" "Keys retried after a failure"
            queue_time "workqueue_queue_duration_seconds" "Time that a ready key waited; parked time does not count"
            work_time "workqueue_work_duration_seconds" "Time that a reconcile took"
            reconciles "controller_runtime_reconcile" "Reconciles by result"
            errors "controller_runtime_reconcile_errors" "Reconciles that failed"
            panics "controller_runtime_reconcile_panics" "Reconciles that panicked"
            timeouts "controller_runtime_reconcile_timeouts" "Reconciles that passed their deadline"
        }
        let (clusters, own) = (
            fleet.tracker.clusters(),
            management.map(Tracker::clusters).unwrap_or_default(),
        );
        registry.register_collector(Box::new(Snapshot {
            views: clusters.iter().map(|cluster| fleet.view(cluster)).collect(),
            queues: clusters
                .iter()
                .chain(&own)
                .flat_map(|cluster| cluster.queues())
                .collect(),
            management_up: management
                .map(|_| own.iter().all(|link| link.health().state.is_available())),
        }));
        let mut encoded = String::new();
        text::encode(&mut encoded, &registry)?;
        Ok(encoded)
    }

    /// Samples the queues, for the dashboard's charts.
    pub async fn keep_history(self: Arc<Self>, tracker: Tracker) {
        loop {
            let mut sample = build!(rest::Sample {
                at: rounded(Timestamp::now()),
                max_wait_millis: self.longest_wait_micros.swap(0, Relaxed) as f64 / 1e3,
            });
            tracker
                .clusters()
                .iter()
                .for_each(|cluster| add_queues(&mut sample.queue, cluster));
            {
                let mut history = self.history.lock();
                history.truncate(SAMPLES_KEPT - 1);
                history.push_front(sample);
            }
            tokio::time::sleep(SAMPLE_EVERY).await;
        }
    }

    pub fn history(&self) -> rest::History {
        build!(rest::History {
            items: self.history.lock().iter().rev().cloned().collect()
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Host {
    Workload,
    Management,
}

struct Recorder(Arc<Metrics>, Host);

fn queue_labels(reconciler: &'static str) -> Labels<2> {
    [("name", reconciler), ("controller", reconciler)]
}

impl Observer for Recorder {
    fn request(&self, report: &RequestReport) {
        let host = if self.1 == Host::Workload {
            "workload"
        } else {
            "management"
        };
        let verb = ["GET", "POST", "PUT", "PATCH", "DELETE"]
            .into_iter()
            .find(|verb| report.method == *verb);
        let verb = verb.unwrap_or("OTHER");
        let code = report
            .code
            .map_or_else(|| "<error>".into(), |code| code.to_string());
        self.0
            .requests
            .get_or_create(&[
                ("code", code),
                ("method", verb.into()),
                ("host", host.into()),
            ])
            .inc();
        let labels = [("verb", verb), ("host", host)];
        self.0
            .request_time
            .get_or_create(&labels)
            .observe(report.duration.as_secs_f64());
        self.0
            .limiter_time
            .get_or_create(&labels)
            .observe(report.throttled.as_secs_f64());
    }

    fn enqueued(&self, reconciler: &'static str) {
        self.0.adds.get_or_create(&queue_labels(reconciler)).inc();
    }

    fn reconciled(&self, report: &ReconcileReport) {
        let metrics = &self.0;
        let queue = queue_labels(report.reconciler);
        let controller = ("controller", report.reconciler);
        metrics
            .queue_time
            .get_or_create(&queue)
            .observe(report.waited.as_secs_f64());
        metrics
            .work_time
            .get_or_create(&queue)
            .observe(report.duration.as_secs_f64());
        if self.1 == Host::Workload {
            metrics
                .longest_wait_micros
                .fetch_max(report.waited.as_micros() as u64, Relaxed);
        }
        let result = match report.outcome {
            Outcome::Done => "success",
            Outcome::Requeued => "requeue_after",
            Outcome::Parked => "requeue",
            _ => "error",
        };
        metrics
            .reconciles
            .get_or_create(&[controller, ("result", result)])
            .inc();
        metrics
            .retries
            .get_or_create(&queue)
            .inc_by((result == "error").into());
        metrics
            .errors
            .get_or_create(&[controller])
            .inc_by((result == "error").into());
        metrics
            .panics
            .get_or_create(&[controller])
            .inc_by((report.outcome == Outcome::Panicked).into());
        metrics
            .timeouts
            .get_or_create(&[controller])
            .inc_by((report.outcome == Outcome::TimedOut).into());
    }
}

#[derive(Debug)]
struct Snapshot {
    views: Vec<rest::Cluster>,
    queues: Vec<QueueStats>,
    management_up: Option<bool>,
}

type Series<'a> = (Vec<(&'static str, &'a str)>, f64);

fn gauge<'a>(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    all: impl Iterator<Item = Series<'a>>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
    all.into_iter()
        .try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
}

impl Snapshot {
    fn per_cluster<'a, I: IntoIterator<Item = Series<'a>>>(
        &'a self,
        series: impl Fn(&'a rest::Cluster) -> I,
    ) -> impl Iterator<Item = Series<'a>> {
        self.views.iter().flat_map(move |view| {
            let own = [
                ("cluster_namespace", view.namespace.as_str()),
                ("cluster_name", view.name.as_str()),
            ];
            series(view)
                .into_iter()
                .map(move |(labels, value)| ([&own[..], &labels].concat(), value))
        })
    }

    fn value<'a>(
        &'a self,
        value: fn(&rest::Cluster) -> Option<f64>,
    ) -> impl Iterator<Item = Series<'a>> {
        self.per_cluster(move |view| value(view).map(|value| (Vec::new(), value)))
    }

    fn per_queue(
        &self,
        fold: fn(f64, &QueueStats) -> f64,
    ) -> impl Iterator<Item = Series<'static>> {
        let mut totals = BTreeMap::new();
        for queue in &self.queues {
            let total = totals.entry(queue.reconciler).or_default();
            *total = fold(*total, queue);
        }
        totals
            .into_iter()
            .map(|(reconciler, total)| (queue_labels(reconciler).into(), total))
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let states = STATES.map(|state| state.to_string());
        let tasks = tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks();
        let one = |holds: bool| f64::from(u8::from(holds));
        macro_rules! gauges {
            ($($name:literal $help:literal: $series:expr,)*) => { $(gauge(&mut out, $name, $help, $series)?;)* };
        }
        gauges! {
            "clusterhub_build_info" "The hub's version.":
                [(vec![("version", env!("CARGO_PKG_VERSION"))], 1.0)].into_iter(),
            "clusterhub_tasks" "Tasks that are alive; steady growth means a leak.":
                [(vec![("runtime", "tokio")], tasks as f64)].into_iter(),
            "clusterhub_management_up" "Whether the management cluster is reachable.":
                self.management_up.into_iter().map(|up| (vec![("host", "management")], one(up))),
            "clusterhub_cluster_state" "1 for the state that the cluster is in.": self.per_cluster(|view| {
                states.iter().map(move |state| (vec![("state", state.as_str())], one(*state == view.state)))
            }),
            "clusterhub_cluster_reason" "1, with the reason for the cluster's state.":
                self.per_cluster(|view| [(vec![("reason", view.reason.as_str())], 1.0)]),
            "clusterhub_cluster_state_since_timestamp_seconds" "When the cluster entered its state.":
                self.value(|view| Some(view.since.as_second() as f64)),
            "clusterhub_cluster_probe_duration_seconds" "How long the last good probe took.":
                self.value(|view| Some(view.probe.round_trip_millis? / 1e3)),
            "clusterhub_cluster_credentials_expiry_timestamp_seconds" "When the certificate or token expires.":
                self.value(|view| Some(view.credentials_expire_at?.as_second() as f64)),
            "clusterhub_cluster_nodes" "Nodes, as last seen.": self.value(|view| Some(view.nodes?.total as f64)),
            "clusterhub_cluster_nodes_ready" "Ready Nodes, as last seen.":
                self.value(|view| Some(view.nodes?.ready as f64)),
            "clusterhub_cluster_parked_keys" "Keys that wait for the cluster.":
                self.value(|view| Some(view.queue.parked as f64)),
            "clusterhub_cluster_condition" "Whether a condition of the cluster is true.": self.per_cluster(|view| {
                let known = view.conditions.iter().filter(|condition| condition.status != "Unknown");
                known.map(|condition| (vec![("condition", condition.r#type.as_str())], one(condition.status == "True")))
            }),
            "clusterhub_cluster_objects" "The objects behind a condition, by state.": self.per_cluster(|view| {
                view.conditions.iter().flat_map(|condition| {
                    condition.counts.iter().map(|(state, count)| {
                        (vec![("condition", condition.r#type.as_str()), ("state", state.as_str())], *count as f64)
                    })
                })
            }),
            "workqueue_depth" "Keys that are ready to run.": self.per_queue(|sum, queue| sum + queue.ready as f64),
            "workqueue_parked" "Keys that wait for their cluster.":
                self.per_queue(|sum, queue| sum + queue.parked as f64),
            "controller_runtime_active_workers" "Reconciles running.":
                self.per_queue(|sum, queue| sum + queue.running as f64).map(|(labels, sum)| (labels[1..].into(), sum)),
            "workqueue_unfinished_work_seconds" "How long the running reconciles have run, in sum.":
                self.per_queue(|sum, queue| sum + queue.unfinished.as_secs_f64()),
            "workqueue_longest_running_processor_seconds" "How long the oldest running reconcile has run.":
                self.per_queue(|max, queue| max.max(queue.longest_running.as_secs_f64())),
        }
        Ok(())
    }
}
