//! Which objects to delete.

use std::{cmp::Reverse, collections::HashSet, time::Duration};

use clusterhub_core::identity::object::Fate;
use clusterhub_manifests::Identity;
use tokio::time::Instant;

use super::pass::{Mode, Planner};
use crate::live::LiveObject;

/// How long an object stays after leaving a source, so that one moved to another set in the same
/// `kubectl apply` is handed over and not deleted.
pub(super) const HANDOVER: Duration = Duration::from_secs(2);
/// How long a request can stay in flight. Linux gives up on unacknowledged bytes after about this.
const LATEST_WRITE: Duration = Duration::from_mins(16);

/// An object that the inventory lists and the set no longer has.
pub struct Leaving {
    pub identity: Identity,
    pub api_version: String,
}

#[derive(Debug, PartialEq)]
pub enum Prune {
    Delete,
    /// Remove the hub's marks from an adopted object, and take it off the inventory.
    Release,
    /// Leave the object, and take it off the inventory.
    Forget,
    /// The object stays listed until the set that wants it has taken it, which queues this set
    /// again.
    Wait,
}

impl Planner<'_> {
    /// The objects to prune, last stage first. There are none unless all that is wanted is in
    /// place.
    pub fn leaving(&mut self) -> Vec<Leaving> {
        if self.mode == Mode::Repair || !self.goes_on() || self.outcome.in_place < self.wanted.len()
        {
            return Vec::new();
        }
        let wanted: HashSet<&Identity> = self
            .wanted
            .iter()
            .map(|manifest| &manifest.identity)
            .collect();
        let mut leaving = Vec::new();
        for (identity, entry) in &self.inventory.objects {
            if !wanted.contains(identity) {
                leaving.push(Leaving {
                    identity: identity.clone(),
                    api_version: entry.api_version.to_string(),
                });
            }
        }
        match self.mode {
            Mode::Deliver { prune: false, .. } => {
                self.inventory
                    .objects
                    .retain(|identity, _| wanted.contains(identity));
                return Vec::new();
            }
            Mode::Deliver { bundle_age, .. } if bundle_age < HANDOVER && !leaving.is_empty() => {
                self.outcome.awaits_handover = true;
                self.outcome.revisit_in(HANDOVER - bundle_age);
                return Vec::new();
            }
            _ => {}
        }
        leaving.sort_by_key(|leaving| Reverse(leaving.identity.stage()));
        leaving
    }

    /// Whether to handle a leaving object now. If the watch does not show it, the server is asked.
    pub fn needs_prune(&mut self, identity: &Identity, is_watched: bool, now: Instant) -> bool {
        if !is_watched && self.memory.missing_since.contains_key(identity) {
            self.note_gone(identity, now);
            return false;
        }
        !self.is_backing_off(identity, now) && self.may_start(identity, now)
    }

    /// The server does not have a leaving object, or no longer. If its creation was never
    /// confirmed, that request may still land, so the object stays listed for a while.
    pub fn note_gone(&mut self, identity: &Identity, now: Instant) {
        let since = *self
            .memory
            .missing_since
            .entry(identity.clone())
            .or_insert(now);
        let wait = LATEST_WRITE.saturating_sub(now - since);
        if self.mode == Mode::Withdraw || wait.is_zero() || !self.entry(identity).uid.is_empty() {
            self.forget(identity);
        } else {
            self.outcome.revisit_in(wait);
        }
    }

    /// `live` may be outdated, since the delete is conditional on this version.
    pub fn plan_prune(
        &self,
        identity: &Identity,
        live: &LiveObject,
        may_be_claimed: impl FnOnce() -> bool,
    ) -> Prune {
        let listed_uid = self.entry(identity).uid;
        let is_listed =
            self.has_our_mark(live) && (listed_uid.is_empty() || listed_uid == *live.uid);
        match live.fate(identity, is_listed) {
            Fate::Leave => Prune::Forget,
            _ if self.is_wanted(live) || live.deleting => Prune::Forget,
            _ if may_be_claimed() => Prune::Wait,
            Fate::Release => Prune::Release,
            Fate::Delete => Prune::Delete,
        }
    }

    pub fn forget(&mut self, identity: &Identity) {
        self.inventory.objects.remove(identity);
        self.outcome.has_written = true;
    }

    /// The same object may be listed again under another group or namespace.
    fn is_wanted(&self, live: &LiveObject) -> bool {
        let mut entries = self
            .wanted
            .iter()
            .filter_map(|manifest| self.inventory.objects.get(&manifest.identity));
        entries.any(|entry| entry.uid == *live.uid)
    }
}
