//! What 30 ManifestSets on 300 clusters cost, and whether an edit to one pays for the others.

use std::{ops::Range, path::Path};

use serde_json::{Value, json};
use testbed::{Hub, fixtures::*};

use crate::{
    baseline::{self, RELEASE},
    contender::OURS,
    fleet::{self, cpu_seconds, mebibytes, name, reach},
    managed::{Management, is_complete},
    partitions::Partitions,
    report::{Report, pause, percentile},
};

const CLUSTERS: usize = 300;
const SETS: usize = 30;
const OBJECTS: usize = 20;

/// In CPU seconds and MiB.
struct Cost {
    cpu: f64,
    memory: f64,
    edit_alone: f64,
    edit_among_all: f64,
}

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

async fn deliver(management: &Management, clusters: usize, sets: Range<usize>) {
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
        reach(clusters, async || management.count(has_all)).await;
    }
    pause(3.0).await;
}

/// The median of the hub's CPU seconds, from an edit of the first set until all is quiet again.
async fn cost_of_an_edit(
    management: &Management,
    hub: &Hub,
    clusters: usize,
    edits: Range<usize>,
) -> f64 {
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
        reach(clusters, async || management.count(has_the_edit)).await;
        pause(2.0).await;
        costs.push(cpu_seconds(&hub.process) - before);
    }
    percentile(costs, 50)
}

async fn measure(binary: &Path, clusters: usize) -> Cost {
    let (management, server) = tokio::join!(Management::new(binary), fleet::server(0));
    let partitions = Partitions::of(&server, (0..clusters).map(name)).await;
    management
        .register(0..clusters, |number| partitions.url(&name(number)))
        .await;
    let hub = management.hub(binary, &[]).await;
    reach(clusters, async || management.count(is_complete)).await;

    deliver(&management, clusters, 0..1).await;
    let before_edits = cpu_seconds(&hub.process);
    let edit_alone = cost_of_an_edit(&management, &hub, clusters, 1..4).await;
    let edits = cpu_seconds(&hub.process) - before_edits;
    deliver(&management, clusters, 1..SETS).await;
    Cost {
        cpu: cpu_seconds(&hub.process) - edits,
        memory: mebibytes(&hub.process, "VmRSS"),
        edit_alone,
        edit_among_all: cost_of_an_edit(&management, &hub, clusters, 4..7).await,
    }
}

pub async fn run(binary: &Path, report: &mut Report) {
    let ours = measure(binary, CLUSTERS).await;
    report.compare(
        "CPU for an edit to one set, median of 3",
        &[
            ("with 30 sets", ours.edit_among_all),
            ("with 1", ours.edit_alone),
        ],
        "s",
        Some((
            "the same, within a quarter",
            ours.edit_among_all <= ours.edit_alone * 1.25,
        )),
    );
    let tenth = measure(binary, CLUSTERS / 10).await;
    report.growth("CPU", [ours.cpu, tenth.cpu], "s");
    report.growth("memory", [ours.memory, tenth.memory], "MiB");

    let released = measure(baseline::binary(), CLUSTERS).await;
    for (measure, ours, released, unit) in [
        (
            "CPU to deliver 30 sets of 20 objects to 300 clusters",
            ours.cpu,
            released.cpu,
            "s",
        ),
        ("memory with them", ours.memory, released.memory, "MiB"),
    ] {
        let target = ("half of the release's", ours <= released / 2.0);
        report.compare(
            measure,
            &[(OURS, ours), (RELEASE, released)],
            unit,
            Some(target),
        );
    }
}
