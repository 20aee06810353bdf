//! Only changes that matter are written, with one write for each slice.

use serde_json::json;
use testbed::{Hub, Proxy, fixtures::*, until_eq};

use super::{Backend, SLICES, all_mirrors, backends, mirrors};
use crate::bed::*;

/// A hub for the cluster `a`, whose 120 nodes need two slices.
struct Counting {
    bed: Bed,
    hub: Hub,
    writes_seen: usize,
    _link: Proxy,
}

impl Counting {
    async fn new() -> Self {
        let bed = Bed::new(&[]).await;
        let _link = bed.register("a", &bed.server).await;
        bed.post_all(NODES, (0..120).map(node)).await;
        let args = [
            "--load-balancers",
            "--load-balancer-backend-cidrs=198.18.0.0/16",
        ];
        let hub = bed.hub(&args).await;
        hub.summary_shows(json!({"nodes": {"total": 120}})).await;
        Self {
            bed,
            hub,
            writes_seen: 0,
            _link,
        }
    }

    /// Gives a Service one pod, as the EndpointSlice controller would.
    async fn place_pod(&self, service: &str, node: usize, ready: bool) {
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "addressType": "IPv4",
            "metadata": {"labels": {"kubernetes.io/service-name": service}},
            "endpoints": [{
                "addresses": ["192.0.2.1"],
                "nodeName": format!("node-{node}"),
                "conditions": {"ready": ready},
            }],
        });
        self.bed.apply(&format!("{SLICES}/{service}"), &slice).await;
    }

    async fn add_service(&self, name: &str, policy: &str) {
        self.bed.post(SERVICES, &load_balancer(name, policy)).await;
    }

    /// The writes since the last call, once the hub is idle. None of them may have failed.
    async fn new_writes(&mut self) -> usize {
        settle(&self.hub, "a").await;
        let mut writes = self.bed.writes("hub");
        writes.retain(|write| ["services", "endpointslices"].contains(&write.resource.as_str()));
        writes.extend(self.bed.writes("a"));
        assert!(writes.iter().all(|write| write.code < 300), "{writes:?}");
        writes.len() - std::mem::replace(&mut self.writes_seen, writes.len())
    }
}

#[tokio::test]
async fn a_local_service_follows_its_pods_and_ignores_the_state_of_nodes() {
    let mut counting = Counting::new().await;
    for number in 0..50 {
        let name = format!("local-{number}");
        counting.place_pod(&name, number % 10, true).await;
        counting.add_service(&name, "Local").await;
    }
    until_eq(async || all_mirrors(&counting.bed, SLICES).await.len(), 50).await;
    let writes = counting.new_writes().await;
    assert_eq!(writes, 150, "a claim, a Service and a slice for each");

    let reconciles = counting.hub.reconciles("load-balancers").await;
    heartbeat(&counting.bed, 3, false).await;
    let cordoned = json!({"spec": {"unschedulable": true}, "metadata": {"labels": {"a": "b"}}});
    counting.bed.patch(&node_path(4), &cordoned).await;
    assert_eq!(counting.new_writes().await, 0);
    assert_eq!(counting.hub.reconciles("load-balancers").await, reconciles);

    for name in ["local-3", "local-13", "local-23"] {
        counting.place_pod(name, 3, false).await;
    }
    assert_eq!(counting.new_writes().await, 3);
    let unready = Backend {
        address: node_address(3),
        ready: false,
    };
    assert_eq!(backends(&counting.bed, "local-3").await, [unready]);
}

#[tokio::test]
async fn a_node_that_changes_costs_one_slice_of_each_service() {
    let mut counting = Counting::new().await;
    for name in ["first", "second", "third"] {
        counting.add_service(name, "Cluster").await;
    }
    let writes = counting.new_writes().await;
    assert_eq!(writes, 12, "a claim, a Service and two slices for each");
    assert_eq!(mirrors(&counting.bed, SLICES, "first").await.len(), 2);

    heartbeat(&counting.bed, 3, false).await;
    assert_eq!(counting.new_writes().await, 3);
}

#[tokio::test]
async fn a_node_that_is_excluded_leaving_or_gone_is_no_backend() {
    let mut counting = Counting::new().await;
    counting.place_pod("local", 0, true).await;
    counting.add_service("local", "Local").await;
    counting.add_service("all", "Cluster").await;
    let bed = &counting.bed;
    until_eq(async || backends(bed, "all").await.len(), 120).await;
    until_eq(async || backends(bed, "local").await.len(), 1).await;

    let excluded = |value: &str| {
        labelled(json!({"node.kubernetes.io/exclude-from-external-load-balancers": value}))
    };
    let taint = json!({"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"});
    bed.patch(&node_path(0), &excluded("")).await;
    bed.patch(&node_path(1), &json!({"spec": {"taints": [taint]}}))
        .await;
    bed.patch(&node_path(2), &excluded("false")).await;
    bed.delete(&node_path(100)).await;

    assert!(counting.new_writes().await > 0);
    assert_eq!(backends(&counting.bed, "all").await.len(), 117);
    assert_eq!(backends(&counting.bed, "local").await, []);
}
