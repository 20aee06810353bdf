//! One HTTP/2 socket, and the requests on it.
//!
//! h2 is used without hyper, which hides the server's limit on streams, notices a GOAWAY only when
//! a request fails, and calls a socket dead if its ping waits behind an upload.

use std::{
    future::{pending, poll_fn},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use h2::{RecvStream, SendStream, client::SendRequest};
use http::{HeaderMap, Request, Response, header};
use http_body::Frame;
use http_body_util::BodyExt;

use crate::{
    Error,
    id::Serial,
    transport::{
        body::Body,
        connection_state::{SendError, handshake_failure},
        deadline::{Deadline, SentOn},
        dial::Dialled,
        ping::Pinger,
        tcp::Stream,
    },
    verdict::Failure,
};

/// Bounds what a list may send ahead of its reader, which a whole fleet does at once at start-up.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 5 << 20;
/// Small, so that handing h2 a piece of a body means that an earlier piece has left.
const SEND_BUFFER: usize = 32 << 10;
const MAX_HEADER_BYTES: u32 = 16 << 10;

/// Moves the socket's bytes while it is polled, and closes the socket when it is dropped.
pub(super) type Driver = h2::client::Connection<Stream, Bytes>;

/// In a response's extensions: the socket that it came on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SocketId(Serial);

pub(super) struct Socket {
    pub id: SocketId,
    pub pinger: Arc<Pinger>,
    sender: SendRequest<Bytes>,
    streams: AtomicUsize,
}

impl Socket {
    /// `max_streams` is assumed until the server states its limit.
    pub async fn open(dialled: Dialled, max_streams: usize) -> Result<(Self, Driver), Failure> {
        let (sender, mut driver) = h2::client::Builder::new()
            .initial_max_send_streams(max_streams)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buffer_size(SEND_BUFFER)
            .max_header_list_size(MAX_HEADER_BYTES)
            .enable_push(false)
            .handshake(dialled.stream)
            .await
            .map_err(|error| handshake_failure(&error))?;
        let pings = driver.ping_pong().expect("nothing else has taken them");
        let socket = Self {
            id: SocketId(Serial::next()),
            pinger: Arc::new(Pinger::new(pings, dialled.last_activity)),
            sender,
            streams: AtomicUsize::new(0),
        };
        Ok((socket, driver))
    }

    pub fn streams(&self) -> usize {
        self.streams.load(SeqCst)
    }

    pub fn max_streams(&self) -> usize {
        self.sender.current_max_send_streams()
    }

    pub fn takes_requests(&self) -> bool {
        self.refusal().is_none()
    }

    /// Whether the server has asked for new requests to go elsewhere, with no error.
    pub fn is_draining(&self) -> bool {
        self.refusal().as_ref().is_some_and(is_graceful_goaway)
    }

    fn refusal(&self) -> Option<h2::Error> {
        // A new handle has no request of its own to wait for, so this is never pending.
        let mut no_waiting = Context::from_waker(Waker::noop());
        match self.sender.clone().poll_ready(&mut no_waiting) {
            Poll::Ready(Err(error)) => Some(error),
            _ => None,
        }
    }
}

fn is_graceful_goaway(error: &h2::Error) -> bool {
    error.is_go_away() && error.is_remote() && error.reason() == Some(h2::Reason::NO_ERROR)
}

/// One of a socket's streams, from its reservation until its response ends.
pub(in crate::transport) struct Slot(Arc<Socket>);

impl Slot {
    pub(super) fn on(socket: &Arc<Socket>) -> Self {
        socket.streams.fetch_add(1, SeqCst);
        Self(socket.clone())
    }

    pub async fn send(
        self,
        request: Request<Bytes>,
        deadline: &Deadline,
    ) -> Result<Response<Body>, SendError> {
        let (mut head, body) = request.into_parts();
        remove_http1_headers(&mut head.headers);
        if !body.is_empty() {
            head.headers
                .insert(header::CONTENT_LENGTH, body.len().into());
        }
        let (response, stream) = self
            .0
            .sender
            .clone()
            .send_request(Request::from_parts(head, ()), body.is_empty())
            .map_err(|error| SendError::NotTaken(Error::connection(&error)))?;
        deadline.sent_on(SentOn::Http2(self.0.pinger.clone()));

        let uploading = async {
            upload(stream, body, deadline).await;
            pending().await
        };
        // A server may answer, with a refusal, before it has read the whole body.
        let response = tokio::select! {
            response = response => response,
            never = uploading => never,
        };
        let mut response = response.map_err(|error| classify(&error))?;
        response.extensions_mut().insert(self.0.id);
        Ok(response.map(|stream| {
            let download = Download {
                stream,
                _slot: self,
            };
            download.boxed_unsync()
        }))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.streams.fetch_sub(1, SeqCst);
    }
}

/// h2 gives a graceful GOAWAY only to the streams that came after the last one that the server
/// took.
fn classify(error: &h2::Error) -> SendError {
    let was_refused = error.is_remote() && error.reason() == Some(h2::Reason::REFUSED_STREAM);
    if was_refused || is_graceful_goaway(error) {
        SendError::NotTaken(Error::connection(error))
    } else {
        SendError::Failed(Error::connection(error))
    }
}

fn remove_http1_headers(headers: &mut HeaderMap) {
    for name in [
        "connection",
        "keep-alive",
        "proxy-connection",
        "te",
        "transfer-encoding",
    ] {
        headers.remove(name);
    }
}

/// Sends a body as fast as the link and the server take it. If the stream fails, its response says
/// why.
async fn upload(mut stream: SendStream<Bytes>, mut body: Bytes, deadline: &Deadline) {
    while !body.is_empty() {
        stream.reserve_capacity(body.len());
        while stream.capacity() == 0 {
            let Some(Ok(_)) = poll_fn(|cx| stream.poll_capacity(cx)).await else {
                return;
            };
        }
        let piece = body.split_to(stream.capacity().min(body.len()));
        if stream.send_data(piece, body.is_empty()).is_err() {
            return;
        }
        deadline.restart();
    }
}

struct Download {
    stream: RecvStream,
    _slot: Slot,
}

impl http_body::Body for Download {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let frame = match ready!(self.stream.poll_data(cx)) {
            Some(Ok(data)) => {
                // This fails only on a stream that has ended, which needs no more capacity.
                let _ = self.stream.flow_control().release_capacity(data.len());
                Some(Ok(Frame::data(data)))
            }
            Some(Err(error)) => Some(Err(Error::connection(&error))),
            None => None,
        };
        Poll::Ready(frame)
    }
}
