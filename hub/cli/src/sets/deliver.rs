//! `clusterhub deliver`: packs manifests, and switches a set to them in one write.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, ensure};
use clap::{Args, builder::BoolishValueParser};
use clusterhub_api::{Adoption, ManifestSet, ManifestSetSpec, ManifestSource, SourceKind};
use clusterhub_core::{
    config::durations,
    kubernetes::{Labels, map_patch, requests},
};
use clusterhub_delivery::{
    catalog::read_options,
    manifest_set,
    storage::{key_secret, parts::Purpose, sources},
};
use clusterhub_manifests::{
    Bundle, DigestKey,
    packed::{Part, Secrecy, pack},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde_json::{Value, json};

use super::{
    changes::Changes,
    confirming::Needed,
    files,
    fleet_effects::Delivery,
    progress::Follower,
    remote_set::{RemoteSet, SetFlags, has_same_spec},
};
use crate::{
    management::object_name,
    output::{plain, say},
    target::some_labels,
};

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a switch")]
pub struct Deliver {
    #[command(flatten)]
    set: SetFlags,
    /// Rendered manifests: a file, a folder with its subfolders, or - for standard input; may be
    /// repeated
    #[arg(long, short, value_name = "FILE|DIR|-", required = true)]
    filename: Vec<PathBuf>,
    /// The labels of the clusters to deliver to; a new set needs this or --all-clusters
    #[arg(long, value_name = "SELECTOR", value_parser = some_labels)]
    clusters: Option<Selector>,
    /// Deliver to every cluster of the namespace
    #[arg(long, conflicts_with = "clusters")]
    all_clusters: bool,
    /// Set spec.targetNamespace, the namespace of objects that name none
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    target_namespace: Option<String>,
    /// Set spec.substitute, which replaces ${cluster.name} and its like
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    substitute: Option<bool>,
    /// Set spec.secret, which treats all manifests as secret and not only the Secrets among them
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = BoolishValueParser::new())]
    secret: Option<bool>,
    /// Set spec.adopt to Always, which takes over existing objects even if they lose values
    #[arg(long)]
    adopt: bool,
    /// Confirm a large prune or withdrawal without being asked
    #[arg(long)]
    yes: bool,
    /// Only show what would be added, changed, adopted and deleted, and where
    #[arg(long)]
    dry_run: bool,
    /// Follow the rollout, as `clusterhub rollout status` does
    #[arg(long)]
    wait: bool,
    /// With --wait, give up after this long
    #[arg(long, value_name = "TIME", value_parser = durations::from_flag, requires = "wait")]
    timeout: Option<Duration>,
}

/// What the command read before it writes.
struct Prepared {
    existing: Option<ManifestSet>,
    /// None if the set is new, or its sources cannot be read.
    old: Option<Bundle>,
    new: Bundle,
    parts: Vec<Part>,
}

impl Deliver {
    pub async fn run(&self) -> anyhow::Result<()> {
        let remote = self.set.connect().await?;
        let prepared = self.prepare(&remote).await?;
        let Prepared {
            existing, old, new, ..
        } = &prepared;
        for hook in &new.skipped_hooks {
            say(&format!("skip    {hook}, a Helm hook"))?;
        }
        new.check_variables().map_err(anyhow::Error::msg)?;
        if let Some(object) = new.unreplaced() {
            let warning =
                format!("warning: {object} has a variable, which only --substitute replaces");
            eprintln!("{}", plain(&warning));
        }
        let prunes = existing
            .as_ref()
            .is_none_or(|set| set.spec.prune != Some(false));
        let changes = Changes::between(
            old.as_ref().map_or(&[], |old| &old.manifests),
            &new.manifests,
            prunes,
        );
        if self.dry_run {
            for line in changes.lines() {
                say(&line)?;
            }
            if let (Some(set), Some(selector)) = (existing, self.selector())
                && set.spec.cluster_selector != selector
            {
                say(&format!(
                    "select  {}, in place of {}",
                    describe(selector),
                    describe(set.spec.cluster_selector.clone())
                ))?;
            }
        }
        let needed = self.preview(&remote, &prepared, &changes).await?;
        if self.dry_run {
            if let Some(effects) = needed.describe() {
                say(&format!("confirm {effects}"))?;
            }
            return say(&format!("{} (dry run): {}", remote.key, changes.summary()));
        }
        if !self.yes {
            tokio::task::block_in_place(|| needed.ask())?;
        }

        let set = self.store(&remote, &prepared, &needed.annotations).await?;
        say(&format!(
            "{} is now at revision {}: {}",
            remote.key,
            new.revision,
            changes.summary()
        ))?;
        if set.spec.suspend {
            eprintln!("warning: the set is suspended, so no cluster gets this revision yet");
        }
        if self.wait {
            let generation = set.metadata.generation.unwrap_or_default();
            Follower::start(&remote)
                .report(generation, Some(&new.revision), self.timeout)
                .await?;
        }
        Ok(())
    }

