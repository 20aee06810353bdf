//! Response bodies that can be interrupted, so that limits last as long as the response does.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use futures::future::BoxFuture;
use http_body::Frame;
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use tokio::time::{Instant, Sleep};

use crate::Error;

pub(crate) type Body = UnsyncBoxBody<Bytes, Error>;
type Polled = Poll<Option<Result<Frame<Bytes>, Error>>>;

pub(crate) async fn collect(mut body: Body, limit: usize) -> Result<Bytes, Error> {
    let mut bytes = BytesMut::new();
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
        if bytes.len() > limit {
            return Err(Error::TooLarge("the response", limit));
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

/// A body with a deadline and a size limit.
pub(super) struct Bounded<F> {
    pub body: Body,
    pub timer: Pin<Box<Sleep>>,
    /// If set, every frame moves the deadline this far ahead.
    pub progress: Option<Duration>,
    pub limit: usize,
    pub read: usize,
    pub on_timeout: F,
}

impl<F: Fn() -> Error + Unpin> http_body::Body for Bounded<F> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        // Data that has already arrived counts, however late this process comes to read it.
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            ready!(self.timer.as_mut().poll(cx));
            return Poll::Ready(Some(Err((self.on_timeout)())));
        };
        if let Some(Ok(frame)) = &frame {
            self.read = self
                .read
                .saturating_add(frame.data_ref().map_or(0, Bytes::len));
            if self.read > self.limit {
                return Poll::Ready(Some(Err(Error::TooLarge("the response", self.limit))));
            }
            if let Some(allowance) = self.progress {
                self.timer.as_mut().reset(Instant::now() + allowance);
            }
        }
        Poll::Ready(frame)
    }
}
