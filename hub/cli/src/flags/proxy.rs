//! The flags of the CONNECT proxy.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::ensure;
use clap::{Args, value_parser};
use clusterhub_core::config::{ProxyConfig, allow::AllowPattern};

#[derive(Args)]
pub struct Proxy {
    /// Where to serve an HTTP CONNECT proxy, for other controllers' HTTPS_PROXY; by default nowhere
    #[arg(long, value_name = "ADDRESS", value_parser = super::listen)]
    proxy_listen: Option<SocketAddr>,
    /// The proxy's passwords, one to a line, reloaded on change; must be given unless
    /// --proxy-listen is loopback
    #[arg(long, value_name = "FILE", requires = "proxy_listen")]
    proxy_password_file: Option<PathBuf>,
    /// Other destinations to pass through, separated by commas, such as *.example:443
    #[arg(
        long,
        value_name = "PATTERNS",
        value_delimiter = ',',
        requires = "proxy_listen"
    )]
    proxy_allow: Vec<AllowPattern>,
    /// The most streams that this replica holds, as far as its limit on open files allows
    #[arg(
        long,
        value_name = "N",
        default_value = "50000",
        value_parser = value_parser!(u32).range(1..),
    )]
    proxy_max_streams: u32,
    /// The most streams that it holds to one cluster, and to all of --proxy-allow together
    #[arg(
        long,
        value_name = "N",
        default_value = "1000",
        value_parser = value_parser!(u32).range(1..),
    )]
    proxy_max_cluster_streams: u32,
}

impl Proxy {
    /// None if the proxy is off.
    pub fn config(&self) -> anyhow::Result<Option<ProxyConfig>> {
        let Some(listen) = self.proxy_listen else {
            return Ok(None);
        };
        ensure!(
            self.proxy_password_file.is_some() || listen.ip().is_loopback(),
            "--proxy-listen {listen} is open to other hosts; add --proxy-password-file"
        );
        Ok(Some(ProxyConfig {
            listen,
            password_file: self.proxy_password_file.clone(),
            allow: self.proxy_allow.clone(),
            max_streams: self.proxy_max_streams as usize,
            max_cluster_streams: self.proxy_max_cluster_streams as usize,
        }))
    }
}
