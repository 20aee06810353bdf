//! What a replica holds for the clusters that other replicas own.
//!
//! The others are only Leases here. The clusters are copies of one that a real hub has served, each
//! with 40 nights of outages, a Secret and a copy of its history. All are suspended, so that the
//! replica dials none.

use std::{ops::Range, path::Path};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};
use testbed::{Api, ApiServer, Hub, Kubeconfig, fixtures::*};

use crate::{
    features::managing,
    fleet::{self, cpu_seconds, mebibytes, reach},
    report::{Report, now, pause},
};

const FLEET: usize = 100_000;
/// The replica connects to the share that it expects to get, which is then a hundredth.
const OTHER_REPLICAS: usize = 99;
const NIGHTS: i64 = 40;
const HOUR: i64 = 3600;
const HUB: &str = "clusterhub";
const CRD: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/workloadclusters.clusterhub.dev";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

/// Of a replica's start.
struct Cost {
    mebibytes: f64,
    cpu_seconds: f64,
}

pub async fn run(binary: &Path, report: &mut Report) {
    let server = fleet::server_with(1, &["--request-timeout=10m"]).await;
    let api = server.api();
    let model = served_cluster(binary, &server).await;
    forge_leases(&api).await;
    let empty = measure(binary, &server, 0, &[]).await;
    let each = |cost: &Cost, clusters: usize| {
        (cost.mebibytes - empty.mebibytes) * 1024.0 / clusters as f64
    };

    populate(&api, &model, 0..FLEET / 10).await;
    let tenth = measure(binary, &server, FLEET / 10, &[]).await;
    let with_proxy = measure(binary, &server, FLEET / 10, &["--proxy-listen=127.0.0.1:0"]).await;
    let values = [
        ("without the proxy", each(&tenth, FLEET / 10)),
        ("with it", each(&with_proxy, FLEET / 10)),
    ];
    report.compare("memory for each of 10,000", &values, "KiB", None);

    populate(&api, &model, FLEET / 10..FLEET).await;
    let full = measure(binary, &server, FLEET, &[]).await;
    let kibibytes = each(&full, FLEET);
    report.one(
        "memory for each of 100,000",
        kibibytes,
        "KiB",
        Some(("2 KiB", kibibytes <= 2.0)),
    );
    report.growth("memory", [full.mebibytes, tenth.mebibytes], "MiB");
    report.growth(
        "CPU for the start",
        [full.cpu_seconds, tenth.cpu_seconds],
        "s",
    );
}

async fn measure(binary: &Path, server: &ApiServer, clusters: usize, args: &[&str]) -> Cost {
    let kubeconfig = Kubeconfig::of(&server.url(), "hub");
    let args = [&["--leader-elect", "--memory-limit=2048"], args].concat();
    let mut hub = Hub::start(binary, &kubeconfig, &args, &[]).await;
    reach(1, async || {
        usize::from(hub.code("GET", "/readyz").await == 200)
    })
    .await;
    let total = async || hub.get("/api/v1/summary").await["total"].as_u64().unwrap() as usize;
    reach(clusters, total).await;
    // The allocator gives freed memory back over some seconds.
    pause(25.0).await;
    assert!(!hub.process.log().contains("share of the memory"));
    let cost = Cost {
        mebibytes: mebibytes(&hub.process, "VmRSS"),
        cpu_seconds: cpu_seconds(&hub.process),
    };
    hub.stop().await;
    cost
}

/// Gives a WorkloadCluster as a hub writes it, and lets later ones be created with their status.
async fn served_cluster(binary: &Path, server: &ApiServer) -> Value {
    let api = server.api();
    let mut hub = managing(binary, server, &[]).await;
    register(
        &api,
        "model",
        &Kubeconfig::of(&server.url(), "bench"),
        json!({}),
    )
    .await;
    let path = format!("{CLUSTERS}/model");
    let model = api
        .shows(
            &path,
            json!({"status": {"state": "Healthy", "nodes": {"total": 1}}}),
        )
        .await;
    api.delete(&path).await;
    api.shows(&path, Value::Null).await;
    hub.stop().await;

    let mut crd = api.get(CRD).await;
    crd["spec"]["versions"][0]["subresources"].take();
    api.patch(CRD, &json!({"spec": crd["spec"]})).await;
    model
}

