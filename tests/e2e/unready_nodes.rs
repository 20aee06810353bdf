//! A cluster whose API server is healthy and whose Nodes are not.

use http::header::WARNING;
use serde_json::json;
use testbed::{ApiServer, fixtures::*};

use crate::{bed::*, support::*};

#[tokio::test]
async fn a_cluster_with_an_unready_node_is_flagged_and_can_be_filtered_for() {
    let bed = Bed::new(&[]).await;
    bed.post_all(NODES, (0..2).map(node)).await;
    let _links = [
        bed.register("shop", &bed.server).await,
        bed.register("other", ApiServer::shared()).await,
    ];
    bed.patch(&cluster("other"), &json!({"spec": {"suspend": true}}))
        .await;
    let hub = bed.hub(&[]).await;
    bed.status("shop", condition("NodesReady", "AllReady"))
        .await;
    let conditions = json!([
        {
            "type": "Ready",
            "status": "Unknown",
            "reason": "NodeStatusUnknown",
            "message": "Kubelet stopped posting node status.",
            "lastTransitionTime": "2026-01-02T03:04:05Z",
        },
        {"type": "DiskPressure", "status": "True"},
    ]);
    let status = json!({"status": {"conditions": conditions}});
    bed.patch(&format!("{}/status", node_path(1)), &status)
        .await;
    let flagged = bed
        .status("shop", condition("NodesReady", "NodesNotReady"))
        .await;
    assert_eq!(flagged["status"]["state"], "Healthy");

    let nodes = hub.items("/api/v1/clusters/default/shop/nodes").await;
    assert_eq!(nodes[0]["reason"], json!(null));
    let why = json!({"reason": "NodeStatusUnknown", "since": "2026-01-02T03:04:05Z", "pressures": ["DiskPressure"]});
    assert!(testbed::api::contains(&nodes[1], &why), "{}", nodes[1]);
    hub.summary_shows(json!({"withUnreadyNodes": 1})).await;

    let cli = async |args: &[&str]| command(&[args, &["--server", &hub.url]].concat()).await.1;
    let listed = cli(&["status", "--unready-nodes", "--kubernetes-version=1.34"]).await;
    assert!(
        listed.contains("1/2 (NotReady)") && !listed.contains("other"),
        "{listed}"
    );
    assert!(
        cli(&["status", "--kubernetes-version=1.3"])
            .await
            .contains("No clusters")
    );
    let described = cli(&["describe", "shop"]).await;
    assert!(
        described.contains("node-1  NotReady,DiskPressure"),
        "{described}"
    );
    assert_eq!(
        hub.items("/api/v1/clusters?unreadyNodes=false").await[0]["name"],
        "other"
    );

    bed.status("other", json!({"state": "Suspended"})).await;
    let healthy = bed
        .items(&format!("{CLUSTERS}?fieldSelector=status.state%3DHealthy"))
        .await;
    assert_eq!(healthy.len(), 1);
    let as_kubectl = bed.with_header("accept", "application/json;as=Table;v=v1;g=meta.k8s.io");
    let table = as_kubectl.get(&cluster("shop")).await;
    assert!(
        table["rows"][0]["cells"]
            .as_array()
            .unwrap()
            .contains(&json!("NodesNotReady"))
    );
}

#[tokio::test]
async fn an_unknown_query_parameter_is_ignored_with_a_warning() {
    let kubeconfig = testbed::Kubeconfig::of(&ApiServer::shared().url(), "warned");
    let hub = start_hub(&kubeconfig, &["--standalone"]).await;
    let warnings = async |path: &str| {
        let response = hub.open("GET", path, None).await.unwrap();
        assert_eq!(response.status(), 200);
        let all = response.headers().get_all(WARNING).iter();
        all.map(|warning| warning.to_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        warnings("/api/v1/clusters?limit=1&unreadyNodes=true&continue=").await,
        [""; 0]
    );
    assert_eq!(
        warnings("/api/v1/clusters/default/default/outages?since=1h").await,
        [""; 0]
    );
    let warned = |name| {
        [format!(
            "299 - \"the unknown query parameter {name} is ignored\""
        )]
    };
    assert_eq!(
        warnings("/api/v1/clusters?status=Healthy").await,
        warned("status")
    );
    assert_eq!(
        warnings("/api/v1/clusters/default/default?a%22%0A=1").await,
        warned("a%22%0A")
    );
}
