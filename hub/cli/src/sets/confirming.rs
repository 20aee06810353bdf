//! Finds the changes in a delivery that need a confirmation, and asks for it before anything is
//! written.

use std::{
    fs::File,
    io::{BufRead, BufReader, IsTerminal},
};

use anyhow::ensure;
use clusterhub_core::{
    identity::{
        confirmation::{self, CONFIRMED, Confirmations},
        set::{STAMP, Stamp},
    },
    kubernetes::Labels,
    workload_cluster::WorkloadCluster,
};
use clusterhub_delivery::{Leavers, manifest_set::ManifestSet};
use jiff::Timestamp;

use crate::output::plain;

/// What must be confirmed.
#[derive(Default)]
pub struct Needed {
    /// Each continues "this would".
    effects: Vec<String>,
    /// To write together with the change.
    pub annotations: Labels,
}

impl Needed {
    /// `set` is as it will be after the delivery of `revision`.
    pub fn of(
        set: &ManifestSet,
        revision: &str,
        has_large_prune: bool,
        clusters: &[WorkloadCluster],
    ) -> Self {
        let mut needed = Self::default();
        let now = Timestamp::now();
        let given = Confirmations::of(&set.metadata);
        let mut confirmations = Vec::new();
        let stamp = Stamp::after(Stamp::of(&set.metadata), revision, now);
        let of_prune = confirmation::of_prune(&stamp);
        if has_large_prune && !given.has(&of_prune) {
            needed
                .effects
                .push("prune more than half of the set's objects".into());
            needed.annotations.insert(STAMP.into(), stamp.to_string());
            confirmations.push(of_prune);
        }
        let leavers = Leavers::of(set, &Vec::from_iter(clusters));
        if let Some(held) = leavers.needs_confirmation(now) {
            needed.effects.push(held.effect);
            confirmations.push(held.confirmation);
        }
        if !confirmations.is_empty() {
            let new = Vec::from_iter(confirmations.iter().map(String::as_str));
            needed
                .annotations
                .insert(CONFIRMED.into(), given.with(&new));
        }
        needed
    }

    /// None if nothing must be confirmed.
    pub fn describe(&self) -> Option<String> {
        (!self.effects.is_empty()).then(|| format!("this would {}", self.effects.join(", and ")))
    }

    /// Fails unless the person at the terminal agrees.
    pub fn ask(&self) -> anyhow::Result<()> {
        let Some(effects) = self.describe() else {
            return Ok(());
        };
        ensure!(
            std::io::stderr().is_terminal(),
            "{effects}; nothing was changed; add --yes if you mean it"
        );
        eprint!("{}. Go on? [y/N] ", plain(&effects));
        // Standard input may hold the manifests.
        let mut answer = String::new();
        BufReader::new(File::open("/dev/tty")?).read_line(&mut answer)?;
        let answer = answer.trim().to_lowercase();
        ensure!(
            ["y", "yes"].contains(&answer.as_str()),
            "nothing was changed"
        );
        Ok(())
    }
}
