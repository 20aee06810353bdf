//! The list and watch loop.

use std::{
    io::Write,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use flate2::write::GzDecoder;
use http::{HeaderValue, header};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep};

use super::{
    CacheState,
    feed::Feed,
    shelf::Update,
    split::{Items, Lines, event},
    store::Stamp,
};
use crate::{
    Error, Settings,
    pacing::backoff,
    transport::{Line, Link, Route},
};

pub(super) struct Reflector {
    feed: Arc<Feed>,
    line: Arc<Line>,
    /// The last version seen; empty before the first list.
    version: String,
    next_list: Option<List>,
    /// The link on which `version` is known to be valid, and its incarnation.
    verified: (Weak<Link>, u64),
    failures: u32,
}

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
    pub fn new(feed: Arc<Feed>) -> Self {
        let line = feed.monitor.line.clone();
        Self {
            feed,
            line,
            version: String::new(),
            next_list: Some(List::First),
            verified: (Weak::new(), 0),
            failures: 0,
        }
    }

    pub async fn run(mut self) {
        let line = self.line.clone();
        loop {
            if line.gate.borrow().route().is_none() {
                self.feed.set_state(cut_off);
            }
            let route = line.route().await;
            let settings = line.settings();
            let result = self.follow(&route, &settings).await;
            let route = Arc::downgrade(&{ route });
            let replaced = |gate: &crate::transport::Gate| {
                gate.route()
                    .is_none_or(|current| !std::ptr::eq(Arc::as_ptr(current), route.as_ptr()))
                    .then_some(())
            };
            let Err(error) = result else { continue };
            if replaced(&line.gate.borrow()).is_some() {
                // The connection's fault, which the breaker deals with.
                self.feed.set_state(cut_off);
                continue;
            }
            let pause = self.on_error(&error, &settings);
            tokio::select! {
                () = sleep(pause) => {}
                () = line.until(replaced) => {}
                () = self.feed.wake.notified() => {}
            }
        }
    }

    /// Shows the error in the cache's state, and says how long to wait.
    fn on_error(&mut self, error: &Error, settings: &Settings) -> Duration {
        tracing::debug!(cluster = %self.feed.monitor.id, resource = %self.feed.source, %error, "watch failed");
        self.failures = self.failures.saturating_add(1);
        let lasting = match (error, error.code()) {
            (_, Some(403)) => Some(CacheState::Forbidden(format!(
                "{error}; grant list and watch"
            ))),
            (_, Some(404)) => Some(CacheState::Absent),
            (Error::TooLarge(..), _) => Some(CacheState::Failed(error.to_string())),
            _ if self.failures > 2 => Some(CacheState::Failed(error.to_string())),
            _ => None,
        };
        if matches!(error.code(), Some(404 | 410))
            || matches!(error, Error::TooLarge(..) | Error::Malformed(_))
        {
            // Resuming would meet the same event again, or miss what the gap hides.
            self.want(List::Again);
        }
        let at_once = self.failures == 1 && lasting.is_none();
        // Most absent kinds stay so, and a fleet would ask for each several times in its first minute.
        let attempt = if lasting == Some(CacheState::Absent) {
            u32::MAX
        } else {
            self.failures - 1
        };
        self.feed
            .set_state(|state| lasting.unwrap_or_else(|| cut_off(state)));
        let pause = backoff(
            settings.backoff_initial,
            settings.backoff_max * 4,
            attempt,
            fastrand::f64(),
        );
        if at_once { Duration::ZERO } else { pause }
    }

    fn want(&mut self, list: List) {
        self.next_list = self.next_list.max(Some(if self.version.is_empty() {
            List::First
        } else {
            list
        }));
    }

    async fn follow(&mut self, route: &Route, settings: &Settings) -> Result<(), Error> {
        if self.feed.lacks_list() {
            self.want(List::Again);
        }
        if self.verified.1 != route.incarnation {
            self.want(List::Rewound);
        }
        let reconnected = !std::ptr::eq(self.verified.0.as_ptr(), Arc::as_ptr(&route.link));
        if reconnected
            && self.next_list != Some(List::Rewound)
            && Box::pin(self.server_is_behind()).await?
        {
            self.want(List::Rewound);
        }
        self.verified = (Arc::downgrade(&route.link), route.incarnation);
        if let Some(list) = self.next_list {
            if list == List::Rewound {
                self.feed.set_state(cut_off);
            }
            let listed =
                Box::pin(self.list(list, route.link.endpoint().compression, settings)).await;
            if listed
                .as_ref()
                .is_err_and(|error| matches!(error.code(), Some(410 | 504)))
            {
                self.want(List::Rewound);
            }
            listed?;
            self.next_list = None;
        }
        self.watch(route, settings).await
    }

    /// A watch from a version that the server has not reached, as after an etcd restore, is accepted and stays
    /// silent. So each new connection asks storage for its version, with a list of one name.
    async fn server_is_behind(&self) -> Result<bool, Error> {
        let Ok(ours) = self.version.parse::<u64>() else {
            return Ok(false);
        };
        let body = self
            .line
            .fetch(
                self.feed
                    .source
                    .clone()
                    .metadata_only()
                    .request(&[("limit", "1")])?,
            )
            .await?;
        Ok((1..ours).contains(&Stamp::read(&body)?.0.version))
    }

    async fn list(
        &mut self,
        list: List,
        compression: bool,
        settings: &Settings,
    ) -> Result<(), Error> {
        let mut request = self.feed.source.request(&match list {
            List::First => vec![("resourceVersion", "0")],
            List::Again => vec![
                ("resourceVersion", self.version.as_str()),
                ("resourceVersionMatch", "NotOlderThan"),
            ],
            List::Rewound => vec![],
        })?;
        if compression {
            request
                .headers_mut()
                .insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let response = self.line.send(request).await?;
        let gzipped = response
            .headers()
            .get(header::CONTENT_ENCODING)
            .is_some_and(|encoding| encoding == "gzip");
        let mut body = response.into_body();
        let mut unzip = gzipped.then(|| GzDecoder::new(Vec::new()));
        let mut items = Items::new(settings.max_object_bytes);
        let mut staged = self.feed.stage();
        let mut weight = 0;
        let mut each = |json: &[u8]| {
            let stamp = named(Stamp::read(json)?.0)?;
            weight += stamp.weight;
            self.feed
                .check_limit(Some(weight), settings.max_cache_bytes)?;
            staged.iter_mut().for_each(|list| list.add(&stamp, json));
            Ok(())
        };
        while let Some(frame) = body.frame().await {
            let chunk = frame?.into_data().unwrap_or_default();
            // In small pieces, so that neither a large list nor a zip bomb keeps the thread from other clusters.
            for piece in chunk.chunks(if gzipped { 2 << 10 } else { 64 << 10 }) {
                match &mut unzip {
                    None => items.push(piece, &mut each)?,
                    Some(unzip) => {
                        let inflated = unzip.write_all(piece).and_then(|()| unzip.flush());
                        inflated
                            .map_err(|_| Error::Malformed("the list is not valid gzip".into()))?;
                        items.push(&std::mem::take(unzip.get_mut()), &mut each)?;
                    }
                }
                tokio::task::yield_now().await;
            }
        }
        serde_json::from_slice::<serde::de::IgnoredAny>(items.envelope())?;
        let (stamp, version) = Stamp::read(items.envelope())?;
        if version.is_empty() {
            return Err(Error::Malformed(
                "the answer is not a list: it has no resourceVersion".into(),
            ));
        }
        self.version = version.into_owned();
        self.feed
            .commit(staged, stamp.version, list == List::Rewound);
        Ok(())
    }

    async fn watch(&mut self, route: &Route, settings: &Settings) -> Result<(), Error> {
        let least = settings.min_watch_timeout.as_secs().max(1);
        let seconds = fastrand::u64(least..least * 2);
        let mut request = self.feed.source.request(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &self.version),
            ("timeoutSeconds", &seconds.to_string()),
        ])?;
        request.headers_mut().insert(
            header::ACCEPT_ENCODING,
            HeaderValue::from_static("identity"),
        );
        let mut body = Box::pin(self.line.send(request)).await?.into_body();
        if !self.is_current(route) {
            // It went out on a newer connection, where our version has not been checked.
            return Ok(());
        }
        self.feed.set_state(|_| CacheState::Synced);
        let opened = Instant::now();
        let feed = self.feed.clone();
        let mut lines = Lines::new(settings.max_object_bytes);
        // Only for a server that fails to end the watch when it said it would.
        let mut overdue = pin!(sleep(
            Duration::from_secs(seconds) + settings.request_timeout
        ));
        let mut joined = pin!(async {
            loop {
                let woken = feed.wake.notified();
                if feed.lacks_list() {
                    break;
                }
                woken.await;
            }
        });
        let ended = loop {
            tokio::select! {
                biased;
                frame = body.frame() => {
                    let Some(frame) = frame else { break Ok(()) };
                    let chunk = frame.map(|frame| frame.into_data().unwrap_or_default());
                    let each = |line: &[u8]| self.on_line(line, settings);
                    if let Err(error) = chunk.and_then(|chunk| lines.push(&chunk, each)) {
                        break Err(error);
                    }
                }
                () = &mut joined => return Ok(()),
                () = &mut overdue => break Ok(()),
            }
        };
        if opened.elapsed() >= Duration::from_millis(900) {
            self.failures = 0;
        } else if ended.is_ok() && self.is_current(route) {
            return Err(Error::Connection(
                "the server ends each watch at once".into(),
            ));
        }
        ended
    }

    fn is_current(&self, route: &Route) -> bool {
        self.line
            .gate
            .borrow()
            .route()
            .is_some_and(|current| std::ptr::eq(&**current, route))
    }

    fn on_line(&mut self, line: &[u8], settings: &Settings) -> Result<(), Error> {
        let (kind, json) = event(line)?;
        if kind == "ERROR" {
            return Err(Error::api(
                serde_json::from_slice::<kube::core::Status>(json)?.code,
                json,
            ));
        }
        let (stamp, version) = Stamp::read(json)?;
        match kind {
            "ADDED" | "MODIFIED" => {
                self.feed.apply(&Update::Watched(&named(stamp)?, json));
                self.feed.check_limit(None, settings.max_cache_bytes)?;
            }
            "DELETED" => self.feed.apply(&Update::WatchedDelete(&named(stamp)?)),
            _ => {}
        }
        if !version.is_empty() {
            version.as_ref().clone_into(&mut self.version);
        }
        Ok(())
    }
}

fn named(stamp: Stamp) -> Result<Stamp, Error> {
    if stamp.key.name().is_empty() {
        Err(Error::Malformed("an object has no name".into()))
    } else {
        Ok(stamp)
    }
}

fn cut_off(state: &CacheState) -> CacheState {
    if state.is_synced() {
        CacheState::Stale
    } else {
        state.clone()
    }
}
