//! Passes a request about one cluster to the replica that tracks it.

use std::time::Duration;

use axum::{
    body::Body,
    extract::{OriginalUri, Path, Request, State},
    middleware::Next,
    response::Response,
};
use http::{HeaderName, HeaderValue, header};

use super::{
    Problem, Shared,
    auth::{Caller, Right},
    clusters::Named,
};
use crate::replicas::client::{Accept, Client};

/// Keeps two replicas that disagree about the owner from passing a request back and forth.
const FORWARDED: HeaderName = HeaderName::from_static("x-clusterhub-forwarded");

/// The owner checks the caller's token again. If it cannot be reached, this replica answers as well as it can.
pub async fn to_owner(
    State(hub): Shared,
    caller: Caller,
    Path(named): Path<Named>,
    OriginalUri(uri): OriginalUri,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let id = named.id();
    let elsewhere =
        hub.fleet.tracker.get(&id).is_none() && !request.headers().contains_key(FORWARDED);
    let owner = hub
        .management
        .as_ref()
        .filter(|_| elsewhere)
        .and_then(|management| management.standing.owner(&id));
    // A token is never sent in clear.
    if let Some(owner) =
        owner.filter(|owner| hub.reviewer.is_none() || owner.url.starts_with("https://"))
    {
        caller.scope(Right::List).await?;
        let token = request
            .headers()
            .get(header::AUTHORIZATION)
            .map(|token| (header::AUTHORIZATION, token.clone()));
        let headers = token
            .into_iter()
            .chain([(FORWARDED, HeaderValue::from_static("1"))])
            .collect();
        let client = Client {
            url: owner.url,
            accept: Accept::Fingerprint(Some(owner.fingerprint)),
            headers,
            timeout: Duration::from_secs(3),
        };
        match client.send(request.method().clone(), uri.path()).await {
            Ok(response) => return Ok(response.map(Body::new)),
            Err(error) => tracing::debug!(replica = owner.replica, %error, "cannot forward"),
        }
    }
    Ok(next.run(request).await)
}
