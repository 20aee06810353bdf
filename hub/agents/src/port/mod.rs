//! The port at which agents connect. The port is open to the internet, so unauthenticated peers get
//! few connections, bytes and CPU.

mod connection;
mod health_check;
mod owner;
mod read_limit;

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroU32,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use clusterhub_core::net::{
    runtime::SeparateRuntime,
    socket::{accept, limit_unsent_bytes, listen},
    waiting::PendingConnections,
};
use governor::{Quota, RateLimiter};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::joined::Agents;

/// The most connections that have not authenticated yet.
const MAX_UNAUTHENTICATED: usize = 1024;
/// How long a connection may take to authenticate while others wait. A satellite link needs most of
/// this.
const CROWDED_TIME: Duration = Duration::from_secs(5);
/// Each connection costs up to two TLS handshakes. Further ones wait in the backlog.
const CONNECTIONS_A_SECOND: NonZeroU32 = NonZeroU32::new(300).expect("it is not zero");
const CONNECTION_BURST: NonZeroU32 = NonZeroU32::new(1000).expect("it is not zero");

pub struct TunnelListener {
    socket: TcpListener,
    address: SocketAddr,
    /// Handshakes run on one thread of their own. Hundreds arrive together, and would otherwise
    /// delay every cluster's next event. Each connection keeps this runtime alive, since it also
    /// drives the heartbeats' timers.
    handshakes: Arc<SeparateRuntime>,
}

impl TunnelListener {
    pub fn bind(address: SocketAddr) -> anyhow::Result<Self> {
        // Bytes in the kernel's send buffer cannot be overtaken, so with a large buffer one
        // stream's upload would delay the others.
        let socket = listen(address, |socket| limit_unsent_bytes(socket, 16 << 10))
            .with_context(|| format!("cannot listen for agents on {address}"))?;
        Ok(Self {
            address: socket.local_addr()?,
            socket: TcpListener::from_std(socket)?,
            handshakes: Arc::new(SeparateRuntime::new("handshakes", 1)?),
        })
    }

    /// The address at which the other replicas reach this port.
    pub fn url(&self, ip: IpAddr) -> String {
        format!("ws://{}", SocketAddr::new(ip, self.address.port()))
    }

    /// Accepts until `stop`. The open tunnels stay for the callers that are draining, and end with
    /// the process.
    pub async fn serve(self, agents: Arc<Agents>, stop: CancellationToken) {
        stop.run_until_cancelled(self.keep_accepting(agents)).await;
    }

    async fn keep_accepting(self, agents: Arc<Agents>) {
        tracing::info!(address = %self.address, "listening for agents");
        let pending = PendingConnections::new(MAX_UNAUTHENTICATED, CROWDED_TIME);
        let quota = Quota::per_second(CONNECTIONS_A_SECOND).allow_burst(CONNECTION_BURST);
        let accept_rate = RateLimiter::direct(quota);
        loop {
            accept_rate.until_ready().await;
            let slot = pending.take().await;
            let socket = accept(&self.socket).await;
            tokio::spawn(connection::serve(
                agents.clone(),
                self.handshakes.clone(),
                socket,
                slot,
            ));
        }
    }
}
