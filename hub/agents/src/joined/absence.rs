//! Decides whether a cluster without a tunnel has an outage, or is only reconnecting. The time is
//! passed in.

use std::time::Duration;

use cluster_tracker::{ConnectorError, Reason};
use tokio::time::Instant;

/// How long an agent has to return.
const GRACE: Duration = Duration::from_secs(15);
/// A large fleet may take longer than [`GRACE`] to return after a restart of the hub. So no agent
/// counts as lost while others have returned this recently.
const STILL_RETURNING: Duration = Duration::from_secs(2);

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
    /// `last_return` is when this replica last got a tunnel that it had awaited.
    pub fn as_of(self, now: Instant, last_return: Instant) -> Self {
        match self {
            Self::Awaited(since) if now < since + GRACE => self,
            Self::Awaited(_) if now < last_return + STILL_RETURNING => self,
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
        assert_eq!(awaited.as_of(now, now - 2 * SECOND), Absence::Overdue);
        assert_eq!(Absence::Left(start).as_of(now, now), Absence::Overdue);
    }
}
