//! The URL of the hub's proxy, as the chart puts it into a controller's Secret.

use std::str::FromStr;

use base64::{Engine, engine::general_purpose::STANDARD};
use cluster_tracker::Address;
use http::Uri;
use percent_encoding::percent_decode_str;

/// This type has no `Debug`, and no error quotes the URL, since it holds a password.
pub struct HubProxyUrl {
    pub(super) address: Address,
    user: Vec<u8>,
    password: Vec<u8>,
}

impl FromStr for HubProxyUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "must be a URL such as http://clusterhub:PASSWORD@HOST:3128";
        let uri: Uri = text.trim().parse().map_err(|_| FORM)?;
        let authority = uri.authority().filter(|_| uri.scheme_str() == Some("http"));
        let authority = authority.ok_or(FORM)?.as_str();
        let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        Ok(Self {
            address: address.parse().map_err(|_| FORM)?,
            user: percent_decode_str(user).collect(),
            password: percent_decode_str(password).collect(),
        })
    }
}

impl HubProxyUrl {
    /// The value of `Proxy-Authorization`. A caller's own user name chooses among clusters that
    /// share an address, so it replaces the URL's.
    pub(super) fn authorization(&self, callers_user: Option<&str>) -> String {
        let user = callers_user.map_or(&self.user[..], str::as_bytes);
        let login = [user, b":", &self.password].concat();
        format!("Basic {}", STANDARD.encode(login))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_with_a_line_end_and_escapes_gives_its_login() {
        let url: HubProxyUrl = "HTTP://u:p%40q@hub.svc:3128/\r\n".parse().unwrap();
        assert_eq!(url.address, Address::new("hub.svc", 3128));
        let login = |text: &str| format!("Basic {}", STANDARD.encode(text));
        assert_eq!(url.authorization(None), login("u:p@q"));
        assert_eq!(url.authorization(Some("edge.a")), login("edge.a:p@q"));
    }

    #[test]
    fn a_url_without_a_port_or_with_another_scheme_is_refused() {
        for text in ["http://hub", "https://hub:3128", "hub:3128", "http://"] {
            assert!(text.parse::<HubProxyUrl>().is_err(), "{text}");
        }
    }
}
