//! Which objects to write, and how.

use std::time::Duration;

use clusterhub_api::Adoption;
use clusterhub_core::identity::{
    cluster::Destination,
    object::{Holder, Permission, may_write},
};
use clusterhub_manifests::{Identity, Manifest};
use tokio::time::Instant;

use super::pass::{Mode, Planner};
use crate::{
    apply::Takeover,
    fault::{Fault, Problem, Severity},
    health::Health,
    inventory::Entry,
    live::{LiveObject, manager},
};

/// How long a Deployment that has failed may take to show any progress after a change.
const TIME_TO_PROGRESS: Duration = Duration::from_secs(30);

/// How to make an existing object what its manifest says.
pub enum Write {
    Update(Takeover),
    /// Ask the server first what the update would change, and never replace the object.
    UpdateIfLossless(Takeover),
    /// Tell [`Planner::replacing`], save the inventory, delete the object and create it.
    Replace,
}

impl Planner<'_> {
    /// The watch has shown that the Job with this UID failed.
    pub fn job_failed(&mut self, identity: &Identity, uid: &str) {
        let entry = self.entry(identity);
        if entry.uid == uid && !entry.failed {
            self.record(
                identity,
                Entry {
                    failed: true,
                    ..entry
                },
            );
        }
    }

    /// Whether the object, as the watch shows it, is new, changed or has drifted, and may be
    /// written now.
    pub fn needs_write(
        &mut self,
        manifest: &Manifest,
        watched: Option<&LiveObject>,
        now: Instant,
    ) -> bool {
        let identity = &manifest.identity;
        if !self.inventory.is_due(manifest) {
            self.outcome.note_in_place(identity, Health::Current);
            return false;
        }
        let mut entry = self.entry(identity);
        let was_applied = manifest.has_digest(&entry.digest);
        if was_applied && entry.digest != manifest.digest {
            entry.digest = manifest.digest.as_str().into();
            self.record(identity, entry.clone());
        }
        if was_applied && let Some(health) = self.health_if_in_place(manifest, &entry, watched) {
            self.memory.setbacks.remove(identity);
            self.note_in_place(identity, health, now);
            return false;
        }
        if self.mode == Mode::Repair {
            let has_new_values = manifest.per_cluster && !entry.digest.is_empty();
            let has_moved = watched.is_some_and(|live| !self.has_our_mark(live));
            if has_moved || !(was_applied || has_new_values) {
                return false;
            }
        }
        if self.is_backing_off(identity, now) || (was_applied && self.is_fought_over(identity, now))
        {
            return false;
        }
        if !entry.uid.is_empty() && watched.is_none_or(|live| *live.uid != entry.uid) {
            let last_uids = &mut self.memory.last_uids;
            last_uids.insert(identity.clone(), entry.uid.clone());
            self.expect_new_object(identity, entry);
        }
        true
    }

    /// `live` is the object whoever owns it. `holder_of` is asked with the mark of another owner.
    pub fn plan_write(
        &self,
        manifest: &Manifest,
        live: &LiveObject,
        destination: Destination,
        holder_of: impl FnOnce(&str) -> Holder,
    ) -> Result<Write, Fault> {
        let entry = self.entry(&manifest.identity);
        let last_uid = self.memory.last_uids.get(&manifest.identity);
        let was_applied = entry.uid == *live.uid || last_uid.is_some_and(|uid| *uid == *live.uid);
        let other_owner = live.owner.as_deref().filter(|_| !self.has_our_mark(live));
        let holder = match other_owner {
            Some(_) if self.mode == Mode::Repair => Holder::Another,
            Some(other) => holder_of(other),
            None if live.owner.is_some() || was_applied => Holder::ThisSet,
            None => Holder::Site,
        };
        let adoption = match self.mode {
            Mode::Deliver { adoption, .. } => adoption,
            Mode::Repair | Mode::Withdraw => Adoption::IfLossless,
        };
        let permission = may_write(holder, adoption, destination);
        if permission == Permission::Refused {
            return Err(match other_owner {
                Some(other) => {
                    let message = format!("belongs to {}", self.owner.name_other(other));
                    Fault::new(Severity::Conflict, message)
                }
                None => Fault::another_cluster(),
            });
        }
        if live.deleting {
            return Err(Fault::still_being_deleted());
        }
        let is_unmarked = live.owner.is_none();
        let takeover = Takeover {
            takes_kubectls_fields: is_unmarked && permission == Permission::Granted,
            // An object that has lost the hub's marks has also lost the mark of adoption.
            is_adopted: live.is_adopted || holder == Holder::Site || (is_unmarked && entry.spared),
            from_set: other_owner.map(manager),
            drifted: !entry.fields.is_empty() && live.fields != entry.fields,
        };
        if permission == Permission::IfLossless {
            return Ok(Write::UpdateIfLossless(takeover));
        }
        let is_other_version = live
            .digest
            .as_ref()
            .is_some_and(|digest| !manifest.has_digest(digest))
            && !live.is_held_at(&manifest.digest);
        if self.is_changed_job(manifest) && is_other_version {
            return Ok(Write::Replace);
        }
        Ok(Write::Update(takeover))
    }

    /// Whether it is a Job that has not run in this version.
    pub fn is_changed_job(&self, manifest: &Manifest) -> bool {
        manifest.identity.is_job() && !manifest.has_digest(&self.entry(&manifest.identity).digest)
    }

    pub fn replacing(&mut self, manifest: &Manifest) {
        self.expect_new_object(&manifest.identity, Entry::unapplied(manifest));
    }

    pub fn applied(&mut self, manifest: &Manifest, written: &LiveObject, now: Instant) {
        let identity = &manifest.identity;
        let was_a_repair = self.entry(identity).digest == manifest.digest;
        if was_a_repair {
            self.memory
                .drifts
                .entry(identity.clone())
                .or_default()
                .repaired(now);
        } else {
            self.memory.drifts.remove(identity);
            if identity.is("apps", "Deployment") {
                self.memory.deployment_changed_at = Some(now);
            }
        }
        let entry = Entry {
            api_version: manifest.api_version.as_str().into(),
            uid: written.uid.to_string(),
            digest: manifest.digest.as_str().into(),
            fields: written.fields.clone(),
            failed: false,
            spared: !written.may_be_pruned(identity),
        };
        self.record(identity, entry);
        self.memory.setbacks.remove(identity);
        self.memory.missing_since.remove(identity);
        self.memory.last_uids.remove(identity);
        if identity.is_crd() {
            self.memory.crd_applied_at = Some(now);
        }
        self.outcome.has_written = true;
        if !written.is_held_at(&manifest.digest) {
            self.note_in_place(identity, written.health, now);
        }
    }

    fn note_in_place(&mut self, identity: &Identity, mut health: Health, now: Instant) {
        if health == Health::FAILED_BEFORE_CHANGE
            && let Some(changed_at) = self.memory.deployment_changed_at
            && now < changed_at + TIME_TO_PROGRESS
        {
            self.outcome.revisit_in(changed_at + TIME_TO_PROGRESS - now);
            health = Health::InProgress("its controller has not acted on the change");
        }
        self.outcome.note_in_place(identity, health);
    }

    /// For an object whose entry has its manifest's digest.
    fn health_if_in_place(
        &self,
        manifest: &Manifest,
        entry: &Entry,
        watched: Option<&LiveObject>,
    ) -> Option<Health> {
        let Some(live) = watched.filter(|live| *live.uid == entry.uid) else {
            // A Job runs once, whatever removed it.
            let health = if entry.failed {
                Health::FAILED_JOB
            } else {
                Health::Current
            };
            return manifest.identity.is_job().then_some(health);
        };
        let has_our_values = live
            .digest
            .as_ref()
            .is_none_or(|digest| *digest == manifest.digest);
        let is_intact = self.owner.owns(live) && live.fields == entry.fields && has_our_values;
        is_intact.then_some(live.health)
    }

    /// Whether the repair of an object that has drifted must wait.
    fn is_fought_over(&mut self, identity: &Identity, now: Instant) -> bool {
        let wait = self
            .memory
            .drifts
            .entry(identity.clone())
            .or_default()
            .wait(now);
        if wait.is_zero() {
            return false;
        }
        self.outcome.revisit_in(wait);
        self.outcome.note_problem(&Problem {
            severity: Severity::Conflict,
            message: format!(
                "{identity}: something keeps changing fields that the manifest sets; leave those \
                 out of it"
            ),
        });
        true
    }
}
