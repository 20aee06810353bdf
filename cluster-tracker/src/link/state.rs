//! What a link's handle, its streams and its watcher share.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    options::{LinkOptions, NetworkFailure},
    timings::{Timings, slowest},
};
use crate::{
    Cluster, ClusterId, Route, Settings, Tracker,
    shared::Shared,
    transport::{Connection, LastActivity, Resolver, TcpDial, Wire},
    verdict::Failure,
};

/// Each name costs a check one more dial.
const MAX_SERVER_NAMES: usize = 8;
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
    pub closed: CancellationToken,
    pub activity: Mutex<Activity>,
    resolver: Resolver,
}

/// The [`LinkOptions`], as the link uses them.
pub(super) struct LinkSettings {
    pub settings: Settings,
    pub timings: Timings,
    pub server_names: Vec<String>,
    pub clusters: Vec<ClusterId>,
    pub is_checked: bool,
}

pub(super) struct Activity {
    pub config: Arc<LinkSettings>,
    /// Open or being dialled.
    pub streams: usize,
    /// When a caller last asked for a stream, or closed one.
    pub last_demand: Instant,
    /// The first dial or write since the last activity. An earlier value is outdated.
    pub asked: Option<Instant>,
    pub loss: Option<LostSince>,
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

impl LinkSettings {
    pub fn new(options: LinkOptions, route: &Route) -> Arc<Self> {
        let settings = slowest(&options.settings);
        let mut server_names = Vec::from_iter(options.server_names);
        if server_names.is_empty() {
            server_names.push(route.address.host.clone());
        }
        Arc::new(Self {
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
            loss: None,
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
            closed,
            activity: Mutex::new(activity),
            resolver: Resolver::default(),
        })
    }

    pub fn config(&self) -> Arc<LinkSettings> {
        self.activity.lock().config.clone()
    }

    /// Notes that a caller has dialled or written, and so expects an answer.
    pub fn note_asked(&self) {
        let mut activity = self.activity.lock();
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
        let Some(lost_at) = self.activity.lock().loss.as_ref().map(|loss| loss.at) else {
            return;
        };
        let lost_since = Timestamp::now() - lost_at.elapsed();
        let config = self.config();
        let ids = config.clusters.iter().take(MAX_CLUSTERS_FOLLOWED);
        let is_back = ids.filter_map(|id| self.tracker.get(id)).any(|cluster| {
            self.connection_of(&cluster).is_some()
                && cluster.health().last_success > Some(lost_since)
        });
        if is_back {
            self.last_activity.record();
            self.activity.lock().loss = None;
        }
    }

    /// Cuts every stream, and refuses new ones.
    pub fn lose(&self, activity: &mut Activity, outage: NetworkFailure) {
        activity.loss = Some(LostSince {
            outage,
            at: Instant::now(),
        });
        activity.asked = None;
        activity.cut.cancel();
        activity.cut = self.closed.child_token();
        self.wake.notify_one();
    }

    pub fn start_dial<'a>(&'a self, config: &'a LinkSettings, limit: Duration) -> TcpDial<'a> {
        TcpDial {
            settings: &config.settings,
            resolver: &self.resolver,
            via: self.shared.options.via.as_deref(),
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
