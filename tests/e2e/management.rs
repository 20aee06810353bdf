//! WorkloadClusters and their status.

use jiff::Timestamp;
use serde_json::{Value, json};
use testbed::{
    ApiServer, Fault, Hub, Kubeconfig, Proxy, audit::Audited, fixtures::*, until, until_eq,
};

use crate::{bed::*, support::*};

const REPLICA: [&str; 1] = ["--replica-id=one"];

/// The healthy cluster `a` with two nodes, and an idle hub.
async fn one_cluster() -> (Bed, Proxy, Hub) {
    let bed = Bed::new(&[]).await;
    bed.post_all(NODES, (0..2).map(node)).await;
    let link = bed.register("a", &bed.server).await;
    let hub = bed.hub(&REPLICA).await;
    bed.status("a", json!({"nodes": {"total": 2}})).await;
    settle(&hub, "a").await;
    (bed, link, hub)
}

#[tokio::test]
async fn status_and_events_follow_health() {
    let bed = Bed::new(&[]).await;
    bed.post_all(NODES, (0..2).map(node)).await;
    let link = bed.register("a", &bed.server).await;
    bed.status("a", json!({"observedGeneration": -1})).await;
    let _hub = bed.hub(&REPLICA).await;
    let healthy = json!({
        "state": "Healthy",
        "nodes": {"total": 2, "ready": 2},
        "kubernetesVersion": "v1.34.3",
        "replica": "one",
        "observedGeneration": 1,
    });
    bed.status("a", healthy).await;

    link.set(Fault::Refuse);
    let down = json!({"state": "Unreachable", "conditions": [
        {"type": "Ready", "status": "False", "reason": "ConnectionRefused"},
        {"type": "Reconciling", "status": "True"},
    ]});
    bed.status("a", down).await;
    let warned = json!({"items": [
        {"reason": "Unreachable", "type": "Warning", "involvedObject": {"name": "a"}},
    ]});
    bed.shows("/api/v1/namespaces/default/events", warned).await;
}

#[tokio::test]
async fn an_idle_fleet_writes_nothing_and_a_restart_only_one_copy_of_each_history() {
    let (bed, _link, mut hub) = one_cluster().await;
    let dead = bed.register("dead", &bed.server).await;
    bed.status("dead", json!({"nodes": {"total": 2}})).await;
    dead.set(Fault::Refuse);
    bed.status("dead", json!({"state": "Unreachable"})).await;
    settle(&hub, "a").await;
    let before = bed.writes("hub").len();

    settle(&hub, "a").await;
    assert_eq!(bed.writes("hub").len(), before);
    hub.stop().await;
    let stored = bed.items(CLUSTERS).await;
    hub = bed.hub(&REPLICA).await;
    settle(&hub, "a").await;
    assert_eq!(bed.items(CLUSTERS).await, stored);
    let since = &bed.writes("hub")[before..];
    let is_copy = |write: &Audited| write.name.contains("-history-");
    assert!(since.len() == 2 && since.iter().all(is_copy), "{since:?}");
}

#[tokio::test]
async fn a_second_hub_leaves_the_status_to_the_first() {
    let (bed, _link, _hub) = one_cluster().await;
    let before = bed.writes("hub").len();
    let rival = bed.hub(&["--hub-name=rival", "--replica-id=two"]).await;
    let conflict = condition("StatusWritten", "Conflict");
    rival.cluster_shows("a", conflict).await;
    settle(&rival, "a").await;
    assert_eq!(bed.writes("hub").len(), before);
}

#[tokio::test]
async fn many_changes_become_few_status_writes() {
    let (bed, _link, _hub) = one_cluster().await;
    let before = bed.writes("hub").len();
    for flip in 0..60 {
        heartbeat(&bed, 0, flip % 2 == 0).await;
    }
    bed.status("a", json!({"nodes": {"ready": 1}})).await;
    assert!(bed.writes("hub").len() - before < 15);
}

