//! Discovery, Machines, ClusterProfiles and pauses.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use testbed::{Fault, Kubeconfig, Proxy, fixtures::*, pki::AUTHORITY, until};

use crate::{bed::*, support::*};

const CAPI_CRDS: [&str; 2] = ["clusters.cluster.x-k8s.io", "machines.cluster.x-k8s.io"];

fn capi(name: &str) -> String {
    format!("{CAPI}/clusters/{name}")
}

async fn argo_secret(bed: &Bed, secret: &str, name: &str, server: &str, config: Value) {
    let metadata = json!({"labels": {"argocd.argoproj.io/secret-type": "cluster", "env": "prod"}});
    let data = json!({"name": name, "server": server, "config": config.to_string()});
    bed.api
        .apply(
            &format!("{SECRETS}/{secret}"),
            &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
        )
        .await;
}

fn argo_login() -> Value {
    let pair = AUTHORITY.issue("argo");
    let encode = |pem: &str| STANDARD.encode(pem);
    json!({
        "tlsClientConfig": {
            "insecure": false, "caData": encode(&AUTHORITY.pem()), "certData": encode(&pair.certificate),
            "keyData": encode(&pair.key),
        },
    })
}

#[tokio::test]
async fn cluster_api_clusters_come_and_go_with_their_machines_and_profiles() {
    let bed = Bed::new(&["clusterprofiles.multicluster.x-k8s.io"]).await;
    let hub = bed
        .hub(&["--credentials-grace=3s", "--publish-cluster-profiles"])
        .await;
    let _manual = bed.register("manual", &bed.server).await;
    bed.status("manual", json!({"state": "Healthy"})).await;
    for crd in CAPI_CRDS {
        install_foreign(&bed.api, crd).await;
    }
    let a = bed.capi_cluster("a").await;
    let _same_name = bed.capi_cluster("manual").await;
    let unborn = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "spec": {"paused": false}});
    bed.api.apply(&capi("unborn"), &unborn).await;
    let labels = json!({"region": "north", "app.kubernetes.io/instance": null});
    bed.api
        .shows(
            &cluster("a"),
            json!({"metadata": {"labels": labels}, "status": {"state": "Healthy"}}),
        )
        .await;

    bed.api.post_all(NODES, (0..3).map(node)).await;
    heartbeat(&bed.api, 1, false).await;
    for number in 0..4 {
        capi_machine(&bed.api, "a", number).await;
    }
    bed.api
        .patch(
            &format!("{CAPI}/machines/a-2/status"),
            &json!({"status": {"nodeRef": {"name": "node-2"}}}),
        )
        .await;
    bed.api.delete(&format!("{NODES}/node-2")).await;
    bed.status(
        "a",
        json!({"machines": {"total": 4, "ready": 1, "unhealthy": 1, "nodeLost": 1, "pending": 1}}),
    )
    .await;
    let machines = "/api/v1/clusters/default/a/machines";
    hub.shows(
        machines,
        json!({"stale": false, "items": [{"name": "a-0", "ready": true, "node": "node-0"}]}),
    )
    .await;
    let profile = "/apis/multicluster.x-k8s.io/v1alpha1/namespaces/default/clusterprofiles/a";
    let verdict = |holds: &str| {
        json!({
            "status": {
                "version": {"kubernetes": "1.34.3"}, "conditions": [{"type": "ControlPlaneHealthy", "status": holds}],
            },
        })
    };
    assert_eq!(
        bed.api.shows(profile, verdict("True")).await["metadata"]["labels"]["x-k8s.io/cluster-manager"],
        "clusterhub"
    );
    a.set(Fault::Refuse);
    bed.status("a", json!({"machines": {"total": 4, "unknown": 4}}))
        .await;
    hub.shows(
        machines,
        json!({"stale": true, "items": [{"name": "a-0", "ready": null, "state": "Unknown"}]}),
    )
    .await;
    bed.api.shows(profile, verdict("False")).await;

    let mine = json!({"metadata": {"labels": {"team": "blue"}}, "spec": {"suspend": true, "limits": {"burst": 7}}});
    bed.api.patch(&cluster("a"), &mine).await;
    let changed = json!({
        "labels": {"region": null, "tier": "edge"}, "annotations": {"clusterhub.dev/kubeconfig-secret": "manual"},
    });
    bed.api
        .patch(&capi("a"), &json!({"metadata": changed}))
        .await;
    bed.api
        .shows(
            &cluster("a"),
            json!({
                "metadata": {"labels": {"region": null, "tier": "edge"}}, "spec": {"secretRef": {"name": "manual"}},
            }),
        )
        .await;
    bed.api.shows(&cluster("a"), mine).await;

    let deleted = std::time::Instant::now();
    bed.api.delete(&capi("a")).await;
    bed.api.delete(&capi("manual")).await;
    bed.api.shows(&cluster("a"), Value::Null).await;
    assert!(deleted.elapsed() >= ms(3000), "removal waits out the grace");
    bed.api.shows(profile, Value::Null).await;
    settle(&hub, "manual").await;
    assert_eq!(bed.api.items(CLUSTERS).await.len(), 1);
    assert_eq!(
        bed.api.get(&cluster("manual")).await["metadata"]["generation"],
        1,
        "one that the hub did not make is left alone"
    );
    assert!(
        bed.writes("hub")
            .iter()
            .all(|write| write.resource != "machines")
    );
}

