//! The metrics that are computed at each scrape, so that a removed cluster leaves none behind.

use std::{collections::BTreeMap, fmt, time::Duration};

use cluster_tracker::Cluster;
use clusterhub_core::{
    fleet::{
        Fleet,
        view::{ClusterView, QueueDepth, STATES},
    },
    gauge::Gauge,
    kubernetes::conditions::ConditionStatus,
    management::Management,
};
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder};

use super::queue_labels;

#[derive(Debug)]
pub struct Snapshot {
    clusters: Vec<ClusterView>,
    /// By reconciler.
    queues: BTreeMap<&'static str, QueueTotals>,
    /// None without a management cluster.
    management_up: Option<bool>,
    is_cut_off: bool,
}

#[derive(Debug, Default)]
struct QueueTotals {
    depth: QueueDepth,
    unfinished: Duration,
    longest_running: Duration,
}

impl Snapshot {
    pub fn take(fleet: &Fleet, management: Option<&Management>) -> Self {
        let tracked = fleet.directory.all_tracked();
        let connections = management.map(|management| management.connections.all());
        let mut queues = BTreeMap::<_, QueueTotals>::new();
        for queue in tracked
            .iter()
            .chain(connections.iter().flatten())
            .flat_map(Cluster::queues)
        {
            let totals = queues.entry(queue.reconciler).or_default();
            totals.depth += QueueDepth::from(&queue);
            totals.unfinished += queue.unfinished;
            totals.longest_running = totals.longest_running.max(queue.longest_running);
        }
        let is_up = |connection: &Cluster| connection.health().state.is_available();
        Self {
            clusters: tracked.iter().map(|cluster| fleet.view(cluster)).collect(),
            queues,
            is_cut_off: fleet.directory.excuses.present_fault().is_some(),
            management_up: connections.map(|connections| connections.iter().all(is_up)),
        }
    }

    fn encode_process(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let mut build = Gauge::start(out, "clusterhub_build_info", "The hub's version.")?;
        build.set(&[("version", env!("CARGO_PKG_VERSION"))], 1)?;

        let alive = tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks();
        let mut tasks = Gauge::start(
            out,
            "clusterhub_tasks",
            "Tasks that are alive; steady growth means a leak.",
        )?;
        tasks.set(&[("runtime", "tokio")], alive as f64)?;

        let mut own_fault = Gauge::start(
            out,
            "clusterhub_own_fault",
            "Whether a fault of this replica keeps it from observing clusters.",
        )?;
        let is_local = self.clusters.iter().any(ClusterView::is_hub_fault);
        own_fault.set(&[("host", "workload")], self.is_cut_off || is_local)?;

        let mut up = Gauge::start(
            out,
            "clusterhub_management_up",
            "Whether the management cluster is reachable.",
        )?;
        if let Some(is_up) = self.management_up {
            up.set(&[("host", "management")], is_up)?;
        }
        Ok(())
    }

    fn encode_verdicts(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let mut states = Gauge::start(
            out,
            "clusterhub_cluster_state",
            "1 for the state that the cluster is in.",
        )?;
        for cluster in &self.clusters {
            for state in STATES {
                states.set_for(
                    cluster,
                    &[("state", state.as_str())],
                    state == cluster.state,
                )?;
            }
        }
        let mut reasons = Gauge::start(
            out,
            "clusterhub_cluster_reason",
            "1, with the reason for the cluster's state.",
        )?;
        for cluster in &self.clusters {
            reasons.set_for(cluster, &[("reason", cluster.reason.as_str())], 1)?;
        }
        Ok(())
    }

    fn encode_figures(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let mut figure = |name: &str, help: &str, value: fn(&ClusterView) -> Option<f64>| {
            let mut gauge = Gauge::start(out, name, help)?;
            for cluster in &self.clusters {
                if let Some(value) = value(cluster) {
                    gauge.set_for(cluster, &[], value)?;
                }
            }
            Ok(())
        };
        figure(
            "clusterhub_cluster_state_since_timestamp_seconds",
            "When the cluster entered its state.",
            |cluster| Some(cluster.since.as_second() as f64),
        )?;
        figure(
            "clusterhub_cluster_expected_offline",
            "Whether the cluster is in an offline window or in maintenance.",
            |cluster| Some(cluster.expectation.is_offline.into()),
        )?;
        figure(
            "clusterhub_cluster_probe_duration_seconds",
            "How long the last good probe took.",
            |cluster| Some(cluster.probe.round_trip?.as_secs_f64()),
        )?;
        figure(
            "clusterhub_cluster_credentials_expiry_timestamp_seconds",
            "When the certificate or token expires.",
            |cluster| Some(cluster.credentials_expire_at?.as_second() as f64),
        )?;
        figure(
            "clusterhub_cluster_nodes",
            "Nodes, as last seen.",
            |cluster| Some(cluster.nodes?.total as f64),
        )?;
        figure(
            "clusterhub_cluster_nodes_ready",
            "Ready Nodes, as last seen.",
            |cluster| Some(cluster.nodes?.ready as f64),
        )?;
        figure(
            "clusterhub_cluster_parked_keys",
            "Keys that wait for the cluster.",
            |cluster| Some(cluster.queue.parked as f64),
        )
    }

    fn encode_conditions(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let mut verdicts = Gauge::start(
            out,
            "clusterhub_cluster_condition",
            "Whether a condition of the cluster is true.",
        )?;
        for cluster in &self.clusters {
            for condition in &cluster.conditions {
                if condition.status != ConditionStatus::Unknown {
                    let holds = condition.status == ConditionStatus::True;
                    verdicts.set_for(cluster, &[("condition", &condition.kind)], holds)?;
                }
            }
        }
        let mut objects = Gauge::start(
            out,
            "clusterhub_cluster_objects",
            "The objects behind a condition, by state.",
        )?;
        for cluster in &self.clusters {
            for condition in &cluster.conditions {
                for (state, count) in &condition.counts {
                    objects.set_for(
                        cluster,
                        &[("condition", &condition.kind), ("state", state)],
                        *count as f64,
                    )?;
                }
            }
        }
        Ok(())
    }

    fn encode_queues(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let mut workers = Gauge::start(
            out,
            "controller_runtime_active_workers",
            "Reconciles running.",
        )?;
        for (reconciler, totals) in &self.queues {
            workers.set(&[("controller", reconciler)], totals.depth.running as f64)?;
        }
        let mut figure = |name: &str, help: &str, value: fn(&QueueTotals) -> f64| {
            let mut gauge = Gauge::start(out, name, help)?;
            for (reconciler, totals) in &self.queues {
                gauge.set(&queue_labels(reconciler), value(totals))?;
            }
            Ok(())
        };
        figure("workqueue_depth", "Keys that are ready to run.", |totals| {
            totals.depth.ready as f64
        })?;
        figure(
            "workqueue_parked",
            "Keys that wait for their cluster.",
            |totals| totals.depth.parked as f64,
        )?;
        figure(
            "workqueue_unfinished_work_seconds",
            "How long the running reconciles have run, in sum.",
            |totals| totals.unfinished.as_secs_f64(),
        )?;
        figure(
            "workqueue_longest_running_processor_seconds",
            "How long the oldest running reconcile has run.",
            |totals| totals.longest_running.as_secs_f64(),
        )
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        self.encode_process(&mut out)?;
        self.encode_verdicts(&mut out)?;
        self.encode_figures(&mut out)?;
        self.encode_conditions(&mut out)?;
        self.encode_queues(&mut out)
    }
}
