//! Tells when this replica is connected to all the clusters that it expects to have.

use std::sync::Arc;

use cluster_tracker::ObjectKey;
use clusterhub_core::{
    fleet::Fleet, management::Management, replicas::Ownership, workload_cluster::id_of,
};

pub async fn until_connected(
    management: Arc<Management>,
    fleet: Arc<Fleet>,
    ownership: Arc<Ownership>,
) {
    let clusters = &management.workload_clusters;
    let is_awaited = |key: &ObjectKey| {
        let id = id_of(key);
        // A standby need not connect to a cluster that is down, since the outage continues from its
        // status. Nor can it connect to a joined cluster, whose one tunnel leads to the owner.
        let is_watched_now = clusters
            .get(key)
            .is_some_and(|stored| stored.is_available() && stored.spec.agent.is_none());
        is_watched_now && ownership.expects(&id) && !fleet.has_judged(&id)
    };
    let mut keys = Vec::new();
    clusters.for_each(|key, _| keys.push(key.clone()));
    for key in keys {
        let is_done = || (!is_awaited(&key)).then_some(());
        fleet.changes.wait_for(&id_of(&key), is_done).await;
        tokio::task::coop::consume_budget().await;
    }
}
