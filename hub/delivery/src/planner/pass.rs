//! The state of one pass: its inventory, its time, and what has gone wrong.

use std::{sync::Arc, time::Duration};

use clusterhub_api::Adoption;
use clusterhub_core::identity::set::Stamp;
use clusterhub_manifests::{ApplyOrder, Identity, Manifest};
use tokio::time::Instant;

use super::{
    memory::{Memory, Setback},
    outcome::PassResult,
    retry::Retry,
};
use crate::{
    fault::{Fault, Problem, Severity},
    inventory::{Entry, Inventory},
    live::{LiveObject, Owner},
};

/// For how long a pass starts new writes, and for how long it starts retries. Each has its own
/// limit, so that objects whose requests hang cannot block the others.
const TIME_SLICE: Duration = Duration::from_secs(20);
/// No watch shows another hub's objects, so a conflict over one is looked at again after this long.
const FOREIGN_RECHECK: Duration = Duration::from_mins(5);
/// How long a kind may take to be served after its CRD was applied.
const NEW_KIND_TIME: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Mode<'a> {
    Deliver {
        stamp: &'a Stamp,
        prune: bool,
        adoption: Adoption,
        /// How long ago the sources were read.
        bundle_age: Duration,
    },
    /// Keep what is there of an older revision, and neither add nor prune anything.
    Repair,
    /// Prune everything at once.
    Withdraw,
}

pub struct Planner<'a> {
    pub(super) owner: &'a Owner,
    pub(super) wanted: &'a [Arc<Manifest>],
    pub(super) mode: Mode<'a>,
    pub(super) inventory: Inventory,
    /// As the cluster has it.
    stored: Inventory,
    pub(super) memory: &'a mut Memory,
    pub(super) outcome: PassResult,
    first_write: Option<Instant>,
    first_retry: Option<Instant>,
    /// An object of an earlier stage is still missing, such as a namespace or a CRD, so a later one
    /// may be refused for that reason.
    lacks_prerequisite: bool,
    /// A problem that is not one object's has come up.
    has_general_problem: bool,
}

impl Entry {
    pub(super) fn unapplied(manifest: &Manifest) -> Self {
        Self {
            api_version: manifest.api_version.as_str().into(),
            ..Self::default()
        }
    }
}

impl<'a> Planner<'a> {
    /// `wanted` is sorted by stage.
    pub fn new(
        owner: &'a Owner,
        wanted: &'a [Arc<Manifest>],
        mode: Mode<'a>,
        stored: Inventory,
        memory: &'a mut Memory,
    ) -> Self {
        let mut inventory = stored.clone();
        // What the inventory does not list was applied to a cluster that has been replaced since.
        memory
            .unsaved
            .retain(|identity, _| stored.objects.contains_key(identity));
        inventory.objects.extend(memory.unsaved.clone());
        if let Mode::Deliver { stamp, .. } = mode {
            inventory.note_release(wanted, inventory.revision != stamp.revision);
            // A restored set may have an earlier stamp of the same revision.
            if inventory.revision != stamp.revision || inventory.sequence < stamp.sequence {
                inventory.revision.clone_from(&stamp.revision);
                inventory.sequence = stamp.sequence;
            }
            for manifest in wanted {
                if inventory.is_due(manifest) {
                    let entry = inventory.objects.entry(manifest.identity.clone());
                    entry.or_insert_with(|| Entry::unapplied(manifest));
                }
            }
        }
        Self {
            owner,
            wanted,
            mode,
            inventory,
            stored,
            memory,
            outcome: PassResult::default(),
            first_write: None,
            first_retry: None,
            lacks_prerequisite: false,
            has_general_problem: false,
        }
    }

    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// Whether an object could be created that the stored inventory would never prune: it does not
    /// list that object, or lists it with the UID of an earlier one.
    pub fn must_save_before_writing(&self) -> bool {
        self.inventory.objects.iter().any(|(identity, entry)| {
            let stored = self.stored.objects.get(identity);
            stored.is_none_or(|stored| entry.uid.is_empty() && !stored.uid.is_empty())
        })
    }

    pub fn saved(&mut self, stored: Inventory) {
        self.memory.unsaved.retain(|identity, entry| {
            stored
                .objects
                .get(identity)
                .is_some_and(|saved| saved != entry)
        });
        self.memory.unsaved.shrink_to_fit();
        self.stored = stored;
    }

    pub fn stage_ended(&mut self, stage: ApplyOrder) {
        let must_retry = self
            .outcome
            .problem
            .as_ref()
            .is_some_and(|problem| problem.severity == Severity::Transient);
        self.lacks_prerequisite |= must_retry && stage <= ApplyOrder::Accounts;
    }

    /// Whether the pass goes on to another stage.
    pub fn goes_on(&self) -> bool {
        self.outcome.interruption.is_none() && !self.outcome.out_of_time
    }

