//! The flags of the CONNECT proxy.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::ensure;
use clap::{Args, value_parser};
use clusterhub_core::config::{PasswordSecret, PasswordSource, ProxyConfig, allow::AllowPattern};

use crate::management::object_name;

#[derive(Args)]
pub struct Proxy {
    /// Where to serve an HTTP CONNECT proxy, for other controllers' HTTPS_PROXY; by default nowhere
    #[arg(long, value_name = "ADDRESS", value_parser = super::listen)]
    proxy_listen: Option<SocketAddr>,
    /// The proxy's passwords, one to a line, reloaded on change; must be given unless
    /// --proxy-listen is loopback
    #[arg(long, value_name = "FILE", requires = "proxy_listen")]
    proxy_password_file: Option<PathBuf>,
    /// In place of that file, a Secret in the hub's namespace, which it makes if it is missing
    #[arg(long, value_name = "NAME", requires = "proxy_listen", value_parser = object_name)]
    #[arg(conflicts_with_all = ["proxy_password_file", "standalone"])]
    proxy_password_secret: Option<String>,
    /// The namespaces that get the Secret clusterhub-proxy, with the proxy's URL; separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    #[arg(requires_all = ["proxy_password_secret", "proxy_service"])]
    proxy_url_namespaces: Vec<String>,
    /// The address in that URL
    #[arg(long, value_name = "HOST:PORT", requires = "proxy_url_namespaces")]
    proxy_service: Option<cluster_tracker::Address>,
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
        let secret = self
            .proxy_password_secret
            .clone()
            .map(|name| PasswordSecret {
                name,
                service: self
                    .proxy_service
                    .as_ref()
                    .map(ToString::to_string)
                    .unwrap_or_default(),
                url_namespaces: self.proxy_url_namespaces.clone(),
            });
        let file = self.proxy_password_file.clone().map(PasswordSource::File);
        let passwords = file.or(secret.map(PasswordSource::Secret));
        ensure!(
            passwords.is_some() || listen.ip().is_loopback(),
            "--proxy-listen {listen} is open to other hosts; add --proxy-password-file"
        );
        Ok(Some(ProxyConfig {
            listen,
            passwords,
            allow: self.proxy_allow.clone(),
            max_streams: self.proxy_max_streams as usize,
            max_cluster_streams: self.proxy_max_cluster_streams as usize,
        }))
    }
}
