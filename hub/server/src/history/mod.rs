//! Each cluster's outages, kept across crashes, handovers and upgrades.
//!
//! The replica that tracks a cluster keeps its [`Ledger`]. With a management cluster the ledger is
//! a field of the WorkloadCluster's status. So it costs no write beyond that of the outage itself,
//! and every replica has every ledger in its cache. The [`archive`] has a copy, which outlives the
//! WorkloadCluster.

mod archive;
mod archiver;
mod copy;
mod format;
mod leases;
mod ledger;
mod period;
mod questions;
mod recorder;
mod report;
pub mod routes;
mod storage;
mod timeline;
mod uptime;

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

pub use archiver::Archiver;
use cluster_tracker::{ClusterId, Feed, State};
use clusterhub_core::{
    clock,
    fleet::Fleet,
    kubernetes::{Labels, conditions::Condition},
    replicas::Ownership,
    workload_cluster::WorkloadCluster,
};
use copy::Copy;
use dashmap::DashMap;
use jiff::{SignedDuration, Timestamp};
use ledger::Ledger;
use recorder::{Recording, Verdict};
use storage::Storage;
use uptime::ReplicaUptime;
pub use uptime::now;

pub struct History {
    fleet: Arc<Fleet>,
    ownership: Arc<Ownership>,
    uptime: Arc<ReplicaUptime>,
    storage: Storage,
    /// Names each cluster whose ledger this replica has begun to keep.
    adoptions: Feed<ClusterId>,
    /// Kept after a cluster is handed over, since its last change may not have been stored.
    entries: DashMap<ClusterId, Entry>,
    /// The clusters whose stored history must be left as it is, each with the condition that says why.
    unreadable: Arc<DashMap<ClusterId, Condition>>,
}

struct Entry {
    /// The WorkloadCluster's UID. One that is created again starts from its own status.
    uid: Option<String>,
    is_tracked: bool,
    recording: Recording,
}

/// A cluster whose registration is gone.
pub struct Removed {
    pub labels: Labels,
    pub ledger: Ledger,
}

/// What is to be stored of a cluster's history.
pub enum ToStore {
    /// The replicas' uptime has not been read yet.
    NotYet,
    /// Nothing has been observed here, or what is stored cannot be read.
    Unchanged,
    Text(Arc<str>),
}

impl History {
    /// Gives the ledger as of `now`. A cluster that has none was never observed.
    pub fn read(&self, id: &ClusterId, now: ledger::Seconds) -> Ledger {
        self.observe(id);
        let tracked = self.entries.get(id).filter(|entry| entry.is_tracked);
        if let Some(mut ledger) = tracked.map(|entry| entry.recording.ledger.clone()) {
            ledger.settle(&self.uptime.own(), now);
            return ledger;
        }
        let latest = self.latest(id).ok().flatten();
        let mut ledger = latest.unwrap_or_else(|| Ledger::new("", now));
        ledger.rewind(now);
        ledger.settle(&self.uptime.as_of(&ledger.watcher, now), now);
        ledger
    }

    /// When planned downtime last excused a cluster's present outage.
    pub fn planned_until(&self, id: &ClusterId) -> Option<Timestamp> {
        Timestamp::from_second(self.read(id, now()).planned_until()?).ok()
    }

    /// Moves the hub's clock, and with it whatever would then lie in the future.
    fn step_the_clock(&self, by: SignedDuration) {
        tracing::warn!(%by, "the system's clock has been set; the hub's now follows it");
        if by.is_positive() {
            clock::step(by);
            return;
        }
        let then = now() + by.as_secs();
        for mut entry in self.entries.iter_mut() {
            entry
                .recording
                .rewind(then - by.as_secs(), then, &self.uptime);
        }
        clock::step(by);
        self.uptime.rewind(then);
        for id in self.fleet.directory.ids() {
            self.fleet.changes.announce(&id);
        }
    }

    /// The clusters whose histories have outlived their registrations.
    pub fn removed(&self, now: ledger::Seconds) -> BTreeMap<ClusterId, Removed> {
        let Storage::Status { archive, .. } = &self.storage else {
            return BTreeMap::new();
        };
        let read = |(id, copy): (ClusterId, Copy)| {
            let mut ledger = copy.ledger()?;
            ledger.settle(&[], now);
            Some((
                id,
                Removed {
                    labels: copy.labels.open(),
                    ledger,
                },
            ))
        };
        archive.removed().into_iter().filter_map(read).collect()
    }

