//! The HTTP/2 of a tunnel, and one of its streams as a socket.
//!
//! Only each stream's own window holds a sender back. The connection's window is larger than all of
//! those together, so a stream whose reader stalls delays no other. In each round trip a stream
//! carries at most 512 KiB towards the hub and 64 KiB towards the cluster.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const MAX_STREAMS: u32 = 2048;
const DOWNLOAD_WINDOW: u32 = 512 << 10;
/// Small, because an ingress buffers all of it, and on a slow link the tracker's pings wait behind
/// it.
const UPLOAD_WINDOW: u32 = 64 << 10;
const CONNECTION_WINDOW: u32 = (MAX_STREAMS + 1) * DOWNLOAD_WINDOW;
const SEND_BUFFER_BYTES: usize = 64 << 10;
/// The most that tiny unread frames may cost beyond their contents.
const FRAME_OVERHEAD_BYTES: usize = 64 << 20;
const MAX_HEADER_BYTES: u32 = 4 << 10;
/// For each direction of a stream that is copied to another.
pub const COPY_BUFFER_BYTES: usize = 32 << 10;

pub fn hub_end() -> h2::client::Builder {
    let mut builder = h2::client::Builder::new();
    builder
        .initial_window_size(DOWNLOAD_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .data_frame_budget(FRAME_OVERHEAD_BYTES)
        .max_header_list_size(MAX_HEADER_BYTES)
        .enable_push(false);
    builder
}

pub fn agent_end() -> h2::server::Builder {
    let mut builder = h2::server::Builder::new();
    builder
        .max_concurrent_streams(MAX_STREAMS)
        // After a stall, every dial that the hub has given up arrives together with its reset.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .initial_window_size(UPLOAD_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .max_header_list_size(MAX_HEADER_BYTES);
    builder
}

/// One stream of a tunnel. Dropping this resets the stream.
pub struct TunnelStream {
    sender: SendStream<Bytes>,
    receiver: RecvStream,
    unread: Bytes,
}

impl TunnelStream {
    pub fn new(sender: SendStream<Bytes>, receiver: RecvStream) -> Self {
        Self {
            sender,
            receiver,
            unread: Bytes::new(),
        }
    }
}

fn cut(error: h2::Error) -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, format!("tunnel: {error}"))
}

impl AsyncRead for TunnelStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.receiver.poll_data(cx)) {
                Some(data) => self.unread = data.map_err(cut)?,
                None => return Poll::Ready(Ok(())),
            }
        }
        let length = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread.split_to(length));
        // This fails only on a stream that has ended, which needs no more capacity.
        let _ = self.receiver.flow_control().release_capacity(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for TunnelStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        if buf.is_empty() {
            return Poll::Ready(Ok(0));
        }
        self.sender.reserve_capacity(buf.len());
        while self.sender.capacity() == 0 {
            let granted = ready!(self.sender.poll_capacity(cx));
            granted.ok_or(io::ErrorKind::BrokenPipe)?.map_err(cut)?;
        }
        let length = self.sender.capacity().min(buf.len());
        let data = Bytes::copy_from_slice(&buf[..length]);
        self.sender.send_data(data, false).map_err(cut)?;
        Poll::Ready(Ok(length))
    }

    /// The connection's task sends what was written.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.sender.send_data(Bytes::new(), true).map_err(cut))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use http::{Request, Response};
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
        time::{sleep, timeout},
    };

    use super::*;

    const DOWNLOAD_BYTES: usize = 2 << 20;

    async fn send_on_every_stream(socket: DuplexStream) {
        let mut connection = agent_end().handshake(socket).await.unwrap();
        while let Some(Ok((request, mut respond))) = connection.accept().await {
            let sender = respond.send_response(Response::new(()), false).unwrap();
            let mut stream = TunnelStream::new(sender, request.into_body());
            tokio::spawn(async move {
                stream.write_all(&vec![7; DOWNLOAD_BYTES]).await?;
                stream.shutdown().await
            });
        }
    }

    #[tokio::test(start_paused = true)]
    async fn stalled_streams_delay_no_other() {
        let (near, far) = duplex(64 << 10);
        tokio::spawn(send_on_every_stream(far));
        let (mut requests, connection) = hub_end().handshake(near).await.unwrap();
        tokio::spawn(connection);
        let mut streams = Vec::new();
        for _ in 0..40 {
            let request = Request::connect("a:1").body(()).unwrap();
            let (response, sender) = requests.send_request(request, false).unwrap();
            streams.push(TunnelStream::new(
                sender,
                response.await.unwrap().into_body(),
            ));
        }
        // Time moves on only once every stream has filled its window.
        sleep(Duration::from_secs(1)).await;
        let mut received = Vec::new();
        let reading = streams[39].read_to_end(&mut received);
        let length = timeout(Duration::from_secs(1), reading).await;
        assert_eq!(length.unwrap().unwrap(), DOWNLOAD_BYTES);
    }
}
