//! The headers that pass the gateway, in each direction. All others are dropped.

use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::path;

const TO_CLUSTER: [&str; 19] = [
    "accept",
    "accept-encoding",
    "accept-language",
    "cache-control",
    "content-encoding",
    "content-type",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "kubectl-command",
    "kubectl-session",
    "range",
    "sec-websocket-extensions",
    "sec-websocket-key",
    "sec-websocket-version",
    "traceparent",
    "user-agent",
    "x-stream-protocol-version",
];
const TO_CALLER: [&str; 20] = [
    "accept-ranges",
    "audit-id",
    "content-encoding",
    "content-length",
    "content-range",
    "content-type",
    "date",
    "etag",
    "expires",
    "last-modified",
    "retry-after",
    "sec-websocket-accept",
    "sec-websocket-extensions",
    "sec-websocket-protocol",
    "vary",
    "warning",
    "x-accepted-stream-protocol-versions",
    "x-kubernetes-pf-flowschema-uid",
    "x-kubernetes-pf-prioritylevel-uid",
    "x-stream-protocol-version",
];
/// The protocols that a request may upgrade to. With any other, such as h2c, a caller could send
/// requests that the gateway never sees.
const UPGRADES: [&str; 2] = ["websocket", "SPDY/3.1"];
/// How a browser sends its token, since it cannot set a header on a WebSocket.
const TOKEN_PROTOCOL: &str = "bearer.authorization.k8s.io";

/// The protocol that a request or a response switches to.
pub enum Upgrade {
    None,
    To(&'static str),
    Unsupported,
}

impl Upgrade {
    pub fn of(headers: &HeaderMap) -> Self {
        let Some(wanted) = headers.get(header::UPGRADE) else {
            return Self::None;
        };
        let is_wanted =
            |protocol: &&str| wanted.as_bytes().eq_ignore_ascii_case(protocol.as_bytes());
        UPGRADES
            .into_iter()
            .find(is_wanted)
            .map_or(Self::Unsupported, Self::To)
    }
}

pub fn asks_to_impersonate(received: &HeaderMap) -> bool {
    received
        .keys()
        .any(|name| name.as_str().starts_with("impersonate-"))
}

pub fn to_cluster(received: &HeaderMap) -> HeaderMap {
    let mut headers = only(received, &TO_CLUSTER);
    let offers = received.get_all(header::SEC_WEBSOCKET_PROTOCOL).into_iter();
    let protocols: Vec<&str> = offers
        .flat_map(|offer| offer.to_str().unwrap_or_default().split(','))
        .map(str::trim)
        .filter(|protocol| !protocol.to_ascii_lowercase().contains(TOKEN_PROTOCOL))
        .collect();
    if let Ok(protocols) = HeaderValue::try_from(protocols.join(", "))
        && !protocols.is_empty()
    {
        headers.insert(header::SEC_WEBSOCKET_PROTOCOL, protocols);
    }
    headers
}

pub fn to_caller(answered: &HeaderMap) -> HeaderMap {
    let mut headers = only(answered, &TO_CALLER);
    // kubectl caches schemas that are marked immutable. No shared cache may keep any answer.
    let is_immutable = answered
        .get(header::CACHE_CONTROL)
        .and_then(|value| value.to_str().ok())
        .is_some_and(|value| value.contains("immutable"));
    let caching = if is_immutable {
        "private, immutable"
    } else {
        "private, no-cache"
    };
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static(caching));
    headers
}

/// Adds the headers that stop a browser from running an answer as a page or a script of the hub's
/// host.
pub fn disarm(headers: &mut HeaderMap) {
    let policy = HeaderValue::from_static("sandbox; default-src 'none'");
    headers.insert(header::CONTENT_SECURITY_POLICY, policy);
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
}

pub fn add_upgrade(headers: &mut HeaderMap, protocol: &'static str) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static(protocol));
}

/// The path that a redirect names, if it is one of the same server. kubectl follows a redirect to
/// anywhere, and sends its token along.
pub fn local_redirect(location: &HeaderValue) -> Option<&str> {
    let target = location.to_str().ok()?;
    let path = target.split(['?', '#']).next()?;
    (path.starts_with('/') && !path.starts_with("//") && path::stays_below(path)).then_some(target)
}

fn only(headers: &HeaderMap, allowed: &[&str]) -> HeaderMap {
    let is_allowed = |(name, _): &(&HeaderName, &HeaderValue)| allowed.contains(&name.as_str());
    let mut kept = HeaderMap::with_capacity(headers.len());
    for (name, value) in headers.iter().filter(is_allowed) {
        kept.append(name, value.clone());
    }
    kept
}
