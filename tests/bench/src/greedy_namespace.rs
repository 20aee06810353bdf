//! What one namespace that uses every stated limit to the full costs another.

use std::{io::Write, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use testbed::{Api, Hub, Kubeconfig, fixtures::*};

use crate::{
    fleet::{self, mebibytes, reach, synced},
    managed::Management,
    report::{Report, now, pause, percentile},
};

const MEMORY_LIMIT: f64 = 1024.0;
/// Each has 1,000 objects and nearly 32 MiB.
const LARGE_SETS: usize = 40;
/// Each has nearly the 256 KiB of annotations that Kubernetes allows.
const LARGE_CLUSTERS: usize = 200;
const CHANGES: usize = 40;

pub async fn run(binary: &Path, report: &mut Report) {
    let (management, workload) = tokio::join!(Management::new(binary), fleet::server(0));
    let (api, site) = (&management.api, workload.api());
    api.namespace("greedy").await;
    register(
        api,
        "site",
        &Kubeconfig::of(&workload.url(), "hub"),
        json!({}),
    )
    .await;
    put_set(api, "modest", &config_maps(["modest"], "0"), json!({})).await;
    let hub = management.hub(binary, &["--memory-limit=1024"]).await;
    reach(1, async || synced(&hub).await).await;
    let usual = delays(api, &site, "usual").await;

    let source =
        json!({"metadata": {"name": "large"}, "binaryData": {"packed-v1.1-of-1": largest_set()}});
    api.post(&greedy(CONFIG_MAPS), &source).await;
    let spec = json!({"clusterSelector": {}, "sources": [{"kind": "ConfigMap", "name": "large"}]});
    let set = |number: usize| object("ManifestSet", json!({"name": format!("s{number}")}), &spec);
    api.post_all(&greedy(SETS), (0..LARGE_SETS).map(set)).await;
    let while_loading = delays(api, &site, "loading").await;
    let judged = async || {
        let sets = api.items(&greedy(SETS)).await;
        sets.iter()
            .filter(|set| set["status"]["conditions"].is_array())
            .count()
    };
    reach(LARGE_SETS, judged).await;
    let spec = json!({"secretRef": {"name": "none"}});
    let notes = json!({"note": "x".repeat(250 << 10)});
    for number in 0..LARGE_CLUSTERS {
        let metadata = json!({"name": format!("c{number}"), "annotations": notes});
        api.post(
            &greedy(CLUSTERS),
            &object("WorkloadCluster", metadata, &spec),
        )
        .await;
    }
    pause(10.0).await;
    let when_full = delays(api, &site, "full").await;

    let target = usual * 1.5 + 25.0;
    report.compare(
        "a change of another namespace arrives, 90th percentile",
        &[
            ("while its sets are read", while_loading),
            ("once it is full", when_full),
            ("usually", usual),
        ],
        "ms",
        Some(("1.5 × + 25 ms", while_loading.max(when_full) <= target)),
    );
    report_limits(api, &hub, report).await;
}

async fn report_limits(api: &Api, hub: &Hub, report: &mut Report) {
    let sets = api.items(&greedy(SETS)).await;
    let refused = sets
        .iter()
        .filter(|set| set["status"].to_string().contains("has used its share"))
        .count();
    report.one(
        "its sets that are refused by name, of 40",
        refused as f64,
        "",
        Some(("some", refused > 0)),
    );
    let peak = mebibytes(&hub.process, "VmHWM");
    report.one(
        "the hub's peak memory",
        peak,
        "MiB",
        Some(("1,024 MiB", peak <= MEMORY_LIMIT)),
    );
}

/// The 90th percentile, in milliseconds, from an edit of the source until the cluster has it.
async fn delays(api: &Api, site: &Api, phase: &str) -> f64 {
    let mut delays = Vec::new();
    for change in 0..CHANGES {
        let value = format!("{phase}-{change}");
        let started = now();
        put_source(api, "modest", &config_maps(["modest"], &value)).await;
        while site.get(&format!("{CONFIG_MAPS}/modest")).await["data"]["value"] != value {
            assert!(now() - started < 60.0, "a change has not arrived");
            pause(0.003).await;
        }
        delays.push((now() - started) * 1000.0);
        pause(0.25).await;
    }
    percentile(delays, 90)
}

fn largest_set() -> String {
    let names = (0..1000).map(|number| format!("object-{number}"));
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed
        .write_all(config_maps(names, &"x".repeat(32_000)).as_bytes())
        .unwrap();
    STANDARD.encode(packed.finish().unwrap())
}

fn object(kind: &str, metadata: Value, spec: &Value) -> Value {
    let mut object = json!({"apiVersion": "clusterhub.dev/v1alpha1", "kind": kind, "spec": spec});
    object["metadata"] = metadata;
    object
}

fn greedy(collection: &str) -> String {
    collection.replace("/default/", "/greedy/")
}
