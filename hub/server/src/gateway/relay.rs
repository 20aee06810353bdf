//! Moves a response's bytes to the caller until they end or the stream is cut.
//!
//! Each stream has a task, so that it is cut and freed also while its caller reads nothing.

use std::io;

use axum::body::Body;
use bytes::Bytes;
use futures::{future::BoxFuture, stream};
use http::{HeaderValue, Response, header};
use http_body_util::BodyExt;
use hyper::{
    body::{Body as _, Incoming},
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;

use super::status;
use crate::problem::Problem;

/// Resolves when a stream must end. The future owns the stream's slot.
pub type Cut = BoxFuture<'static, Problem>;

/// A body whose stated length is at most this is read whole, and sent together with its headers.
const SHORT_BYTES: u64 = 4 << 10;
/// An event that says why a watch was cut, and the end.
const LAST_PIECES: usize = 2;

pub enum Answered {
    Whole(Bytes),
    Streaming(Incoming),
}

pub async fn read_if_short(answer: Response<Incoming>) -> hyper::Result<Response<Answered>> {
    let (head, body) = answer.into_parts();
    let body = match body.size_hint().exact() {
        Some(..=SHORT_BYTES) => Answered::Whole(body.collect().await?.to_bytes()),
        _ => Answered::Streaming(body),
    };
    Ok(Response::from_parts(head, body))
}

enum Piece {
    Data(Bytes),
    End,
}

/// What a response's body is, which decides how it ends when it is cut.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    /// Its last event says why, in a form after which an informer resumes without a new list.
    JsonWatch,
    /// Only programs ask for protobuf, and they resume a watch that ends cleanly.
    OtherWatch,
    /// It fails, so that part of it is not taken for the whole.
    Other,
}

impl Content {
    pub fn of(answer: &Response<Answered>, is_watch: bool) -> Self {
        let headers = answer.headers();
        let is_json = |kind: &HeaderValue| kind.as_bytes().starts_with(b"application/json");
        if !is_watch || !answer.status().is_success() {
            Self::Other
        } else if headers.get(header::CONTENT_TYPE).is_some_and(is_json)
            && !headers.contains_key(header::CONTENT_ENCODING)
        {
            Self::JsonWatch
        } else {
            Self::OtherWatch
        }
    }
}

pub fn body(answer: Answered, cut: Cut, content: Content) -> Body {
    let answer = match answer {
        Answered::Whole(bytes) => return bytes.into(),
        Answered::Streaming(answer) => answer,
    };
    let (sender, receiver) = mpsc::channel(2 + LAST_PIECES);
    tokio::spawn(relay(answer, cut, content, sender));
    Body::from_stream(stream::try_unfold(
        receiver,
        move |mut receiver| async move {
            match receiver.recv().await {
                Some(Piece::Data(bytes)) => Ok(Some((bytes, receiver))),
                Some(Piece::End) => Ok(None),
                None => Err(io::Error::from(io::ErrorKind::ConnectionAborted)),
            }
        },
    ))
}

async fn relay(answer: Incoming, cut: Cut, content: Content, sender: mpsc::Sender<Piece>) {
    // Reserved now, so that the end waits for no caller.
    let Ok(room) = sender.try_reserve_many(LAST_PIECES) else {
        return;
    };
    let mut is_between_events = true;
    let ended = tokio::select! {
        biased;
        problem = cut => Err(problem),
        copied = copy(answer, &sender, &mut is_between_events) => copied,
        () = sender.closed() => return,
    };
    let last = match (ended, content) {
        (Ok(()), _) | (Err(_), Content::OtherWatch) => vec![Piece::End],
        (Err(problem), Content::JsonWatch) if is_between_events => {
            vec![Piece::Data(status::watch_event(problem)), Piece::End]
        }
        (Err(_), _) => Vec::new(),
    };
    for (permit, piece) in room.zip(last) {
        permit.send(piece);
    }
}

async fn copy(
    mut answer: Incoming,
    sender: &mpsc::Sender<Piece>,
    is_between_events: &mut bool,
) -> Result<(), Problem> {
    while let Some(frame) = answer.frame().await {
        let frame =
            frame.map_err(|_| Problem::unavailable("the connection to the cluster was lost"))?;
        let bytes = frame.into_data().unwrap_or_default();
        if let Some(&last) = bytes.last() {
            if sender.send(Piece::Data(bytes)).await.is_err() {
                break;
            }
            *is_between_events = last == b'\n';
        }
    }
    Ok(())
}

pub fn upgraded(caller: OnUpgrade, cluster: OnUpgrade, cut: Cut) {
    let splice = async move {
        let (caller, cluster) = tokio::try_join!(caller, cluster).ok()?;
        tokio::io::copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(cluster))
            .await
            .ok()
    };
    tokio::spawn(async move {
        tokio::select! {
            biased;
            _ = cut => {}
            _ = splice => {}
        }
    });
}