#[tokio::test]
async fn clusters_that_exist_when_their_kind_appears_are_found_and_unpaused() {
    let bed = Bed::new(&CAPI_CRDS).await;
    let _a = bed.capi_cluster("a").await;
    let ours = json!({"annotations": {"clusterhub.dev/paused-by": "clusterhub"}});
    bed.api
        .patch(
            &capi("a"),
            &json!({"metadata": ours, "spec": {"paused": true}}),
        )
        .await;
    let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/clusters.cluster.x-k8s.io";
    let mut versions = bed.api.get(crd).await["spec"]["versions"].take();
    let mut serve = async |name: &str| {
        versions
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|one| one["served"] = json!(one["name"] == name));
        bed.api
            .patch(crd, &json!({"spec": {"versions": versions}}))
            .await;
    };
    serve("none").await;
    bed.api.shows(&capi("a"), Value::Null).await;
    let hub = bed.hub(&["--capi-pause-after=1h"]).await;
    until(
        async || hub.process.log(),
        |log| log.contains("not installed"),
    )
    .await;

    // The list is then handled well before the watch is open.
    bed.uplink.set(Fault::Delay(ms(150)));
    serve("v1beta2").await;
    bed.status("a", json!({"state": "Healthy"})).await;
    bed.api
        .shows(&capi("a"), json!({"spec": {"paused": null}}))
        .await;
}

