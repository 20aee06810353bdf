//! Only the right cluster is blamed, and someone is told.

mod clock;
mod down;
mod notifications;
mod own_faults;

use jiff::Timestamp;
use serde_json::{Value, json};
use testbed::{Fault, Hub, Kubeconfig, Proxy, fixtures::register};

use crate::bed::Bed;

/// Registers `NAME-0` and so on behind one link, with the label `region=NAME`.
async fn region(bed: &Bed, name: &str, size: usize) -> Proxy {
    let (link, kubeconfig) = Bed::route(&bed.server, name);
    register_all(bed, name, size, &kubeconfig).await;
    link
}

async fn register_all(bed: &Bed, region: &str, size: usize, kubeconfig: &Kubeconfig) {
    for number in 0..size {
        let name = format!("{region}-{number}");
        register(bed, &name, kubeconfig, json!({"region": region})).await;
    }
}

async fn until_all(hub: &Hub, state: &str, count: usize) {
    hub.summary_shows(json!({"states": {state: count}})).await;
}

async fn outages(hub: &Hub, name: &str) -> Vec<Value> {
    hub.items(&format!("/api/v1/clusters/default/{name}/outages"))
        .await
}

/// The figures of the whole fleet since a time.
async fn total(hub: &Hub, since: Timestamp) -> Value {
    hub.get(&format!("/api/v1/report?since={since:.0}")).await["total"].take()
}

/// Cuts `a` off until the hub has counted this many seconds against it, and restores it.
async fn outage_of(hub: &Hub, link: &Proxy, seconds: i64) -> Value {
    link.set(Fault::Refuse);
    let last = async || outages(hub, "a").await.pop().unwrap_or_default();
    let is_long =
        |outage: &Value| outage["end"].is_null() && outage["downSeconds"].as_i64() >= Some(seconds);
    testbed::until(last, is_long).await;
    link.set(Fault::None);
    hub.reaches("a", "Healthy").await;
    last().await
}
