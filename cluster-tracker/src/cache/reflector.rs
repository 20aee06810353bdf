//! The list and watch loop.
//!
//! kube-runtime's reflector is not used, because it decodes and keeps whole objects of one type.
//! This one hands each object's JSON to every projection and keeps none of it.

use std::{io::Write, pin::pin, sync::Arc, time::Duration};

use flate2::write::GzDecoder;
use http::{HeaderValue, Response, header};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};

use super::{
    CacheState,
    informer::Informer,
    object_version::ObjectVersion,
    shared_store::Update,
    split::{Items, Lines, event},
};
use crate::{
    Error, Settings,
    id::Serial,
    pacing::backoff,
    transport::{Body, Session, Transport},
};

/// A watch that ends sooner than this did not work. A server is asked for at least a second.
const SHORTEST_GOOD_WATCH: Duration = Duration::from_millis(900);
/// Errors that may pass by themselves show in the cache's state only after this many in a row.
const TOLERATED_FAILURES: u32 = 2;

pub(super) struct Reflector {
    informer: Arc<Informer>,
    transport: Arc<Transport>,
    /// The last version seen; empty before the first list.
    version: String,
    next_list: Option<List>,
    verified: Verified,
    failures: u32,
}

/// Where the last version seen is known to be valid.
#[derive(Default)]
struct Verified {
    connection: Option<Serial>,
    incarnation: u64,
}

/// Each kind of list also serves the purposes of those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum List {
    /// From the server's cache, at any version.
    First,
    /// From the server's cache, but no older than what we have.
    Again,
    /// From storage, because our version may mean nothing there.
    Rewound,
}

