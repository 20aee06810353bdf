//! What a link's handle, its streams and its watcher share.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    options::{Backend, LinkOptions, LinkOwner, NetworkFailure},
    timings::{GRACE, Timings, slowest},
};
use crate::{
    Cluster, ClusterId, Route, Settings, State, Tracker, clock,
    shared::Shared,
    transport::{Connection, LastActivity, Resolver, TcpDial, Wire},
    verdict::Failure,
};

/// Each name costs a check one more dial.
const MAX_SERVER_NAMES: usize = 8;
/// Each backend costs a check one more read.
const MAX_BACKENDS: usize = 8;
/// The clusters are looked up for each refusal, which must stay cheap.
const MAX_CLUSTERS_FOLLOWED: usize = 8;

pub(super) struct Core {
    pub route: Route,
    pub tracker: Tracker,
    pub shared: Arc<Shared>,
    /// Where the watcher runs.
    pub runtime: Handle,
    /// Bytes received on any stream or check count as activity for the whole link.
    pub last_activity: LastActivity,
    /// Tells the watcher that [`Activity`] has changed.
    pub wake: Notify,
    /// Tells the storage watcher of a caller's write.
    pub wake_storage: Notify,
    pub closed: CancellationToken,
    pub activity: Mutex<Activity>,
    pub resolver: Arc<Resolver>,
}

/// The [`LinkOptions`], as the link uses them.
pub(super) struct LinkSettings {
    pub settings: Settings,
    pub timings: Timings,
    pub server_names: Vec<String>,
    pub clusters: Vec<ClusterId>,
    pub is_checked: bool,
    pub backends: Vec<Backend>,
    pub owner: Option<Arc<dyn LinkOwner>>,
}

pub(super) struct Activity {
    pub config: Arc<LinkSettings>,
    /// Open or being dialled.
    pub streams: usize,
    /// When a caller last asked for a stream, or closed one.
    pub last_demand: Instant,
    /// The first dial or write since the last activity. An earlier value is outdated.
    pub asked: Option<Instant>,
    /// The first dial or write since the last read from storage began.
    pub asked_since_read: Option<Instant>,
    /// Set while nothing comes back.
    pub loss: Option<LostSince>,
    /// Set while every backend holds requests.
    pub hold: Option<LostSince>,
    /// Cancelled and replaced when the link is lost.
    pub cut: CancellationToken,
    pub is_watched: bool,
    /// The first value of the last activity, which does not mean that anything was received.
    pub created: Instant,
}

#[derive(Clone)]
pub(super) struct LostSince {
    pub outage: NetworkFailure,
    pub at: Instant,
}

impl LostSince {
    pub fn now(outage: NetworkFailure) -> Self {
        Self {
            outage,
            at: Instant::now(),
        }
    }
}

impl Activity {
    /// Why new streams are refused.
    pub fn refusal(&self) -> Option<&NetworkFailure> {
        let lost = self.loss.as_ref().or(self.hold.as_ref());
        lost.map(|lost| &lost.outage)
    }

    /// When the link last had a caller.
    pub fn last_caller(&self, now: Instant) -> Instant {
        if self.streams > 0 {
            now
        } else {
            self.last_demand
        }
    }
}

impl LinkSettings {
    pub fn new(options: LinkOptions, route: &Route) -> Arc<Self> {
        let settings = slowest(&options.settings);
        let mut server_names = Vec::from_iter(options.server_names);
        if server_names.is_empty() {
            server_names.push(route.address.host.clone());
        }
        let mut backends = options.backends;
        if backends.len() > MAX_BACKENDS {
            backends.clear();
        }
        Arc::new(Self {
            backends,
            owner: options.owner,
            timings: Timings::of(&settings),
            settings,
            is_checked: options.checked && server_names.len() <= MAX_SERVER_NAMES,
            server_names,
            clusters: options.clusters,
        })
    }
}

impl Core {
    pub fn new(tracker: Tracker, route: Route, options: LinkOptions) -> Arc<Self> {
        let closed = CancellationToken::new();
        let last_activity = LastActivity::new();
        let activity = Activity {
            config: LinkSettings::new(options, &route),
            streams: 0,
            last_demand: Instant::now(),
            asked: None,
            asked_since_read: None,
            loss: None,
            hold: None,
            cut: closed.child_token(),
            is_watched: false,
            created: last_activity.last(),
        };
        Arc::new(Self {
            route,
            shared: tracker.shared().clone(),
            runtime: Handle::current(),
            tracker,
            last_activity,
            wake: Notify::new(),
            wake_storage: Notify::new(),
            closed,
            activity: Mutex::new(activity),
            resolver: Arc::default(),
        })
    }

