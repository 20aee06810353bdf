//! `clusterhub sidecar`.

use std::{net::SocketAddr, time::Duration};

use anyhow::{anyhow, ensure};
use clap::Args;
use clusterhub_core::{config::durations, net::runtime::SeparateRuntime};
use clusterhub_server::sidecar::{self, SidecarConfig};

use crate::{flags, log::LogFlags, signals::until_stopped};

#[derive(Args)]
pub struct Sidecar {
    /// Where to serve the proxy; must be a loopback address
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:3128", value_parser = flags::listen)]
    listen: SocketAddr,
    /// The hub's proxy, with its password; without it, the sidecar dials every cluster itself
    #[arg(long, value_name = "URL")]
    hub_proxy: Option<String>,
    /// How long a cluster that the sidecar dials itself may take to answer a check
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = durations::from_flag)]
    keepalive_timeout: Duration,
    #[command(flatten)]
    log: LogFlags,
}

impl Sidecar {
    pub async fn run(self) -> anyhow::Result<()> {
        ensure!(
            self.listen.ip().is_loopback(),
            "--listen {} is open to other hosts; the sidecar serves only its own pod",
            self.listen
        );
        // Parsed here, since an error from clap would quote the password.
        let url = self.hub_proxy.filter(|url| !url.trim().is_empty());
        let hub = url.map(|url| url.parse()).transpose();
        let config = SidecarConfig {
            listen: self.listen,
            hub: hub.map_err(|problem| anyhow!("--hub-proxy {problem}"))?,
            keepalive_timeout: self.keepalive_timeout,
        };
        let _log = self.log.start();
        // One thread, so that its memory does not grow with the node's cores.
        let runtime = SeparateRuntime::new("sidecar", 1)?;
        until_stopped(async { runtime.spawn(sidecar::run(config)).await? }).await
    }
}
