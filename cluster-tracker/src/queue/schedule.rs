//! Which key runs next. The time is passed in, and nothing here waits.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    time::Duration,
};

use tokio::time::Instant;

use super::QueueOptions;
use crate::{Priority, pacing::Backoff, settings::bounded};

/// After this many fresh keys in a row, a bulk one goes first.
const FRESH_STREAK: u32 = 4;

enum Phase {
    Ready {
        ticket: u64,
        since: Instant,
    },
    Delayed {
        ticket: u64,
        until: Instant,
    },
    /// `again` is set if the key was added meanwhile.
    Running {
        since: Instant,
        again: Option<Priority>,
    },
}

struct Entry {
    phase: Phase,
    priority: Priority,
    failures: u32,
}

/// What follows a run.
#[derive(Clone, Copy, Debug)]
pub(super) enum AfterRun {
    Forget,
    Delay(Duration),
    Retry,
    /// Ready again, with no failure counted.
    Park,
}

#[derive(Debug, PartialEq)]
pub(super) struct Counts {
    pub ready: usize,
    pub running: usize,
    pub parked: usize,
}

pub(super) struct Schedule<K> {
    options: QueueOptions,
    entries: HashMap<K, Entry>,
    /// By priority, then in order of arrival.
    ready: [BTreeMap<u64, K>; 2],
    delayed: BTreeMap<(Instant, u64), K>,
    running: Vec<(K, Priority)>,
    tickets: u64,
    streak: u32,
    /// None while parked.
    active_since: Option<Instant>,
}

impl<K: Clone + Eq + Hash> Schedule<K> {
    /// Starts parked.
    pub fn new(options: QueueOptions) -> Self {
        Self {
            options,
            entries: HashMap::new(),
            ready: Default::default(),
            delayed: BTreeMap::new(),
            running: Vec::new(),
            tickets: 0,
            streak: 0,
            active_since: None,
        }
    }

    /// Says whether this caused a run that was not already due.
    pub fn add(&mut self, key: K, priority: Priority, now: Instant) -> bool {
        let Some(entry) = self.entries.get_mut(&key) else {
            self.make_ready(key, priority, 0, now);
            return true;
        };
        let failures = entry.failures;
        match entry.phase {
            Phase::Running { ref mut again, .. } => {
                let was_due = again.is_some();
                *again = Some(priority).max(*again);
                !was_due
            }
            Phase::Ready { ticket, since } => {
                if priority > entry.priority {
                    self.ready[entry.priority as usize].remove(&ticket);
                    self.make_ready(key, priority, failures, since);
                }
                false
            }
            Phase::Delayed { ticket, until } => {
                self.delayed.remove(&(until, ticket));
                self.make_ready(key, priority, failures, now);
                true
            }
        }
    }

    fn make_ready(&mut self, key: K, priority: Priority, failures: u32, since: Instant) {
        self.tickets += 1;
        self.ready[priority as usize].insert(self.tickets, key.clone());
        self.entries.insert(
            key,
            Entry {
                phase: Phase::Ready {
                    ticket: self.tickets,
                    since,
                },
                priority,
                failures,
            },
        );
    }

    /// Parking turns every pending retry into ready work, which runs once on recovery.
    pub fn set_parked(&mut self, parked: bool, now: Instant) {
        if !parked {
            self.active_since.get_or_insert(now);
        } else if self.active_since.take().is_some() {
            let retries: Vec<K> = self
                .delayed
                .values()
                .filter(|key| self.entries[key].failures > 0)
                .cloned()
                .collect();
            for key in retries {
                self.add(key, Priority::Bulk, now);
            }
        }
    }

    /// Makes due keys ready, and says when the next one is due. There is no timer while parked.
    pub fn tick(&mut self, now: Instant) -> Option<Instant> {
        self.active_since?;
        loop {
            let ((until, _), key) = self.delayed.first_key_value()?;
            if *until > now {
                return Some(*until);
            }
            self.add(key.clone(), self.entries[key].priority, now);
        }
    }

