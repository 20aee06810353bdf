//! `clusterhub check`: tests a kubeconfig's contexts side by side, with no hub.

use std::{io::IsTerminal, path::PathBuf, time::Duration};

use clap::Args;
use cluster_tracker::{Cluster, ClusterId, Health, Reason, Settings, State, Tracker};
use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};

use crate::{
    cli::output::{Table, print},
    config::{durations::duration, kubeconfig, tracker_options},
    sources::standalone,
};

#[derive(Args)]
pub struct Check {
    /// The kubeconfig; by default $KUBECONFIG, then ~/.kube/config
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The contexts to test, as a glob that may be repeated; by default all
    #[arg(long, value_name = "GLOB")]
    context: Vec<String>,
    /// DNS, TCP, proxy and TLS together; each later request gets as long again
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
    connect_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Config,
    Dns,
    Tcp,
    Tls,
    Auth,
    Readiness,
    Permissions,
}

fn failed_stage(health: &Health) -> Stage {
    // A timeout or an expired certificate can belong to either of two stages; the message starts with which.
    match (health.reason, health.message.split(':').next()) {
        (Reason::InvalidCredentials, _) => Stage::Config,
        (Reason::DnsFailed, _) => Stage::Dns,
        (Reason::ProxyFailed, _) | (_, Some("TCP")) => Stage::Tcp,
        (_, Some("TLS")) => Stage::Tls,
        (Reason::Unauthorized | Reason::CertificateExpired, _) => Stage::Auth,
        (Reason::Forbidden, _) => Stage::Permissions,
        _ => Stage::Readiness,
    }
}

/// The server's version, or where it failed and why.
async fn test(cluster: &Cluster) -> Result<String, (Stage, String)> {
    while cluster.health().state == State::Connecting {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let health = cluster.health();
    if !health.state.is_available() {
        return Err((failed_stage(&health), health.message));
    }
    for verb in ["list", "watch"] {
        let ask = async {
            let review =
                json!({"spec": {"resourceAttributes": {"verb": verb, "resource": "nodes"}}})
                    .to_string();
            let request =
                http::Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
            cluster
                .call::<Value>(
                    request
                        .header(http::header::CONTENT_TYPE, "application/json")
                        .body(review.into())?,
                )
                .await
        };
        if ask
            .await
            .map_err(|error| (Stage::Permissions, format!("permissions: {error}")))?["status"]["allowed"]
            != true
        {
            return Err((
                Stage::Permissions,
                format!("permissions: the user may not {verb} nodes; grant that"),
            ));
        }
    }
    Ok(health.kubernetes_version.unwrap_or_default())
}

impl Check {
    /// Says whether every context passed.
    pub async fn run(&self) -> anyhow::Result<bool> {
        use Stage::{Auth, Config, Dns, Permissions, Readiness, Tcp, Tls};
        let kubeconfig = kubeconfig::read(&kubeconfig::paths(self.kubeconfig.as_deref()))?;
        let limit = self.connect_timeout;
        let settings = build!(Settings {
            connect_timeout: limit,
            probe_timeout: limit,
            request_timeout: limit,
            keepalive_timeout: limit,
            failure_threshold: 1
        });
        let tracker = &Tracker::new(tracker_options());
        let names = standalone::contexts(&kubeconfig, &self.context)?;
        let start = |name: &&str| {
            let cluster = tracker.upsert(
                ClusterId::new("default", name),
                standalone::registration(&kubeconfig, name, &settings).0,
            );
            async move {
                let result = test(&cluster).await;
                tracker.remove(cluster.id());
                (cluster.id().name().to_owned(), result)
            }
        };
        let (mut running, mut results): (FuturesUnordered<_>, Vec<_>) =
            (names.iter().map(start).collect(), Vec::new());
        let progress = |text: String| {
            std::io::stderr()
                .is_terminal()
                .then(|| eprint!("\r{text:<40}\r"))
        };
        progress(format!("checking {} contexts", names.len()));
        while let Some(result) = running.next().await {
            results.push(result);
            progress(format!(
                "checked {} of {} contexts",
                results.len(),
                names.len()
            ));
        }
        progress(String::new());

        // Failures last, where the eye lands.
        results.sort_by_key(|(name, result)| (result.is_err(), name.clone()));
        let failures = results.iter().filter(|(_, result)| result.is_err()).count();
        let row = |(name, result): (String, Result<String, (Stage, String)>)| {
            let mark = |stage| match &result {
                Err((failed, _)) if stage == *failed => "FAIL",
                Err((failed, _)) if stage > *failed => "-",
                _ => "ok",
            };
            let marks = [Config, Dns, Tcp, Tls, Auth, Readiness, Permissions]
                .map(|stage| mark(stage).to_owned());
            [name]
                .into_iter()
                .chain(marks)
                .chain([result.unwrap_or_else(|(_, message)| message)])
                .collect()
        };
        let mut table = Table::new(&[
            "CONTEXT",
            "CONFIG",
            "DNS",
            "TCP",
            "TLS",
            "AUTH",
            "READINESS",
            "PERMISSIONS",
            "DETAIL",
        ]);
        print(&table.render(results.into_iter().map(row).collect()))?;
        print(&format!(
            "\n{} of {} contexts work\n",
            names.len() - failures,
            names.len()
        ))?;
        Ok(failures == 0)
    }
}
