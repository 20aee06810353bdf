//! How soon a healthy cluster's change reaches its status while most of the fleet goes dark.

use std::path::Path;

use serde_json::{Value, json};
use testbed::{Api, Fault, Hub, Kubeconfig, Proxy, fixtures::*};

use crate::{
    fleet::{self, name, reach},
    report::{Report, now, pause, percentile},
};

const FLEET: usize = 3000;
const GOING_DARK: usize = 2400;
/// Longer than the hub leaves between two writes of one status.
const SECONDS_BETWEEN_CHANGES: f64 = 1.2;

pub async fn run(binary: &Path, report: &mut Report) {
    let (management, others, watched) =
        tokio::join!(fleet::server(0), fleet::server(1), fleet::server(1));
    let api = management.api();
    install_own(&api, binary).await;
    let region = Proxy::to(others.address);
    for (secret, url) in [("dark", region.url()), ("bright", others.url())] {
        let kubeconfig = Kubeconfig::of(&url, "bench").text();
        put_secret(&api, secret, json!({"value": kubeconfig})).await;
    }
    let declare = |number: usize| {
        let secret = if number < GOING_DARK {
            "dark"
        } else {
            "bright"
        };
        declaration(number, secret)
    };
    api.post_all(CLUSTERS, (0..FLEET - 1).map(declare)).await;
    let kubeconfig = Kubeconfig::of(&watched.url(), "bench");
    register(&api, "watched", &kubeconfig, json!({})).await;

    let hub = Hub::start(binary, &Kubeconfig::of(&management.url(), "hub"), &[], &[]).await;
    reach(FLEET, async || status_writes(&hub).await).await;
    pause(10.0).await;
    let calm = time_changes(&api, &watched.api(), 20).await;

    let writes_before = status_writes(&hub).await;
    region.set(Fault::BlackHole);
    let stormy = time_changes(&api, &watched.api(), 40).await;
    let stored_as_dark = async || {
        let clusters = api.items(CLUSTERS).await;
        let is_dark = |cluster: &&Value| cluster["status"]["state"] == "Unreachable";
        clusters.iter().filter(is_dark).count()
    };
    reach(GOING_DARK, stored_as_dark).await;
    let writes = status_writes(&hub).await - writes_before - stormy.len();

    let calm = percentile(calm, 100);
    let stormy = percentile(stormy, 100);
    report.compare(
        "a healthy cluster's change reaches its status, at worst",
        &[("2,400 of 3,000 go dark", stormy), ("no fault", calm)],
        "ms",
        Some(("1.5 x no fault + 250 ms", stormy <= 1.5 * calm + 250.0)),
    );
    let each = writes as f64 / GOING_DARK as f64;
    report.one(
        "status writes for each outage",
        each,
        "",
        Some(("one", each < 1.1)),
    );
}

/// The replica's heartbeats are counted too, which adds one every five seconds.
pub async fn status_writes(hub: &Hub) -> usize {
    let patches = hub.metric("rest_client_requests_total", r#"method="PATCH""#);
    patches.await as usize
}

/// Flips the readiness of a node an even number of times, and gives the milliseconds that each
/// change took to show.
async fn time_changes(management: &Api, workload: &Api, changes: usize) -> Vec<f64> {
    let mut delays = Vec::new();
    for change in 0..changes {
        let ready = change % 2;
        let started = now();
        heartbeat(workload, 0, ready == 1).await;
        let shown = json!({"status": {"nodes": {"ready": ready}}});
        management
            .shows(&format!("{CLUSTERS}/watched"), shown)
            .await;
        delays.push((now() - started) * 1e3);
        pause(SECONDS_BETWEEN_CHANGES).await;
    }
    delays
}

/// A WorkloadCluster, labelled with the name of its Secret as its `link`.
pub fn declaration(number: usize, secret: &str) -> Value {
    json!({
        "apiVersion": "clusterhub.dev/v1alpha1",
        "kind": "WorkloadCluster",
        "metadata": {"name": name(number), "labels": {"link": secret}},
        "spec": {"secretRef": {"name": secret}},
    })
}
