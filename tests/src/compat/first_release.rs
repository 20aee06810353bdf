//! An installation that uses every format of 1fcab6b, and the checks that a newer hub carries on
//! with it.

use std::{path::Path, sync::Arc};

use serde_json::{Value, json};

use super::migration::{assert_is_migrated, may_migrate, without_migration};
use super::{
    QUICK_ELECTION, QUICK_FLAGS, load,
    objects::{self, Listing, Objects, listing},
    save,
};
use crate::{
    ApiServer, Fault, Hub, Kubeconfig, Proxy, api::Api, audit::Audited, fixtures::*, pool, until_eq,
};

const RECORDING: &str = "1fcab6b/stored.yaml";
/// All that the hub has written or marked.
const STORED: [Listing; 12] = [
    listing(
        "/apis/clusterhub.dev/v1alpha1/workloadclusters",
        "clusterhub.dev/workloadclusters",
    ),
    listing(
        "/apis/clusterhub.dev/v1alpha1/manifestsets",
        "clusterhub.dev/manifestsets",
    ),
    listing(
        "/apis/cluster.x-k8s.io/v1beta2/clusters",
        "cluster.x-k8s.io/clusters",
    ),
    listing(
        "/apis/multicluster.x-k8s.io/v1alpha1/clusterprofiles",
        "multicluster.x-k8s.io/clusterprofiles",
    ),
    listing(
        "/apis/projectcalico.org/v3/hostendpoints",
        "projectcalico.org/hostendpoints",
    ),
    listing(
        "/apis/coordination.k8s.io/v1/namespaces/default/leases",
        "leases",
    ),
    listing(
        "/apis/discovery.k8s.io/v1/endpointslices?labelSelector=clusterhub.dev/hub",
        "endpointslices",
    ),
    listing("/apis/apps/v1/deployments", "deployments"),
    listing(
        "/api/v1/services?fieldSelector=metadata.name!%3Dkubernetes",
        "services/specs",
    ),
    listing("/api/v1/namespaces/default/configmaps", "configmaps"),
    listing(
        "/api/v1/namespaces/kube-system/configmaps?labelSelector=clusterhub.dev/hub",
        "configmaps",
    ),
    listing(
        "/api/v1/secrets?labelSelector=argocd.argoproj.io/secret-type",
        "secrets",
    ),
];
const FEATURES: [&str; 10] = [
    "--discover=capi,argocd",
    "--capi-pause-after=300ms",
    "--argocd-pause-after=300ms",
    "--pause-max-fraction=1",
    "--publish-cluster-profiles",
    "--host-endpoints=writes",
    "--load-balancers=writes",
    "--load-balancer-backend-cidrs=198.18.0.0/16",
    "--load-balancer-annotations=lb.example/*",
    "--credentials-grace=1s",
];
const FOREIGN_CRDS: [&str; 4] = [
    "clusters.cluster.x-k8s.io",
    "machines.cluster.x-k8s.io",
    "clusterprofiles.multicluster.x-k8s.io",
    "hostendpoints.projectcalico.org",
];
const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/default/deployments/web";
const SERVICES: &str = "/api/v1/namespaces/default/services";
/// The user as which hubs write to the workload cluster `live`.
const WORKLOAD_USER: &str = "live";

/// One server is the management cluster and the workload cluster `live`. The clusters `dark`,
/// `overruled` and `argo` are cut off, and `tuned` is suspended.
pub struct Installation {
    pub server: Arc<ApiServer>,
    pub api: Api,
    cut_off: Proxy,
}

/// Writes what this binary stores to the release's recording.
pub async fn record(binary: &Path) {
    let installation = Installation::new(binary).await;
    let hub = installation.start_replica(binary, "old").await;
    installation.populate().await;
    save(RECORDING, &installation.settled("old", &hub).await);
}

