//! Limits the bytes that an unauthenticated peer may send to the agents' port, and makes every
//! reader yield its thread.
//!
//! Empty WebSocket frames count towards no limit in the layers above, and six bytes of them cost
//! about as much CPU as thousands in a full frame.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, ReadBuf};

/// Twice what two TLS handshakes, the upgrade and the longest greeting take.
const HANDSHAKE_BYTES: usize = 32 << 10;
/// After reading this much, a connection yields its thread to other tasks.
const TURN_BYTES: usize = 64 << 10;

pub struct LimitedReader<S> {
    socket: S,
    has_greeted: Greeted,
    /// Bytes read since the connection last yielded. An unauthenticated peer's count is never
    /// reset.
    bytes_read: usize,
}

/// Set once the other end has shown a certificate, which lifts the limit.
#[derive(Clone, Default)]
pub struct Greeted(Arc<AtomicBool>);

impl Greeted {
    pub fn set(&self) {
        self.0.store(true, Relaxed);
    }
}

impl<S> LimitedReader<S> {
    pub fn new(socket: S, has_greeted: Greeted) -> Self {
        Self {
            socket,
            has_greeted,
            bytes_read: 0,
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for LimitedReader<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.bytes_read >= HANDSHAKE_BYTES && !self.has_greeted.0.load(Relaxed) {
            let problem = format!("it sent {HANDSHAKE_BYTES} bytes without saying who it is");
            return Poll::Ready(Err(io::Error::other(problem)));
        }
        if self.bytes_read >= TURN_BYTES {
            self.bytes_read = 0;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(cx, buf))?;
        self.bytes_read += buf.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::io::{AsyncReadExt, repeat};

    use super::*;

    #[test]
    fn an_agent_that_never_pauses_gives_up_its_thread_after_each_turn() {
        let greeted = Greeted::default();
        greeted.set();
        let mut socket = LimitedReader::new(repeat(0), greeted);
        let mut buffer = [0; 1024];
        for _turn in 0..3 {
            let reads = std::iter::from_fn(|| socket.read(&mut buffer).now_or_never());
            let bytes: usize = reads.take(1000).map(Result::unwrap).sum();
            assert_eq!(bytes, TURN_BYTES);
        }
    }
}
