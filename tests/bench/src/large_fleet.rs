//! 10,000 clusters with a management cluster: their first start, an outage of nine in ten, its end,
//! and a restart of the hub.

use std::path::Path;

use serde_json::{Value, json};
use testbed::{ApiServer, Fault, Hub, Kubeconfig, Proxy, fixtures::*, front::Front};

use crate::{
    caching_front,
    fleet::{self, cpu_seconds, idle_percent, mebibytes, reach, synced},
    managed::{Management, is_complete},
    outside::Outside,
    report::{Report, now, pause, percentile},
};

const FLEET: usize = 10_000;
const GOING_DARK: usize = 9_000;
/// Linux searches ever longer for a free port as connections to one address pile up. A real fleet
/// has an address for each cluster.
const BEHIND_EACH_FRONT: usize = 500;
const NODES_EACH: usize = 10;
const UNRELATED_SECRETS: usize = 50_000;
/// The chart's.
const MEMORY_LIMIT_MEBIBYTES: f64 = 1024.0;
/// Longer than the hub leaves between two writes of one status.
const SECONDS_BETWEEN_CHANGES: f64 = 1.2;
const EVENTS: &str = "/api/v1/namespaces/default/events";

struct Bed {
    management: Management,
    /// A fault proxy for each cluster would need more open files than a process gets.
    fronts: Vec<Front>,
    /// Plays the clusters behind the fronts.
    _server: ApiServer,
    _threads: Outside,
    /// Plays the cluster whose changes are timed, and the new ones.
    watched: ApiServer,
    /// The way to the cluster `returning`.
    link: Proxy,
}

/// Milliseconds until the status shows it.
#[derive(Default)]
struct Delays {
    node_changes: Vec<f64>,
    new_clusters: Vec<f64>,
}

pub async fn run(binary: &Path, report: &mut Report) {
    let bed = Bed::new(binary).await;
    let mut hub = bed.first_start(binary, report).await;
    bed.outage(&hub, report).await;
    hub.stop().await;
    bed.restart(binary, report).await;
}

impl Bed {
    async fn new(binary: &Path) -> Self {
        let (management, watched) = tokio::join!(Management::new(binary), fleet::server(1));
        let server = fleet::server_with(NODES_EACH, &[caching_front::SERVER_FLAG]).await;
        let threads = Outside::new();
        let mut fronts = Vec::new();
        for _ in 0..FLEET / BEHIND_EACH_FRONT {
            fronts.push(threads.run(caching_front::start(server.address)).await);
        }
        let url = |number: usize| fronts[number / BEHIND_EACH_FRONT].url();
        management.register(0..FLEET - 2, url).await;
        let kubeconfig = Kubeconfig::of(&watched.url(), "bench");
        register(&management.api, "watched", &kubeconfig, json!({})).await;
        let link = Proxy::to(watched.address);
        let kubeconfig = Kubeconfig::of(&link.url(), "bench");
        register(&management.api, "returning", &kubeconfig, json!({})).await;
        Self {
            link,
            management,
            fronts,
            _server: server,
            _threads: threads,
            watched,
        }
    }

    async fn first_start(&self, binary: &Path, report: &mut Report) -> Hub {
        let hub = self.management.replica(binary, "first").await;
        reach(FLEET, async || self.management.count(is_complete)).await;
        let seconds = hub.process.started.elapsed().as_secs_f64();
        report.one(
            "the first start, until every status is written",
            seconds,
            "s",
            None,
        );
        pause(15.0).await;
        let idle = idle_percent(&hub.process, 20.0).await;
        report.one("CPU, idle", idle, "% of a core", None);
        let each = mebibytes(&hub.process, "VmRSS") * 1024.0 / FLEET as f64;
        report.one(
            "memory for an idle cluster: the whole process ÷ 10,000",
            each,
            "KiB",
            Some(("64 KiB", each <= 64.0)),
        );
        hub
    }

    async fn outage(&self, hub: &Hub, report: &mut Report) {
        let management = &self.management;
        let dark = || management.count(|status| status["state"] == "Unreachable");
        let return_alone = self.time_returns(hub).await;
        let started = now();
        let calm = self.time_changes("calm", || now() - started > 45.0).await;

        let writes_before = management.status_writes();
        self.set_dark(true);
        let falling = self.time_changes("falling", || dark() >= GOING_DARK).await;
        let own_writes = falling.node_changes.len() + falling.new_clusters.len();
        let writes = management.status_writes() - writes_before - own_writes;
        let return_among_dead = self.time_returns(hub).await;
        report.compare(
            "`clusterhub probe` has a cluster back, worst of 3",
            &[
                ("among 9,000 dead", return_among_dead),
                ("among none", return_alone),
            ],
            "ms",
            Some((
                "1.5 x + 250 ms",
                return_among_dead <= 1.5 * return_alone + 250.0,
            )),
        );
        self.set_dark(false);
        let rising = self.time_changes("rising", || dark() == 0).await;

        let phases = [calm, falling, rising];
        let node_changes = phases.each_ref().map(|phase| &phase.node_changes);
        report_delays("a healthy cluster's change", node_changes, report);
        let new_clusters = phases.each_ref().map(|phase| &phase.new_clusters);
        report_delays("a new cluster", new_clusters, report);
        let each = writes as f64 / GOING_DARK as f64;
        report.one(
            "status writes for each outage",
            each,
            "",
            Some(("one", each < 1.1)),
        );
    }

