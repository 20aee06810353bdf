//! `clusterhub release`: removes the hub's pauses and finalizers, which would block an uninstall or
//! a move.

use std::sync::Arc;

use anyhow::{bail, ensure};
use clap::Args;
use cluster_tracker::{Cache, CacheState, Cluster, Error, ObjectKey, Projection, Source};
use clusterhub_api::{ManifestSet, WorkloadCluster};
use clusterhub_core::{
    kubernetes::{MetaOnly, backup::is_moving, finalizer},
    origins::{
        ArgoSecret, CapiCluster, Pausable,
        pause_marks::{OVERRULED, PAUSED_BY, unmark},
    },
};
use tokio::sync::Notify;

use crate::{flags::hub_name, management::ManagementFlags, output::say};

#[derive(Args)]
pub struct Release {
    /// Only print what would change
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    management: ManagementFlags,
    /// Only this namespace; by default all
    #[arg(
        long,
        value_name = "NAME",
        default_value = "",
        hide_default_value = true
    )]
    namespace: String,
    /// The hub whose marks to remove
    #[arg(long, value_name = "NAME", default_value = "clusterhub", value_parser = hub_name)]
    hub_name: String,
}

struct Releasing<'a> {
    flags: &'a Release,
    cluster: Cluster,
    changes: usize,
    failures: Vec<String>,
}

impl Release {
    pub async fn run(&self) -> anyhow::Result<()> {
        let connection = self.management.connect().await?;
        let mut work = Releasing {
            flags: self,
            cluster: connection.cluster.clone(),
            changes: 0,
            failures: Vec::new(),
        };

        work.pauses::<CapiCluster>().await?;
        work.pauses::<ArgoSecret>().await?;
        work.finalizers(Source::of::<WorkloadCluster>()).await?;
        work.finalizers(Source::of::<ManifestSet>()).await?;
        ensure!(
            work.failures.is_empty(),
            "not everything was released: {}",
            work.failures.join("; ")
        );
        if work.changes == 0 {
            say("nothing to release")?;
        }
        Ok(())
    }
}

impl Releasing<'_> {
    /// Lists the first of these that the server has, if any.
    async fn list<P: Projection>(
        &mut self,
        sources: &[Source],
    ) -> anyhow::Result<Option<Cache<P>>> {
        for source in sources {
            let changed = Arc::new(Notify::new());
            let notify = changed.clone();
            let source = source.clone().optional();
            let cache: Cache<P> = self
                .cluster
                .watch(source.clone(), move |_| notify.notify_one());
            while matches!(cache.state(), CacheState::Syncing | CacheState::Stale) {
                tokio::select! {
                    () = changed.notified() => {}
                    refusal = self.cluster.unavailable() => {
                        bail!("the management cluster is unreachable: {}", refusal.message);
                    }
                }
            }
            let state = cache.state();
            if state == CacheState::Absent {
                continue;
            }
            if let Some(problem) = state.problem() {
                self.failures.push(format!("{source}: {problem}"));
            }
            return Ok(Some(cache));
        }
        Ok(None)
    }

    /// Reports that something is removed from an object, and makes the write unless this is a dry
    /// run.
    async fn remove(
        &mut self,
        what: &str,
        source: &Source,
        key: &ObjectKey,
        write: impl Future<Output = Result<impl Sized, Error>>,
    ) -> anyhow::Result<()> {
        self.changes += 1;
        if self.flags.dry_run {
            return say(&format!("{source} {key}: would remove {what}"));
        }
        match write.await {
            Ok(_) => say(&format!("{source} {key}: removed {what}"))?,
            Err(error) => self.failures.push(format!("{source} {key}: {error}")),
        }
        Ok(())
    }

    async fn pauses<O: Pausable>(&mut self) -> anyhow::Result<()> {
        let Some(cache) = self.list::<O>(&O::sources(&self.flags.namespace)).await? else {
            return Ok(());
        };
        for origin in cache.all() {
            let is_ours =
                |mark: &str| origin.metadata().annotation(mark) == Some(&self.flags.hub_name);
            if !is_ours(PAUSED_BY) && !is_ours(OVERRULED) {
                continue;
            }
            let lift = is_ours(PAUSED_BY) && origin.is_paused() && !is_moving(origin.metadata());
            let what = if lift { "the pause" } else { "the mark" };
            let patch = unmark(&origin, lift);
            self.remove(
                what,
                cache.source(),
                origin.key(),
                cache.patch_unchanged(&origin, patch),
            )
            .await?;
        }
        Ok(())
    }

    async fn finalizers(&mut self, kind: Source) -> anyhow::Result<()> {
        let source = kind.within(&self.flags.namespace).metadata_only();
        let Some(cache) = self.list::<MetaOnly>(&[source]).await? else {
            return Ok(());
        };
        let hub = &self.flags.hub_name;
        for object in cache.all() {
            if finalizer::is_on(&object.metadata, hub) {
                let write = finalizer::set(&cache, &object, &object.metadata, hub, false);
                self.remove("the finalizer", cache.source(), object.key(), write)
                    .await?;
            }
        }
        Ok(())
    }
}
