//! The hub's HTTP server: its protocols, its limits and its answers to bad requests.

use bytes::Bytes;
use http_body_util::Empty;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use testbed::{Api, ApiServer, Hub, Kubeconfig, until_eq};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::support::*;

const SUSPEND: &str = "/api/v1/clusters/default/default/suspend";

async fn hub() -> Hub {
    let kubeconfig = Kubeconfig::of(&ApiServer::shared().url(), "server");
    start_hub(&kubeconfig, &["--standalone"]).await
}

async fn connect(hub: &Hub) -> TcpStream {
    let address = hub.url.trim_start_matches("http://");
    TcpStream::connect(address).await.unwrap()
}

async fn connect_by_http_2(hub: &Hub) -> http2::SendRequest<Empty<Bytes>> {
    let stream = TokioIo::new(connect(hub).await);
    let handshake = http2::handshake(TokioExecutor::new(), stream);
    let (sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    sender
}

/// Sends these bytes and no more, and gives all that comes back until the hub hangs up.
async fn exchange(hub: &Hub, sent: &str) -> String {
    let mut stream = connect(hub).await;
    stream.write_all(sent.as_bytes()).await.unwrap();
    let mut answer = String::new();
    let reading = timeout(ms(60_000), stream.read_to_string(&mut answer));
    reading.await.expect("the hub hangs up").unwrap();
    answer
}

fn suspend_request(framing: &str, body: &str) -> String {
    format!(
        "POST {SUSPEND} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n\
         connection: close\r\n{framing}\r\n\r\n{body}"
    )
}

async fn assert_problem(api: &Api, method: &str, path: &str, body: Option<&Value>, status: u16) {
    let (code, problem) = api.request(method, path, body).await;
    assert!(
        code == status && problem["status"] == status && problem["detail"].is_string(),
        "{method} {path}: {code} {problem}"
    );
}

#[tokio::test]
async fn a_wrong_path_method_or_query_gets_a_problem_document() {
    let hub = hub().await;
    for (path, status) in [
        (SUSPEND, 405),
        ("/api/v1/clusters/default/none", 404),
        ("/api/v1/clusters/default/%FF", 400),
        ("/api/v1/clusters?limit=-1", 400),
        ("/api/v1/clusters?state=Fine", 400),
        ("/api/v1/clusters?labelSelector=a%20b", 400),
        ("/api/v1/clusters?continue=x", 400),
        ("/nowhere", 404),
    ] {
        assert_problem(&hub, "GET", path, None, status).await;
    }
}

#[tokio::test]
async fn another_web_site_can_neither_read_nor_act() {
    let hub = hub().await;
    let rebound = hub.with_header("host", "rebound.example");
    assert_problem(&rebound, "GET", "/api/v1/summary", None, 403).await;
    let foreign = hub.with_header("origin", "http://other.example");
    assert_problem(&foreign, "POST", SUSPEND, None, 403).await;
    let form = hub.with_header("content-type", "text/plain");
    assert_problem(&form, "POST", SUSPEND, None, 415).await;
    hub.reaches("default", "Healthy").await;
}

#[tokio::test]
async fn large_headers_and_bodies_are_refused() {
    let hub = hub().await;
    let large = "x".repeat(5000);
    assert_problem(&hub, "POST", SUSPEND, Some(&json!(large)), 413).await;

    let chunks = format!("{:x}\r\n{large}\r\n0\r\n\r\n", large.len());
    let request = suspend_request("transfer-encoding: chunked", &chunks);
    let answer = exchange(&hub, &request).await;
    assert!(answer.starts_with("HTTP/1.1 413"), "{answer}");

    let verbose = hub.with_header("x-large", &"x".repeat(140_000));
    assert_eq!(verbose.code("GET", "/healthz").await, 431);
    hub.reaches("default", "Healthy").await;
}

#[tokio::test]
async fn a_caller_that_stops_halfway_is_cut_off() {
    let timings = Timings {
        request_read: ms(3000),
        ..Timings::default()
    };
    let kubeconfig = Kubeconfig::of(&ApiServer::shared().url(), "server");
    let hub = start_hub_with(&timings, &kubeconfig, &["--standalone"]).await;
    let half_a_body = suspend_request("content-length: 2", "{");
    let (silent, _half_the_headers, answer) = tokio::join!(
        exchange(&hub, ""),
        exchange(&hub, "GET / HTTP/1.1\r\n"),
        exchange(&hub, &half_a_body),
    );
    assert_eq!(silent, "");
    assert!(answer.starts_with("HTTP/1.1 408"), "{answer}");
    hub.reaches("default", "Healthy").await;
}

#[tokio::test]
async fn http_2_is_served_under_the_same_guards() {
    let hub = hub().await;
    let mut sender = connect_by_http_2(&hub).await;
    for (host, origin, status) in [
        ("localhost", "http://localhost", 200),
        ("localhost", "http://other.example", 403),
        ("rebound.example", "http://rebound.example", 403),
    ] {
        let request = http::Request::get(format!("http://{host}/api/v1/summary"))
            .header("origin", origin)
            .body(Empty::<Bytes>::new());
        let response = sender.send_request(request.unwrap()).await.unwrap();
        assert_eq!(response.status(), status, "{host} from {origin}");
    }
}

#[tokio::test]
async fn readers_of_events_are_limited_and_leave_room_for_other_requests() {
    let hub = hub().await;
    let mut readers = Vec::new();
    for _ in 0..21 {
        let mut sender = connect_by_http_2(&hub).await;
        for _ in 0..100 {
            let request = http::Request::get("http://localhost/api/v1/events").body(Empty::new());
            readers.push(sender.send_request(request.unwrap()).await.unwrap());
        }
    }
    readers.retain(|reader| reader.status() == 200);
    assert_eq!(readers.len(), 2048);
    let one_more = async || {
        hub.open("GET", "/api/v1/events", None)
            .await
            .unwrap()
            .status()
    };
    assert_eq!(one_more().await, 503);
    assert_eq!(hub.code("GET", "/api/v1/summary").await, 200);

    readers.pop();
    until_eq(one_more, 200).await;
}

#[tokio::test]
async fn every_route_of_the_openapi_document_answers() {
    let hub = hub().await;
    let document = hub.get("/openapi.json").await;
    for (template, operations) in document["paths"].as_object().unwrap() {
        let path = template
            .replace("{namespace}", "default")
            .replace("{name}", "default");
        // A standalone hub has no ManifestSets.
        let names_a_set = path.contains("manifestsets/");
        for method in operations.as_object().unwrap().keys() {
            let body = (method == "post").then(|| serde_json::json!({"for": "1m"}));
            let response = hub.open(&method.to_uppercase(), &path, body.as_ref()).await;
            let status = response.unwrap().status();
            assert!(
                status.is_success() || names_a_set,
                "{method} {path}: {status}"
            );
        }
    }
}
