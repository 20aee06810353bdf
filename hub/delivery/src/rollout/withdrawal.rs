//! Orders and paces a set's withdrawal from clusters. The time is passed in, and there is no I/O.
//!
//! A cluster deletes a set's objects only once the set's status lists it as started. Only the hub
//! writes that status, so no label or annotation orders a delete by itself.

use std::{collections::HashSet, time::Duration};

use clusterhub_api::{HeldChange, RecentWithdrawal, Withdrawal};
use clusterhub_core::{
    identity::{
        self,
        confirmation::{self, Confirmations},
    },
    kubernetes::{conditions::whole_seconds, marks},
    text::{count_of, some_of},
    workload_cluster::{WorkloadCluster, delivery::DeliveryState},
};
use jiff::{SignedDuration, Timestamp};
use kube::core::SelectorExt;

use super::waves::{Waves, soak_end};
use crate::manifest_set::ManifestSet;

/// How long the same clusters must be leaving before that is ordered. kubectl changes labels one
/// cluster at a time, and the first two must not be mistaken for a small change.
pub const SETTLE: Duration = Duration::from_secs(2);
const WINDOW: SignedDuration = SignedDuration::from_hours(1);

/// A cluster that may have the objects of a set which no longer wants it.
struct Leaver<'a> {
    cluster: &'a WorkloadCluster,
    /// The cluster's name as the status lists it, shortened to fit.
    key: String,
}

/// The clusters that a set is leaving.
pub struct Leavers<'a> {
    set: &'a ManifestSet,
    /// Sorted by name.
    all: Vec<Leaver<'a>>,
    /// How many clusters the set still selects.
    staying: usize,
    stored: Withdrawal,
}

/// What limits the start of withdrawals.
pub struct WithdrawalLimits<'a> {
    pub waves: &'a Waves,
    /// How many clusters may be losing the set at once.
    pub slots: usize,
    /// Whether the started withdrawals have timed out, and no longer hold a slot or a wave.
    pub is_overdue: bool,
}

