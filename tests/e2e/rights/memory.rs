//! One namespace's share of `--memory-limit`.

use serde_json::{Value, json};
use testbed::{fixtures::*, until};

use super::in_team;
use crate::bed::*;

#[tokio::test]
async fn a_namespaces_excess_sets_are_refused_by_name_until_it_has_room_and_others_are_served() {
    let bed = Bed::new(&[]).await;
    bed.namespace("team").await;
    let _link = bed.register("a", &bed.server).await;
    let large = config_maps(["large"], &"x".repeat(900 << 10));
    bed.post(
        &in_team(CONFIG_MAPS),
        &json!({"metadata": {"name": "large"}, "data": {"all.yaml": large}}),
    )
    .await;
    let spec = json!({"clusterSelector": {}, "sources": [{"kind": "ConfigMap", "name": "large"}]});
    for number in 0..5 {
        bed.apply(
            &in_team(&set(&format!("s{number}"))),
            &own_object("ManifestSet", spec.clone()),
        )
        .await;
    }
    let _hub = bed.hub(&["--memory-limit=8"]).await;
    let read = async || bed.items(&in_team(SETS)).await;
    let is_refused = |set: &&Value| {
        set["status"]
            .to_string()
            .contains("the namespace team has used its share")
    };
    let is_served = |set: &&Value| set["status"]["revision"].is_string();
    let counts = |sets: &Vec<Value>| {
        (
            sets.iter().filter(is_served).count(),
            sets.iter().filter(is_refused).count(),
        )
    };
    let sets = until(read, |sets| counts(sets) == (3, 2)).await;

    put_set(&bed, "base", &config_maps(["small"], "1"), json!({})).await;
    bed.set_status("base", condition("Ready", "Applied")).await;

    for served in sets.iter().filter(is_served) {
        bed.delete(&in_team(&set(served["metadata"]["name"].as_str().unwrap())))
            .await;
    }
    until(read, |sets| counts(sets) == (2, 0)).await;
}

#[tokio::test]
async fn a_namespaces_excess_objects_are_left_out_until_it_has_room_and_others_are_served() {
    let bed = Bed::new(&[]).await;
    bed.namespace("team").await;
    let hub = bed.hub(&["--memory-limit=4"]).await;
    let mut declared = own_object("WorkloadCluster", json!({"secretRef": {"name": "none"}}));
    declared["metadata"] = json!({"annotations": {"note": "x".repeat(200 << 10)}});
    let path = |number: usize| in_team(&cluster(&format!("c{number}")));
    for number in 0..10 {
        bed.apply(&path(number), &declared).await;
    }
    hub.logs("team/c7").await;
    let _link = bed.register("a", &bed.server).await;
    hub.reaches("a", "Healthy").await;
    assert_eq!(hub.get("/api/v1/summary").await["total"], 8);

    for number in 0..4 {
        bed.delete(&path(number)).await;
    }
    bed.shows(&path(9), json!({"status": {"reason": "SecretNotFound"}}))
        .await;
    hub.summary_shows(json!({"total": 7})).await;
}

#[tokio::test]
async fn a_namespaces_excess_clusters_are_listed_and_are_connected_once_it_has_room() {
    let bed = Bed::new(&[]).await;
    bed.namespace("team").await;
    let declared = own_object("WorkloadCluster", json!({"secretRef": {"name": "none"}}));
    let path = |number: usize| in_team(&cluster(&format!("c{number:02}")));
    for number in 0..40 {
        bed.apply(&path(number), &declared).await;
    }
    let hub = bed.hub(&["--memory-limit=1"]).await;
    hub.logs("so it is not connected").await;
    let _link = bed.register("a", &bed.server).await;
    hub.reaches("a", "Healthy").await;
    hub.summary_shows(json!({"total": 41})).await;

    for number in 0..30 {
        bed.delete(&path(number)).await;
    }
    bed.shows(&path(39), json!({"status": {"reason": "SecretNotFound"}}))
        .await;
}
