//! The way to the hub.

use std::time::Duration;

use anyhow::{Context, bail};
use cluster_tracker::{Link, LinkOptions, Reason, Settings, Tracker};
use serde_json::json;

use super::store::Store;
use crate::{
    config::kubeconfig,
    objects::agent::agent_secret,
    tunnel::{
        dial::{self, HubUrl},
        messages::{Greeting, Reply},
        tls::{self, CertifiedKey, Channel},
    },
};

const CONNECT_TIME: Duration = Duration::from_secs(10);

/// The hub's word that asking again will not help.
#[derive(Debug, thiserror::Error)]
#[error("the hub refuses this agent: {0}")]
pub struct Refusal(String);

/// Dropping it cuts the channels that it has opened.
pub struct Hub {
    pub url: HubUrl,
    authority: String,
    link: Link,
}

impl Hub {
    pub fn new(tracker: &Tracker, store: &Store) -> anyhow::Result<Self> {
        let url = store.required(agent_secret::HUB_URL)?.parse::<HubUrl>();
        let url = url.with_context(|| format!("the hub's URL in the Secret {}", store.key))?;
        // As for a cluster, `HTTPS_PROXY` and `NO_PROXY` apply unless a proxy is named.
        let server = json!({
            "server": format!("https://{}", url.address()),
            "proxy-url": store.get(agent_secret::PROXY_URL),
        });
        let location = kubeconfig::single(&server, &json!({}))?.location(None)?;
        let mut options = LinkOptions::default();
        options.checked = false;
        options.settings = vec![Settings::default().with_connect_timeout(CONNECT_TIME)];
        Ok(Self {
            url,
            authority: store.required(agent_secret::HUB_AUTHORITY)?,
            link: Link::new(tracker, location.route, options),
        })
    }

    /// Dials and greets. A reply that turns the agent away is an error.
    pub async fn ask(
        &self,
        own: Option<&CertifiedKey>,
        greeting: &Greeting,
    ) -> anyhow::Result<(Channel, Reply)> {
        let connector = tls::connector(&self.authority, own)?;
        let socket = match self.link.connect().await {
            Ok(socket) => socket,
            // The library's advice for this is about an API server.
            Err(error) if error.outage().reason == Reason::ConnectionRefused => bail!(
                "cannot reach the hub: nothing listens at {}; check that the hub runs with \
                 --tunnel-listen",
                self.url.address()
            ),
            Err(error) => return Err(error).context("cannot reach the hub"),
        };
        let mut channel = dial::handshake(Box::new(socket), &self.url, &connector).await?;
        match dial::greet(&mut channel, greeting).await? {
            Reply::Refused { message } => Err(Refusal(message).into()),
            Reply::Unavailable { message } => bail!("the hub is not ready: {message}"),
            reply => Ok((channel, reply)),
        }
    }
}
