//! Decides whether a cluster without a tunnel has an outage, or is only reconnecting. The time is
//! passed in.

use std::time::Duration;

use cluster_tracker::{ConnectorError, Reason};
use tokio::time::Instant;

use crate::protocol::dial::LONGEST_REDIAL_WAIT;

/// How long an agent has to return.
const GRACE: Duration = Duration::from_secs(15);
/// A large fleet may take longer than [`GRACE`] to return after a restart of the hub. So no agent
/// counts as lost while others have returned late this recently. This leaves an agent whose dial has
/// failed meanwhile the time to wait, and a second to dial again.
const STILL_RETURNING: Duration = LONGEST_REDIAL_WAIT.saturating_add(Duration::from_secs(1));

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Absence {
    /// The hub is the cause: it has just started to track the cluster, or has lost the replica that
    /// had the tunnel.
    Awaited(Instant),
    /// The agent's end closed the tunnel, or went silent.
    Left(Instant),
    Overdue,
}

impl Absence {
    /// Whether a return at this time shows that the hub is slow to take its agents back. An agent
    /// that returns at its first dial does not, so handovers keep no outage from being reported.
    pub fn ends_late(self, now: Instant) -> bool {
        matches!(self, Self::Awaited(since) if now > since + LONGEST_REDIAL_WAIT)
    }

    /// `last_late_return` is when another absence last [ended late](Self::ends_late).
    pub fn as_of(self, now: Instant, last_late_return: Instant) -> Self {
        match self {
            Self::Awaited(since) if now < since + GRACE => self,
            Self::Awaited(_) if now < last_late_return + STILL_RETURNING => self,
            Self::Left(since) if now < since + GRACE => self,
            _ => Self::Overdue,
        }
    }

    pub fn to_error(self) -> ConnectorError {
        let reason = Reason::AgentDisconnected;
        match self {
            Self::Awaited(_) => ConnectorError::unobserved(reason, "tunnel: waiting for the agent"),
            Self::Left(_) => ConnectorError::interrupted(
                reason,
                "tunnel: closed; waiting for the agent to return",
            ),
            Self::Overdue => ConnectorError::lost(
                reason,
                "tunnel: the agent is not connected; check the site's power and network, then the \
                 agent's log",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn an_agent_has_fifteen_seconds_to_return() {
        let start = Instant::now();
        for absence in [Absence::Awaited(start), Absence::Left(start)] {
            assert_eq!(absence.as_of(start + 14 * SECOND, start), absence);
            assert_eq!(absence.as_of(start + 15 * SECOND, start), Absence::Overdue);
        }
    }

    #[test]
    fn only_an_agent_that_the_hub_cut_off_may_wait_its_turn_behind_others() {
        let start = Instant::now();
        let now = start + 40 * SECOND;
        let awaited = Absence::Awaited(start);
        assert_eq!(awaited.as_of(now, now - SECOND), awaited);
        assert_eq!(awaited.as_of(now, now - 8 * SECOND), Absence::Overdue);
        assert_eq!(Absence::Left(start).as_of(now, now), Absence::Overdue);
    }

    #[test]
    fn an_agent_that_a_slow_hub_failed_has_time_to_dial_again() {
        let start = Instant::now();
        let failed = start + 14 * SECOND;
        let awaited = Absence::Awaited(start);
        assert_eq!(awaited.as_of(failed + LONGEST_REDIAL_WAIT, failed), awaited);
    }

    #[test]
    fn only_a_late_return_of_an_awaited_agent_gives_the_others_more_time() {
        let start = Instant::now();
        assert!(Absence::Awaited(start).ends_late(start + 8 * SECOND));
        assert!(!Absence::Awaited(start).ends_late(start + 7 * SECOND));
        assert!(!Absence::Left(start).ends_late(start + 8 * SECOND));
        assert!(!Absence::Overdue.ends_late(start + 60 * SECOND));
    }
}
