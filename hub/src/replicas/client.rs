//! An HTTP client for a hub: the command line's, and a replica's when it forwards to another.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use bytes::Bytes;
use http::{Method, Request, Response, Uri, header};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use crate::{config::tls::provider, objects::marks::digest};

/// Which server certificate to accept.
#[derive(Clone)]
pub enum Accept {
    SignedBy(Arc<RootCertStore>),
    /// The one with this SHA-256, or any.
    Fingerprint(Option<String>),
}

pub struct Client {
    pub url: String,
    pub accept: Accept,
    pub headers: http::HeaderMap,
    /// Until the response's headers.
    pub timeout: Duration,
}

impl Client {
    pub async fn send(&self, method: Method, path: &str) -> anyhow::Result<Response<Incoming>> {
        let sent = tokio::time::timeout(self.timeout, self.exchange(method, path)).await;
        sent.unwrap_or_else(|_| bail!("no answer within {:?}", self.timeout))
    }

    async fn exchange(&self, method: Method, path: &str) -> anyhow::Result<Response<Incoming>> {
        let uri: Uri = format!("{}{path}", self.url.trim_end_matches('/'))
            .parse()
            .context("not a valid URL")?;
        let (Some(scheme @ ("http" | "https")), Some(authority), Some(target)) =
            (uri.scheme_str(), uri.authority(), uri.path_and_query())
        else {
            bail!("the URL must start with http:// or https://");
        };
        let mut request = Request::builder()
            .method(method)
            .uri(target.as_str())
            .header(header::HOST, authority.as_str());
        request = request.header(header::CONTENT_TYPE, "application/json");
        let mut request = request.body(Empty::new())?;
        request.headers_mut().extend(self.headers.clone());
        let host = authority.host().trim_matches(['[', ']']);
        let stream = TcpStream::connect((
            host,
            authority
                .port_u16()
                .unwrap_or(if scheme == "http" { 80 } else { 443 }),
        ))
        .await?;
        if scheme == "http" {
            return converse(stream, request).await;
        }
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let builder = match self.accept.clone() {
            Accept::SignedBy(roots) => builder.with_root_certificates(roots),
            Accept::Fingerprint(wanted) => builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(Pinned(wanted))),
        };
        let connector = tokio_rustls::TlsConnector::from(Arc::new(builder.with_no_client_auth()));
        converse(
            connector
                .connect(ServerName::try_from(host.to_owned())?, stream)
                .await?,
            request,
        )
        .await
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Empty<Bytes>>,
) -> anyhow::Result<Response<Incoming>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}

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
        let accepted = self
            .0
            .as_ref()
            .is_none_or(|wanted| *wanted == digest(leaf, 64));
        accepted
            .then(ServerCertVerified::assertion)
            .ok_or(rustls::CertificateError::UnknownIssuer.into())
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
