//! `clusterhub run --standalone`.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};
use testbed::{
    ApiServer, Fault, Hub, Kubeconfig, Proxy, audit::Audited, fixtures::*, until, until_eq,
};

use crate::{bed::node_path, support::*};

/// A server with three nodes, and a hub that knows it as `default`, through the proxy.
async fn three_nodes() -> (Arc<ApiServer>, Proxy, Hub) {
    let server = pooled_server().await;
    server.api().post_all(NODES, (0..3).map(node)).await;
    let proxy = Proxy::to(server.address);
    let hub = start_hub(&Kubeconfig::of(&proxy.url(), "hub"), &["--standalone"]).await;
    let counted = json!({"nodes": {"total": 3, "ready": 3}, "queue": {"ready": 0, "running": 0}});
    hub.summary_shows(counted).await;
    (server, proxy, hub)
}

/// Contexts of these names, which all lead to the shared server.
fn contexts(names: &[&str], user: &str) -> Kubeconfig {
    let mut kubeconfig = Kubeconfig::default();
    for name in names {
        kubeconfig = kubeconfig.with(name, &ApiServer::shared().url(), admin(user));
    }
    kubeconfig
}

async fn names(hub: &Hub) -> Vec<Value> {
    let clusters = hub.items("/api/v1/clusters").await;
    clusters.iter().map(|one| one["name"].clone()).collect()
}

fn node_requests(server: &ApiServer, user: &str) -> Vec<Audited> {
    let mut requests = server.audit(user);
    requests.retain(|request| request.resource == "nodes");
    requests
}

#[tokio::test]
async fn the_inventory_comes_from_one_list_and_one_watch_and_heartbeats_wake_nobody() {
    let (server, _proxy, hub) = three_nodes().await;
    let inventory = json!({
        "capacity": {"cpuMillis": 12000, "memoryBytes": 48u64 << 30, "pods": 330},
        "kubeletVersions": {"v1.34.3": 3},
        "stale": false,
    });
    hub.cluster_shows("default", inventory).await;

    let reconciles = hub.reconciles("nodes").await;
    for beat in 0..30 {
        heartbeat(&server.api(), beat % 3, true).await;
    }
    heartbeat(&server.api(), 1, false).await;
    let one_down = json!({"nodes": {"ready": 2}, "queue": {"running": 0}});
    hub.summary_shows(one_down).await;
    assert_eq!(hub.reconciles("nodes").await, reconciles + 1.0);

    let requests = node_requests(&server, "hub");
    let verbs: Vec<&str> = requests.iter().map(|one| one.verb.as_str()).collect();
    assert_eq!(verbs, ["list", "watch"]);
    assert!(requests[0].agent.starts_with("clusterhub/"));
}

#[tokio::test]
async fn the_inventory_is_served_as_stale_through_an_outage_and_then_catches_up() {
    let (server, proxy, mut hub) = three_nodes().await;
    proxy.set(Fault::BlackHole);
    let cut_off = json!({
        "state": "Unreachable",
        "caches": [{"resource": "nodes", "state": "Stale", "objects": 3}],
        "transitions": [{"state": "Healthy"}],
    });
    hub.cluster_shows("default", cut_off).await;
    let nodes = json!({"stale": true, "items": [{"name": "node-1", "ready": true}]});
    hub.shows("/api/v1/clusters/default/default/nodes", nodes)
        .await;

    server.api().delete(&node_path(2)).await;
    proxy.set(Fault::None);
    let caught_up = json!({"state": "Healthy", "nodes": {"total": 2}, "stale": false});
    hub.cluster_shows("default", caught_up).await;
    hub.stop().await;
}

