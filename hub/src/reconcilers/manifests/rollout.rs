//! The leader's part: admits clusters to a rollout, and keeps each set's status and finalizer.
//!
//! It reads only the WorkloadClusters' statuses and writes its admissions as annotations on them, so it needs no
//! word with the replicas that do the applying, and loses nothing in a restart.

use std::{sync::Arc, time::Duration};

use cluster_tracker::{
    Action, BoxError, Cache, Cached, Cluster, Event, ObjectKey, Priority, Queue, Reconciler,
};
use clusterhub_api::{Delivery, DeliveryCounts, DeliveryFailure, ManifestSetStatus, Rollout, rest};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::SelectorExt;
use serde_json::json;

use super::library::{Library, Set};
use crate::{
    config::durations::duration,
    fleet::condition,
    management::Running,
    objects::{
        conditions::{self, Progress},
        finalizer, marks,
        workload_cluster::Registered,
    },
};

const HALTED: &str = "RolloutHalted";
const NAMED_AT_MOST: usize = 5;
/// A pause after each pass, in which the changes of a large fleet merge.
const SPACING: Duration = Duration::from_millis(100);

/// The annotation on a WorkloadCluster that holds the revision which it may take.
pub fn admission(set: &str) -> String {
    format!("rollout.clusterhub.dev/{}", marks::label_value(set))
}

/// The revision whose rollout is halted.
pub fn halted_at(set: &Set) -> Option<&str> {
    set.status.revision.as_deref().filter(|_| {
        set.status
            .conditions
            .iter()
            .any(|condition| condition.reason == HALTED)
    })
}

pub fn delivery<'a>(cluster: &'a Registered, set: &str) -> Option<&'a Delivery> {
    cluster
        .status
        .manifest_sets
        .iter()
        .find(|delivery| delivery.name == set)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// On an older revision, which may be unwell there.
    Behind {
        unwell: bool,
    },
    Admitted,
    Progressing,
    Healthy,
    Failed,
}

fn stage(cluster: &Registered, set: &str, revision: &str) -> Stage {
    let reported = delivery(cluster, set);
    match reported
        .filter(|delivery| delivery.revision == revision)
        .map(|delivery| delivery.state.as_str())
    {
        Some("Applied") => Stage::Healthy,
        Some("Progressing") => Stage::Progressing,
        Some("Failed" | "Conflict") => Stage::Failed,
        _ if cluster.metadata.annotation(&admission(set)) == Some(revision) => Stage::Admitted,
        _ => Stage::Behind {
            unwell: reported.is_some_and(|old| old.state != "Applied"),
        },
    }
}

fn budget(rollout: &Rollout, selected: usize) -> usize {
    match &rollout.max_unavailable {
        IntOrString::Int(count) => usize::try_from(*count).unwrap_or(1),
        IntOrString::String(share) => {
            (share.trim_end_matches('%').parse().unwrap_or(1) * selected).div_ceil(100)
        }
    }
}

/// Which clusters to admit now, given each one's stage and whether it is reachable.
fn admit(clusters: &[(Stage, bool)], budget: usize) -> Vec<usize> {
    if clusters.iter().any(|(stage, _)| *stage == Stage::Failed) {
        return Vec::new();
    }
    // A cluster lost after its update keeps its slot, since the update may be the cause.
    let busy = clusters
        .iter()
        .filter(|cluster| !matches!(cluster, (Stage::Behind { .. }, _) | (Stage::Healthy, true)))
        .count();
    let behind = |unwell| {
        (0..clusters.len())
            .filter(move |index| clusters[*index] == (Stage::Behind { unwell }, true))
    };
    // A fix goes first to where the fault is.
    behind(true)
        .chain(behind(false))
        .take(budget.saturating_sub(busy))
        .collect()
}

fn some_of<'a>(clusters: impl Iterator<Item = &'a Cached<Registered>>) -> String {
    let names: Vec<&str> = clusters.map(|cluster| cluster.key().name()).collect();
    let (shown, rest) = names.split_at(names.len().min(NAMED_AT_MOST));
    if rest.is_empty() {
        shown.join(", ")
    } else {
        format!("{} and {} more", shown.join(", "), rest.len())
    }
}

pub struct Conductor(pub Arc<Library>);

