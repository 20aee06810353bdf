//! The metrics that count requests and reconciles as they happen. Their names are client-go's and
//! controller-runtime's.

use std::sync::Arc;

use cluster_tracker::{Observer, Outcome, ReconcileReport, RequestReport};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use super::{Label, history::QueueHistory, queue_labels};

const LATENCY_BUCKETS: [f64; 12] = [
    0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0,
];
/// controller-runtime's powers of ten from a microsecond, with steps between them where an alert
/// would look.
const QUEUE_BUCKETS: [f64; 14] = [
    1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0,
];
const VERBS: [&str; 5] = ["GET", "POST", "PUT", "PATCH", "DELETE"];

type Counters<const LABELS: usize> = Family<[Label; LABELS], Counter>;
type Histograms = Family<[Label; 2], Histogram>;

pub struct Metrics {
    pub history: Arc<QueueHistory>,
    requests: Family<[(&'static str, String); 3], Counter>,
    request_time: Histograms,
    limiter_time: Histograms,
    adds: Counters<2>,
    retries: Counters<2>,
    queue_time: Histograms,
    work_time: Histograms,
    reconciles: Counters<2>,
    errors: Counters<1>,
    panics: Counters<1>,
    timeouts: Counters<1>,
}

impl Metrics {
    pub fn new() -> Arc<Self> {
        let latency = || Histograms::new_with_constructor(|| Histogram::new(LATENCY_BUCKETS));
        let queueing = || Histograms::new_with_constructor(|| Histogram::new(QUEUE_BUCKETS));
        Arc::new(Self {
            history: Arc::default(),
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
        })
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register(
            "rest_client_requests",
            "Requests to API servers",
            self.requests.clone(),
        );
        registry.register(
            "rest_client_request_duration_seconds",
            "Time until the response headers",
            self.request_time.clone(),
        );
        registry.register(
            "rest_client_rate_limiter_duration_seconds",
            "Time spent waiting for the rate limit",
            self.limiter_time.clone(),
        );
        registry.register("workqueue_adds", "Keys added", self.adds.clone());
        registry.register(
            "workqueue_retries",
            "Keys retried after a failure",
            self.retries.clone(),
        );
        registry.register(
            "workqueue_queue_duration_seconds",
            "Time that a ready key waited; parked time does not count",
            self.queue_time.clone(),
        );
        registry.register(
            "workqueue_work_duration_seconds",
            "Time that a reconcile took",
            self.work_time.clone(),
        );
        registry.register(
            "controller_runtime_reconcile",
            "Reconciles by result",
            self.reconciles.clone(),
        );
        registry.register(
            "controller_runtime_reconcile_errors",
            "Reconciles that failed",
            self.errors.clone(),
        );
        registry.register(
            "controller_runtime_reconcile_panics",
            "Reconciles that panicked",
            self.panics.clone(),
        );
        registry.register(
            "controller_runtime_reconcile_timeouts",
            "Reconciles that passed their deadline",
            self.timeouts.clone(),
        );
    }
}

/// Which clusters a tracker has.
#[derive(Clone, Copy, PartialEq)]
pub enum Host {
    Workload,
    Management,
}

/// Counts the work of one tracker.
pub struct Recorder {
    pub metrics: Arc<Metrics>,
    pub host: Host,
}

impl Observer for Recorder {
    fn request(&self, report: &RequestReport) {
        let metrics = &self.metrics;
        let host = match self.host {
            Host::Workload => "workload",
            Host::Management => "management",
        };
        let verb = VERBS
            .into_iter()
            .find(|verb| report.method == *verb)
            .unwrap_or("OTHER");
        let code = report
            .code
            .map_or_else(|| "<error>".into(), |code| code.to_string());
        let with_code = [
            ("code", code),
            ("method", verb.into()),
            ("host", host.into()),
        ];
        metrics.requests.get_or_create(&with_code).inc();
        let labels = [("verb", verb), ("host", host)];
        metrics
            .request_time
            .get_or_create(&labels)
            .observe(report.duration.as_secs_f64());
        metrics
            .limiter_time
            .get_or_create(&labels)
            .observe(report.throttled.as_secs_f64());
    }

    fn enqueued(&self, reconciler: &'static str) {
        self.metrics
            .adds
            .get_or_create(&queue_labels(reconciler))
            .inc();
    }

    fn reconciled(&self, report: &ReconcileReport) {
        let metrics = &self.metrics;
        let queue = queue_labels(report.reconciler);
        metrics
            .queue_time
            .get_or_create(&queue)
            .observe(report.waited.as_secs_f64());
        metrics
            .work_time
            .get_or_create(&queue)
            .observe(report.duration.as_secs_f64());
        if self.host == Host::Workload {
            metrics.history.note_wait(report.waited);
        }

        let (result, failed) = match report.outcome {
            Outcome::Done => ("success", false),
            Outcome::Requeued => ("requeue_after", false),
            Outcome::Parked => ("requeue", false),
            _ => ("error", true),
        };
        let controller = ("controller", report.reconciler);
        metrics
            .reconciles
            .get_or_create(&[controller, ("result", result)])
            .inc();
        count_if(&metrics.retries, queue, failed);
        count_if(&metrics.errors, [controller], failed);
        count_if(
            &metrics.panics,
            [controller],
            report.outcome == Outcome::Panicked,
        );
        count_if(
            &metrics.timeouts,
            [controller],
            report.outcome == Outcome::TimedOut,
        );
    }
}

/// Creates the series either way, because Prometheus sees no increase in one that starts at 1.
fn count_if<const LABELS: usize>(
    family: &Counters<LABELS>,
    labels: [Label; LABELS],
    happened: bool,
) {
    let counter = family.get_or_create(&labels);
    if happened {
        counter.inc();
    }
}
