//! `clusterhub release`: takes back what would block an uninstall or a move.

use std::{path::PathBuf, time::Duration};

use anyhow::{anyhow, bail};
use clap::Args;
use cluster_tracker::{
    Cache, CacheState, Cluster, ClusterId, Projection, Registration, Source, State, Tracker,
};
use clusterhub_api::{ManifestSet, WorkloadCluster};
use kube::core::Expression;

use crate::{
    cli::flags::hub_name,
    config::{kubeconfig, tracker_options},
    objects::{
        MetaOnly, finalizer,
        origins::{ARGOCD_LABEL, ArgoSecret, CapiCluster, Pausable},
    },
    publish::pause::{OVERRULED, PAUSED_BY, is_moving, unmark},
};

#[derive(Args)]
pub struct Release {
    /// Only print what would change
    #[arg(long)]
    dry_run: bool,
    /// The management cluster's kubeconfig
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The management cluster's context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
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

struct Releasing<'a, F> {
    flags: &'a Release,
    cluster: Cluster,
    print: F,
    changes: usize,
    failures: Vec<String>,
}

impl Release {
    pub async fn run(&self, print: impl Fn(&str) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let (access, _) =
            kubeconfig::management(self.kubeconfig.as_deref(), self.context.as_deref())?;
        let tracker = Tracker::new(tracker_options());
        let mut registration = Registration::new(access);
        registration.settings.qps = 100.0;
        registration.settings.max_cache_bytes = usize::MAX / 2;
        let cluster = tracker.upsert(ClusterId::new("management", "api"), registration);
        let mut work = Releasing {
            flags: self,
            cluster,
            print,
            changes: 0,
            failures: Vec::new(),
        };

        if !work
            .pauses::<CapiCluster>(Source::new("cluster.x-k8s.io/v1beta2", "clusters"))
            .await?
        {
            work.pauses::<CapiCluster>(Source::new("cluster.x-k8s.io/v1beta1", "clusters"))
                .await?;
        }
        let of_argocd = Expression::Equal(ARGOCD_LABEL.0.into(), ARGOCD_LABEL.1.into());
        work.pauses::<ArgoSecret>(Source::new("v1", "secrets").labelled(of_argocd))
            .await?;
        work.finalizers(Source::of::<WorkloadCluster>()).await?;
        work.finalizers(Source::of::<ManifestSet>()).await?;
        if !work.failures.is_empty() {
            bail!("not everything was released: {}", work.failures.join("; "));
        }
        if work.changes == 0 {
            (work.print)("nothing to release")
        } else {
            Ok(())
        }
    }
}

impl<F: Fn(&str) -> anyhow::Result<()>> Releasing<'_, F> {
    /// None if the server does not have the kind.
    async fn list<P: Projection>(&mut self, source: Source) -> anyhow::Result<Option<Cache<P>>> {
        let cache: Cache<P> = self
            .cluster
            .watch(source.within(&self.flags.namespace).optional(), |_| {});
        while matches!(cache.state(), CacheState::Syncing | CacheState::Stale) {
            let health = self.cluster.health();
            if health.state == State::Unreachable {
                return Err(anyhow!(
                    "the management cluster is unreachable: {}",
                    health.message
                ));
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let state = cache.state();
        if state == CacheState::Absent {
            return Ok(None);
        }
        self.failures.extend(
            state
                .problem()
                .map(|problem| format!("{}: {problem}", cache.source())),
        );
        Ok(Some(cache))
    }

    /// Reports a change, and makes it unless this is a dry run.
    async fn change<T>(
        &mut self,
        object: String,
        what: &str,
        write: impl Future<Output = Result<T, cluster_tracker::Error>>,
    ) -> anyhow::Result<()> {
        self.changes += 1;
        if self.flags.dry_run {
            return (self.print)(&format!("{object}: would remove {what}"));
        }
        match write.await {
            Ok(_) => (self.print)(&format!("{object}: removed {what}"))?,
            Err(error) => self.failures.push(format!("{object}: {error}")),
        }
        Ok(())
    }

    /// Says whether the server has the kind.
    async fn pauses<O: Pausable>(&mut self, source: Source) -> anyhow::Result<bool> {
        let Some(cache) = self.list::<O>(source).await? else {
            return Ok(false);
        };
        for origin in cache.all() {
            let is_ours = |mark| origin.metadata().annotation(mark) == Some(&self.flags.hub_name);
            let lift = is_ours(PAUSED_BY) && origin.is_paused() && !is_moving(origin.metadata());
            if is_ours(PAUSED_BY) || is_ours(OVERRULED) {
                let what = if lift { "the pause" } else { "the mark" };
                let patch = unmark::<O>(&origin.resource_version(), lift);
                self.change(
                    format!("{} {}", cache.source(), origin.key()),
                    what,
                    cache.patch(origin.key(), &patch),
                )
                .await?;
            }
        }
        Ok(true)
    }

    async fn finalizers(&mut self, source: Source) -> anyhow::Result<()> {
        let Some(cache) = self.list::<MetaOnly>(source.metadata_only()).await? else {
            return Ok(());
        };

        for object in cache
            .all()
            .iter()
            .filter(|object| finalizer::is_on(&object.metadata, &self.flags.hub_name))
        {
            let write = finalizer::set(
                &cache,
                object,
                &object.metadata,
                &self.flags.hub_name,
                false,
            );
            self.change(
                format!("{} {}", cache.source(), object.key()),
                "the finalizer",
                write,
            )
            .await?;
        }
        Ok(())
    }
}
