//! What inputs that are within the stated limits, and as costly as they can be, do to the fleet.

use std::{path::Path, thread::available_parallelism};

use serde_json::{Value, json};
use testbed::{
    Api, ApiServer, Hub, Kubeconfig,
    fixtures::*,
    mock::{Mock, Reply, reply},
};

use crate::{
    fleet::{self, alarms, mebibytes, name, reach, synced},
    managed::{Management, declaration},
    report::{Report, now, pause, percentile},
};

/// Just under what a ConfigMap or a Secret can hold.
const SOURCE_BYTES: usize = 1_000_000;
/// The memory limit of the chart.
const MEMORY_LIMIT: f64 = 1024.0;

pub async fn run(binary: &Path, report: &mut Report) {
    let healthy = fleet::server(1).await;
    for (label, sources, items) in [("aliases", 4, aliases()), ("tiny maps", 7, tiny_maps())] {
        manifests(binary, label, sources, &items, report).await;
    }
    large_kubeconfig(binary, &healthy, report).await;
    flood(binary, &healthy, report).await;
    large_caches(binary, report).await;
}

/// A YAML list of nearly a megabyte.
fn tiny_maps() -> String {
    format!("[{}]", "{a: 1},".repeat(SOURCE_BYTES / 7))
}

/// The same, with as many nodes as aliases may give it: one for each byte.
fn aliases() -> String {
    format!("[&m {{a: 1}},{}]", "*m, ".repeat(SOURCE_BYTES / 4))
}

/// Delivers one object for each source, with `items` as its contents, to 10 clusters.
async fn manifests(binary: &Path, label: &str, sources: usize, items: &str, report: &mut Report) {
    const TARGETS: usize = 10;
    let management = Management::new(binary).await;
    let api = &management.api;
    // A real server would refuse the objects, but only after the hub has built and sent them.
    let refusing = Mock::new(refuse_applies).await;
    management.register(0..TARGETS, |_| refusing.url()).await;
    let hub = management.hub(binary, &[]).await;
    reach(TARGETS, async || synced(&hub).await).await;
    let before = mebibytes(&hub.process, "VmRSS");
    for source in (0..sources).map(name) {
        let head = format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {source}}}\n");
        put_set(api, &source, &format!("{head}items: {items}\n"), json!({})).await;
    }
    let has_tried_all = |status: &Value| {
        let deliveries = status["manifestSets"].as_array().into_iter().flatten();
        deliveries.filter(|one| one["state"] == "Failed").count() == sources
    };
    reach(TARGETS, async || management.count(has_tried_all)).await;
    assert!(refusing.count("PATCH") >= TARGETS * sources);
    report_growth(
        &format!("{sources} sets of 1 MB of {label} on {TARGETS} clusters"),
        &hub,
        before,
        report,
    );
}

/// A cluster with no objects, which keeps inventories and takes nothing else.
fn refuse_applies(line: &str) -> Option<Reply> {
    let config_maps = json!({"name": "configmaps", "kind": "ConfigMap", "namespaced": true});
    let inventory = json!({"metadata": {"name": "inventory", "resourceVersion": "8"}});
    Some(match line {
        "GET /api/v1" => reply(
            200,
            json!({"groupVersion": "v1", "resources": [config_maps]}),
        ),
        _ if line.starts_with("PATCH") && line.contains("/default/") => reply(422, "{}"),
        _ if !line.starts_with("GET") => reply(200, inventory),
        _ if line.contains("/configmaps/") => reply(
            404,
            json!({"kind": "Status", "code": 404, "details": {"name": "it"}}),
        ),
        _ => return empty_cluster(line, ""),
    })
}

/// Lists nothing, and then sends `node_events` on each watch of Nodes.
pub fn empty_cluster(line: &str, node_events: &str) -> Option<Reply> {
    if !line.contains('?') || line.contains("/readyz") {
        return None;
    }
    if !line.contains("watch=") {
        return Some(reply(
            200,
            json!({"metadata": {"resourceVersion": "7"}, "items": []}),
        ));
    }
    let events = if line.contains("/nodes") {
        node_events
    } else {
        ""
    };
    Some(Reply {
        stalls: true,
        repeats: !events.is_empty(),
        ..reply(200, events)
    })
}

/// The milliseconds that each change of a node takes to show in REST, for some seconds.
pub async fn lags(hub: &Hub, workload: &Api, seconds: f64) -> Vec<f64> {
    let mut lags = Vec::new();
    let started = now();
    while now() - started < seconds {
        for ready in [0, 1] {
            heartbeat(workload, 0, ready == 1).await;
            let written = now();
            while hub.cluster("healthy").await["nodes"]["ready"] != ready {
                assert!(now() - written < 60.0, "the change never shows");
            }
            lags.push((now() - written) * 1e3);
            pause(0.05).await;
        }
    }
    lags
}

