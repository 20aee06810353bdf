//! Which WorkloadClusters an origin stands for: the one discovered from it, or the joined one for
//! which the hub publishes it.

use cluster_tracker::{Cached, ObjectKey};
use clusterhub_core::{
    management::Management,
    origins::Pausable,
    workload_cluster::{
        DISCOVERED_FROM, WorkloadCluster,
        agent::{PUBLISHED_BY, published_name},
    },
};

/// The origin that a cluster names. [`clusters_of`] says whether the origin agrees.
pub fn origin_of<O: Pausable>(hub_name: &str, cluster: &WorkloadCluster) -> Option<ObjectKey> {
    let metadata = &cluster.metadata;
    let name = if cluster.spec.agent.is_some() {
        published_name(&metadata.name, O::PUBLISHED_AS?)
    } else {
        let mark = metadata.annotation(DISCOVERED_FROM)?;
        mark.strip_prefix(&O::mark_prefix(hub_name))?.into()
    };
    Some(ObjectKey::new(&metadata.namespace, &name))
}

pub fn clusters_of<O: Pausable>(
    management: &Management,
    origin: &Cached<O>,
) -> Vec<Cached<WorkloadCluster>> {
    let hub_name = &management.hub_name;
    let key = origin.key();
    let all = &management.workload_clusters;
    if origin.metadata().labels.get(PUBLISHED_BY) == Some(hub_name) {
        let mut users = all.find(WorkloadCluster::BY_SECRET, &key.to_string());
        users.retain(|user| {
            user.spec.agent.is_some() && origin_of::<O>(hub_name, user).as_ref() == Some(key)
        });
        return users;
    }
    let mark = format!(
        "{}/{}{}",
        key.namespace(),
        O::mark_prefix(hub_name),
        key.name()
    );
    let mut clusters = all.find(WorkloadCluster::BY_ORIGIN, &mark);
    // The origin must name the WorkloadCluster too, since anyone who may patch one can write its
    // annotation.
    let target = origin.target().map(|target| target.name);
    clusters.retain(|cluster| {
        cluster.has_recorded_origin() || target.as_deref() == Some(cluster.key().name())
    });
    clusters
}
