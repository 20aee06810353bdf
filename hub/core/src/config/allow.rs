//! The patterns of `--proxy-allow`.

use std::{net::IpAddr, str::FromStr};

use cluster_tracker::Address;
use ipnet::IpNet;
use wildmatch::WildMatch;

/// Such as `vault.example:8200`, `kms.*.example:443` or `10.8.0.0/16:*`.
#[derive(Clone, Debug)]
pub struct AllowPattern {
    host: Host,
    /// None for any.
    port: Option<u16>,
}

#[derive(Clone, Debug)]
enum Host {
    /// A network does not match a name that resolves into it.
    Network(IpNet),
    Name(WildMatch),
}

impl AllowPattern {
    pub fn matches(&self, address: &Address) -> bool {
        let host_matches = match &self.host {
            Host::Network(network) => {
                let ip = address.host().parse::<IpAddr>();
                ip.is_ok_and(|ip| network.contains(&ip))
            }
            Host::Name(name) => name.matches(address.host()),
        };
        host_matches && self.port.is_none_or(|port| port == address.port())
    }
}

impl FromStr for AllowPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const USAGE: &str = "must be HOST:PORT, such as vault.example:8200, *.example:443 or \
                             10.8.0.0/16:*";
        let (host, port) = text.trim().rsplit_once(':').ok_or(USAGE)?;
        let port = match port {
            "*" => None,
            number => Some(number.parse().map_err(|_| USAGE)?),
        };
        let in_brackets = host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'));
        if host.contains(':') && in_brackets.is_none() {
            return Err(USAGE);
        }
        let ip = in_brackets.unwrap_or(host);
        if let Ok(network) = ip.parse().or(ip.parse::<IpAddr>().map(IpNet::from)) {
            let host = Host::Network(network);
            return Ok(Self { host, port });
        }
        let is_in_a_name = |letter: char| letter.is_ascii_alphanumeric() || "-._*".contains(letter);
        if host.is_empty() || !host.chars().all(is_in_a_name) {
            return Err(USAGE);
        }
        // `10.8.*` would also match the name 10.8.attacker.example.
        if host.ends_with('*') && host != "*" {
            return Err(
                "a host may not end in *; write addresses as a network, such as 10.8.0.0/16",
            );
        }
        let host = Host::Name(WildMatch::new(&host.to_ascii_lowercase()));
        Ok(Self { host, port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_its_own_hosts_and_ports_only() {
        for (pattern, inside, outside) in [
            (" Vault.test:8200", "VAULT.test:8200", "vault.test:8201"),
            ("*.test:443", "a.b.test:443", "a.test.example:443"),
            ("kms.*.test:*", "kms.eu.test:1", "eu.test:1"),
            ("*:443", "192.0.2.1:443", "192.0.2.1:80"),
            ("192.0.2.0/24:6443", "192.0.2.9:6443", "192.0.2.9.test:6443"),
            (
                "[2001:db8::1]:443",
                "[2001:db8:0::1]:443",
                "[2001:db8::2]:443",
            ),
            (
                "[2001:db8::/32]:443",
                "[2001:db8::2]:443",
                "[2001:db9::2]:443",
            ),
        ] {
            let parsed: AllowPattern = pattern.parse().unwrap();
            assert!(parsed.matches(&inside.parse().unwrap()), "{pattern}");
            assert!(!parsed.matches(&outside.parse().unwrap()), "{pattern}");
        }
    }

    #[test]
    fn what_is_no_pattern_is_refused() {
        for text in [
            "",
            "a",
            "a:",
            ":1",
            "a:70000",
            "https://a:1",
            "::1",
            "10.8.*:1",
            "a b:1",
            "node[12].test:443",
            "[ab].test:443",
        ] {
            assert!(text.parse::<AllowPattern>().is_err(), "{text}");
        }
    }
}
