//! Recognises the hub's own ports.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use cluster_tracker::Address;
use tokio::net::TcpStream;

#[derive(Clone, Copy)]
pub struct OwnAddresses {
    pub proxy: SocketAddr,
    pub server: SocketAddr,
}

impl OwnAddresses {
    /// Whether an address is this proxy's own IP address and port. A DNS name for the proxy, such
    /// as its Service's, is recognised only once a dial comes back with the hub's `Via` header.
    pub fn is_the_proxy(&self, address: &Address) -> bool {
        let ip = match address.host() {
            "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
            host => host.parse::<IpAddr>(),
        };
        ip.is_ok_and(|ip| reaches(self.proxy, SocketAddr::new(ip, address.port()), None))
    }

    /// Whether a connected socket leads to this host's `port`. The check comes after the dial,
    /// since any name may resolve to the hub. REST on loopback authenticates nobody, and must not
    /// be opened to the proxy's callers.
    pub fn is_peer_of(&self, socket: &TcpStream, port: u16) -> bool {
        let listeners = [self.proxy, self.server];
        if listeners.iter().all(|listener| listener.port() != port) {
            return false;
        }
        let (Ok(peer), Ok(local)) = (socket.peer_addr(), socket.local_addr()) else {
            return false;
        };
        listeners
            .into_iter()
            .any(|listener| reaches(listener, peer, Some(local.ip())))
    }
}

/// `source` is the local address of a connection to the target. It equals the target if that is on
/// this host.
fn reaches(listener: SocketAddr, target: SocketAddr, source: Option<IpAddr>) -> bool {
    let ip = target.ip().to_canonical();
    let is_this_host = ip.is_loopback() || source.is_some_and(|from| from.to_canonical() == ip);
    let listens_there = if listener.ip().is_unspecified() {
        is_this_host
    } else {
        listener.ip().to_canonical() == ip
    };
    listens_there && listener.port() == target.port()
}
