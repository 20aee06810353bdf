//! `NO_PROXY`, as kubectl reads it.
//!
//! hyper-util's matcher is not used, because it follows curl, which knows neither ports nor `*.`.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

/// Whether an address is dialled without the environment's proxy. Loopback always is.
pub(super) fn exempts(no_proxy: &str, host: &str, port: u16) -> bool {
    let target = Target {
        name: host.to_ascii_lowercase(),
        ip: host.parse().ok().map(|ip: IpAddr| ip.to_canonical()),
        port,
    };
    if target.name == "localhost" || target.ip.is_some_and(|ip| ip.is_loopback()) {
        return true;
    }
    let entries = no_proxy.to_ascii_lowercase();
    entries.split(',').any(|entry| target.matches(entry.trim()))
}

struct Target {
    name: String,
    ip: Option<IpAddr>,
    port: u16,
}

impl Target {
    fn matches(&self, entry: &str) -> bool {
        if entry == "*" {
            return true;
        }
        // A range does not match a name that resolves into it.
        if let Ok(range) = entry.parse::<IpNet>() {
            return self.ip.is_some_and(|ip| range.contains(&ip));
        }
        if let Ok(ip) = entry.parse::<IpAddr>() {
            return self.ip == Some(ip.to_canonical());
        }
        if let Ok(socket) = entry.parse::<SocketAddr>() {
            return self.ip == Some(socket.ip().to_canonical()) && self.port == socket.port();
        }
        let (domain, port) = entry.split_once(':').unwrap_or((entry, ""));
        let is_right_port = port.is_empty() || port == self.port.to_string();
        is_right_port && self.ip.is_none() && self.is_within(domain)
    }

    /// `shop.test` covers that name and those below it. `.shop.test` and `*.shop.test` cover only
    /// those below.
    fn is_within(&self, domain: &str) -> bool {
        match domain.strip_prefix("*.").or(domain.strip_prefix('.')) {
            Some(parent) => self.name.ends_with(&format!(".{parent}")),
            None if domain.is_empty() => false,
            None => self.name == domain || self.name.ends_with(&format!(".{domain}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(host: &str, direct: &[&str], proxied: &[&str]) {
        for value in direct {
            assert!(exempts(value, host, 6443), "{value} should exempt {host}");
        }
        for value in proxied {
            assert!(
                !exempts(value, host, 6443),
                "{value} should not exempt {host}"
            );
        }
    }

    #[test]
    fn a_name_is_matched_by_domain_and_port() {
        let direct = [
            "*",
            "other, *",
            "*.shop.test",
            ".shop.test",
            "SHOP.test",
            "api.shop.test:6443",
            " a,, api.shop.test ",
        ];
        let proxied = [
            "",
            ":6443",
            "hop.test",
            ".api.shop.test",
            "*shop.test",
            "api.shop.test:443",
            "0.0.0.0/0",
        ];
        check("Api.shop.test", &direct, &proxied);
    }

    #[test]
    fn an_address_is_matched_by_range_or_by_itself_and_never_by_suffix() {
        let direct = ["*", "192.0.2.0/24", "192.0.2.7", "192.0.2.7:6443"];
        check(
            "192.0.2.7",
            &direct,
            &["2.7", "192.0.2.7:1", "192.0.3.0/24"],
        );
        let direct = ["2001:DB8::/32", "2001:db8:0::7", "[2001:db8::7]:6443"];
        check("2001:db8::7", &direct, &["[2001:db8::7]:1", "2001:db8::8"]);
    }

    #[test]
    fn loopback_is_never_proxied() {
        for host in ["localhost", "127.0.0.2", "::1"] {
            check(host, &[""], &[]);
        }
    }
}
