//! A management cluster with the hub's CRDs. Its server also plays the workload clusters, behind
//! proxies.

use std::{ops::Deref, sync::Arc};

use serde_json::{Value, json};
use testbed::{Api, ApiServer, Hub, Kubeconfig, Proxy, api::contains, audit::Audited, fixtures};

use crate::support::*;

/// Derefs to an administrator's client of the management cluster.
pub struct Bed {
    pub server: Arc<ApiServer>,
    pub api: Api,
    /// Between the hub and the management cluster.
    pub uplink: Proxy,
}

impl Bed {
    pub async fn new(foreign_crds: &[&str]) -> Self {
        let server = pooled_server().await;
        let api = server.api();
        for crd in foreign_crds {
            fixtures::install_foreign(&api, crd).await;
        }
        Self {
            uplink: Proxy::to(server.address),
            server,
            api,
        }
    }

    /// For the user `hub`, by way of the uplink.
    pub fn kubeconfig(&self) -> Kubeconfig {
        Kubeconfig::of(&self.uplink.url(), "hub")
    }

    pub async fn hub(&self, args: &[&str]) -> Hub {
        start_hub(&self.kubeconfig(), args).await
    }

    /// A way to a server, and a kubeconfig that takes it as the user `name`.
    pub fn route(server: &ApiServer, name: &str) -> (Proxy, Kubeconfig) {
        let proxy = Proxy::to(server.address);
        let kubeconfig = Kubeconfig::of(&proxy.url(), name);
        (proxy, kubeconfig)
    }

    pub async fn register(&self, name: &str, server: &ApiServer) -> Proxy {
        let (proxy, kubeconfig) = Self::route(server, name);
        fixtures::register(&self.api, name, &kubeconfig, json!({"name": name})).await;
        proxy
    }

    pub async fn capi_cluster(&self, name: &str) -> Proxy {
        let (proxy, kubeconfig) = Self::route(&self.server, name);
        fixtures::capi_cluster(
            &self.api,
            name,
            &kubeconfig,
            json!({"region": "north", "app.kubernetes.io/instance": "gitops"}),
        )
        .await;
        proxy
    }

    /// Waits for a WorkloadCluster's status.
    pub async fn status(&self, name: &str, wanted: Value) -> Value {
        self.api
            .shows(&cluster(name), json!({"status": wanted}))
            .await
    }

    /// Waits for a ManifestSet's status.
    pub async fn set_status(&self, name: &str, wanted: Value) -> Value {
        self.shows(&set(name), json!({"status": wanted})).await
    }

    /// How often a user has done this to this resource.
    pub fn count(&self, user: &str, verb: &str, resource: &str) -> usize {
        let mut requests = self.server.audit(user);
        requests.retain(|request| request.verb == verb && request.resource == resource);
        requests.len()
    }

    /// Checks that the object at `path` contains `wanted` now.
    pub async fn assert_has(&self, path: &str, wanted: &Value) {
        let found = self.get(path).await;
        assert!(contains(&found, wanted), "{path} lacks {wanted}: {found}");
    }

    pub fn writes(&self, user: &str) -> Vec<Audited> {
        writes(&self.server, user)
    }
}

impl Deref for Bed {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

pub fn writes(server: &ApiServer, user: &str) -> Vec<Audited> {
    server
        .audit(user)
        .into_iter()
        .filter(Audited::is_write)
        .collect()
}

pub fn cluster(name: &str) -> String {
    format!("{}/{name}", fixtures::CLUSTERS)
}

pub fn set(name: &str) -> String {
    format!("{}/{name}", fixtures::SETS)
}

pub fn link_profile(name: &str) -> String {
    format!("{}/{name}", fixtures::LINK_PROFILES)
}

pub fn secret(name: &str) -> String {
    format!("{}/{name}", fixtures::SECRETS)
}

pub fn config_map(name: &str) -> String {
    format!("{}/{name}", fixtures::CONFIG_MAPS)
}

pub fn capi(name: &str) -> String {
    format!("{}/clusters/{name}", fixtures::CAPI)
}

pub fn node_path(number: usize) -> String {
    format!("{}/node-{number}", fixtures::NODES)
}

/// An object of one of the hub's own kinds.
pub fn own_object(kind: &str, spec: Value) -> Value {
    json!({"apiVersion": "clusterhub.dev/v1alpha1", "kind": kind, "spec": spec})
}

pub fn labelled(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

pub fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

pub fn condition(kind: &str, reason: &str) -> Value {
    json!({"conditions": [{"type": kind, "reason": reason}]})
}

/// Lets a few seconds of the hub's own time pass, and waits until it has nothing to do.
pub async fn settle(hub: &Hub, healthy_cluster: &str) {
    hub.probes(healthy_cluster, 8).await;
    let idle = json!({"queue": {"ready": 0, "running": 0}});
    hub.summary_shows(idle).await;
}
