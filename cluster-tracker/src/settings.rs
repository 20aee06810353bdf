//! One cluster's timeouts, health timings and limits.

use std::time::Duration;

use crate::setters::setters;

/// One cluster's timeouts, health timings and limits. A change applies at once.
///
/// Zero counts are raised to 1, and durations are kept between a millisecond and a year.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// DNS, TCP, proxy and TLS together.
    pub connect_timeout: Duration,
    /// How long a request may go without progress: no byte of it or of its answer moves, and it
    /// does not wait behind others on the link. An open watch has no limit.
    pub request_timeout: Duration,
    /// The same for a write, if it is longer. The default outlasts the 30 s that an admission
    /// webhook may take, and the 34 s after which the API server gives up and says why.
    pub write_timeout: Duration,
    /// Time between probes of a working cluster.
    pub probe_interval: Duration,
    /// How long a probe waits for its answer.
    pub probe_timeout: Duration,
    /// Silence after which the connection is pinged.
    pub keepalive_interval: Duration,
    /// How long a ping waits for its answer, or for any other bytes.
    pub keepalive_timeout: Duration,
    /// Failed probes or missed pings in a row that open the breaker.
    pub failure_threshold: u32,
    /// The first delay before a reconnect.
    pub backoff_initial: Duration,
    /// The longest delay before a reconnect, jitter included.
    pub backoff_max: Duration,
    /// Requests a second. Probes and open watches are exempt.
    pub qps: f64,
    /// Requests allowed at once above `qps`.
    pub burst: u32,
    /// Requests in flight.
    pub concurrency: u32,
    /// Requests that may wait for their turn; more fail with
    /// [`Error::Overloaded`](crate::Error::Overloaded).
    pub max_waiting: u32,
    /// Each watch asks for a random lifetime between this and twice this.
    pub min_watch_timeout: Duration,
    /// Read the UID of `kube-system` on each connect, to tell a replaced cluster from the old one.
    /// Where that is forbidden the tracker does without.
    pub check_identity: bool,
    /// The largest object, in bytes of JSON.
    pub max_object_bytes: usize,
    /// The most that the cluster's caches may hold, counted in bytes of JSON before projection.
    /// Also the largest list that a client may read.
    pub max_cache_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            connect_timeout: Duration::from_secs(5),
            request_timeout: Duration::from_secs(10),
            write_timeout: Duration::from_secs(35),
            probe_interval: Duration::from_secs(10),
            probe_timeout: Duration::from_secs(5),
            keepalive_interval: Duration::from_secs(4),
            keepalive_timeout: Duration::from_secs(3),
            failure_threshold: 2,
            backoff_initial: Duration::from_secs(1),
            backoff_max: Duration::from_secs(15),
            qps: 20.0,
            burst: 30,
            concurrency: 8,
            max_waiting: 256,
            min_watch_timeout: Duration::from_secs(300),
            check_identity: true,
            max_object_bytes: 8 << 20,
            max_cache_bytes: 256 << 20,
        }
    }
}

impl Settings {
    setters! {
        with_connect_timeout: connect_timeout as Duration,
        with_request_timeout: request_timeout as Duration,
        with_write_timeout: write_timeout as Duration,
        with_probe_interval: probe_interval as Duration,
        with_probe_timeout: probe_timeout as Duration,
        with_keepalive_interval: keepalive_interval as Duration,
        with_keepalive_timeout: keepalive_timeout as Duration,
        with_failure_threshold: failure_threshold as u32,
        with_backoff_initial: backoff_initial as Duration,
        with_backoff_max: backoff_max as Duration,
        with_qps: qps as f64,
        with_burst: burst as u32,
        with_concurrency: concurrency as u32,
        with_max_waiting: max_waiting as u32,
        with_min_watch_timeout: min_watch_timeout as Duration,
        with_check_identity: check_identity as bool,
        with_max_object_bytes: max_object_bytes as usize,
        with_max_cache_bytes: max_cache_bytes as usize,
    }

    pub(crate) fn bounded(mut self) -> Self {
        for duration in [
            &mut self.connect_timeout,
            &mut self.request_timeout,
            &mut self.write_timeout,
            &mut self.probe_interval,
            &mut self.probe_timeout,
            &mut self.keepalive_interval,
            &mut self.keepalive_timeout,
            &mut self.backoff_initial,
            &mut self.backoff_max,
            &mut self.min_watch_timeout,
        ] {
            *duration = bounded(*duration);
        }
        self.backoff_initial = self.backoff_initial.min(self.backoff_max);
        self.failure_threshold = self.failure_threshold.max(1);
        self.concurrency = self.concurrency.max(1);
        self
    }
}

/// Keeps timers from spinning and sums of instants from overflowing.
pub(crate) fn bounded(duration: Duration) -> Duration {
    duration.clamp(
        Duration::from_millis(1),
        Duration::from_secs(365 * 24 * 3600),
    )
}