impl<'a> Leavers<'a> {
    /// A registration that does not report the set was never selected by it, and loses nothing.
    pub fn of(set: &'a ManifestSet, clusters: &[&'a WorkloadCluster]) -> Self {
        let selector = set.selector().ok();
        let mut leavers = Self {
            set,
            all: Vec::new(),
            staying: 0,
            stored: set.status.withdrawal.clone().unwrap_or_default(),
        };
        for cluster in clusters.iter().filter(|_| set.deletes()) {
            let labels = &cluster.metadata.labels;
            // An invalid selector is no evidence either way.
            let selected = selector.as_ref().map(|selector| selector.matches(labels));
            if selected != Some(false) && !set.metadata.is_deleting() {
                leavers.staying += 1;
                continue;
            }
            let reported = cluster.delivery(&set.metadata.name);
            let may_have_objects = match &reported {
                Some(reported) => reported.state != DeliveryState::Removed,
                None => selected == Some(true),
            };
            if may_have_objects && !cluster.metadata.is_deleting() {
                leavers.all.push(Leaver {
                    cluster,
                    key: marks::label_value(&cluster.metadata.name),
                });
            }
        }
        leavers.all.sort_by(|one, other| one.key.cmp(&other.key));
        leavers
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn names(&self) -> String {
        let names = self.all.iter().map(|leaver| &*leaver.cluster.metadata.name);
        some_of(&Vec::from_iter(names))
    }

    pub fn last_start(&self) -> Option<Timestamp> {
        self.stored.last_start.as_ref().map(|time| time.0)
    }

    /// Whether each cluster is unreachable, or has started and `is_overdue`.
    pub fn are_stuck(&self, is_overdue: bool) -> bool {
        let started: HashSet<&String> = self.stored.started.iter().collect();
        let is_stuck = |leaver: &Leaver| {
            !leaver.cluster.is_available() || (is_overdue && started.contains(&leaver.key))
        };
        self.all.iter().all(is_stuck)
    }

    /// The clusters whose withdrawal has not been ordered.
    pub fn unordered(&self) -> Vec<&str> {
        let ordered: HashSet<&String> = self
            .stored
            .waiting
            .iter()
            .chain(&self.stored.started)
            .collect();
        let keys = self.all.iter().map(|leaver| &leaver.key);
        keys.filter(|key| !ordered.contains(key))
            .map(String::as_str)
            .collect()
    }

    /// What a person must confirm before the unordered ones can be ordered, if anything. Deleting
    /// the set is a confirmation.
    pub fn needs_confirmation(&self, now: Timestamp) -> Option<HeldChange> {
        let unordered = self.unordered();
        let recent: i64 = self.recent(now).map(|recent| recent.clusters).sum();
        let recent = usize::try_from(recent).unwrap_or_default();
        let withdrawn = recent + unordered.len();
        let clusters = withdrawn + self.staying;
        if unordered.is_empty()
            || self.set.metadata.is_deleting()
            || !confirmation::is_large_withdrawal(withdrawn, clusters)
        {
            return None;
        }
        let mut effect = format!(
            "delete the set's objects from {} of {} ({})",
            unordered.len(),
            count_of(clusters - recent, "cluster"),
            some_of(&unordered)
        );
        if recent > 0 {
            effect += &format!(", after {recent} more within an hour");
        }
        let id = identity::set::id(&self.set.metadata).unwrap_or_default();
        let last_used = self.stored.confirmed.as_deref();
        Some(HeldChange {
            confirmation: confirmation::of_withdrawal(id, last_used, &unordered),
            effect,
        })
    }

    fn recent(&self, now: Timestamp) -> impl Iterator<Item = &RecentWithdrawal> {
        let all = self.stored.recent.iter();
        all.filter(move |recent| now.duration_since(recent.time.0) < WINDOW)
    }

    /// Drops the orders of clusters that are done or selected again, and orders the unordered ones
    /// if they have `settled` or are confirmed. Gives what waits for a person.
    pub fn order(&mut self, settled: bool, now: Timestamp) -> Option<HeldChange> {
        let unordered = Vec::from_iter(self.unordered().into_iter().map(String::from));
        let needed = self.needs_confirmation(now);
        self.stored.recent = self.recent(now).cloned().collect();
        let stored = &mut self.stored;
        let leaving: HashSet<&String> = self.all.iter().map(|leaver| &leaver.key).collect();
        stored.waiting.retain(|key| leaving.contains(key));
        stored.started.retain(|key| leaving.contains(key));
        match needed {
            Some(held) if !Confirmations::of(&self.set.metadata).has(&held.confirmation) => {
                return Some(held);
            }
            Some(held) => {
                stored.confirmed = Some(held.confirmation);
                stored.recent.clear();
            }
            None if unordered.is_empty() || !settled => return None,
            None => note(&mut stored.recent, unordered.len(), now),
        }
        stored.waiting.extend(unordered);
        None
    }

    /// Starts the withdrawals of the first wave that has any, as far as slots are free. Gives the
    /// end of the soak that they wait for, if there is one.
    pub fn start(&mut self, limits: &WithdrawalLimits, now: Timestamp) -> Option<Timestamp> {
        let stored = &mut self.stored;
        let was_started: HashSet<String> = stored.started.drain(..).collect();
        let was_waiting: HashSet<String> = stored.waiting.drain(..).collect();
        let mut busy = 0;
        let mut ready = Vec::new();
        for leaver in &self.all {
            let key = &leaver.key;
            let is_available = leaver.cluster.is_available();
            if was_started.contains(key) && is_available {
                stored.started.push(key.clone());
                busy += usize::from(!limits.is_overdue);
            } else if was_started.contains(key) || was_waiting.contains(key) {
                // Clusters that went offline must not all begin at once on their return.
                stored.waiting.push(key.clone());
                if is_available {
                    ready.push((limits.waves.before(&leaver.cluster.metadata.labels), key));
                }
            }
        }
        let last_wave = stored.wave.and_then(|wave| usize::try_from(wave).ok());
        let Some(wave) = ready.iter().map(|(wave, _)| *wave).min() else {
            if stored.waiting.is_empty() && stored.started.is_empty() {
                stored.last_start = None;
                stored.wave = None;
                stored.soaking_since = None;
            }
            return None;
        };
        if let Some(last_wave) = last_wave.filter(|last_wave| *last_wave < wave) {
            if busy > 0 {
                return None;
            }
            let end = soak_end(&mut stored.soaking_since, limits.waves.soak(last_wave), now);
            if end.is_some() {
                return end;
            }
        }
        ready.retain(|(of_cluster, _)| *of_cluster == wave);
        ready.truncate(limits.slots.saturating_sub(busy));
        if !ready.is_empty() {
            stored.last_start = Some(whole_seconds(now));
            stored.wave = Some(wave as i64);
            stored.soaking_since = None;
            let starting: HashSet<&String> = ready.iter().map(|(_, key)| *key).collect();
            stored.waiting.retain(|key| !starting.contains(key));
            stored.started.extend(starting.into_iter().cloned());
            stored.started.sort();
        }
        None
    }

    /// For the set's status.
    pub fn to_stored(&self) -> Option<Withdrawal> {
        Some(self.stored.clone()).filter(|stored| *stored != Withdrawal::default())
    }
}

/// One entry covers a minute, so that the list stays short.
fn note(recent: &mut Vec<RecentWithdrawal>, clusters: usize, now: Timestamp) {
    let clusters = clusters as i64;
    match recent.last_mut() {
        Some(last) if now.duration_since(last.time.0).as_mins() == 0 => last.clusters += clusters,
        _ => recent.push(RecentWithdrawal {
            time: whole_seconds(now),
            clusters,
        }),
    }
}