    /// Prints what would happen in which clusters.
    async fn preview(
        &self,
        remote: &RemoteSet,
        prepared: &Prepared,
        changes: &Changes<'_>,
    ) -> anyhow::Result<Needed> {
        let before = prepared
            .existing
            .as_ref()
            .map(manifest_set::ManifestSet::from);
        let new_set = || (&ManifestSet::new(remote.key.name(), ManifestSetSpec::default())).into();
        let mut after = before.clone().unwrap_or_else(new_set);
        after.spec = self.with_flags(after.spec);
        let revision = &prepared.new.revision;
        let clusters = match remote.workload_clusters().await {
            Ok(clusters) => clusters,
            Err(error) => {
                say(&format!("unknown all clusters: {error}"))?;
                return Ok(Needed::of(&after, revision, changes.is_large_prune(), &[]));
            }
        };
        let delivery = Delivery {
            management: remote.cluster(),
            before: before.as_ref(),
            after: &after,
            old_revision: prepared.old.as_ref().map(|old| old.revision.as_str()),
            bundle: &prepared.new,
            changes,
        };
        let effects = delivery.effects(&clusters).await;
        for line in effects.lines(after.deletes()) {
            say(&line)?;
        }
        if effects.selected == 0 && !clusters.is_empty() {
            eprintln!("warning: the set selects no cluster");
        }
        Ok(Needed::of(
            &after,
            revision,
            effects.has_large_prune,
            &clusters,
        ))
    }

    fn selector(&self) -> Option<LabelSelector> {
        let all = self.all_clusters.then(LabelSelector::default);
        self.clusters.clone().map(LabelSelector::from).or(all)
    }

    /// A variable can make a set secret, and only the flag can end that.
    fn secret(&self) -> Option<bool> {
        let has_variable = std::env::var_os("CLUSTERHUB_SECRET").is_some();
        self.secret.filter(|secret| *secret || !has_variable)
    }

    fn with_flags(&self, mut spec: ManifestSetSpec) -> ManifestSetSpec {
        spec.cluster_selector = self.selector().unwrap_or(spec.cluster_selector);
        spec.target_namespace = self.target_namespace.clone().or(spec.target_namespace);
        spec.substitute = self.substitute.unwrap_or(spec.substitute);
        spec.secret = self.secret().unwrap_or(spec.secret);
        spec.adopt = self.adopt.then_some(Adoption::Always).or(spec.adopt);
        spec
    }

    async fn prepare(&self, remote: &RemoteSet) -> anyhow::Result<Prepared> {
        let existing = remote.find().await?;
        let key = &remote.key;
        ensure!(
            existing.is_some() || self.selector().is_some(),
            "there is no ManifestSet {key}; to create it, add --clusters SELECTOR or --all-clusters"
        );
        let is_deleting = |set: &ManifestSet| set.metadata.deletion_timestamp.is_some();
        ensure!(
            !existing.as_ref().is_some_and(is_deleting),
            "the ManifestSet {key} is being deleted"
        );

        let stored = existing.as_ref().map(|set| set.spec.clone());
        let spec = self.with_flags(stored.unwrap_or_default());
        let new = tokio::task::block_in_place(|| {
            files::read(&self.filename, read_options(&spec), spec.secret)
        })?;
        let parts = pack(&new, Secrecy::ByObject)?;
        // Packing adds a few bytes, which must not take the set past a limit unnoticed.
        sources::unpack(&parts, read_options(&spec)).map_err(|problem| anyhow!(problem))?;
        let old = match &existing {
            Some(set) => current_bundle(remote, set).await,
            None => None,
        };
        // The hub keeps a revision wholly in Secrets if any of its objects is secret.
        let copies = Purpose::Revisions.prefix(key.name());
        let is_undone = spec
            .sources
            .iter()
            .any(|source| source.name.starts_with(&copies));
        ensure!(
            self.secret().is_some()
                || is_undone
                || old.as_ref().is_none_or(|old| !would_expose(old, &new)),
            "the set has manifests in Secrets that would now go into ConfigMaps; add --secret to \
             keep them there, or --secret=false"
        );
        let (old, new) = match self
            .digest_key(remote, existing.as_ref(), old.as_ref(), &new)
            .await?
        {
            Some(key) => (
                old.map(|old| old.keyed_with(key.clone())),
                new.keyed_with(key),
            ),
            None => (old, new),
        };
        Ok(Prepared {
            existing,
            old,
            new,
            parts,
        })
    }

    /// None if neither bundle has secrets, so that delivering those needs no right on Secrets.
    async fn digest_key(
        &self,
        remote: &RemoteSet,
        existing: Option<&ManifestSet>,
        old: Option<&Bundle>,
        new: &Bundle,
    ) -> anyhow::Result<Option<DigestKey>> {
        let (management, namespace) = (remote.cluster(), remote.key.namespace());
        if new.has_secrets() && !self.dry_run {
            let set = existing.map(manifest_set::ManifestSet::from);
            return Ok(Some(
                key_secret::read_or_create(management, namespace, set.as_ref()).await?,
            ));
        }
        if new.has_secrets() || old.is_some_and(Bundle::has_secrets) {
            return Ok(key_secret::read(management, namespace).await?);
        }
        Ok(None)
    }

