//! The flags of the gateway.

use std::{net::SocketAddr, time::Duration};

use clap::{Args, value_parser};
use clusterhub_core::config::{AccessReviewConfig, GatewayConfig};

#[derive(Args)]
pub struct Gateway {
    /// Where to serve each cluster's API to callers with a token of the management cluster; by
    /// default nowhere
    #[arg(long, value_name = "ADDRESS", value_parser = super::listen)]
    #[arg(requires = "certificate", conflicts_with = "standalone")]
    gateway_listen: Option<SocketAddr>,
    /// The most requests that this replica has open; one user or cluster gets half of what is free
    #[arg(long, value_name = "N", default_value = "2000", value_parser = value_parser!(u32).range(1..))]
    gateway_max_streams: u32,
    /// The most that it has open to one cluster; one user gets half of what is free
    #[arg(long, value_name = "N", default_value = "400", value_parser = value_parser!(u32).range(1..))]
    gateway_max_cluster_streams: u32,
}

impl Gateway {
    /// None if the gateway is off.
    pub fn config(&self, grace: Duration) -> Option<GatewayConfig> {
        Some(GatewayConfig {
            listen: self.gateway_listen?,
            access_review: AccessReviewConfig { grace },
            max_streams: self.gateway_max_streams as usize,
            max_cluster_streams: self.gateway_max_cluster_streams as usize,
        })
    }
}
