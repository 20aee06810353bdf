//! Requests that are made for other people, on sockets of their own.
//!
//! Each request in flight has a socket. That costs a handshake when callers are many. But a reader
//! that stalls delays nobody else, and no caller takes a stream or a permit from the probe or a
//! reconciler. Watches and followed logs use HTTP/2, whose pings keep a balancer from closing them
//! and find those that are lost. The rest use HTTP/1.1, and an upgrade carries its caller's pings.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioTimer},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    caller_sockets::SocketOpener, connection_state::ConnectionState, request_kind::RequestKind,
};
use crate::{BoxError, Error, access::Issued};

/// Less than the time after which a NAT may forget an idle socket.
const IDLE_TIME: Duration = Duration::from_secs(25);
const IDLE_SOCKETS: usize = 16;
/// Bounds a response's headers, and what is read ahead of a reader that stalls.
const BUFFER_BYTES: usize = 32 << 10;
/// What is read ahead of a reader that stalls, over HTTP/2.
const WINDOW_BYTES: u32 = 128 << 10;
/// Below the idle timeouts that balancers usually have.
const LONGEST_QUIET: Duration = Duration::from_secs(25);
/// A review repeats the caller's groups.
const MAX_REVIEW_BYTES: usize = 1 << 20;
/// A proxy in front of the server can be changed at any time, so impersonation is proved again
/// after this.
const PROOF_LASTS: Duration = Duration::from_secs(15);
const WHO_AM_I: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
const REVIEW: &str = r#"{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}"#;
const USER: HeaderName = HeaderName::from_static("impersonate-user");
const GROUP: HeaderName = HeaderName::from_static("impersonate-group");

pub(crate) type CallerBody = UnsyncBoxBody<Bytes, BoxError>;

/// Whom the API server should take a request to be from.
#[derive(Clone, Debug)]
pub struct Impersonation {
    user: HeaderValue,
    groups: Vec<HeaderValue>,
}

impl Impersonation {
    /// None if a name is empty, or would not arrive as it is: it has a control character, or a
    /// space at either end.
    pub fn new(user: &str, groups: impl IntoIterator<Item = impl AsRef<str>>) -> Option<Self> {
        let value = |name: &str| {
            let is_exact =
                !name.is_empty() && name.trim() == name && !name.contains(char::is_control);
            HeaderValue::from_bytes(name.as_bytes())
                .ok()
                .filter(|_| is_exact)
        };
        Some(Self {
            user: value(user)?,
            groups: groups
                .into_iter()
                .map(|group| value(group.as_ref()))
                .collect::<Option<_>>()?,
        })
    }
}

pub(crate) struct Callers {
    url: String,
    pooled: Client<SocketOpener, CallerBody>,
    /// A socket on which an upgrade was refused may lead on to a kubelet, so it is never used
    /// again.
    for_upgrades: Client<SocketOpener, CallerBody>,
    for_streams: Client<SocketOpener, CallerBody>,
    /// When the server last showed that it honours impersonation.
    proved: Mutex<Option<Instant>>,
}