pub fn report_lag(under: &str, loaded: Vec<f64>, calm: Vec<f64>, report: &mut Report) {
    let [loaded, calm] = [loaded, calm].map(|lags| percentile(lags, 99));
    report.compare(
        "a healthy cluster's change shows, p99",
        &[(under, loaded), ("without", calm)],
        "ms",
        Some(("1.5 x + 25 ms", loaded <= 1.5 * calm + 25.0)),
    );
}

pub fn report_growth(under: &str, hub: &Hub, mebibytes_before: f64, report: &mut Report) {
    let growth = mebibytes(&hub.process, "VmHWM") - mebibytes_before;
    report.one(
        &format!("the peak of memory grows, {under}"),
        growth,
        "MiB",
        Some((
            "a quarter of the chart's 1 GiB",
            growth <= MEMORY_LIMIT / 4.0,
        )),
    );
}

async fn hub_of_one(management: &Management, binary: &Path, healthy: &ApiServer) -> Hub {
    let kubeconfig = Kubeconfig::of(&healthy.url(), "bench");
    register(&management.api, "healthy", &kubeconfig, json!({})).await;
    let hub = management.hub(binary, &[]).await;
    reach(1, async || synced(&hub).await).await;
    hub
}

async fn large_kubeconfig(binary: &Path, healthy: &ApiServer, report: &mut Report) {
    const USERS: usize = 20;
    let management = Management::new(binary).await;
    let api = &management.api;
    let hub = hub_of_one(&management, binary, healthy).await;
    let calm = lags(&hub, &healthy.api(), 10.0).await;
    let before = mebibytes(&hub.process, "VmRSS");
    let text = format!("kind: Config\nextensions: {}\n", aliases());
    put_secret(api, "large", json!({"value": text})).await;
    let users = (0..USERS).map(|number| declaration(number, "large"));
    let workload = healthy.api();
    let (loaded, ()) = tokio::join!(lags(&hub, &workload, 10.0), api.post_all(CLUSTERS, users));
    reach(USERS, async || {
        management.count(|status| status["state"] == "Invalid")
    })
    .await;
    report_lag(
        "20 clusters get a 1 MB kubeconfig of aliases",
        loaded,
        calm,
        report,
    );
    report_growth("with that kubeconfig", &hub, before, report);
}

async fn flood(binary: &Path, healthy: &ApiServer, report: &mut Report) {
    let management = Management::new(binary).await;
    let hub = hub_of_one(&management, binary, healthy).await;
    let calm = lags(&hub, &healthy.api(), 10.0).await;
    let event = |number: usize| {
        let mut node = node(0);
        node["metadata"]["resourceVersion"] = (10 + number).to_string().into();
        node["spec"]["unschedulable"] = number.is_multiple_of(2).into();
        format!("{}\n", json!({"type": "MODIFIED", "object": node}))
    };
    let events = String::from_iter((0..100).map(event));
    let flooding = Mock::new(move |line| empty_cluster(line, &events)).await;
    let cores = available_parallelism().unwrap().get();
    management.register(0..cores, |_| flooding.url()).await;
    reach(cores, async || alarms(&hub, "Degraded") as usize).await;
    let loaded = lags(&hub, &healthy.api(), 10.0).await;
    report_lag("a watch floods for each core", loaded, calm, report);
}

/// Five clusters whose Nodes are each within the limit of one cluster, and together too much.
async fn large_caches(binary: &Path, report: &mut Report) {
    const BLOATED: usize = 5;
    let (server, small) = tokio::join!(fleet::server(0), fleet::server(10));
    let bloated = |number: usize| {
        let mut node = node(number);
        node["spec"]["providerID"] = "x".repeat(1 << 20).into();
        node
    };
    server.api().post_all(NODES, (0..220).map(bloated)).await;
    let urls = (0..BLOATED).map(|_| server.url()).chain([small.url()]);
    let limit = format!("--memory-limit={MEMORY_LIMIT}");
    let hub = Hub::start(
        binary,
        &fleet::kubeconfig(urls),
        &["--standalone", &limit],
        &[],
    )
    .await;
    reach(1, async || alarms(&hub, "Degraded") as usize).await;
    pause(45.0).await;
    let spared = hub.cluster(&name(BLOATED)).await["stale"] == false;
    let peak = mebibytes(&hub.process, "VmHWM");
    report.one(
        "peak memory with five clusters of 220 MiB of Nodes",
        peak,
        "MiB",
        Some((
            "under --memory-limit=1024, and a small cluster is spared",
            peak < MEMORY_LIMIT && spared,
        )),
    );
}
