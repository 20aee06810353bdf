//! The dialling end of a connection: from a socket to the hub's reply.

use std::{str::FromStr, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use cluster_tracker::{Address, Authority, ByteStream};
use http::Uri;
use rustls::{AlertDescription, pki_types::ServerName};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_tungstenite::client_async_with_config;

use super::{
    messages::{self, Greeting, Reply},
    tls::{Channel, HUB_SERVER_NAME},
    wire::{self, Wire},
};

/// For the WebSocket and TLS together.
pub const HANDSHAKE_TIME: Duration = Duration::from_secs(20);
/// How long a replica keeps an agent waiting while it looks for the cluster's owner. This is longer
/// than the Lease of a replica that has crashed.
pub const HOLD_TIME: Duration = Duration::from_secs(30);
/// The longest that an agent waits between two dials, unless the hub has refused it. Two such waits
/// fit in the 15 s that the hub gives an agent to return.
pub const LONGEST_REDIAL_WAIT: Duration = Duration::from_secs(7);

/// Where agents reach the hub.
#[derive(Clone, Debug, derive_more::Display)]
#[display("{uri}")]
pub struct HubUrl {
    /// With the scheme `ws` or `wss`.
    uri: Uri,
    address: Address,
    has_tls: bool,
}

impl HubUrl {
    pub fn address(&self) -> &Address {
        &self.address
    }
}

impl FromStr for HubUrl {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        const FORM: &str = "must be a URL such as wss://hub.example:8444";
        let (scheme, rest) = text.trim().split_once("://").context(FORM)?;
        let (scheme, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "wss" | "https" => ("wss", 443),
            "ws" | "http" => ("ws", 80),
            _ => bail!(FORM),
        };
        let uri: Uri = format!("{scheme}://{rest}").parse().ok().context(FORM)?;
        let authority = uri.authority().context(FORM)?;
        ensure!(!authority.as_str().contains('@'), "must hold no login");
        let address = if authority.as_str() == authority.host() {
            Address::new(authority.host(), default_port)
        } else {
            authority.as_str().parse().ok().context(FORM)?
        };
        Ok(Self {
            uri,
            address,
            has_tls: scheme == "wss",
        })
    }
}

/// Opens a channel on a socket that leads to the URL.
pub async fn handshake(
    socket: Box<dyn ByteStream>,
    url: &HubUrl,
    connector: &TlsConnector,
) -> anyhow::Result<Channel> {
    let opening = async {
        let wire = open_wire(socket, url).await?;
        let secured = connector.connect(ServerName::try_from(HUB_SERVER_NAME)?, wire);
        Ok(secured.await.map_err(explain)?.into())
    };
    timeout(HANDSHAKE_TIME, opening)
        .await
        .with_context(|| format!("{url} did not finish the handshake in {HANDSHAKE_TIME:?}"))?
}

async fn open_wire(mut socket: Box<dyn ByteStream>, url: &HubUrl) -> anyhow::Result<Wire> {
    if url.has_tls {
        // Only the inner TLS is trusted. So an ingress may have any certificate, and a corporate
        // proxy may inspect this layer.
        let connector = TlsConnector::from(Arc::new(Authority::Unverified.client_config()));
        let name = ServerName::try_from(url.address.host().to_owned())?;
        let secured = connector.connect(name, socket).await;
        socket = Box::new(secured.with_context(|| format!("TLS with {url} failed"))?);
    }
    let upgraded = client_async_with_config(&url.uri, socket, Some(wire::config())).await;
    let (socket, _response) = upgraded.map_err(|error| {
        anyhow!("{url} opened no WebSocket ({error}); check that it leads to --tunnel-listen")
    })?;
    Ok(Wire::new(socket))
}

fn explain(error: std::io::Error) -> anyhow::Error {
    let advice = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            "the other end is not the hub whose CA `clusterhub join` pinned"
        }
        Some(rustls::Error::AlertReceived(AlertDescription::NoApplicationProtocol)) => {
            "the hub and the agent share no version of the protocol; upgrade the older one"
        }
        _ => "TLS with the hub failed",
    };
    anyhow!(error).context(advice)
}

/// Sends the greeting, and waits for the reply. If that accepts the connection, its heartbeat
/// settings apply.
pub async fn greet(channel: &mut Channel, greeting: &Greeting) -> anyhow::Result<Reply> {
    let exchange = async {
        messages::write(channel, greeting).await?;
        messages::read(channel).await
    };
    let replied = timeout(HOLD_TIME + HANDSHAKE_TIME, exchange).await;
    let reply = replied
        .map_err(anyhow::Error::from)
        .flatten()
        .context("the hub did not reply")?;
    if let Reply::Accepted { heartbeats } = reply {
        channel.get_mut().0.set_heartbeats(heartbeats);
    }
    Ok(reply)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_as_people_type_it() {
        for (typed, url, address) in [
            (" WSS://hub.test\r\n", "wss://hub.test/", "hub.test:443"),
            (
                "https://hub.test/agents",
                "wss://hub.test/agents",
                "hub.test:443",
            ),
            ("http://[::1]:8444", "ws://[::1]:8444/", "[::1]:8444"),
        ] {
            let read: HubUrl = typed.parse().unwrap();
            assert_eq!(read.to_string(), url);
            assert_eq!(read.address().to_string(), address);
        }
    }

    #[test]
    fn what_is_no_url_of_a_hub_is_refused() {
        for typed in [
            "hub.test:8444",
            "ftp://a",
            "wss://",
            "wss://a:99999",
            "wss://u:p@a",
        ] {
            assert!(typed.parse::<HubUrl>().is_err(), "{typed}");
        }
    }
}
