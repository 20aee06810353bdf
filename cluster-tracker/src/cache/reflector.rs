//! The list and watch loop.
//!
//! After a reconnect the watch resumes once two checks pass. The UID of `kube-system` reveals a
//! replaced cluster, and a `limit=1` list reveals a server whose version is behind the store's, as
//! after an etcd restore. Either causes a list that emits the deletes which the gap hid.
//!
//! kube-runtime's reflector is not used, because it decodes and keeps whole objects of one type.
//! This one hands each object's JSON to every projection and keeps none of it.

use std::{pin::pin, sync::Arc, time::Duration};

use http::{HeaderValue, header};
use http_body_util::BodyExt;
use kube::core::Selector;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    CacheState,
    failure::{calls_for_a_list, is_cut_off, lasting_state, pause_after},
    informer::Informer,
    lister::{List, Lister},
    object_version::ObjectVersion,
    shared_store::Update,
    split::{Lines, event},
    watch_problem::{FloodMeter, SLOW_AFTER_TIMEOUTS, WatchProblem},
};
use crate::{
    Error, Growth, Settings,
    id::Serial,
    transport::{Body, Session, SocketId, Transport},
};

/// A watch that ends sooner than this did not work. A server is asked for at least a second.
const SHORTEST_GOOD_WATCH: Duration = Duration::from_millis(900);
/// How many bytes of a watch are handled before the task yields to other clusters.
const BYTES_IN_A_TURN: usize = 16 << 10;
const ROOM_POLL: Duration = Duration::from_secs(5);

pub(super) struct Reflector {
    informer: Arc<Informer>,
    transport: Arc<Transport>,
    /// The last version seen; empty before the first list.
    version: String,
    next_list: Option<List>,
    lister: Lister,
    verified: Verified,
    failures: u32,
    flood: FloodMeter,
    /// Since the task last yielded.
    bytes_handled: usize,
}

struct OpenWatch {
    body: Body,
    /// The time after which the server was asked to end the watch.
    lifetime: Duration,
}

/// The session and socket on which the last version seen is known to be valid.
#[derive(Default)]
struct Verified {
    connection: Option<Serial>,
    incarnation: u64,
    /// The socket of the last watch; none if a list or a check has come since.
    socket: Option<SocketId>,
}

impl Reflector {
    pub fn new(informer: Arc<Informer>) -> Self {
        Self {
            transport: informer.monitor.transport.clone(),
            informer,
            version: String::new(),
            next_list: Some(List::First),
            lister: Lister::default(),
            verified: Verified::default(),
            failures: 0,
            flood: FloodMeter::new(Instant::now()),
            bytes_handled: 0,
        }
    }

    pub async fn run(mut self) {
        loop {
            if self.transport.gate.borrow().session().is_none() {
                self.informer.mark_stale();
            }
            let session = self.transport.session().await;
            let settings = self.transport.settings();
            let result = self.follow(&session, &settings).await;
            let used = session.serial;
            // Holding on to the session during the pause would keep a replaced connection open.
            drop(session);

            let Err(error) = result else { continue };
            if !self.is_current(used) {
                // The connection has failed, which is for the breaker to handle.
                self.informer.mark_stale();
                continue;
            }
            let pause = self.on_error(&error, &settings);
            tokio::select! {
                () = sleep(pause) => {}
                () = self.transport.until(|gate| !gate.passes_on(used)) => {}
                () = self.informer.wake.notified() => {}
            }
        }
    }

    /// Shows the error in the cache's state, and says how long to wait.
    fn on_error(&mut self, error: &Error, settings: &Settings) -> Duration {
        let cluster = &self.transport.cluster;
        tracing::debug!(%cluster, resource = %self.informer.source, %error, "watch failed");
        self.failures = self.failures.saturating_add(1);
        if calls_for_a_list(error) {
            self.want(List::Again);
        }
        let lasting = lasting_state(error, self.failures);
        let pause = pause_after(self.failures, lasting.as_ref(), settings);
        match lasting {
            Some(state) => self.informer.set_state(state),
            None => self.informer.mark_stale(),
        }
        pause
    }

    fn want(&mut self, list: List) {
        let list = if self.version.is_empty() {
            List::First
        } else {
            list
        };
        self.next_list = self.next_list.max(Some(list));
    }

