//! The management cluster: the connections to it, and the WorkloadClusters that this hub serves
//! there.

mod connection;

use std::sync::Arc;

use cluster_tracker::{
    Cache, CacheState, Cached, Error, Event, MemoryBudget, Queue, Source, Trust,
};
pub use connection::Connections;
use tokio::sync::{OnceCell, SetOnce};

use crate::{
    config::{Config, ManagementConfig},
    credentials::{cloud::CloudIdentity, secret::SecretRights},
    identity::installation::InstallationMark,
    kubernetes::{requests, secret::VersionOnly},
    workload_cluster::WorkloadCluster,
};

pub struct Management {
    pub hub_name: String,
    /// The only namespace that the hub serves; empty if it serves all.
    pub namespace: String,
    pub lease_namespace: String,
    pub connections: Arc<Connections>,
    pub workload_clusters: Cache<WorkloadCluster>,
    pub secrets: Cache<VersionOnly>,
    pub memory: MemoryBudget,
    trust: Trust,
    cloud_identity_namespaces: Vec<String>,
    uid: OnceCell<String>,
    clusters_listed: Arc<SetOnce<()>>,
    secrets_listed: Arc<SetOnce<()>>,
}

impl Management {
    pub fn new(
        hub: &Config,
        config: &ManagementConfig,
        connections: Arc<Connections>,
    ) -> Arc<Self> {
        let namespace = config.namespace.clone().unwrap_or_default();
        let source = Source::of::<clusterhub_api::WorkloadCluster>()
            .within(&namespace)
            .labelled(config.selector.clone());
        let clusters_listed = Arc::new(SetOnce::new());
        let listed = clusters_listed.clone();
        let workload_clusters = connections.main.watch(source, move |event| {
            if let Event::State(CacheState::Synced | CacheState::Incomplete(_)) = event {
                // This fails only if it is set already.
                let _ = listed.set(());
            }
        });
        let secrets_listed = Arc::new(SetOnce::new());
        let listed = secrets_listed.clone();
        let source = Source::new("v1", "secrets").within(&namespace);
        let secrets = connections
            .main
            .watch(source.metadata_only(), move |event| {
                // `Forbidden` counts as listed, since every replica gets it and each cluster's
                // status reports it.
                if let Event::State(
                    CacheState::Synced | CacheState::Incomplete(_) | CacheState::Forbidden(_),
                ) = event
                {
                    let _ = listed.set(());
                }
            });
        Arc::new(Self {
            hub_name: hub.hub_name.clone(),
            memory: hub.memory_budget.clone().unwrap_or_default(),
            trust: config.trust,
            cloud_identity_namespaces: config.cloud_identity_namespaces.clone(),
            namespace,
            lease_namespace: config.lease_namespace.clone(),
            connections,
            workload_clusters,
            secrets,
            uid: OnceCell::new(),
            clusters_listed,
            secrets_listed,
        })
    }

    pub fn secret_rights(&self, namespace: &str) -> SecretRights {
        let mut allowed = self.cloud_identity_namespaces.iter();
        SecretRights {
            trust: self.trust,
            cloud: if allowed.any(|name| name == namespace) {
                CloudIdentity::Allowed
            } else {
                CloudIdentity::Refused
            },
        }
    }

    /// A kind, within the namespace that the hub serves.
    pub fn source(&self, api_version: &str, plural: &str) -> Source {
        Source::new(api_version, plural).within(&self.namespace)
    }

    /// Hears of each WorkloadCluster that changes, and keeps the queue parked while that cache is
    /// behind.
    pub fn follow_workload_clusters<K: Clone + Eq + std::hash::Hash + Send + Sync + 'static>(
        &self,
        queue: &Queue<K>,
        handler: impl Fn(&Queue<K>, cluster_tracker::Change<'_, WorkloadCluster>)
        + Send
        + Sync
        + 'static,
    ) -> Cache<WorkloadCluster> {
        queue.watch_changes(self.workload_clusters.source().clone(), handler)
    }

    /// Whether a status is kept by another hub. Two that wrote the same one would never stop.
    pub fn is_foreign(&self, keeper: Option<&str>) -> bool {
        keeper.is_some_and(|keeper| keeper != self.hub_name)
    }

    /// This installation's mark for the cluster of a registration.
    pub async fn claim(
        &self,
        declared: &Cached<WorkloadCluster>,
    ) -> Result<InstallationMark, Error> {
        let management_uid = self.uid.get_or_try_init(|| self.read_uid()).await?;
        Ok(InstallationMark {
            management_uid: management_uid.clone(),
            registration_uid: declared.uid().into(),
            registered: declared.metadata.creation_timestamp.unwrap_or_default(),
        })
    }

    /// A hub that is confined to one namespace may read only that one, which serves as well.
    async fn read_uid(&self) -> Result<String, Error> {
        for name in ["kube-system", &self.lease_namespace] {
            if let Some(uid) = requests::namespace_uid(&self.connections.main, name).await? {
                return Ok(uid);
            }
        }
        tracing::warn!(
            "may not get the namespace kube-system, so a hub with the same rights in another \
             management cluster would pass for this one"
        );
        Ok(String::new())
    }

    /// Waits until this replica has what it needs to serve a cluster.
    pub async fn until_listed(&self) {
        self.clusters_listed.wait().await;
        self.secrets_listed.wait().await;
    }

    /// Why the WorkloadClusters or Secrets have never been listed. Once they have, an outage does
    /// not change that.
    pub fn blocker(&self) -> Option<String> {
        if self.clusters_listed.initialized() {
            if self.secrets_listed.initialized() {
                return None;
            }
            let state = self.secrets.state();
            return Some(format!("secrets: {}", state.problem().unwrap_or("listing")));
        }
        let health = self.connections.main.health();
        let state = self.workload_clusters.state();
        Some(match state.problem() {
            Some(_) if state == CacheState::Absent => {
                "the CRD workloadclusters.clusterhub.dev is not installed; `clusterhub crds` \
                 prints it"
                    .into()
            }
            Some(problem) => format!("workloadclusters.clusterhub.dev: {problem}"),
            None if health.state.is_available() => "listing WorkloadClusters".into(),
            None => format!(
                "the management cluster is {}: {}",
                health.state, health.message
            ),
        })
    }
}
