//! The soak's two replicas, with every feature on. Each is replaced as a Deployment would do it.

use std::{net::SocketAddr, path::Path};

use rustix::process::Signal;
use testbed::{
    Hub, Kubeconfig, Proxy, hub::gateway_flags, ports::free_port, process::Scratch, until,
};

use super::output::assert_log_is_clean;

/// All clusters are one server, so only the first gets the reconcilers that write.
const ARGS: [&str; 13] = [
    "--leader-elect",
    "--auth=kubernetes",
    "--memory-limit=1024",
    "--proxy-listen=127.0.0.1:0",
    "--host-endpoints=writes",
    "--load-balancers=writes",
    "--load-balancer-backend-cidrs=198.18.0.0/16",
    "--capi-pause-after=1s",
    "--pause-max-fraction=1",
    "--publish-cluster-profiles",
    "--backoff-max=3s",
    "--retry-max=5s",
    "--log-level=trace",
];

pub struct Replicas<'a> {
    pub hubs: Vec<Hub>,
    /// An agent's link leads to one of these, and each successor listens there again.
    pub tunnel_addresses: [SocketAddr; 2],
    pub binary: &'a Path,
    /// Both reach the management cluster through one link.
    management: Kubeconfig,
    token: String,
    gateway_flags: [String; 3],
    _certificates: Scratch,
    started: usize,
}

impl<'a> Replicas<'a> {
    /// The hubs' REST clients sign in with `token`.
    pub async fn start(binary: &'a Path, uplink: &Proxy, token: &str) -> Self {
        let certificates = Scratch::default();
        let mut replicas = Self {
            hubs: Vec::new(),
            tunnel_addresses: [(); 2].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port()))),
            binary,
            management: Kubeconfig::of(&uplink.url(), "hub"),
            token: token.into(),
            gateway_flags: gateway_flags(&certificates),
            _certificates: certificates,
            started: 0,
        };
        for position in 0..2 {
            let hub = replicas.start_one(position).await;
            replicas.hubs.push(hub);
        }
        replicas
    }

    async fn start_one(&mut self, position: usize) -> Hub {
        self.started += 1;
        let own = [
            format!("--replica-id=replica-{}", self.started),
            format!("--tunnel-listen={}", self.tunnel_addresses[position]),
        ];
        let mut args = Vec::from(ARGS);
        args.extend(own.iter().chain(&self.gateway_flags).map(String::as_str));
        let mut hub = Hub::start(self.binary, &self.management, &args, &[]).await;
        hub.sign_in(&self.token);
        hub
    }

    pub async fn kill_and_replace(&mut self, position: usize) {
        let process = &mut self.hubs[position].process;
        process.signal(Signal::KILL);
        // The next one needs its port.
        until(async || process.exited(), Option::is_some).await;
        self.replace(position).await;
    }

    pub async fn stop_and_replace(&mut self, position: usize) {
        self.hubs[position].stop().await;
        self.replace(position).await;
    }

    pub async fn stop_all(&mut self) {
        for hub in &mut self.hubs {
            hub.stop().await;
        }
    }

    /// After [`Self::stop_all`].
    pub async fn replace_all(&mut self, token: &str) {
        self.token = token.into();
        for position in 0..2 {
            self.replace(position).await;
        }
    }

    async fn replace(&mut self, position: usize) {
        assert_log_is_clean(&self.hubs[position].process);
        self.hubs[position] = self.start_one(position).await;
    }

    /// Those of earlier replicas were checked when they ended.
    pub fn assert_logs_are_clean(&self) {
        for hub in &self.hubs {
            assert_log_is_clean(&hub.process);
        }
    }
}
