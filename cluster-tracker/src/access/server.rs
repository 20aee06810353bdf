//! The `cluster` section: where the server is and how to reach it.

use std::{fmt, path::PathBuf};

use http::Uri;
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;

use super::{AccessError, Authority, Endpoint, fields::Fields, no_proxy};

#[derive(Clone, PartialEq)]
pub(crate) struct Address {
    /// Without brackets.
    pub host: String,
    pub port: u16,
}

#[derive(PartialEq)]
pub(crate) struct Proxy {
    pub scheme: ProxyScheme,
    pub address: Address,
    pub login: Option<(String, String)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ProxyScheme {
    Http,
    Https,
    Socks5,
}

impl Endpoint {
    pub(super) fn from_cluster(
        cluster: &Fields,
        files: &mut Vec<PathBuf>,
    ) -> Result<Self, AccessError> {
        let server = cluster.required("server")?;
        let (uri, scheme) =
            parse_url(&server, "https").map_err(|problem| cluster.error("server", problem))?;
        let default_port = match scheme.as_str() {
            "https" => 443,
            "http" if cluster.trust.insecure_tls => 80,
            "http" => {
                return Err(cluster.error(
                    "server",
                    "plain http is not allowed in an untrusted kubeconfig",
                ));
            }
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
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        let url = format!("{scheme}://{authority}{}", uri.path().trim_end_matches('/'));
        let tls = (scheme == "https")
            .then(|| tls(cluster, &address, files))
            .transpose()?;
        let proxy = match cluster.text("proxy-url")? {
            Some(url) => {
                Some(Proxy::parse(&url).map_err(|problem| cluster.error("proxy-url", problem))?)
            }
            None => Proxy::from_environment(&url, &address)
                .map_err(|problem| cluster.error("HTTPS_PROXY", problem))?,
        };
        Ok(Self {
            address,
            url,
            tls,
            proxy,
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
    let (field, name) = match cluster.text("tls-server-name")? {
        Some(name) => ("tls-server-name", name.trim_matches(['[', ']']).to_owned()),
        None => ("server", address.host.clone()),
    };
    let name = ServerName::try_from(name)
        .map_err(|_| cluster.error(field, "is not a valid host name or address"))?;
    Ok((authority, name))
}

fn parse_url(text: &str, default_scheme: &str) -> Result<(Uri, String), &'static str> {
    let (scheme, rest) = text
        .trim()
        .split_once("://")
        .unwrap_or((default_scheme, text.trim()));
    let scheme = scheme.to_ascii_lowercase();
    Ok((
        format!("{scheme}://{rest}")
            .parse()
            .map_err(|_| "is not a valid URL")?,
        scheme,
    ))
}

fn userinfo(uri: &Uri) -> Option<&str> {
    Some(uri.authority()?.as_str().rsplit_once('@')?.0)
}

impl Address {
    fn of(uri: &Uri, default_port: u16) -> Result<Self, &'static str> {
        let host = uri
            .host()
            .filter(|host| !host.is_empty())
            .ok_or("has no host")?;
        let port = match uri
            .authority()
            .and_then(|authority| authority.as_str().rsplit_once(host))
        {
            Some((_, "" | ":")) => default_port,
            _ => uri.port_u16().ok_or("has an invalid port")?,
        };
        Ok(Self {
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

impl Proxy {
    fn parse(url: &str) -> Result<Self, &'static str> {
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
        })
    }

    /// Follows `HTTPS_PROXY` and `NO_PROXY` as kubectl does.
    fn from_environment(url: &str, address: &Address) -> Result<Option<Self>, &'static str> {
        let variable = |name: &str| {
            let set = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
            set(name.to_owned()).or_else(|| set(name.to_ascii_lowercase()))
        };
        let proxy = variable(if url.starts_with("https") {
            "HTTPS_PROXY"
        } else {
            "HTTP_PROXY"
        });
        let exemptions = variable("NO_PROXY").unwrap_or_default();
        if no_proxy::exempts(&exemptions, &address.host, address.port) {
            return Ok(None);
        }
        proxy.as_deref().map(Self::parse).transpose()
    }
}