#[tokio::test]
async fn an_outage_shows_in_the_event_stream_the_metrics_and_the_state_filter() {
    let proxy = Proxy::to(ApiServer::shared().address);
    let kubeconfig = contexts(&["fine"], "outage-shows").with("a", &proxy.url(), admin("a"));
    let hub = start_hub(&kubeconfig, &["--standalone"]).await;
    hub.summary_shows(json!({"states": {"Healthy": 2}})).await;

    let mut events = EventStream::open(&hub).await;
    proxy.set(Fault::Refuse);
    let received = events.until(r#""state":"Unreachable""#).await;
    assert!(received.starts_with("event: resync\n"));
    let labels = r#"cluster_name="a",state="Unreachable""#;
    assert_eq!(hub.metric("clusterhub_cluster_state", labels).await, 1.0);
    let unreachable = hub.items("/api/v1/clusters?state=unreachable").await;
    assert_eq!(unreachable.len(), 1);
}

#[tokio::test]
async fn a_context_of_any_name_is_served() {
    let odd = "arn:aws:eks/\"<b>\\ü";
    let hub = start_hub(&contexts(&[odd], "odd"), &["--standalone"]).await;
    let escaped = "arn%3Aaws%3Aeks%2F%22%3Cb%3E%5C%C3%BC";
    assert_eq!(hub.reaches(escaped, "Healthy").await["name"], odd);
}

#[tokio::test]
async fn the_watches_of_a_fleet_end_at_different_times() {
    let fleet = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let _hub = start_hub(&contexts(&fleet, "many"), &["--standalone"]).await;
    let timeouts = async || -> Vec<u64> {
        let requests = node_requests(ApiServer::shared(), "many");
        requests.iter().filter_map(Audited::watch_seconds).collect()
    };
    let timeouts = until(timeouts, |all| all.len() == fleet.len()).await;
    assert!(timeouts.iter().all(|seconds| (300..600).contains(seconds)));
    assert!(BTreeSet::from_iter(&timeouts).len() > 3, "{timeouts:?}");
}

#[tokio::test]
async fn edits_to_the_kubeconfig_are_followed_and_keep_a_suspension() {
    let before = contexts(&["prod-a", "prod-b", "test"], "edits");
    let hub = start_hub(&before, &["--standalone", "--context=prod-*"]).await;
    assert_eq!(names(&hub).await, ["prod-a", "prod-b"]);
    assert_eq!(hub.act("prod-a", "suspend").await["state"], "Suspended");

    let after = contexts(&["prod-a", "prod-c"], "edits");
    hub.folder.write("kubeconfig", after.text());
    until_eq(async || names(&hub).await, ["prod-a", "prod-c"]).await;
    let series = hub.series("clusterhub_cluster_state", "prod-b").await;
    assert!(series.is_empty());
    assert_eq!(hub.cluster("prod-a").await["reason"], "Suspended");

    hub.act("prod-a", "resume").await;
    hub.reaches("prod-a", "Healthy").await;
}

#[tokio::test]
async fn a_broken_kubeconfig_loses_no_cluster_and_is_not_quoted() {
    let hub = start_hub(&contexts(&["a", "b"], "broken"), &["--standalone"]).await;
    hub.folder.write("kubeconfig", "users: [{token: hunter2");
    hub.logs("cannot reload").await;
    assert_eq!(names(&hub).await, ["a", "b"]);
    assert!(!hub.process.log().contains("hunter2"));
}

#[tokio::test]
async fn clusters_are_listed_in_pages() {
    let hub = start_hub(&contexts(&["a", "b"], "pages"), &["--standalone"]).await;
    let first = hub.get("/api/v1/clusters?limit=1").await;
    let position = first["continue"].as_str().unwrap();
    let path = format!("/api/v1/clusters?limit=1&continue={position}");
    let second = hub.get(&path).await;
    assert_eq!(first["items"][0]["name"], "a");
    assert_eq!(second["items"][0]["name"], "b");
    assert_eq!(second["continue"], Value::Null);
}

#[tokio::test]
async fn the_debug_log_times_each_probe_request_and_reconcile() {
    let args = ["--standalone", "--log-level=debug"];
    let hub = start_hub(&contexts(&["a"], "spans"), &args).await;
    let timed_spans = async || {
        let mut names = BTreeSet::new();
        for line in hub.process.log().lines() {
            let entry: Value = serde_json::from_str(line).unwrap_or_default();
            if entry["time.busy"].is_string() && entry["span"]["cluster"] == "default/a" {
                names.insert(entry["span"]["name"].as_str().unwrap().to_owned());
            }
        }
        Vec::from_iter(names)
    };
    until_eq(timed_spans, ["probe", "reconcile", "request"]).await;
}

#[tokio::test]
async fn mistakes_on_the_command_line_are_named() {
    let mistakes = [
        ("--standalone --listen=0.0.0.0:0", "add --auth"),
        (
            "--standalone --listen=127.0.0.1:0 --kubeconfig=/no/such/file",
            "/no/such/file",
        ),
        ("--probe-interval=10", "such as 500ms"),
        ("--cluster-qps=0", "must be a number"),
        (
            "--standalone --auth=kubernetes",
            "needs a management cluster",
        ),
    ];
    for (flags, words) in mistakes {
        let args: Vec<&str> = ["run"].into_iter().chain(flags.split(' ')).collect();
        let (code, output) = command(&args).await;
        assert!(code != 0 && output.contains(words), "{flags}: {output}");
    }
}