impl Installation {
    /// A server with the CRDs of this binary, and none of the hub's objects.
    async fn new(binary: &Path) -> Self {
        let server = pool::server(binary).await;
        let api = server.api();
        for crd in FOREIGN_CRDS {
            install_foreign(&api, crd).await;
        }
        api.post(NODES, &node(0)).await;
        let cut_off = Proxy::to(server.address);
        cut_off.set(Fault::Refuse);
        Self {
            server,
            api,
            cut_off,
        }
    }

    /// Runs a replica. In the audit log it is the user of its own name.
    pub async fn start_replica(&self, binary: &Path, name: &str) -> Hub {
        let id = format!("--replica-id={name}");
        let args = [&FEATURES[..], &QUICK_FLAGS, &QUICK_ELECTION, &[&id]].concat();
        Hub::start(
            binary,
            &Kubeconfig::of(&self.server.url(), name),
            &args,
            &[],
        )
        .await
    }

    fn kubeconfig(&self, cluster: &str) -> Kubeconfig {
        let url = if cluster == "live" {
            self.server.url()
        } else {
            self.cut_off.url()
        };
        Kubeconfig::of(&url, cluster)
    }

    /// Credentials are not recorded, since they name this run's ports and certificates.
    async fn put_credentials(&self) {
        for cluster in ["live", "dark", "overruled"] {
            let data = json!({"value": self.kubeconfig(cluster).text()});
            put_secret(&self.api, &format!("{cluster}-kubeconfig"), data).await;
        }
        put_secret(
            &self.api,
            "tuned",
            json!({"value": self.kubeconfig("tuned").text()}),
        )
        .await;
        let config = json!({"bearerToken": "unused"}).to_string();
        put_secret(
            &self.api,
            "argo",
            json!({"server": self.cut_off.url(), "config": config}),
        )
        .await;
    }

    /// A server with the CRDs of this binary, and the recorded objects.
    pub async fn recorded(binary: &Path) -> Self {
        let installation = Self::new(binary).await;
        objects::restore(&installation.server, &STORED, &load(RECORDING)).await;
        installation.put_credentials().await;
        installation
    }

    /// Secrets come without their data.
    pub async fn stored(&self) -> Objects {
        let mut objects = objects::read(&self.api, &STORED).await;
        for object in objects.values_mut() {
            if object["kind"] == "Secret" {
                object.as_object_mut().unwrap().remove("data");
            }
        }
        objects
    }

    /// Does what users do, and waits until the running hub has stored all that follows from it.
    async fn populate(&self) {
        let api = &self.api;
        self.put_credentials().await;
        capi_cluster(
            api,
            "live",
            &self.kubeconfig("live"),
            json!({"writes": "yes"}),
        )
        .await;
        for name in ["dark", "overruled"] {
            capi_cluster(
                api,
                name,
                &self.kubeconfig(name),
                json!({"region": "north"}),
            )
            .await;
        }
        let of_argocd =
            json!({"metadata": {"labels": {"argocd.argoproj.io/secret-type": "cluster"}}});
        api.patch(&format!("{SECRETS}/argo"), &of_argocd).await;
        register(api, "tuned", &self.kubeconfig("tuned"), json!({})).await;
        let tuning = json!({
            "suspend": true,
            "limits": {
                "qps": 0.5,
                "burst": 3,
                "concurrency": 2,
                "connectTimeout": "1m30s",
                "requestTimeout": "2.5m",
            },
            "health": {
                "probeInterval": "1h",
                "probeTimeout": "1500ms",
                "failureThreshold": 3,
                "backoffMax": "10m",
            },
        });
        api.patch(&format!("{CLUSTERS}/tuned"), &json!({"spec": tuning}))
            .await;

        let mut service = load_balancer("web", "Cluster");
        service["metadata"]["annotations"] = json!({"lb.example/size": "small"});
        api.post(SERVICES, &service).await;
        let spec = json!({
            "clusterSelector": {"matchLabels": {"writes": "yes"}},
            "deletionPolicy": "Delete",
            "orphanAfter": "1h30m",
            "rollout": {"maxUnavailable": "50%"},
        });
        put_set(api, "base", &manifests(&["kept", "leaves"]), spec).await;
        api.shows(DEPLOYMENT, json!({})).await;
        let available = json!({
            "observedGeneration": 1,
            "replicas": 1,
            "updatedReplicas": 1,
            "readyReplicas": 1,
            "availableReplicas": 1,
        });
        api.patch(
            &format!("{DEPLOYMENT}/status"),
            &json!({"status": available}),
        )
        .await;

        let overruled = format!("{CAPI}/clusters/overruled");
        api.shows(&overruled, json!({"spec": {"paused": true}}))
            .await;
        api.patch(&overruled, &json!({"spec": {"paused": null}}))
            .await;
        api.shows(
            &overruled,
            annotated("clusterhub.dev/pause-overruled", json!("clusterhub")),
        )
        .await;
        api.shows(
            &format!("{CLUSTERS}/dark"),
            annotated("clusterhub.dev/origin-paused", json!("true")),
        )
        .await;
        api.shows(
            &format!("{SECRETS}/argo"),
            annotated("clusterhub.dev/paused-by", json!("clusterhub")),
        )
        .await;
        api.shows(
            &format!("{SETS}/base"),
            json!({"status": {"clusters": {"healthy": 1}}}),
        )
        .await;
    }

