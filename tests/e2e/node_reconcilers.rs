//! Host endpoints and SR-IOV, and the quiet of all three node reconcilers.

use serde_json::{Value, json};
use testbed::{Fault, Kubeconfig, fixtures::*, until_eq};

use crate::bed::*;

const SRIOV: &str = "/apis/sriovnetwork.openshift.io/v1/namespaces/default/sriovnetworknodestates";

fn endpoint(version: &str, node: usize) -> String {
    format!("/apis/{version}/hostendpoints/node-{node}-auto-hep")
}

#[tokio::test]
async fn heartbeats_a_restart_an_outage_and_a_forbidden_list_cause_no_write() {
    let bed = Bed::new(&[
        "hostendpoints.projectcalico.org",
        "sriovnetworknodestates.sriovnetwork.openshift.io",
    ])
    .await;
    let proxy = testbed::Proxy::to(bed.server.address);
    let user = "system:serviceaccount:default:a";
    let rules =
        |groups: &[&str]| json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]);
    register(
        &bed.api,
        "a",
        &Kubeconfig::with_token(&proxy.url(), &bed.api.account("a", rules(&["*"])).await),
        json!({"on": "yes"}),
    )
    .await;
    let _off = bed.register("off", &bed.server).await;
    bed.api.post_all(NODES, (0..200).map(node)).await;
    bed.api
        .post_all(
            "/api/v1/namespaces/default/services",
            [
                load_balancer("all", "Cluster"),
                load_balancer("local", "Local"),
            ],
        )
        .await;
    bed.api
        .apply(
            &format!("{SRIOV}/node-0"),
            &json!({"apiVersion": "sriovnetwork.openshift.io/v1", "kind": "SriovNetworkNodeState"}),
        )
        .await;
    let card = |address: &str| json!({"pciAddress": address, "numVfs": 4, "totalvfs": 64});
    let failed = json!({"status": {"syncStatus": "Failed", "lastSyncError": "no driver", "interfaces": [card("a"), card("b")]}});
    bed.api
        .patch(&format!("{SRIOV}/node-0/status"), &failed)
        .await;
    let args = [
        "--host-endpoints=on",
        "--load-balancers=on",
        "--load-balancer-backend-cidrs=198.18.0.0/16",
    ];
    let mut hub = bed.hub(&args).await;
    let converged = json!({"state": "Healthy", "conditions": [
        {"type": "HostEndpointsReady", "status": "True", "counts": {"synced": 200}},
        {"type": "LoadBalancersReady", "status": "True", "counts": {"pending": 2}},
        {"type": "SriovReady", "reason": "SyncFailed", "counts": {"failed": 1}},
    ]});
    hub.shows("/api/v1/clusters/default/a", converged.clone())
        .await;
    let sriov = json!({"syncStatus": "Failed", "lastSyncError": "no driver", "configuredVfs": 8, "totalVfs": 128});
    hub.shows(
        "/api/v1/clusters/default/a/nodes",
        json!({"items": [{"name": "node-0", "sriov": sriov}]}),
    )
    .await;
    assert_eq!(
        hub.metric(
            "clusterhub_cluster_objects",
            r#"cluster_name="a",condition="SriovReady",state="failed""#
        )
        .await,
        1.0
    );
    settle(&hub, "a").await;
    assert!(bed.server.audit("off").iter().all(|request| {
        ["", "nodes", "namespaces", "sriovnetworknodestates"].contains(&request.resource.as_str())
    }));
    assert_eq!(
        bed.server
            .audit(user)
            .iter()
            .filter(|request| request.verb == "watch" && request.resource == "nodes")
            .count(),
        1
    );

    let written = || {
        bed.writes(user).len()
            + bed
                .writes("hub")
                .iter()
                .filter(|write| ["services", "endpointslices"].contains(&write.resource.as_str()))
                .count()
    };
    let reads = || {
        bed.server
            .audit(user)
            .iter()
            .filter(|request| request.is_read() && request.code != 404)
            .count()
    };
    let before = written();
    let read = reads();
    let reconciles = hub.metric("controller_runtime_reconcile_total", "").await;
    for number in 0..200 {
        heartbeat(&bed.api, number, true).await;
    }
    settle(&hub, "a").await;
    assert_eq!(
        (
            written(),
            reads(),
            hub.metric("controller_runtime_reconcile_total", "").await
        ),
        (before, read, reconciles)
    );

    hub.stop().await;
    hub = bed.hub(&args).await;
    hub.shows("/api/v1/clusters/default/a", converged.clone())
        .await;
    proxy.set(Fault::Refuse);
    hub.reaches("a", "Unreachable").await;
    hub.stop().await;
    bed.api
        .account(
            "a",
            rules(&[
                "projectcalico.org",
                "crd.projectcalico.org",
                "discovery.k8s.io",
            ]),
        )
        .await;
    proxy.set(Fault::None);
    hub = bed.hub(&args).await;
    for kind in ["HostEndpointsReady", "LoadBalancersReady", "SriovReady"] {
        bed.status("a", condition(kind, "Forbidden")).await;
    }
    bed.api.account("a", rules(&["*"])).await;
    hub.shows("/api/v1/clusters/default/a", converged).await;
    assert_eq!(written(), before);
    assert!(
        bed.server
            .audit(user)
            .iter()
            .all(|request| request.verb != "get" || request.resource != "sriovnetworknodestates")
    );
}

