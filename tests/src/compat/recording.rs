//! Copies what a hub has stored out of one API server and into another.
//!
//! Objects go back in through etcd. The API would give them new UIDs, generations and field
//! managers, and those are what inventories and discovery marks refer to.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{Api, ApiServer};

/// Objects by their key in etcd.
pub type Objects = BTreeMap<String, Value>;

/// The path that lists a kind, and the folder in etcd that holds it.
const KINDS: [(&str, &str); 12] = [
    (
        "/apis/clusterhub.dev/v1alpha1/workloadclusters",
        "clusterhub.dev/workloadclusters",
    ),
    (
        "/apis/clusterhub.dev/v1alpha1/manifestsets",
        "clusterhub.dev/manifestsets",
    ),
    (
        "/apis/cluster.x-k8s.io/v1beta2/clusters",
        "cluster.x-k8s.io/clusters",
    ),
    (
        "/apis/multicluster.x-k8s.io/v1alpha1/clusterprofiles",
        "multicluster.x-k8s.io/clusterprofiles",
    ),
    (
        "/apis/projectcalico.org/v3/hostendpoints",
        "projectcalico.org/hostendpoints",
    ),
    (
        "/apis/coordination.k8s.io/v1/namespaces/default/leases",
        "leases",
    ),
    (
        "/apis/discovery.k8s.io/v1/endpointslices?labelSelector=clusterhub.dev/hub",
        "endpointslices",
    ),
    ("/apis/apps/v1/deployments", "deployments"),
    (
        "/api/v1/services?fieldSelector=metadata.name!%3Dkubernetes",
        "services/specs",
    ),
    ("/api/v1/namespaces/default/configmaps", "configmaps"),
    (
        "/api/v1/namespaces/kube-system/configmaps?labelSelector=clusterhub.dev/hub",
        "configmaps",
    ),
    (
        "/api/v1/secrets?labelSelector=argocd.argoproj.io/secret-type",
        "secrets",
    ),
];

/// Everything that the hub has written or marked. Secrets come without their data.
pub async fn record(api: &Api) -> Objects {
    let mut objects = Objects::new();
    for (path, folder) in KINDS {
        let list = api.get(path).await;
        for mut object in list["items"]
            .as_array()
            .unwrap_or_else(|| panic!("cannot list {path}"))
            .clone()
        {
            object["apiVersion"] = list["apiVersion"].clone();
            object["kind"] = json!(list["kind"].as_str().unwrap().strip_suffix("List"));
            object["metadata"]
                .as_object_mut()
                .unwrap()
                .remove("resourceVersion");
            if object["kind"] == "Secret" {
                object.as_object_mut().unwrap().remove("data");
            }
            let name = ["namespace", "name"].map(|part| object["metadata"][part].as_str());
            let name = name.into_iter().flatten().collect::<Vec<_>>().join("/");
            objects.insert(format!("/registry/{folder}/{name}"), object);
        }
    }
    objects
}

/// Stores the objects exactly as they were recorded, and waits until the API shows them.
pub async fn restore(server: &ApiServer, objects: &Objects) {
    let etcd = Api::new(&server.etcd_url, None);
    for (key, object) in objects {
        let entry =
            json!({"key": STANDARD.encode(key), "value": STANDARD.encode(object.to_string())});
        etcd.post("/v3/kv/put", &entry).await;
    }
    let api = server.api();
    crate::until(
        async || record(&api).await,
        |shown| shown.keys().eq(objects.keys()),
    )
    .await;
}
