//! Turns one cluster's verdicts into its ledger, and continues a stored ledger. No I/O.

use std::sync::Arc;

use cluster_tracker::{Health, State};
use clusterhub_core::fleet::gaps::Gap;

use super::{
    format::{self, MAX_MESSAGE_BYTES},
    ledger::{Cause, Kind, Ledger, Seconds},
    uptime::{MAX_INTERVALS, ReplicaUptime, SLACK},
};

/// What the tracker says of a cluster now.
pub struct Verdict {
    pub kind: Kind,
    /// When the verdict was given.
    pub since: Seconds,
    /// When the cluster last passed a probe of this replica.
    pub last_contact: Option<Seconds>,
}

impl Verdict {
    pub fn of(health: &Health, is_expected: bool) -> Self {
        let kind = match health.state {
            State::Healthy | State::Degraded => Kind::Up,
            State::Unreachable => {
                let message = &health.message;
                let cause = Cause {
                    reason: health.reason.to_string(),
                    message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into(),
                };
                Kind::Down {
                    cause: Arc::new(cause),
                    expected: is_expected,
                }
            }
            _ => Kind::Unobserved,
        };
        Self {
            kind,
            since: health.since.as_second(),
            last_contact: health.last_success.map(|time| time.as_second()),
        }
    }

    /// Leaves out a gap in which the hub could not see the cluster.
    pub fn around(self, gap: Option<Gap>) -> Self {
        match (&self.kind, gap) {
            (Kind::Up, Some(Gap::Since(start))) => Self::none(start.as_second()),
            (_, Some(Gap::Ended(end))) => Self {
                since: self.since.max(end.as_second()),
                ..self
            },
            _ => self,
        }
    }

    pub fn none(now: Seconds) -> Self {
        Self {
            kind: Kind::Unobserved,
            since: now,
            last_contact: None,
        }
    }
}

/// A ledger that this replica keeps.
pub struct Recording {
    pub ledger: Ledger,
    /// The ledger as it is to be stored.
    pub text: Arc<str>,
}

impl Recording {
    /// Starts with a cluster's first verdict from this replica, which has been its owner since
    /// `owned_since`.
    pub fn adopt(
        stored: Option<Ledger>,
        first: &Verdict,
        owned_since: Seconds,
        uptime: &ReplicaUptime,
    ) -> Self {
        let own_name = &uptime.own_name;
        let mut ledger = stored.unwrap_or_else(|| Ledger::new(own_name, first.since));
        let mut earlier = uptime.stored_by(&ledger.watcher);
        let unsettled = earlier
            .iter()
            .filter(|interval| interval.end > ledger.through)
            .count();
        // After a quick restart with the same verdict, the stored uptime already covers the gap.
        let is_quick_restart_with_same_verdict = ledger.watcher == *own_name
            && ledger.last().kind.is_like(&first.kind)
            && first.since - uptime.started() <= SLACK
            && unsettled < MAX_INTERVALS / 2;
        if !is_quick_restart_with_same_verdict {
            // The previous replica may still be running, but has not watched this cluster since.
            for interval in &mut earlier {
                interval.end = interval.end.min(owned_since);
            }
            earlier.retain(|interval| interval.start <= interval.end);
            ledger.settle(&earlier, first.since);
            ledger.record(first.since, first.kind.clone());
            ledger.watcher.clone_from(own_name);
            ledger.compact(first.since);
        }
        Self {
            text: format::encode(&ledger).into(),
            ledger,
        }
    }

    /// Says whether the earlier ledger had anything new.
    pub fn fill_from(&mut self, earlier: &Ledger, now: Seconds, uptime: &ReplicaUptime) -> bool {
        let mut own = self.ledger.clone();
        own.settle(&uptime.own(), now);
        own.compact(now);
        let mut filled = own.clone();
        filled.fill_from(earlier);
        filled.compact(now);
        // The earlier ledger must not change the present state, whatever its clock said.
        let is_news = filled != own && filled.last().kind.is_like(&own.last().kind);
        if is_news {
            self.text = format::encode(&filled).into();
            self.ledger = filled;
        }
        is_news
    }

    pub fn observe(&mut self, verdict: &Verdict, now: Seconds, uptime: &ReplicaUptime) {
        let ledger = &mut self.ledger;
        if ledger.last().kind.is_like(&verdict.kind) {
            return;
        }
        ledger.settle(&uptime.own(), now);
        let start = match (&ledger.last().kind, &verdict.kind) {
            (Kind::Up, Kind::Down { .. }) => verdict.last_contact.unwrap_or(verdict.since),
            // Planned downtime has begun or ended.
            (Kind::Down { .. }, Kind::Down { .. }) => now,
            _ => verdict.since,
        };
        ledger.record(start, verdict.kind.clone());
        ledger.compact(now);
        self.text = format::encode(ledger).into();
    }
}
