//! Moves a response's bytes to the caller until they end or the stream is cut.
//!
//! Each stream has a task, so that it is cut and freed also while its caller reads nothing.

use std::io;

use axum::body::Body;
use bytes::Bytes;
use futures::{future::BoxFuture, stream};
use http::Response;
use http_body_util::BodyExt;
use hyper::{
    body::{Body as _, Incoming},
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;

use crate::problem::Problem;

/// Resolves when a stream must end. The future owns the stream's slot.
pub type Cut = BoxFuture<'static, Problem>;

/// A body whose stated length is at most this is read whole, and sent together with its headers.
const SHORT_BYTES: u64 = 4 << 10;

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

/// A watch that is cut ends cleanly, so that its client resumes it. Any other body fails, so that
/// part of it is not taken for the whole.
pub fn body(answer: Answered, cut: Cut, is_watch: bool) -> Body {
    let answer = match answer {
        Answered::Whole(bytes) => return bytes.into(),
        Answered::Streaming(answer) => answer,
    };
    let (sender, receiver) = mpsc::channel(2);
    tokio::spawn(async move {
        tokio::select! {
            biased;
            _ = cut => {}
            _ = copy(answer, &sender) => {}
            () = sender.closed() => {}
        }
    });
    Body::from_stream(stream::try_unfold(
        receiver,
        move |mut receiver| async move {
            match receiver.recv().await {
                Some(Piece::Data(bytes)) => Ok(Some((bytes, receiver))),
                None if !is_watch => Err(io::Error::from(io::ErrorKind::ConnectionAborted)),
                Some(Piece::End) | None => Ok(None),
            }
        },
    ))
}

/// Returns none if either side has gone.
async fn copy(mut answer: Incoming, sender: &mpsc::Sender<Piece>) -> Option<()> {
    while let Some(frame) = answer.frame().await {
        if let Ok(bytes) = frame.ok()?.into_data() {
            sender.send(Piece::Data(bytes)).await.ok()?;
        }
    }
    sender.send(Piece::End).await.ok()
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
