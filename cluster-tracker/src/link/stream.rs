//! One caller's bytes on a link.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::Instant,
};
use tokio_util::{
    either::Either,
    sync::{CancellationToken, WaitForCancellationFutureOwned},
};

use super::state::{Activity, Core};
use crate::transport::Wire;

/// Counts as one of a link's streams, from before the dial until it is dropped.
pub(super) struct Reservation {
    core: Arc<Core>,
    pub cut: CancellationToken,
}

impl Reservation {
    pub fn new(core: &Arc<Core>, activity: &mut Activity) -> Self {
        activity.streams += 1;
        Self {
            core: core.clone(),
            cut: activity.cut.clone(),
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut activity = self.core.activity.lock();
        activity.streams -= 1;
        activity.last_demand = Instant::now();
    }
}

/// A byte stream from [`Link::connect`](super::Link::connect). Once its link is lost, a read or a
/// write that would wait fails with [`io::ErrorKind::ConnectionAborted`].
#[derive(derive_more::Debug)]
#[debug("LinkStream({:?})", reservation.core.route)]
pub struct LinkStream {
    wire: Wire,
    reservation: Reservation,
    // One for each direction, since the two may be driven by different tasks.
    read_cut: Cut,
    write_cut: Cut,
}

type Cut = Pin<Box<WaitForCancellationFutureOwned>>;

impl LinkStream {
    pub(super) fn new(wire: Wire, reservation: Reservation) -> Self {
        Self {
            wire,
            read_cut: Box::pin(reservation.cut.clone().cancelled_owned()),
            write_cut: Box::pin(reservation.cut.clone().cancelled_owned()),
            reservation,
        }
    }

    /// A token that is cancelled when the stream is cut, for an owner that is waiting for something
    /// else.
    pub fn cut(&self) -> CancellationToken {
        self.reservation.cut.child_token()
    }

    /// The socket to the server; none if the route has a proxy or a connector.
    pub fn socket(&self) -> Option<&TcpStream> {
        match self.wire.get_ref() {
            Either::Left(socket) => Some(socket),
            Either::Right(_) => None,
        }
    }
}

fn unless_cut<T>(
    result: Poll<io::Result<T>>,
    cut: &mut Cut,
    cx: &mut Context<'_>,
) -> Poll<io::Result<T>> {
    if result.is_pending() && cut.as_mut().poll(cx).is_ready() {
        let error = io::Error::new(io::ErrorKind::ConnectionAborted, "the link was lost");
        return Poll::Ready(Err(error));
    }
    result
}

impl AsyncRead for LinkStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.wire).poll_read(cx, buf);
        unless_cut(read, &mut self.read_cut, cx)
    }
}

impl AsyncWrite for LinkStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.wire).poll_write(cx, buf);
        self.reservation.core.note_asked();
        unless_cut(written, &mut self.write_cut, cx)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.wire).poll_flush(cx);
        unless_cut(flushed, &mut self.write_cut, cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let shut = Pin::new(&mut self.wire).poll_shutdown(cx);
        unless_cut(shut, &mut self.write_cut, cx)
    }
}

impl Drop for LinkStream {
    /// Resets the socket of a lost link. Otherwise the kernel would go on trying, and could deliver
    /// a write long after its caller was told that it failed.
    fn drop(&mut self) {
        if self.reservation.cut.is_cancelled()
            && let Some(socket) = self.socket()
        {
            // This fails only on a socket that is closed already.
            let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
        }
    }
}
