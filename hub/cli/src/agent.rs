//! `clusterhub agent`.

use std::path::PathBuf;

use clap::Args;
use clusterhub_agents::{
    agent::{self, AgentConfig},
    stored::DEFAULT_NAMESPACE,
};

use crate::{log::LogFlags, management::object_name, signals::until_stopped};

#[derive(Args)]
pub struct Agent {
    /// The workload cluster's kubeconfig; by default $KUBECONFIG, then the pod's service account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where the agent's Secret is
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAMESPACE, value_parser = object_name)]
    agent_namespace: String,
    #[command(flatten)]
    log: LogFlags,
}

impl Agent {
    pub async fn run(self) -> anyhow::Result<()> {
        let _log = self.log.start();
        let config = AgentConfig {
            kubeconfig: self.kubeconfig,
            namespace: self.agent_namespace,
        };
        // Runs on a worker thread, as the streams do, so that their bytes never change threads.
        until_stopped(async { tokio::spawn(agent::run(config)).await? }).await
    }
}
