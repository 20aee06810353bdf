//! A management cluster with many WorkloadClusters, and what the hub has written there.

use std::{collections::HashMap, path::Path, sync::Arc};

use futures::StreamExt;
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use testbed::{Api, ApiServer, Hub, Kubeconfig, fixtures::*};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    fleet::{self, name},
    report::pause,
};

pub struct Management {
    pub server: ApiServer,
    pub api: Api,
    written: Arc<Mutex<Written>>,
    _watch: AbortOnDropHandle<()>,
}

/// The statuses as a watch shows them. Listing thousands again and again would slow the server.
#[derive(Default)]
struct Written {
    statuses: HashMap<String, Value>,
    writes: usize,
    /// Of any part of a WorkloadCluster.
    changes: usize,
}

impl Management {
    pub async fn new(binary: &Path) -> Self {
        let server = fleet::server(0).await;
        let api = server.api();
        install_own(&api, binary).await;
        let kind = GroupVersionKind::gvk("clusterhub.dev", "v1alpha1", "WorkloadCluster");
        let kind = ApiResource::from_gvk(&kind);
        let clusters = kube::Api::<DynamicObject>::all_with(api.client.clone(), &kind);
        let written = Arc::new(Mutex::new(Written::default()));
        let shared = written.clone();
        let watch = tokio::spawn(async move {
            let changes = watcher(clusters, watcher::Config::default()).default_backoff();
            let mut changes = changes.applied_objects().boxed();
            while let Some(change) = changes.next().await {
                if let Ok(cluster) = change {
                    shared.lock().note(cluster);
                }
            }
        });
        Self {
            server,
            api,
            written,
            _watch: AbortOnDropHandle::new(watch),
        }
    }

    /// Registers clusters by their numbers, each with a Secret of its own.
    pub async fn register(
        &self,
        numbers: impl Iterator<Item = usize> + Clone,
        url: impl Fn(usize) -> String,
    ) {
        let user = testbed::server::certificate_user(&testbed::pki::AUTHORITY.issue("bench"));
        let secret = |number: usize| {
            let kubeconfig = Kubeconfig::default().with("default", &url(number), user.clone());
            json!({"metadata": {"name": name(number)}, "stringData": {"value": kubeconfig.text()}})
        };
        self.api
            .post_all(SECRETS, numbers.clone().map(secret))
            .await;
        let clusters = numbers.map(|number| declaration(number, &name(number)));
        self.api.post_all(CLUSTERS, clusters).await;
    }

    pub async fn hub(&self, binary: &Path, args: &[&str]) -> Hub {
        let kubeconfig = Kubeconfig::of(&self.server.url(), "hub");
        Hub::start(binary, &kubeconfig, args, &[]).await
    }

    /// A replica as the chart runs it, with a name that no other has had.
    pub async fn replica(&self, binary: &Path, name: &str, args: &[&str]) -> Hub {
        let id = format!("--replica-id={name}");
        self.hub(binary, &[&["--leader-elect", &id], args].concat())
            .await
    }

    /// How many statuses are as `wanted` says.
    pub fn count(&self, wanted: impl Fn(&Value) -> bool) -> usize {
        let written = self.written.lock();
        written
            .statuses
            .values()
            .filter(|status| wanted(status))
            .count()
    }

    pub fn statuses(&self) -> HashMap<String, Value> {
        self.written.lock().statuses.clone()
    }

    /// How many gets and lists of Secrets the server has answered.
    pub async fn secret_reads(&self) -> f64 {
        let metrics = self.api.get("/metrics").await;
        let is_read = |line: &&str| {
            line.starts_with("apiserver_request_total{")
                && line.contains(r#"resource="secrets""#)
                && (line.contains(r#"verb="GET""#) || line.contains(r#"verb="LIST""#))
        };
        let lines = metrics.as_str().unwrap().lines().filter(is_read);
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// Waits until no WorkloadCluster has changed for a few seconds. A hub also marks each for backups.
    pub async fn until_quiet(&self) {
        loop {
            let before = self.written.lock().changes;
            pause(3.0).await;
            if self.written.lock().changes == before {
                return;
            }
        }
    }

    /// How often a status has changed.
    pub fn status_writes(&self) -> usize {
        self.written.lock().writes
    }
}

impl Written {
    fn note(&mut self, mut cluster: DynamicObject) {
        self.changes += 1;
        let status = cluster.data["status"].take();
        let stored = self.statuses.entry(cluster.name_any()).or_default();
        if *stored != status {
            self.writes += 1;
            *stored = status;
        }
    }
}

/// Whether a status says that its cluster works, and has its nodes.
pub fn is_complete(status: &Value) -> bool {
    status["state"] == "Healthy" && status["nodes"].is_object()
}

/// The replica's heartbeats are counted too, which adds one every five seconds.
pub async fn patches(hub: &Hub) -> usize {
    let patches = hub.series("rest_client_requests_total", r#"method="PATCH""#);
    patches.await.iter().sum::<f64>() as usize
}

/// A WorkloadCluster, labelled with the name of its Secret as its `link`.
pub fn declaration(number: usize, secret: &str) -> Value {
    json!({
        "apiVersion": "clusterhub.dev/v1alpha1",
        "kind": "WorkloadCluster",
        "metadata": {"name": name(number), "labels": {"link": secret}},
        "spec": {"secretRef": {"name": secret}},
    })
}
