//! The leader's part: admits clusters to a rollout, and keeps each set's status and finalizer.
//!
//! It reads only the WorkloadClusters' statuses and writes its admissions as annotations on them,
//! so it needs no word with the replicas that do the applying, and loses nothing in a restart.

mod plan;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Cluster, Error, Event, ObjectKey, Priority, Queue, Reconciler,
};
use jiff::Timestamp;
use plan::{Plan, Situation, Sources};
use serde_json::json;

use super::catalog::Catalog;
use crate::{
    fleet::feed::Listener,
    management::Management,
    objects::{
        finalizer,
        manifest_set::{ManifestSet, admission_annotation},
        workload_cluster::WorkloadCluster,
    },
};

/// A pause after each reconcile, in which the changes of a large fleet merge.
const SPACING: Duration = Duration::from_millis(100);

pub struct RolloutController {
    pub(super) management: Arc<Management>,
    pub(super) catalog: Arc<Catalog>,
}

pub struct Inputs {
    sets: Cache<ManifestSet>,
    workload_clusters: Cache<WorkloadCluster>,
    _sources: Listener<ObjectKey>,
}

impl Reconciler for RolloutController {
    const NAME: &'static str = "manifest-rollouts";
    type Key = ObjectKey;
    type State = Inputs;

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Inputs {
        let sets = queue.watch(
            self.catalog.sets.source().clone(),
            |queue, event: Event<ManifestSet>| {
                if let Event::Changed(change) = event {
                    queue.add(change.key.clone(), change.priority);
                }
            },
        );
        let all = sets.clone();
        let workload_clusters =
            self.management
                .follow_workload_clusters(queue, move |queue, change| {
                    for set in all.find(ManifestSet::BY_NAMESPACE, change.key.namespace()) {
                        queue.add(set.key().clone(), change.priority);
                    }
                });
        let queue = queue.clone();
        let sources = self
            .catalog
            .changes
            .listen(move |set| queue.add(set.clone(), Priority::Fresh));
        Inputs {
            sets,
            workload_clusters,
            _sources: sources,
        }
    }

    async fn reconcile(
        &self,
        _: &Cluster,
        inputs: &Inputs,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let hub = &self.management.hub_name;
        let annotation = admission_annotation(key.name());
        let clusters = inputs
            .workload_clusters
            .find(WorkloadCluster::BY_NAMESPACE, key.namespace());
        let Some(set) = inputs.sets.get(key) else {
            remove_admissions(&inputs.workload_clusters, &clusters, &annotation).await?;
            return Ok(Action::Done);
        };
        if self.management.is_foreign(set.status.hub.as_deref()) {
            return Ok(Action::Done);
        }
        let loaded = self.catalog.current(&set);
        let sources = match loaded.as_ref().map(|loaded| &loaded.bundle) {
            None => Sources::Unread,
            Some(Err(problem)) => Sources::Invalid(problem),
            Some(Ok(bundle)) => Sources::Revision(&bundle.revision),
        };
        let neighbours: Vec<&WorkloadCluster> = clusters.iter().map(|cluster| &**cluster).collect();
        let plan = plan::plan(&Situation {
            hub,
            set: &set,
            sources,
            clusters: &neighbours,
            now: Timestamp::now(),
        });

        match plan {
            Plan::Wait => Ok(Action::Done),
            Plan::SetFinalizer(wanted) => {
                finalizer::set(&inputs.sets, &set, &set.metadata, hub, wanted).await?;
                Ok(Action::Done)
            }
            Plan::GiveUpWaiting { clusters } => {
                tracing::warn!(
                    set = %key,
                    clusters,
                    "gave up waiting; the set's objects stay there",
                );
                finalizer::set(&inputs.sets, &set, &set.metadata, hub, false).await?;
                Ok(Action::Done)
            }
            Plan::Update {
                admit,
                status,
                revisit,
            } => {
                for cluster in admit.into_iter().map(|index| &clusters[index]) {
                    let metadata = json!({
                        "uid": cluster.uid(),
                        "annotations": {&annotation: status.revision},
                    });
                    inputs
                        .workload_clusters
                        .patch(cluster.key(), &json!({"metadata": metadata}))
                        .await?;
                }
                if *status != set.status {
                    let patch = json!({
                        "metadata": {"resourceVersion": set.resource_version()},
                        "status": status,
                    });
                    inputs.sets.patch_status(key, &patch).await?;
                }
                tokio::time::sleep(SPACING).await;
                Ok(revisit.map_or(Action::Done, Action::RequeueAfter))
            }
        }
    }
}

async fn remove_admissions(
    cache: &Cache<WorkloadCluster>,
    clusters: &[Cached<WorkloadCluster>],
    annotation: &str,
) -> Result<(), Error> {
    let patch = json!({"metadata": {"annotations": {annotation: null}}});
    for cluster in clusters {
        if cluster.metadata.annotation(annotation).is_some() {
            cache.patch(cluster.key(), &patch).await?;
        }
    }
    Ok(())
}
