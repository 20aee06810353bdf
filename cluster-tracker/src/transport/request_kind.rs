//! Classifies requests, for the limits that apply to them.

use http::{Method, Request};

/// Whether a request is the probe, which never waits for a stream or a socket that other requests
/// hold.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Probe,
    Work,
}

/// How large and how long a response may be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RequestKind {
    /// One object.
    Single,
    /// As large as all of a cluster's caches.
    List,
    /// No deadline after the headers; ends when the credentials change.
    Watch,
    /// No deadline after the headers: followed logs, exec and port-forward.
    Stream,
}

impl RequestKind {
    pub fn of<B>(request: &Request<B>) -> Self {
        let query = request.uri().query().unwrap_or_default();
        let asks = |flag: &str| {
            form_urlencoded::parse(query.as_bytes())
                .any(|(key, value)| key == flag && value != "false" && value != "0")
        };
        let segments: Vec<&str> = request
            .uri()
            .path()
            .split('/')
            .filter(|segment| !segment.is_empty())
            .collect();
        let resource = match segments.as_slice() {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
            _ => &[],
        };
        match resource {
            _ if request.headers().contains_key(http::header::UPGRADE) || asks("follow") => {
                Self::Stream
            }
            _ if request.method() != Method::GET => Self::Single,
            ["watch", ..] => Self::Watch,
            _ if asks("watch") => Self::Watch,
            [_] | ["namespaces", _, _] | ["namespaces", _, "pods", _, "log"] => Self::List,
            _ => Self::Single,
        }
    }

    pub fn is_endless(self) -> bool {
        matches!(self, Self::Watch | Self::Stream)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_told_apart_by_path_and_query() {
        for (uri, kind) in [
            ("/api/v1/nodes?", RequestKind::List),
            ("/api/v1/namespaces/watch/pods", RequestKind::List),
            (
                "/apis/apps/v1/namespaces/a/deployments?watch=false",
                RequestKind::List,
            ),
            (
                "/api/v1/nodes?labelSelector=watch%3Dtrue",
                RequestKind::List,
            ),
            ("/api/v1/namespaces/a", RequestKind::Single),
            ("/api/v1/nodes/a", RequestKind::Single),
            ("/version", RequestKind::Single),
            ("/api/v1/nodes?&watch=1", RequestKind::Watch),
            ("/api/v1/watch/nodes", RequestKind::Watch),
            (
                "/api/v1/namespaces/a/pods/b/log?follow=true",
                RequestKind::Stream,
            ),
        ] {
            assert_eq!(
                RequestKind::of(&Request::get(uri).body(()).unwrap()),
                kind,
                "{uri}"
            );
        }
    }
}
