//! Calico's HostEndpoints.

use serde_json::{Value, json};
use testbed::{Hub, Proxy, fixtures::*, until_eq};

use crate::bed::*;

const V1: &str = "crd.projectcalico.org/v1";
const V1_CRD: &str = "hostendpoints.crd.projectcalico.org";

fn endpoint(version: &str, node: usize) -> String {
    format!("/apis/{version}/hostendpoints/node-{node}-auto-hep")
}

/// What the hub makes for node 0.
fn first_endpoint() -> Value {
    json!({
        "metadata": {"labels": {
            "kubernetes.io/os": "linux",
            "clusterhub.dev/hub": "clusterhub",
            "stray": null,
        }},
        "spec": {
            "node": "node-0",
            "interfaceName": "*",
            "expectedIPs": [node_address(0)],
            "profiles": ["projectcalico-default-allow"],
        },
    })
}

fn not_ready(reason: &str) -> Value {
    condition("HostEndpointsReady", reason)
}

/// A hub for the cluster `a`, which has one node and these CRDs.
async fn one_node(crds: &[&str]) -> (Bed, Proxy, Hub) {
    let bed = Bed::new(crds).await;
    let link = bed.register("a", &bed.server).await;
    bed.post(NODES, &node(0)).await;
    let hub = bed.hub(&["--host-endpoints"]).await;
    (bed, link, hub)
}

#[tokio::test]
async fn nothing_is_made_without_the_crd_or_while_calico_makes_its_own() {
    let (bed, _link, hub) = one_node(&[]).await;
    bed.status("a", not_ready("CrdNotFound")).await;

    let resource = "kubecontrollersconfigurations.crd.projectcalico.org";
    let kind = "KubeControllersConfiguration";
    bed.install_crd(&open_crd(resource, kind, "v1", "Cluster"))
        .await;
    let set_auto_create = async |setting: &str| {
        let spec = json!({"controllers": {"node": {"hostEndpoint": {"autoCreate": setting}}}});
        let object = json!({"apiVersion": V1, "kind": kind, "spec": spec});
        let path = format!("/apis/{V1}/kubecontrollersconfigurations/default");
        bed.apply(&path, &object).await;
    };
    set_auto_create("Enabled").await;
    let cached = json!({"caches": [{"resource": resource, "objects": 1}]});
    hub.cluster_shows("a", cached).await;
    install_foreign(&bed, V1_CRD).await;
    bed.status("a", not_ready("CalicoAutoCreate")).await;
    assert!(bed.writes("a").is_empty());

    set_auto_create("Disabled").await;
    bed.shows(&endpoint(V1, 0), first_endpoint()).await;
}

#[tokio::test]
async fn an_endpoint_that_calico_made_is_left_alone_until_it_is_gone() {
    let (bed, _link, hub) = one_node(&[V1_CRD]).await;
    let calicos = json!({
        "apiVersion": V1,
        "kind": "HostEndpoint",
        "metadata": {"labels": {"projectcalico.org/created-by": "calico-kube-controllers"}},
        "spec": {"node": "node-1", "interfaceName": "*"},
    });
    bed.apply(&endpoint(V1, 1), &calicos).await;
    settle(&hub, "a").await;
    bed.post(NODES, &node(1)).await;
    bed.status("a", not_ready("Conflict")).await;
    let writes = bed.writes("a");
    assert!(writes.iter().all(|write| write.name != "node-1-auto-hep"));

    bed.delete(&endpoint(V1, 1)).await;
    let ours = labelled(json!({"clusterhub.dev/hub": "clusterhub"}));
    bed.shows(&endpoint(V1, 1), ours).await;
}

#[tokio::test]
async fn an_edited_endpoint_is_repaired_even_after_calicos_client_rewrote_it() {
    let (bed, _link, _hub) = one_node(&[V1_CRD]).await;
    let path = endpoint(V1, 0);
    bed.shows(&path, first_endpoint()).await;
    let edit = json!({"spec": {"interfaceName": "eth0"}, "metadata": {"labels": {"stray": "x"}}});
    bed.patch(&path, &edit).await;
    let metadata = &bed.shows(&path, first_endpoint()).await["metadata"];

    // Calico's client moves the real metadata into an annotation.
    let real = json!({"labels": metadata["labels"], "annotations": metadata["annotations"]});
    let rewritten = json!({"metadata": {
        "labels": null,
        "annotations": {
            "clusterhub.dev/owner": null,
            "projectcalico.org/metadata": real.to_string(),
        },
    }});
    bed.patch(&path, &rewritten).await;
    bed.patch(&node_path(0), &labelled(json!({"rack": "7"})))
        .await;
    let followed = json!({"metadata": {
        "labels": {"rack": "7"},
        "annotations": {"projectcalico.org/metadata": null},
    }});
    bed.shows(&path, followed).await;
}

#[tokio::test]
async fn endpoints_come_and_go_with_their_nodes_and_none_is_created_twice() {
    let (bed, _link, _hub) = one_node(&[V1_CRD]).await;
    bed.shows(&endpoint(V1, 0), first_endpoint()).await;
    for number in 1..=20 {
        bed.post(NODES, &node(number)).await;
        bed.patch(&node_path(number), &labelled(json!({"rack": "8"})))
            .await;
    }
    let in_the_rack = format!("/apis/{V1}/hostendpoints?labelSelector=rack%3D8");
    until_eq(async || bed.items(&in_the_rack).await.len(), 20).await;
    let writes = bed.writes("a");
    assert!(writes.iter().all(|write| write.code < 300), "{writes:?}");
    assert_eq!(bed.count("a", "create", "hostendpoints"), 21);

    bed.delete(&node_path(2)).await;
    bed.shows(&endpoint(V1, 2), Value::Null).await;
}

#[tokio::test]
async fn calicos_v3_api_is_used_once_it_appears() {
    let (bed, _link, _hub) = one_node(&[V1_CRD]).await;
    bed.shows(&endpoint(V1, 0), first_endpoint()).await;
    install_foreign(&bed, "hostendpoints.projectcalico.org").await;
    let v3 = endpoint("projectcalico.org/v3", 0);
    bed.shows(&v3, json!({"spec": {"node": "node-0"}})).await;
}
