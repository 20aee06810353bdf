//! Byte streams to a cluster, which are cut when the network loses the cluster.
//!
//! The breaker cannot decide that: it judges whether the tracker's own credentials work, and takes
//! longer. A link asks only whether any bytes come back, and needs no credentials.
//!
//! When no stream has received anything for half a second after a write or a dial, the link pings:
//! on the tracker's connection if there is one on that route, else on a connection of its own. If
//! the answer is overdue, the link also dials, and raises an alarm that makes the other links check
//! too. After 3 s of silence the link is lost, and its streams are reset.
//!
//! A server that has lost its etcd still answers pings, and holds every request. `storage` finds
//! that out, and the link then releases and refuses its callers in the same way.

mod dialer;
mod options;
mod ping_connection;
mod plan;
mod state;
mod storage;
mod stream;
mod timings;
mod watcher;

use std::sync::Arc;

pub use dialer::Dialer;
use jiff::Timestamp;
pub use options::{Backend, BackendKind, LinkError, LinkOptions, LinkOwner, NetworkFailure};
use state::{Activity, Core, LinkSettings};
use storage::StorageWatcher;
pub use stream::LinkStream;
use stream::Reservation;
use timings::GRACE;
use tokio::time::Instant;
use watcher::Watcher;

use crate::{Reason, Route, Tracker, clock};

/// Gives byte streams along one [`Route`], for callers that speak TLS to the server themselves.
///
/// While it has callers, a link checks that the server is still there: half a second after a dial or
/// a write that gets no answer, after [`keepalive_interval`](crate::Settings::keepalive_interval) of
/// silence, and when another link of the tracker goes silent. If the check hears nothing for
/// [`keepalive_timeout`](crate::Settings::keepalive_timeout), the link is *lost*: its streams fail,
/// and new ones are refused until a trial is answered.
///
/// Dropping a link cuts its streams.
///
/// ```no_run
/// # use cluster_tracker::{Link, LinkOptions, Route, Tracker};
/// # async fn example(tracker: Tracker) -> Result<(), Box<dyn std::error::Error>> {
/// let route = Route::to("127.0.0.1:6443".parse()?)?;
/// let link = Link::new(&tracker, route, LinkOptions::default());
/// let stream = link.connect().await?;
/// # Ok(()) }
/// ```
#[derive(derive_more::Debug)]
#[debug("Link({:?})", _0.route)]
pub struct Link(Arc<Core>);

impl Link {
    /// A link that shares the tracker's limit on dials. It dials nothing until it has a caller.
    /// Call it within a tokio runtime. Its checks run there, wherever its streams are used.
    pub fn new(tracker: &Tracker, route: Route, options: LinkOptions) -> Self {
        tracker.start_timers();
        Self(Core::new(tracker.clone(), route, options))
    }

    /// Replaces the options. Open streams stay open.
    pub fn set_options(&self, options: LinkOptions) {
        let config = LinkSettings::new(options, &self.0.route);
        let mut activity = self.0.activity.lock();
        activity.config = config;
        if !activity.config.is_checked {
            activity.loss = None;
            activity.hold = None;
        }
        if activity.streams > 0 {
            self.watch(&mut activity);
        }
        self.0.wake.notify_one();
    }

    /// Whether new streams are refused.
    pub fn is_lost(&self) -> bool {
        self.0.activity.lock().refusal().is_some()
    }

    /// Marks the link as lost on other evidence, such as the breaker's verdict. Call this before
    /// [`Self::connect`], to spare the first caller the wait for a check. The call is ignored if
    /// the link has streams, or has received bytes after `since`.
    pub fn assume_lost(&self, since: Timestamp, outage: NetworkFailure) {
        let mut activity = self.0.activity.lock();
        let heard = self.0.last_activity.last();
        let has_answered_since = heard > activity.created && clock::now() - heard.elapsed() > since;
        let knows_better = activity.streams > 0 || activity.loss.is_some() || has_answered_since;
        if activity.config.is_checked && !knows_better {
            activity.last_demand = Instant::now();
            self.0.lose(&mut activity, outage);
            self.watch(&mut activity);
        }
    }

    /// Ends a loss on other evidence: someone else had an answer from the server at this time.
    pub fn assume_back(&self, answered: Timestamp) {
        self.0.end_loss_before(answered);
    }

    /// Opens a stream, or says at once that the link is lost. For a minute after each call, a lost
    /// link is tried every two seconds, as far as [`dial_qps`](crate::TrackerOptions::dial_qps)
    /// allows.
    pub async fn connect(&self) -> Result<LinkStream, LinkError> {
        let core = &self.0;
        core.follow_the_tracker();
        let reservation = self.reserve()?;
        let config = core.config();
        // Longer than a check, so that a link which is lost gives that as the cause.
        let until_verdict = config.timings.time_limit + GRACE * 2;
        let dial = core.start_dial(&config, config.settings.connect_timeout.max(until_verdict));
        core.note_asked();
        match reservation
            .cut
            .run_until_cancelled(core.connect(&dial))
            .await
        {
            Some(Ok(wire)) => Ok(LinkStream::new(wire, reservation)),
            Some(Err(failure)) => Err(LinkError::Failed(NetworkFailure::of(failure))),
            None => {
                let outage = core.activity.lock().refusal().cloned();
                let passed = || {
                    NetworkFailure::new(Reason::ConnectionLost, "the link was lost for a moment")
                };
                Err(LinkError::Released(outage.unwrap_or_else(passed)))
            }
        }
    }

    fn reserve(&self) -> Result<Reservation, LinkError> {
        let mut activity = self.0.activity.lock();
        activity.last_demand = Instant::now();
        self.watch(&mut activity);
        self.0.wake.notify_one();
        match activity.refusal() {
            Some(outage) => Err(LinkError::Refused(outage.clone())),
            None => Ok(Reservation::new(&self.0, &mut activity)),
        }
    }

    /// Starts the watcher, unless it is running. The watcher ends by itself long after the last
    /// caller.
    fn watch(&self, activity: &mut Activity) {
        if activity.config.is_checked && !activity.is_watched {
            activity.is_watched = true;
            let core = &self.0;
            let _entered = core.runtime.enter();
            let watcher = Watcher::new(core.clone());
            let storage_watcher = StorageWatcher::new(core.clone());
            let watching = async move {
                tokio::select! {
                    () = watcher.run() => {}
                    () = storage_watcher.run() => {}
                }
            };
            core.shared
                .spawn("link watcher", None, core.closed.clone(), watching);
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.0.closed.cancel();
    }
}
