//! What a set says about its workloads.

use serde_json::{Value, json};
use testbed::{Api, ControllerManager, Fault, Kubeconfig, fixtures::*, until, until_eq};

use super::{Delivered, Operator, WEB, deliver, documents_of, status_says};
use crate::bed::*;

pub const AVAILABLE: &str = "NewReplicaSetAvailable";
pub const STUCK: &str = "ProgressDeadlineExceeded";

pub async fn image(api: &Api) -> Value {
    api.get(WEB).await["spec"]["template"]["spec"]["containers"][0]["image"].clone()
}

/// Waits for an image, and then writes what the Deployment controller would.
pub async fn report(api: &Api, wanted_image: &str, reason: &str) {
    until_eq(async || image(api).await, wanted_image).await;
    let status = json!({"status": {
        "observedGeneration": api.get(WEB).await["metadata"]["generation"],
        "conditions": [{"type": "Progressing", "status": "True", "reason": reason}],
        "replicas": 1,
        "updatedReplicas": 1,
        "readyReplicas": 1,
        "availableReplicas": 1,
    }});
    api.patch(&format!("{WEB}/status"), &status).await;
}

/// Waits for the set's first Event, and gives them all.
pub async fn events(bed: &Bed) -> Vec<Value> {
    let of_sets = "/api/v1/events?fieldSelector=involvedObject.kind%3DManifestSet";
    until(
        async || bed.items(of_sets).await,
        |events| !events.is_empty(),
    )
    .await
}

#[tokio::test]
async fn health_is_judged_without_a_rollout_and_leaves_ready_alone() {
    let Delivered { bed, link, .. } = &deliver(&deployment("web:1"), json!({})).await;
    let shows = async |status: &str, reason: &str, healthy: u8, unhealthy: u8| {
        let conditions = json!([
            {"type": "Ready", "status": "True"},
            {"type": "Healthy", "status": status, "reason": reason},
        ]);
        let counts = json!({"applied": 1, "healthy": healthy, "unhealthy": unhealthy, "failed": 0});
        bed.set_status(
            "base",
            json!({"conditions": conditions, "clusters": counts}),
        )
        .await;
    };
    shows("False", "Progressing", 0, 0).await;
    report(bed, "web:1", STUCK).await;
    shows("False", "WorkloadFailed", 0, 1).await;
    let (code, output) = Operator::of(bed).run(&["rollout", "status", "base"]).await;
    assert!(
        code == 1 && output.contains("a: Deployment web: its progress deadline"),
        "{output}"
    );

    report(bed, "web:1", AVAILABLE).await;
    shows("True", "Healthy", 1, 0).await;
    link.set(Fault::Refuse);
    shows("Unknown", "NotJudged", 1, 0).await;
}

#[tokio::test]
async fn a_halt_makes_one_event_and_a_metric() {
    let rollout = json!({"rollout": {"maxUnavailable": 1}});
    let Delivered { bed, hub, .. } = &deliver(&deployment("web:1"), rollout).await;
    let halted = async || {
        hub.metric("clusterhub_manifest_set_halted", r#"set_name="base""#)
            .await
    };
    report(bed, "web:1", STUCK).await;
    until_eq(halted, 1.0).await;
    assert_eq!(
        hub.metric("clusterhub_manifest_set_clusters", r#"state="failed""#)
            .await,
        1.0
    );
    settle(hub, "a").await;
    let [event] = &events(bed).await[..] else {
        panic!("more than one Event")
    };
    assert_eq!(
        [&event["type"], &event["reason"]],
        ["Warning", "RolloutHalted"]
    );
    assert_eq!(
        event["message"],
        "a: Deployment web: its progress deadline was exceeded"
    );

    report(bed, "web:1", AVAILABLE).await;
    until_eq(halted, 0.0).await;
}

#[tokio::test]
async fn a_failure_from_before_an_undo_is_not_held_against_it() {
    let impatient = |image: &str| {
        deployment(image).replace(
            r#""replicas":1"#,
            r#""replicas":1,"progressDeadlineSeconds":3"#,
        )
    };
    let bed = &Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let far = testbed::Proxy::to(bed.server.address);
    far.set(Fault::Delay(std::time::Duration::from_millis(100)));
    let kubeconfig = Kubeconfig::of(&far.url(), "admin");
    let _controllers =
        ControllerManager::through(&kubeconfig, &bed.server, "deployment,replicaset");
    put_set(
        bed,
        "base",
        &impatient("web:1"),
        json!({"rollout": {"maxUnavailable": 1}}),
    )
    .await;
    let _hub = bed.hub(&[]).await;
    bed.set_status("base", condition("Healthy", "Healthy"))
        .await;
    put_source(bed, "base", &impatient("web:broken")).await;
    status_says(bed, "RolloutHalted").await;

    let operator = Operator::of(bed);
    operator.succeeds(&["rollout", "undo", "base"]).await;
    operator.succeeds(&["rollout", "status", "base"]).await;
    assert_eq!(image(bed).await, "web:1");
}

#[tokio::test]
async fn a_terminating_namespace_is_a_wait() {
    let manifests = documents_of(&[
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "going"}}),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "going"}}),
    ]);
    let rollout = json!({"rollout": {"maxUnavailable": 1}});
    let Delivered { bed, .. } = &deliver(&manifests, rollout).await;
    bed.delete("/api/v1/namespaces/going").await;
    bed.delete("/api/v1/namespaces/going/configmaps/a").await;
    let status = status_says(bed, "is being terminated").await;
    assert!(
        status.contains(r#""waiting":1"#) && !status.contains("RolloutHalted"),
        "{status}"
    );
}

#[tokio::test]
async fn a_daemon_set_that_is_updated_on_delete_is_healthy_with_its_old_pods() {
    let strategy = r#""updateStrategy":{"type":"OnDelete"}"#;
    let manifest = deployment("web:2").replace("Deployment", "DaemonSet");
    let manifest = manifest.replace(r#""replicas":1"#, strategy);
    let Delivered { bed, .. } = &deliver(&manifest, json!({})).await;
    let status = json!({"status": {
        "observedGeneration": 1,
        "desiredNumberScheduled": 1,
        "currentNumberScheduled": 1,
        "numberAvailable": 1,
        "numberReady": 1,
    }});
    let path = WEB.replace("deployments", "daemonsets") + "/status";
    bed.patch(&path, &status).await;
    bed.set_status("base", condition("Healthy", "Healthy"))
        .await;
}

#[tokio::test]
async fn a_custom_resource_is_judged_by_its_standard_conditions() {
    let manifests = documents_of(&[
        open_crd("tills.shop.test", "Till", "v1", "Namespaced"),
        json!({"apiVersion": "shop.test/v1", "kind": "Till", "metadata": {"name": "front"}}),
    ]);
    let Delivered { bed, .. } = &deliver(&manifests, json!({})).await;
    for (kind, holds, observed, expected) in [
        ("Ready", "False", 1, "Progressing"),
        ("Ready", "True", 1, "Healthy"),
        ("Stalled", "True", 1, "WorkloadFailed"),
        ("Stalled", "True", 0, "Progressing"),
        ("Other", "False", 1, "Healthy"),
    ] {
        let conditions = json!([{"type": kind, "status": holds}]);
        let status = json!({"status": {"observedGeneration": observed, "conditions": conditions}});
        bed.patch(
            "/apis/shop.test/v1/namespaces/default/tills/front/status",
            &status,
        )
        .await;
        bed.set_status("base", condition("Healthy", expected)).await;
    }
}
