//! Tells the failures of a dial that arise in this process or its host from those of the network.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    os::fd::{AsRawFd, RawFd},
};

use tokio::net::TcpSocket;

use crate::{Reason, verdict::Failure};

/// The same on Linux and macOS.
const ENFILE: i32 = 23;
const EMFILE: i32 = 24;

/// The system gives out the lowest descriptor that is free, so `highest` keeps all above it for the
/// rest of the process.
pub(super) fn open_socket(to: SocketAddr, highest: RawFd) -> io::Result<TcpSocket> {
    let socket = match to {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    if socket.as_raw_fd() > highest {
        return Err(io::Error::from_raw_os_error(EMFILE));
    }
    Ok(socket)
}

pub(super) fn of_error(error: &io::Error) -> Option<Failure> {
    let advice = match (error.raw_os_error(), error.kind()) {
        (Some(ENFILE | EMFILE), _) => "raise this process's limit on open files",
        (_, io::ErrorKind::OutOfMemory | io::ErrorKind::NetworkDown) => "check this host",
        _ => return None,
    };
    let message = format!("local: cannot open a socket: {error}; {advice}");
    Some(Failure::new(Reason::HubFault, message))
}

/// Looks for a local cause of a dial that has failed without naming one. Only the lack of a route to
/// an address that has answered before counts, since anyone may register an address that has none.
pub(super) fn find(last_reached: Option<SocketAddr>) -> Option<Failure> {
    let unspecified = match last_reached {
        Some(SocketAddr::V6(_)) => SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)),
        _ => SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
    };
    let socket = match UdpSocket::bind(unspecified) {
        Ok(socket) => socket,
        Err(error) => return of_error(&error),
    };
    let address = last_reached?;
    // This only looks the route up, and sends nothing.
    let error = socket.connect(address).err()?;
    let message = format!("local: this host has lost its route to {address}; check its network");
    (error.kind() == io::ErrorKind::NetworkUnreachable)
        .then(|| Failure::new(Reason::HubFault, message))
}
