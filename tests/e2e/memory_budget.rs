//! `--memory-limit`.

use serde_json::{Value, json};
use testbed::{Kubeconfig, Proxy, fixtures::*};

use crate::{bed::node_path, support::*};

/// A Node of which the hub keeps 100 kB. One cluster's share of 1 MiB holds three.
fn bloated(number: usize) -> Value {
    let mut node = node(number);
    node["spec"]["providerID"] = "x".repeat(100_000).into();
    node
}

#[tokio::test]
async fn the_largest_cluster_fails_first_and_recovers_when_it_has_shrunk() {
    let (large, small) = tokio::join!(pooled_server(), pooled_server());
    // As JSON these would not fit either, but the hub keeps little of an ordinary Node.
    small.api().post_all(NODES, (0..100).map(node)).await;
    let kubeconfig = Kubeconfig::default()
        .with("large", &large.url(), admin("budget"))
        .with("small", &small.url(), admin("budget"));
    let hub = start_hub(&kubeconfig, &["--standalone", "--memory-limit=2"]).await;
    let counted = |total: usize| json!({"state": "Healthy", "nodes": {"total": total}});
    hub.cluster_shows("small", counted(100)).await;
    hub.cluster_shows("large", counted(0)).await;

    large.api().post_all(NODES, (0..4).map(bloated)).await;
    let failed = hub.reaches("large", "Degraded").await;
    assert_says(&failed["message"], "their share of the 1 MiB");
    small.api().post(NODES, &node(100)).await;
    hub.cluster_shows("small", counted(101)).await;

    // What is left is more than half of what fitted.
    large.api().delete(&node_path(3)).await;
    large.api().delete(&node_path(2)).await;
    hub.cluster_shows("large", counted(2)).await;
}

#[tokio::test]
async fn a_cluster_that_fills_its_share_can_be_listed_again_and_its_objects_can_change() {
    let (first, second) = tokio::join!(pooled_server(), pooled_server());
    first.api().post_all(NODES, (0..3).map(bloated)).await;
    second.api().post_all(NODES, (0..3).map(bloated)).await;
    heartbeat(&second.api(), 0, false).await;
    let link = Proxy::to(first.address);
    let kubeconfig = Kubeconfig::of(&link.url(), "budget");
    let hub = start_hub(&kubeconfig, &["--standalone", "--memory-limit=2"]).await;
    let ready = |count: usize| json!({"state": "Healthy", "nodes": {"total": 3, "ready": count}});
    hub.cluster_shows("default", ready(3)).await;

    // Another cluster behind the same address is listed afresh.
    link.retarget(second.address);
    hub.cluster_shows("default", ready(2)).await;
    heartbeat(&second.api(), 1, false).await;
    hub.cluster_shows("default", ready(1)).await;
    let mut lists = second.audit("budget");
    lists.retain(|request| request.is_full_list() && request.resource == "nodes");
    assert_eq!(lists.len(), 1);
}
