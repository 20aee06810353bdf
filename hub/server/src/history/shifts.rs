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
pub const MAX_SHIFTS: usize = 200;
const VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
struct Stored {
    version: u32,
    shifts: Vec<(Seconds, Seconds)>,
}

pub fn now() -> Seconds {
    Timestamp::now().as_second()
}

pub struct Shifts {
    pub own_name: String,
    started: Seconds,
    /// The intervals of this process. There is more than one only if the process has been frozen.
    own: Mutex<Vec<Interval>>,
    /// By replica. This replica's entry includes its earlier processes.
    stored: RwLock<HashMap<String, Vec<Interval>>>,
}

impl Shifts {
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
        let pairs = stored.into_iter().flat_map(|stored| stored.shifts);
        let shifts = pairs
            .take(MAX_SHIFTS)
            .map(|(start, end)| start..end)
            .collect();
        self.stored.write().insert(replica.into(), shifts);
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
        let excess = own.len().saturating_sub(MAX_SHIFTS);
        own.drain(..excess);
    }

    pub fn started(&self) -> Seconds {
        self.started
    }

    /// The intervals that a replica has stored, without those of this process.
    pub fn stored_by(&self, replica: &str) -> Vec<Interval> {
        let mut shifts = self.stored.read().get(replica).cloned().unwrap_or_default();
        if replica == self.own_name {
            shifts.retain(|shift| shift.start < self.started);
        }
        shifts
    }

    /// This replica's intervals, up to the present.
    pub fn own(&self) -> Vec<Interval> {
        self.beat();
        let mut shifts = self.stored_by(&self.own_name);
        shifts.extend(self.own.lock().iter().cloned());
        shifts
    }

    /// The same as [`Self::stored_by`], but another replica whose heartbeat is recent is taken to be
    /// running still.
    pub fn as_of(&self, replica: &str, now: Seconds) -> Vec<Interval> {
        let mut shifts = self.stored_by(replica);
        if let Some(last) = shifts.last_mut()
            && replica != self.own_name
            && last.end >= now - SLACK
        {
            last.end = now;
        }
        shifts
    }

    pub fn encode_own(&self) -> String {
        let mut shifts = self.own();
        shifts.retain(|shift| shift.end > now() - RETENTION - DAY);
        let newest = &shifts[shifts.len().saturating_sub(MAX_SHIFTS)..];
        let stored = Stored {
            version: VERSION,
            shifts: newest
                .iter()
                .map(|shift| (shift.start, shift.end))
                .collect(),
        };
        serde_json::to_string(&stored).expect("it has only numbers")
    }
}
