//! The connection of the commands that talk to the management cluster, with the caller's own
//! rights.

use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use clap::Args;
use cluster_tracker::{Cluster, ClusterId, Health, Registration, Settings, State, Tracker};

use crate::config::{kubeconfig, tracker_options};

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
pub struct ManagementConnection {
    pub cluster: Cluster,
    _tracker: Tracker,
}

impl ManagementFlags {
    /// Waits for the first probe, and fails if the cluster does not pass it.
    pub async fn connect(&self) -> anyhow::Result<ManagementConnection> {
        let (access, _files) =
            kubeconfig::management(self.kubeconfig.as_deref(), self.context.as_deref())?;
        let settings = Settings::default()
            .with_qps(100.0)
            .with_max_cache_bytes(usize::MAX / 2);
        let tracker = Tracker::new(tracker_options());
        let cluster = tracker.upsert(
            ClusterId::new("management", "api"),
            Registration::new(access).with_settings(settings),
        );
        let health = first_verdict(&cluster).await;
        ensure!(
            health.state.is_available(),
            "the management cluster is unreachable: {}",
            health.message
        );
        Ok(ManagementConnection {
            cluster,
            _tracker: tracker,
        })
    }
}

/// Waits until a cluster has passed or failed its first probe.
pub async fn first_verdict(cluster: &Cluster) -> Health {
    while cluster.health().state == State::Connecting {
        // A success ends this wait early. Only a failure is found by looking again.
        let _ = tokio::time::timeout(Duration::from_millis(50), cluster.available()).await;
    }
    cluster.health()
}
