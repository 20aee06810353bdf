//! Discovery, Machines and ClusterProfiles.

use std::time::Instant;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use testbed::{Fault, Kubeconfig, fixtures::*, pki::AUTHORITY};

use crate::{bed::*, support::*};

pub const CAPI_CRDS: [&str; 2] = ["clusters.cluster.x-k8s.io", "machines.cluster.x-k8s.io"];

pub async fn argo_secret(bed: &Bed, secret_name: &str, name: &str, server: &str, config: Value) {
    let object = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"labels": {"argocd.argoproj.io/secret-type": "cluster", "env": "prod"}},
        "stringData": {"name": name, "server": server, "config": config.to_string()},
    });
    bed.apply(&secret(secret_name), &object).await;
}

/// Registers a cluster with Argo CD, with a client certificate.
pub async fn argo_cluster(bed: &Bed, secret_name: &str, name: &str, server: &str) {
    let pair = AUTHORITY.issue("argo");
    let config = json!({"tlsClientConfig": {
        "insecure": false,
        "caData": STANDARD.encode(AUTHORITY.pem()),
        "certData": STANDARD.encode(pair.certificate),
        "keyData": STANDARD.encode(pair.key),
    }});
    argo_secret(bed, secret_name, name, server, config).await;
}

fn healthy() -> Value {
    json!({"state": "Healthy"})
}

#[tokio::test]
async fn a_cluster_api_cluster_is_found_once_it_is_up_and_removed_after_a_grace() {
    let bed = Bed::new(&[]).await;
    let hub = bed.hub(&["--credentials-grace=3s"]).await;
    hub.logs("not installed").await;
    for crd in CAPI_CRDS {
        install_foreign(&bed, crd).await;
    }
    let unborn = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "Cluster",
        "spec": {"paused": false},
    });
    bed.apply(&capi("unborn"), &unborn).await;
    let _link = bed.capi_cluster("a").await;
    bed.status("a", healthy()).await;
    assert_eq!(bed.items(CLUSTERS).await.len(), 1);

    let deleted = Instant::now();
    bed.delete(&capi("a")).await;
    bed.shows(&cluster("a"), Value::Null).await;
    assert!(deleted.elapsed() >= ms(3000));
}

#[tokio::test]
async fn discovery_follows_its_source_and_keeps_what_a_person_has_set() {
    let bed = Bed::new(&CAPI_CRDS).await;
    let _link = bed.capi_cluster("a").await;
    let _hub = bed.hub(&[]).await;
    let copied = labelled(json!({"region": "north", "app.kubernetes.io/instance": null}));
    bed.shows(&cluster("a"), copied).await;

    let by_hand = json!({
        "metadata": {"labels": {"team": "blue"}},
        "spec": {"suspend": true, "limits": {"burst": 7}},
    });
    bed.patch(&cluster("a"), &by_hand).await;
    let changed = json!({"metadata": {
        "labels": {"region": null, "tier": "edge"},
        "annotations": {"clusterhub.dev/kubeconfig-secret": "other"},
    }});
    bed.patch(&capi("a"), &changed).await;
    let followed = json!({
        "metadata": {"labels": {"region": null, "tier": "edge"}},
        "spec": {"secretRef": {"name": "other"}},
    });
    bed.shows(&cluster("a"), followed).await;
    bed.assert_has(&cluster("a"), &by_hand).await;
}

#[tokio::test]
async fn a_workload_cluster_that_a_person_made_is_neither_changed_nor_removed() {
    let bed = Bed::new(&CAPI_CRDS).await;
    let _manual = bed.register("manual", &bed.server).await;
    let _same_name = bed.capi_cluster("manual").await;
    let _found = bed.capi_cluster("found").await;
    let hub = bed.hub(&["--credentials-grace=500ms"]).await;
    bed.status("found", healthy()).await;

    bed.delete(&capi("manual")).await;
    bed.delete(&capi("found")).await;
    bed.shows(&cluster("found"), Value::Null).await;
    settle(&hub, "manual").await;
    let untouched = json!({"metadata": {"generation": 1}});
    bed.assert_has(&cluster("manual"), &untouched).await;
}

#[tokio::test]
async fn machines_are_matched_with_nodes_and_are_unknown_in_an_outage() {
    let bed = Bed::new(&CAPI_CRDS).await;
    let link = bed.capi_cluster("a").await;
    let hub = bed.hub(&[]).await;
    bed.post_all(NODES, (0..3).map(node)).await;
    heartbeat(&bed, 1, false).await;
    for number in 0..4 {
        capi_machine(&bed, "a", number).await;
    }
    let joined = json!({"status": {"nodeRef": {"name": "node-2"}}});
    bed.patch(&format!("{CAPI}/machines/a-2/status"), &joined)
        .await;
    bed.delete(&node_path(2)).await;

    let counts = json!({"total": 4, "ready": 1, "unhealthy": 1, "nodeLost": 1, "pending": 1});
    bed.status("a", json!({"machines": counts})).await;
    let machines = "/api/v1/clusters/default/a/machines";
    let ready = json!({"name": "a-0", "ready": true, "node": "node-0"});
    hub.shows(machines, json!({"stale": false, "items": [ready]}))
        .await;

    link.set(Fault::Refuse);
    let counts = json!({"total": 4, "unknown": 4});
    bed.status("a", json!({"machines": counts})).await;
    let unknown = json!({"name": "a-0", "ready": null, "state": "Unknown"});
    hub.shows(machines, json!({"stale": true, "items": [unknown]}))
        .await;
    let writes = bed.writes("hub");
    assert!(writes.iter().all(|write| write.resource != "machines"));
}

