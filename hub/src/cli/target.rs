//! The commands about one cluster of a running hub.

use std::{process::ExitCode, time::Duration};

use anyhow::{bail, ensure};
use clap::Args;
use clusterhub_api::rest;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    output::{Format, plain, print, print_data},
    remote::{Connection, PATIENCE, Remote},
    views,
};

#[derive(Args)]
pub struct Target {
    /// The cluster, as NAME or NAMESPACE/NAME
    cluster: String,
    /// Its namespace, needed only if several have a cluster of that name
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Target {
    /// A context's name may itself contain a slash, so the list decides what was meant.
    async fn path(&self, remote: &Remote) -> anyhow::Result<String> {
        let encode = |part: &str| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string();
        let path = |namespace: &str, name: &str| {
            format!("/api/v1/clusters/{}/{}", encode(namespace), encode(name))
        };
        if let Some(namespace) = &self.namespace {
            return Ok(path(namespace, &self.cluster));
        }
        let mut found = remote
            .get::<rest::ClusterList>("/api/v1/clusters")
            .await?
            .items;
        found.retain(|cluster| {
            cluster.name == self.cluster
                || format!("{}/{}", cluster.namespace, cluster.name) == self.cluster
        });
        match found.as_slice() {
            [only] => Ok(path(&only.namespace, &only.name)),
            [] => bail!(
                "there is no cluster {}; `clusterhub status` lists them",
                self.cluster
            ),
            [first, second, ..] => {
                bail!(
                    "{} is in {} and {}; add --namespace",
                    self.cluster,
                    first.namespace,
                    second.namespace
                )
            }
        }
    }

    pub async fn describe(&self, format: Format) -> anyhow::Result<()> {
        let remote = self.connection.open()?;
        let cluster: rest::Cluster = remote.get(&self.path(&remote).await?).await?;
        if format.is_data() {
            print_data(&cluster, format)
        } else {
            print(&views::description(&cluster))
        }
    }

    pub async fn act(&self, action: &str, done: &str) -> anyhow::Result<()> {
        let remote = self.connection.open()?;
        let path = self.path(&remote).await?;
        let cluster: rest::Cluster = remote.post(&format!("{path}/{action}")).await?;
        print(&format!(
            "{}/{} {done}\n",
            plain(&cluster.namespace),
            plain(&cluster.name)
        ))
    }

    /// Waits for the probe's outcome, and fails unless it passed.
    pub async fn probe(&self) -> anyhow::Result<ExitCode> {
        let remote = self.connection.open()?;
        let path = self.path(&remote).await?;
        let before: rest::Cluster = remote.post(&format!("{path}/probe")).await?;
        let outcome = |cluster: &rest::Cluster| {
            (
                cluster.probe.last_success,
                cluster.probe.consecutive_failures,
            )
        };
        let mut now = before.clone();
        let asked = tokio::time::Instant::now();
        while outcome(&now) == outcome(&before) {
            ensure!(
                asked.elapsed() < PATIENCE,
                "the probe has no result after {PATIENCE:?}; see `clusterhub describe`"
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
            now = remote.get(&path).await?;
        }
        let verdict = format!(
            "{}/{} is {} ({}): {}",
            now.namespace, now.name, now.state, now.reason, now.message
        );
        print(&(plain(&verdict) + "\n"))?;
        Ok(if now.probe.consecutive_failures == 0 {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}
