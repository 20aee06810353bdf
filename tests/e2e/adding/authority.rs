//! The CA that every agent has pinned.

use serde_json::{Value, json};
use testbed::fixtures::SECRETS;

use super::{Joined, LISTEN, outages};
use crate::bed::*;

const CA: &str = "clusterhub-tunnel-ca";

/// The Secret as a backup holds it.
async fn back_up(bed: &Bed) -> Value {
    let stored = bed.get(&secret(CA)).await;
    json!({"metadata": {"name": CA}, "type": stored["type"], "data": stored["data"]})
}

#[tokio::test]
async fn a_missing_ca_is_not_replaced_and_agents_return_once_it_is_restored() {
    let Joined { bed, hub, link, .. } = &mut Joined::start(&[], &[]).await;
    let backup = back_up(bed).await;
    bed.status("a", json!({"state": "Healthy"})).await;
    hub.stop().await;
    bed.delete(&secret(CA)).await;

    let hub = bed.hub(&[LISTEN]).await;
    hub.logs("is missing, and joined clusters (1) trust the CA")
        .await;
    assert_eq!(bed.get(&secret(CA)).await, Value::Null);

    bed.post(SECRETS, &backup).await;
    link.retarget(hub.tunnel_address().await);
    hub.cluster_shows("a", json!({"state": "Healthy", "stale": false}))
        .await;
    assert_eq!(outages(&hub).await, Vec::<Value>::new());
}

/// As when the hub starts in a new management cluster before the backup arrives.
#[tokio::test]
async fn a_ca_that_takes_the_place_of_another_is_used_without_a_restart() {
    let Joined {
        bed,
        hub,
        link,
        agent,
        ..
    } = &mut Joined::start(&[], &[]).await;
    let backup = back_up(bed).await;
    let status = bed.get(&cluster("a")).await["status"]["agent"].take();
    hub.stop().await;
    bed.delete(&secret(CA)).await;
    let enrolment = |value: &Value| json!({"stringData": {"enrolment": value}});
    bed.patch(&secret("a-join"), &enrolment(&json!(""))).await;

    let hub = bed.hub(&[LISTEN]).await;
    link.retarget(hub.tunnel_address().await);
    agent.logs("not the hub whose CA").await;
    bed.patch(&secret("a-join"), &enrolment(&status["enrolment"]))
        .await;
    bed.patch(&secret(CA), &backup).await;
    bed.status(
        "a",
        json!({"agent": {"hubAuthority": status["hubAuthority"]}}),
    )
    .await;
    hub.cluster_shows("a", json!({"state": "Healthy", "stale": false}))
        .await;
}
