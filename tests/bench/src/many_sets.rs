//! What 30 ManifestSets on 300 clusters cost, and whether an edit to one pays for the others.

use std::{ops::Range, path::Path};

use serde_json::{Value, json};
use testbed::{Hub, fixtures::*};

use crate::{
    fleet::{self, cpu_seconds, mebibytes, name, reach},
    managed::{Management, is_complete},
    partitions::Partitions,
    report::{Report, pause, percentile},
};

const CLUSTERS: usize = 300;
const SETS: usize = 30;
const OBJECTS: usize = 20;
const CPU_TARGET: f64 = 25.0;
const MEMORY_TARGET: f64 = 150.0;

fn set_name(set: usize) -> String {
    format!("set-{set}")
}

/// An edit changes one object.
fn manifests(set: usize, edit: usize) -> String {
    let object = |number: usize| format!("set-{set}-object-{number}");
    config_maps([object(0)], &edit.to_string()) + &config_maps((1..OBJECTS).map(object), "same")
}

fn deliveries(status: &Value) -> impl Iterator<Item = &Value> {
    let all = status["manifestSets"].as_array().into_iter().flatten();
    all.filter(|delivery| delivery["state"] == "Applied")
}

async fn deliver(management: &Management, sets: Range<usize>) {
    // A few at a time, or the one server that plays all clusters would answer too late.
    for set in sets {
        put_set(
            &management.api,
            &set_name(set),
            &manifests(set, 0),
            json!({}),
        )
        .await;
        let has_all = |status: &Value| deliveries(status).count() > set;
        reach(CLUSTERS, async || management.count(has_all)).await;
    }
    pause(3.0).await;
}

/// The median of the hub's CPU seconds, from an edit of the first set until all is quiet again.
async fn cost_of_an_edit(management: &Management, hub: &Hub, edits: Range<usize>) -> f64 {
    let revision = |status: &Value| {
        let first = deliveries(status).find(|delivery| delivery["name"] == set_name(0));
        first.map(|delivery| delivery["revision"].clone())
    };
    let mut costs = Vec::new();
    for edit in edits {
        let old = revision(&management.statuses()[&name(0)]);
        let before = cpu_seconds(&hub.process);
        put_source(&management.api, &set_name(0), &manifests(0, edit)).await;
        let has_the_edit = |status: &Value| revision(status).is_some_and(|new| Some(new) != old);
        reach(CLUSTERS, async || management.count(has_the_edit)).await;
        pause(2.0).await;
        costs.push(cpu_seconds(&hub.process) - before);
    }
    percentile(costs, 50)
}

pub async fn run(binary: &Path, report: &mut Report) {
    let (management, server) = tokio::join!(Management::new(binary), fleet::server(0));
    let clusters = Partitions::of(&server, (0..CLUSTERS).map(name)).await;
    management
        .register(0..CLUSTERS, |number| clusters.url(&name(number)))
        .await;
    let hub = management.hub(binary, &[]).await;
    reach(CLUSTERS, async || management.count(is_complete)).await;

    deliver(&management, 0..1).await;
    let before_edits = cpu_seconds(&hub.process);
    let alone = cost_of_an_edit(&management, &hub, 1..4).await;
    let edits = cpu_seconds(&hub.process) - before_edits;
    deliver(&management, 1..SETS).await;
    let cpu = cpu_seconds(&hub.process) - edits;
    let memory = mebibytes(&hub.process, "VmRSS");
    let among_all = cost_of_an_edit(&management, &hub, 4..7).await;

    report.one(
        "CPU to deliver 30 sets of 20 objects to 300 clusters",
        cpu,
        "s",
        Some(("25 s", cpu <= CPU_TARGET)),
    );
    report.one(
        "memory with them",
        memory,
        "MiB",
        Some(("150 MiB", memory <= MEMORY_TARGET)),
    );
    report.compare(
        "CPU for an edit to one set, median of 3",
        &[("with 30 sets", among_all), ("with 1", alone)],
        "s",
        Some(("the same, within a quarter", among_all <= alone * 1.25)),
    );
}
