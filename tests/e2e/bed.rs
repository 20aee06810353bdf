//! A management cluster with the hub's CRDs. Its server also plays the workload clusters, behind proxies.

use std::path::Path;

use serde_json::{Value, json};
use testbed::{Api, ApiServer, Hub, Kubeconfig, Proxy, fixtures, server::Audited};

use crate::support::*;

pub struct Bed {
    pub server: ApiServer,
    pub api: Api,
    /// Between the hub and the management cluster.
    pub uplink: Proxy,
}

impl Bed {
    pub async fn new(foreign_crds: &[&str]) -> Self {
        let server = ApiServer::start().await;
        let api = server.api();
        fixtures::install_own(&api, Path::new(BINARY)).await;
        for crd in foreign_crds {
            fixtures::install_foreign(&api, crd).await;
        }
        Self {
            uplink: Proxy::to(server.address),
            server,
            api,
        }
    }

    /// Runs as the user `hub`.
    pub async fn hub(&self, args: &[&str]) -> Hub {
        start_hub(&Kubeconfig::of(&self.uplink.url(), "hub"), args).await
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

    pub fn writes(&self, user: &str) -> Vec<Audited> {
        writes(&self.server, user)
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

pub fn condition(kind: &str, reason: &str) -> Value {
    json!({"conditions": [{"type": kind, "reason": reason}]})
}

/// Lets a few seconds of the hub's own time pass, and waits until it has nothing to do.
pub async fn settle(hub: &Hub, healthy_cluster: &str) {
    hub.probes(healthy_cluster, 8).await;
    hub.shows(
        "/api/v1/summary",
        json!({"queue": {"ready": 0, "running": 0}}),
    )
    .await;
}