    /// Lists if that is needed, then watches until the watch ends.
    async fn follow(&mut self, session: &Session, settings: &Settings) -> Result<(), Error> {
        let informer = self.informer.clone();
        let time_limit = settings.request_timeout * SLOW_AFTER_TIMEOUTS;
        // Boxed so that an idle watch does not carry the state of these requests.
        let mut opening = Box::pin(self.list_and_open(session, settings));
        let opened = match timeout(time_limit, &mut opening).await {
            Ok(opened) => opened,
            // The list continues, since a large one on a slow link does arrive in the end.
            Err(_) => {
                informer.begin_problem(WatchProblem::Slow);
                (&mut opening).await
            }
        };
        drop(opening);
        match opened? {
            Some(watch) => self.read(watch, session.serial, settings).await,
            None => Ok(()),
        }
    }

    async fn list_and_open(
        &mut self,
        session: &Session,
        settings: &Settings,
    ) -> Result<Option<OpenWatch>, Error> {
        if self.informer.lacks_list() {
            self.want(List::Again);
        }
        if self.verified.incarnation != session.incarnation {
            self.want(List::Rewound);
        }
        let reconnected = self.verified.connection != Some(session.connection.serial);
        if reconnected && self.next_list != Some(List::Rewound) && self.server_is_behind().await? {
            self.want(List::Rewound);
        }
        let is_fresh = reconnected || self.next_list.is_some();
        self.verified = Verified {
            connection: Some(session.connection.serial),
            incarnation: session.incarnation,
            socket: self.verified.socket.filter(|_| !is_fresh),
        };

        if let Some(list) = self.next_list {
            self.list(list, session).await?;
        }
        self.open(session.serial, settings).await
    }

    async fn list(&mut self, list: List, session: &Session) -> Result<(), Error> {
        if list == List::Rewound {
            self.informer.mark_stale();
        }
        let compression = session.connection.endpoint().compression;
        let listed = self
            .lister
            .list(&self.informer, list, &self.version, compression)
            .await;
        match listed {
            Ok(version) => {
                self.version = version;
                self.next_list = None;
                Ok(())
            }
            Err(error) => {
                if matches!(error.code(), Some(410 | 504)) {
                    self.want(List::Rewound);
                }
                if is_cut_off(&error) && self.is_current(session.serial) {
                    self.lister.use_smaller_pages();
                }
                Err(error)
            }
        }
    }

    /// A watch from a version that the server has not reached, as after an etcd restore, is
    /// accepted and stays silent. So each new connection asks storage for its version, with a list
    /// of one name.
    async fn server_is_behind(&self) -> Result<bool, Error> {
        let Ok(ours) = self.version.parse::<u64>() else {
            return Ok(false);
        };
        // With a selector, storage would be read until one object matches.
        let source = super::Source::clone(&self.informer.source).labelled(Selector::default());
        let source = source.metadata_only();
        let body = self
            .transport
            .fetch(source.request(&[("limit", "1")])?)
            .await?;
        let (theirs, _) = ObjectVersion::read(&body)?;
        Ok((1..ours).contains(&theirs.version))
    }

