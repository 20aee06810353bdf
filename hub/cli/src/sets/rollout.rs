//! `clusterhub rollout status`, `history`, `undo` and `confirm`.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::{ArgAction, Subcommand};
use clusterhub_api::{KeptRevision, ManifestSetStatus};
use clusterhub_core::{
    config::durations,
    identity::confirmation::{CONFIRMED, Confirmations},
    kubernetes::Labels,
};
use clusterhub_delivery::manifest_set::{ManifestSet, SOURCE_INVALID};
use serde_json::json;

use super::{
    progress::{Follower, Progress},
    remote_set::{RemoteSet, SetFlags, has_same_spec},
};
use crate::output::{Table, print, say};

/// How long `undo` waits for the hub to keep a revision that was delivered a moment ago.
const KEEPING_TIME: Duration = Duration::from_secs(10);

#[derive(Subcommand)]
pub enum Rollout {
    /// Follow a rollout until it ends; exits 1 if it fails or halts
    Status {
        #[command(flatten)]
        set: SetFlags,
        /// With false, print how it stands and exit
        #[arg(long, short, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
        #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        watch: bool,
        /// Give up after this long
        #[arg(long, value_name = "TIME", value_parser = durations::from_flag)]
        timeout: Option<Duration>,
    },
    /// List the revisions that the hub keeps
    History {
        #[command(flatten)]
        set: SetFlags,
    },
    /// Go back to an earlier revision
    Undo {
        #[command(flatten)]
        set: SetFlags,
        /// The revision's number or its digest; by default the one before the current
        #[arg(long, value_name = "REVISION")]
        to_revision: Option<String>,
    },
    /// Allow the one large or backward change that waits for a person
    Confirm {
        #[command(flatten)]
        set: SetFlags,
    },
}

impl Rollout {
    pub async fn run(&self) -> anyhow::Result<()> {
        match self {
            Self::Status {
                set,
                watch,
                timeout,
            } => status(&set.connect().await?, *watch, *timeout).await,
            Self::History { set } => history(&set.connect().await?).await,
            Self::Confirm { set } => confirm(&set.connect().await?).await,
            Self::Undo { set, to_revision } => {
                undo(&set.connect().await?, to_revision.as_deref()).await
            }
        }
    }
}

async fn status(remote: &RemoteSet, watch: bool, timeout: Option<Duration>) -> anyhow::Result<()> {
    let generation = remote.get().await?.metadata.generation.unwrap_or_default();
    let follower = Follower::start(remote);
    if watch {
        return follower.report(generation, None, timeout).await;
    }
    match Progress::of(&*follower.until(generation, |_| true).await?) {
        Progress::Failed(problem) => bail!(problem),
        Progress::Done(line) | Progress::Waiting(line) => say(&line),
    }
}

async fn history(remote: &RemoteSet) -> anyhow::Result<()> {
    let status = remote.get().await?.status.unwrap_or_default();
    ensure!(
        !status.revisions.is_empty(),
        "the hub has kept no revision of {} yet; its log says why",
        remote.key
    );
    let row = |kept: &KeptRevision| {
        let since = kept.time.as_ref().map(|time| time.0.to_string());
        let note = if status.revision.as_ref() == Some(&kept.revision) {
            "current"
        } else {
            ""
        };
        vec![
            kept.number.to_string(),
            kept.revision.clone(),
            since.unwrap_or_default(),
            kept.objects.to_string(),
            note.into(),
        ]
    };
    let rows = status.revisions.iter().rev().map(row).collect();
    print(&Table::new(&["NUMBER", "REVISION", "TIME", "OBJECTS", "NOTE"]).render(rows))
}

