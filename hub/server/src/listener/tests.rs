use std::convert::Infallible;

use axum::{body::Body, routing::get};
use futures::stream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

/// Returns the address of a listener that allows one connection.
fn serve_one_at_a_time(unread_time: Duration) -> SocketAddr {
    let mut listener = Listener::at(([127, 0, 0, 1], 0).into(), Audience::Rest).unwrap();
    listener.max_connections = 1;
    listener
        .drop_callers_that_read_nothing(unread_time)
        .unwrap();
    let address = listener.address();
    let endless = || stream::repeat(Ok::<_, Infallible>(vec![0; 4096]));
    let router = Router::new()
        .route("/healthz", get("ok"))
        .route("/short", get("ok"))
        .route("/endless", get(async move || Body::from_stream(endless())));
    tokio::spawn(listener.serve(router, CancellationToken::new()));
    address
}

/// Returns the status, and the connection with the rest unread.
async fn request(address: SocketAddr, path: &str) -> (String, TcpStream) {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut start = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut start).await.unwrap();
    (String::from_utf8_lossy(&start[9..]).into(), stream)
}

#[tokio::test]
async fn a_probe_is_served_when_all_connections_are_taken_and_silent_callers_crowd_in() {
    let address = serve_one_at_a_time(UNREAD_TIME);
    let (status, _holder) = request(address, "/endless").await;
    assert_eq!(status, "200");
    let mut silent = Vec::new();
    for _ in 0..300 {
        silent.push(TcpStream::connect(address).await.unwrap());
    }
    assert_eq!(request(address, "/healthz").await.0, "200");
    assert_eq!(request(address, "/short").await.0, "503");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_caller_that_never_reads_loses_its_connection() {
    let address = serve_one_at_a_time(Duration::from_millis(500));
    let (status, _holder) = request(address, "/endless").await;
    assert_eq!(status, "200");
    let freed = async {
        while request(address, "/short").await.0 != "200" {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(Duration::from_secs(30), freed).await.unwrap();
}

#[tokio::test]
async fn an_idle_connection_makes_room_for_a_new_caller() {
    let address = serve_one_at_a_time(UNREAD_TIME);
    let (_, mut idle) = request(address, "/short").await;
    assert_eq!(request(address, "/short").await.0, "200");
    let mut rest = String::new();
    idle.read_to_string(&mut rest).await.unwrap();
    assert!(rest.ends_with("ok"));
}
