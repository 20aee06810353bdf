//! Decides what one reconcile of one set does in one cluster. It is handed what was read, and does
//! no I/O.
//!
//! Its order keeps two promises, wherever the process dies. Nothing leaks, because an object is in
//! the stored inventory before it is applied. And nothing is deleted without positive evidence: the
//! inventory lists the object, it still carries our mark and the listed UID, and everything that
//! the set wants was applied without a fault.

mod drift;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use cluster_tracker::Error;
use drift::Drift;
use tokio::time::Instant;

use super::{
    inventory::{Entry, Inventory},
    live::{Health, LiveObject, has_health},
    parse::{Bundle, Identity, Manifest},
};

/// How long an object outlives its place in a source, so that one moved to another set in the same
/// `kubectl apply` is handed over and not deleted.
const HANDOVER: Duration = Duration::from_secs(2);
/// No watch shows another hub's objects, so a conflict over one is looked at again after this long.
const FOREIGN_RECHECK: Duration = Duration::from_mins(5);

pub type Drifts = HashMap<Identity, Drift>;

#[derive(Debug)]
pub enum Fault {
    /// Retried with backoff.
    Failed(String),
    Conflict(String),
    /// Says nothing about the set: the cluster has gone, or this replica may not write.
    Interrupted(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Api(_) | Error::Malformed(_) | Error::TooLarge(..) | Error::Timeout(_) => {
                Self::Failed(error.to_string())
            }
            _ => Self::Interrupted(error),
        }
    }
}

