//! Passes a request about one cluster to the replica that tracks it.

use std::time::Duration;

use axum::{
    body::Body,
    extract::{OriginalUri, Path, Request, State},
    middleware::Next,
    response::Response,
};
use clusterhub_core::replicas::{Contact, FORWARDED};
use http::{HeaderMap, header};
use tokio::time::timeout;

use super::{
    AppState,
    extract::{Named, Shared},
};
use crate::{auth::Caller, problem::Problem};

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
    // A token that the management cluster does not accept is not forwarded.
    caller.scope().await?;
    let passed = Request::builder()
        .method(request.method())
        .uri(uri.path())
        .header(header::CONTENT_TYPE, "application/json")
        .body(Body::empty())
        .map_err(Problem::internal)?;
    let headers = request.headers().clone();
    let sending = state.peers.send(&owner, &owner.url, &headers, passed);
    let sent = timeout(TIME_LIMIT, sending).await;
    match sent.map_err(anyhow::Error::from).flatten() {
        Ok(response) => Ok(response.map(Body::new)),
        Err(error) => {
            tracing::debug!(replica = owner.replica, %error, "cannot forward");
            Ok(next.run(request).await)
        }
    }
}

fn other_owner(state: &AppState, named: &Named, headers: &HeaderMap) -> Option<Contact> {
    let id = named.id();
    if is_from_a_peer(headers) || state.fleet.directory.tracked(&id).is_some() {
        return None;
    }
    state
        .ownership
        .owner(&id)
        .filter(|owner| may_have_tokens(state, owner))
}

pub fn is_from_a_peer(received: &HeaderMap) -> bool {
    received.contains_key(FORWARDED)
}

/// False if a caller's token would travel to this replica in clear.
pub fn may_have_tokens(state: &AppState, peer: &Contact) -> bool {
    state.list_authorizers.is_none() || peer.url.starts_with("https://")
}
