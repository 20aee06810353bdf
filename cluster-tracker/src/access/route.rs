//! The way to an address: directly, through a proxy, or by a connector.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use percent_encoding::percent_decode_str;

use super::{
    AccessError, Address,
    address::{parse_url, userinfo},
    no_proxy,
};
use crate::Connector;

/// An address and the way to it. Routes that differ in their proxy, or in the login to it, may lead
/// to different servers.
#[derive(Clone, PartialEq, Eq, Hash, derive_more::Debug)]
#[debug("Route({address:?}, proxy: {:?})", self.proxy())]
pub struct Route {
    pub(crate) address: Address,
    pub(crate) proxy: Option<Arc<Proxy>>,
    pub(crate) connector: Option<SharedConnector>,
}

/// Equal only to itself and its clones.
#[derive(Clone)]
pub(crate) struct SharedConnector(pub Arc<dyn Connector>);

impl PartialEq for SharedConnector {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for SharedConnector {}

impl Hash for SharedConnector {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.0).cast::<()>().hash(hasher);
    }
}

impl Route {
    /// This process's own route: through the proxy of `HTTPS_PROXY`, unless there is none or
    /// `NO_PROXY` exempts the address.
    pub fn to(address: Address) -> Result<Self, AccessError> {
        let proxy = Proxy::from_environment("https", &address)
            .map_err(|problem| AccessError::new(format!("HTTPS_PROXY: {problem}")))?;
        Ok(Self {
            address,
            proxy: proxy.map(Arc::new),
            connector: None,
        })
    }

    /// The same address, reached through a connector. The address is then only a name, and is never
    /// looked up.
    #[must_use]
    pub fn through(&self, connector: Arc<dyn Connector>) -> Self {
        Self {
            address: self.address.clone(),
            proxy: None,
            connector: Some(SharedConnector(connector)),
        }
    }

    /// Whether a connector opens its streams.
    pub fn has_connector(&self) -> bool {
        self.connector.is_some()
    }

    /// The address that the route leads to.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The proxy on the route, if there is one.
    pub fn proxy(&self) -> Option<&Address> {
        Some(&self.proxy.as_ref()?.address)
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Proxy {
    pub scheme: ProxyScheme,
    pub address: Address,
    pub login: Option<(String, String)>,
    /// `proxy-url` or `environment`.
    pub named_by: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ProxyScheme {
    Http,
    Https,
    Socks5,
}

impl Proxy {
    pub(super) fn parse(url: &str, named_by: &'static str) -> Result<Self, &'static str> {
        let (uri, scheme) = parse_url(url, "http")?;
        let (scheme, default_port) = match scheme.as_str() {
            "http" => (ProxyScheme::Http, 80),
            "https" => (ProxyScheme::Https, 443),
            "socks5" | "socks5h" => (ProxyScheme::Socks5, 1080),
            _ => return Err("must start with http://, https:// or socks5://"),
        };
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let login = userinfo(&uri).map(|login| login.split_once(':').unwrap_or((login, "")));
        let login = login.map(|(user, password)| (decode(user), decode(password)));
        Ok(Self {
            scheme,
            address: Address::of(&uri, default_port)?,
            login,
            named_by,
        })
    }

    /// Follows `HTTPS_PROXY` and `NO_PROXY` as kubectl does.
    pub(super) fn from_environment(
        scheme: &str,
        address: &Address,
    ) -> Result<Option<Self>, &'static str> {
        let variable = |name: &str| {
            let set = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
            set(name.to_owned()).or_else(|| set(name.to_ascii_lowercase()))
        };
        let proxy = variable(if scheme == "https" {
            "HTTPS_PROXY"
        } else {
            "HTTP_PROXY"
        });
        let exemptions = variable("NO_PROXY").unwrap_or_default();
        if no_proxy::exempts(&exemptions, &address.host, address.port) {
            return Ok(None);
        }
        proxy
            .map(|url| Self::parse(&url, "environment"))
            .transpose()
    }
}
