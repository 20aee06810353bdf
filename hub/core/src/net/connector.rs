//! Opens the sockets of an HTTP client, through the proxy of `HTTPS_PROXY` where that applies.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use cluster_tracker::{Address, BoxError, ByteStream, Dialer, HyperSocket, Route, Settings};
use futures::future::BoxFuture;
use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use tower::{Service, ServiceExt};

/// For a dial through a proxy. Each request has a limit of its own too.
const PROXY_CONNECT_TIME: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Connector {
    pub tcp: HttpConnector,
    pub uses_proxy: bool,
}

impl Connector {
    async fn connect(self, uri: Uri) -> Result<HyperSocket, BoxError> {
        let stream: Box<dyn ByteStream> = match self.proxied_route(&uri)? {
            Some(route) => {
                let settings = Settings::default().with_connect_timeout(PROXY_CONNECT_TIME);
                Box::new(Dialer::new(route, settings).connect().await?)
            }
            None => Box::new(self.tcp.oneshot(uri).await?.into_inner()),
        };
        Ok(HyperSocket::new(stream, false))
    }

    fn proxied_route(&self, uri: &Uri) -> Result<Option<Route>, BoxError> {
        if !self.uses_proxy || uri.scheme_str() != Some("https") {
            return Ok(None);
        }
        let address = Address::new(
            uri.host().unwrap_or_default(),
            uri.port_u16().unwrap_or(443),
        );
        let route = Route::to(address)?;
        Ok(route.proxy().is_some().then_some(route))
    }
}

impl Service<Uri> for Connector {
    type Response = HyperSocket;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<HyperSocket, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}
