//! What a set says about its workloads.

use serde_json::{Value, json};
use testbed::{Api, Fault, fixtures::*, until, until_eq};

use super::{Delivered, Operator, WEB, deliver};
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
