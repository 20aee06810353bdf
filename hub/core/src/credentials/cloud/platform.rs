//! Gives reqsign the hub's own HTTP, TLS and cryptography.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use aws_lc_rs::{digest, hmac};
use bytes::Bytes;
use cluster_tracker::{Address, Authority, ByteStream, Dialer, Route, Settings};
use http::{Request, Response, Uri, header::HOST};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use reqsign_core::{Context, Error, HttpSend, OsEnv, Result, crypto::CryptoProvider};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

const TIME_LIMIT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Debug)]
struct Platform;

/// The context cannot run a command.
pub fn context() -> Context {
    Context::new()
        .with_env(OsEnv)
        .with_file_read(reqsign_file_read_tokio::TokioFileRead)
        .with_http_send(Platform)
        .with_crypto(Platform)
}

impl HttpSend for Platform {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let sent = timeout(TIME_LIMIT, send(request)).await;
        let response = sent.map_err(anyhow::Error::from).flatten();
        response.map_err(|error| Error::unexpected(format!("{error:#}")))
    }
}

async fn send(mut request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
    let uri = request.uri().clone();
    let authority = uri.authority().context("the URL has no host")?;
    request
        .headers_mut()
        .insert(HOST, authority.as_str().parse()?);
    *request.uri_mut() = uri
        .path_and_query()
        .map_or("/", |path| path.as_str())
        .parse()?;
    let stream = connect(&uri)
        .await
        .with_context(|| format!("cannot reach {authority}"))?;
    let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _driver = AbortOnDropHandle::new(tokio::spawn(driver));
    let (head, body) = sender
        .send_request(request.map(Full::new))
        .await?
        .into_parts();
    let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
    Ok(Response::from_parts(
        head,
        body.map_err(anyhow::Error::from_boxed)?.to_bytes(),
    ))
}

/// HTTPS follows `HTTPS_PROXY`. Plain HTTP leads to a service on the pod's own node.
async fn connect(uri: &Uri) -> anyhow::Result<Box<dyn ByteStream>> {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    if uri.scheme_str() == Some("http") {
        return Ok(Box::new(
            TcpStream::connect((host, uri.port_u16().unwrap_or(80))).await?,
        ));
    }
    let route = Route::to(Address::new(host, uri.port_u16().unwrap_or(443)))?;
    let stream = Dialer::new(route, Settings::default()).connect().await?;
    let tls = TlsConnector::from(Arc::new(Authority::System.client_config()));
    Ok(Box::new(
        tls.connect(host.to_owned().try_into()?, stream).await?,
    ))
}

impl CryptoProvider for Platform {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        sized(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        sized(hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key),
            input,
        ))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

fn sized<const BYTES: usize>(digest: impl AsRef<[u8]>) -> Result<[u8; BYTES]> {
    digest
        .as_ref()
        .try_into()
        .map_err(|_| Error::unexpected("a digest has the wrong length"))
}