impl Fault {
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        match self {
            Self::Failed(problem) => Self::Failed(format!("{subject}: {problem}")),
            Self::Conflict(problem) => Self::Conflict(format!("{subject}: {problem}")),
            interrupted => interrupted,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Options {
    pub prune: bool,
    /// Whether a workload that is not healthy counts against the delivery.
    pub waits_for_health: bool,
    /// How long ago the sources were read.
    pub bundle_age: Duration,
}

pub enum Step<'a> {
    /// Store [`Planner::inventory`].
    SaveInventory,
    /// Ask [`Planner::needs_write`], then [`Planner::plan_write`], write, and tell
    /// [`Planner::applied`].
    Apply(&'a Manifest),
    /// Read the object from the server, ask [`Planner::plan_prune`], and tell [`Planner::forget`]
    /// unless it must wait.
    Prune(Leaving),
}

/// An object that the inventory lists and the set no longer has.
pub struct Leaving {
    pub identity: Identity,
    pub api_version: String,
}

pub struct Write {
    pub save_inventory_first: bool,
    /// The owner mark of the set that had the object, whose fields must be released after the
    /// write.
    pub take_from: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Prune {
    Delete,
    /// Leave the object, and take it off the inventory.
    Forget,
    /// It stays listed until the set that wants it has taken it, which brings this one back.
    Wait,
}

pub struct Outcome {
    /// The fault that matters most, or else the health of the worst workload.
    pub result: Result<Health, Fault>,
    /// When to come back, though nothing changes.
    pub revisit: Option<Duration>,
    pub ran_to_the_end: bool,
    pub inventory_is_empty: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Applying,
    /// Only prunes and the last save are left.
    Finishing,
    Aborted,
}

pub struct Planner<'a> {
    owner: &'a str,
    wanted: &'a [Manifest],
    options: Options,
    inventory: Inventory,
    drifts: &'a mut Drifts,
    phase: Phase,
    steps: VecDeque<Step<'a>>,
    /// Of the wanted objects. The same object may be listed again under another group or namespace.
    kept_uids: HashSet<String>,
    applied_crd: bool,
    fault: Option<Fault>,
    health: Health,
    revisit: Option<Duration>,
}

impl<'a> Planner<'a> {
    pub fn deliver(
        owner: &'a str,
        bundle: &'a Bundle,
        mut inventory: Inventory,
        drifts: &'a mut Drifts,
        options: Options,
    ) -> Self {
        inventory.revision.clone_from(&bundle.revision);
        Self::new(owner, &bundle.manifests, inventory, drifts, options)
    }

    /// Withdrawing is delivering nothing, and pruning at once.
    pub fn withdraw(owner: &'a str, inventory: Inventory, drifts: &'a mut Drifts) -> Self {
        let options = Options {
            prune: true,
            waits_for_health: false,
            bundle_age: HANDOVER,
        };
        Self::new(owner, &[], inventory, drifts, options)
    }

    fn new(
        owner: &'a str,
        wanted: &'a [Manifest],
        mut inventory: Inventory,
        drifts: &'a mut Drifts,
        options: Options,
    ) -> Self {
        let listed_before = inventory.objects.len();
        for manifest in wanted {
            let unapplied = || Entry {
                api_version: manifest.api_version.clone(),
                ..Entry::default()
            };
            inventory
                .objects
                .entry(manifest.identity.clone())
                .or_insert_with(unapplied);
        }
        let mut steps: VecDeque<Step> = wanted.iter().map(Step::Apply).collect();
        if inventory.objects.len() > listed_before {
            steps.push_front(Step::SaveInventory);
        }
        Self {
            owner,
            wanted,
            options,
            inventory,
            drifts,
            phase: Phase::Applying,
            steps,
            kept_uids: HashSet::new(),
            applied_crd: false,
            fault: None,
            health: Health::Current,
            revisit: None,
        }
    }

    pub fn next(&mut self) -> Option<Step<'a>> {
        if self.steps.is_empty() && self.phase == Phase::Applying {
            self.phase = Phase::Finishing;
            if self.fault.is_none() {
                self.add_prunes();
            }
            self.steps.push_back(Step::SaveInventory);
        }
        self.steps.pop_front()
    }

    pub fn failed(&mut self, step: &Step, fault: Fault) {
        match (step, fault) {
            (Step::SaveInventory, fault) | (Step::Apply(_), fault @ Fault::Interrupted(_)) => {
                self.phase = Phase::Aborted;
                self.steps.clear();
                self.fault = Some(fault);
            }
            (Step::Apply(manifest), fault) => self.note_fault(fault.about(&manifest.identity)),
            (Step::Prune(leaving), fault) => {
                self.note_fault(fault.about(format!("pruning {}", leaving.identity)))
            }
        }
    }

    pub fn finish(self) -> Outcome {
        self.drifts
            .retain(|identity, _| self.inventory.objects.contains_key(identity));
        Outcome {
            result: self.fault.map_or(Ok(self.health), Err),
            revisit: self.revisit,
            ran_to_the_end: self.phase == Phase::Finishing,
            inventory_is_empty: self.inventory.objects.is_empty(),
        }
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// Whether a kind that the server does not have may be about to appear.
    pub fn has_applied_crd(&self) -> bool {
        self.applied_crd
    }

    pub fn waits_for_health_of(&self, manifest: &Manifest) -> bool {
        self.options.waits_for_health && has_health(&manifest.identity)
    }

    /// Leaves out the other objects of a kind that could not be found, since each would fail in the
    /// same way.
    pub fn skip_kind_of(&mut self, failed: &Manifest) {
        self.steps.retain(|step| match step {
            Step::Apply(manifest) => {
                manifest.api_version != failed.api_version
                    || manifest.identity.kind != failed.identity.kind
            }
            _ => true,
        });
    }

    /// Whether the object, as the watch shows it, is new, changed or has drifted.
    pub fn needs_write(
        &mut self,
        manifest: &Manifest,
        watched: Option<&LiveObject>,
        now: Instant,
    ) -> Result<bool, Fault> {
        let entry = self.entry(&manifest.identity);
        if entry.digest != manifest.digest {
            return Ok(true);
        }
        if let Some(live) = watched
            && self.owns(live)
            && live.uid == entry.uid
            && live.fields == entry.fields
        {
            self.note_health(manifest, &live.health);
            return Ok(false);
        }
        let wait = self
            .drifts
            .entry(manifest.identity.clone())
            .or_default()
            .wait(now);
        if wait.is_zero() {
            return Ok(true);
        }
        self.revisit_in(wait);
        Err(Fault::Conflict(
            "something keeps changing fields that the manifest sets; leave those out of it".into(),
        ))
    }

    /// `live` is the object whoever owns it. `has_let_go` is asked with the mark of another owner.
    pub fn plan_write(
        &mut self,
        manifest: &Manifest,
        live: Option<&LiveObject>,
        has_let_go: impl FnOnce(&str) -> bool,
    ) -> Result<Write, Fault> {
        let other_owner = live
            .and_then(|live| live.owner.clone())
            .filter(|owner| owner != self.owner);
        if let Some(other) = &other_owner
            && !has_let_go(other)
        {
            self.revisit_in(FOREIGN_RECHECK);
            return Err(Fault::Conflict(format!("belongs to {other}")));
        }
        let entry = self
            .inventory
            .objects
            .entry(manifest.identity.clone())
            .or_default();
        let is_another_object = live.is_none_or(|live| live.uid != entry.uid);
        let lists_old_uid = !entry.uid.is_empty() && is_another_object;
        if lists_old_uid {
            // Were the old UID still listed after a crash, the new object would never be pruned.
            entry.uid.clear();
        }
        Ok(Write {
            save_inventory_first: lists_old_uid,
            take_from: other_owner,
        })
    }

    pub fn applied(&mut self, manifest: &Manifest, written: &LiveObject, now: Instant) {
        let identity = &manifest.identity;
        let old = self.entry(identity);
        let was_a_repair = old.digest == manifest.digest;
        if was_a_repair {
            self.drifts
                .entry(identity.clone())
                .or_default()
                .repaired(now);
        } else {
            self.drifts.remove(identity);
        }
        let new = Entry {
            api_version: manifest.api_version.clone(),
            uid: written.uid.clone(),
            digest: manifest.digest.clone(),
            fields: written.fields.clone(),
        };
        if identity.kind == "CustomResourceDefinition" && new != old {
            self.applied_crd = true;
        }
        self.inventory.objects.insert(identity.clone(), new);
        self.note_health(manifest, &written.health);
    }

    /// `live` must come from the server, not from a watch.
    pub fn plan_prune(
        &self,
        identity: &Identity,
        live: &LiveObject,
        may_be_claimed: impl FnOnce() -> bool,
    ) -> Prune {
        let listed_uid = self.entry(identity).uid;
        let is_ours = self.owns(live) && (listed_uid.is_empty() || listed_uid == live.uid);
        if !is_ours
            || self.kept_uids.contains(&live.uid)
            || live.deleting
            || !live.may_be_pruned(identity)
        {
            Prune::Forget
        } else if may_be_claimed() {
            Prune::Wait
        } else {
            Prune::Delete
        }
    }

    pub fn forget(&mut self, identity: &Identity) {
        self.inventory.objects.remove(identity);
    }

    fn add_prunes(&mut self) {
        let wanted: HashSet<&Identity> = self
            .wanted
            .iter()
            .map(|manifest| &manifest.identity)
            .collect();
        if !self.options.prune {
            self.inventory
                .objects
                .retain(|identity, _| wanted.contains(identity));
            return;
        }
        let mut leaving = Vec::new();
        for (identity, entry) in &self.inventory.objects {
            if wanted.contains(identity) {
                self.kept_uids.insert(entry.uid.clone());
            } else {
                leaving.push(Leaving {
                    identity: identity.clone(),
                    api_version: entry.api_version.clone(),
                });
            }
        }
        if !leaving.is_empty() && self.options.bundle_age < HANDOVER {
            self.revisit_in(HANDOVER - self.options.bundle_age);
            return;
        }
        leaving.sort_by_key(|leaving| Reverse(leaving.identity.rank()));
        self.steps.extend(leaving.into_iter().map(Step::Prune));
    }

    fn entry(&self, identity: &Identity) -> Entry {
        self.inventory
            .objects
            .get(identity)
            .cloned()
            .unwrap_or_default()
    }

    fn owns(&self, live: &LiveObject) -> bool {
        live.owner.as_deref() == Some(self.owner)
    }

    /// Keeps the first fault, except that a failure replaces a conflict, since only a failure is
    /// retried.
    fn note_fault(&mut self, fault: Fault) {
        if matches!(
            (&self.fault, &fault),
            (None, _) | (Some(Fault::Conflict(_)), Fault::Failed(_))
        ) {
            self.fault = Some(fault);
        }
    }

    fn note_health(&mut self, manifest: &Manifest, health: &Health) {
        if !self.waits_for_health_of(manifest) {
            return;
        }
        let identity = &manifest.identity;
        match health {
            Health::Failed(why) => self.health = Health::Failed(format!("{identity}: {why}")),
            Health::InProgress(why) if self.health == Health::Current => {
                self.health = Health::InProgress(format!("{identity}: {why}"));
            }
            Health::InProgress(_) | Health::Current => {}
        }
    }

    fn revisit_in(&mut self, wait: Duration) {
        self.revisit = Some(self.revisit.map_or(wait, |sooner| sooner.min(wait)));
    }
}
