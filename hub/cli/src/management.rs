//! The connection of the commands that talk to the management cluster, with the caller's own
//! rights.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::Args;
use cluster_tracker::{Access, Cluster, ClusterId, Registration, Settings, Tracker, Trust};
use clusterhub_core::{config::tracker_options, credentials::kubeconfig, kubernetes::marks};

#[derive(Args)]
pub struct ManagementFlags {
    /// The management cluster's kubeconfig
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The management cluster's context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

/// Open until it is dropped.
pub struct OpenCluster {
    pub cluster: Cluster,
    _tracker: Tracker,
}

impl ManagementFlags {
    /// Waits for the first probe, and fails if the cluster does not pass it.
    pub async fn connect(&self) -> anyhow::Result<OpenCluster> {
        let (access, _files) = kubeconfig::management(
            self.kubeconfig.as_deref(),
            self.context.as_deref(),
            Trust::person(),
        )?;
        OpenCluster::open(access, "the management cluster").await
    }

    pub fn kubeconfig(&self) -> Option<&Path> {
        self.kubeconfig.as_deref()
    }
}

impl OpenCluster {
    /// `name` is what errors call the cluster.
    pub async fn open(access: Access, name: &str) -> anyhow::Result<Self> {
        let open = Self::judge(access).await;
        let health = open.cluster.health();
        ensure!(
            health.state.is_available(),
            "{name} is unreachable: {}",
            health.message
        );
        Ok(open)
    }

    /// Waits for the first verdict, whatever it is.
    pub async fn judge(access: Access) -> Self {
        let settings = Settings::default()
            .with_qps(100.0)
            .with_max_cache_bytes(usize::MAX / 2);
        let tracker = Tracker::new(tracker_options());
        let cluster = tracker.upsert(
            ClusterId::new("management", "api"),
            Registration::new(access).with_settings(settings),
        );
        cluster.first_verdict().await;
        Self {
            cluster,
            _tracker: tracker,
        }
    }
}

pub fn object_name(text: &str) -> Result<String, &'static str> {
    if !marks::is_object_name(text) {
        return Err("must be lower-case letters, digits, dashes and dots");
    }
    Ok(text.into())
}
