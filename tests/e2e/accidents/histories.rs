//! A cluster's history outlives Leases, statuses and its registration.

use serde_json::{Value, json};
use testbed::{
    Fault, Hub, Proxy,
    backup::{Backup, Tool},
    fixtures::*,
    until,
};

use super::with_site;
use crate::{bed::*, support::*};

const AVAILABILITY: &str = "/api/v1/availability?since=1h";

/// Gives the cluster one outage, and some seconds of uptime after it.
async fn live_through_an_outage(bed: &Bed, hub: &Hub, link: &Proxy) -> i64 {
    bed.status("a", json!({"state": "Healthy"})).await;
    link.set(Fault::Refuse);
    bed.status("a", json!({"state": "Unreachable"})).await;
    link.set(Fault::None);
    bed.status("a", json!({"state": "Healthy"})).await;
    let at_its_end = uptime(hub, "a").await;
    until(async || uptime(hub, "a").await, |up| *up >= at_its_end + 3).await
}

async fn uptime(hub: &Hub, name: &str) -> i64 {
    let all = hub.get(AVAILABILITY).await;
    let mut all = all["items"].as_array().into_iter().flatten();
    let found = all.find(|cluster| cluster["name"] == name);
    found.map_or(0, |cluster| cluster["upSeconds"].as_i64().unwrap())
}

/// The seconds up before `until`, once the cluster's outage shows.
async fn uptime_until(hub: &Hub, until: jiff::Timestamp, at_least: i64) {
    let path = format!("{AVAILABILITY}&until={until:.0}");
    let is_whole = |list: &Value| {
        let cluster = &list["items"][0];
        cluster["outages"] == 1 && cluster["upSeconds"].as_i64() >= Some(at_least)
    };
    testbed::until(async || hub.get(&path).await, is_whole).await;
}

#[tokio::test]
async fn uptime_survives_the_loss_of_the_leases_and_of_the_status() {
    let (old, new) = tokio::join!(Bed::new(&[]), Bed::new(&[]));
    let link = old.register("a", &old.server).await;
    let mut hub = old.hub(&[]).await;
    let up = live_through_an_outage(&old, &hub, &link).await;
    hub.stop().await;
    let stopped = jiff::Timestamp::now();
    old.delete("/apis/coordination.k8s.io/v1/namespaces/default/leases")
        .await;
    let mut backup = Backup::of(&old).await;

    uptime_until(&old.hub(&[]).await, stopped, up).await;

    let hub = new.hub(&[]).await;
    let copies = backup.take(CONFIG_MAPS);
    backup.restore(&new, Tool::Kubectl).await;
    new.status("a", json!({"state": "Healthy"})).await;
    copies.restore(&new, Tool::Kubectl).await;
    uptime_until(&hub, stopped, up).await;
}

#[tokio::test]
async fn the_last_replica_copies_the_history_of_a_cluster_that_it_has_not_judged_yet() {
    let (old, new) = tokio::join!(Bed::new(&[]), Bed::new(&[]));
    let link = old.register("a", &old.server).await;
    let crashing = old.hub(&[]).await;
    live_through_an_outage(&old, &crashing, &link).await;
    drop(crashing);
    link.set(Fault::BlackHole);
    let mut last = old.hub(&["--connect-timeout=5m"]).await;
    let one_outage = json!({"items": [{"name": "a", "outages": 1}]});
    last.shows(AVAILABILITY, one_outage.clone()).await;
    last.stop().await;

    link.set(Fault::None);
    let hub = new.hub(&[]).await;
    Backup::of(&old).await.restore(&new, Tool::Kubectl).await;
    hub.shows(AVAILABILITY, one_outage).await;
}

#[tokio::test]
async fn a_removed_cluster_stays_in_the_reports_and_carries_on_under_any_name_but_no_other_inherits()
 {
    let (bed, other) = with_site(&[]).await;
    let link = bed.register("a", &bed.server).await;
    let hub = bed.hub(&[]).await;
    let up = live_through_an_outage(&bed, &hub, &link).await;

    bed.delete(&cluster("a")).await;
    let removed = json!({"name": "a", "removed": true, "outages": 1, "labels": {"name": "a"}});
    hub.shows(AVAILABILITY, json!({"items": [removed]})).await;
    assert!(uptime(&hub, "a").await >= up);
    assert_eq!(
        hub.items("/api/v1/clusters/default/a/outages").await.len(),
        1
    );

    let _other = bed.register("a", &other).await;
    bed.status("a", json!({"state": "Healthy"})).await;
    let both =
        json!([{"name": "a", "removed": false, "outages": 0}, {"removed": true, "outages": 1}]);
    hub.shows(AVAILABILITY, json!({"items": both})).await;

    let _again = bed.register("renamed", &bed.server).await;
    let is_carried_on = |items: &Vec<Value>| {
        items.len() == 2 && items[1]["name"] == "renamed" && items[1]["outages"] == 1
    };
    let items = until(async || hub.items(AVAILABILITY).await, is_carried_on).await;
    assert_eq!(items[0]["outages"], 0);
    assert!(uptime(&hub, "renamed").await >= up);
}

#[tokio::test]
async fn a_running_hub_copies_each_history_by_itself() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let timings = Timings {
        history_copy: ms(500),
        ..Timings::default()
    };
    let _hub = start_hub_with(&timings, &bed.kubeconfig(), &[]).await;
    let copies = format!("{CONFIG_MAPS}?labelSelector=clusterhub.dev/history-of");
    let first = until(
        async || bed.items(&copies).await,
        |copies| copies.len() == 1,
    )
    .await;
    until(
        async || bed.items(&copies).await,
        |later| later[0]["data"] != first[0]["data"],
    )
    .await;
}

#[tokio::test]
async fn a_registration_that_is_restored_first_does_not_take_the_history_of_its_twin() {
    let (old, new) = tokio::join!(Bed::new(&[]), Bed::new(&[]));
    let link = old.register("a", &old.server).await;
    let _twin = old.register("b", &old.server).await;
    let mut hub = old.hub(&[]).await;
    let up = live_through_an_outage(&old, &hub, &link).await;
    hub.stop().await;
    let stopped = jiff::Timestamp::now();
    let late = Backup::of(&old).await.take(CLUSTERS);
    old.delete(&cluster("a")).await;

    let hub = new.hub(&[]).await;
    Backup::of(&old).await.restore(&new, Tool::Kubectl).await;
    new.status("b", json!({"state": "Healthy"})).await;
    until(async || uptime(&hub, "b").await, |own| *own > up).await;
    late.restore(&new, Tool::Velero).await;
    uptime_until(&hub, stopped, up).await;
    assert_eq!(hub.items(AVAILABILITY).await[1]["outages"], 0);
}