    /// Whether to begin the write or prune of this object now.
    pub fn may_start(&mut self, identity: &Identity, now: Instant) -> bool {
        if !self.goes_on() {
            return false;
        }
        let setback = self.memory.setbacks.get(identity);
        let first = if setback.is_some() {
            &mut self.first_retry
        } else {
            &mut self.first_write
        };
        if now - *first.get_or_insert(now) < TIME_SLICE {
            return true;
        }
        match setback {
            Some(setback) => self.outcome.note_problem(&setback.problem),
            None => self.outcome.out_of_time = true,
        }
        self.outcome.revisit_in(Duration::ZERO);
        false
    }

    pub fn has_failed_before(&self, identity: &Identity) -> bool {
        self.memory.setbacks.contains_key(identity)
    }

    /// The write or prune of one object went wrong.
    pub fn failed(&mut self, identity: &Identity, fault: Fault, now: Instant) {
        let Some(problem) = self.note(fault) else {
            return;
        };
        let old = self.memory.setbacks.remove(identity);
        let mut retry = old.map(|old| old.retry).unwrap_or_default();
        if problem.severity == Severity::Conflict {
            // The other set may give the object up at any moment, and a check costs no write.
            self.outcome.revisit_in(FOREIGN_RECHECK);
        } else {
            self.outcome
                .revisit_in(retry.failed(&self.memory.options, now));
        }
        self.memory
            .setbacks
            .insert(identity.clone(), Setback { problem, retry });
    }

    /// A whole kind, or the inventory, cannot be read or written.
    pub fn failed_in_general(&mut self, fault: Fault) {
        self.has_general_problem |= self.note(fault).is_some();
    }

    /// What it means that the cluster does not have a manifest's kind.
    pub fn unknown_kind(&self, manifest: &Manifest, now: Instant) -> Fault {
        let may_be_new = self
            .memory
            .crd_applied_at
            .is_some_and(|applied| now - applied < NEW_KIND_TIME);
        let severity = if may_be_new {
            Severity::Transient
        } else {
            Severity::Failed
        };
        Fault::new(
            severity,
            format!(
                "the cluster does not serve this kind in {}",
                manifest.api_version
            ),
        )
    }

    pub fn finish(mut self, now: Instant) -> PassResult {
        if self.has_general_problem {
            self.outcome
                .revisit_in(self.memory.retry.failed(&self.memory.options, now));
        } else {
            self.memory.retry = Retry::default();
        }
        let is_listed = |identity: &Identity| self.inventory.objects.contains_key(identity);
        self.memory.drifts.retain(|identity, _| is_listed(identity));
        self.memory
            .setbacks
            .retain(|identity, _| is_listed(identity));
        self.memory
            .missing_since
            .retain(|identity, _| is_listed(identity));
        self.memory
            .last_uids
            .retain(|identity, _| is_listed(identity));
        self.outcome.inventory_is_empty = self.inventory.objects.is_empty();
        self.outcome
    }

    /// Whether it is too early to retry an object's last failure.
    pub(super) fn is_backing_off(&mut self, identity: &Identity, now: Instant) -> bool {
        let Some(setback) = self.memory.setbacks.get(identity) else {
            return false;
        };
        let wait = setback.retry.wait_left(now);
        if !wait.is_zero() {
            self.outcome.note_problem(&setback.problem);
            self.outcome.revisit_in(wait);
        }
        !wait.is_zero()
    }

    /// Whether an object has the set's mark, under the cluster's present name or its former one.
    pub(super) fn has_our_mark(&self, live: &LiveObject) -> bool {
        let former = self.inventory.former_mark.as_deref();
        self.owner.owns(live) || (former.is_some() && live.owner.as_deref() == former)
    }

    pub(super) fn entry(&self, identity: &Identity) -> Entry {
        self.inventory
            .objects
            .get(identity)
            .cloned()
            .unwrap_or_default()
    }

    /// Enters what was applied or seen, and remembers it until it is saved.
    pub(super) fn record(&mut self, identity: &Identity, entry: Entry) {
        self.memory.unsaved.insert(identity.clone(), entry.clone());
        self.inventory.objects.insert(identity.clone(), entry);
    }

    /// Lists an object without a UID, as it must be before it is created. The entry is not
    /// remembered: a later pass that assumed it was saved would create an object that the inventory
    /// cannot prune.
    pub(super) fn expect_new_object(&mut self, identity: &Identity, entry: Entry) {
        self.memory.unsaved.remove(identity);
        let entry = Entry {
            uid: String::new(),
            ..entry
        };
        self.inventory.objects.insert(identity.clone(), entry);
    }

    fn note(&mut self, fault: Fault) -> Option<Problem> {
        match fault {
            Fault::Interrupted(error) => {
                self.outcome.interruption = Some(error);
                None
            }
            Fault::Problem(mut problem) => {
                if self.lacks_prerequisite && problem.severity == Severity::Failed {
                    problem.severity = Severity::Transient;
                }
                self.outcome.failed_anew |= problem.severity == Severity::Failed;
                self.outcome.note_problem(&problem);
                Some(problem)
            }
        }
    }
}
