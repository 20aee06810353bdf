//! Response bodies that can be interrupted, so that limits last as long as the response does.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Bytes, BytesMut};
use futures::{
    FutureExt,
    future::{BoxFuture, Fuse},
};
use http_body::Frame;
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};

use super::deadline::Deadline;
use crate::Error;

pub(crate) type Body = UnsyncBoxBody<Bytes, Error>;
type Polled = Poll<Option<Result<Frame<Bytes>, Error>>>;

pub(crate) async fn collect(mut body: Body, limit: usize) -> Result<Bytes, Error> {
    let mut bytes = BytesMut::new();
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
        if bytes.len() > limit {
            return Err(Error::TooLarge {
                what: "the response",
                limit,
            });
        }
    }
    Ok(bytes.freeze())
}

/// Ends `body` when `stop` resolves: cleanly for `None`. What `stop` owns is released when the body
/// ends.
pub(super) fn until(
    body: Body,
    stop: impl Future<Output = Option<Error>> + Send + 'static,
) -> Body {
    Until(Some((body, Box::pin(stop)))).boxed_unsync()
}

pub(super) fn holding(body: Body, held: impl Send + 'static) -> Body {
    until(body, async move {
        let _held = held;
        std::future::pending().await
    })
}

struct Until(Option<(Body, BoxFuture<'static, Option<Error>>)>);

impl http_body::Body for Until {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Some((body, stop)) = &mut self.0 else {
            return Poll::Ready(None);
        };
        let frame = match stop.as_mut().poll(cx) {
            Poll::Ready(error) => error.map(Err),
            Poll::Pending => ready!(Pin::new(body).poll_frame(cx)),
        };
        if !matches!(frame, Some(Ok(_))) {
            self.0 = None;
        }
        Poll::Ready(frame)
    }
}

/// Fails a body that passes a size limit or stops progressing. `on_timeout` gives the error.
pub(super) fn bounded(
    body: Body,
    limit: usize,
    deadline: Deadline,
    on_timeout: impl FnOnce() -> Error + Send + 'static,
) -> Body {
    deadline.restart();
    let watched = deadline.clone();
    let timeout = async move {
        watched.expired().await;
        on_timeout()
    };
    let bounded = Bounded {
        body,
        limit,
        read: 0,
        deadline,
        timeout: timeout.boxed().fuse(),
    };
    bounded.boxed_unsync()
}

struct Bounded {
    body: Body,
    limit: usize,
    read: usize,
    deadline: Deadline,
    timeout: Fuse<BoxFuture<'static, Error>>,
}

impl http_body::Body for Bounded {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        // Data that has already arrived counts, however late this process comes to read it.
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            return self.timeout.poll_unpin(cx).map(|error| Some(Err(error)));
        };
        if let Some(Ok(frame)) = &frame {
            let length = frame.data_ref().map_or(0, Bytes::len);
            self.read = self.read.saturating_add(length);
            if self.read > self.limit {
                return Poll::Ready(Some(Err(Error::TooLarge {
                    what: "the response",
                    limit: self.limit,
                })));
            }
            self.deadline.restart();
        }
        Poll::Ready(frame)
    }
}