    /// Waits until this replica serves every cluster and is idle, and gives what is stored then.
    pub async fn settled(&self, replica: &str, hub: &Hub) -> Objects {
        let owners = async || {
            let clusters = self.api.items(CLUSTERS).await;
            clusters
                .iter()
                .map(|cluster| cluster["status"]["replica"].clone())
                .collect::<Vec<_>>()
        };
        until_eq(owners, [replica; 5]).await;
        let working = json!({
            "state": "Healthy",
            "manifestSets": [{"state": "Applied"}],
            "conditions": [
                {"type": "HostEndpointsReady", "counts": {"synced": 1}},
                {"type": "LoadBalancersReady", "counts": {"pending": 1}},
            ],
        });
        hub.shows("/api/v1/clusters/default/live", working).await;
        // Long enough for the credentials' grace and the wait before a prune to pass.
        hub.probes("live", 12).await;
        hub.shows(
            "/api/v1/summary",
            json!({"queue": {"ready": 0, "running": 0}}),
        )
        .await;
        self.stored().await
    }

    /// The writes to the workload cluster so far.
    pub fn workload_writes(&self) -> Vec<Audited> {
        self.server
            .audit(WORKLOAD_USER)
            .into_iter()
            .filter(Audited::is_write)
            .collect()
    }

    /// Checks that a replica changed nothing but its Leases and the statuses that name it, and
    /// added nothing but its copy of the set's revision and the marks of a migration.
    pub fn assert_unchanged_by(&self, replica: &str, before: &Objects, after: &Objects) {
        let [old, new] = [before, after].map(|objects| lasting(&without_migration(objects)));
        objects::assert_same(&old, &new);
        assert_is_migrated(after);
        let writes = self
            .server
            .audit(replica)
            .into_iter()
            .filter(Audited::is_write);
        let unexpected = |write: &Audited| {
            let keeps_revision = write.verb == "create" && write.resource == "configmaps";
            write.resource != "leases"
                && !write.uri.ends_with("/status")
                && !keeps_revision
                && !may_migrate(write)
        };
        let unexpected: Vec<_> = writes.filter(unexpected).collect();
        // A pause that the status did not show before is announced once.
        let new_pauses = shown_pauses(after) - shown_pauses(before);
        let are_events = unexpected.iter().all(|write| write.resource == "events");
        assert!(
            are_events && unexpected.len() <= new_pauses,
            "{unexpected:#?}"
        );
    }

