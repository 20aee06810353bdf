//! A pooled HTTP client for a hub: the command line's, and a replica's when it forwards to another.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, builderstates::WantsSchemes};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
};

use crate::{config::tls::provider, objects::marks::digest};

/// Less than the time after which a hub closes an idle connection, so that no request meets one
/// that is closing.
pub const IDLE_TIME: Duration = Duration::from_secs(5);
/// An HTTP/2 connection that has been silent for this long is pinged, and given up after as long
/// again.
const PING_TIME: Duration = Duration::from_secs(10);

/// Which server certificate to accept.
pub enum Accept {
    SignedBy(RootCertStore),
    /// The one with this SHA-256, whatever names it has.
    Fingerprint(String),
    Any,
}

/// One request.
pub struct Call<'a> {
    pub method: Method,
    /// With its query, if it has one.
    pub path: &'a str,
    pub headers: HeaderMap,
    /// JSON, or nothing.
    pub body: Bytes,
    /// Until the response's headers.
    pub time_limit: Duration,
}

/// Cheap to clone; the clones share their connections.
#[derive(Clone)]
pub struct Client(legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl Client {
    pub fn new(accept: Accept) -> Result<Self, rustls::Error> {
        let connector = connector(accept)?
            .https_or_http()
            .enable_all_versions()
            .wrap_connector(tcp());
        let client = legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIME)
            .http2_keep_alive_interval(PING_TIME)
            .http2_keep_alive_timeout(PING_TIME)
            .build(connector);
        Ok(Self(client))
    }

    pub async fn send(&self, hub_url: &str, call: Call<'_>) -> anyhow::Result<Response<Incoming>> {
        let url = format!("{}{}", hub_url.trim_end_matches('/'), call.path);
        let uri: Uri = url.parse().context("not a valid URL")?;
        ensure!(
            matches!(uri.scheme_str(), Some("http" | "https")),
            "the URL must start with http:// or https://"
        );
        let mut request = Request::builder()
            .method(call.method)
            .uri(uri)
            .body(Full::new(call.body))?;
        *request.headers_mut() = call.headers;
        request
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        match tokio::time::timeout(call.time_limit, self.0.request(request)).await {
            Ok(response) => Ok(response?),
            Err(_) => bail!("no answer within {:?}", call.time_limit),
        }
    }
}

pub fn connector(accept: Accept) -> Result<HttpsConnectorBuilder<WantsSchemes>, rustls::Error> {
    let tls =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let tls = match accept {
        Accept::SignedBy(roots) => tls.with_root_certificates(roots),
        Accept::Fingerprint(wanted) => tls
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pinned(Some(wanted)))),
        Accept::Any => tls
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pinned(None))),
    };
    Ok(HttpsConnectorBuilder::new().with_tls_config(tls.with_no_client_auth()))
}

pub fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp
}

/// Accepts the certificate with this SHA-256, or any.
#[derive(Debug)]
struct Pinned(Option<String>);

type Verified = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match &self.0 {
            Some(wanted) if *wanted != digest(leaf, 64) => {
                Err(rustls::CertificateError::UnknownIssuer.into())
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified {
        verify_tls12_signature(
            message,
            leaf,
            signed,
            &provider().signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified {
        verify_tls13_signature(
            message,
            leaf,
            signed,
            &provider().signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider()
            .signature_verification_algorithms
            .supported_schemes()
    }
}
