//! The leader keeps a packed copy of each set's latest revisions, and lists them in its status.

use std::{collections::HashSet, sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use cluster_tracker::{
    Action, BoxError, Cluster, FeedListener, ObjectKey, Priority, Queue, Reconciler,
};
use clusterhub_api::{KeptRevision, ManifestSource, SourceKind};
use clusterhub_core::{
    kubernetes::conditions::whole_seconds, management::Management,
    workload_cluster::WorkloadCluster,
};
use clusterhub_manifests::{
    Bundle,
    packed::{Secrecy, pack},
};
use dashmap::DashMap;
use jiff::Timestamp;
use serde_json::json;

use crate::{
    catalog::Catalog,
    manifest_set::KEPT_REVISIONS,
    storage::parts::{Parts, Purpose},
    turns::Turns,
};

const LATEST_KEPT: usize = 10;
/// Of those that are older and that a cluster still has.
const IN_USE_KEPT: usize = 10;
/// The rollout writes the same status, up to ten times a second.
const STATUS_ATTEMPTS: usize = 10;
const CONFLICT_PAUSE: Duration = Duration::from_millis(30);

pub struct RevisionKeeper {
    pub(super) management: Arc<Management>,
    pub(super) catalog: Arc<Catalog>,
    pub(super) turns: Turns,
    /// For each set, the copy that its status does not list yet. A retry uses that copy, and makes
    /// no other.
    pub(super) unlisted: DashMap<ObjectKey, KeptRevision>,
}

pub struct Inputs {
    queue: Queue<ObjectKey>,
    _changes: FeedListener<ObjectKey>,
}

impl Reconciler for RevisionKeeper {
    const NAME: &'static str = "manifest-revisions";
    type Key = ObjectKey;
    type State = Inputs;

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Self::State {
        let changed = queue.clone();
        let listener = self
            .catalog
            .changes
            .listen(move |set| changed.add(set.clone(), Priority::Fresh));
        for set in self.catalog.sets.all() {
            queue.add(set.key().clone(), Priority::Bulk);
        }
        Inputs {
            queue: queue.clone(),
            _changes: listener,
        }
    }

    async fn reconcile(
        &self,
        management: &Cluster,
        inputs: &Inputs,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let Some(_turn) = self.turns.take(key, &inputs.queue) else {
            return Ok(Action::Done);
        };
        let Some(set) = self.catalog.sets.get(key) else {
            self.unlisted.remove(key);
            return Ok(Action::Done);
        };
        if self.management.is_foreign(set.status.hub.as_deref()) || set.metadata.is_deleting() {
            return Ok(Action::Done);
        }
        let Some(bundle) = self
            .catalog
            .current(&set)
            .and_then(|loaded| loaded.bundle.clone().ok())
        else {
            return Ok(Action::Done);
        };
        let kept = renamed(set.kept_revisions(), &bundle);
        if !kept
            .first()
            .is_some_and(|newest| is_copy_of(newest, &bundle))
        {
            let parts = Parts {
                management,
                set: key,
                purpose: Purpose::Revisions,
            };
            let kept = self.keep(&parts, &kept, bundle).await;
            kept.map_err(|error| {
                format!("cannot keep the revision, so it cannot be undone: {error}")
            })?;
        } else if set.status.revisions != kept {
            self.list_in_status(key, &bundle, None).await?;
        }
        self.copy_list(key).await?;
        Ok(Action::Done)
    }
}

impl RevisionKeeper {
    async fn keep(
        &self,
        parts: &Parts<'_>,
        kept: &[KeptRevision],
        bundle: Arc<Bundle>,
    ) -> Result<(), BoxError> {
        let mut existing = parts.list().await?;
        let is_whole =
            |kept: &&KeptRevision| kept.sources.iter().all(|part| existing.contains(part));
        let unlisted = self.unlisted.get(parts.set).map(|copy| copy.clone());
        let known = || kept.iter().chain(&unlisted);
        let earlier = known()
            .filter(is_whole)
            .find(|kept| is_copy_of(kept, &bundle));
        let sources = if let Some(earlier) = earlier {
            earlier.sources.clone()
        } else {
            let secrecy = if bundle.has_secrets() {
                Secrecy::All
            } else {
                Secrecy::ByObject
            };
            let to_pack = bundle.clone();
            let packed = tokio::task::spawn_blocking(move || pack(&to_pack, secrecy)).await??;
            parts.create(&packed).await?
        };
        let newest = KeptRevision {
            // The revision gets its number when it is listed.
            number: 0,
            revision: bundle.revision.clone(),
            time: Some(whole_seconds(Timestamp::now())),
            objects: bundle.manifests.len() as i64,
            sources,
            target_namespace: bundle.options.target_namespace.clone(),
            substitute: bundle.options.substitute,
        };
        self.unlisted.insert(parts.set.clone(), newest.clone());
        let used = self
            .list_in_status(parts.set, &bundle, Some(&newest))
            .await?;
        self.unlisted.remove(parts.set);
        // A part that was never listed may belong to a restore that is in progress.
        existing.retain(|part| known().any(|kept| kept.sources.contains(part)));
        Ok(parts.delete_unless_used(&existing, &used).await?)
    }

    /// Gives the parts that the set refers to afterwards.
    async fn list_in_status(
        &self,
        key: &ObjectKey,
        bundle: &Bundle,
        newest: Option<&KeptRevision>,
    ) -> Result<Vec<ManifestSource>, BoxError> {
        let clusters = self
            .management
            .workload_clusters
            .find(WorkloadCluster::BY_NAMESPACE, key.namespace());
        let deliveries = clusters
            .iter()
            .filter_map(|cluster| cluster.delivery(key.name()));
        let mut in_use: HashSet<String> = deliveries.map(|delivery| delivery.revision).collect();
        if let Some(digest_key) = bundle.key() {
            in_use.extend(Vec::from_iter(
                in_use.iter().map(|name| digest_key.keyed(name)),
            ));
        }
        let write = || async {
            let Some(set) = self.catalog.sets.get(key) else {
                return Ok(None);
            };
            let mut revisions = renamed(set.kept_revisions(), bundle);
            if let Some(newest) = newest {
                revisions = with_newest(&revisions, newest.clone(), &in_use);
            }
            let patch = json!({"status": {"revisions": revisions}});
            self.catalog
                .sets
                .patch_status_unchanged(&set, patch)
                .await?;
            let kept = revisions.into_iter().flat_map(|kept| kept.sources);
            Ok(Some(kept.chain(set.spec.sources.clone()).collect()))
        };
        let retries = ConstantBuilder::new()
            .with_delay(CONFLICT_PAUSE)
            .with_max_times(STATUS_ATTEMPTS - 1);
        let is_conflict = |error: &cluster_tracker::Error| error.code() == Some(409);
        let sources = write.retry(retries).when(is_conflict).await?;
        Ok(sources.ok_or("the set was deleted")?)
    }

    /// Keeps the annotation the same as the list in the status.
    async fn copy_list(&self, key: &ObjectKey) -> Result<(), BoxError> {
        let Some(set) = self.catalog.sets.get(key) else {
            return Ok(());
        };
        let list = serde_json::to_string(&set.kept_revisions())?;
        if set.metadata.annotation(KEPT_REVISIONS) != Some(&list) {
            let metadata = json!({"uid": set.uid(), "annotations": {KEPT_REVISIONS: list}});
            self.catalog
                .sets
                .patch(key, &json!({"metadata": metadata}))
                .await?;
        }
        Ok(())
    }
}

/// Gives keyed names to the secret revisions that 21ea79c kept.
fn renamed(mut revisions: Vec<KeptRevision>, bundle: &Bundle) -> Vec<KeptRevision> {
    for kept in &mut revisions {
        let is_secret = kept
            .sources
            .iter()
            .any(|part| part.kind == SourceKind::Secret);
        if let Some(key) = bundle.key().filter(|_| is_secret) {
            kept.revision = key.keyed(&kept.revision);
        }
    }
    revisions
}

fn is_copy_of(kept: &KeptRevision, bundle: &Bundle) -> bool {
    let is_in_secrets = kept
        .sources
        .iter()
        .all(|part| part.kind == SourceKind::Secret);
    kept.revision == bundle.revision && (is_in_secrets || !bundle.has_secrets())
}

/// The list of kept revisions once another has become the set's.
fn with_newest(
    kept: &[KeptRevision],
    mut newest: KeptRevision,
    in_use: &HashSet<String>,
) -> Vec<KeptRevision> {
    newest.number = kept.first().map_or(1, |last| last.number + 1);
    let mut earlier = kept
        .iter()
        .filter(|kept| kept.revision != newest.revision)
        .cloned();
    let mut revisions = vec![newest.clone()];
    revisions.extend(earlier.by_ref().take(LATEST_KEPT - 1));
    revisions.extend(
        earlier
            .filter(|kept| in_use.contains(&kept.revision))
            .take(IN_USE_KEPT),
    );
    revisions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_ten_are_kept_and_one_that_a_cluster_still_has() {
        let in_use = HashSet::from(["a".to_owned()]);
        let mut kept = Vec::new();
        for revision in "abcdefghijklmg".chars() {
            let newest = KeptRevision {
                revision: revision.into(),
                ..Default::default()
            };
            kept = with_newest(&kept, newest, &in_use);
        }
        let order: String = kept.iter().map(|kept| kept.revision.as_str()).collect();
        assert_eq!((order.as_str(), kept[0].number), ("gmlkjihfeda", 14));
    }
}
