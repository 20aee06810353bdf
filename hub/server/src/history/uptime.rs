//! When each replica was running.
//!
//! Each replica stores its own intervals every few seconds, which is all that a quiet fleet writes.
//! After a crash, an interval ends at its last heartbeat. The stored formats call the intervals
//! `shifts`.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::ledger::{DAY, Interval, RETENTION, Seconds};

pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// A silence up to this long is not a gap. A dead link takes about as long to be noticed.
pub const SLACK: Seconds = 15;
/// A ledger that has not been settled for more intervals than this counts the older ones as
/// unobserved.
pub const MAX_INTERVALS: usize = 200;
const VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
struct Stored {
    version: u32,
    #[serde(rename = "shifts")]
    uptime: Vec<(Seconds, Seconds)>,
}

pub fn now() -> Seconds {
    Timestamp::now().as_second()
}

pub struct ReplicaUptime {
    pub own_name: String,
    started: Seconds,
    /// The intervals of this process. There is more than one only if the process has been frozen.
    own: Mutex<Vec<Interval>>,
    /// By replica. This replica's entry includes its earlier processes.
    stored: RwLock<HashMap<String, Vec<Interval>>>,
}

impl ReplicaUptime {
    pub fn new(own_name: &str) -> Self {
        let started = now();
        Self {
            own_name: own_name.into(),
            started,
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
        let pairs = stored.into_iter().flat_map(|stored| stored.uptime);
        let uptime = pairs
            .take(MAX_INTERVALS)
            .map(|(start, end)| start..end)
            .collect();
        self.stored.write().insert(replica.into(), uptime);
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
        self.started
    }

    /// The intervals that a replica has stored, without those of this process.
    pub fn stored_by(&self, replica: &str) -> Vec<Interval> {
        let mut uptime = self.stored.read().get(replica).cloned().unwrap_or_default();
        if replica == self.own_name {
            uptime.retain(|interval| interval.start < self.started);
        }
        uptime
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

    pub fn encode_own(&self) -> String {
        let mut uptime = self.own();
        uptime.retain(|interval| interval.end > now() - RETENTION - DAY);
        let newest = &uptime[uptime.len().saturating_sub(MAX_INTERVALS)..];
        let stored = Stored {
            version: VERSION,
            uptime: newest
                .iter()
                .map(|interval| (interval.start, interval.end))
                .collect(),
        };
        serde_json::to_string(&stored).expect("it has only numbers")
    }
}
