//! Objects for tests and benchmarks. The addresses in them are never dialled.

use std::{net::SocketAddr, path::Path, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{Api, Kubeconfig};

pub const NODES: &str = "/api/v1/nodes";
pub const CLUSTERS: &str = "/apis/clusterhub.dev/v1alpha1/namespaces/default/workloadclusters";
pub const SETS: &str = "/apis/clusterhub.dev/v1alpha1/namespaces/default/manifestsets";
pub const LINK_PROFILES: &str = "/apis/clusterhub.dev/v1alpha1/namespaces/default/linkprofiles";
/// Those by which replicas share the clusters.
pub const LEASES: &str =
    "/apis/coordination.k8s.io/v1/namespaces/default/leases?labelSelector=clusterhub.dev/hub";
pub const CAPI: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default";
pub const PROFILES: &str =
    "/apis/multicluster.x-k8s.io/v1alpha1/namespaces/default/clusterprofiles";
pub const SERVICES: &str = "/api/v1/namespaces/default/services";
pub const SECRETS: &str = "/api/v1/namespaces/default/secrets";
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// Node `node-N`, about as large as a real one.
pub fn node(number: usize) -> Value {
    let name = format!("node-{number}");
    let image = |image: usize| {
        let repository = format!("registry.example/team-{}/service-{image}", image % 7);
        json!({
            "names": [
                format!("{repository}@sha256:{:064x}", image * 7919),
                format!("{repository}:v1.{image}.0"),
            ],
            "sizeBytes": 40_000_000 + image,
        })
    };
    let resources =
        json!({"cpu": "4", "memory": "16Gi", "pods": "110", "ephemeral-storage": "100Gi"});
    let info = json!({
        "kubeletVersion": "v1.34.3",
        "kubeProxyVersion": "",
        "osImage": "Debian GNU/Linux 12",
        "operatingSystem": "linux",
        "architecture": "amd64",
        "kernelVersion": "6.1.0",
        "containerRuntimeVersion": "containerd://2.1.4",
        "machineID": format!("{number:032x}"),
        "systemUUID": format!("{number:032x}"),
        "bootID": format!("{number:032x}"),
    });
    json!({
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/hostname": name,
                "kubernetes.io/os": "linux",
                "kubernetes.io/arch": "amd64",
            },
        },
        "spec": {"providerID": format!("test://{name}")},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "nodeInfo": info,
            "conditions": conditions(true),
            "addresses": [
                {"type": "InternalIP", "address": node_address(number)},
                {"type": "Hostname", "address": name},
            ],
            "images": (0..30).map(image).collect::<Vec<_>>(),
        },
    })
}

pub fn node_address(number: usize) -> String {
    format!("198.18.{}.{}", number / 250, number % 250 + 1)
}

fn conditions(ready: bool) -> Value {
    // Each call gives a later time, so that every heartbeat is a real update.
    static BEATS: std::sync::atomic::AtomicI64 = std::sync::atomic::AtomicI64::new(1_790_000_000);
    let time =
        jiff::Timestamp::from_second(BEATS.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
            .unwrap();
    let condition = |(kind, holds): (&str, bool)| {
        let status = if holds { "True" } else { "False" };
        json!({
            "type": kind,
            "status": status,
            "lastHeartbeatTime": time,
            "reason": format!("Kubelet{kind}"),
            "message": "the kubelet reports its status",
        })
    };
    [
        ("MemoryPressure", false),
        ("DiskPressure", false),
        ("PIDPressure", false),
        ("Ready", ready),
    ]
    .map(condition)
    .into()
}

/// What a kubelet writes when it reports.
pub async fn heartbeat(api: &Api, number: usize, ready: bool) {
    api.patch(
        &format!("{NODES}/node-{number}/status"),
        &json!({"status": {"conditions": conditions(ready)}}),
    )
    .await;
}

/// A CRD that accepts anything.
pub fn open_crd(name: &str, kind: &str, version: &str, scope: &str) -> Value {
    let (plural, group) = name.split_once('.').unwrap();
    let schema = json!({
        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"plural": plural, "kind": kind},
            "versions": [
                {
                    "name": version,
                    "served": true,
                    "storage": true,
                    "schema": schema,
                    "subresources": {"status": {}},
                },
            ],
        },
    })
}