#[tokio::test]
async fn a_cluster_profile_follows_health_and_goes_with_its_cluster() {
    let bed = Bed::new(&["clusterprofiles.multicluster.x-k8s.io"]).await;
    let link = bed.register("a", &bed.server).await;
    let _hub = bed.hub(&["--publish-cluster-profiles"]).await;
    let profile = format!("{PROFILES}/a");
    let with_health = |status: &str| {
        json!({
            "metadata": {"labels": {"x-k8s.io/cluster-manager": "clusterhub"}},
            "status": {
                "version": {"kubernetes": "1.34.3"},
                "conditions": [{"type": "ControlPlaneHealthy", "status": status}],
            },
        })
    };
    bed.shows(&profile, with_health("True")).await;
    link.set(Fault::Refuse);
    bed.shows(&profile, with_health("False")).await;
    bed.delete(&cluster("a")).await;
    bed.shows(&profile, Value::Null).await;
}

#[tokio::test]
async fn clusters_that_exist_when_their_kind_appears_are_found_and_unpaused() {
    let bed = Bed::new(&CAPI_CRDS).await;
    let _link = bed.capi_cluster("a").await;
    let paused_by_us = json!({
        "metadata": {"annotations": {"clusterhub.dev/paused-by": "clusterhub"}},
        "spec": {"paused": true},
    });
    bed.patch(&capi("a"), &paused_by_us).await;
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/clusters.cluster.x-k8s.io";
    let mut versions = bed.get(crd).await["spec"]["versions"].take();
    let mut serve_only = async |name: &str| {
        for version in versions.as_array_mut().unwrap() {
            version["served"] = json!(version["name"] == name);
        }
        let patch = json!({"spec": {"versions": versions}});
        bed.patch(crd, &patch).await;
    };
    serve_only("none").await;
    bed.shows(&capi("a"), Value::Null).await;
    let hub = bed.hub(&["--capi-pause-after=1h"]).await;
    hub.logs("not installed").await;

    // With this delay, the list is handled well before the watch is open.
    bed.uplink.set(Fault::Delay(ms(150)));
    serve_only("v1beta2").await;
    bed.status("a", healthy()).await;
    bed.shows(&capi("a"), json!({"spec": {"paused": null}}))
        .await;
}

#[tokio::test]
async fn a_cluster_of_the_older_cluster_api_version_is_found() {
    let bed = Bed::new(&[]).await;
    let crd = open_crd(CAPI_CRDS[0], "Cluster", "v1beta1", "Namespaced");
    bed.install_crd(&crd).await;
    let kubeconfig = Kubeconfig::of(&bed.server.url(), "found").text();
    put_secret(&bed, "old-kubeconfig", json!({"value": kubeconfig})).await;
    let path = capi("old").replace("v1beta2", "v1beta1");
    let old = json!({"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "Cluster"});
    bed.apply(&path, &old).await;
    let up = json!({"status": {"controlPlaneReady": true}});
    bed.patch(&format!("{path}/status"), &up).await;

    let _hub = bed.hub(&[]).await;
    bed.status("old", healthy()).await;
}

#[tokio::test]
async fn argo_cd_clusters_are_found_but_never_get_the_hubs_own_credentials() {
    let bed = Bed::new(&[]).await;
    let url = bed.server.url();
    argo_cluster(&bed, "cluster-123", "store-17", &format!("{url}/")).await;
    argo_cluster(&bed, "cluster-456", "Not A Name", &url).await;
    let no_login = json!({"tlsClientConfig": {}});
    let local = "https://kubernetes.default.svc";
    argo_secret(&bed, "cluster-000", "in-cluster", local, no_login.clone()).await;
    argo_secret(&bed, "cluster-789", "no-login", &url, no_login).await;

    let _hub = bed.hub(&["--discover=capi,argocd,secrets"]).await;
    bed.status("store-17", healthy()).await;
    bed.status("cluster-456", healthy()).await;
    let remote = bed.status("no-login", json!({"state": "Invalid"})).await;
    assert_says(&remote["status"]["message"], "never lends");
    assert_eq!(remote["metadata"]["labels"], json!({"env": "prod"}));
    bed.assert_has(&cluster("in-cluster"), &Value::Null).await;
}

#[tokio::test]
async fn a_secret_is_a_cluster_for_as_long_as_it_has_the_label() {
    let bed = Bed::new(&[]).await;
    let kubeconfig = Kubeconfig::of(&bed.server.url(), "found").text();
    let as_saved_on_windows = format!("\u{feff}{kubeconfig}\r\n");
    put_secret(&bed, "labelled", json!({"kubeconfig": as_saved_on_windows})).await;
    let set_label = async |value: Value| {
        let label = json!({"sigs.k8s.io/multicluster-runtime-kubeconfig": value});
        bed.patch(&secret("labelled"), &labelled(label)).await;
    };
    set_label(json!("true")).await;
    let args = ["--discover=secrets", "--credentials-grace=500ms"];
    let _hub = bed.hub(&args).await;
    bed.status("labelled", healthy()).await;

    set_label(Value::Null).await;
    bed.shows(&cluster("labelled"), Value::Null).await;
}
