//! Deliveries over bad links, and to servers that are in trouble.

use serde_json::{Value, json};
use testbed::{ApiServer, Fault, Proxy, fixtures::*, until};

use super::{
    Delivered, Operator, applied_once, deliver, documents_of, next_revision, status_says, value,
};
use crate::{bed::*, support::ms};

#[tokio::test]
async fn each_pass_keeps_what_the_last_one_did() {
    const OBJECTS: usize = 80;
    const IN_FLIGHT: usize = 6;
    let bed = Bed::new(&[]).await;
    let link = bed.register("a", &bed.server).await;
    link.set(Fault::Delay(ms(100)));
    let many = config_maps((0..OBJECTS).map(|number| format!("many-{number}")), "1");
    put_set(&bed, "base", &many, json!({})).await;
    let _hub = bed.hub(&[]).await;
    let delivered = format!("{CONFIG_MAPS}?labelSelector=clusterhub.dev/set");
    let resets = [15, 30, 45, 60];
    for arrived in resets {
        until(
            async || bed.items(&delivered).await.len(),
            |count| *count >= arrived,
        )
        .await;
        link.reset_open_connections();
    }
    bed.set_status("base", applied_once()).await;
    let mut applies = bed.writes("a");
    applies.retain(|write| write.name.starts_with("many-") && write.code < 300);
    assert!(
        applies.len() <= OBJECTS + resets.len() * IN_FLIGHT,
        "{}",
        applies.len()
    );
}

#[tokio::test]
async fn large_objects_cross_a_slow_link_once_and_within_the_servers_time() {
    const SIZE: usize = 250_000;
    const OBJECTS: usize = 6;
    let (bed, workload) = tokio::join!(
        Bed::new(&[]),
        ApiServer::with_flags(&["--request-timeout=10s"])
    );
    let link = bed.register("a", &workload).await;
    // One object takes 2.5 s, and all of them side by side would take 15 s.
    link.set(Fault::Throttle(SIZE * 2 / 5));
    let names = (0..OBJECTS).map(|number| format!("large-{number}"));
    Operator::of(&bed)
        .delivers(&config_maps(names, &"x".repeat(SIZE)), &["--all-clusters"])
        .await;
    let _hub = bed
        .hub(&["--probe-interval=10s", "--keepalive-interval=4s"])
        .await;
    bed.set_status("base", applied_once()).await;
    let mut applies = writes(&workload, "a");
    applies.retain(|write| write.name.starts_with("large-"));
    assert_eq!(
        applies.iter().map(|write| write.code).collect::<Vec<_>>(),
        [201; OBJECTS]
    );
    assert!(link.bytes() < SIZE * OBJECTS * 5 / 4, "{}", link.bytes());
}

#[tokio::test]
async fn a_webhook_that_does_not_answer_is_retried_and_halts_no_rollout() {
    let rollout = json!({"rollout": {"maxUnavailable": 1}, "targetNamespace": "shop"});
    let shop = "apiVersion: v1\nkind: Namespace\nmetadata: {name: shop}\n";
    let Delivered { bed, .. } = &deliver(shop, rollout).await;
    let silent = Proxy::to(bed.server.address);
    silent.set(Fault::BlackHole);
    silent_webhook(bed, "shop", silent.address, 1).await;

    put_source(bed, "base", &(shop.to_owned() + &config_maps(["one"], "1"))).await;
    let status = status_says(bed, "a: retrying ConfigMap shop/one").await;
    assert!(
        status.contains("silent.shop.test") && !status.contains("Halted"),
        "{status}"
    );
    bed.delete("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/shop")
        .await;
    next_revision(bed, &Value::Null).await;
    bed.assert_has("/api/v1/namespaces/shop/configmaps/one", &value("1"))
        .await;
}

#[tokio::test]
async fn a_dead_api_group_is_named_and_halts_no_rollout() {
    let stays = config_maps(["stays"], "1");
    let Delivered { bed, .. } = &deliver(&stays, json!({"rollout": {"maxUnavailable": 1}})).await;
    let spec = json!({
        "group": "shop.test",
        "version": "v1",
        "service": {"namespace": "default", "name": "absent"},
        "insecureSkipTLSVerify": true,
        "groupPriorityMinimum": 1,
        "versionPriority": 1,
    });
    let service = json!({"metadata": {"name": "v1.shop.test"}, "spec": spec});
    bed.post("/apis/apiregistration.k8s.io/v1/apiservices", &service)
        .await;
    until(
        async || bed.code("GET", "/apis/shop.test/v1").await,
        |code| *code == 503,
    )
    .await;

    let thing = json!({"apiVersion": "shop.test/v1", "kind": "Thing", "metadata": {"name": "t"}});
    put_source(bed, "base", &(stays + &documents_of(&[thing]))).await;
    let status = status_says(bed, "Thing t: the API group shop.test is unavailable").await;
    assert!(!status.contains("Halted"), "{status}");
}
