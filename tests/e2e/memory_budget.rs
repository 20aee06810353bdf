//! `--memory-limit`.

use serde_json::json;
use testbed::{ApiServer, Kubeconfig, fixtures::*};

use crate::support::*;

#[tokio::test]
async fn the_largest_cluster_fails_first_and_recovers_when_it_has_shrunk() {
    let (large, small) = tokio::join!(ApiServer::start(), ApiServer::start());
    // As JSON these would not fit either, but the hub keeps little of an ordinary Node.
    small.api().post_all(NODES, (0..100).map(node)).await;
    let kubeconfig = Kubeconfig::default()
        .with("large", &large.url(), admin("budget"))
        .with("small", &small.url(), admin("budget"));
    let hub = start_hub(&kubeconfig, &["--standalone", "--memory-limit=2"]).await;
    let counted = |total: usize| json!({"state": "Healthy", "nodes": {"total": total}});
    hub.cluster_shows("small", counted(100)).await;
    hub.cluster_shows("large", counted(0)).await;

    let bloated = |number| {
        let mut node = node(number);
        node["spec"]["providerID"] = "x".repeat(100_000).into();
        node
    };
    large.api().post_all(NODES, (0..4).map(bloated)).await;
    let failed = hub.reaches("large", "Degraded").await;
    assert_says(&failed["message"], "their share of the 1 MiB");
    small.api().post(NODES, &node(100)).await;
    hub.cluster_shows("small", counted(101)).await;

    large.api().delete(NODES).await;
    hub.cluster_shows("large", counted(0)).await;
}