    /// A stored ledger up to the present, whichever replica wrote it.
    fn settled(&self, mut ledger: Ledger) -> Ledger {
        let now = now();
        let uptime = if ledger.watcher == self.uptime.own_name {
            self.uptime.own()
        } else {
            self.uptime.as_of(&ledger.watcher, now)
        };
        ledger.settle(&uptime, now);
        ledger
    }

    fn copy_of(&self, cluster: &WorkloadCluster) -> Copy {
        let id = ClusterId::new(&cluster.metadata.namespace, &cluster.metadata.name);
        let mut ledger = self.read(&id, now());
        ledger.compact(now());
        Copy::of(cluster, &ledger)
    }

    /// Adds to a tracked cluster's ledger what an earlier one knows.
    fn fill(&self, id: &ClusterId, earlier: &Ledger) {
        let entry = self.entries.get_mut(id).filter(|entry| entry.is_tracked);
        if entry.is_some_and(|mut entry| entry.recording.fill_from(earlier, now(), &self.uptime)) {
            self.fleet.changes.announce(id);
        }
    }

    /// Records the cluster's present verdict, if it has changed.
    pub fn observe(&self, id: &ClusterId) -> ToStore {
        let directory = &self.fleet.directory;
        if !directory.contains(id) && !matches!(self.storage, Storage::Disk(_)) {
            self.entries.remove(id);
            self.unreadable.remove(id);
            return ToStore::Unchanged;
        }
        // Locked before the verdict is read, so that an older verdict cannot be recorded after a
        // newer one.
        let mut entry = self.entries.get_mut(id);
        let uid = directory.declaration(id).map(|declaration| declaration.uid);
        let health = directory.tracked(id).map(|cluster| cluster.health());
        let verdict = match &health {
            Some(health) => {
                let is_expected = directory.downtime.expectation(id).is_offline;
                Verdict::of(health, is_expected, directory.excuses.of(id), now())
                    .around(directory.gaps.latest(id))
            }
            None => Verdict::none(now()),
        };
        if let Some(entry) = &mut entry
            && entry.is_tracked
            && (health.is_none() || entry.uid == uid)
        {
            entry.is_tracked = health.is_some();
            entry.recording.observe(&verdict, now(), &self.uptime);
            return ToStore::Text(entry.recording.text.clone());
        }
        drop(entry);
        let is_declared = uid.is_some() || !self.storage.has_declarations();
        if !is_declared || health.is_none_or(|health| health.state == State::Connecting) {
            return ToStore::Unchanged;
        }
        // The previous owner records the time in which this replica was on standby.
        let taken_up = directory.taken_up(id).map_or(0, |time| time.as_second());
        let first = Verdict {
            since: verdict.since.max(taken_up),
            ..verdict
        };
        self.adopt(id, uid, &first)
    }

    fn adopt(&self, id: &ClusterId, uid: Option<String>, first: &Verdict) -> ToStore {
        if !self.storage.has_uptime() {
            return ToStore::NotYet;
        }
        let latest = match self.latest(id) {
            Ok(latest) => latest,
            Err(problem) => {
                let message = format!(
                    "the stored history {problem}; it is left as it is, and no outage is recorded \
                     until it is removed"
                );
                let condition = Condition::fails("HistoryKept", "Unreadable", &message);
                if self.unreadable.insert(id.clone(), condition).is_none() {
                    self.fleet.changes.announce(id);
                }
                return ToStore::Unchanged;
            }
        };
        if self.unreadable.remove(id).is_some() {
            self.fleet.changes.announce(id);
        }
        let owned_since = self.ownership.last_change().as_second();
        let recording = Recording::adopt(latest, first, owned_since, &self.uptime);
        let adopted = Entry {
            uid,
            is_tracked: true,
            recording,
        };
        let entry = match self.entries.entry(id.clone()) {
            // Another task was quicker.
            dashmap::Entry::Occupied(known)
                if known.get().is_tracked && known.get().uid == adopted.uid =>
            {
                known.into_ref()
            }
            slot => slot.insert(adopted),
        };
        let text = entry.recording.text.clone();
        drop(entry);
        self.adoptions.announce(id);
        ToStore::Text(text)
    }

    /// The stored ledger, or this replica's own if no other replica has written one since.
    fn latest(&self, id: &ClusterId) -> Result<Option<Ledger>, String> {
        let (uid, text) = self.storage.load(id);
        let stored = text.as_deref().map(format::decode).transpose()?;
        let own = self.entries.get(id).filter(|entry| entry.uid == uid);
        let own = own.map(|entry| entry.recording.ledger.clone());
        Ok(match stored {
            Some(stored) if stored.watcher != self.uptime.own_name => Some(stored),
            stored => own.or(stored),
        })
    }
}
