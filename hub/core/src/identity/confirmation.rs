//! Which changes wait for a person, and what allows each.
//!
//! A confirmation names one occasion. So it can stay in the annotation, or in Git, and still allows
//! no later change.

use super::set::Stamp;
use crate::kubernetes::{Meta, marks::digest};

/// Annotation on a ManifestSet: confirmations, separated by commas.
pub const CONFIRMED: &str = "clusterhub.dev/confirmed";
/// How many confirmations are kept, since a cluster that is offline may still need an earlier one.
const KEPT: usize = 10;
const PRUNE: &str = "prune-";

/// `objects` is how many the set has before the prune.
pub fn is_large_prune(pruned: usize, objects: usize) -> bool {
    pruned > 5 && pruned * 2 > objects
}

/// `withdrawn` counts those of the last hour, and `clusters` includes them.
pub fn is_large_withdrawal(withdrawn: usize, clusters: usize) -> bool {
    withdrawn > 2 && withdrawn * 4 > clusters
}

/// Whether a cluster at `has` would go back in time. An undo does not, since it gets a new stamp.
pub fn is_revert(has: &Stamp, wanted: &Stamp) -> bool {
    has.revision != wanted.revision && has.sequence > wanted.sequence
}

pub fn of_prune(wanted: &Stamp) -> String {
    format!("{PRUNE}{wanted}")
}

/// The confirmation names the later stamp too, so no backup from before that stamp can contain it.
pub fn of_revert(has: &Stamp, wanted: &Stamp) -> String {
    format!("revert-{}-to-{wanted}", has.sequence)
}

/// `last_used` makes the confirmation differ from that of an earlier withdrawal from the same
/// clusters.
pub fn of_withdrawal(set_id: &str, last_used: Option<&str>, sorted_clusters: &[&str]) -> String {
    let last_used = last_used.unwrap_or_default();
    let occasion = format!("{set_id} {last_used} {}", sorted_clusters.join(" "));
    format!("withdraw-{}", digest(occasion, 12))
}

/// Whether a confirmation of a prune or a revert is about this stamp.
pub fn is_about(confirmation: &str, wanted: &Stamp) -> bool {
    confirmation.ends_with(&format!("-{wanted}"))
}

/// A set's confirmations, oldest first.
pub struct Confirmations<'a>(Vec<&'a str>);

impl<'a> Confirmations<'a> {
    pub fn of(set: &'a Meta) -> Self {
        let given = set.annotation(CONFIRMED).unwrap_or_default().split(',');
        Self(given.map(str::trim).filter(|one| !one.is_empty()).collect())
    }

    pub fn has(&self, confirmation: &str) -> bool {
        self.0.contains(&confirmation)
    }

    /// The latest revision whose prune was confirmed, and which a cluster at `has` may not have
    /// carried out.
    pub fn prune_missed_by(&self, has: &Stamp) -> Option<Stamp> {
        let stamps = self
            .0
            .iter()
            .filter_map(|one| one.strip_prefix(PRUNE)?.parse::<Stamp>().ok());
        stamps
            .filter(|stamp| stamp.sequence >= has.sequence)
            .max_by_key(|stamp| stamp.sequence)
    }

    /// The annotation's value once these are given too.
    pub fn with(&self, new: &[&str]) -> String {
        let mut all = self.0.clone();
        all.retain(|one| !new.contains(one));
        all.drain(..all.len().saturating_sub(KEPT));
        all.extend(new);
        all.join(",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deletion_is_large_only_past_both_of_its_limits() {
        let prunes = [(5, 5), (6, 12), (6, 11)];
        assert_eq!(
            prunes.map(|(n, of)| is_large_prune(n, of)),
            [false, false, true]
        );
        let withdrawals = [(2, 2), (3, 12), (3, 11)];
        assert_eq!(
            withdrawals.map(|(n, of)| is_large_withdrawal(n, of)),
            [false, false, true]
        );
    }
}
