//! The three reconcilers that follow nodes, together: host endpoints, load balancers and SR-IOV.

use serde_json::{Value, json};
use testbed::{Fault, Hub, Kubeconfig, Proxy, fixtures::*};

use crate::bed::*;

const SRIOV: &str = "/apis/sriovnetwork.openshift.io/v1/namespaces/default/sriovnetworknodestates";
/// The hub, as the cluster `a` knows it.
const USER: &str = "system:serviceaccount:default:a";
const NODE_COUNT: usize = 200;
const ARGS: [&str; 3] = [
    "--host-endpoints=on",
    "--load-balancers=on",
    "--load-balancer-backend-cidrs=198.18.0.0/16",
];

/// An idle hub whose reconcilers select the cluster `a`, and not the cluster `off`.
struct Converged {
    bed: Bed,
    link: Proxy,
    hub: Hub,
    _link_to_off: Proxy,
}

fn all_rights_in(groups: &[&str]) -> Value {
    json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}])
}

fn conditions_once_converged() -> Value {
    json!({"state": "Healthy", "conditions": [
        {"type": "HostEndpointsReady", "status": "True", "counts": {"synced": NODE_COUNT}},
        {"type": "LoadBalancersReady", "status": "True", "counts": {"pending": 2}},
        {"type": "SriovReady", "reason": "SyncFailed", "counts": {"failed": 1}},
    ]})
}

async fn add_failed_sriov_node(bed: &Bed) {
    let state = json!({
        "apiVersion": "sriovnetwork.openshift.io/v1",
        "kind": "SriovNetworkNodeState",
    });
    bed.apply(&format!("{SRIOV}/node-0"), &state).await;
    let card = |address: &str| json!({"pciAddress": address, "numVfs": 4, "totalvfs": 64});
    let failed = json!({"status": {
        "syncStatus": "Failed",
        "lastSyncError": "no driver",
        "interfaces": [card("a"), card("b")],
    }});
    bed.patch(&format!("{SRIOV}/node-0/status"), &failed).await;
}

async fn converged() -> Converged {
    let crds = [
        "hostendpoints.projectcalico.org",
        "sriovnetworknodestates.sriovnetwork.openshift.io",
    ];
    let bed = Bed::new(&crds).await;
    let link = Proxy::to(bed.server.address);
    let token = bed.account("a", all_rights_in(&["*"])).await;
    let kubeconfig = Kubeconfig::with_token(&link.url(), &token);
    register(&bed, "a", &kubeconfig, json!({"on": "yes"})).await;
    let _link_to_off = bed.register("off", &bed.server).await;
    bed.post_all(NODES, (0..NODE_COUNT).map(node)).await;
    bed.post(SERVICES, &load_balancer("all", "Cluster")).await;
    bed.post(SERVICES, &load_balancer("local", "Local")).await;
    add_failed_sriov_node(&bed).await;

    let hub = bed.hub(&ARGS).await;
    hub.cluster_shows("a", conditions_once_converged()).await;
    settle(&hub, "a").await;
    Converged {
        bed,
        link,
        hub,
        _link_to_off,
    }
}

/// The reconcilers' writes, in the workload cluster and in the management cluster.
fn written(bed: &Bed) -> usize {
    let mut mirrors = bed.writes("hub");
    mirrors.retain(|write| ["services", "endpointslices"].contains(&write.resource.as_str()));
    mirrors.len() + bed.writes(USER).len()
}

#[tokio::test]
async fn sriov_state_is_reported_from_its_watch_alone() {
    let bed = Bed::new(&["sriovnetworknodestates.sriovnetwork.openshift.io"]).await;
    let _link = bed.register("a", &bed.server).await;
    bed.post(NODES, &node(0)).await;
    add_failed_sriov_node(&bed).await;
    let hub = bed.hub(&[]).await;

    let nodes = json!({"items": [{"name": "node-0", "sriov": {
        "syncStatus": "Failed",
        "lastSyncError": "no driver",
        "configuredVfs": 8,
        "totalVfs": 128,
    }}]});
    hub.shows("/api/v1/clusters/default/a/nodes", nodes).await;
    bed.status("a", condition("SriovReady", "SyncFailed")).await;
    let labels = r#"cluster_name="a",condition="SriovReady",state="failed""#;
    assert_eq!(hub.metric("clusterhub_cluster_objects", labels).await, 1.0);
    assert_eq!(bed.count("a", "get", "sriovnetworknodestates"), 0);
}

#[tokio::test]
async fn the_reconcilers_share_one_watch_of_nodes_whose_heartbeats_wake_none_of_them() {
    let Converged { bed, hub, .. } = &converged().await;
    assert_eq!(bed.count(USER, "watch", "nodes"), 1);
    for request in bed.server.audit("off") {
        let always_read = ["", "nodes", "namespaces", "sriovnetworknodestates"];
        assert!(
            always_read.contains(&request.resource.as_str()),
            "{request:?}"
        );
    }

    let reads = || {
        let mut requests = bed.server.audit(USER);
        requests.retain(|request| request.is_read() && request.code != 404);
        requests.len()
    };
    let writes_before = written(bed);
    let reads_before = reads();
    let reconciles_before = hub.reconciles("").await;
    for number in 0..NODE_COUNT {
        heartbeat(bed, number, true).await;
    }
    settle(hub, "a").await;
    assert_eq!(written(bed), writes_before);
    assert_eq!(reads(), reads_before);
    assert_eq!(hub.reconciles("").await, reconciles_before);
}

#[tokio::test]
async fn a_restart_an_outage_and_a_forbidden_list_cause_no_write() {
    let Converged { bed, link, hub, .. } = &mut converged().await;
    let before = written(bed);
    hub.stop().await;
    *hub = bed.hub(&ARGS).await;
    hub.cluster_shows("a", conditions_once_converged()).await;
    link.set(Fault::Refuse);
    hub.reaches("a", "Unreachable").await;
    hub.stop().await;

    let without_nodes = [
        "projectcalico.org",
        "crd.projectcalico.org",
        "discovery.k8s.io",
    ];
    bed.account("a", all_rights_in(&without_nodes)).await;
    link.set(Fault::None);
    *hub = bed.hub(&ARGS).await;
    for kind in ["HostEndpointsReady", "LoadBalancersReady", "SriovReady"] {
        bed.status("a", condition(kind, "Forbidden")).await;
    }
    bed.account("a", all_rights_in(&["*"])).await;
    hub.cluster_shows("a", conditions_once_converged()).await;
    assert_eq!(written(bed), before);
}