impl Reflector {
    pub fn new(informer: Arc<Informer>) -> Self {
        Self {
            transport: informer.monitor.transport.clone(),
            informer,
            version: String::new(),
            next_list: Some(List::First),
            verified: Verified::default(),
            failures: 0,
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
                // The connection's fault, which the breaker deals with.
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
        if matches!(error.code(), Some(404 | 410))
            || matches!(error, Error::TooLarge(..) | Error::Malformed(_))
        {
            // Resuming would meet the same event again, or miss what the gap hides.
            self.want(List::Again);
        }
        let lasting = match (error, error.code()) {
            (_, Some(403)) => Some(CacheState::Forbidden(format!(
                "{error}; grant list and watch"
            ))),
            (_, Some(404)) => Some(CacheState::Absent),
            (Error::TooLarge(..), _) => Some(CacheState::Failed(error.to_string())),
            _ if self.failures > TOLERATED_FAILURES => Some(CacheState::Failed(error.to_string())),
            _ => None,
        };
        let pause_after = |attempt: u32| {
            backoff(
                settings.backoff_initial,
                settings.backoff_max * 4,
                attempt,
                fastrand::f64(),
            )
        };
        let pause = match lasting {
            None if self.failures == 1 => Duration::ZERO,
            // Most absent kinds stay so, and a fleet would ask for each several times in its first
            // minute.
            Some(CacheState::Absent) => pause_after(u32::MAX),
            _ => pause_after(self.failures - 1),
        };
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
        if self.informer.lacks_list() {
            self.want(List::Again);
        }
        if self.verified.incarnation != session.incarnation {
            self.want(List::Rewound);
        }
        let reconnected = self.verified.connection != Some(session.connection.serial);
        // The requests are boxed so that an idle watch does not carry their state.
        if reconnected
            && self.next_list != Some(List::Rewound)
            && Box::pin(self.server_is_behind()).await?
        {
            self.want(List::Rewound);
        }
        self.verified = Verified {
            connection: Some(session.connection.serial),
            incarnation: session.incarnation,
        };

        if let Some(list) = self.next_list {
            if list == List::Rewound {
                self.informer.mark_stale();
            }
            let compression = session.connection.endpoint().compression;
            if let Err(error) = Box::pin(self.list(list, compression, settings)).await {
                if matches!(error.code(), Some(410 | 504)) {
                    self.want(List::Rewound);
                }
                return Err(error);
            }
            self.next_list = None;
        }
        self.watch(session.serial, settings).await
    }

    /// A watch from a version that the server has not reached, as after an etcd restore, is
    /// accepted and stays silent. So each new connection asks storage for its version, with a list
    /// of one name.
    async fn server_is_behind(&self) -> Result<bool, Error> {
        let Ok(ours) = self.version.parse::<u64>() else {
            return Ok(false);
        };
        let source = self.informer.source.clone().metadata_only();
        let body = self
            .transport
            .fetch(source.request(&[("limit", "1")])?)
            .await?;
        let (theirs, _) = ObjectVersion::read(&body)?;
        Ok((1..ours).contains(&theirs.version))
    }

    async fn list(
        &mut self,
        list: List,
        compression: bool,
        settings: &Settings,
    ) -> Result<(), Error> {
        let parameters = match list {
            List::First => vec![("resourceVersion", "0")],
            List::Again => vec![
                ("resourceVersion", self.version.as_str()),
                ("resourceVersionMatch", "NotOlderThan"),
            ],
            List::Rewound => vec![],
        };
        let mut request = self.informer.source.request(&parameters)?;
        if compression {
            request
                .headers_mut()
                .insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let response = self.transport.send(request).await?;

        let mut items = Items::new(settings.max_object_bytes);
        let mut pending = self.informer.begin_list();
        let mut weight = 0;
        let mut add_item = |json: &[u8]| {
            let (object, _) = ObjectVersion::read(json)?;
            require_name(&object)?;
            weight += object.weight;
            self.informer
                .check_limit(Some(weight), settings.max_cache_bytes)?;
            for list in &mut pending {
                list.add(&object, json);
            }
            Ok(())
        };
        read_in_pieces(response, |piece| items.push(piece, &mut add_item)).await?;

        // The envelope is valid JSON only if the list arrived whole.
        serde_json::from_slice::<serde::de::IgnoredAny>(items.envelope())?;
        let (whole, version) = ObjectVersion::read(items.envelope())?;
        if version.is_empty() {
            return Err(Error::Malformed(
                "the answer is not a list: it has no resourceVersion".into(),
            ));
        }
        self.version = version.into_owned();
        self.informer
            .commit(pending, whole.version, list == List::Rewound);
        Ok(())
    }

    async fn watch(&mut self, session: Serial, settings: &Settings) -> Result<(), Error> {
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
        let mut body = Box::pin(self.transport.send(request)).await?.into_body();
        if !self.is_current(session) {
            // It went out on a newer connection, where our version has not been checked.
            return Ok(());
        }
        self.informer.set_state(CacheState::Synced);

        let opened = Instant::now();
        let mut lines = Lines::new(settings.max_object_bytes);
        // Only for a server that fails to end the watch when it said it would.
        let mut overdue = pin!(sleep(
            Duration::from_secs(seconds) + settings.request_timeout
        ));
        let mut reader_joined = pin!(until_a_list_is_needed(self.informer.clone()));
        let ended = loop {
            let frame = tokio::select! {
                biased;
                frame = body.frame() => frame,
                () = &mut reader_joined => return Ok(()),
                () = &mut overdue => None,
            };
            let chunk = match frame {
                Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
                Some(Err(error)) => break Err(error),
                None => break Ok(()),
            };
            if let Err(error) = lines.push(&chunk, |line| self.on_event(line, settings)) {
                break Err(error);
            }
        };
        if opened.elapsed() >= SHORTEST_GOOD_WATCH {
            self.failures = 0;
        } else if ended.is_ok() && self.is_current(session) {
            return Err(Error::Connection(
                "the server ends each watch at once".into(),
            ));
        }
        ended
    }

    fn is_current(&self, session: Serial) -> bool {
        self.transport.gate.borrow().passes_on(session)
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
                require_name(&object)?;
                self.informer.apply(&Update::Watched(&object, json));
                self.informer.check_limit(None, settings.max_cache_bytes)?;
            }
            "DELETED" => {
                require_name(&object)?;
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

/// Hands over a body in small pieces, so that neither a large list nor a zip bomb keeps the thread
/// from other clusters.
async fn read_in_pieces(
    response: Response<Body>,
    mut each: impl FnMut(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let gzipped = response
        .headers()
        .get(header::CONTENT_ENCODING)
        .is_some_and(|encoding| encoding == "gzip");
    let piece_size = if gzipped { 2 << 10 } else { 64 << 10 };
    let mut decoder = gzipped.then(|| GzDecoder::new(Vec::new()));
    let mut body = response.into_body();
    while let Some(frame) = body.frame().await {
        let chunk = frame?.into_data().unwrap_or_default();
        for piece in chunk.chunks(piece_size) {
            match &mut decoder {
                None => each(piece)?,
                Some(decoder) => {
                    let inflated = decoder.write_all(piece).and_then(|()| decoder.flush());
                    inflated.map_err(|_| Error::Malformed("the list is not valid gzip".into()))?;
                    each(&std::mem::take(decoder.get_mut()))?;
                }
            }
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}

async fn until_a_list_is_needed(informer: Arc<Informer>) {
    loop {
        let woken = informer.wake.notified();
        if informer.lacks_list() {
            return;
        }
        woken.await;
    }
}

fn require_name(object: &ObjectVersion) -> Result<(), Error> {
    if object.key.name().is_empty() {
        return Err(Error::Malformed("an object has no name".into()));
    }
    Ok(())
}
