//! Does to the hub's objects what each tool for backups and moves does, as their sources say.

use serde_json::{Value, json};

use crate::{Api, fixtures::*};

const MOVE: &str = "clusterctl.cluster.x-k8s.io/move";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const CAPI_CLUSTERS: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/clusters";
const CAPI_MACHINES: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/machines";
/// Leases are left out, as many backups do.
const COLLECTIONS: [&str; 7] = [
    SECRETS,
    CONFIG_MAPS,
    CAPI_CLUSTERS,
    CAPI_MACHINES,
    LINK_PROFILES,
    SETS,
    CLUSTERS,
];

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    /// At its defaults. It drops owner references, skips what exists, and restores a status only
    /// if an annotation asks for that.
    Velero,
    /// `kubectl get -o yaml | kubectl apply`, which keeps owner references and drops the status.
    Kubectl,
}

/// The objects of the namespace `default`, each with the path of its collection. Those that others
/// refer to come first.
pub struct Backup(Vec<(&'static str, Value)>);

fn path_of(collection: &str, object: &Value) -> String {
    format!(
        "{collection}/{}",
        object["metadata"]["name"].as_str().unwrap()
    )
}

impl Backup {
    pub async fn of(api: &Api) -> Self {
        let mut objects = Vec::new();
        for collection in COLLECTIONS {
            let list = api.get(collection).await;
            let items = list["items"].as_array().into_iter().flatten();
            objects.extend(items.map(|object| (collection, object.clone())));
        }
        Self(objects)
    }

    /// What `clusterctl move` takes: the objects that have its label, or whose CRD has it.
    pub async fn for_clusterctl(api: &Api) -> Self {
        let selector = format!("clusterctl.cluster.x-k8s.io,{MOVE}");
        let crds = api.items(&format!("{CRDS}?labelSelector={selector}")).await;
        let mut backup = Self::of(api).await;
        backup.0.retain(|(_, object)| {
            let is_its_kind = |crd: &Value| crd["spec"]["names"]["kind"] == object["kind"];
            crds.iter().any(is_its_kind) || object["metadata"]["labels"][MOVE].is_string()
        });
        backup
    }

    #[must_use]
    pub fn reversed(mut self) -> Self {
        self.0.reverse();
        self
    }

    pub fn shuffle(&mut self, rng: &mut fastrand::Rng) {
        rng.shuffle(&mut self.0);
    }

    /// Takes out the objects of one collection, to restore them later.
    pub fn take(&mut self, collection: &str) -> Self {
        Self(
            self.0
                .extract_if(.., |(own, _)| *own == collection)
                .collect(),
        )
    }

    pub async fn restore(&self, api: &Api, tool: Tool) {
        for (collection, saved) in &self.0 {
            let mut object = saved.clone();
            let metadata = object["metadata"].as_object_mut().unwrap();
            for assigned in [
                "uid",
                "resourceVersion",
                "creationTimestamp",
                "managedFields",
            ] {
                metadata.remove(assigned);
            }
            if tool == Tool::Velero {
                metadata.remove("ownerReferences");
                object["metadata"]["labels"]["velero.io/restore-name"] = json!("restore");
            }
            let path = path_of(collection, &object);
            let (code, answer) = api.request("POST", collection, Some(&object)).await;
            match (code, tool) {
                (201, _) => {}
                (409, Tool::Velero) => continue,
                (409, Tool::Kubectl) => drop(api.patch(&path, &object).await),
                _ => panic!("cannot restore {path}: {answer}"),
            }
            let is_asked = object["metadata"]["annotations"]["velero.io/restore-status"] == "true";
            // Cluster API works its own status out again.
            if (tool == Tool::Velero && is_asked) || *collection == CAPI_CLUSTERS {
                let status = json!({"status": saved["status"]});
                api.patch(&format!("{path}/status"), &status).await;
            }
        }
    }

    /// Ends a `clusterctl move`. It removes finalizers too, but a running hub puts its own back.
    pub async fn delete_from_source(&self, api: &Api) {
        let moving = json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""});
        for (collection, object) in self.0.iter().rev() {
            let path = path_of(collection, object);
            let annotated = json!({"metadata": {"annotations": moving}});
            // The hub may have deleted it with its owner.
            api.request("PATCH", &path, Some(&annotated)).await;
            api.code("DELETE", &path).await;
        }
    }
}