    /// None if our version must be checked or replaced first.
    async fn open(
        &mut self,
        session: Serial,
        settings: &Settings,
    ) -> Result<Option<OpenWatch>, Error> {
        let least = settings.min_watch_timeout.as_secs().max(1);
        let seconds = fastrand::u64(least..least * 2);
        let mut request = self.informer.source.request(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &self.version),
            ("timeoutSeconds", &seconds.to_string()),
        ])?;
        request.headers_mut().insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );
        let response = self.transport.send(request).await?;
        let socket = response.extensions().get::<SocketId>().copied();
        let body = response.into_body();
        if !self.is_current(session) {
            // The request used a newer connection, on which the version has not been checked.
            return Ok(None);
        }
        // Checked with the watch open, since the next request may get yet another socket.
        let has_moved = self
            .verified
            .socket
            .is_some_and(|last| Some(last) != socket);
        if has_moved && self.server_is_behind().await? {
            self.want(List::Rewound);
            return Ok(None);
        }
        self.verified.socket = socket;
        let lifetime = Duration::from_secs(seconds);
        Ok(Some(OpenWatch { body, lifetime }))
    }

    async fn read(
        &mut self,
        mut watch: OpenWatch,
        session: Serial,
        settings: &Settings,
    ) -> Result<(), Error> {
        match self.flood.flood_ends() {
            Some(_) => self.informer.begin_problem(WatchProblem::Flood),
            None => self.informer.end_problem(),
        }
        self.informer.set_state(CacheState::Synced);

        let opened = Instant::now();
        let mut lines = Lines::new(settings.max_object_bytes);
        // Only for a server that fails to end the watch when it said it would.
        let mut overdue = pin!(sleep(watch.lifetime + settings.request_timeout));
        let mut reader_joined = pin!(until_a_list_is_needed(self.informer.clone()));
        let ended = loop {
            let flood_ends = self.flood.flood_ends();
            let frame = tokio::select! {
                biased;
                () = until(flood_ends) => {
                    self.flood.end_flood();
                    self.informer.end_problem();
                    continue;
                }
                frame = watch.body.frame() => frame,
                () = &mut reader_joined => return Ok(()),
                () = &mut overdue => None,
            };
            let chunk = match frame {
                Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
                Some(Err(error)) => break Err(error),
                None => break Ok(()),
            };
            if let Err(error) = self.on_chunk(&chunk, &mut lines, settings).await {
                break Err(error);
            }
        };
        if opened.elapsed() >= SHORTEST_GOOD_WATCH {
            self.failures = 0;
        } else if ended.is_ok() && self.is_current(session) {
            // Some servers say in this way that they do not know our version.
            self.want(List::Again);
            return Err(Error::Connection {
                cause: "the server ends each watch at once".into(),
            });
        }
        ended
    }

    fn is_current(&self, session: Serial) -> bool {
        self.transport.gate.borrow().passes_on(session)
    }

    /// Reading from a connection's buffer never waits, so the task yields here, or a flood would
    /// block the thread.
    async fn on_chunk(
        &mut self,
        chunk: &[u8],
        lines: &mut Lines,
        settings: &Settings,
    ) -> Result<(), Error> {
        for piece in chunk.chunks(BYTES_IN_A_TURN) {
            let mut events = 0;
            lines.push(piece, |line| {
                events += 1;
                self.on_event(line, settings)
            })?;
            if self.flood.record(events, piece.len(), Instant::now()) {
                self.informer.begin_problem(WatchProblem::Flood);
            }
            self.bytes_handled += piece.len();
            if self.bytes_handled >= BYTES_IN_A_TURN {
                self.bytes_handled = 0;
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    fn on_event(&mut self, line: &[u8], settings: &Settings) -> Result<(), Error> {
        let (kind, json) = event(line)?;
        if kind == "ERROR" {
            let status: kube::core::Status = serde_json::from_slice(json)?;
            return Err(Error::api(status.code, json));
        }
        let (object, version) = ObjectVersion::read(json)?;
        match kind {
            "ADDED" | "MODIFIED" => {
                object.require_name()?;
                let charge = &self.informer.charge;
                if kind == "ADDED" {
                    charge.has_room_for(object.weight, Growth::Addition)?;
                }
                let before = charge.bytes();
                self.informer.apply(&Update::Watched(&object, json));
                // How much a modified object adds is known only now.
                if charge.bytes() > before {
                    charge.has_room_for(0, Growth::Addition)?;
                }
                self.informer.check_limit(None, settings.max_cache_bytes)?;
            }
            "DELETED" => {
                object.require_name()?;
                self.informer.apply(&Update::WatchedDelete(&object));
            }
            _ => {}
        }
        if !version.is_empty() {
            version.as_ref().clone_into(&mut self.version);
        }
        Ok(())
    }
}

impl Drop for Reflector {
    /// Whether the reflector was stopped or has panicked, nothing keeps the cache current any more.
    fn drop(&mut self) {
        self.informer.mark_stale();
    }
}

async fn until_a_list_is_needed(informer: Arc<Informer>) {
    loop {
        let woken = informer.wake.notified();
        if informer.lacks_list() {
            return;
        }
        // Nothing announces that a namespace has room again.
        let next_look = informer.tenant_budget().map(|_| Instant::now() + ROOM_POLL);
        tokio::select! {
            () = woken => {}
            () = until(next_look) => {}
        }
    }
}

/// Waits for ever if there is no time. Boxed, since few watches ever need this timer.
async fn until(time: Option<Instant>) {
    match time {
        Some(time) => Box::pin(sleep_until(time)).await,
        None => std::future::pending().await,
    }
}
