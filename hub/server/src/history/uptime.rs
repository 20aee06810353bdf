//! When each replica was running.
//!
//! Each replica stores its own intervals every few seconds, which is all that a quiet fleet writes.
//! After a crash, an interval ends at its last heartbeat. The stored formats call the intervals
//! `shifts`.

use std::{collections::HashMap, time::Duration};

use clusterhub_core::clock;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::ledger::{DAY, Interval, RETENTION, SLACK, Seconds};

pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// A ledger that has not been settled for more intervals than this counts the older ones as
/// unobserved.
pub const MAX_INTERVALS: usize = 200;
const VERSION: u32 = 1;

#[derive(Default, Deserialize, Serialize)]
struct Stored {
    version: u32,
    #[serde(rename = "shifts")]
    uptime: Vec<(Seconds, Seconds)>,
    /// Set while the replica has no way to its clusters.
    #[serde(rename = "cutOffSince", skip_serializing_if = "Option::is_none")]
    cut_off_since: Option<Seconds>,
}

pub fn now() -> Seconds {
    clock::now().as_second()
}

pub struct ReplicaUptime {
    pub own_name: String,
    started: Mutex<Seconds>,
    /// The intervals of this process. There is more than one only if the process has been frozen.
    own: Mutex<Vec<Interval>>,
    /// By replica. This replica's entry includes its earlier processes.
    stored: RwLock<HashMap<String, Stored>>,
}

impl ReplicaUptime {
    pub fn new(own_name: &str) -> Self {
        let started = now();
        Self {
            own_name: own_name.into(),
            started: Mutex::new(started),
            own: Mutex::new(Vec::from([Interval {
                start: started,
                end: started,
            }])),
            stored: RwLock::default(),
        }
    }

    /// A text that cannot be read gives no intervals, so its time counts as unobserved.
    pub fn load(&self, replica: &str, text: &str) {
        let stored = serde_json::from_str::<Stored>(text).ok();
        let stored = stored.filter(|stored| stored.version == VERSION);
        let mut stored = stored.unwrap_or_default();
        stored.uptime.truncate(MAX_INTERVALS);
        self.stored.write().insert(replica.into(), stored);
    }

    pub fn forget(&self, replica: &str) {
        if replica != self.own_name {
            self.stored.write().remove(replica);
        }
    }

    /// Notes that this process is running.
    pub fn beat(&self) {
        let now = now();
        let mut own = self.own.lock();
        match own.last_mut() {
            Some(current) if now - current.end <= SLACK => current.end = current.end.max(now),
            _ => own.push(now..now),
        }
        let excess = own.len().saturating_sub(MAX_INTERVALS);
        own.drain(..excess);
    }

    pub fn started(&self) -> Seconds {
        *self.started.lock()
    }

    /// Drops the part of this process's uptime that lies after `time`, to which the clock goes back.
    pub fn rewind(&self, time: Seconds) {
        let mut own = self.own.lock();
        own.retain(|interval| interval.end < time);
        own.push(time..time);
        let mut started = self.started.lock();
        *started = time.min(*started);
    }

    /// Since when a replica says that it has had no way to its clusters.
    pub fn cut_off_since(&self, replica: &str) -> Option<Seconds> {
        self.stored.read().get(replica)?.cut_off_since
    }

    /// The intervals that a replica has stored, without those of this process.
    pub fn stored_by(&self, replica: &str) -> Vec<Interval> {
        let before = if replica == self.own_name {
            self.started()
        } else {
            Seconds::MAX
        };
        let stored = self.stored.read();
        let pairs = stored
            .get(replica)
            .into_iter()
            .flat_map(|stored| &stored.uptime);
        let earlier = pairs.filter(|(start, _)| *start < before);
        earlier
            .map(|(start, end)| *start..before.min(*end))
            .collect()
    }

    /// This replica's intervals, up to the present.
    pub fn own(&self) -> Vec<Interval> {
        self.beat();
        let mut uptime = self.stored_by(&self.own_name);
        uptime.extend(self.own.lock().iter().cloned());
        uptime
    }

    /// The same as [`Self::stored_by`], but another replica whose heartbeat is recent is taken to be
    /// running still.
    pub fn as_of(&self, replica: &str, now: Seconds) -> Vec<Interval> {
        let mut uptime = self.stored_by(replica);
        if let Some(last) = uptime.last_mut()
            && replica != self.own_name
            && last.end >= now - SLACK
        {
            last.end = now;
        }
        uptime
    }

    pub fn encode_own(&self, cut_off_since: Option<Seconds>) -> String {
        let mut uptime = self.own();
        uptime.retain(|interval| interval.end > now() - RETENTION - DAY);
        let newest = &uptime[uptime.len().saturating_sub(MAX_INTERVALS)..];
        let stored = Stored {
            version: VERSION,
            uptime: newest
                .iter()
                .map(|interval| (interval.start, interval.end))
                .collect(),
            cut_off_since,
        };
        serde_json::to_string(&stored).expect("it has only numbers")
    }
}
