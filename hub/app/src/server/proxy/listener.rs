//! Accepts the proxy's callers, and drains them when the hub stops.
//!
//! Callers are served on threads of their own, each with its own runtime. So their bytes never wait
//! behind a reconcile or the decoding of a list, and no stream is handed from thread to thread.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use futures::future::BoxFuture;
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::{
    net::TcpListener,
    runtime,
    task::JoinSet,
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Proxy, caller, passwords::Passwords};
use crate::{
    config::ProxyConfig,
    server::{listener::accept, waiting::Places},
};

/// Callers that have not been answered or given a stream yet.
const MAX_WAITING: usize = 256;
/// How long a caller may take over its request while others wait to be accepted.
const CROWDED_READ_TIME: Duration = Duration::from_secs(1);
/// When another replica stops, all its callers arrive at once.
const BACKLOG: i32 = 4096;
/// Each is woken for every new caller, so more would cost more than they bring.
const MAX_THREADS: usize = 4;
const DRAIN_TIME: Duration = Duration::from_secs(15);

pub struct ProxyListener {
    socket: std::net::TcpListener,
    address: SocketAddr,
    passwords: Option<Arc<Passwords>>,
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
        let places = Places::new(MAX_WAITING, CROWDED_READ_TIME);
        // Half of the cores are left to the rest of the hub.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut threads = JoinSet::new();
        for _ in 0..(cores / 2).clamp(1, MAX_THREADS) {
            let socket = self.socket.try_clone();
            let worker = Worker {
                proxy: proxy.clone(),
                places: places.clone(),
            };
            threads.spawn_blocking(move || {
                let runtime = runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()?;
                runtime.block_on(worker.serve(socket?))
            });
        }
        drop(self.socket);
        tracing::info!(address = %self.address, "the proxy is listening");
        let failure = stop.run_until_cancelled(threads.join_next()).await;
        if failure.is_some() {
            tracing::error!(?failure, "a thread of the proxy has ended");
        }
        // Nothing else sets it.
        let _ = proxy.drain_deadline.set(Instant::now() + DRAIN_TIME);
        tracing::info!(
            streams = proxy.totals.usage.streams.get(),
            "the proxy is draining"
        );
        while threads.join_next().await.is_some() {}
    }
}

/// One thread's share of the callers.
struct Worker {
    proxy: Arc<Proxy>,
    places: Places,
}

impl Worker {
    async fn serve(self, socket: std::net::TcpListener) -> io::Result<()> {
        let socket = TcpListener::from_std(socket)?;
        let callers = TaskTracker::new();
        let next_caller = async || (self.places.take().await, accept(&socket).await);
        let deadline = loop {
            tokio::select! {
                deadline = self.proxy.drain_deadline.wait() => break *deadline,
                (place, stream) = next_caller() => {
                    callers.spawn(caller::serve(self.proxy.clone(), stream, place));
                }
            }
        };
        drop(socket);
        callers.close();
        // What has not finished by then ends with this thread's runtime.
        let _ = timeout_at(deadline, callers.wait()).await;
        Ok(())
    }
}

/// Each caller's socket inherits the options.
fn listen(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_reuse_address(true)?;
    // Otherwise the kernel queues megabytes for each caller that has stopped reading.
    #[cfg(target_os = "linux")]
    socket.set_tcp_notsent_lowat(128 << 10)?;
    // Frees the streams of a caller whose host has gone.
    let keepalive = TcpKeepalive::new()
        .with_time(Duration::from_secs(60))
        .with_interval(Duration::from_secs(10))
        .with_retries(3);
    socket.set_tcp_keepalive(&keepalive)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
