//! Pausing Cluster API and Argo CD for clusters that are cut off.

use serde_json::{Value, json};
use testbed::{Fault, Hub, Kubeconfig, Proxy, fixtures::*};

use crate::{
    bed::*,
    discovery::{CAPI_CRDS, argo_cluster},
    support::*,
};

const PAUSING: [&str; 3] = [
    "--discover=capi,argocd",
    "--capi-pause-after=300ms",
    "--argocd-pause-after=300ms",
];

fn pause(paused: Value, by: Value) -> Value {
    json!({
        "metadata": {"annotations": {"clusterhub.dev/paused-by": by}},
        "spec": {"paused": paused},
    })
}

fn paused_by_the_hub() -> Value {
    pause(json!(true), json!("clusterhub"))
}

fn paused_by_another() -> Value {
    pause(json!(true), Value::Null)
}

fn not_paused() -> Value {
    pause(Value::Null, Value::Null)
}

fn argo_skips(skips: Value) -> Value {
    annotated(json!({"argocd.argoproj.io/skip-reconcile": skips}))
}

/// Four Cluster API clusters, so two may be paused. `a` is cut off and paused, and `fine` is not.
struct Outage {
    bed: Bed,
    hub: Hub,
    link_to_a: Proxy,
    _other_links: Vec<Proxy>,
}

async fn outage() -> Outage {
    let bed = Bed::new(&CAPI_CRDS).await;
    let link_to_a = bed.capi_cluster("a").await;
    let mut _other_links = Vec::new();
    for name in ["fine", "also-fine", "fine-too"] {
        _other_links.push(bed.capi_cluster(name).await);
    }
    let hub = bed.hub(&PAUSING).await;
    link_to_a.set(Fault::Refuse);
    bed.shows(&capi("a"), paused_by_the_hub()).await;
    Outage {
        bed,
        hub,
        link_to_a,
        _other_links,
    }
}

/// Deletes a Cluster that a finalizer holds.
async fn begin_deletion(bed: &Bed, name: &str, annotations: Value) {
    let metadata = json!({"finalizers": ["example.com/hold"], "annotations": annotations});
    bed.patch(&capi(name), &json!({"metadata": metadata})).await;
    bed.delete(&capi(name)).await;
}

#[tokio::test]
async fn at_most_half_of_the_clusters_are_paused_even_across_a_restart() {
    let bed = Bed::new(&CAPI_CRDS).await;
    let first = bed.capi_cluster("first").await;
    let second = bed.capi_cluster("second").await;
    let third = bed.capi_cluster("third").await;
    let _fine = bed.capi_cluster("fine").await;
    let mut hub = bed.hub(&PAUSING).await;
    for (name, link) in [("first", &first), ("second", &second)] {
        link.set(Fault::Refuse);
        bed.shows(&capi(name), paused_by_the_hub()).await;
    }
    third.set(Fault::Refuse);
    bed.status("third", json!({"state": "Unreachable"})).await;
    hub.stop().await;
    hub = bed.hub(&PAUSING).await;
    settle(&hub, "fine").await;
    bed.assert_has(&capi("third"), &not_paused()).await;

    first.set(Fault::None);
    bed.shows(&capi("first"), not_paused()).await;
    bed.shows(&capi("third"), paused_by_the_hub()).await;
}

#[tokio::test]
async fn a_cluster_that_answers_401_is_unpaused_since_only_cluster_api_can_mend_that() {
    let Outage { bed, link_to_a, .. } = &outage().await;
    let expired = Kubeconfig::with_token(&link_to_a.url(), "expired");
    put_secret(bed, "a-kubeconfig", json!({"value": expired.text()})).await;
    link_to_a.set(Fault::None);
    bed.status("a", json!({"reason": "Unauthorized"})).await;
    bed.shows(&capi("a"), not_paused()).await;
}

