//! Plain byte streams along a route, with none of a link's checks.

use std::os::fd::RawFd;

use tokio::time::Instant;

use super::NetworkFailure;
use crate::{
    ByteStream, Route, Settings,
    transport::{LastActivity, Resolver, TcpDial},
};

/// Opens streams along one [`Route`], as the tracker does for its own connections.
pub struct Dialer {
    route: Route,
    settings: Settings,
    resolver: Resolver,
}

impl Dialer {
    /// Uses the connect timeout and the keepalive timings of `settings`.
    pub fn new(route: Route, settings: Settings) -> Self {
        Self {
            route,
            settings: settings.bounded(),
            resolver: Resolver::default(),
        }
    }

    /// Dials once.
    pub async fn connect(&self) -> Result<impl ByteStream + use<>, NetworkFailure> {
        let dial = TcpDial {
            settings: &self.settings,
            resolver: &self.resolver,
            via: None,
            highest_descriptor: RawFd::MAX,
            started: Instant::now(),
            limit: self.settings.connect_timeout,
        };
        let unread = LastActivity::new();
        let opened = dial.open(&self.route, &unread, &unread).await;
        opened.map_err(NetworkFailure::of)
    }
}
