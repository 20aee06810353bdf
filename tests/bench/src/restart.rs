//! A restart with 10,000 clusters among 50,000 other Secrets, beside a standalone start.

use std::path::Path;

use serde_json::{Value, json};
use testbed::{Hub, fixtures::*};

use crate::{
    fleet::{self, cpu_of_server, cpu_seconds, mebibytes, reach, synced},
    fronted_fleet::FrontedFleet,
    managed::{Management, is_complete},
    report::Report,
};

const FLEET: usize = 10_000;
const UNRELATED_SECRETS_FOR_A_CLUSTER: usize = 5;
/// The chart's.
const MEMORY_LIMIT_MEBIBYTES: f64 = 1024.0;
const EVENTS: &str = "/api/v1/namespaces/default/events";

/// Until all clusters are observed.
struct Start {
    seconds: f64,
    cpu_seconds: f64,
    peak_mebibytes: f64,
}

struct Restart {
    managed: Start,
    standalone: Start,
    management_cpu_seconds: f64,
    secret_reads: f64,
    events: usize,
    /// Other than one for each cluster that names the new replica.
    status_writes: usize,
}

pub async fn run(binary: &Path, report: &mut Report) {
    let full = measure(binary, FLEET).await;
    let Restart {
        managed,
        standalone,
        ..
    } = &full;
    report.compare(
        "10,000 clusters are observed",
        &[
            (
                "after a restart among 50,000 other Secrets",
                managed.seconds,
            ),
            ("after a standalone start", standalone.seconds),
        ],
        "s",
        Some(("1.5 x", managed.seconds <= 1.5 * standalone.seconds)),
    );
    let cpu = [
        ("the hub", managed.cpu_seconds),
        ("the management cluster", full.management_cpu_seconds),
        ("the standalone hub", standalone.cpu_seconds),
    ];
    report.compare("CPU until then", &cpu, "s", None);
    let is_few = full.secret_reads < FLEET as f64 / 5.0;
    report.one(
        "requests for Secrets",
        full.secret_reads,
        "",
        Some(("one for five clusters", is_few)),
    );
    let fits = managed.peak_mebibytes <= MEMORY_LIMIT_MEBIBYTES;
    report.one(
        "peak of memory",
        managed.peak_mebibytes,
        "MiB",
        Some(("the chart's limit", fits)),
    );
    for (measure, count) in [
        ("Events of the restart", full.events),
        (
            "status writes other than one for the replica's name",
            full.status_writes,
        ),
    ] {
        report.one(measure, count as f64, "", Some(("none", count == 0)));
    }

    let tenth = measure(binary, FLEET / 10).await.managed;
    report.growth("time", [managed.seconds, tenth.seconds], "s");
    report.growth("CPU", [managed.cpu_seconds, tenth.cpu_seconds], "s");
    report.growth(
        "peak of memory",
        [managed.peak_mebibytes, tenth.peak_mebibytes],
        "MiB",
    );
}

impl Start {
    async fn of(hub: &Hub, clusters: usize) -> Self {
        reach(clusters, async || synced(hub).await).await;
        Self {
            seconds: hub.process.started.elapsed().as_secs_f64(),
            cpu_seconds: cpu_seconds(&hub.process),
            peak_mebibytes: mebibytes(&hub.process, "VmHWM"),
        }
    }
}

/// Gives a management cluster in which an earlier replica has written every status.
async fn prepare(binary: &Path, fleet: &FrontedFleet) -> Management {
    let management = Management::new(binary).await;
    management
        .register(0..fleet.size, |number| fleet.url(number))
        .await;
    let mut first = management
        .replica(binary, "first", &["--kube-api-qps=1000"])
        .await;
    reach(fleet.size, async || management.count(is_complete)).await;
    management.until_quiet().await;
    first.stop().await;
    let unrelated = (0..fleet.size * UNRELATED_SECRETS_FOR_A_CLUSTER).map(|number| {
        let data = json!({"value": "x".repeat(1000)});
        json!({"metadata": {"name": format!("other-{number}")}, "stringData": data})
    });
    management.api.post_all(SECRETS, unrelated).await;
    management
}

async fn measure(binary: &Path, clusters: usize) -> Restart {
    let fleet = FrontedFleet::new(clusters).await;
    let management = prepare(binary, &fleet).await;
    let contexts = fleet::kubeconfig((0..clusters).map(|number| fleet.url(number)));
    let mut hub = Hub::start(binary, &contexts, &["--standalone"], &[]).await;
    let standalone = Start::of(&hub, clusters).await;
    hub.stop().await;

    let reads_before = management.secret_reads().await;
    let events_before = management.api.items(EVENTS).await.len();
    let writes_before = management.status_writes();
    let statuses_before = management.statuses();
    let cpu_before = cpu_of_server(&management.server);
    let hub = management.replica(binary, "second", &[]).await;
    let managed = Start::of(&hub, clusters).await;
    let management_cpu_seconds = cpu_of_server(&management.server) - cpu_before;
    let secret_reads = management.secret_reads().await - reads_before;

    let names_the_new_replica = |status: &Value| status["replica"] == "second";
    reach(clusters, async || management.count(names_the_new_replica)).await;
    let statuses = management.statuses();
    let has_changed = |(name, old): &(&String, &Value)| verdict(old) != verdict(&statuses[*name]);
    let changed = statuses_before.iter().filter(has_changed).count();
    Restart {
        managed,
        standalone,
        management_cpu_seconds,
        secret_reads,
        events: management.api.items(EVENTS).await.len() - events_before,
        status_writes: changed + management.status_writes() - writes_before - clusters,
    }
}

/// A status without the two fields that name its replica.
fn verdict(status: &Value) -> Value {
    let mut verdict = status.clone();
    verdict["replica"].take();
    verdict["history"].take();
    verdict
}