#[tokio::test]
async fn lifting_a_pause_never_empties_the_spec_since_cluster_api_refuses_that() {
    let Outage { bed, link_to_a, .. } = &outage().await;
    let only_paused = json!({"spec": {"controlPlaneEndpoint": null}});
    bed.patch(&capi("a"), &only_paused).await;
    link_to_a.set(Fault::None);
    bed.shows(&capi("a"), pause(json!(false), Value::Null))
        .await;
}

#[tokio::test]
async fn a_persons_pause_is_not_lifted_and_their_unpause_is_not_undone() {
    let Outage { bed, hub, .. } = &outage().await;
    let link = bed.capi_cluster("theirs").await;
    bed.patch(&capi("theirs"), &paused_by_another()).await;
    for (fault, state) in [(Fault::Refuse, "Unreachable"), (Fault::None, "Healthy")] {
        link.set(fault);
        bed.status("theirs", json!({"state": state})).await;
        settle(hub, "fine").await;
        bed.assert_has(&capi("theirs"), &paused_by_another()).await;
    }

    bed.patch(&capi("a"), &json!({"spec": {"paused": null}}))
        .await;
    settle(hub, "fine").await;
    bed.assert_has(&capi("a"), &not_paused()).await;
}

#[tokio::test]
async fn a_deletion_lifts_the_pause_unless_it_is_part_of_a_move() {
    let Outage { bed, hub, .. } = &outage().await;
    let link = bed.capi_cluster("moved").await;
    link.set(Fault::Refuse);
    bed.shows(&capi("moved"), paused_by_the_hub()).await;

    let for_a_move = json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""});
    begin_deletion(bed, "moved", for_a_move).await;
    begin_deletion(bed, "a", json!({})).await;
    bed.shows(&capi("a"), not_paused()).await;
    settle(hub, "fine").await;
    bed.assert_has(&capi("moved"), &paused_by_the_hub()).await;
}

#[tokio::test]
async fn release_removes_the_pauses_and_finalizers_of_a_stopped_hub() {
    let Outage { bed, hub, .. } = &mut outage().await;
    let link = Proxy::to(bed.server.address);
    link.set(Fault::Refuse);
    argo_cluster(bed, "argo-1", "argo-1", &link.url()).await;
    argo_cluster(bed, "argo-2", "argo-2", &bed.server.url()).await;
    bed.shows(&secret("argo-1"), argo_skips(json!("true")))
        .await;
    let moved = bed.capi_cluster("moved").await;
    moved.set(Fault::Refuse);
    bed.shows(&capi("moved"), paused_by_the_hub()).await;
    let for_a_move = json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""});
    begin_deletion(bed, "moved", for_a_move).await;
    hub.stop().await;
    let held = |finalizers: Value| json!({"metadata": {"finalizers": finalizers}});
    let both = held(json!(["clusterhub.dev/clusterhub", "example.com/hold"]));
    bed.patch(&cluster("fine"), &both).await;

    let kubeconfig = format!("--kubeconfig={}", hub.folder.path("kubeconfig"));
    let writes = bed.writes("hub").len();
    let (code, plan) = command(&["release", &kubeconfig, "--dry-run"]).await;
    let planned = plan.contains("secrets default/argo-1: would remove the pause");
    assert!(code == 0 && planned, "{plan}");
    assert_eq!(bed.writes("hub").len(), writes);

    assert_eq!(command(&["release", &kubeconfig]).await.0, 0);
    bed.assert_has(&secret("argo-1"), &argo_skips(Value::Null))
        .await;
    bed.assert_has(&capi("a"), &not_paused()).await;
    bed.assert_has(&capi("moved"), &paused_by_another()).await;
    let finalizers = &bed.get(&cluster("fine")).await["metadata"]["finalizers"];
    assert_eq!(*finalizers, json!(["example.com/hold"]));
    let (_, again) = command(&["release", &kubeconfig]).await;
    assert_eq!(again, "nothing to release\n");
}
