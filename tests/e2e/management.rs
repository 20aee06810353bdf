//! WorkloadClusters, their credentials and their status.

use serde_json::{Value, json};
use testbed::{ApiServer, Fault, Kubeconfig, Proxy, fixtures::*, until, until_eq};

use crate::{bed::*, support::*};

#[tokio::test]
async fn status_and_events_follow_health_and_an_idle_fleet_or_a_restart_writes_nothing() {
    let bed = Bed::new(&[]).await;
    bed.api.post_all(NODES, (0..2).map(node)).await;
    let _a = bed.register("a", &bed.server).await;
    let b = bed.register("b", &bed.server).await;
    bed.status("a", json!({"observedGeneration": -1})).await;
    let mut hub = bed.hub(&["--replica-id=one"]).await;
    let healthy = json!({
        "state": "Healthy", "nodes": {"total": 2, "ready": 2}, "kubernetesVersion": "v1.34.3", "replica": "one",
        "observedGeneration": 1,
    });
    bed.status("b", healthy).await;
    b.set(Fault::Refuse);
    let down = json!([
        {"type": "Ready", "status": "False", "reason": "ConnectionRefused"}, {"type": "Reconciling", "status": "True"},
    ]);
    bed.status("b", json!({"state": "Unreachable", "conditions": down}))
        .await;
    let event =
        json!({"reason": "Unreachable", "type": "Warning", "involvedObject": {"name": "b"}});
    bed.api
        .shows(
            "/api/v1/namespaces/default/events",
            json!({"items": [event]}),
        )
        .await;

    settle(&hub, "a").await;
    let before = bed.writes("hub").len();
    settle(&hub, "a").await;
    hub.stop().await;
    hub = bed.hub(&["--replica-id=one"]).await;
    settle(&hub, "a").await;
    assert_eq!(
        bed.writes("hub")[before..].len(),
        0,
        "{:?}",
        &bed.writes("hub")[before..]
    );

    let rival = bed.hub(&["--hub-name=rival", "--replica-id=two"]).await;
    rival
        .shows(
            "/api/v1/clusters/default/a",
            condition("StatusWritten", "Conflict"),
        )
        .await;
    settle(&rival, "a").await;
    assert_eq!(bed.writes("hub").len(), before, "two hubs do not fight");
    drop(rival);

    for flip in 0..60 {
        heartbeat(&bed.api, 0, flip % 2 == 0).await;
    }
    bed.status("a", json!({"nodes": {"ready": 1}})).await;
    assert!(bed.writes("hub").len() - before < 15, "churn is coalesced");

    hub.post("/api/v1/clusters/default/a/suspend", &json!({}))
        .await;
    bed.api
        .shows(
            &cluster("a"),
            json!({"spec": {"suspend": true}, "status": {"state": "Suspended", "observedGeneration": 2}}),
        )
        .await;
    bed.api
        .patch(
            &cluster("a"),
            &json!({"spec": {"suspend": false, "health": {"probeInterval": "1h"}}}),
        )
        .await;
    let next = hub.reaches("a", "Healthy").await["probe"]["nextAttempt"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap();
    assert!(
        next.duration_since(jiff::Timestamp::now()).as_mins() > 50,
        "timings apply live"
    );
    for bad in [
        json!({"limits": {"qps": 0}}),
        json!({"health": {"backoffMax": "soon"}}),
        json!({"health": {"probeInterval": "0s"}}),
    ] {
        assert_eq!(
            bed.api
                .request("PATCH", &cluster("a"), Some(&json!({"spec": bad})))
                .await
                .0,
            422
        );
    }

    // While the management cluster is away the hub goes on, and then catches up, here with a recreated cluster.
    bed.uplink.set(Fault::Refuse);
    until_eq(
        async || hub.metric("clusterhub_management_up", "").await,
        0.0,
    )
    .await;
    b.set(Fault::None);
    hub.reaches("b", "Healthy").await;
    assert_eq!(hub.get("/readyz").await, "ok\n");
    bed.api.delete(&cluster("a")).await;
    bed.api.delete(&format!("{SECRETS}/a")).await;
    let again = json!({
        "apiVersion": "clusterhub.dev/v1alpha1", "kind": "WorkloadCluster", "spec": {"secretRef": {"name": "a"}},
    });
    bed.api.apply(&cluster("a"), &again).await;
    bed.uplink.set(Fault::None);
    bed.status("b", json!({"state": "Healthy"})).await;
    bed.status(
        "a",
        json!({"state": "Invalid", "reason": "SecretNotFound", "nodes": null, "conditions": [{"type": "Stalled"}]}),
    )
    .await;
    assert_eq!(
        hub.get("/api/v1/clusters/default/a").await["transitions"]
            .as_array()
            .unwrap()
            .len(),
        1,
        "it inherits nothing"
    );
}

#[tokio::test]
async fn a_secret_may_rotate_vanish_or_break_without_taking_the_cluster_down() {
    let bed = Bed::new(&[]).await;
    let proxy = Proxy::to(bed.server.address);
    let rules =
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    let rotated = async || {
        Kubeconfig::with_token(
            &proxy.url(),
            &bed.api.account("reader", rules.clone()).await,
        )
    };
    register(&bed.api, "a", &rotated().await, json!({})).await;
    put_secret(&bed.api, "unrelated", json!({"password": "hunter2"})).await;
    let hub = bed.hub(&["--credentials-grace=5s"]).await;
    bed.status(
        "a",
        json!({"state": "Healthy", "conditions": [{"type": "CredentialsValid", "status": "True"}]}),
    )
    .await;
    let history = async || hub.get("/api/v1/clusters/default/a").await["transitions"].clone();
    let steps = history().await;

    for broken in [
        None,
        Some(json!({"value": "users: [{token: hunter2"})),
        Some(json!({"other": "x"})),
    ] {
        let reason = if broken.is_some() {
            "InvalidCredentials"
        } else {
            "SecretNotFound"
        };
        match broken {
            Some(data) => {
                bed.api
                    .patch(
                        &format!("{SECRETS}/a"),
                        &json!({"data": null, "stringData": data}),
                    )
                    .await
            }
            None => {
                bed.api
                    .request("DELETE", &format!("{SECRETS}/a"), None)
                    .await
                    .1
            }
        };
        let status = bed.status("a", condition("CredentialsValid", reason)).await;
        assert!(status["status"]["state"] == "Healthy" && !status.to_string().contains("hunter2"));
        put_secret(&bed.api, "a", json!({"value": rotated().await.text()})).await;
        bed.status("a", condition("CredentialsValid", "Valid"))
            .await;
    }
    assert_eq!((history().await, proxy.dials().len()), (steps, 1));
    let lists = bed.server.audit("system:serviceaccount:default:reader");
    assert_eq!(
        lists
            .iter()
            .filter(|request| request.verb == "list" && request.resource == "nodes")
            .count(),
        1
    );
    assert!(
        bed.server
            .audit("hub")
            .iter()
            .all(|request| request.name != "unrelated")
    );

    let exec = json!({
        "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [hub.folder.path("ran")]},
    });
    put_secret(
        &bed.api,
        "a",
        json!({"value": Kubeconfig::default().with("a", &proxy.url(), exec).text()}),
    )
    .await;
    let status = bed
        .status(
            "a",
            json!({"state": "Invalid", "reason": "InvalidCredentials"}),
        )
        .await;
    assert!(
        status["status"]["message"]
            .as_str()
            .unwrap()
            .contains("exec: plugins are not allowed")
    );
    assert!(!std::fs::exists(hub.folder.path("ran")).unwrap());
    let _trusting = bed
        .hub(&[
            "--insecure-kubeconfig-exec",
            "--selector=!absent",
            "--namespace=default",
        ])
        .await;
    until(
        async || std::fs::exists(hub.folder.path("ran")).unwrap(),
        |ran| *ran,
    )
    .await;
}

#[tokio::test]
async fn a_missing_crd_or_permission_is_named() {
    let server = ApiServer::shared();
    let unprivileged = Kubeconfig::with_token(
        &server.url(),
        &server.api().account("powerless", json!([])).await,
    );
    for (kubeconfig, words) in [
        (
            Kubeconfig::of(&server.url(), "no-crds"),
            "`clusterhub crds`",
        ),
        (unprivileged, "cannot list resource"),
    ] {
        let hub = start_hub(&kubeconfig, &[]).await;
        let told = |(code, problem): &(u16, Value)| {
            *code == 503 && problem["detail"].as_str().unwrap().contains(words)
        };
        until(async || hub.request("GET", "/readyz", None).await, told).await;
    }
}