#[tokio::test]
async fn host_endpoints_follow_nodes_and_leave_calicos_own_alone() {
    let bed = Bed::new(&[]).await;
    let v1 = "crd.projectcalico.org/v1";
    let v3 = "projectcalico.org/v3";
    let _a = bed.register("a", &bed.server).await;
    bed.api.post_all(NODES, (0..2).map(node)).await;
    let hub = bed.hub(&["--host-endpoints"]).await;
    bed.status("a", condition("HostEndpointsReady", "CrdNotFound"))
        .await;

    let crd = open_crd(
        "kubecontrollersconfigurations.crd.projectcalico.org",
        "KubeControllersConfiguration",
        "v1",
        "Cluster",
    );
    bed.api.install_crd(&crd).await;
    let auto_create = async |setting: &str| {
        let spec = json!({"controllers": {"node": {"hostEndpoint": {"autoCreate": setting}}}});
        let path = format!("/apis/{v1}/kubecontrollersconfigurations/default");
        bed.api
            .apply(
                &path,
                &json!({"apiVersion": v1, "kind": "KubeControllersConfiguration", "spec": spec}),
            )
            .await;
    };
    auto_create("Enabled").await;
    hub.shows(
        "/api/v1/clusters/default/a",
        json!({"caches": [{"resource": "kubecontrollersconfigurations.crd.projectcalico.org", "objects": 1}]}),
    )
    .await;
    install_foreign(&bed.api, "hostendpoints.crd.projectcalico.org").await;
    bed.status("a", condition("HostEndpointsReady", "CalicoAutoCreate"))
        .await;
    let calicos = json!({
        "apiVersion": v1, "kind": "HostEndpoint", "spec": {"node": "node-1", "interfaceName": "*"},
        "metadata": {"labels": {"projectcalico.org/created-by": "calico-kube-controllers"}},
    });
    bed.api.apply(&endpoint(v1, 1), &calicos).await;
    assert!(bed.writes("a").is_empty());

    auto_create("Disabled").await;
    let spec = json!({
        "node": "node-0", "interfaceName": "*", "expectedIPs": [node_address(0)],
        "profiles": ["projectcalico-default-allow"],
    });
    let wanted = json!({
        "spec": spec,
        "metadata": {"labels": {"kubernetes.io/os": "linux", "clusterhub.dev/hub": "clusterhub", "stray": null}},
    });
    bed.api.shows(&endpoint(v1, 0), wanted.clone()).await;
    bed.status("a", condition("HostEndpointsReady", "Conflict"))
        .await;
    assert!(
        bed.writes("a")
            .iter()
            .all(|write| write.name != "node-1-auto-hep")
    );
    bed.api.delete(&endpoint(v1, 1)).await;
    bed.api
        .shows(
            &endpoint(v1, 1),
            json!({"metadata": {"labels": {"clusterhub.dev/hub": "clusterhub"}}}),
        )
        .await;

    bed.api
        .patch(
            &endpoint(v1, 0),
            &json!({"spec": {"interfaceName": "eth0"}, "metadata": {"labels": {"stray": "x"}}}),
        )
        .await;
    let stored = bed.api.shows(&endpoint(v1, 0), wanted).await;
    // As Calico's client rewrites it: the real metadata moves into an annotation.
    let real =
        json!({"labels": stored["metadata"]["labels"], "annotations": stored["metadata"]["annotations"]}).to_string();
    let wrapped = json!({"labels": null, "annotations": {"clusterhub.dev/owner": null, "projectcalico.org/metadata": real}});
    bed.api
        .patch(&endpoint(v1, 0), &json!({"metadata": wrapped}))
        .await;
    bed.api
        .patch(
            &format!("{NODES}/node-0"),
            &json!({"metadata": {"labels": {"rack": "7"}}}),
        )
        .await;
    bed.api
        .shows(
            &endpoint(v1, 0),
            json!({"metadata": {"labels": {"rack": "7"}, "annotations": {"projectcalico.org/metadata": null}}}),
        )
        .await;

    for number in 2..22 {
        bed.api.post(NODES, &node(number)).await;
        bed.api
            .patch(
                &format!("{NODES}/node-{number}"),
                &json!({"metadata": {"labels": {"rack": "8"}}}),
            )
            .await;
    }
    until_eq(
        async || {
            bed.api
                .items(&format!("/apis/{v1}/hostendpoints?labelSelector=rack%3D8"))
                .await
                .len()
        },
        20,
    )
    .await;
    let writes = bed.writes("a");
    assert!(
        writes.iter().all(|write| write.code < 300)
            && writes.iter().filter(|write| write.verb == "create").count() == 22,
        "{writes:?}"
    );
    bed.api.delete(&format!("{NODES}/node-2")).await;
    bed.api.shows(&endpoint(v1, 2), Value::Null).await;

    install_foreign(&bed.api, "hostendpoints.projectcalico.org").await;
    bed.api
        .shows(&endpoint(v3, 0), json!({"spec": {"node": "node-0"}}))
        .await;
}