impl Reconciler for Conductor {
    const NAME: &'static str = "manifest-rollouts";
    type Key = ObjectKey;
    type State = (Cache<Set>, Cache<Registered>, Running);

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Self::State {
        let sets = queue.watch(self.0.sets.source().clone(), |queue, event: Event<Set>| {
            if let Event::Changed(change) = event {
                queue.add(change.key.clone(), change.priority);
            }
        });
        let known = sets.clone();
        let clusters = queue.watch(
            self.0.management.registered.source().clone(),
            move |queue, event: Event<Registered>| {
                if let Event::Changed(change) = event {
                    known
                        .by_index("namespace", change.key.namespace())
                        .iter()
                        .for_each(|set| queue.add(set.key().clone(), change.priority));
                }
            },
        );
        let queue = queue.clone();
        (
            sets,
            clusters,
            self.0
                .news
                .listen(move |key| queue.add(key.clone(), Priority::Fresh)),
        )
    }

    async fn reconcile(
        &self,
        _: &Cluster,
        (sets, registered, _): &Self::State,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let clusters = registered.by_index("namespace", key.namespace());
        let hub = &self.0.management.hub_name;
        let Some(set) = sets.get(key) else {
            let admission = admission(key.name());
            for cluster in clusters
                .iter()
                .filter(|cluster| cluster.metadata.annotation(&admission).is_some())
            {
                registered
                    .patch(
                        cluster.key(),
                        &json!({"metadata": {"annotations": {&admission: null}}}),
                    )
                    .await?;
            }
            return Ok(Action::Done);
        };
        if self.0.management.is_foreign(set.status.hub.as_deref()) {
            return Ok(Action::Done);
        }
        let mut status = set.status.clone();
        let mut action = Action::Done;
        status.hub = Some(hub.clone());
        let verdicts = if let Some(since) = set.metadata.deletion_timestamp {
            let has_it = |cluster: &&Cached<Registered>| match delivery(cluster, key.name()) {
                Some(delivery) => delivery.state != "Removed",
                None => set.selects(&cluster.metadata.labels) == Some(true),
            };
            let waiting = some_of(clusters.iter().filter(has_it));
            let patience = set
                .spec
                .orphan_after
                .as_deref()
                .and_then(|text| duration(text).ok())
                .unwrap_or(Duration::from_hours(1));
            let left = patience.saturating_sub(
                jiff::Timestamp::now()
                    .duration_since(since)
                    .try_into()
                    .unwrap_or_default(),
            );
            if waiting.is_empty() || left.is_zero() || !set.deletes() {
                if !waiting.is_empty() && set.deletes() {
                    tracing::warn!(set = %key, clusters = waiting, "gave up waiting; the set's objects stay there");
                }
                finalizer::set(sets, &set, &set.metadata, hub, false).await?;
                return Ok(Action::Done);
            }
            action = Action::RequeueAfter(left);
            conditions::kstatus(
                Progress::Reconciling,
                "Deleting",
                &format!("waiting to remove the objects from {waiting}"),
            )
        } else {
            if finalizer::is_on(&set.metadata, hub) != set.deletes() {
                finalizer::set(sets, &set, &set.metadata, hub, set.deletes()).await?;
                return Ok(Action::Done);
            }
            let Some(loaded) = self.0.current(&set) else {
                return Ok(Action::Done);
            };
            match (set.selector(), &loaded.bundle) {
                (Err(problem), _) => {
                    conditions::kstatus(Progress::Failed, "InvalidSelector", &problem)
                }
                (_, Err(problem)) => {
                    conditions::kstatus(Progress::Failed, "SourceInvalid", problem)
                }
                (Ok(selector), Ok(bundle)) => {
                    let selected: Vec<_> = clusters
                        .into_iter()
                        .filter(|cluster| selector.matches(&cluster.metadata.labels))
                        .collect();
                    self.advance(&set, &selected, &bundle.revision, &mut status)
                        .await?
                }
            }
        };
        status.observed_generation = set.metadata.generation;
        status.conditions =
            conditions::merge(&set.status.conditions, &verdicts, set.metadata.generation);
        if status != set.status {
            sets.patch_status(
                key,
                &json!({"metadata": {"resourceVersion": set.resource_version()}, "status": status}),
            )
            .await?;
        }
        tokio::time::sleep(SPACING).await;
        Ok(action)
    }
}

