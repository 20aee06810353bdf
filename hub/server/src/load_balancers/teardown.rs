//! Removes the load balancers of a WorkloadCluster that is being deleted.

use std::sync::Arc;

use cluster_tracker::{Action, BoxError, Cache, Cluster, ObjectKey, Queue, Reconciler};
use clusterhub_core::{
    kubernetes::{discovery, finalizer, marks},
    management::Management,
    workload_cluster::{WorkloadCluster, id_of},
};

use super::mirrors::Mirrors;

pub struct Teardown {
    pub(super) management: Arc<Management>,
    pub(super) mirrors: Mirrors,
}

impl Reconciler for Teardown {
    const NAME: &'static str = "load-balancer-teardown";
    type Key = ObjectKey;
    type State = Cache<WorkloadCluster>;

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Self::State {
        self.management
            .follow_workload_clusters(queue, |queue, change| {
                if change.new.is_some_and(|new| new.metadata.is_deleting()) {
                    queue.add(change.key.clone(), change.priority);
                }
            })
    }

    async fn reconcile(
        &self,
        management: &Cluster,
        workload_clusters: &Self::State,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let hub = &self.management.hub_name;
        let Some(cluster) = workload_clusters.get(key) else {
            return Ok(Action::Done);
        };
        if !cluster.metadata.is_deleting() || !finalizer::is_on(&cluster.metadata, hub) {
            return Ok(Action::Done);
        }
        if cluster.may_have_moved()
            || discovery::is_being_uninstalled(management, "WorkloadCluster").await?
        {
            tracing::warn!(
                cluster = %key,
                "keeping its load balancers, since it may have been moved, or its CRD deleted",
            );
        } else if self.mirrors.are_synced() {
            self.mirrors
                .delete_of_cluster(&marks::owner(hub, &id_of(key)))
                .await?;
        } else {
            return Err("the load balancers are not known yet".into());
        }
        finalizer::set(workload_clusters, &cluster, &cluster.metadata, hub, false).await?;
        Ok(Action::Done)
    }
}