#[tokio::test]
async fn old_cluster_api_argo_cd_and_labelled_secrets_are_found() {
    let bed = Bed::new(&[]).await;
    bed.api
        .install_crd(&open_crd(
            "clusters.cluster.x-k8s.io",
            "Cluster",
            "v1beta1",
            "Namespaced",
        ))
        .await;
    let url = bed.server.url();
    let old = capi("old").replace("v1beta2", "v1beta1");
    let kubeconfig = Kubeconfig::of(&url, "found").text();
    put_secret(&bed.api, "old-kubeconfig", json!({"value": kubeconfig})).await;
    bed.api
        .apply(
            &old,
            &json!({"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "Cluster"}),
        )
        .await;
    bed.api
        .patch(
            &format!("{old}/status"),
            &json!({"status": {"controlPlaneReady": true}}),
        )
        .await;
    argo_secret(
        &bed,
        "cluster-123",
        "store-17",
        &format!("{url}/"),
        argo_login(),
    )
    .await;
    argo_secret(&bed, "cluster-456", "Not A Name", &url, argo_login()).await;
    argo_secret(
        &bed,
        "cluster-789",
        "in-cluster",
        "https://kubernetes.default.svc",
        json!({"tlsClientConfig": {}}),
    )
    .await;
    put_secret(
        &bed.api,
        "labelled",
        json!({"kubeconfig": format!("\u{feff}{kubeconfig}\r\n")}),
    )
    .await;
    let label = |value: Value| json!({"metadata": {"labels": {"sigs.k8s.io/multicluster-runtime-kubeconfig": value}}});
    bed.api
        .patch(&format!("{SECRETS}/labelled"), &label(json!("true")))
        .await;

    let _hub = bed
        .hub(&[
            "--discover=capi,argocd,secrets",
            "--credentials-grace=500ms",
        ])
        .await;
    for name in ["old", "store-17", "cluster-456", "labelled"] {
        bed.status(name, json!({"state": "Healthy"})).await;
    }
    let own = bed.status("in-cluster", json!({"state": "Invalid"})).await;
    assert!(
        own["status"]["message"]
            .as_str()
            .unwrap()
            .contains("never lends")
            && own["metadata"]["labels"] == json!({"env": "prod"})
    );
    bed.api
        .patch(&format!("{SECRETS}/labelled"), &label(Value::Null))
        .await;
    bed.api.shows(&cluster("labelled"), Value::Null).await;
}

#[tokio::test]
async fn cut_off_clusters_are_paused_within_the_cap_and_only_our_pauses_are_lifted() {
    let bed = Bed::new(&CAPI_CRDS).await;
    let mut proxies = Vec::new();
    for name in ["a", "b", "c", "d", "theirs", "fine"] {
        proxies.push(bed.capi_cluster(name).await);
    }
    let argo = Proxy::to(bed.server.address);
    argo_secret(&bed, "argo-1", "argo-1", &argo.url(), argo_login()).await;
    argo_secret(&bed, "argo-2", "argo-2", &bed.server.url(), argo_login()).await;
    bed.api
        .patch(&capi("theirs"), &json!({"spec": {"paused": true}}))
        .await;
    let args = [
        "--discover=capi,argocd",
        "--capi-pause-after=300ms",
        "--argocd-pause-after=300ms",
    ];
    let mut hub = bed.hub(&args).await;
    let paused = |paused: Value, by: Value| {
        json!({
            "spec": {"paused": paused}, "metadata": {"annotations": {"clusterhub.dev/paused-by": by}},
        })
    };
    let ours = paused(json!(true), json!("clusterhub"));
    let lifted = paused(Value::Null, Value::Null);
    let skipping = |skip: Value| json!({"metadata": {"annotations": {"argocd.argoproj.io/skip-reconcile": skip}}});

    [0, 1, 2, 4]
        .into_iter()
        .map(|index| &proxies[index])
        .chain([&argo])
        .for_each(|proxy| proxy.set(Fault::Refuse));
    for name in ["a", "b", "c"] {
        bed.api.shows(&capi(name), ours.clone()).await;
    }
    bed.api
        .shows(&format!("{SECRETS}/argo-1"), skipping(json!("true")))
        .await;
    proxies[3].set(Fault::Refuse);
    bed.status("d", json!({"state": "Unreachable"})).await;
    hub.stop().await;
    hub = bed.hub(&args).await;
    settle(&hub, "fine").await;
    assert!(
        testbed::api::contains(&bed.api.get(&capi("d")).await, &lifted),
        "half of the clusters are paused already"
    );

    // A 401 is an answer, and only Cluster API can mend it.
    put_secret(
        &bed.api,
        "a-kubeconfig",
        json!({"value": Kubeconfig::with_token(&proxies[0].url(), "expired").text()}),
    )
    .await;
    [0, 4]
        .into_iter()
        .for_each(|index| proxies[index].set(Fault::None));
    bed.api.shows(&capi("a"), lifted.clone()).await;
    bed.api.shows(&capi("d"), ours.clone()).await;

    bed.api
        .patch(&capi("b"), &json!({"spec": {"paused": null}}))
        .await;
    for (name, annotations) in [
        ("c", json!({})),
        (
            "d",
            json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""}),
        ),
    ] {
        bed.api
            .patch(&capi(name), &json!({"metadata": {"finalizers": ["example.com/hold"], "annotations": annotations}}))
            .await;
        bed.api.delete(&capi(name)).await;
    }
    bed.api.shows(&capi("c"), lifted.clone()).await;
    settle(&hub, "fine").await;
    for (name, expected) in [
        ("b", &lifted),
        ("d", &ours),
        ("theirs", &paused(json!(true), Value::Null)),
    ] {
        assert!(
            testbed::api::contains(&bed.api.get(&capi(name)).await, expected),
            "{name}"
        );
    }

    hub.stop().await;
    bed.api
        .patch(
            &cluster("fine"),
            &json!({"metadata": {"finalizers": ["clusterhub.dev/clusterhub", "example.com/hold"]}}),
        )
        .await;
    let release = [
        "release",
        "--kubeconfig",
        &hub.folder.path("kubeconfig"),
        "--dry-run",
    ];
    let before = bed.writes("hub").len();
    let (code, plan) = command(&release).await;
    assert!(
        code == 0
            && plan.contains("secrets default/argo-1: would remove the pause")
            && bed.writes("hub").len() == before,
        "{plan}"
    );
    assert_eq!(command(&release[..3]).await.0, 0);
    bed.api
        .shows(&format!("{SECRETS}/argo-1"), skipping(Value::Null))
        .await;
    bed.api
        .shows(&capi("d"), paused(json!(true), Value::Null))
        .await;
    assert_eq!(
        bed.api.get(&cluster("fine")).await["metadata"]["finalizers"],
        json!(["example.com/hold"])
    );
    until(
        async || command(&release[..3]).await.1,
        |output| output == "nothing to release\n",
    )
    .await;
}
