//! A WebSocket as a byte stream, with heartbeats.
//!
//! Each end sends an unsolicited pong when it has sent nothing else for a while, and gives up when
//! it receives nothing at all. A ping would not do, since its answer can wait behind a long
//! download.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use cluster_tracker::{ByteStream, Settings};
use futures::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Sleep, sleep_until},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{self, Message, protocol::WebSocketConfig},
};

const BUFFER_BYTES: usize = 32 << 10;
const MAX_MESSAGE_BYTES: usize = 64 << 10;

pub type Socket = WebSocketStream<Box<dyn ByteStream>>;

pub fn config() -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(BUFFER_BYTES)
        .write_buffer_size(BUFFER_BYTES)
        .max_write_buffer_size(4 * MAX_MESSAGE_BYTES)
        .max_frame_size(Some(MAX_MESSAGE_BYTES))
        .max_message_size(Some(MAX_MESSAGE_BYTES))
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Heartbeats {
    /// How long an end may send nothing.
    send_after_millis: u64,
    /// How long an end may receive nothing.
    give_up_after_millis: u64,
}

impl Heartbeats {
    /// The heartbeats that apply until the hub has sent its own.
    const INITIAL: Self = Self {
        send_after_millis: 20_000,
        give_up_after_millis: 45_000,
    };

    /// Ingresses and load balancers commonly close a stream that has been idle for 60 s.
    const LONGEST_SILENCE: Duration = Duration::from_secs(45);

    /// At the default settings the tracker's own pings come sooner, so the tunnel of a working
    /// cluster needs no heartbeat.
    pub fn of(settings: &Settings) -> Self {
        let send_after = settings.keepalive_interval + settings.keepalive_timeout;
        let give_up_after = send_after + settings.connect_timeout + settings.keepalive_timeout;
        Self {
            send_after_millis: send_after.min(Self::LONGEST_SILENCE).as_millis() as u64,
            give_up_after_millis: give_up_after.as_millis() as u64,
        }
    }

    fn send_after(self) -> Duration {
        Duration::from_millis(self.send_after_millis)
    }

    fn give_up_after(self) -> Duration {
        Duration::from_millis(self.give_up_after_millis)
    }
}

/// Says whether a wire failed or went silent before the other end had closed it in order.
#[derive(Clone, Default)]
pub struct Breakage(Arc<AtomicBool>);

impl Breakage {
    pub fn has_happened(&self) -> bool {
        self.0.load(SeqCst)
    }
}

/// Heartbeats are sent and checked only while the wire is being read.
pub struct Wire {
    socket: Socket,
    unread: Bytes,
    heartbeats: Heartbeats,
    last_heard: Instant,
    last_sent: Instant,
    timer: Pin<Box<Sleep>>,
    is_closed_by_peer: bool,
    breakage: Breakage,
}

impl Wire {
    pub fn new(socket: Socket) -> Self {
        let now = Instant::now();
        Self {
            socket,
            unread: Bytes::new(),
            heartbeats: Heartbeats::INITIAL,
            last_heard: now,
            last_sent: now,
            timer: Box::pin(sleep_until(now)),
            is_closed_by_peer: false,
            breakage: Breakage::default(),
        }
    }

    pub fn set_heartbeats(&mut self, heartbeats: Heartbeats) {
        let now = Instant::now();
        self.heartbeats = heartbeats;
        self.last_heard = now;
        self.timer.as_mut().reset(now);
    }

    pub fn breakage(&self) -> Breakage {
        self.breakage.clone()
    }

    /// Sends the heartbeats that are due, and ends only with an error.
    fn poll_heartbeats(&mut self, cx: &mut Context<'_>) -> Poll<io::Error> {
        loop {
            ready!(self.timer.as_mut().poll(cx));
            let now = Instant::now();
            let time_limit = self.heartbeats.give_up_after();
            if now >= self.last_heard + time_limit {
                let message = format!("nothing was heard for {time_limit:?}");
                return Poll::Ready(self.broken(io::Error::new(io::ErrorKind::TimedOut, message)));
            }
            if now >= self.last_sent + self.heartbeats.send_after() {
                self.last_sent = now;
                if let Poll::Ready(Err(error)) = self.poll_send_heartbeat(cx) {
                    return Poll::Ready(error);
                }
            }
            let next_beat = self.last_sent + self.heartbeats.send_after();
            let deadline = self.last_heard + time_limit;
            self.timer.as_mut().reset(next_beat.min(deadline));
        }
    }