/// The same for a kind of Argo CD, whose status is no subresource.
pub fn argocd_crd(kind: &str) -> Value {
    let name = format!("{}s.argoproj.io", kind.to_lowercase());
    let mut crd = open_crd(&name, kind, "v1alpha1", "Namespaced");
    crd["spec"]["versions"][0]["subresources"] = json!({});
    crd
}

/// Installs another project's CRD: the real one from the folder `UPSTREAM_CRDS` if that is set,
/// else an open one.
pub async fn install_foreign(api: &Api, name: &str) {
    let (kind, version, scope) = match name {
        "clusters.cluster.x-k8s.io" => ("Cluster", "v1beta2", "Namespaced"),
        "machines.cluster.x-k8s.io" => ("Machine", "v1beta2", "Namespaced"),
        "clusterprofiles.multicluster.x-k8s.io" => ("ClusterProfile", "v1alpha1", "Namespaced"),
        "hostendpoints.projectcalico.org" => ("HostEndpoint", "v3", "Cluster"),
        "hostendpoints.crd.projectcalico.org" => ("HostEndpoint", "v1", "Cluster"),
        "sriovnetworknodestates.sriovnetwork.openshift.io" => {
            ("SriovNetworkNodeState", "v1", "Namespaced")
        }
        other => panic!("no fixture for {other}"),
    };
    let (plural, group) = name.split_once('.').unwrap();
    let crd = match std::env::var_os("UPSTREAM_CRDS").filter(|folder| !folder.is_empty()) {
        Some(folder) => documents(
            &std::fs::read(Path::new(&folder).join(format!("{group}_{plural}.yaml"))).unwrap(),
        )
        .remove(0),
        None => open_crd(name, kind, version, scope),
    };
    api.install_crd(&crd).await;
}

pub fn documents(yaml: &[u8]) -> Vec<Value> {
    serde_saphyr::from_slice_multiple(yaml).unwrap()
}

/// Installs the CRDs that the hub's binary prints.
pub async fn install_own(api: &Api, binary: &Path) {
    for crd in documents(&Command::new(binary).arg("crds").output().unwrap().stdout) {
        api.install_crd(&crd).await;
    }
}

pub async fn put_secret(api: &Api, name: &str, data: Value) {
    api.apply(
        &format!("{SECRETS}/{name}"),
        &json!({"apiVersion": "v1", "kind": "Secret", "stringData": data}),
    )
    .await;
}

/// Waits until the Secret at this path has the key, and gives it as text.
pub async fn secret_text(api: &Api, path: &str, key: &str) -> String {
    let read = async || api.get(path).await["data"][key].take();
    let encoded = crate::until(read, Value::is_string).await;
    String::from_utf8(STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap()
}

/// Registers a cluster as a person would, with a Secret and a WorkloadCluster.
pub async fn register(api: &Api, name: &str, kubeconfig: &Kubeconfig, labels: Value) {
    put_secret(api, name, json!({"value": kubeconfig.text()})).await;
    let cluster = json!({
        "apiVersion": "clusterhub.dev/v1alpha1",
        "kind": "WorkloadCluster",
        "metadata": {"name": name, "labels": labels},
        "spec": {"secretRef": {"name": name}},
    });
    api.post(CLUSTERS, &cluster).await;
}

/// What Cluster API leaves behind for a cluster whose control plane is up.
pub async fn capi_cluster(api: &Api, name: &str, kubeconfig: &Kubeconfig, labels: Value) {
    put_secret(
        api,
        &format!("{name}-kubeconfig"),
        json!({"value": kubeconfig.text()}),
    )
    .await;
    let cluster = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "Cluster",
        "metadata": {"name": name, "labels": labels},
        "spec": {"controlPlaneEndpoint": {"host": "control-plane.invalid", "port": 6443}},
    });
    api.post(&format!("{CAPI}/clusters"), &cluster).await;
    let initialised = json!({"status": {"initialization": {"controlPlaneInitialized": true}}});
    api.patch(&format!("{CAPI}/clusters/{name}/status"), &initialised)
        .await;
}

