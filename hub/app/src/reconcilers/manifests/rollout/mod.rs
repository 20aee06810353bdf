//! The leader's part: admits clusters to a rollout, and keeps each set's status and finalizer.
//!
//! It reads only the WorkloadClusters' statuses and writes its admissions as annotations on them,
//! so it needs no word with the replicas that do the applying, and loses nothing in a restart.

mod plan;
mod standing;
mod summary;
#[cfg(test)]
mod tests;
mod waves;

use std::{sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Cluster, Error, Event, ObjectKey, Priority, Queue, Reconciler,
};
use clusterhub_api::ManifestSetStatus;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use plan::{Plan, Situation, Sources, Update};
use serde_json::json;

use super::catalog::Catalog;
use crate::{
    fleet::feed::Listener,
    management::Management,
    objects::{
        event::Occurrence,
        finalizer,
        manifest_set::{ManifestSet, ROLLOUT_HALTED, WAVE_UNPROVEN, admission_annotation},
        requests,
        workload_cluster::WorkloadCluster,
    },
};

/// A pause after each reconcile, in which the changes of a large fleet merge.
const SPACING: Duration = Duration::from_millis(100);
/// A reconcile looks at every cluster, so from 1,000 on the pause grows with their number.
const SPACING_FOR_EACH_CLUSTER: Duration = Duration::from_micros(100);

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
                    let namespace = change.key.namespace();
                    let both = change.old.zip(change.new);
                    match both.and_then(|(old, new)| standing::changed_sets(old, new)) {
                        Some(names) => {
                            for name in names {
                                queue.add(ObjectKey::new(namespace, name), change.priority);
                            }
                        }
                        None => {
                            for set in all.find(ManifestSet::BY_NAMESPACE, namespace) {
                                queue.add(set.key().clone(), change.priority);
                            }
                        }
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
        management: &Cluster,
        inputs: &Inputs,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let hub = &self.management.hub_name;
        let annotation = admission_annotation(key.name());
        let clusters = inputs
            .workload_clusters
            .find(WorkloadCluster::BY_NAMESPACE, key.namespace());
        let Some(set) = inputs.sets.get(key) else {
            for cluster in &clusters {
                if cluster.metadata.annotation(&annotation).is_some() {
                    set_admission(&inputs.workload_clusters, cluster, &annotation, None).await?;
                }
            }
            return Ok(Action::Done);
        };
        if self.management.is_foreign(set.status.hub.as_deref()) {
            return Ok(Action::Done);
        }
        let loaded = self.catalog.current(&set);
        let sources = match loaded.as_ref().map(|loaded| &loaded.bundle) {
            None => Sources::Unread,
            Some(Err(problem)) => Sources::Invalid(problem),
            Some(Ok(bundle)) => Sources::Read(bundle),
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
            Plan::Update(update) => {
                let Update {
                    turn_back,
                    admit,
                    status,
                    revisit,
                } = *update;
                let cache = &inputs.workload_clusters;
                for position in turn_back {
                    set_admission(cache, &clusters[position], &annotation, None).await?;
                }
                for position in admit {
                    set_admission(
                        cache,
                        &clusters[position],
                        &annotation,
                        status.revision.as_deref(),
                    )
                    .await?;
                }
                if status != set.status {
                    let patch = json!({
                        "metadata": {"resourceVersion": set.resource_version()},
                        "status": status,
                    });
                    inputs.sets.patch_status(key, &patch).await?;
                    self.warn_if_stopped(management, &set, &status).await;
                }
                tokio::time::sleep(SPACING.max(SPACING_FOR_EACH_CLUSTER * clusters.len() as u32))
                    .await;
                Ok(revisit.map_or(Action::Done, Action::RequeueAfter))
            }
        }
    }
}

impl RolloutController {
    /// Records an Event when a rollout comes to need a person.
    async fn warn_if_stopped(
        &self,
        management: &Cluster,
        set: &Cached<ManifestSet>,
        new: &ManifestSetStatus,
    ) {
        let Some(stop) = stopped_by(new) else {
            return;
        };
        let was_told = set.status.revision == new.revision
            && stopped_by(&set.status).is_some_and(|old| old.reason == stop.reason);
        if was_told {
            return;
        }
        let occurrence = Occurrence {
            kind: "ManifestSet",
            is_warning: true,
            action: "Rollout",
            reason: &stop.reason,
            note: &stop.message,
            reporter: Some(&self.management.hub_name),
        };
        if let Err(error) = requests::create(management, &occurrence.event_about(set)).await {
            tracing::warn!(set = %set.key(), %error, "cannot record an Event");
        }
    }
}

fn stopped_by(status: &ManifestSetStatus) -> Option<&Condition> {
    let mut conditions = status.conditions.iter();
    conditions
        .find(|condition| [ROLLOUT_HALTED, WAVE_UNPROVEN].contains(&condition.reason.as_str()))
}

async fn set_admission(
    cache: &Cache<WorkloadCluster>,
    cluster: &Cached<WorkloadCluster>,
    annotation: &str,
    revision: Option<&str>,
) -> Result<(), Error> {
    let metadata = json!({"uid": cluster.uid(), "annotations": {annotation: revision}});
    cache
        .patch(cluster.key(), &json!({"metadata": metadata}))
        .await?;
    Ok(())
}