    /// Checks that the hub prunes by the stored inventory, and honours the stored finalizer.
    pub async fn assert_the_set_is_pruned_and_withdrawn(&self) {
        let api = &self.api;
        put_source(api, "base", &manifests(&["kept"])).await;
        let deleted = async || {
            let deletes = self
                .workload_writes()
                .into_iter()
                .filter(|write| write.verb == "delete");
            deletes.map(|write| write.name).collect::<Vec<_>>()
        };
        until_eq(deleted, ["leaves"]).await;
        api.delete(&format!("{SETS}/base")).await;
        for path in [
            format!("{SETS}/base"),
            format!("{CONFIG_MAPS}/kept"),
            DEPLOYMENT.to_owned(),
        ] {
            api.shows(&path, Value::Null).await;
        }
    }

    /// Checks that the hub takes the stored pauses for its own, and lifts them when their clusters
    /// return.
    pub async fn assert_pauses_are_lifted(&self) {
        let api = &self.api;
        self.cut_off.set(Fault::None);
        api.shows(
            &format!("{CAPI}/clusters/dark"),
            json!({"spec": {"paused": null}}),
        )
        .await;
        let overruled = format!("{CAPI}/clusters/overruled");
        api.shows(
            &overruled,
            annotated("clusterhub.dev/pause-overruled", Value::Null),
        )
        .await;
        api.shows(
            &format!("{SECRETS}/argo"),
            annotated("argocd.argoproj.io/skip-reconcile", Value::Null),
        )
        .await;
    }

    /// Checks that the hub takes the stored registration, profile and load balancer for its own,
    /// and removes them.
    pub async fn assert_a_deleted_cluster_is_cleaned_up(&self) {
        let api = &self.api;
        api.delete(&format!("{CAPI}/clusters/live")).await;
        api.shows(&format!("{CLUSTERS}/live"), Value::Null).await;
        api.shows(
            "/apis/multicluster.x-k8s.io/v1alpha1/namespaces/default/clusterprofiles/live",
            Value::Null,
        )
        .await;
        api.shows(
            &format!("{SERVICES}?labelSelector=clusterhub.dev/hub"),
            json!({"items": []}),
        )
        .await;
    }
}

fn manifests(config_map_names: &[&str]) -> String {
    config_maps(config_map_names, "1") + &deployment("web:1")
}

fn annotated(key: &str, value: Value) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

/// The objects without what an upgrade may change: Leases, the replica's name, and text that names
/// a port.
fn lasting(objects: &Objects) -> Objects {
    let mut objects = objects.clone();
    objects.retain(|_, object| object["kind"] != "Lease");
    objects
        .retain(|_, object| object["metadata"]["labels"]["clusterhub.dev/revision-of"].is_null());
    for object in objects.values_mut() {
        object["metadata"]["managedFields"] = Value::Null;
        without_health_and_revisions(object);
        if object["kind"] == "WorkloadCluster" || object["kind"] == "ClusterProfile" {
            let status = &mut object["status"];
            for field in ["replica", "server", "message", "history"] {
                status[field] = Value::Null;
            }
            let conditions = status["conditions"].as_array_mut().unwrap();
            // Like the history, the first release did not have it.
            conditions.retain(|condition| condition["type"] != "NodesReady");
            for condition in conditions {
                condition["message"] = Value::Null;
            }
        }
    }
    objects
}

/// The first release had neither, and counted a set as healthy wherever it was applied.
fn without_health_and_revisions(object: &mut Value) {
    if object["kind"] == "ManifestSet" {
        let status = &mut object["status"];
        status["revisions"] = Value::Null;
        for count in ["healthy", "unhealthy", "offline"] {
            status["clusters"][count] = Value::Null;
        }
        let conditions = status["conditions"].as_array_mut().unwrap();
        conditions.retain(|condition| condition["type"] != "Healthy");
    }
    if let Some(Value::Array(deliveries)) = object.pointer_mut("/status/manifestSets") {
        for delivery in deliveries {
            delivery["health"] = Value::Null;
            delivery["message"] = Value::Null;
        }
    }
}

fn shown_pauses(objects: &Objects) -> usize {
    let conditions = objects
        .values()
        .filter_map(|object| object["status"]["conditions"].as_array());
    conditions
        .flatten()
        .filter(|condition| condition["type"] == "Paused")
        .count()
}