/// Machine `CLUSTER-N`, for node N.
pub async fn capi_machine(api: &Api, cluster: &str, node: usize) {
    let machine = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "Machine",
        "metadata": {"name": format!("{cluster}-{node}")},
        "spec": {
            "clusterName": cluster,
            "providerID": format!("test://node-{node}"),
            "bootstrap": {"dataSecretName": "none"},
            "infrastructureRef": {
                "apiGroup": "infrastructure.example",
                "kind": "TestMachine",
                "name": "none",
            },
        },
    });
    api.post(&format!("{CAPI}/machines"), &machine).await;
}

/// Creates or changes a ManifestSet with one ConfigMap of the same name as its source.
pub async fn put_set(api: &Api, name: &str, manifests: &str, mut spec: Value) {
    put_source(api, name, manifests).await;
    spec["sources"] = json!([{"kind": "ConfigMap", "name": name}]);
    spec.as_object_mut()
        .unwrap()
        .entry("clusterSelector")
        .or_insert(json!({}));
    api.apply(
        &format!("{SETS}/{name}"),
        &json!({"apiVersion": "clusterhub.dev/v1alpha1", "kind": "ManifestSet", "spec": spec}),
    )
    .await;
}

pub async fn put_source(api: &Api, name: &str, manifests: &str) {
    api.apply(
        &format!("{CONFIG_MAPS}/{name}"),
        &json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"all.yaml": manifests}}),
    )
    .await;
}

/// YAML for ConfigMaps of these names, each with `value`.
pub fn config_maps(names: impl IntoIterator<Item = impl std::fmt::Display>, value: &str) -> String {
    let one = |name| {
        format!(
            "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n\
             data: {{value: \"{value}\"}}\n"
        )
    };
    names.into_iter().map(one).collect()
}

/// A workload Service that asks for one of the hub's load balancers.
pub fn load_balancer(name: &str, policy: &str) -> Value {
    let spec = json!({
        "type": "LoadBalancer",
        "loadBalancerClass": "clusterhub.dev/hub",
        "externalTrafficPolicy": policy,
        "ports": [{"name": "http", "port": 80}],
    });
    json!({"metadata": {"name": name}, "spec": spec})
}

/// YAML for the Deployment `web`, with one replica of this image.
pub fn deployment(image: &str) -> String {
    let pod = json!({
        "metadata": {"labels": {"app": "web"}},
        "spec": {"containers": [{"name": "web", "image": image}]},
    });
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": "web"}}, "template": pod});
    format!(
        "---\n{}\n",
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "web"},
            "spec": spec,
        })
    )
}

/// Makes each new ConfigMap of a namespace wait this long for a webhook at a silent address.
pub async fn silent_webhook(api: &Api, namespace: &str, address: SocketAddr, seconds: u32) {
    let webhook = json!({
        "name": "silent.shop.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": seconds,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "clientConfig": {"url": format!("https://{address}")},
        "rules": [{
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["CREATE"],
            "resources": ["configmaps"],
        }],
    });
    let webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    let configuration = json!({"metadata": {"name": namespace}, "webhooks": [webhook]});
    api.post(webhooks, &configuration).await;
    let dry_run = format!("/api/v1/namespaces/{namespace}/configmaps?dryRun=All");
    let object = json!({"metadata": {"name": "trial"}});
    let trial = async || api.request("POST", &dry_run, Some(&object)).await;
    crate::until(trial, |(code, _)| *code == 500).await;
}
