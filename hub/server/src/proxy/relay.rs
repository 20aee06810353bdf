//! Copies bytes between a caller and its cluster.
//!
//! tokio's `copy_bidirectional` is not used, because it keeps two buffers for the life of a stream.
//! Small ones waste CPU, and large ones waste memory, since most streams are idle watches. Here all
//! streams of a thread share one large buffer, and a stream keeps only what its reader has not taken.

use std::{
    cell::RefCell,
    future::poll_fn,
    io,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use prometheus_client::metrics::counter::Counter;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::SetOnce,
    time::{Instant, sleep_until},
};

use super::usage::{Reservation, Totals, Usage};

const LARGE_READ: usize = 128 << 10;
/// The size of a read once a budget is used up. Streams then slow down, and none has to wait for
/// another.
const SMALL_READ: usize = 4 << 10;
const DESTINATION_BUDGET: usize = 4 << 20;
const TOTAL_BUDGET: usize = 64 << 20;
/// How long a stream may be silent after one end has closed.
const HALF_CLOSED_TIME: Duration = Duration::from_secs(30);

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; LARGE_READ]);
}

/// Where a stream's buffers are counted.
#[derive(Clone, Copy)]
pub struct Accounts<'a> {
    pub own: &'a Usage,
    pub totals: &'a Totals,
}

impl Accounts<'_> {
    fn read_size(&self) -> usize {
        let has_room = self.own.buffered_bytes.get() < DESTINATION_BUDGET
            && self.totals.usage.buffered_bytes.get() < TOTAL_BUDGET;
        if has_room { LARGE_READ } else { SMALL_READ }
    }

    fn hold(&self, bytes: Vec<u8>) -> Option<Held> {
        (!bytes.is_empty()).then(|| Held {
            _shares: [self.own, &self.totals.usage]
                .map(|usage| usage.buffered_bytes.take(bytes.len())),
            bytes,
            written: 0,
        })
    }
}

/// Bytes that the other end could not take at once.
struct Held {
    bytes: Vec<u8>,
    written: usize,
    _shares: [Reservation; 2],
}

/// One direction of a stream.
struct Flow<'a> {
    accounts: Accounts<'a>,
    bytes: &'a Counter,
    held: Option<Held>,
    stage: FlowState,
    last_active: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum FlowState {
    Copying,
    /// The sender has closed, and the receiver is being told.
    Closing,
    Closed,
}

pub struct Relay<'a> {
    to_cluster: Flow<'a>,
    to_caller: Flow<'a>,
}

impl<'a> Relay<'a> {
    /// `early_bytes` go to the cluster first.
    pub fn new(accounts: Accounts<'a>, early_bytes: Vec<u8>) -> Self {
        let flow = |bytes: &'a Counter, first: Vec<u8>| Flow {
            accounts,
            bytes,
            held: accounts.hold(first),
            stage: FlowState::Copying,
            last_active: Instant::now(),
        };
        Self {
            to_cluster: flow(&accounts.totals.bytes_to_clusters, early_bytes),
            to_caller: flow(&accounts.totals.bytes_to_callers, Vec::new()),
        }
    }

    /// Runs until both ends have closed, one has failed, or the stream's time is up.
    pub async fn run(
        &mut self,
        caller: &mut (impl AsyncRead + AsyncWrite + Unpin),
        cluster: &mut (impl AsyncRead + AsyncWrite + Unpin),
        drain_deadline: &SetOnce<Instant>,
    ) -> io::Result<()> {
        let mut draining = pin!(drain_deadline.wait());
        let mut deadline = None;
        let mut timer = pin!(sleep_until(Instant::now()));
        poll_fn(|cx| {
            let sent = self.to_cluster.poll(cx, caller, cluster)?;
            let received = self.to_caller.poll(cx, cluster, caller)?;
            if sent.is_ready() && received.is_ready() {
                return Poll::Ready(Ok(()));
            }
            if deadline.is_none()
                && let Poll::Ready(set) = draining.as_mut().poll(cx)
            {
                deadline = Some(*set);
            }
            let Some(end) = self.end(deadline) else {
                return Poll::Pending;
            };
            timer.as_mut().reset(end);
            timer.as_mut().poll(cx).map(Ok)
        })
        .await
    }

    /// When to close the stream, if nothing more passes.
    fn end(&self, drain_deadline: Option<Instant>) -> Option<Instant> {
        let flows = [&self.to_cluster, &self.to_caller];
        let last_active = self.to_cluster.last_active.max(self.to_caller.last_active);
        let is_half_closed = flows.iter().any(|flow| flow.stage != FlowState::Copying);
        let for_a_close = is_half_closed.then(|| last_active + HALF_CLOSED_TIME);
        // The proxy cannot see requests, but a stream that has been quiet for longer is less likely
        // to have one in flight. Closing quiet streams first also spreads the callers' move to
        // other replicas over time.
        let for_a_drain = drain_deadline.map(|deadline| last_active + (deadline - last_active) / 2);
        for_a_close.into_iter().chain(for_a_drain).min()
    }
}