async fn forge_leases(api: &Api) {
    let names = Vec::from_iter((0..OTHER_REPLICAS).map(|number| format!("other-{number:02}")));
    let lease = |name: &String| {
        json!({
            "metadata": {
                "name": name,
                "labels": {"clusterhub.dev/hub": HUB},
                "annotations": {"clusterhub.dev/replicas": names.join(",")},
            },
            "spec": {"holderIdentity": name, "leaseDurationSeconds": HOUR},
        })
    };
    api.post_all(LEASES, names.iter().map(lease)).await;
}

async fn populate(api: &Api, model: &Value, numbers: Range<usize>) {
    let sites = || numbers.clone().map(Site::new);
    // Never dialled, since the cluster is suspended.
    let kubeconfig = Kubeconfig::of("https://127.0.0.1:1", "bench").text();
    let secret =
        |site: Site| json!({"metadata": {"name": site.name}, "stringData": {"value": kubeconfig}});
    api.post_all(SECRETS, sites().map(secret)).await;
    api.post_all(CONFIG_MAPS, sites().map(|site| site.copy_of_history()))
        .await;
    api.post_all(CLUSTERS, sites().map(|site| site.like(model)))
        .await;
    let last = api
        .get(&format!("{CLUSTERS}/{}", Site::new(numbers.end - 1).name))
        .await;
    assert!(last["status"]["history"].is_string());
}

struct Site {
    name: String,
    server: String,
    cluster_uid: String,
    labels: Value,
    history: String,
}

impl Site {
    fn new(number: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(number as u64);
        let name = format!("store-{number:06}");
        let address = format!("{name}.fleet.invalid:6443");
        // Each span has the seconds since the one before, and 0 for up or 2 for the first cause.
        let mut spans = vec![json!([now() as i64 - (NIGHTS * 24 + 1) * HOUR, 0])];
        for _ in 0..NIGHTS {
            spans.push(json!([16 * HOUR - random.i64(0..900), 2]));
            spans.push(json!([8 * HOUR - random.i64(0..900), 0]));
        }
        let message = format!("TCP: no answer from {address} within 5s; check the network");
        let history = json!({
            "version": 1,
            "watcher": "other-00",
            "through": now() as i64,
            "causes": [["ConnectTimeout", message]],
            "buckets": [],
            "spans": spans,
        });
        Self {
            server: format!("https://{address}"),
            cluster_uid: format!("{:036x}", random.u128(..)),
            labels: json!({"region": format!("region-{}", number % 20), "store": name}),
            history: history.to_string(),
            name,
        }
    }

    fn like(&self, model: &Value) -> Value {
        let mut cluster = model.clone();
        cluster["metadata"] = json!({
            "name": self.name,
            "labels": self.labels,
            "annotations": model["metadata"]["annotations"],
        });
        cluster["spec"] = json!({"secretRef": {"name": self.name}, "suspend": true});
        let status = &mut cluster["status"];
        status["server"] = json!(self.server);
        status["clusterUid"] = json!(self.cluster_uid);
        status["history"] = json!(self.history);
        cluster
    }

    /// In the format that `docs/formats.md` describes.
    fn copy_of_history(&self) -> Value {
        let identity = format!("{HUB}/{}/{}", self.name, self.cluster_uid);
        let hash = digest(&SHA256, identity.as_bytes());
        let name = format!("{}-history-{}", self.name, hex::encode(&hash.as_ref()[..6]));
        let copy = json!({
            "version": 1,
            "name": self.name,
            "clusterUid": self.cluster_uid,
            "labels": self.labels,
            "removed": false,
            "history": self.history,
        });
        json!({
            "metadata": {"name": name, "labels": {"clusterhub.dev/history-of": HUB}},
            "data": {"history.json": copy.to_string()},
        })
    }
}
