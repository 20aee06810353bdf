//! The HTTP/2 sockets of one connection.
//!
//! An idle connection has one. Another is opened when the server has sent a graceful GOAWAY, or has
//! no stream left but the probe's; an extra socket is closed once idle. Watches stay on a socket
//! that drains, as they do with client-go: moving them all would cause the next GOAWAY.

mod socket;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use parking_lot::Mutex;
pub(super) use socket::Slot;
pub(crate) use socket::SocketId;
use socket::{Driver, Socket};
use tokio::time::{Instant, sleep_until};

use super::{
    connection_state::{ConnectionState, Disconnect},
    deadline::Deadline,
    dial::Dialled,
    ping::Pinger,
    request_kind::Purpose,
};
use crate::{Reason, pacing::CoarseTimer, verdict::Failure};

/// The default limit of kube-apiserver, and the least that the HTTP/2 standard recommends.
const USUAL_MAX_STREAMS: usize = 100;

pub(super) struct Sockets {
    connection_state: Arc<ConnectionState>,
    timer: CoarseTimer,
    /// Oldest first.
    open: Mutex<Vec<Arc<Socket>>>,
    /// Held through a dial, so that requests which lack a stream together share one new socket.
    dialling: tokio::sync::Mutex<()>,
    /// A socket has been added since the cluster's UID was last read.
    pub unidentified: AtomicBool,
}

/// Why a socket's task ends.
enum End {
    Closed,
    MissedPing,
    NotNeeded,
}

impl Sockets {
    pub async fn open(
        first: Dialled,
        connection_state: Arc<ConnectionState>,
        timer: CoarseTimer,
    ) -> Result<Arc<Self>, Failure> {
        let sockets = Arc::new(Self {
            connection_state,
            timer,
            open: Mutex::default(),
            dialling: tokio::sync::Mutex::default(),
            unidentified: AtomicBool::new(false),
        });
        sockets.add(first).await?;
        Ok(sockets)
    }

    /// Finds a free stream, on a new socket if need be.
    pub async fn reserve(
        self: &Arc<Self>,
        purpose: Purpose,
        deadline: &Deadline,
    ) -> Result<Slot, Failure> {
        if let Some(slot) = self.free_slot(purpose) {
            return Ok(slot);
        }
        deadline.allow_for(self.connection_state.dialer.settings.connect_timeout);
        let _dialling = self.dialling.lock().await;
        if let Some(slot) = self.free_slot(purpose) {
            return Ok(slot);
        }
        if self.connection_state.is_lost() {
            return Err(self.gone("closed the connection"));
        }
        let added = Box::pin(self.dial()).await;
        if let Err(failure) = &added
            && !self.open.lock().iter().any(|one| one.takes_requests())
        {
            self.connection_state
                .lose(Disconnect::Failed(Box::new(failure.clone())));
        }
        added
    }

    pub fn newest_pinger(&self) -> Option<Arc<Pinger>> {
        Some(self.open.lock().last()?.pinger.clone())
    }

    fn free_slot(&self, purpose: Purpose) -> Option<Slot> {
        let open = self.open.lock();
        let socket = open.iter().find(|socket| has_room(socket, purpose))?;
        Some(Slot::on(socket))
    }

    async fn dial(self: &Arc<Self>) -> Result<Slot, Failure> {
        let dialled = self.connection_state.dialer.dial(true).await?;
        if !dialled.http2 {
            // Another server has taken over, so the prober must connect again.
            self.connection_state.lose(Disconnect::Closed);
            return Err(self.gone("no longer speaks HTTP/2"));
        }
        self.unidentified.store(true, SeqCst);
        self.add(dialled).await
    }

    /// Starts a socket's task, and reserves its first stream.
    async fn add(self: &Arc<Self>, dialled: Dialled) -> Result<Slot, Failure> {
        let known_limit = self.open.lock().last().map(|last| last.max_streams());
        let max_streams = known_limit.unwrap_or(USUAL_MAX_STREAMS);
        let (socket, driver) = Socket::open(dialled, max_streams).await?;
        let socket = Arc::new(socket);
        let slot = Slot::on(&socket);
        self.open.lock().push(socket.clone());
        let task = self.clone().run(socket, Box::new(driver));
        self.connection_state.spawn(task);
        Ok(slot)
    }

    async fn run(self: Arc<Self>, socket: Arc<Socket>, mut driver: Box<Driver>) {
        // The driver goes first, so that bytes which arrived while this process stalled count.
        let end = tokio::select! {
            biased;
            _ = &mut driver => End::Closed,
            end = self.keep_alive(&socket) => end,
        };
        let mut open = self.open.lock();
        open.retain(|other| other.id != socket.id);
        // If another socket is open, the connection is not lost, and that socket's pings check it.
        if !open.is_empty() {
            return;
        }
        match end {
            End::MissedPing => self.connection_state.lose(self.missed_ping()),
            End::Closed if !socket.is_draining() => self.connection_state.lose(Disconnect::Closed),
            End::Closed | End::NotNeeded => {}
        }
    }

    /// Pings a socket whenever it has been silent. Any bytes that move are as good as the answer.
    async fn keep_alive(&self, socket: &Socket) -> End {
        let settings = &self.connection_state.dialer.settings;
        let last_activity = &socket.pinger.last_activity;
        loop {
            let heard = last_activity.last();
            self.sleep_until(heard + settings.keepalive_interval).await;
            if self.retire_if_spare(socket) {
                return End::NotNeeded;
            }
            if last_activity.last() != heard {
                continue;
            }
            tokio::select! {
                biased;
                () = socket.pinger.round_trip() => continue,
                () = self.sleep_until(Instant::now() + settings.keepalive_timeout) => {}
            }
            if last_activity.last() == heard {
                return End::MissedPing;
            }
        }
    }

    async fn sleep_until(&self, time: Instant) {
        sleep_until(self.timer.align(time)).await;
    }

    fn retire_if_spare(&self, socket: &Socket) -> bool {
        let mut open = self.open.lock();
        let can_stand_in =
            |other: &Arc<Socket>| other.id != socket.id && has_room(other, Purpose::Work);
        let is_spare = socket.streams() == 0 && open.iter().any(can_stand_in);
        if is_spare {
            open.retain(|other| other.id != socket.id);
        }
        is_spare
    }

    fn missed_ping(&self) -> Disconnect {
        let limit = self.connection_state.dialer.settings.keepalive_timeout;
        let failure = Failure {
            waited: Some(limit),
            ..self.gone(&format!("did not answer a ping within {limit:?}"))
        };
        Disconnect::Failed(Box::new(failure))
    }

    fn gone(&self, how: &str) -> Failure {
        let address = &self.connection_state.dialer.endpoint.route.address;
        let message = format!("connection: {address} {how}; check the network");
        Failure::new(Reason::ConnectionLost, message)
    }
}

/// The last stream of each socket is reserved for the probe.
fn has_room(socket: &Socket, purpose: Purpose) -> bool {
    let limit = match purpose {
        Purpose::Probe => socket.max_streams(),
        Purpose::Work => socket.max_streams().saturating_sub(1),
    };
    socket.streams() < limit.max(1) && socket.takes_requests()
}
