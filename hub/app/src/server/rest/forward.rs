//! Passes a request about one cluster to the replica that tracks it.

use std::time::Duration;

use axum::{
    body::Body,
    extract::{OriginalUri, Path, Request, State},
    middleware::Next,
    response::Response,
};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::extract::{Named, Shared};
use crate::{
    replicas::{Contact, client::Call},
    server::{auth::Caller, problem::Problem, state::AppState},
};

/// Keeps two replicas that disagree about the owner from passing a request back and forth.
const FORWARDED: HeaderName = HeaderName::from_static("x-clusterhub-forwarded");
const TIME_LIMIT: Duration = Duration::from_secs(3);

/// The owner checks the caller's token again. If it cannot be reached, this replica answers as well
/// as it can.
pub async fn to_owner(
    State(state): Shared,
    caller: Caller,
    Path(named): Path<Named>,
    OriginalUri(uri): OriginalUri,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let Some(owner) = other_owner(&state, &named, request.headers()) else {
        return Ok(next.run(request).await);
    };
    // A token that the management cluster does not accept goes no further.
    caller.scope().await?;
    let call = Call {
        method: request.method().clone(),
        path: uri.path(),
        headers: headers_for_a_peer(request.headers()),
        body: Bytes::new(),
        time_limit: TIME_LIMIT,
    };
    match state.peers.send(&owner, call).await {
        Ok(response) => Ok(response.map(Body::new)),
        Err(error) => {
            tracing::debug!(replica = owner.replica, %error, "cannot forward");
            Ok(next.run(request).await)
        }
    }
}

fn other_owner(state: &AppState, named: &Named, headers: &HeaderMap) -> Option<Contact> {
    let id = named.id();
    if is_from_a_peer(headers) || state.hub.fleet.directory.tracked(&id).is_some() {
        return None;
    }
    state
        .hub
        .ownership
        .owner(&id)
        .filter(|owner| may_have_tokens(state, owner))
}

pub fn is_from_a_peer(received: &HeaderMap) -> bool {
    received.contains_key(FORWARDED)
}

/// The caller's token, and the mark of a request that must go no further.
pub fn headers_for_a_peer(received: &HeaderMap) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(FORWARDED, HeaderValue::from_static("1"));
    if let Some(token) = received.get(header::AUTHORIZATION) {
        headers.insert(header::AUTHORIZATION, token.clone());
    }
    headers
}

/// False if a caller's token would travel to this replica in clear.
pub fn may_have_tokens(state: &AppState, peer: &Contact) -> bool {
    state.surveys.is_none() || peer.url.starts_with("https://")
}
