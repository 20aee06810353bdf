//! The agent's own cluster: the one server that it carries streams to, and the credentials that it
//! supplies for it.

use std::time::Duration;

use anyhow::Context;
use cluster_tracker::{
    Cluster, ClusterId, Dialer, Kubeconfig, ObjectKey, Registration, Settings, Tracker, Trust,
};
use clusterhub_core::{
    credentials::kubeconfig,
    kubernetes::{requests, token},
};

use super::AgentConfig;
use crate::{
    protocol::messages::ClusterCredentials,
    stored::{CONTROLLERS_ACCOUNT, HUB_ACCOUNT},
};

/// The hub asks for a new token after a day. Other controllers keep using a published one while the
/// hub is down.
const TOKEN_LIFE: Duration = Duration::from_hours(7 * 24);
/// The hub judges the cluster's health, so the agent hardly probes it.
const QUIET_TIME: Duration = Duration::from_mins(5);
/// For the API server to answer, after a start or an outage.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub struct OwnCluster {
    pub dialer: Dialer,
    tracker: Tracker,
    config: AgentConfig,
}

impl OwnCluster {
    pub fn new(tracker: Tracker, config: AgentConfig) -> anyhow::Result<Self> {
        let location = read_kubeconfig(&config)?.location(None)?;
        Ok(Self {
            dialer: Dialer::new(location.route, Settings::default()),
            tracker,
            config,
        })
    }

    pub fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(&self.config.namespace, name)
    }

    /// Reads the kubeconfig again each time, since the cluster's CA may have been replaced.
    pub async fn cluster(&self) -> anyhow::Result<Cluster> {
        let access = read_kubeconfig(&self.config)?.access(None, Trust::operator())?;
        let settings = Settings::default()
            .with_check_identity(false)
            .with_probe_interval(QUIET_TIME)
            .with_keepalive_interval(QUIET_TIME)
            .with_backoff_max(REQUEST_TIMEOUT / 2);
        let registration = Registration::new(access).with_settings(settings);
        let cluster = self
            .tracker
            .upsert(ClusterId::new("agent", "home"), registration);
        // If the cluster stays unavailable, the next request fails with the cause.
        let _ = tokio::time::timeout(REQUEST_TIMEOUT, cluster.available()).await;
        Ok(cluster)
    }

    /// The UID of `kube-system`. None if the agent's manifests do not allow it to read that.
    pub async fn cluster_uid(&self) -> anyhow::Result<Option<String>> {
        let uid = requests::namespace_uid(&self.cluster().await?, "kube-system").await;
        uid.context("cannot read the namespace kube-system")
    }

    pub async fn credentials(&self, has_controllers: bool) -> anyhow::Result<ClusterCredentials> {
        let kubeconfig = read_kubeconfig(&self.config)?;
        let authority = kubeconfig.portable_cluster(None)?["certificate-authority-data"].take();
        let token = self.token(HUB_ACCOUNT).await?;
        let mut controllers_token = None;
        if has_controllers {
            match self.token(CONTROLLERS_ACCOUNT).await {
                Ok(token) => controllers_token = Some(token),
                // The hub's own work does not need this token.
                Err(error) => {
                    let problem = format!("{error:#}");
                    tracing::warn!(?problem, "no token for other controllers");
                }
            }
        }
        Ok(ClusterCredentials {
            authority: authority.as_str().map(Into::into),
            server_name: kubeconfig.location(None)?.server_name,
            token,
            controllers_token,
        })
    }

    async fn token(&self, account: &str) -> anyhow::Result<String> {
        let account = self.key(account);
        let requested = token::request(&self.cluster().await?, &account, TOKEN_LIFE).await;
        requested.with_context(|| format!("cannot get a token of the account {account}"))
    }
}

fn read_kubeconfig(config: &AgentConfig) -> anyhow::Result<Kubeconfig> {
    let found = kubeconfig::of_own_cluster(config.kubeconfig.as_deref());
    Ok(found
        .context("found no cluster; run the agent in a pod, or give --kubeconfig")?
        .0)
}
