//! The agent's connection to the hub.

use std::time::Duration;

use anyhow::{Context, bail};
use cluster_tracker::{Dialer, Kubeconfig, Reason, Settings};
use serde_json::json;

use super::store::Store;
use crate::{
    protocol::{
        dial::{self, HubUrl},
        messages::{Greeting, Reply},
        tls::{self, CertifiedKey, Channel},
    },
    stored::agent_secret,
};

const CONNECT_TIME: Duration = Duration::from_secs(10);

/// The hub has refused the agent, and trying again will not help.
#[derive(Debug, thiserror::Error)]
#[error("the hub refuses this agent: {0}")]
pub struct RefusedByHub(String);

pub struct Hub {
    pub url: HubUrl,
    authority: String,
    dialer: Dialer,
}

impl Hub {
    pub fn new(store: &Store) -> anyhow::Result<Self> {
        let url = store.required(agent_secret::HUB_URL)?.parse::<HubUrl>();
        let url = url.with_context(|| format!("the hub's URL in the Secret {}", store.key))?;
        // As for a cluster, `HTTPS_PROXY` and `NO_PROXY` apply unless a proxy is named.
        let server = json!({
            "server": format!("https://{}", url.address()),
            "proxy-url": store.get(agent_secret::PROXY_URL),
        });
        let location = Kubeconfig::single(server, json!({})).location(None)?;
        let settings = Settings::default().with_connect_timeout(CONNECT_TIME);
        Ok(Self {
            url,
            authority: store.required(agent_secret::HUB_AUTHORITY)?,
            dialer: Dialer::new(location.route, settings),
        })
    }

    /// Dials and sends a greeting. A reply that refuses the agent is an error.
    pub async fn ask(
        &self,
        own: Option<&CertifiedKey>,
        greeting: &Greeting,
    ) -> anyhow::Result<(Channel, Reply)> {
        let connector = tls::connector(&self.authority, own)?;
        let socket = match self.dialer.connect().await {
            Ok(socket) => socket,
            // The library's advice for this is about an API server.
            Err(error) if error.reason == Reason::ConnectionRefused => bail!(
                "cannot reach the hub: nothing listens at {}; check that the hub runs with \
                 --tunnel-listen",
                self.url.address()
            ),
            Err(error) => return Err(error).context("cannot reach the hub"),
        };
        let mut channel = dial::handshake(Box::new(socket), &self.url, &connector).await?;
        match dial::greet(&mut channel, greeting).await? {
            Reply::Refused { message } => Err(RefusedByHub(message).into()),
            Reply::Unavailable { message } => bail!("the hub is not ready: {message}"),
            reply => Ok((channel, reply)),
        }
    }
}
