//! Lets one real API server play many clusters whose ConfigMaps are apart.
//!
//! The cluster at `URL/NAME` sees the server's namespace `NAME-default` as `default`, and
//! `NAME-kube-system` as `kube-system`.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use http_body_util::BodyExt;
use testbed::{
    Api, ApiServer,
    front::{Answer, Front, Request, answer_of, pieces_of},
};
use tokio::sync::Semaphore;

/// With the writes of all clusters in flight, the server's etcd fails its readiness check, and every
/// cluster goes down. Further writes wait in the front, and reads pass them.
const WRITES_AT_ONCE: usize = 16;

pub struct Partitions(Front);

impl Partitions {
    pub async fn of(server: &ApiServer, names: impl Iterator<Item = String>) -> Self {
        let api = server.api();
        for name in names {
            api.namespace(&format!("{name}-default")).await;
            api.namespace(&format!("{name}-kube-system")).await;
        }
        let writes = Arc::new(Semaphore::new(WRITES_AT_ONCE));
        let answer = move |request| pass_on_in_turn(api.clone(), writes.clone(), request);
        Self(Front::start(answer).await)
    }

    pub fn url(&self, cluster: &str) -> String {
        format!("{}/{cluster}", self.0.url())
    }
}

async fn pass_on_in_turn(
    api: Api,
    writes: Arc<Semaphore>,
    request: Request,
) -> anyhow::Result<Answer> {
    if request.method().is_safe() {
        return pass_on(api, request).await;
    }
    let _turn = writes.acquire().await?;
    pass_on(api, request).await
}

async fn pass_on(api: Api, request: Request) -> anyhow::Result<Answer> {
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
    let (mut head, body) = api.client.send(request).await?.into_parts();
    // The body changes on its way, and HTTP/2 has no chunks.
    for name in ["content-length", "transfer-encoding"] {
        head.headers.remove(name);
    }
    let is_json = head
        .headers
        .get("content-type")
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    let mut unsent = BytesMut::new();
    // The server ends each JSON document with a line break, and has none within.
    let pieces = pieces_of(body).map(move |piece| {
        unsent.extend(piece);
        let is_whole = !is_json || unsent.ends_with(b"\n");
        let whole = unsent.split_to(if is_whole { unsent.len() } else { 0 });
        let text = String::from_utf8_lossy(&whole).replace(&inner, outer);
        Bytes::from(text)
    });
    Ok(answer_of(head.status, head.headers, pieces))
}
