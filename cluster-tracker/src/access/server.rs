//! The `cluster` section: where the server is and how to reach it.

use std::{path::PathBuf, sync::Arc};

use rustls::pki_types::ServerName;

use super::{
    Access, AccessError, Address, Authority, Details, Endpoint, Proxy, Route,
    address::{parse_url, userinfo},
    fields::Fields,
};

/// Where a kubeconfig says that a cluster is, from [`Kubeconfig::location`](super::Kubeconfig).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Location {
    /// The API server's address, and the way to it.
    pub route: Route,
    /// The name that TLS asks for.
    pub server_name: String,
    /// What comes before `/api` in each request's path. Usually empty.
    pub path: String,
    /// None for plain HTTP.
    tls_url: Option<String>,
}

/// The fields `server` and `proxy-url`.
struct Server {
    url: String,
    path: String,
    has_tls: bool,
    route: Route,
}

impl Server {
    fn read(cluster: &Fields) -> Result<Self, AccessError> {
        let server = cluster.required("server")?;
        let (uri, scheme) =
            parse_url(&server, "https").map_err(|problem| cluster.error("server", problem))?;
        let default_port = match scheme.as_str() {
            "https" => 443,
            "http" => 80,
            _ => return Err(cluster.error("server", "must start with https://")),
        };
        let address =
            Address::of(&uri, default_port).map_err(|problem| cluster.error("server", problem))?;
        if userinfo(&uri).is_some() {
            return Err(cluster.error(
                "server",
                "has a user name in it; use the user's username and password",
            ));
        }
        let proxy = match cluster.text("proxy-url")? {
            Some(url) => Proxy::parse(&url, "proxy-url")
                .map(Some)
                .map_err(|problem| cluster.error("proxy-url", problem))?,
            None => Proxy::from_environment(&scheme, &address)
                .map_err(|problem| cluster.error("HTTPS_PROXY", problem))?,
        };
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        let path = uri.path().trim_end_matches('/');
        Ok(Self {
            url: format!("{scheme}://{authority}{path}"),
            path: path.into(),
            has_tls: scheme == "https",
            route: Route {
                address,
                proxy: proxy.map(Arc::new),
                connector: None,
            },
        })
    }
}

impl Location {
    pub(super) fn from_cluster(cluster: &Fields) -> Result<Self, AccessError> {
        let Server {
            url,
            path,
            has_tls,
            route,
        } = Server::read(cluster)?;
        Ok(Self {
            server_name: server_name(cluster, &route.address)?.to_str().into_owned(),
            route,
            path,
            tls_url: has_tls.then_some(url),
        })
    }

    /// Access that sends no credentials, and so need not verify the server.
    pub(crate) fn anonymous_access(&self) -> Option<Access> {
        let name = ServerName::try_from(self.server_name.clone()).ok()?;
        let endpoint = Endpoint {
            route: self.route.clone(),
            url: self.tls_url.clone()?,
            tls: Some((Authority::Unverified, name)),
            compression: false,
        };
        Some(Access(Arc::new(Details {
            endpoint: Arc::new(endpoint),
            credentials: Arc::default(),
            namespace: String::new(),
            files: Vec::new(),
        })))
    }
}

impl Endpoint {
    pub(super) fn from_cluster(
        cluster: &Fields,
        files: &mut Vec<PathBuf>,
    ) -> Result<Self, AccessError> {
        let server = Server::read(cluster)?;
        if !server.has_tls && !cluster.trust.insecure_tls {
            return Err(cluster.error(
                "server",
                "plain http is not allowed in an untrusted kubeconfig",
            ));
        }
        let tls = server
            .has_tls
            .then(|| tls(cluster, &server.route.address, files))
            .transpose()?;
        Ok(Self {
            route: server.route,
            url: server.url,
            tls,
            compression: !cluster.flag("disable-compression")?,
        })
    }
}

fn tls(
    cluster: &Fields,
    address: &Address,
    files: &mut Vec<PathBuf>,
) -> Result<(Authority, ServerName<'static>), AccessError> {
    const SKIP: &str = "insecure-skip-tls-verify";
    let authority = match (
        cluster.flag(SKIP)?,
        cluster.data("certificate-authority", files)?,
    ) {
        (true, _) if !cluster.trust.insecure_tls => {
            return Err(cluster.error(SKIP, "is not allowed in an untrusted kubeconfig"));
        }
        (true, Some((field, _))) => {
            return Err(cluster.error(SKIP, format!("contradicts {field}; remove one")));
        }
        (true, None) => Authority::Unverified,
        (false, Some((field, pem))) => {
            Authority::from_pem(&pem).map_err(|problem| cluster.error(&field, problem))?
        }
        (false, None) => Authority::System,
    };
    Ok((authority, server_name(cluster, address)?))
}

fn server_name(cluster: &Fields, address: &Address) -> Result<ServerName<'static>, AccessError> {
    let (field, name) = match cluster.text("tls-server-name")? {
        Some(name) => ("tls-server-name", name.trim_matches(['[', ']']).to_owned()),
        None => ("server", address.host.clone()),
    };
    ServerName::try_from(name)
        .map_err(|_| cluster.error(field, "is not a valid host name or address"))
}
