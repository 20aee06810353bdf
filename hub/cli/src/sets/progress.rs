//! Follows a set's status until its rollout ends.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use cluster_tracker::{Cache, Cached, Source};
use clusterhub_api::HeldChange;
use clusterhub_core::{
    identity::confirmation::Confirmations,
    kubernetes::conditions::{HEALTHY, READY, STALLED},
};
use clusterhub_delivery::manifest_set::{ManifestSet, WITHDRAWING};
use tokio::sync::Notify;

use super::remote_set::RemoteSet;
use crate::output::say;

pub enum Progress {
    Waiting(String),
    Done(String),
    Failed(String),
}

impl Progress {
    /// A rollout is done once every cluster is healthy that is not suspended or offline as
    /// expected.
    pub fn of(set: &ManifestSet) -> Self {
        let status = &set.status;
        let message = |kind: &str| {
            set.condition(kind)
                .map_or("", |condition| &condition.message)
        };
        // A confirmation is an annotation, and so does not change the generation.
        let given = Confirmations::of(&set.metadata);
        let is_confirmed =
            |held: &HeldChange| held.confirmation.split(',').all(|one| given.has(one));
        if status.observed_generation < set.metadata.generation
            || status.held.as_ref().is_some_and(is_confirmed)
        {
            return Self::Waiting("waiting for the hub to see the change".into());
        }
        if set.metadata.is_deleting() {
            return Self::Failed("the set is being deleted".into());
        }
        if let Some(stalled) = set.condition(STALLED) {
            return Self::Failed(format!("{}: {}", stalled.reason, stalled.message));
        }
        let counts = status.clusters.unwrap_or_default();
        let revision = status.revision.as_deref().unwrap_or_default();
        let so_far = format!(
            "revision {revision} is healthy on {} of {} clusters",
            counts.healthy, counts.selected
        );
        if let Some(failure) = status.failures.first() {
            return Self::Failed(format!(
                "it failed on {}: {}",
                failure.cluster, failure.message
            ));
        }
        if counts.unhealthy > 0 {
            return Self::Failed(format!("a workload failed on {}", message(HEALTHY)));
        }
        if set
            .condition(READY)
            .is_some_and(|ready| ready.reason == WITHDRAWING)
        {
            return Self::Waiting(format!("{so_far}; {}", message(READY)));
        }
        if counts.selected == 0 {
            return Self::Done("the set selects no cluster".into());
        }
        if counts.healthy == counts.selected {
            return Self::Done(so_far);
        }
        if counts.healthy > 0 && counts.healthy + counts.offline == counts.selected {
            return Self::Done(format!(
                "{so_far}; the others are offline as planned, and get it on their return"
            ));
        }
        let awaited = Some(message(READY)).filter(|message| !message.is_empty());
        Self::Waiting(format!("{so_far}; {}", awaited.unwrap_or(message(HEALTHY))))
    }
}

/// A watch on one set.
pub struct Follower<'a> {
    remote: &'a RemoteSet,
    cache: Cache<ManifestSet>,
    changed: Arc<Notify>,
}

impl<'a> Follower<'a> {
    pub fn start(remote: &'a RemoteSet) -> Self {
        let source = Source::of::<clusterhub_api::ManifestSet>()
            .within(remote.key.namespace())
            .named(remote.key.name());
        let changed = Arc::new(Notify::new());
        let notifier = changed.clone();
        let cache = remote
            .cluster()
            .watch(source, move |_| notifier.notify_one());
        Self {
            remote,
            cache,
            changed,
        }
    }

    /// Waits until the set is at least at this generation, and `is_wanted`.
    pub async fn until(
        &self,
        generation: i64,
        mut is_wanted: impl FnMut(&ManifestSet) -> bool,
    ) -> anyhow::Result<Cached<ManifestSet>> {
        let key = &self.remote.key;
        loop {
            let state = self.cache.state();
            if let Some(problem) = state.problem() {
                bail!("cannot watch the ManifestSet {key}: {problem}");
            }
            match self.cache.get(key) {
                Some(set) if set.metadata.generation >= generation && is_wanted(&set) => {
                    return Ok(set);
                }
                // A set that was created a moment ago may be missing from the first list.
                None if state.is_synced() => drop(self.remote.get().await?),
                _ => {}
            }
            self.changed.notified().await;
        }
    }

    /// Prints each step. With `revision`, fails if another takes its place.
    pub async fn report(
        &self,
        generation: i64,
        revision: Option<&str>,
        timeout: Option<Duration>,
    ) -> anyhow::Result<()> {
        let follow = async {
            let mut printed = None;
            loop {
                let is_news = |set: &ManifestSet| match Progress::of(set) {
                    Progress::Waiting(line) => printed.as_ref() != Some(&line),
                    _ => true,
                };
                let set = self.until(generation, is_news).await?;
                let is_observed = set.status.observed_generation >= set.metadata.generation;
                let is_replaced =
                    is_observed && revision.is_some() && set.status.revision.as_deref() != revision;
                match Progress::of(&set) {
                    Progress::Failed(problem) => bail!(problem),
                    _ if is_replaced => bail!("another revision has taken the place of this one"),
                    Progress::Done(line) => return say(&line),
                    Progress::Waiting(line) => {
                        say(&line)?;
                        printed = Some(line);
                    }
                }
            }
        };
        let ended = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), follow).await;
        ended
            .ok()
            .context("the rollout has not ended within --timeout; it goes on")?
    }
}
