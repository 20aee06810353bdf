//! Cluster API's core controller, with 40 Machines for each cluster. It copies a label from a Machine
//! to its Node.
//!
//! Objects that say `provisioned` stand in for an infrastructure provider.

use std::{path::PathBuf, process::Command};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::ApiResource;
use serde_json::{Value, json};
use testbed::{
    Api,
    fixtures::{self, CAPI},
    pki::AUTHORITY,
    ports::free_port,
    process::Scratch,
};

use super::{Choice, Failure, Order, Protection, Stage, Subject, Targets, Trial, object_name};
use crate::{fleet, go, report::Report};

const MODULE: &str = "controllers/cluster-api";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";

struct ClusterApi {
    binary: PathBuf,
}

impl Subject for ClusterApi {
    const OBJECTS_IN_A_CLUSTER: usize = 40;
    const LABEL: &str = "node.cluster.x-k8s.io/value";
    const PACE: f64 = 0.25;
    const DISCOVER: &str = "capi";
    const TARGETS: Targets = Targets {
        extra: 5.0,
        normal_from: 7.0,
        slack: 0.1,
    };
    const IS_CAUGHT_UP: bool = false;

    fn written_kind() -> ApiResource {
        ApiResource::erase::<Node>(&())
    }

    fn command(&self, folder: &Scratch) -> Command {
        // Its webhook server cannot be turned off or kept to loopback. Nothing calls it.
        let pair = AUTHORITY.issue("webhook");
        folder.write("tls.crt", pair.certificate);
        folder.write("tls.key", pair.key);
        let mut command = Command::new(&self.binary);
        command.args(["--health-addr=127.0.0.1:0", "--diagnostics-address=0"]);
        command.arg(format!("--webhook-port={}", free_port()));
        command.arg(format!("--webhook-cert-dir={}", folder.path("")));
        command
    }

    fn change(object: &str, value: u64) -> (String, Value) {
        let labels = json!({Self::LABEL: format!("v{value}")});
        (
            format!("{CAPI}/machines/{object}"),
            json!({"metadata": {"labels": labels}}),
        )
    }
}

pub async fn run(choice: Choice<'_>, report: &mut Report) {
    let subject = ClusterApi {
        binary: go::build(MODULE, "sigs.k8s.io/cluster-api/core", "cluster-api"),
    };
    let source = go::source_of(MODULE, "sigs.k8s.io/cluster-api");
    let stage = Stage::new::<ClusterApi>(&choice).await;
    stage
        .install_crds(&source.join("core/config/crd/bases"))
        .await;
    for (plural, kind) in [
        ("testclusters", "TestCluster"),
        ("testmachines", "TestMachine"),
    ] {
        let mut crd = fixtures::open_crd(
            &format!("{plural}.{INFRASTRUCTURE}"),
            kind,
            "v1",
            "Namespaced",
        );
        crd["metadata"]["labels"] = json!({"cluster.x-k8s.io/v1beta2": "v1"});
        stage.api.install_crd(&crd).await;
    }
    for cluster in 0..stage.shape.clusters {
        create_cluster(&stage, cluster).await;
        futures::stream::iter(0..stage.shape.objects_each)
            .for_each_concurrent(8, |index| create_machine(&stage, cluster, index))
            .await;
    }
    let paused = Trial {
        order: Order::Interleaved,
        ..Trial::new("black-hole-paused", Protection::Pausing, Failure::BlackHole)
    };
    stage
        .measure(
            &subject,
            Trial::all_with::<ClusterApi>([paused]),
            choice.work,
            report,
        )
        .await;
}

/// Creates an object of the stand-in provider, and gives a reference to it.
async fn provisioned(api: &Api, kind: &str, name: &str, spec: Value) -> Value {
    let collection = format!(
        "/apis/{INFRASTRUCTURE}/v1/namespaces/default/{}s",
        kind.to_lowercase()
    );
    let object = json!({
        "apiVersion": format!("{INFRASTRUCTURE}/v1"),
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    });
    api.post(&collection, &object).await;
    let status = json!({"status": {"initialization": {"provisioned": true}}});
    api.patch(&format!("{collection}/{name}/status"), &status)
        .await;
    json!({"apiGroup": INFRASTRUCTURE, "kind": kind, "name": name})
}

async fn create_cluster(stage: &Stage, number: usize) {
    let api = &stage.api;
    let name = fleet::name(number);
    let secret = json!({
        "metadata": {"name": format!("{name}-kubeconfig"), "labels": {CLUSTER_NAME: name}},
        "type": "cluster.x-k8s.io/secret",
        "stringData": {"value": stage.kubeconfig(number)},
    });
    api.post(fixtures::SECRETS, &secret).await;
    let endpoint = json!({"host": "localhost", "port": stage.links[number].address.port()});
    let infrastructure = provisioned(
        api,
        "TestCluster",
        &name,
        json!({"controlPlaneEndpoint": endpoint}),
    )
    .await;
    let cluster = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "Cluster",
        "metadata": {"name": name},
        "spec": {"controlPlaneEndpoint": endpoint, "infrastructureRef": infrastructure},
    });
    api.post(&format!("{CAPI}/clusters"), &cluster).await;
}

async fn create_machine(stage: &Stage, cluster: usize, index: usize) {
    let name = object_name(cluster, index);
    let provider_id = format!("test://{name}");
    let mut node = fixtures::node(cluster * ClusterApi::OBJECTS_IN_A_CLUSTER + index);
    node["metadata"]["name"] = json!(name);
    node["spec"]["providerID"] = json!(provider_id);
    // Each cluster's watch gets every Node of its server, so they are kept small.
    node["status"]["images"] = json!([]);
    stage
        .server_of(cluster)
        .api()
        .post(fixtures::NODES, &node)
        .await;

    let spec = json!({"providerID": provider_id});
    let infrastructure = provisioned(&stage.api, "TestMachine", &name, spec).await;
    let mut labels = json!({CLUSTER_NAME: fleet::name(cluster)});
    if index == 0 {
        labels["cluster.x-k8s.io/control-plane"] = json!("");
    }
    let machine = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "Machine",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "clusterName": fleet::name(cluster),
            "bootstrap": {"dataSecretName": "none"},
            "infrastructureRef": infrastructure,
        },
    });
    stage.api.post(&format!("{CAPI}/machines"), &machine).await;
}
