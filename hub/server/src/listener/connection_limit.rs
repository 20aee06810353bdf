//! Limits a listener's connections. At the limit, the oldest connection with no request under way
//! is closed for a new one, so that nobody can lock others out by holding connections open.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub struct ConnectionLimit {
    capacity: usize,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    /// In the order of their arrival.
    connections: BTreeMap<u64, Arc<Usage>>,
    arrivals: u64,
}

/// What is under way on one connection.
#[derive(Default)]
pub struct Usage {
    requests: AtomicUsize,
    displaced: CancellationToken,
}

/// Counts one connection towards the limit, until this is dropped.
pub struct Slot {
    connection_limit: Arc<ConnectionLimit>,
    arrival: u64,
    pub usage: Arc<Usage>,
}

/// Keeps a connection from being closed for a new one, until this is dropped.
pub struct Busy(Arc<Usage>);

impl ConnectionLimit {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            open: Mutex::default(),
        })
    }

    /// None if every connection is busy.
    pub fn admit(self: &Arc<Self>) -> Option<Slot> {
        let mut open = self.open.lock();
        if open.connections.len() >= self.capacity {
            let mut idle = open
                .connections
                .extract_if(.., |_, usage| usage.requests.load(Relaxed) == 0);
            let (_, oldest) = idle.next()?;
            oldest.displaced.cancel();
        }
        open.arrivals += 1;
        let slot = Slot {
            connection_limit: self.clone(),
            arrival: open.arrivals,
            usage: Arc::default(),
        };
        open.connections.insert(slot.arrival, slot.usage.clone());
        Some(slot)
    }
}

impl Slot {
    /// Serves the connection until it ends or is closed for a new one.
    pub async fn hold(self, connection: impl Future<Output = ()>) {
        self.usage.displaced.run_until_cancelled(connection).await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.connection_limit
            .open
            .lock()
            .connections
            .remove(&self.arrival);
    }
}

impl Usage {
    pub fn begin_request(self: &Arc<Self>) -> Busy {
        self.requests.fetch_add(1, Relaxed);
        Busy(self.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Relaxed);
    }
}
