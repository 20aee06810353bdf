//! Opens a port, and accepts its connections.

use std::{io, net::SocketAddr, time::Duration};

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, TcpStream};

/// When a replica stops or restarts, all of its callers and agents arrive within seconds.
const BACKLOG: i32 = 4096;

/// The listener joins a runtime only when it is served. Each accepted socket inherits the options
/// that `tune` sets.
pub fn listen(
    address: SocketAddr,
    tune: impl FnOnce(&Socket) -> io::Result<()>,
) -> io::Result<std::net::TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_reuse_address(true)?;
    tune(&socket)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// Bounds what the kernel queues for a reader that is slow. Only Linux can.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn limit_unsent_bytes(socket: &Socket, bytes: u32) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    socket.set_tcp_notsent_lowat(bytes)?;
    Ok(())
}

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) if stream.set_nodelay(true).is_ok() => return stream,
            // The caller has hung up already.
            Ok(_) => {}
            // Usually no file descriptor is free, which takes a moment to change.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
