//! The breaker's verdict as requests see it, and the session on which they may go out.

use std::sync::Arc;

use super::connection::Connection;
use crate::{Unavailable, access::Issued, id::Serial};

#[derive(Clone)]
pub(crate) enum Gate {
    /// Requests fail at once.
    Refusing(Unavailable),
    /// Requests are admitted, and wait for the new connection.
    Reconnecting,
    Passing(Arc<Session>),
}

/// A connection with the credentials to use on it. Watches end when it is replaced.
pub(crate) struct Session {
    pub serial: Serial,
    pub connection: Arc<Connection>,
    pub issued: Issued,
    /// Changes when the server may be another cluster than before.
    pub incarnation: u64,
}

impl Session {
    pub fn new(connection: Arc<Connection>, issued: Issued, incarnation: u64) -> Arc<Self> {
        Arc::new(Self {
            serial: Serial::next(),
            connection,
            issued,
            incarnation,
        })
    }
}

impl Gate {
    pub fn refusal(&self) -> Option<&Unavailable> {
        match self {
            Self::Refusing(unavailable) => Some(unavailable),
            _ => None,
        }
    }

    /// The session, if requests can go out on it now.
    pub fn session(&self) -> Option<&Arc<Session>> {
        match self {
            Self::Passing(session) if !session.connection.is_lost() => Some(session),
            _ => None,
        }
    }

    pub fn passes_on(&self, serial: Serial) -> bool {
        self.session()
            .is_some_and(|session| session.serial == serial)
    }

    /// Whether waiters need not wake for this change. Of a refusal, only the state counts.
    pub fn acts_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Refusing(ours), Self::Refusing(theirs)) => ours.state == theirs.state,
            (Self::Reconnecting, Self::Reconnecting) => true,
            (Self::Passing(ours), Self::Passing(theirs)) => ours.serial == theirs.serial,
            _ => false,
        }
    }
}
