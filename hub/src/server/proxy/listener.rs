//! Accepts the proxy's callers, and drains them when the hub stops.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use futures::future::BoxFuture;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Proxy, caller, passwords::Passwords};
use crate::{config::ProxyConfig, server::listener::accept};

/// When another replica stops, all its callers arrive at once.
const BACKLOG: u32 = 4096;
/// Callers that have not been answered or given a stream yet.
const MAX_WAITING: usize = 256;
/// How long a caller may take over its request while others wait to be accepted.
const CROWDED_READ_TIME: Duration = Duration::from_secs(1);
const DRAIN_TIME: Duration = Duration::from_secs(15);

pub struct ProxyListener {
    socket: TcpListener,
    address: SocketAddr,
    passwords: Option<Arc<Passwords>>,
}

/// One of the [`MAX_WAITING`] places.
pub struct Place {
    _permit: OwnedSemaphorePermit,
    crowded: Arc<Notify>,
}

impl Place {
    /// Waits until the holder has had its time, and someone else needs the place.
    pub async fn until_needed(&self) {
        sleep(CROWDED_READ_TIME).await;
        self.crowded.notified().await;
    }
}

struct Places {
    free: Arc<Semaphore>,
    crowded: Arc<Notify>,
}

impl Places {
    async fn take(&self) -> Place {
        loop {
            let free = self.free.clone().acquire_owned();
            if let Ok(Ok(permit)) = timeout(CROWDED_READ_TIME / 20, free).await {
                return Place {
                    _permit: permit,
                    crowded: self.crowded.clone(),
                };
            }
            self.crowded.notify_waiters();
        }
    }
}

impl ProxyListener {
    /// If there is a password file, this also gives the task that reloads it.
    pub fn bind(config: &ProxyConfig) -> anyhow::Result<(Self, Option<BoxFuture<'static, ()>>)> {
        let file = config.password_file.clone();
        let (passwords, reloading) = file.map(Passwords::from_file).transpose()?.unzip();
        let socket = listen(config.listen)
            .with_context(|| format!("the proxy cannot listen on {}", config.listen))?;
        let listener = Self {
            address: socket.local_addr()?,
            socket,
            passwords,
        };
        Ok((listener, reloading))
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn passwords(&self) -> Option<Arc<Passwords>> {
        self.passwords.clone()
    }

    /// Serves until `stop`. Then it closes the port, and gives the streams time to end.
    pub async fn serve(self, proxy: Arc<Proxy>, stop: CancellationToken) {
        let callers = TaskTracker::new();
        let places = Places {
            free: Arc::new(Semaphore::new(MAX_WAITING)),
            crowded: Arc::default(),
        };
        tracing::info!(address = %self.address, "the proxy is listening");
        let next_caller = async || (places.take().await, accept(&self.socket).await);
        while let Some((place, socket)) = stop.run_until_cancelled(next_caller()).await {
            // It fails only if the caller has hung up already.
            if tune(&socket).is_ok() {
                callers.spawn(caller::serve(proxy.clone(), socket, place));
            }
        }
        drop(self.socket);
        let deadline = Instant::now() + DRAIN_TIME;
        // Nothing else sets it.
        let _ = proxy.drain_deadline.set(deadline);
        tracing::info!(streams = callers.len(), "the proxy is draining");
        callers.close();
        // What has not finished by then ends with the process.
        let _ = timeout_at(deadline, callers.wait()).await;
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn tune(socket: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(socket);
    // Otherwise the kernel queues megabytes for each caller that has stopped reading.
    #[cfg(target_os = "linux")]
    socket.set_tcp_notsent_lowat(128 << 10)?;
    // Frees the streams of a caller whose host has gone.
    let keepalive = TcpKeepalive::new()
        .with_time(Duration::from_secs(60))
        .with_interval(Duration::from_secs(10))
        .with_retries(3);
    socket.set_tcp_keepalive(&keepalive)
}
