//! The flags of the port at which agents connect.

use std::net::SocketAddr;

use clap::Args;

#[derive(Args)]
pub struct Tunnel {
    /// Where to accept the agents of joined clusters; by default nowhere
    #[arg(id = "tunnel_listen", long = "tunnel-listen", value_name = "ADDRESS")]
    #[arg(value_parser = super::listen, conflicts_with = "standalone")]
    pub listen: Option<SocketAddr>,
}
