//! The port at which agents connect. It is open to the internet, so a stranger gets little of it.

mod connection;
mod owner;
mod ration;
mod turns;

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroU32,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use governor::{Quota, RateLimiter};
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use turns::Turns;

use super::{listener::accept, waiting::Places};
use crate::sources::agents::Agents;

/// After a restart, all agents arrive within seconds.
const BACKLOG: i32 = 4096;
/// Connections that have not said who they are.
const MAX_STRANGERS: usize = 1024;
/// How long one of those may take while others wait. A satellite link needs most of it.
const CROWDED_TIME: Duration = Duration::from_secs(5);
/// Each costs up to two TLS handshakes. Further ones wait in the backlog.
const CONNECTIONS_A_SECOND: NonZeroU32 = NonZeroU32::new(300).expect("it is not zero");
const CONNECTION_BURST: NonZeroU32 = NonZeroU32::new(1000).expect("it is not zero");

pub struct TunnelListener {
    socket: TcpListener,
    address: SocketAddr,
}

impl TunnelListener {
    pub fn bind(address: SocketAddr) -> anyhow::Result<Self> {
        let socket =
            listen(address).with_context(|| format!("cannot listen for agents on {address}"))?;
        Ok(Self {
            address: socket.local_addr()?,
            socket,
        })
    }

    /// Where the other replicas reach it.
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
        // Until the hub has a CA, connections wait in the backlog.
        agents.until_ready().await;
        let places = Places::new(MAX_STRANGERS, CROWDED_TIME);
        let quota = Quota::per_second(CONNECTIONS_A_SECOND).allow_burst(CONNECTION_BURST);
        let pace = RateLimiter::direct(quota);
        let turns = Arc::new(Turns::default());
        loop {
            pace.until_ready().await;
            let place = places.take().await;
            let socket = accept(&self.socket).await;
            tokio::spawn(connection::serve(
                agents.clone(),
                turns.clone(),
                socket,
                place,
            ));
        }
    }
}

/// Each agent's socket inherits the options.
fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_reuse_address(true)?;
    // What the kernel has taken cannot be overtaken, so one stream's upload would delay the others.
    #[cfg(target_os = "linux")]
    socket.set_tcp_notsent_lowat(16 << 10)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}
