//! Turns one cluster's verdicts into its ledger, and continues a stored ledger. No I/O.

use std::sync::Arc;

use cluster_tracker::{Health, Reason, State};
use clusterhub_core::fleet::{excuses::Excuse, gaps::Gap};

use super::{
    format::{self, MAX_MESSAGE_BYTES},
    ledger::{Cause, Kind, Ledger, SLACK, Seconds},
    uptime::{self, MAX_INTERVALS, ReplicaUptime},
};

/// What the tracker says of a cluster now.
pub struct Verdict {
    pub kind: Kind,
    /// When the verdict was given.
    pub since: Seconds,
    /// When the cluster last passed a probe of this replica.
    pub last_contact: Option<Seconds>,
    /// Set if the hub cannot see the cluster by a fault of its own, which began at this time.
    pub own_fault: Option<Seconds>,
}

impl Verdict {
    pub fn of(health: &Health, is_expected: bool, excuse: Option<Excuse>, now: Seconds) -> Self {
        let own_fault = match (health.state, health.reason, excuse) {
            (State::Unreachable, _, Some(excuse)) => Some(excuse.since.as_second()),
            // The hub has not even dialled.
            (State::Unreachable, Reason::HubFault | Reason::InvalidCredentials, _) => Some(now),
            _ => None,
        };
        let kind = match health.state {
            _ if health.reachable => Kind::Up,
            State::Unreachable if own_fault.is_none() => {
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
            own_fault,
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
            own_fault: None,
        }
    }
}

/// A ledger that this replica keeps.
pub struct Recording {
    pub ledger: Ledger,
    /// The ledger as it is to be stored.
    pub text: Arc<str>,
    /// That of the last verdict.
    own_fault: Option<Seconds>,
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
        let was_rewound = ledger.rewind(uptime::now());
        let cut_off_since = uptime.cut_off_since(&ledger.watcher);
        if let Some(since) = cut_off_since {
            ledger.retract(since);
        }
        let unsettled = earlier
            .iter()
            .filter(|interval| interval.end > ledger.through)
            .count();
        // After a quick restart with the same verdict, the stored uptime already covers the gap.
        let is_quick_restart_with_same_verdict = ledger.watcher == *own_name
            && ledger.last().kind.is_like(&first.kind)
            && first.since - uptime.started() <= SLACK
            && unsettled < MAX_INTERVALS / 2
            && !was_rewound;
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
            own_fault: None,
        }
    }

    /// Continues the ledger on a clock that is about to go back from `now` to `then`.
    pub fn rewind(&mut self, now: Seconds, then: Seconds, uptime: &ReplicaUptime) {
        self.ledger.settle(&uptime.own(), now);
        self.ledger.rewind(then);
        self.text = format::encode(&self.ledger).into();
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
        let earlier_fault = std::mem::replace(&mut self.own_fault, verdict.own_fault);
        let is_new_fault = verdict.own_fault.is_some() && earlier_fault.is_none();
        if ledger.last().kind.is_like(&verdict.kind) && !is_new_fault {
            return;
        }
        ledger.rewind(now);
        ledger.settle(&uptime.own(), now);
        if let Some(since) = verdict.own_fault {
            ledger.retract(since);
        }
        let last_contact = verdict.last_contact.unwrap_or(verdict.since);
        let start = match (&ledger.last().kind, &verdict.kind, verdict.own_fault) {
            (Kind::Up, Kind::Down { .. }, _) | (Kind::Up, _, Some(_)) => last_contact,
            (.., Some(since)) => since,
            // Planned downtime has begun or ended.
            (Kind::Down { .. }, Kind::Down { .. }, _) => now,
            // The verdict dates from the hub's own fault, and the outage from its end.
            (_, Kind::Down { .. }, _) if earlier_fault.is_some() => now,
            _ => verdict.since,
        };
        ledger.record(start.min(now), verdict.kind.clone());
        ledger.compact(now);
        self.text = format::encode(ledger).into();
    }
}
