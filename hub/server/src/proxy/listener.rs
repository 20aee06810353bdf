//! Accepts the proxy's callers, and drains them when the hub stops.
//!
//! Callers are served on threads of their own, each with its own runtime. So their bytes never wait
//! behind a reconcile or the decoding of a list, and no stream is handed from thread to thread.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use clusterhub_core::{
    config::{PasswordSource, ProxyConfig},
    net::{
        runtime::{SeparateRuntime, threads_for_a_port},
        socket::{accept, limit_unsent_bytes, listen},
        waiting::PendingConnections,
    },
};
use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use socket2::{Socket, TcpKeepalive};
use tokio::{
    net::TcpListener,
    time::{Instant, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Proxy, caller, passwords::Passwords};

/// Callers that have not been answered or given a stream yet.
const MAX_WAITING: usize = 256;
/// How long a caller may take over its request while others wait to be accepted.
const CROWDED_READ_TIME: Duration = Duration::from_secs(1);
const DRAIN_TIME: Duration = Duration::from_secs(15);

pub struct ProxyListener {
    socket: std::net::TcpListener,
    address: SocketAddr,
    passwords: Option<Arc<Passwords>>,
    runtimes: Vec<SeparateRuntime>,
}

impl ProxyListener {
    /// If there is a password file, this also returns the task that reloads it.
    pub fn bind(config: &ProxyConfig) -> anyhow::Result<(Self, Option<BoxFuture<'static, ()>>)> {
        let (passwords, reloading) = match &config.passwords {
            Some(PasswordSource::File(path)) => Some(Passwords::from_file(path.clone())?).unzip(),
            Some(PasswordSource::Secret(_)) => (Some(Arc::default()), None),
            None => (None, None),
        };
        let socket = listen(config.listen, tune)
            .with_context(|| format!("the proxy cannot listen on {}", config.listen))?;
        let runtimes = (0..threads_for_a_port()).map(|_| SeparateRuntime::new("proxy", 1));
        let listener = Self {
            runtimes: runtimes.collect::<io::Result<_>>()?,
            address: socket.local_addr()?,
            socket,
            passwords,
        };
        Ok((listener, reloading))
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn passwords(&self) -> Option<Arc<Passwords>> {
        self.passwords.clone()
    }

    /// Serves until `stop`, then closes the port and gives the streams time to end.
    pub async fn serve(self, proxy: Arc<Proxy>, stop: CancellationToken) {
        let pending = PendingConnections::new(MAX_WAITING, CROWDED_READ_TIME);
        let mut threads = FuturesUnordered::new();
        for runtime in &self.runtimes {
            let socket = self.socket.try_clone();
            let worker = Worker {
                proxy: proxy.clone(),
                pending: pending.clone(),
            };
            threads.push(runtime.spawn(async { worker.serve(socket?).await }));
        }
        drop(self.socket);
        tracing::info!(address = %self.address, "the proxy is listening");
        let failure = stop.run_until_cancelled(threads.next()).await;
        if failure.is_some() {
            tracing::error!(?failure, "a thread of the proxy has ended");
        }
        // Nothing else sets the deadline, so this cannot fail.
        let _ = proxy.drain_deadline.set(Instant::now() + DRAIN_TIME);
        tracing::info!(
            streams = proxy.totals.usage.streams.get(),
            "the proxy is draining"
        );
        while threads.next().await.is_some() {}
    }
}

/// One thread's share of the callers.
struct Worker {
    proxy: Arc<Proxy>,
    pending: PendingConnections,
}

impl Worker {
    async fn serve(self, socket: std::net::TcpListener) -> io::Result<()> {
        let socket = TcpListener::from_std(socket)?;
        let callers = TaskTracker::new();
        let next_caller = async || (self.pending.take().await, accept(&socket).await);
        let deadline = loop {
            tokio::select! {
                deadline = self.proxy.drain_deadline.wait() => break *deadline,
                (slot, stream) = next_caller() => {
                    callers.spawn(caller::serve(self.proxy.clone(), stream, slot));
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

pub fn tune(socket: &Socket) -> io::Result<()> {
    // Otherwise the kernel queues megabytes for each caller that has stopped reading.
    limit_unsent_bytes(socket, 128 << 10)?;
    // Frees the streams of a caller whose host has gone.
    let keepalive = TcpKeepalive::new()
        .with_time(Duration::from_secs(60))
        .with_interval(Duration::from_secs(10))
        .with_retries(3);
    socket.set_tcp_keepalive(&keepalive)
}
