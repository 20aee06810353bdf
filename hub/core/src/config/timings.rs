//! Timings that no flag sets. Only the tests' own binary changes them, so that no test has to wait
//! long.

use std::{sync::OnceLock, time::Duration};

use serde::{Deserialize, Serialize};

static CHOSEN: OnceLock<Timings> = OnceLock::new();

/// The timings of this process.
#[derive(Deserialize, Serialize)]
pub struct Timings {
    /// How long a granted access review is remembered.
    pub access_granted: Duration,
    /// How long a refused access review is remembered.
    pub access_refused: Duration,
    /// For a caller's TLS handshake, headers and body, each. It also ends an idle HTTP/1.1
    /// connection.
    pub request_read: Duration,
    /// How long a command waits for the hub to act, such as to take up a joining cluster. It
    /// outlasts a handover between replicas.
    pub command_wait: Duration,
    /// How long an object outlives an owner that the hub has not seen deleted.
    pub missing_owner: Duration,
    /// How often each cluster's history is copied out of its status.
    pub history_copy: Duration,
    /// How long a step of the system's clock must last before the hub's clock follows it.
    pub clock_step: Duration,
}

impl Default for Timings {
    fn default() -> Self {
        Self {
            access_granted: Duration::from_secs(60),
            access_refused: Duration::from_secs(10),
            request_read: Duration::from_secs(10),
            command_wait: Duration::from_secs(20),
            missing_owner: Duration::from_hours(24),
            history_copy: Duration::from_hours(1),
            clock_step: Duration::from_mins(5),
        }
    }
}

impl Timings {
    /// Makes these the timings of this process. Call this before the hub's `main`.
    pub fn install(self) {
        assert!(CHOSEN.set(self).is_ok(), "the timings are in use already");
    }
}

pub fn timings() -> &'static Timings {
    CHOSEN.get_or_init(Timings::default)
}