    pub fn config(&self) -> Arc<LinkSettings> {
        self.activity.lock().config.clone()
    }

    /// Notes that a caller has dialled or written, and so expects an answer.
    pub fn note_asked(&self) {
        let mut activity = self.activity.lock();
        if activity.asked_since_read.is_none() {
            activity.asked_since_read = Some(Instant::now());
            self.wake_storage.notify_one();
        }
        let heard = self.last_activity.last();
        if activity.asked.is_none_or(|asked| asked < heard) {
            activity.asked = Some(Instant::now());
            drop(activity);
            self.wake.notify_one();
        }
    }

    /// The tracker's connection to a cluster, if it is open and takes this route.
    pub fn connection_of(&self, cluster: &Cluster) -> Option<Arc<Connection>> {
        let gate = cluster.transport().gate.borrow();
        let connection = &gate.session()?.connection;
        (connection.endpoint().route == self.route).then(|| connection.clone())
    }

    /// Ends a loss without waiting for a trial, if one of the tracker's probes has passed since.
    pub fn follow_the_tracker(&self) {
        if self.activity.lock().loss.is_none() {
            return;
        }
        let config = self.config();
        let ids = config.clusters.iter().take(MAX_CLUSTERS_FOLLOWED);
        let last_success = ids
            .filter_map(|id| self.tracker.get(id))
            .filter(|cluster| self.connection_of(cluster).is_some())
            .filter_map(|cluster| cluster.health().last_success)
            .max();
        if let Some(answered) = last_success {
            self.end_loss_before(answered);
        }
    }

    /// Ends a loss that began before the server is known to have answered.
    pub fn end_loss_before(&self, answered: Timestamp) {
        let mut activity = self.activity.lock();
        let is_outdated = |loss: &mut LostSince| clock::now() - loss.at.elapsed() < answered;
        if activity.loss.take_if(is_outdated).is_some() {
            self.last_activity.record();
        }
    }

    /// Cuts every stream, and refuses new ones.
    pub fn lose(&self, activity: &mut Activity, outage: NetworkFailure) {
        activity.loss = Some(LostSince::now(outage));
        self.cut_streams(activity);
    }

    pub fn cut_streams(&self, activity: &mut Activity) {
        activity.asked = None;
        activity.cut.cancel();
        activity.cut = self.closed.child_token();
        self.wake.notify_one();
    }

    /// Tells the tracker and the owner that a loss or a hold has ended, unless the other lasts.
    pub fn announce_return(&self, lost_at: Instant) {
        if self.activity.lock().refusal().is_some() {
            return;
        }
        tracing::info!(address = %self.route.address, "link is back");
        let config = self.config();
        for id in &config.clusters {
            if let Some(cluster) = self.tracker.get(id)
                && cluster.health().state == State::Unreachable
            {
                cluster.probe_now();
            }
            if let Some(owner) = &config.owner {
                owner.note_return(id, clock::now() - lost_at.elapsed());
            }
        }
    }

    /// Outages come in groups, so the other links check too. Each alarm wakes them all, so those
    /// that follow closely on another are left out.
    pub fn raise(&self, alarm: &watch::Sender<Option<Instant>>) {
        // Otherwise dead links without callers would keep each other busy.
        if self.activity.lock().streams == 0 {
            return;
        }
        let now = Instant::now();
        alarm.send_if_modified(|last| {
            let is_new = last.is_none_or(|last| now >= last + GRACE);
            if is_new {
                *last = Some(now);
            }
            is_new
        });
    }

    pub fn start_dial<'a>(&'a self, config: &'a LinkSettings, limit: Duration) -> TcpDial<'a> {
        TcpDial {
            settings: &config.settings,
            resolver: &self.resolver,
            via: self.shared.options.via.as_deref(),
            highest_descriptor: self.shared.options.highest_descriptor,
            started: Instant::now(),
            limit,
        }
    }

    pub async fn connect(&self, dial: &TcpDial<'_>) -> Result<Wire, Failure> {
        // What a proxy itself sends proves nothing of the server, so it is not noted.
        dial.open(&self.route, &self.last_activity, &LastActivity::new())
            .await
    }
}
