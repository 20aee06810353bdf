//! What applies to all clusters of a tracker.

use std::{os::fd::RawFd, sync::Arc};

use http::{HeaderValue, Method};

use crate::MemoryBudget;
use crate::{ClusterId, Observer};

/// What applies to all clusters of a [`Tracker`](crate::Tracker).
#[derive(Clone)]
#[non_exhaustive]
pub struct TrackerOptions {
    /// Sent with every request that sets none itself.
    pub user_agent: HeaderValue,
    /// Trial probes of unreachable clusters a second, over the whole fleet. First dials are exempt:
    /// they start as fast as they are answered.
    pub dial_qps: f64,
    /// Blame no cluster for a timeout during which this process was stalled. To know of stalls, the
    /// tracker wakes ten times a second. On by default.
    pub excuse_own_stalls: bool,
    /// Hears of requests and reconciles.
    pub observer: Arc<dyn Observer>,
    /// Asked for each write, after all waiting and just before it is sent. For fencing by a lease.
    pub write_fence: Arc<dyn Fn(&WriteRequest<'_>) -> bool + Send + Sync>,
    /// For a process that is itself an HTTP proxy, so that it can recognise its own dials. Each
    /// CONNECT then has the header `Via: 1.1 NAME (proxy-url)`, or `Via: 1.1 NAME (environment)` if
    /// the proxy is that of `HTTPS_PROXY`.
    #[cfg_attr(not(feature = "hub"), doc(hidden))]
    pub via: Option<Arc<str>>,
    /// A dial that would need a higher file descriptor fails with
    /// [`Reason::HubFault`](crate::Reason::HubFault). That keeps the rest for the program's own
    /// ports and files. By default there is no such limit.
    pub highest_descriptor: RawFd,
    /// The memory that the caches of all clusters may take together; by default no limit. A cluster
    /// may hold half as much as is still free, so the largest fails first. It is also charged to the
    /// namespace of its [`ClusterId`]. Objects count as
    /// [`Projection::heap_bytes`](crate::Projection::heap_bytes) says.
    pub cache_budget: MemoryBudget,
    /// For a cluster that tenants share: each cached object is charged to its own namespace here.
    /// What a namespace has no room for is left out, or keeps its earlier state, until there is room.
    /// The cache stays `Synced` for the sake of the others, so use
    /// [`Cache::get_live`](crate::Cache::get_live) before you act on an absence.
    pub tenant_budget: Option<MemoryBudget>,
}

/// A write that is about to be sent.
#[derive(Debug)]
#[non_exhaustive]
pub struct WriteRequest<'a> {
    /// The cluster that it is for.
    pub cluster: &'a ClusterId,
    /// The HTTP method.
    pub method: &'a Method,
    /// The URL's path.
    pub path: &'a str,
}

impl Default for TrackerOptions {
    fn default() -> Self {
        Self {
            user_agent: HeaderValue::from_static(concat!(
                "cluster-tracker/",
                env!("CARGO_PKG_VERSION")
            )),
            dial_qps: 250.0,
            excuse_own_stalls: true,
            observer: Arc::new(()),
            write_fence: Arc::new(|_| true),
            via: None,
            highest_descriptor: RawFd::MAX,
            cache_budget: MemoryBudget::default(),
            tenant_budget: None,
        }
    }
}
