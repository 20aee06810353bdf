//! `clusterhub agent`: runs in a workload cluster, dials the hub, and carries streams to its own API
//! server and to nothing else.

mod certificate;
mod hub;
mod own_cluster;
mod redial_backoff;
mod serving;
mod store;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::bail;
use cluster_tracker::Tracker;
use clusterhub_core::config::tracker_options;
use hub::{Hub, RefusedByHub};
use own_cluster::OwnCluster;
use redial_backoff::{Ending, RedialBackoff};
use store::Store;
use tokio::time::{Instant, sleep};

use crate::protocol::messages::{Greeting, Reply};

/// How often an agent with an open tunnel looks whether its certificate is due.
const RENEWAL_CHECK: Duration = Duration::from_hours(1);

pub struct AgentConfig {
    /// None in a pod.
    pub kubeconfig: Option<PathBuf>,
    /// Where its Secret and the hub's account are.
    pub namespace: String,
}

struct Agent {
    own_cluster: Arc<OwnCluster>,
}

/// Keeps a tunnel open for ever. Fails only if there is no kubeconfig.
pub async fn run(config: AgentConfig) -> anyhow::Result<()> {
    let mut options = tracker_options();
    // An agent gives no verdicts, and on a small device it should sleep while it is idle.
    options.excuse_own_stalls = false;
    let agent = Agent {
        own_cluster: Arc::new(OwnCluster::new(Tracker::new(options), config)?),
    };
    let mut redial_backoff = RedialBackoff::default();
    let mut last_problem = String::new();
    loop {
        let ending = match agent.connect().await {
            Ok(lasted) => {
                last_problem.clear();
                Ending::Closed(lasted)
            }
            Err(error) => {
                let problem = format!("{error:#}");
                if problem != last_problem {
                    tracing::warn!(?problem, "no tunnel; the agent keeps trying");
                }
                last_problem = problem;
                if error.is::<RefusedByHub>() {
                    Ending::Refused
                } else {
                    Ending::Failed
                }
            }
        };
        sleep(
            redial_backoff
                .longest_wait_after(ending)
                .mul_f64(fastrand::f64()),
        )
        .await;
    }
}

impl Agent {
    /// Opens one tunnel, and says how long it has lasted.
    async fn connect(&self) -> anyhow::Result<Duration> {
        let mut store = Store::read(&self.own_cluster).await?;
        let hub = Hub::new(&store)?;
        let own = certificate::obtain(&hub, &mut store).await?;
        let (channel, reply) = hub.ask(Some(&own), &Greeting::Tunnel).await?;
        let Reply::Accepted { .. } = reply else {
            bail!("the hub did not accept the tunnel");
        };
        tracing::info!(hub = %hub.url, "tunnel open");
        let opened = Instant::now();
        let has_controllers = store.has_controllers();
        let renewing = async {
            loop {
                if let Err(error) = certificate::renew_if_due(&hub, &mut store).await {
                    let problem = format!("{error:#}");
                    tracing::warn!(?problem, "cannot renew the certificate yet");
                }
                sleep(RENEWAL_CHECK).await;
            }
        };
        let cause = tokio::select! {
            cause = serving::serve(channel, &self.own_cluster, has_controllers) => cause,
            never = renewing => never,
        };
        tracing::info!(?cause, "tunnel closed");
        Ok(opened.elapsed())
    }
}