    /// The most milliseconds from a request to probe until REST shows the cluster healthy.
    async fn time_returns(&self, hub: &Hub) -> f64 {
        let mut worst: f64 = 0.0;
        for _ in 0..3 {
            self.link.set(Fault::Refuse);
            hub.reaches("returning", "Unreachable").await;
            // Until its first trial has failed, or waits in the queue.
            pause(2.0).await;
            self.link.set(Fault::None);
            let asked = now();
            hub.post("/api/v1/clusters/default/returning/probe", &json!({}))
                .await;
            hub.reaches("returning", "Healthy").await;
            worst = worst.max((now() - asked) * 1e3);
        }
        worst
    }

    /// Seconds until a hub without a management cluster has observed as many clusters.
    async fn standalone_start(&self, binary: &Path) -> f64 {
        let urls = (0..FLEET).map(|number| self.fronts[number / BEHIND_EACH_FRONT].url());
        let mut hub = Hub::start(binary, &fleet::kubeconfig(urls), &["--standalone"], &[]).await;
        reach(FLEET, async || synced(&hub).await).await;
        let seconds = hub.process.started.elapsed().as_secs_f64();
        hub.stop().await;
        seconds
    }

    fn set_dark(&self, is_dark: bool) {
        for front in &self.fronts[..GOING_DARK / BEHIND_EACH_FRONT] {
            front.set_dark(is_dark);
        }
    }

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

    async fn restart(&self, binary: &Path, report: &mut Report) {
        let management = &self.management;
        let standalone = self.standalone_start(binary).await;
        let unrelated = (0..UNRELATED_SECRETS).map(|number| {
            let data = json!({"value": "x".repeat(1000)});
            json!({"metadata": {"name": format!("other-{number}")}, "stringData": data})
        });
        management.api.post_all(SECRETS, unrelated).await;
        let reads_before = management.secret_reads().await;
        let events_before = management.api.items(EVENTS).await.len();
        let writes_before = management.status_writes();
        let statuses_before = management.statuses();

        let hub = management.replica(binary, "second").await;
        reach(FLEET, async || synced(&hub).await).await;
        let observed = hub.process.started.elapsed().as_secs_f64();
        report.compare(
            "all are observed",
            &[
                ("after a restart among 50,000 other Secrets", observed),
                ("after a standalone start", standalone),
            ],
            "s",
            Some(("1.5 x", observed <= 1.5 * standalone)),
        );
        let reads = management.secret_reads().await - reads_before;
        let is_few = reads < FLEET as f64 / 5.0;
        report.one(
            "requests for Secrets",
            reads,
            "",
            Some(("one for five clusters", is_few)),
        );
        let peak = mebibytes(&hub.process, "VmHWM");
        let fits = peak <= MEMORY_LIMIT_MEBIBYTES;
        report.one(
            "peak of memory",
            peak,
            "MiB",
            Some(("the chart's limit", fits)),
        );
        report.one(
            "the hub's CPU for that",
            cpu_seconds(&hub.process),
            "s",
            None,
        );
        let names_the_new_replica = |status: &Value| status["replica"] == "second";
        reach(FLEET, async || management.count(names_the_new_replica)).await;

        let events = management.api.items(EVENTS).await.len() - events_before;
        report.one(
            "Events of the restart",
            events as f64,
            "",
            Some(("none", events == 0)),
        );
        let statuses = management.statuses();
        let has_changed =
            |(name, old): &(&String, &Value)| verdict(old) != verdict(&statuses[*name]);
        let changed = statuses_before.iter().filter(has_changed).count();
        let further_writes = management.status_writes() - writes_before - FLEET;
        let others = changed + further_writes;
        report.one(
            "status writes other than one for the replica's name",
            others as f64,
            "",
            Some(("none", others == 0)),
        );
    }
}

/// A status without the two fields that name its replica.
fn verdict(status: &Value) -> Value {
    let mut verdict = status.clone();
    verdict["replica"].take();
    verdict["history"].take();
    verdict
}

fn report_delays(subject: &str, [calm, falling, rising]: [&Vec<f64>; 3], report: &mut Report) {
    let figures = |percent: usize| {
        [
            ("9,000 go dark", percentile(falling.clone(), percent)),
            ("they return", percentile(rising.clone(), percent)),
            ("no fault", percentile(calm.clone(), percent)),
        ]
    };
    let measure = format!("{subject} reaches its status");
    report.compare(&format!("{measure}, median"), &figures(50), "ms", None);
    let worst = figures(100);
    let [(_, worst_falling), (_, worst_rising), (_, worst_calm)] = worst;
    let is_met = worst_falling.max(worst_rising) <= 1.5 * worst_calm + 250.0;
    let counts = [falling.len(), rising.len(), calm.len()];
    report.compare(
        &format!("{measure}, worst of {counts:?}"),
        &worst,
        "ms",
        Some(("1.5 x no fault + 250 ms", is_met)),
    );
}
