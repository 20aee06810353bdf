//! What a delivery would do in the fleet: which clusters gain and lose the set, and what happens
//! there.
//!
//! Only a cluster itself can say what it already has. So where that matters, the command connects
//! to the cluster with the credentials of its registration, if the caller may read those.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, anyhow, ensure};
use cluster_tracker::{Access, Cluster, ClusterId, ObjectKey, Source};
use clusterhub_core::{
    credentials::{renewed_token, secret},
    identity,
    kubernetes::{requests, secret::Secret},
    workload_cluster::WorkloadCluster,
};
use clusterhub_delivery::{
    catalog::values_of,
    manifest_set::ManifestSet,
    preview::{Effect, Proposal},
};
use clusterhub_manifests::Bundle;
use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::changes::Changes;
use crate::management::OpenCluster;

const CLUSTERS_AT_ONCE: usize = 64;
/// For all clusters together.
const TIME_TO_LOOK: Duration = Duration::from_secs(10);

/// A delivery that has not been stored yet.
pub struct Delivery<'a> {
    pub management: &'a Cluster,
    /// None for a new set.
    pub before: Option<&'a ManifestSet>,
    pub after: &'a ManifestSet,
    pub old_revision: Option<&'a str>,
    pub bundle: &'a Bundle,
    pub changes: &'a Changes<'a>,
}

/// Each list has the names of clusters.
#[derive(Default)]
pub struct FleetEffects<'a> {
    pub selected: usize,
    gaining: Vec<&'a str>,
    losing: Vec<&'a str>,
    judged: BTreeMap<Effect, Vec<&'a str>>,
    /// By the cause.
    unjudged: BTreeMap<String, Vec<&'a str>>,
    /// Whether a cluster that keeps the set would, or might, lose most of its objects.
    pub has_large_prune: bool,
}

