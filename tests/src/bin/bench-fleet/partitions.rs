//! Lets one real API server play many clusters whose ConfigMaps are apart.
//!
//! The cluster at `URL/NAME` sees the server's namespace `NAME-default` as `default`, and
//! `NAME-kube-system` as `kube-system`.

use std::convert::Infallible;

use bytes::{Bytes, BytesMut};
use futures::{StreamExt, stream::BoxStream};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http2,
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use testbed::{Api, ApiServer, pki::AUTHORITY};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

type Answer = http::Response<StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>>;

pub struct Partitions {
    url: String,
    _task: AbortOnDropHandle<()>,
}

impl Partitions {
    pub async fn of(server: &ApiServer, names: impl Iterator<Item = String>) -> Self {
        let api = server.api();
        for name in names {
            api.namespace(&format!("{name}-default")).await;
            api.namespace(&format!("{name}-kube-system")).await;
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let mut tls = rustls::ServerConfig::clone(AUTHORITY.issue("front").acceptor().config());
        tls.alpn_protocols = vec![b"h2".into()];
        let tls = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(tls));
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let handshake = tls.accept(stream);
                let api = api.clone();
                connections.spawn(async move {
                    let stream = TokioIo::new(handshake.await.ok()?);
                    let service = service_fn(|request| pass_on(api.clone(), request));
                    let server = http2::Builder::new(TokioExecutor::new());
                    server.serve_connection(stream, service).await.ok()
                });
            }
        });
        Self {
            url,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn url(&self, cluster: &str) -> String {
        format!("{}/{cluster}", self.url)
    }
}

async fn pass_on(api: Api, request: http::Request<Incoming>) -> anyhow::Result<Answer> {
    let (head, body) = request.into_parts();
    let target = head.uri.path_and_query().unwrap().as_str();
    let (cluster, path) = target[1..].split_once('/').unwrap();
    let path = format!("/{path}")
        .replace("/v1/configmaps", "/v1/namespaces/default/configmaps")
        .replace("/namespaces/", &format!("/namespaces/{cluster}-"));
    let outer = r#""namespace":""#;
    let inner = format!("{outer}{cluster}-");
    let body = String::from_utf8(body.collect().await?.to_bytes().into())?;

    let mut request = http::Request::builder().method(head.method).uri(path);
    for name in ["accept", "content-type"] {
        if let Some(value) = head.headers.get(name) {
            request = request.header(name, value);
        }
    }
    let request = request.body(body.replace(outer, &inner).into_bytes().into())?;
    let (head, body) = api.client.send(request).await?.into_parts();
    let is_json = head
        .headers
        .get("content-type")
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    let mut unsent = BytesMut::new();
    // The server ends each JSON document with a line break, and has none within.
    let frames = body.into_data_stream().map(move |piece| {
        unsent.extend(piece.unwrap_or_default());
        let is_whole = !is_json || unsent.ends_with(b"\n");
        let whole = unsent.split_to(if is_whole { unsent.len() } else { 0 });
        let text = String::from_utf8_lossy(&whole).replace(&inner, outer);
        Ok(Frame::data(Bytes::from(text)))
    });
    let answer = http::Response::builder().status(head.status);
    Ok(answer.body(StreamBody::new(frames.boxed()))?)
}