impl Conductor {
    /// Admits the next clusters, fills in the status, and gives its conditions.
    async fn advance(
        &self,
        set: &Cached<Set>,
        clusters: &[Cached<Registered>],
        revision: &str,
        status: &mut ManifestSetStatus,
    ) -> Result<Vec<rest::Condition>, BoxError> {
        let name = set.key().name();
        let stages: Vec<_> = clusters
            .iter()
            .map(|cluster| (stage(cluster, name, revision), cluster.is_available()))
            .collect();
        if let Some(rollout) = set.spec.rollout.as_ref().filter(|_| !set.spec.suspend) {
            for cluster in admit(&stages, budget(rollout, clusters.len()))
                .into_iter()
                .map(|index| &clusters[index])
            {
                let metadata =
                    json!({"uid": cluster.uid(), "annotations": {admission(name): revision}});
                self.0
                    .management
                    .registered
                    .patch(cluster.key(), &json!({"metadata": metadata}))
                    .await?;
            }
        }
        let at = |wanted: fn(Stage) -> bool| {
            clusters
                .iter()
                .zip(&stages)
                .filter(move |(_, (stage, _))| wanted(*stage))
                .map(|(cluster, _)| cluster)
        };
        let counts = build!(DeliveryCounts {
            selected: clusters.len() as i64,
            applied: at(|stage| matches!(stage, Stage::Progressing | Stage::Healthy)).count()
                as i64,
            healthy: at(|stage| stage == Stage::Healthy).count() as i64,
            waiting: at(|stage| matches!(stage, Stage::Behind { .. } | Stage::Admitted)).count()
                as i64,
            failed: at(|stage| stage == Stage::Failed).count() as i64,
        });
        let failed = || {
            at(|stage| stage == Stage::Failed)
                .filter_map(|cluster| Some((cluster.key().name(), delivery(cluster, name)?)))
        };
        let failure = |(cluster, delivery): (&str, &Delivery)| {
            build!(DeliveryFailure {
                cluster: cluster.into(),
                message: delivery.message.clone()
            })
        };
        status.revision = Some(revision.into());
        status.clusters = Some(counts);
        status.failures = failed().take(NAMED_AT_MOST).map(failure).collect();
        let words =
            |(cluster, delivery): (&str, &Delivery)| format!("{cluster}: {}", delivery.message);
        let mut verdicts = match failed().next().map(words) {
            _ if set.spec.suspend => {
                conditions::kstatus(Progress::Resting, "Suspended", "paused on request")
            }
            Some(first) if set.spec.rollout.is_some() => {
                conditions::kstatus(Progress::Failed, HALTED, &first)
            }
            Some(first) => conditions::kstatus(Progress::Reconciling, "ApplyFailed", &first),
            None if counts.healthy == counts.selected => {
                conditions::kstatus(Progress::Current, "Applied", "")
            }
            None => conditions::kstatus(
                Progress::Reconciling,
                "Progressing",
                &format!(
                    "waiting for {}",
                    some_of(at(|stage| stage != Stage::Healthy))
                ),
            ),
        };
        let conflict = failed()
            .find(|(_, delivery)| delivery.state == "Conflict")
            .map(words);
        verdicts
            .extend(conflict.map(|first| condition("Conflict", Some(true), "Conflict", &first)));
        Ok(verdicts)
    }
}

#[cfg(test)]
mod tests {
    use super::{Stage::*, *};

    #[test]
    fn only_updated_clusters_use_the_budget_and_a_failure_halts_it() {
        let behind = Behind { unwell: false };
        let unwell = Behind { unwell: true };
        assert_eq!(
            admit(
                &[
                    (behind, false),
                    (behind, true),
                    (Healthy, true),
                    (unwell, true),
                    (behind, true)
                ],
                2
            ),
            [3, 1]
        );
        assert_eq!(
            admit(
                &[
                    (Healthy, false),
                    (Progressing, true),
                    (Admitted, false),
                    (behind, true),
                    (behind, true)
                ],
                4
            ),
            [3]
        );
        assert!(admit(&[(Failed, true), (behind, true)], 9).is_empty());
        let share = |text: &str| {
            build!(Rollout {
                max_unavailable: IntOrString::String(text.into())
            })
        };
        assert_eq!(
            [
                budget(&share("25%"), 10),
                budget(&share("1%"), 3),
                budget(&share("50%"), 4)
            ],
            [3, 1, 2]
        );
    }
}
