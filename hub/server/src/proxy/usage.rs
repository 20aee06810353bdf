//! Counts the streams, buffers and results of the proxy's callers, for each destination and in
//! total.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use cluster_tracker::LinkError;
use prometheus_client::metrics::counter::Counter;
use strum::{Display, EnumCount, EnumIter};

/// Files that the proxy leaves to the rest of the hub, besides those for each cluster.
const RESERVED_FILES: usize = 512;
/// One for the cluster's own connection, and one for a link's checks.
const FILES_FOR_A_CLUSTER: usize = 2;
const FILES_FOR_A_STREAM: usize = 2;

/// What became of one request.
#[derive(Clone, Copy, Debug, PartialEq, Display, EnumCount, EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum CallResult {
    Connected,
    /// The cluster was already known to be lost.
    Refused,
    /// The cluster was found to be lost during the dial.
    Released,
    DialFailed,
    Full,
    Starting,
    NotAllowed,
    /// The hub does not know the address, and the caller is a sidecar, which dials it by itself.
    LeftToSidecar,
    Unauthorized,
    Malformed,
    Loop,
}

impl CallResult {
    pub fn of(error: &LinkError) -> Self {
        match error {
            LinkError::Refused(_) => Self::Refused,
            LinkError::Released(_) => Self::Released,
            _ => Self::DialFailed,
        }
    }
}

/// How much of something is in use.
#[derive(Clone, Default)]
pub struct Level(Arc<AtomicUsize>);

/// A part of a [`Level`], which is given back when this is dropped.
pub struct Reservation {
    level: Level,
    amount: usize,
}

impl Level {
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn take(&self, amount: usize) -> Reservation {
        self.0.fetch_add(amount, Relaxed);
        Reservation {
            level: self.clone(),
            amount,
        }
    }

    /// None if the limit has been reached.
    pub fn take_one_within(&self, limit: usize) -> Option<Reservation> {
        let one_more = |used: usize| (used < limit).then_some(used + 1);
        self.0.try_update(Relaxed, Relaxed, one_more).ok()?;
        Some(Reservation {
            level: self.clone(),
            amount: 1,
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.level.0.fetch_sub(self.amount, Relaxed);
    }
}

/// The usage of one destination.
#[derive(Default)]
pub struct Usage {
    /// Open or being dialled.
    pub streams: Level,
    /// Read from one end of a stream, and not yet taken by the other.
    pub buffered_bytes: Level,
    /// Streams and dials that were cut, because the link was lost.
    pub released: Counter,
    /// Requests that got no stream, because the link was lost or their dial failed.
    pub refused: Counter,
}

/// The usage of the whole proxy.
#[derive(Default)]
pub struct Totals {
    pub usage: Usage,
    pub bytes_to_clusters: Counter,
    pub bytes_to_callers: Counter,
    requests: [Counter; CallResult::COUNT],
    max_streams: usize,
    max_files: usize,
}

impl Totals {
    pub fn new(max_streams: usize, max_files: usize) -> Self {
        Self {
            max_streams,
            max_files,
            ..Self::default()
        }
    }

    pub fn requests(&self, outcome: CallResult) -> &Counter {
        &self.requests[outcome as usize]
    }

    /// Callers must not take the files that the hub needs to probe its clusters.
    pub fn stream_limit(&self, clusters: usize) -> usize {
        let needed = RESERVED_FILES + clusters * FILES_FOR_A_CLUSTER;
        let spare_files = self.max_files.saturating_sub(needed);
        self.max_streams.min(spare_files / FILES_FOR_A_STREAM)
    }
}