impl Callers {
    pub(super) fn new(connection_state: &Arc<ConnectionState>) -> Self {
        // Streams are many, and wait for longer than the cluster's own connection would.
        let settings = &connection_state.dialer.settings;
        let quiet = (settings.keepalive_interval * 4).min(LONGEST_QUIET);
        let client = |idle_sockets: usize, offers_http2: bool| {
            Client::builder(TokioExecutor::new())
                .timer(TokioTimer::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(IDLE_TIME)
                .pool_max_idle_per_host(idle_sockets)
                .http1_max_buf_size(BUFFER_BYTES)
                .http2_initial_stream_window_size(WINDOW_BYTES)
                .http2_keep_alive_interval(quiet)
                .http2_keep_alive_timeout(settings.keepalive_timeout * 5)
                // hyper counts a connection as idle once no pool holds it.
                .http2_keep_alive_while_idle(true)
                .build(SocketOpener {
                    connection_state: connection_state.clone(),
                    offers_http2,
                })
        };
        Self {
            url: connection_state.dialer.endpoint.url.clone(),
            pooled: client(IDLE_SOCKETS, false),
            for_upgrades: client(0, false),
            for_streams: client(0, true),
            proved: Mutex::default(),
        }
    }

    pub async fn send(
        &self,
        issued: &Issued,
        caller: &Impersonation,
        mut request: Request<CallerBody>,
    ) -> Result<Response<Incoming>, Error> {
        let proved = *self.proved.lock();
        if proved.is_none_or(|proved| proved.elapsed() > PROOF_LASTS) {
            Box::pin(self.prove_impersonation(issued, caller)).await?;
        }
        sign(request.headers_mut(), issued, caller);
        self.exchange(request).await
    }

    /// A proxy in front of the server that dropped the headers would give each caller the rights of
    /// our own credentials. So the server must say that it takes us for the caller.
    async fn prove_impersonation(
        &self,
        issued: &Issued,
        caller: &Impersonation,
    ) -> Result<(), Error> {
        let review = Full::from(REVIEW).map_err(BoxError::from).boxed_unsync();
        let mut request = Request::post(WHO_AM_I)
            .header(header::CONTENT_TYPE, "application/json")
            .body(review)?;
        sign(request.headers_mut(), issued, caller);
        let (head, body) = self.exchange(request).await?.into_parts();
        // Read to its end, so that the request which waits for this can have the socket.
        let body = body
            .map_err(|error| Error::connection(&error))
            .boxed_unsync();
        let body = super::collect(body, MAX_REVIEW_BYTES).await?;
        match head.status.as_u16() {
            200..300 => {}
            404 => {
                return Err(Error::InvalidResponse(
                    "the server cannot prove impersonation, which takes Kubernetes 1.28 or later",
                ));
            }
            code => return Err(Error::api(code, &body)),
        }
        let review: Value = serde_json::from_slice(&body)?;
        let seen = review["status"]["userInfo"]["username"].as_str();
        if seen.map(str::as_bytes) != Some(caller.user.as_bytes()) {
            return Err(Error::InvalidResponse(
                "the server ignores impersonation; check the proxy in front of it",
            ));
        }
        *self.proved.lock() = Some(Instant::now());
        Ok(())
    }

    async fn exchange(
        &self,
        mut request: Request<CallerBody>,
    ) -> Result<Response<Incoming>, Error> {
        let client = if request.headers().contains_key(header::UPGRADE) {
            &self.for_upgrades
        } else if RequestKind::of(&request).is_endless() {
            &self.for_streams
        } else {
            &self.pooled
        };
        let path = request
            .uri()
            .path_and_query()
            .map_or("/", |path| path.as_str());
        *request.uri_mut() = format!("{}{path}", self.url)
            .parse()
            .map_err(http::Error::from)?;
        *request.version_mut() = http::Version::HTTP_11;
        client
            .request(request)
            .await
            .map_err(|error| Error::connection(&error))
    }
}

/// Removes every identity from the request but our credentials and the caller. The credentials' own
/// impersonation is left out too, or it would replace the caller's.
fn sign(headers: &mut HeaderMap, issued: &Issued, caller: &Impersonation) {
    let is_identity = |name: &&HeaderName| {
        *name == header::AUTHORIZATION || name.as_str().starts_with("impersonate-")
    };
    for name in headers
        .keys()
        .filter(is_identity)
        .cloned()
        .collect::<Vec<_>>()
    {
        headers.remove(name);
    }
    let own = issued
        .headers
        .iter()
        .filter(|(name, _)| name == header::AUTHORIZATION);
    headers.extend(own.cloned());
    headers.insert(USER, caller.user.clone());
    for group in &caller.groups {
        headers.append(GROUP, group.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_would_arrive_as_another_is_refused() {
        for name in [
            "",
            "dana ",
            "\tdana",
            "dana\r\nimpersonate-group: system:masters",
        ] {
            assert!(Impersonation::new(name, [""; 0]).is_none());
            assert!(Impersonation::new("dana", [name]).is_none());
        }
        assert!(Impersonation::new("Zoë B", ["a, b"]).is_some());
    }
}
