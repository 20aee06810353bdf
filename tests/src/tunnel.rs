//! A caller of a CONNECT proxy.

use std::{net::SocketAddr, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use crate::pki::AUTHORITY;

#[derive(Clone)]
pub struct Caller {
    pub proxy: SocketAddr,
    /// `USER:PASSWORD`.
    login: Option<String>,
}

impl Caller {
    pub fn of(proxy: SocketAddr) -> Self {
        Self { proxy, login: None }
    }

    pub fn with_login(&self, login: &str) -> Self {
        Self {
            proxy: self.proxy,
            login: Some(login.into()),
        }
    }

    /// The value for `HTTPS_PROXY`.
    pub fn url(&self) -> String {
        match &self.login {
            Some(login) => format!("http://{login}@{}", self.proxy),
            None => format!("http://{}", self.proxy),
        }
    }

    /// Sends any bytes. The error is the status line of an answer other than 200.
    pub async fn send(&self, request: &[u8]) -> Result<TcpStream, String> {
        let exchange = async {
            let mut socket = TcpStream::connect(self.proxy).await?;
            socket.set_nodelay(true)?;
            socket.write_all(request).await?;
            let mut head = Vec::new();
            // No server of the test bed speaks first, so nothing follows the head.
            while !head.ends_with(b"\r\n\r\n") && socket.read_buf(&mut head).await? > 0 {}
            std::io::Result::Ok((socket, head))
        };
        let (socket, head) = exchange.await.map_err(|error| error.to_string())?;
        let head = String::from_utf8_lossy(&head);
        let status_line = head.lines().next().unwrap_or_default();
        match status_line.split(' ').nth(1) {
            Some("200") => Ok(socket),
            _ => Err(status_line.into()),
        }
    }

    pub async fn tunnel(&self, target: &str) -> Result<TcpStream, String> {
        let header = |login| format!("Proxy-Authorization: Basic {}\r\n", STANDARD.encode(login));
        let authorization = self.login.as_ref().map(header).unwrap_or_default();
        let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{authorization}\r\n");
        self.send(request.as_bytes()).await
    }

    /// The status line, or nothing if the proxy gave a stream.
    pub async fn refusal(&self, target: &str) -> String {
        self.tunnel(target).await.err().unwrap_or_default()
    }

    /// A connection that has had one answer from the API server there.
    pub async fn connect(&self, target: &str) -> Result<Connection, String> {
        let socket = self.tunnel(target).await?;
        let name = "localhost".try_into().unwrap();
        let secured = connector().connect(name, socket).await;
        let secured = secured.map_err(|error| error.to_string())?;
        let (sender, driver) = handshake(TokioIo::new(secured)).await.unwrap();
        let driver = tokio::spawn(async move {
            let _ = driver.await;
        });
        let mut connection = Connection {
            sender,
            driver: AbortOnDropHandle::new(driver),
        };
        let is_answered = connection.is_answered().await;
        is_answered.then_some(connection).ok_or("no answer".into())
    }
}

fn connector() -> TlsConnector {
    let mut roots = RootCertStore::empty();
    let authority = CertificateDer::from_pem_slice(AUTHORITY.pem().as_bytes()).unwrap();
    roots.add(authority).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    TlsConnector::from(Arc::new(config))
}

/// HTTP/1.1 to an API server. Unlike HTTP/2, it sends nothing by itself.
#[derive(Debug)]
pub struct Connection {
    sender: SendRequest<Empty<Bytes>>,
    driver: AbortOnDropHandle<()>,
}

impl Connection {
    /// Asks for the server's version.
    pub async fn is_answered(&mut self) -> bool {
        let request = http::Request::get("/version").header("host", "localhost");
        let exchange = async {
            self.sender.ready().await?;
            let response = self
                .sender
                .send_request(request.body(Empty::new()).unwrap())
                .await?;
            response.into_body().collect().await
        };
        exchange.await.is_ok()
    }

    pub async fn until_closed(&self) {
        crate::until(async || self.driver.is_finished(), |closed| *closed).await;
    }
}