    /// If this is pending, other bytes are on their way, and serve as well.
    fn poll_send_heartbeat(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx, Message::Pong(Bytes::new())))?;
        Pin::new(self).poll_flush(cx)
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, message: Message) -> Poll<io::Result<()>> {
        ready!(self.socket.poll_ready_unpin(cx)).map_err(|error| self.failed(error))?;
        self.last_sent = Instant::now();
        let sent = self.socket.start_send_unpin(message);
        Poll::Ready(sent.map_err(|error| self.failed(error)))
    }

    fn failed(&self, error: tungstenite::Error) -> io::Error {
        self.broken(match error {
            // rustls's own message for this is written for programmers.
            tungstenite::Error::Io(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                io::Error::other("the other end has closed the connection")
            }
            error => io::Error::other(error),
        })
    }

    fn broken(&self, error: io::Error) -> io::Error {
        if !self.is_closed_by_peer {
            self.breakage.0.store(true, SeqCst);
        }
        error
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() && !self.is_closed_by_peer {
            let Poll::Ready(next) = self.socket.poll_next_unpin(cx) else {
                return self.poll_heartbeats(cx).map(Err);
            };
            self.last_heard = Instant::now();
            match next.transpose().map_err(|error| self.failed(error))? {
                Some(Message::Binary(bytes)) => self.unread = bytes,
                Some(Message::Close(_)) | None => self.is_closed_by_peer = true,
                Some(_) => {}
            }
        }
        let length = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let length = buf.len().min(MAX_MESSAGE_BYTES);
        let message = Message::Binary(Bytes::copy_from_slice(&buf[..length]));
        self.poll_send(cx, message).map_ok(|()| length)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = self.socket.poll_flush_unpin(cx);
        flushed.map_err(|error| self.failed(error))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.poll_close_unpin(cx).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, duplex},
        time::timeout,
    };
    use tungstenite::protocol::Role;

    use super::*;

    async fn pair() -> (Wire, Wire) {
        let (near, far) = duplex(1024);
        let wire = async |stream, role| {
            let stream: Box<dyn ByteStream> = Box::new(stream);
            let mut wire = Wire::new(Socket::from_raw_socket(stream, role, Some(config())).await);
            wire.set_heartbeats(Heartbeats::of(&Settings::default()));
            wire
        };
        (
            wire(near, Role::Client).await,
            wire(far, Role::Server).await,
        )
    }

    #[test]
    fn a_metered_link_is_never_silent_for_as_long_as_an_ingress_allows() {
        let metered = Settings::default().with_keepalive_interval(Duration::from_secs(60));
        assert!(Heartbeats::of(&metered).send_after() < Duration::from_secs(50));
    }

    #[tokio::test(start_paused = true)]
    async fn heartbeats_keep_an_idle_wire_open() {
        let (mut near, mut far) = pair().await;
        let either_ends = async { tokio::try_join!(near.read_u8(), far.read_u8()) };
        assert!(timeout(Duration::from_hours(1), either_ends).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_wire_breaks_after_its_time() {
        let (mut near, _never_read) = pair().await;
        let started = Instant::now();
        let error = near.read_u8().await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        assert_eq!(started.elapsed().as_secs(), 15);
        assert!(near.breakage().has_happened());
    }

    #[tokio::test(start_paused = true)]
    async fn a_wire_that_is_closed_in_order_delivers_everything_and_is_not_broken() {
        let (mut near, mut far) = pair().await;
        let sent = Vec::from_iter((0..=u8::MAX).cycle().take(300_000));
        let sending = async {
            near.write_all(&sent).await?;
            near.shutdown().await
        };
        let mut received = Vec::new();
        tokio::try_join!(sending, far.read_to_end(&mut received)).unwrap();
        assert!(received == sent && !far.breakage().has_happened());
    }

    #[tokio::test(start_paused = true)]
    async fn tls_that_ends_without_notice_is_reported_in_plain_words() {
        let (near, _far) = pair().await;
        let cut = io::Error::new(io::ErrorKind::UnexpectedEof, "no close_notify");
        let error = near.failed(cut.into()).to_string();
        assert_eq!(error, "the other end has closed the connection");
    }

    #[tokio::test(start_paused = true)]
    async fn a_wire_whose_other_end_vanishes_is_broken() {
        let (mut near, far) = pair().await;
        drop(far);
        assert!(near.read_u8().await.is_err() && near.breakage().has_happened());
    }
}
