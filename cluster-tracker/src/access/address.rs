//! Hosts, ports and the URLs that name them.

use std::{fmt, net::IpAddr, str::FromStr};

use http::Uri;

use super::AccessError;

/// A host and a port. Two spellings of one name, or of one IP address, are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    /// Without brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
}

pub(super) fn parse_url(text: &str, default_scheme: &str) -> Result<(Uri, String), &'static str> {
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

pub(super) fn userinfo(uri: &Uri) -> Option<&str> {
    Some(uri.authority()?.as_str().rsplit_once('@')?.0)
}

impl Address {
    /// The brackets around an IPv6 address may be left out.
    pub fn new(host: &str, port: u16) -> Self {
        let host = host.trim_matches(['[', ']']);
        let host = match host.parse::<IpAddr>() {
            Ok(ip) => ip.to_string(),
            Err(_) => host.to_ascii_lowercase(),
        };
        Self { host, port }
    }

    /// In lower case, and without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    pub(super) fn of(uri: &Uri, default_port: u16) -> Result<Self, &'static str> {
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
        Ok(Self::new(host, port))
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

impl FromStr for Address {
    type Err = AccessError;

    /// Reads `HOST:PORT`, as the target of a CONNECT is written.
    fn from_str(text: &str) -> Result<Self, AccessError> {
        let read = || {
            let authority: http::uri::Authority = text.parse().ok()?;
            let host = authority.host();
            let is_name = !host.is_empty() && !host.contains(['[', ']']);
            let is_ipv6 = host.starts_with('[') && host.contains(':');
            let is_plain = !text.contains('@') && (is_name || is_ipv6);
            is_plain.then_some(Self::new(host, authority.port_u16()?))
        };
        read().ok_or_else(|| AccessError::new("an address must be HOST:PORT".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_address_are_equal() {
        assert_eq!("Shop.TEST:443".parse(), Ok(Address::new("shop.test", 443)));
        assert_eq!("[0:0::1]:6443".parse(), Ok(Address::new("::1", 6443)));
    }

    #[test]
    fn only_a_host_and_a_port_are_an_address() {
        for text in [
            "",
            "a",
            "a:",
            ":1",
            "a:65536",
            "u@a:1",
            "a:1/b",
            "https://a:1",
            "a b:1",
            "[a]:1",
            "a[b]:1",
            "[]:1",
            "[127.0.0.1]:1",
        ] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
