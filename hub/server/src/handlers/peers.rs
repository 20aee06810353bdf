//! Asks every other replica for its part of an answer.

use std::time::Duration;

use axum::body::Body;
use clusterhub_core::replicas::Contact;
use futures::future::join_all;
use http::{HeaderMap, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{AppState, forward::may_have_tokens};

/// Well within the time that another replica gives this one to answer.
const TIME_LIMIT: Duration = Duration::from_secs(1);
const MAX_ANSWER_BYTES: usize = 16 << 20;

pub struct Answers<T> {
    pub parts: Vec<T>,
    /// The replicas that did not answer.
    pub missing: Vec<String>,
}

/// `received` are the headers of a caller whose token has been accepted.
pub async fn ask_all<T: DeserializeOwned>(
    state: &AppState,
    path: &str,
    received: &HeaderMap,
) -> Answers<T> {
    let peers = state.ownership.peers();
    let asking = peers
        .iter()
        .map(|peer| timeout(TIME_LIMIT, ask(state, peer, path, received)));
    let replies = join_all(asking).await;
    let mut answers = Answers {
        parts: Vec::new(),
        missing: Vec::new(),
    };
    for (peer, reply) in peers.into_iter().zip(replies) {
        match reply {
            Ok(Some(part)) => answers.parts.push(part),
            _ => answers.missing.push(peer.replica),
        }
    }
    answers
}

async fn ask<T: DeserializeOwned>(
    state: &AppState,
    peer: &Contact,
    path: &str,
    received: &HeaderMap,
) -> Option<T> {
    if !may_have_tokens(state, peer) {
        return None;
    }
    let request = Request::get(path).body(Body::empty()).ok()?;
    let sent = state.peers.send(peer, &peer.url, received, request).await;
    let response = sent.ok()?;
    if response.status() != StatusCode::OK {
        return None;
    }
    let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES);
    serde_json::from_slice(&body.collect().await.ok()?.to_bytes()).ok()
}