    /// The priority that would start next. Bulk work gets half the slots, so that a fresh key finds
    /// a free one.
    pub fn startable(&self) -> Option<Priority> {
        let slots = self.options.concurrency.max(1) as usize;
        if self.active_since.is_none() || self.running.len() >= slots {
            return None;
        }
        let bulk_running = self
            .running
            .iter()
            .filter(|(_, priority)| *priority == Priority::Bulk)
            .count();
        let bulk =
            !self.ready[Priority::Bulk as usize].is_empty() && bulk_running < slots.div_ceil(2);
        let fresh = !self.ready[Priority::Fresh as usize].is_empty();
        match (fresh, bulk) {
            (true, true) if self.streak >= FRESH_STREAK => Some(Priority::Bulk),
            (true, _) => Some(Priority::Fresh),
            (false, bulk) => bulk.then_some(Priority::Bulk),
        }
    }

    /// Starts the next key, and says how long it waited.
    pub fn start(&mut self, now: Instant) -> Option<(K, Duration)> {
        let priority = self.startable()?;
        self.streak = if priority == Priority::Fresh {
            self.streak.saturating_add(1)
        } else {
            0
        };
        let (_, key) = self.ready[priority as usize].pop_first()?;
        let phase = &mut self.entries.get_mut(&key)?.phase;
        let Phase::Ready { since, .. } = std::mem::replace(
            phase,
            Phase::Running {
                since: now,
                again: None,
            },
        ) else {
            return None;
        };
        self.running.push((key.clone(), priority));
        Some((
            key,
            now.saturating_duration_since(since.max(self.active_since?)),
        ))
    }

    pub fn finish(&mut self, key: K, after: AfterRun, now: Instant) {
        self.running.retain(|(running, _)| *running != key);
        let Some(Entry {
            phase: Phase::Running { again, .. },
            priority,
            failures,
        }) = self.entries.remove(&key)
        else {
            return;
        };
        let backoff = Backoff::new(self.options.retry_initial, self.options.retry_max);
        let (delay, priority, failures) = match after {
            AfterRun::Forget => (None, Priority::Bulk, 0),
            AfterRun::Delay(delay) => (Some(bounded(delay)), Priority::Bulk, 0),
            AfterRun::Retry if self.active_since.is_some() => (
                Some(backoff.jittered(failures, fastrand::f64())),
                priority,
                failures.saturating_add(1),
            ),
            AfterRun::Retry | AfterRun::Park => {
                return self.make_ready(key, priority.max(again.unwrap_or(priority)), 0, now);
            }
        };
        if let Some(again) = again {
            self.make_ready(key, again, failures, now);
        } else if let Some(delay) = delay {
            self.tickets += 1;
            let ticket = self.tickets;
            let until = now + delay;
            self.delayed.insert((until, ticket), key.clone());
            self.entries.insert(
                key,
                Entry {
                    phase: Phase::Delayed { ticket, until },
                    priority,
                    failures,
                },
            );
        } else if self.entries.is_empty() {
            // Most queues are empty most of the time, and an emptied collection keeps its memory.
            self.entries = HashMap::new();
            self.ready = Default::default();
            self.delayed = BTreeMap::new();
            self.running = Vec::new();
        }
    }

    pub fn counts(&self) -> Counts {
        let waiting = self.ready.iter().map(BTreeMap::len).sum();
        let running = self.running.len();
        match self.active_since {
            Some(_) => Counts {
                ready: waiting,
                running,
                parked: 0,
            },
            None => Counts {
                ready: 0,
                running,
                parked: waiting,
            },
        }
    }

    pub fn run_times(&self, now: Instant) -> impl Iterator<Item = Duration> {
        self.running
            .iter()
            .filter_map(move |(key, _)| match self.entries.get(key)?.phase {
                Phase::Running { since, .. } => Some(now - since),
                _ => None,
            })
    }
}

#[cfg(test)]
mod tests;
