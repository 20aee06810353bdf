//! 10,000 clusters with a management cluster: their first start, an outage of nine in ten, and its end.

use std::path::Path;

use serde_json::json;
use testbed::{ApiServer, Kubeconfig, fixtures::*};

use crate::{
    baseline::{self, Noise},
    fleet::{self, idle_percent, mebibytes, reach},
    fronted_fleet::FrontedFleet,
    managed::{Management, is_complete},
    report::{Report, now, pause, percentile},
};

const FLEET: usize = 10_000;
/// Longer than the hub leaves between two writes of one status.
const SECONDS_BETWEEN_CHANGES: f64 = 1.2;

struct Bed {
    management: Management,
    /// Plays the cluster whose changes are timed, and the new ones.
    watched: ApiServer,
}

struct Figures {
    first_start_seconds: f64,
    idle_core_percent: f64,
    kibibytes_each: f64,
    writes_for_an_outage: f64,
    calm: Delays,
    falling: Delays,
    rising: Delays,
}

/// Milliseconds until the status shows it.
#[derive(Default)]
struct Delays {
    node_changes: Vec<f64>,
    new_clusters: Vec<f64>,
}

pub async fn run(binary: &Path, report: &mut Report) {
    let ours = measure(binary).await;
    report.one(
        "the first start, until every status is written",
        ours.first_start_seconds,
        "s",
        None,
    );
    report.one("CPU, idle", ours.idle_core_percent, "% of a core", None);
    let writes = ours.writes_for_an_outage;
    report.one(
        "status writes for each outage",
        writes,
        "",
        Some(("one", writes < 1.1)),
    );

    let node_changes = |percent| ours.by_phase(|delays| &delays.node_changes, percent);
    let new_clusters = |percent| ours.by_phase(|delays| &delays.new_clusters, percent);
    let target = "1.5 x no fault + 250 ms";
    report.compare(
        "a healthy cluster's change reaches its status, median",
        &node_changes(50),
        "ms",
        None,
    );
    let worst @ [(_, falling), (_, rising), (_, calm)] = node_changes(100);
    let is_met = falling.max(rising) <= 1.5 * calm + 250.0;
    report.compare("the same, worst", &worst, "ms", Some((target, is_met)));
    report.compare(
        "a new cluster reaches its status, median",
        &new_clusters(50),
        "ms",
        None,
    );
    let worst @ [(_, falling), _, (_, calm)] = new_clusters(100);
    let target = format!("while they go dark, {target}");
    report.compare(
        "the same, worst",
        &worst,
        "ms",
        Some((&target, falling <= 1.5 * calm + 250.0)),
    );

    let both = [ours, measure(baseline::binary()).await];
    report.guard(
        "a new cluster while 9,000 return, worst",
        both.each_ref()
            .map(|hub| percentile(hub.rising.new_clusters.clone(), 100)),
        "ms",
        Noise::OF_A_WORST_CASE,
    );
    report.guard(
        "memory for an idle cluster: the whole process ÷ 10,000",
        both.each_ref().map(|hub| hub.kibibytes_each),
        "KiB",
        Noise::OF_MEMORY,
    );
}

async fn measure(binary: &Path) -> Figures {
    let (management, watched) = tokio::join!(Management::new(binary), fleet::server(1));
    let bed = Bed {
        management,
        watched,
    };
    let management = &bed.management;
    let fleet = FrontedFleet::new(FLEET).await;
    management
        .register(0..FLEET - 1, |number| fleet.url(number))
        .await;
    let kubeconfig = Kubeconfig::of(&bed.watched.url(), "bench");
    register(&management.api, "watched", &kubeconfig, json!({})).await;

    let hub = management.replica(binary, "first", &[]).await;
    reach(FLEET, async || management.count(is_complete)).await;
    let first_start_seconds = hub.process.started.elapsed().as_secs_f64();
    management.until_quiet().await;
    pause(15.0).await;
    let idle_core_percent = idle_percent(&hub.process, 20.0).await;
    let kibibytes_each = mebibytes(&hub.process, "VmRSS") * 1024.0 / FLEET as f64;

    let dark = || management.count(|status| status["state"] == "Unreachable");
    let started = now();
    let calm = bed.time_changes("calm", || now() - started > 45.0).await;
    let writes_before = management.status_writes();
    fleet.set_dark(true);
    let falling = bed
        .time_changes("falling", || dark() >= fleet.nine_tenths())
        .await;
    let own_writes = falling.node_changes.len() + falling.new_clusters.len();
    let writes = management.status_writes() - writes_before - own_writes;
    fleet.set_dark(false);
    Figures {
        first_start_seconds,
        idle_core_percent,
        kibibytes_each,
        writes_for_an_outage: writes as f64 / fleet.nine_tenths() as f64,
        calm,
        falling,
        rising: bed.time_changes("rising", || dark() == 0).await,
    }
}

impl Figures {
    fn by_phase(
        &self,
        series: fn(&Delays) -> &Vec<f64>,
        percent: usize,
    ) -> [(&'static str, f64); 3] {
        [
            ("9,000 go dark", &self.falling),
            ("they return", &self.rising),
            ("no fault", &self.calm),
        ]
        .map(|(phase, delays)| (phase, percentile(series(delays).clone(), percent)))
    }
}

impl Bed {
    /// Flips the readiness of a node and adds a cluster, again and again until the phase is over.
    async fn time_changes(&self, phase: &str, is_over: impl Fn() -> bool) -> Delays {
        let api = &self.management.api;
        let workload = self.watched.api();
        let kubeconfig = Kubeconfig::of(&self.watched.url(), "bench");
        let mut delays = Delays::default();
        let phase_started = now();
        while !is_over() {
            assert!(now() - phase_started < 600.0, "{phase} does not end");
            for ready in [0, 1] {
                let started = now();
                heartbeat(&workload, 0, ready == 1).await;
                let shown = json!({"status": {"nodes": {"ready": ready}}});
                api.shows(&format!("{CLUSTERS}/watched"), shown).await;
                delays.node_changes.push((now() - started) * 1e3);
                pause(SECONDS_BETWEEN_CHANGES).await;
            }
            let name = format!("{phase}-{}", delays.new_clusters.len());
            let path = format!("{CLUSTERS}/{name}");
            let started = now();
            register(api, &name, &kubeconfig, json!({})).await;
            let shown = json!({"status": {"state": "Healthy", "nodes": {"total": 1}}});
            api.shows(&path, shown).await;
            delays.new_clusters.push((now() - started) * 1e3);
            api.delete(&path).await;
        }
        delays
    }
}
