//! The leader's part: admits clusters to a rollout, orders withdrawals, and keeps each set's
//! annotations, status and finalizer.
//!
//! The leader reads only the WorkloadClusters' statuses, and writes its admissions as annotations
//! on them. So it never talks to the replicas that apply the sets, and loses nothing in a restart.

mod plan;
mod progress;
mod summary;
mod watched;
mod waves;
pub mod withdrawal;

#[cfg(test)]
mod accident_model;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Change, Cluster, Error, FeedListener, ObjectKey, Priority,
    Queue, Reconciler,
};
use clusterhub_api::ManifestSetStatus;
use clusterhub_core::{
    kubernetes::{discovery, event::Occurrence, finalizer, outdated_crd::check_kept, requests},
    management::Management,
    workload_cluster::WorkloadCluster,
};
use dashmap::DashMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use plan::{Plan, Situation, Sources, Update};
use serde_json::json;
use watched::{Moment, Watched};
use withdrawal::{Leavers, SETTLE};

use crate::{
    catalog::Catalog,
    manifest_set::{
        CONFIRMATION_REQUIRED, ManifestSet, ROLLOUT_HALTED, WAVE_UNPROVEN, admission_annotation,
    },
};

/// A pause after each reconcile, in which the changes of a large fleet merge.
const SPACING: Duration = Duration::from_millis(100);
/// A reconcile looks at every cluster, so from 1,000 on the pause grows with their number.
const SPACING_FOR_EACH_CLUSTER: Duration = Duration::from_micros(100);

pub struct RolloutController {
    pub(super) management: Arc<Management>,
    pub(super) catalog: Arc<Catalog>,
    pub(super) watched: DashMap<ObjectKey, Watched>,
}

pub struct Inputs {
    sets: Cache<ManifestSet>,
    workload_clusters: Cache<WorkloadCluster>,
    _sources: FeedListener<ObjectKey>,
}

impl Reconciler for RolloutController {
    const NAME: &'static str = "manifest-rollouts";
    type Key = ObjectKey;
    type State = Inputs;

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Inputs {
        let sets = queue.watch_changes(
            self.catalog.sets.source().clone(),
            |queue, change: Change<ManifestSet>| {
                queue.add(change.key.clone(), change.priority);
            },
        );
        let all = sets.clone();
        let workload_clusters =
            self.management
                .follow_workload_clusters(queue, move |queue, change| {
                    let namespace = change.key.namespace();
                    let both = change.old.zip(change.new);
                    match both.and_then(|(old, new)| progress::changed_sets(old, new)) {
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
        let clusters = inputs
            .workload_clusters
            .find(WorkloadCluster::BY_NAMESPACE, key.namespace());
        let Some(set) = inputs.sets.get(key) else {
            self.watched.remove(key);
            let annotation = admission_annotation(key.name());
            for cluster in &clusters {
                if cluster.metadata.annotation(&annotation).is_some() {
                    set_admission(&inputs.workload_clusters, cluster, &annotation, None).await?;
                }
            }
            return Ok(Action::Done);
        };
        let loaded = self.catalog.current(&set);
        let sources = match loaded.as_ref().map(|loaded| &loaded.bundle) {
            None => Sources::Unread,
            Some(Err(problem)) => Sources::Invalid(problem),
            Some(Ok(bundle)) => Sources::Read(bundle),
        };
        if matches!(sources, Sources::Unread) && !set.metadata.is_deleting() {
            return Ok(Action::Done);
        }
        let now = Moment::now();
        let annotations = plan::missing_annotations(&set, set.uid(), sources, now.wall);
        if !annotations.is_empty() {
            let patch = json!({"metadata": {"annotations": annotations}});
            return match inputs.sets.patch_unchanged(&set, patch).await {
                // Either way, the set's next event queues it again.
                Err(error) if error.code() != Some(409) => Err(error.into()),
                _ => Ok(Action::Done),
            };
        }
        if self.management.is_foreign(set.status.hub.as_deref()) {
            return Ok(Action::Done);
        }
        let plan = self.plan(management, &set, sources, &clusters, now).await?;
        self.carry_out(management, inputs, &set, &clusters, plan, now)
            .await
    }
}

impl RolloutController {
    async fn plan(
        &self,
        management: &Cluster,
        stored: &Cached<ManifestSet>,
        sources: Sources<'_>,
        clusters: &[Cached<WorkloadCluster>],
        now: Moment,
    ) -> Result<Plan, Error> {
        let clusters: Vec<&WorkloadCluster> = clusters.iter().map(|cluster| &**cluster).collect();
        let mut set = ManifestSet::clone(stored);
        let mut watched = self
            .watched
            .entry(stored.key().clone())
            .or_insert_with(|| Watched::new(now));
        watched.follow_clock_step(&mut set.status, now);
        let leavers = Leavers::of(&set, &clusters);
        let unordered = leavers.unordered();
        let unordered_for = watched.unordered_for(&unordered, now);
        drop(watched);
        // After the settling time, every API server knows whether the CRD is being deleted.
        let is_about_to_order = !unordered.is_empty() && unordered_for >= SETTLE;
        let is_being_uninstalled = set.metadata.is_deleting()
            && is_about_to_order
            && discovery::is_being_uninstalled(management, "ManifestSet").await?;
        Ok(plan::plan(&Situation {
            hub: &self.management.hub_name,
            set: &set,
            sources,
            clusters: &clusters,
            unordered_for,
            is_being_uninstalled,
            now: now.wall,
        }))
    }

    async fn carry_out(
        &self,
        management: &Cluster,
        inputs: &Inputs,
        set: &Cached<ManifestSet>,
        clusters: &[Cached<WorkloadCluster>],
        plan: Plan,
        now: Moment,
    ) -> Result<Action, BoxError> {
        let hub = &self.management.hub_name;
        let key = set.key();
        let update = match plan {
            Plan::Wait => return Ok(Action::Done),
            Plan::SetFinalizer(wanted) => {
                finalizer::set(&inputs.sets, set, &set.metadata, hub, wanted).await?;
                return Ok(Action::Done);
            }
            Plan::GiveUpWaiting { clusters } => {
                tracing::warn!(set = %key, clusters, "gave up waiting; the set's objects stay there");
                finalizer::set(&inputs.sets, set, &set.metadata, hub, false).await?;
                return Ok(Action::Done);
            }
            Plan::Update(update) => update,
        };
        let Update {
            turn_back,
            admit,
            status,
            revisit,
        } = *update;
        let cache = &inputs.workload_clusters;
        let annotation = admission_annotation(key.name());
        for position in turn_back {
            set_admission(cache, &clusters[position], &annotation, None).await?;
        }
        for position in admit {
            let revision = status.revision.as_deref();
            set_admission(cache, &clusters[position], &annotation, revision).await?;
        }
        if status != set.status {
            let patch = json!({"status": status});
            let written = inputs.sets.patch_status_unchanged(set, patch).await?;
            self.warn_if_stopped(management, set, &status).await;
            check_kept("status", &status, &written.status)?;
        }
        if let Some(mut watched) = self.watched.get_mut(key) {
            watched.stored_at = now;
        }
        tokio::time::sleep(SPACING.max(SPACING_FOR_EACH_CLUSTER * clusters.len() as u32)).await;
        Ok(revisit.map_or(Action::Done, Action::RequeueAfter))
    }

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
    let reasons = [ROLLOUT_HALTED, WAVE_UNPROVEN, CONFIRMATION_REQUIRED];
    conditions.find(|condition| reasons.contains(&condition.reason.as_str()))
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