    async fn store(
        &self,
        remote: &RemoteSet,
        prepared: &Prepared,
        annotations: &Labels,
    ) -> anyhow::Result<ManifestSet> {
        let parts = remote.parts();
        let earlier = parts.list().await.context("cannot list the set's parts")?;
        let existing = prepared.existing.as_ref();
        let in_use = existing.map_or(&[][..], |set| &set.spec.sources);
        let sources = if prepared.is_stored_in(in_use)
            && in_use.iter().all(|source| earlier.contains(source))
        {
            in_use.to_vec()
        } else {
            parts
                .create(&prepared.parts)
                .await
                .context("cannot store the manifests")?
        };

        let switched = match existing {
            Some(set) => {
                remote
                    .switch(set, &self.spec_patch(set, &sources), annotations, |_| true)
                    .await
            }
            None => self.create(remote, &sources).await,
        };
        match &switched {
            Ok(set) if existing.is_some_and(|seen| has_same_spec(seen, set)) => {}
            Ok(_) => remote.clean_up(&earlier, &sources).await,
            // After a lost answer the set may refer to the new parts.
            Err(error)
                if error
                    .downcast_ref()
                    .is_some_and(cluster_tracker::Error::is_transient) => {}
            Err(_) => remote.clean_up(&sources, in_use).await,
        }
        switched
    }

    fn spec_patch(&self, set: &ManifestSet, sources: &[ManifestSource]) -> Value {
        let spec = self.with_flags(set.spec.clone());
        let mut patch = json!({
            "sources": sources,
            "targetNamespace": spec.target_namespace,
            "adopt": spec.adopt,
            "substitute": spec.substitute.then_some(true),
            "secret": spec.secret.then_some(true),
        });
        if let Some(selector) = self.selector() {
            let old_labels = set
                .spec
                .cluster_selector
                .match_labels
                .clone()
                .unwrap_or_default();
            patch["clusterSelector"] = json!({
                "matchLabels": selector.match_labels.map(|labels| map_patch(&old_labels, &labels)),
                "matchExpressions": selector.match_expressions,
            });
        }
        patch
    }

    async fn create(
        &self,
        remote: &RemoteSet,
        sources: &[ManifestSource],
    ) -> anyhow::Result<ManifestSet> {
        let spec = self.with_flags(ManifestSetSpec {
            sources: sources.into(),
            ..Default::default()
        });
        let mut set = ManifestSet::new(remote.key.name(), spec);
        set.metadata.namespace = Some(remote.key.namespace().into());
        let created = requests::create(remote.cluster(), &set).await;
        created.with_context(|| format!("cannot create the ManifestSet {}", remote.key))
    }
}

impl Prepared {
    /// Whether the set's sources already hold what would be stored.
    fn is_stored_in(&self, sources: &[ManifestSource]) -> bool {
        let is_secret = |source: &ManifestSource| source.kind == SourceKind::Secret;
        self.old.as_ref() == Some(&self.new)
            && sources
                .iter()
                .map(is_secret)
                .eq(self.parts.iter().map(|part| part.secret))
    }
}

/// Whether a set that has all its manifests in Secrets, with or without `spec.secret`, would move
/// some to ConfigMaps.
fn would_expose(old: &Bundle, new: &Bundle) -> bool {
    let is_all_secret = old.manifests.iter().all(|manifest| manifest.secret);
    is_all_secret
        && old
            .manifests
            .iter()
            .any(|manifest| !manifest.identity.is("", "Secret"))
        && new.manifests.iter().any(|manifest| !manifest.secret)
}

/// What the set's sources hold or, if they are broken, its last revision.
async fn current_bundle(remote: &RemoteSet, set: &ManifestSet) -> Option<Bundle> {
    let load = async |from: &[ManifestSource]| {
        sources::load(
            remote.cluster(),
            remote.key.namespace(),
            from,
            read_options(&set.spec),
        )
        .await
    };
    let error = match load(&set.spec.sources).await {
        Ok(bundle) => return Some(bundle),
        Err(error) => plain(&error.to_string()),
    };
    if let Some(last) = set
        .status
        .as_ref()
        .and_then(|status| status.revisions.first())
        && let Ok(bundle) = load(&last.sources).await
    {
        eprintln!(
            "warning: {error}; comparing with the last revision, {}",
            plain(&last.revision)
        );
        return Some(bundle);
    }
    eprintln!("warning: {error}; what will be changed or pruned is not known");
    None
}

fn describe(selector: LabelSelector) -> String {
    match Selector::try_from(selector) {
        Ok(selector) if selector.selects_all() => "all clusters".into(),
        Ok(selector) => selector.to_string(),
        Err(_) => "an invalid selector".into(),
    }
}