async fn undo(remote: &RemoteSet, wanted: Option<&str>) -> anyhow::Result<()> {
    if wanted.is_none() {
        until_current_is_kept(remote).await?;
    }
    let set = remote.get().await?;
    let status = set.status.clone().unwrap_or_default();
    let kept = choose(&status, wanted).with_context(|| {
        let which = wanted.map_or("earlier revision".into(), |wanted| {
            format!("revision {wanted}")
        });
        format!(
            "the hub keeps no {which} of {}; `clusterhub rollout history` lists what it has",
            remote.key
        )
    })?;

    let delivered = remote
        .parts()
        .list()
        .await
        .context("cannot list the set's parts")?;
    let spec = json!({
        "sources": kept.sources,
        "targetNamespace": kept.target_namespace,
        "substitute": kept.substitute.then_some(true),
    });
    let is_still_kept = |set: &clusterhub_api::ManifestSet| {
        let mut revisions = set.status.iter().flat_map(|status| &status.revisions);
        revisions.any(|other| other.sources == kept.sources)
    };
    let switched = remote
        .switch(&set, &spec, &Labels::new(), is_still_kept)
        .await?;
    if !has_same_spec(&set, &switched) {
        remote.clean_up(&delivered, &kept.sources).await;
    }
    say(&format!(
        "{} is back at revision {} (number {})",
        remote.key, kept.revision, kept.number
    ))?;

    let is_packed = |source| {
        delivered.contains(source)
            || status
                .revisions
                .iter()
                .any(|kept| kept.sources.contains(source))
    };
    if !set.spec.sources.iter().all(is_packed) {
        eprintln!(
            "warning: spec.sources now names the hub's copy; to follow your own sources again, put them back there"
        );
    }
    Ok(())
}

async fn confirm(remote: &RemoteSet) -> anyhow::Result<()> {
    let seen = remote.get().await?;
    let set = ManifestSet::from(&seen);
    let is_observed = set.status.observed_generation >= set.metadata.generation;
    let held = set.status.held.as_ref().filter(|_| is_observed).with_context(|| {
        format!("no change to {} waits for a confirmation; `clusterhub rollout status` shows how it stands", remote.key)
    })?;
    let value =
        Confirmations::of(&set.metadata).with(&Vec::from_iter(held.confirmation.split(',')));
    let annotations = Labels::from([(CONFIRMED.into(), value.clone())]);
    remote
        .switch(&seen, &json!({}), &annotations, |_| true)
        .await?;
    say(&format!("{} will now {}", remote.key, held.effect))?;
    say(&format!(
        "If the set comes from Git, annotate it there too: {CONFIRMED}: {value}"
    ))
}

fn has_broken_sources(status: &ManifestSetStatus) -> bool {
    status
        .conditions
        .iter()
        .any(|condition| condition.reason == SOURCE_INVALID)
}

/// The previous revision is known only once the hub has kept the current one.
async fn until_current_is_kept(remote: &RemoteSet) -> anyhow::Result<()> {
    let generation = remote.get().await?.metadata.generation.unwrap_or_default();
    let is_kept = |set: &ManifestSet| {
        let status = &set.status;
        let newest = status.revisions.first().map(|kept| &kept.revision);
        status.observed_generation >= set.metadata.generation
            && (newest == status.revision.as_ref() || has_broken_sources(status))
    };
    let follower = Follower::start(remote);
    let kept = tokio::time::timeout(KEEPING_TIME, follower.until(generation, is_kept)).await;
    kept.ok().context(
        "the hub has not kept the current revision; check that it runs, or use --to-revision",
    )??;
    Ok(())
}

fn choose<'a>(status: &'a ManifestSetStatus, wanted: Option<&str>) -> Option<&'a KeptRevision> {
    let mut revisions = status.revisions.iter();
    match wanted {
        Some(wanted) => revisions.find(|kept| {
            kept.number.to_string() == wanted || kept.revision.eq_ignore_ascii_case(wanted)
        }),
        // Broken sources make no revision, so the newest is the one before them.
        None if has_broken_sources(status) => revisions.next(),
        None => revisions.nth(1),
    }
}
