//! Creates, updates and removes WorkloadClusters for the clusters that other tools know.

pub(crate) mod flux;
pub(crate) mod flux_objects;
mod higher_sources;
mod origins;

use std::sync::Arc;

use cluster_tracker::{BoxError, Cache, CacheState, Cached, Change, Controller, Projection};
use clusterhub_api::OriginStatus;
use clusterhub_core::{
    config::ManagementConfig,
    kubernetes::outdated_crd::check_kept,
    management::Management,
    origins::{ArgoSecret, CapiCluster, KubeconfigSecret},
    workload_cluster::WorkloadCluster,
};
use flux::FluxDiscoverer;
use higher_sources::HigherSourceKinds;
use origins::Discoverer;
use serde_json::json;

/// Runs until it is dropped.
pub struct Discovery {
    _capi: Option<Controller<Discoverer<CapiCluster>>>,
    _argocd: Option<Controller<Discoverer<ArgoSecret>>>,
    _secrets: Option<Controller<Discoverer<KubeconfigSecret>>>,
    _flux: Option<Controller<FluxDiscoverer>>,
}

impl Discovery {
    pub fn start(config: &ManagementConfig, management: &Arc<Management>) -> Self {
        let wanted = config.discover;
        let no_higher_sources = HigherSourceKinds::default();
        let above_argocd = HigherSourceKinds {
            capi: wanted.capi,
            ..no_higher_sources
        };
        let above_flux = HigherSourceKinds {
            capi: wanted.capi,
            argocd: wanted.argocd,
            secrets: wanted.secrets,
        };
        Self {
            _capi: wanted
                .capi
                .then(|| Discoverer::start(config, management, no_higher_sources)),
            _argocd: wanted
                .argocd
                .then(|| Discoverer::start(config, management, above_argocd)),
            _secrets: wanted
                .secrets
                .then(|| Discoverer::start(config, management, no_higher_sources)),
            _flux: wanted
                .flux
                .then(|| FluxDiscoverer::start(config, management, above_flux)),
        }
    }
}

/// Fails until the WorkloadClusters are listed, since none can be called missing before that.
fn require_workload_clusters(management: &Management) -> Result<(), BoxError> {
    let workload_clusters = &management.workload_clusters;
    match workload_clusters.state().problem() {
        Some(problem) if workload_clusters.is_empty() => {
            Err(format!("{}: {problem}", workload_clusters.source()).into())
        }
        _ => Ok(()),
    }
}

fn log_problem<P: Projection>(origins: &Cache<P>) {
    let resource = origins.source();
    let state = origins.state();
    if state == CacheState::Absent {
        tracing::info!(%resource, "not installed; discovery waits for it");
    } else if let Some(problem) = state.problem() {
        tracing::warn!(%resource, problem, "cannot discover");
    }
}

fn concerns_discovery(change: &Change<WorkloadCluster>) -> bool {
    let [old, new] = [change.old, change.new]
        .map(|cluster| cluster.map(|cluster| (&cluster.metadata, &cluster.status.origin)));
    old != new
}

/// Anyone who may patch a WorkloadCluster can say in an annotation that it was discovered. So what
/// lets the hub delete one is kept in its status, and only while the origin really asks for it.
async fn record_origin(
    management: &Management,
    cluster: &Cached<WorkloadCluster>,
    origin: &OriginStatus,
) -> Result<(), BoxError> {
    if cluster.status.origin.as_deref() != Some(origin) {
        let patch = json!({"metadata": {"uid": cluster.uid()}, "status": {"origin": origin}});
        let written = management
            .workload_clusters
            .patch_status(cluster.key(), &patch)
            .await?;
        check_kept("status", &patch["status"], &written.status)?;
    }
    Ok(())
}