impl Delivery<'_> {
    pub async fn effects<'a>(&self, clusters: &'a [WorkloadCluster]) -> FleetEffects<'a> {
        let mut effects = FleetEffects::default();
        let mut concerned = Vec::new();
        for cluster in clusters {
            let labels = &cluster.metadata.labels;
            let was_selected = self.before.and_then(|set| set.selects(labels)) == Some(true);
            let is_selected = self.after.selects(labels) == Some(true);
            effects.selected += usize::from(is_selected);
            match (was_selected, is_selected) {
                (false, true) => effects.gaining.push(&cluster.metadata.name),
                (true, false) => effects.losing.push(&cluster.metadata.name),
                _ => {}
            }
            if is_selected || (was_selected && self.after.deletes()) {
                concerned.push((cluster, is_selected));
            }
        }
        let deadline = Instant::now() + TIME_TO_LOOK;
        let judge = async |(cluster, is_selected): (&'a WorkloadCluster, bool)| {
            let judged = match self.effect_of_manifests(cluster).filter(|_| is_selected) {
                Some(effect) => Ok(effect),
                None if Instant::now() >= deadline => Err(out_of_time()),
                None => {
                    let looked = timeout_at(deadline, self.look(cluster, is_selected)).await;
                    looked.unwrap_or_else(|_| Err(out_of_time()))
                }
            };
            (cluster, is_selected, judged)
        };
        let mut all = stream::iter(concerned)
            .map(judge)
            .buffer_unordered(CLUSTERS_AT_ONCE);
        while let Some((cluster, is_selected, judged)) = all.next().await {
            let has_set = cluster.delivery(&self.after.metadata.name).is_some();
            let is_large = judged
                .as_ref()
                .map_or(has_set && self.changes.is_large_prune(), |effect| {
                    effect.is_large_prune
                });
            effects.has_large_prune |= is_selected && is_large;
            let names = match judged {
                Ok(effect) => effects.judged.entry(effect).or_default(),
                Err(error) => effects.unjudged.entry(format!("{error:#}")).or_default(),
            };
            names.push(&cluster.metadata.name);
        }
        effects
    }

    /// The effect as the manifests alone give it. That works if the cluster has the old revision,
    /// no object is added or removed, and no value is missing.
    fn effect_of_manifests(&self, cluster: &WorkloadCluster) -> Option<Effect> {
        let reported = cluster.delivery(&self.after.metadata.name)?;
        let has_old_revision =
            Some(&*reported.revision) == self.old_revision && reported.health.is_some();
        let changed = self.changes.only_changed().filter(|_| has_old_revision)?;
        if self.bundle.options.substitute {
            self.bundle
                .for_cluster(&values_of(&cluster.metadata))
                .ok()?;
        }
        Some(Effect {
            changed,
            ..Effect::default()
        })
    }

    async fn look(&self, cluster: &WorkloadCluster, is_selected: bool) -> anyhow::Result<Effect> {
        let metadata = &cluster.metadata;
        let id = ClusterId::new(&metadata.namespace, &metadata.name);
        let (hub, state) = cluster
            .status
            .hub
            .as_ref()
            .zip(cluster.state())
            .context("no hub has taken it up")?;
        let mut wanted = Vec::new();
        if is_selected {
            let rendered = self.bundle.for_cluster(&values_of(metadata));
            wanted = rendered.map_err(|problem| anyhow!(problem))?;
        }
        ensure!(state.is_available(), "it is {state}");
        ensure!(cluster.spec.agent.is_none(), "only the hub can reach it");
        let connection = OpenCluster::open(self.access(cluster, &id).await?, "it").await?;
        let proposal = Proposal {
            hub,
            cluster: &id,
            system_namespace: cluster.system_namespace(),
            set: &self.after.metadata.name,
            set_id: identity::set::id(&self.after.metadata),
            wanted: &wanted,
            prunes: !is_selected || self.after.spec.prune != Some(false),
            adoption: self.after.spec.adopt.unwrap_or_default(),
        };
        let effect = proposal.effect(&connection.cluster).await;
        effect.map_err(|problem| anyhow!(problem))
    }

    async fn access(&self, cluster: &WorkloadCluster, id: &ClusterId) -> anyhow::Result<Access> {
        let reference = &cluster.spec.secret_ref;
        let path =
            Source::new("v1", "secrets").path(&ObjectKey::new(id.namespace(), &reference.name));
        let stored = requests::get::<Secret>(self.management, &path).await;
        let stored = stored.ok().context("you cannot read its Secret")?;
        let contents = secret::contents(&stored.data, reference, secret::SecretRights::none());
        let access = contents
            .access
            .map_err(|problem| anyhow!("its Secret {problem}"))?;
        if !cluster.spec.renew_token {
            return Ok(access);
        }
        let renewed = renewed_token::with_renewed_token(self.management, id, access).await;
        renewed.ok().context("you cannot read its renewed token")
    }
}

fn out_of_time() -> anyhow::Error {
    anyhow!("no answer within {TIME_TO_LOOK:?}")
}

impl FleetEffects<'_> {
    /// `deletes` is whether a cluster that loses the set loses its objects too.
    pub fn lines(&self, deletes: bool) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.gaining.is_empty() {
            lines.push(format!("gain    {}", sorted(&self.gaining)));
        }
        if !self.losing.is_empty() {
            let note = if deletes {
                ""
            } else {
                " (the objects stay there)"
            };
            lines.push(format!("lose    {}{note}", sorted(&self.losing)));
        }
        for (effect, names) in &self.judged {
            if *effect == Effect::default() {
                continue;
            }
            lines.push(format!(
                "in      {}: {} to add, {} to change, {} to adopt, {} to delete",
                sorted(names),
                effect.added,
                effect.changed,
                effect.adopted.len(),
                effect.deleted.len()
            ));
            for (word, objects) in [
                ("adopt", &effect.adopted),
                ("conflict", &effect.conflicts),
                ("delete", &effect.deleted),
            ] {
                lines.extend(
                    objects
                        .iter()
                        .map(|object| format!("          {word} {object}")),
                );
            }
        }
        for (cause, names) in &self.unjudged {
            lines.push(format!("unknown {}: {cause}", sorted(names)));
        }
        lines
    }
}

fn sorted(names: &[&str]) -> String {
    let mut names = names.to_vec();
    names.sort_unstable();
    names.join(", ")
}
