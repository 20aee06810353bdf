//! What applies to all clusters of a tracker.

use std::sync::Arc;

use http::HeaderValue;

use crate::Observer;

/// What applies to all clusters of a [`Tracker`](crate::Tracker).
#[derive(Clone)]
#[non_exhaustive]
pub struct TrackerOptions {
    /// Sent with every request that sets none itself.
    pub user_agent: HeaderValue,
    /// Trial probes of unreachable clusters a second, over the whole fleet. First dials are exempt: they start as
    /// fast as they are answered.
    pub dial_qps: f64,
    /// Hears of requests and reconciles.
    pub observer: Arc<dyn Observer>,
    /// Asked with the path of each write, after all waiting and just before it is sent. For fencing by a lease.
    pub admit_write: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

impl Default for TrackerOptions {
    fn default() -> Self {
        Self {
            user_agent: HeaderValue::from_static(concat!(
                "cluster-tracker/",
                env!("CARGO_PKG_VERSION")
            )),
            dial_qps: 250.0,
            observer: Arc::new(()),
            admit_write: Arc::new(|_| true),
        }
    }
}
