//! Answers the plain HTTP request with which an ingress checks its backends.

use std::io;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// A health check is short, and arrives in one piece.
const MAX_BYTES: usize = 1024;
const ANSWER: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

/// Returns false, and has read nothing, if the connection is for anything else.
pub async fn answer(socket: &mut TcpStream) -> io::Result<bool> {
    let mut received = [0; MAX_BYTES];
    let length = socket.peek(&mut received).await?;
    if !is_health_check(&received[..length]) {
        return Ok(false);
    }
    // Closing a socket with unread bytes would reset it.
    socket.read_exact(&mut received[..length]).await?;
    socket.write_all(ANSWER).await?;
    Ok(true)
}

fn is_health_check(received: &[u8]) -> bool {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut request = httparse::Request::new(&mut headers);
    let is_whole = request
        .parse(received)
        .is_ok_and(|status| status.is_complete());
    let mut names = request.headers.iter().map(|header| header.name);
    is_whole && !names.any(|name| name.eq_ignore_ascii_case("upgrade"))
}
