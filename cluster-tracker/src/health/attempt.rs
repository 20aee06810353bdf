//! The result of one round of dialling and probing, and how it changes a cluster's state.

use std::{sync::Arc, time::Duration};

use super::{monitor::MonitorState, probe::ServerInfo};
use crate::{
    Reason, Stage,
    access::Issued,
    clock,
    transport::{Connection, Session},
    verdict::Failure,
};

/// The result of one attempt. The later the step that failed, the more fields are set.
pub(super) struct Attempt {
    pub outcome: Result<(), Failure>,
    pub issued: Option<Issued>,
    /// The connection that requests should use from now on.
    pub connection: Option<Arc<Connection>>,
    pub server: Option<ServerInfo>,
    pub round_trip: Duration,
}

impl Attempt {
    pub fn failed(failure: Failure, issued: Option<Issued>) -> Self {
        Self {
            outcome: Err(failure),
            issued,
            connection: None,
            server: None,
            round_trip: Duration::ZERO,
        }
    }

    pub fn failure_reason(&self) -> Option<Reason> {
        self.outcome.as_ref().err().map(|failure| failure.reason)
    }

    pub fn is_draining(&self) -> bool {
        self.outcome.as_ref().is_err_and(|failure| failure.draining)
    }

    /// The same attempt, if the only question is whether the API server is there. A server that
    /// turns a caller without credentials away is.
    pub fn into_reachability(self) -> Self {
        let is_answer = |failure: &Failure| match failure.reason {
            Reason::Unauthorized | Reason::Forbidden | Reason::Throttled | Reason::TlsFailed => {
                true
            }
            // A front that wants a client certificate hangs up after the handshake.
            Reason::ConnectionLost => failure.stage == Some(Stage::Readiness),
            _ => false,
        };
        Self {
            outcome: self.outcome.or_else(|failure| {
                if is_answer(&failure) {
                    Ok(())
                } else {
                    Err(failure)
                }
            }),
            connection: None,
            ..self
        }
    }

    /// A server that answers 429 or is draining still serves requests, so its connection is kept.
    pub fn was_answered(&self) -> bool {
        self.is_draining() || matches!(self.failure_reason(), None | Some(Reason::Throttled))
    }
}

/// Stores what an attempt found out, and its connection if that still works. Returns the attempt's
/// result.
pub(super) fn adopt(state: &mut MonitorState, attempt: Attempt) -> Result<(), Failure> {
    if attempt.outcome.is_ok() {
        state.health.last_success = Some(clock::now());
        state.health.round_trip = Some(attempt.round_trip);
    }
    if let Some(server) = attempt.server {
        adopt_server(state, server);
    }
    state
        .session
        .take_if(|session| session.connection.is_lost());
    if let Some(issued) = attempt.issued {
        state.health.credentials_expire_at = issued.expires;
        if let Some(connection) = attempt
            .connection
            .filter(|connection| !connection.is_lost())
        {
            let unchanged = state.session.as_ref().is_some_and(|session| {
                session.connection.serial == connection.serial
                    && session.issued == issued
                    && session.incarnation == state.incarnation
            });
            if !unchanged {
                state.session = Some(Session::new(connection, issued, state.incarnation));
            }
        }
    }
    attempt.outcome
}

fn adopt_server(state: &mut MonitorState, server: ServerInfo) {
    if server.version.is_some() {
        state.health.kubernetes_version = server.version;
    }
    if server.uid.is_some() && server.uid != state.health.cluster_uid {
        if state.health.cluster_uid.is_some() {
            state.incarnation += 1;
        }
        state.health.cluster_uid = server.uid;
    }
}
