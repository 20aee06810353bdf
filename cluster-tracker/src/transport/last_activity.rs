//! Records when bytes last moved on a socket, which proves that its link is alive. A ping is missed
//! only if nothing at all moved.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, sleep_until},
};

/// When bytes last moved on a socket.
#[derive(Clone)]
pub(crate) struct LastActivity(Arc<Mutex<Instant>>);

impl LastActivity {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub fn last(&self) -> Instant {
        *self.0.lock()
    }

    pub fn record(&self) {
        *self.0.lock() = Instant::now();
    }

    /// Waits until nothing has moved for this long.
    pub async fn silent_for(&self, silence: Duration) {
        while self.last().elapsed() < silence {
            sleep_until(self.last() + silence).await;
        }
    }
}

/// A stream that records its activity. It sits below TLS, so that part of a record counts too.
///
/// Every byte that arrives counts. A write counts only if it had to wait for room, because the
/// kernel takes the first bytes whether or not anyone receives them, and makes room only as the
/// other end acknowledges them.
pub(crate) struct ActivityStream<S> {
    stream: S,
    last_activity: LastActivity,
    waits_for_room: bool,
}

impl<S> ActivityStream<S> {
    pub fn new(stream: S, last_activity: LastActivity) -> Self {
        Self {
            stream,
            last_activity,
            waits_for_room: false,
        }
    }

    pub fn get_ref(&self) -> &S {
        &self.stream
    }

    fn note_write(&mut self, written: &Poll<io::Result<usize>>) {
        if self.waits_for_room && matches!(written, Poll::Ready(Ok(_))) {
            self.last_activity.record();
        }
        self.waits_for_room = written.is_pending();
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ActivityStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        if buf.filled().len() > before {
            self.last_activity.record();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ActivityStream<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        self.note_write(&written);
        written
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, duplex},
        time::sleep,
    };

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_write_is_a_beat_only_once_the_other_end_has_made_room() {
        let (near, mut far) = duplex(4);
        let last_activity = LastActivity::new();
        let mut near = ActivityStream::new(near, last_activity.clone());
        sleep(SECOND).await;
        near.write_all(b"fits").await.unwrap();
        assert_eq!(last_activity.last().elapsed(), SECOND);

        let reading = async {
            sleep(SECOND).await;
            far.read_u32().await.unwrap();
        };
        let (written, ()) = tokio::join!(near.write_all(b"more"), reading);
        written.unwrap();
        assert_eq!(last_activity.last().elapsed(), Duration::ZERO);
    }
}