#[tokio::test]
async fn a_suspension_is_kept_in_the_spec_and_new_timings_apply_at_once() {
    let (bed, _link, hub) = one_cluster().await;
    hub.act("a", "suspend").await;
    let suspended = json!({
        "spec": {"suspend": true},
        "status": {"state": "Suspended", "observedGeneration": 2},
    });
    bed.shows(&cluster("a"), suspended).await;

    let hourly = json!({"spec": {"suspend": false, "health": {"probeInterval": "1h"}}});
    bed.patch(&cluster("a"), &hourly).await;
    let probe = &hub.reaches("a", "Healthy").await["probe"];
    let next: Timestamp = probe["nextAttempt"].as_str().unwrap().parse().unwrap();
    assert!(next.duration_since(Timestamp::now()).as_mins() > 50);
}

#[tokio::test]
async fn an_unusable_setting_is_refused_by_the_schema_or_named_in_the_status() {
    let (bed, _link, _hub) = one_cluster().await;
    for spec in [
        json!({"limits": {"qps": 0}}),
        json!({"health": {"backoffMax": "soon"}}),
        json!({"health": {"probeInterval": "0s"}}),
    ] {
        let patch = json!({"spec": spec});
        let (code, _) = bed.request("PATCH", &cluster("a"), Some(&patch)).await;
        assert_eq!(code, 422, "{spec}");
    }

    let interval = |value: &str| json!({"spec": {"health": {"probeInterval": value}}});
    bed.patch(&cluster("a"), &interval("9000h")).await;
    let named = json!({"state": "Healthy", "conditions": [{
        "type": "SettingsValid",
        "status": "False",
        "reason": "InvalidDuration",
    }]});
    let status = bed.status("a", named).await.to_string();
    assert!(status.contains("spec.health.probeInterval is"), "{status}");

    bed.patch(&cluster("a"), &interval("1m30s")).await;
    let stored = async || bed.get(&cluster("a")).await.to_string();
    until(stored, |text| !text.contains("InvalidDuration")).await;
}

#[tokio::test]
async fn the_hub_goes_on_without_its_management_cluster_and_then_catches_up() {
    let (bed, link, hub) = one_cluster().await;
    link.set(Fault::Refuse);
    bed.status("a", json!({"state": "Unreachable"})).await;

    bed.uplink.set(Fault::Refuse);
    let connected = async || hub.metric("clusterhub_management_up", "").await;
    until_eq(connected, 0.0).await;
    link.set(Fault::None);
    hub.reaches("a", "Healthy").await;
    assert_eq!(hub.get("/readyz").await, "ok\n");

    bed.uplink.set(Fault::None);
    bed.status("a", json!({"state": "Healthy"})).await;
}

#[tokio::test]
async fn a_cluster_that_is_recreated_unseen_inherits_nothing() {
    let (bed, _link, hub) = one_cluster().await;
    bed.uplink.set(Fault::Refuse);
    let connected = async || hub.metric("clusterhub_management_up", "").await;
    until_eq(connected, 0.0).await;
    bed.delete(&cluster("a")).await;
    bed.delete(&secret("a")).await;
    let again = own_object("WorkloadCluster", json!({"secretRef": {"name": "a"}}));
    bed.apply(&cluster("a"), &again).await;
    bed.uplink.set(Fault::None);

    let fresh = json!({
        "state": "Invalid",
        "reason": "SecretNotFound",
        "nodes": null,
        "conditions": [{"type": "Stalled"}],
    });
    bed.status("a", fresh).await;
    let transitions = &hub.cluster("a").await["transitions"];
    assert_eq!(transitions.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_missing_crd_or_permission_is_named() {
    let server = ApiServer::shared();
    let powerless = server.api().account("powerless", json!([])).await;
    let without_crds = Kubeconfig::of(&server.url(), "no-crds");
    let without_rights = Kubeconfig::with_token(&server.url(), &powerless);
    for (kubeconfig, words) in [
        (without_crds, "`clusterhub crds`"),
        (without_rights, "cannot list resource"),
    ] {
        let hub = start_hub(&kubeconfig, &[]).await;
        let told = |(code, problem): &(u16, Value)| {
            *code == 503 && problem["detail"].as_str().unwrap().contains(words)
        };
        until(async || hub.request("GET", "/readyz", None).await, told).await;
    }
}