impl Flow<'_> {
    /// Ready once the sender's close has been passed on.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut (impl AsyncRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        while self.stage == FlowState::Copying {
            ready!(self.poll_write_held(cx, to))?;
            let copied =
                SCRATCH.with_borrow_mut(|scratch| self.poll_copy(cx, from, to, scratch))?;
            if copied.is_pending() {
                // A tunnel through an https proxy keeps bytes back until it is flushed.
                ready!(Pin::new(&mut *to).poll_flush(cx))?;
                return Poll::Pending;
            }
        }
        if self.stage == FlowState::Closing {
            ready!(Pin::new(to).poll_shutdown(cx))?;
            self.stage = FlowState::Closed;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write_held(
        &mut self,
        cx: &mut Context<'_>,
        to: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        while let Some(held) = &mut self.held {
            let written = ready!(Pin::new(&mut *to).poll_write(cx, &held.bytes[held.written..]))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.last_active = Instant::now();
            held.written += written;
            if held.written == held.bytes.len() {
                self.held = None;
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Reads once, writes what can be written at once, and holds the rest.
    fn poll_copy(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut (impl AsyncRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
        scratch: &mut [u8],
    ) -> Poll<io::Result<()>> {
        let mut buffer = ReadBuf::new(&mut scratch[..self.accounts.read_size()]);
        ready!(Pin::new(from).poll_read(cx, &mut buffer))?;
        self.last_active = Instant::now();
        let read = buffer.filled();
        if read.is_empty() {
            self.stage = FlowState::Closing;
            return Poll::Ready(Ok(()));
        }
        let written = match Pin::new(to).poll_write(cx, read)? {
            Poll::Ready(written) => written,
            Poll::Pending => 0,
        };
        self.bytes.inc_by(read.len() as u64);
        self.held = self.accounts.hold(read[written..].to_vec());
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
        task::JoinHandle,
        time::sleep,
    };

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[derive(Default)]
    struct Bench {
        usage: Usage,
        totals: Totals,
        drain_deadline: SetOnce<Instant>,
    }

    struct Ends {
        caller: DuplexStream,
        cluster: DuplexStream,
        /// Returns the time at which the relay ended.
        relay: JoinHandle<Instant>,
    }

    /// `window` is how much the caller takes without reading.
    fn start(bench: &Arc<Bench>, window: usize) -> Ends {
        let (caller, mut near) = duplex(window);
        let (cluster, mut far) = duplex(LARGE_READ);
        let bench = bench.clone();
        let relay = tokio::spawn(async move {
            let accounts = Accounts {
                own: &bench.usage,
                totals: &bench.totals,
            };
            let mut relay = Relay::new(accounts, b"early ".to_vec());
            relay
                .run(&mut near, &mut far, &bench.drain_deadline)
                .await
                .unwrap();
            Instant::now()
        });
        Ends {
            caller,
            cluster,
            relay,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn every_byte_arrives_in_order_also_after_the_other_end_has_closed() {
        let bench = Arc::default();
        for window in [1000, 5000, LARGE_READ * 2] {
            let Ends {
                mut caller,
                mut cluster,
                relay,
            } = start(&bench, window);
            let mut random = fastrand::Rng::with_seed(window as u64);
            let answer: Vec<u8> = (0..300_000).map(|_| random.u8(..)).collect();
            caller.write_all(b"question").await.unwrap();
            caller.shutdown().await.unwrap();
            let (mut asked, mut answered) = (Vec::new(), Vec::new());
            let serve = async {
                cluster.read_to_end(&mut asked).await.unwrap();
                cluster.write_all(&answer).await.unwrap();
                cluster.shutdown().await.unwrap();
            };
            tokio::join!(serve, caller.read_to_end(&mut answered))
                .1
                .unwrap();
            assert_eq!(asked, b"early question");
            assert!(answered == answer);
            relay.await.unwrap();
        }
        assert_eq!(bench.totals.usage.buffered_bytes.get(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn callers_that_stop_reading_hold_little_more_than_the_budget() {
        let bench = Arc::default();
        let mut stalled = Vec::new();
        for _ in 0..200 {
            let mut ends = start(&bench, 16);
            ends.cluster.write_all(&[0; LARGE_READ]).await.unwrap();
            stalled.push(ends);
        }
        sleep(SECOND).await;
        let held = bench.usage.buffered_bytes.get();
        let bound = DESTINATION_BUDGET + LARGE_READ + stalled.len() * SMALL_READ;
        assert!((DESTINATION_BUDGET..bound).contains(&held), "{held}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_cluster_cannot_keep_a_stream_whose_caller_has_closed() {
        let mut ends = start(&Arc::default(), 16);
        sleep(SECOND * 1000).await;
        ends.caller.shutdown().await.unwrap();
        let closed = Instant::now();
        assert_eq!(ends.relay.await.unwrap() - closed, HALF_CLOSED_TIME);
    }

    #[tokio::test(start_paused = true)]
    async fn a_drain_ends_an_idle_stream_at_once_and_gives_a_request_time() {
        let bench = Arc::default();
        let idle = start(&bench, 16);
        let mut asking = start(&bench, 16);
        sleep(SECOND * 100).await;
        asking.caller.write_all(b"question").await.unwrap();
        sleep(SECOND).await;
        let stopped = Instant::now();
        bench.drain_deadline.set(stopped + SECOND * 15).unwrap();
        assert_eq!(idle.relay.await.unwrap(), stopped);
        assert_eq!(asking.relay.await.unwrap() - stopped, SECOND * 7);
    }
}
