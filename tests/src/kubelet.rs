//! A stand-in for a kubelet's server. Logs are one line, or stay quiet with `--tail=0`. Exec and
//! port-forward echo.
//!
//! It speaks as little SPDY as it takes, for which Rust has no library. It never reads a stream's
//! compressed headers, and knows the streams by the order in which a client opens them.

use std::convert::Infallible;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Api, fixtures::NODES, pki::AUTHORITY};

pub const LOG: &str = "hello from the pod";

const CONTROL: u32 = 0x8003_0000;
const SYN_STREAM: u32 = CONTROL | 1;
const SYN_REPLY: u32 = CONTROL | 2;
const PING: u32 = CONTROL | 6;
const FIN: u8 = 1;
const ZLIB_HEADER: [u8; 2] = [0x78, 0x01];
/// A stored deflate block with a count of no headers, and the empty block that flushes it.
const NO_HEADERS: [u8; 14] = [0, 4, 0, 0xfb, 0xff, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];
/// The streams of `exec -i` are error (1), stdin (3), stdout (5) and stderr (7).
const EXEC_STDOUT: u32 = 5;
const EXEC_STREAMS: [u32; 3] = [EXEC_STDOUT, 7, 1];

type Body = BoxBody<Bytes, Infallible>;

/// Runs until it is dropped.
pub struct Kubelet {
    _task: AbortOnDropHandle<()>,
}

impl Kubelet {
    /// Also creates its node, and the running pod `default/web` on it.
    pub async fn start(api: &Api) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}},
        });
        api.post(
            NODES,
            &json!({"metadata": {"name": "stand-in"}, "status": status}),
        )
        .await;
        let spec =
            json!({"nodeName": "stand-in", "containers": [{"name": "web", "image": "web:1"}]});
        let pods = "/api/v1/namespaces/default/pods";
        api.post(pods, &json!({"metadata": {"name": "web"}, "spec": spec}))
            .await;
        api.patch(
            &format!("{pods}/web/status"),
            &json!({"status": {"phase": "Running"}}),
        )
        .await;

        let tls = AUTHORITY.issue("kubelet").acceptor();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let handshake = tls.accept(stream);
                connections.spawn(async move {
                    let stream = TokioIo::new(handshake.await.ok()?);
                    http1::Builder::new()
                        .serve_connection(stream, service_fn(answer))
                        .with_upgrades()
                        .await
                        .ok()
                });
            }
        });
        Self {
            _task: AbortOnDropHandle::new(task),
        }
    }
}

async fn answer(mut request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
    let query = request.uri().query().unwrap_or_default();
    if query.contains("tailLines=0") {
        let quiet = StreamBody::new(futures::stream::pending());
        return Ok(Response::new(quiet.boxed()));
    }
    let Some(protocol) = request.headers().get("x-stream-protocol-version").cloned() else {
        return Ok(Response::new(Full::from(format!("{LOG}\n")).boxed()));
    };
    let is_exec = request.uri().path().starts_with("/exec/");
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move { echo(TokioIo::new(upgrade.await.ok()?), is_exec).await.ok() });
    let response = Response::builder()
        .status(101)
        .header("connection", "Upgrade")
        .header("upgrade", "SPDY/3.1")
        .header("x-stream-protocol-version", protocol);
    Ok(response.body(Body::default()).unwrap())
}

/// `start` is a control frame's type, or a data frame's stream.
fn frame(start: u32, flags: u8, payload: &[u8]) -> Vec<u8> {
    let flags_and_length = u32::from(flags) << 24 | payload.len() as u32;
    [
        &start.to_be_bytes(),
        &flags_and_length.to_be_bytes(),
        payload,
    ]
    .concat()
}

async fn echo(mut socket: TokioIo<Upgraded>, is_exec: bool) -> std::io::Result<()> {
    let mut zlib_header = &ZLIB_HEADER[..];
    loop {
        let start = socket.read_u32().await?;
        let flags_and_length = socket.read_u32().await?;
        let mut payload = vec![0; (flags_and_length & 0xff_ffff) as usize];
        socket.read_exact(&mut payload).await?;
        let has_ended = (flags_and_length >> 24) as u8 & FIN != 0;
        let reply = match start {
            SYN_STREAM => frame(
                SYN_REPLY,
                0,
                &[&payload[..4], std::mem::take(&mut zlib_header), &NO_HEADERS].concat(),
            ),
            PING => frame(PING, 0, &payload),
            CONTROL.. => continue,
            3 if is_exec && has_ended => {
                EXEC_STREAMS.map(|stream| frame(stream, FIN, b"")).concat()
            }
            _ if payload.is_empty() => continue,
            _ if is_exec => frame(EXEC_STDOUT, 0, &payload),
            stream => frame(stream, 0, &payload),
        };
        socket.write_all(&reply).await?;
        socket.flush().await?;
    }
}
