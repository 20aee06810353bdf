//! `clusterhub check`: tests a kubeconfig's contexts side by side, with no hub.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use clap::Args;
use cluster_tracker::{Cluster, Health, Reason, Settings, Stage, Tracker, Trust};
use clusterhub_core::{
    config::{durations, tracker_options},
    credentials::{contexts, kubeconfig},
    kubernetes::requests,
};
use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use strum::IntoEnumIterator;

use crate::output::{Progress, Table, print};

const HEADER: [&str; 9] = [
    "CONTEXT",
    "CONFIG",
    "DNS",
    "TCP",
    "TLS",
    "AUTH",
    "READINESS",
    "PERMISSIONS",
    "DETAIL",
];

#[derive(Args)]
pub struct Check {
    /// The kubeconfig; by default $KUBECONFIG, then ~/.kube/config
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The contexts to test, as a glob that may be repeated; by default all
    #[arg(long, value_name = "GLOB")]
    context: Vec<String>,
    /// DNS, TCP, proxy and TLS together; each later request gets as long again
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = durations::from_flag)]
    connect_timeout: Duration,
}

/// The table's verdicts, from left to right.
#[derive(Clone, Copy, PartialEq, PartialOrd, strum::EnumIter)]
enum Column {
    Config,
    Dns,
    Tcp,
    Tls,
    Auth,
    Readiness,
    Permissions,
}

impl Column {
    fn of_failure(health: &Health) -> Self {
        match health.stage {
            Some(Stage::Config) => Self::Config,
            Some(Stage::Dns) => Self::Dns,
            Some(Stage::Tcp) => Self::Tcp,
            Some(Stage::Tls) => Self::Tls,
            Some(Stage::Auth) if health.reason == Reason::Forbidden => Self::Permissions,
            Some(Stage::Auth) => Self::Auth,
            _ => Self::Readiness,
        }
    }
}

/// The result for one context.
struct Finding {
    context: String,
    failed_at: Option<Column>,
    /// The server's version, or why it failed.
    detail: String,
}

impl Finding {
    fn row(self) -> Vec<String> {
        let mark = |column: Column| match self.failed_at {
            Some(failed) if column == failed => "FAIL",
            Some(failed) if column > failed => "-",
            _ => "ok",
        };
        let mut row = vec![self.context.clone()];
        row.extend(Column::iter().map(|column| mark(column).to_owned()));
        row.push(self.detail);
        row
    }
}

impl Check {
    pub async fn run(&self) -> anyhow::Result<ExitCode> {
        let paths = kubeconfig::paths(self.kubeconfig.as_deref());
        let tracker = &Tracker::new(tracker_options());
        let mut running = FuturesUnordered::new();
        let contexts = contexts::read_contexts(&paths, &self.context, Trust::person())?;
        let progress = Progress::new(contexts.iter().any(contexts::Context::may_prompt));
        for context in contexts {
            let cluster = context.track(tracker, self.settings());
            running.push(async move {
                let finding = test(&cluster).await;
                tracker.remove(cluster.id());
                finding
            });
        }

        let total = running.len();
        let mut findings = Vec::new();
        progress.show(&format!("checking {total} contexts"));
        while let Some(finding) = running.next().await {
            findings.push(finding);
            progress.show(&format!("checked {} of {total} contexts", findings.len()));
        }
        progress.show("");

        // Failures come last, so that they stay on the screen.
        findings.sort_by_key(|finding| (finding.failed_at.is_some(), finding.context.clone()));
        let working = findings
            .iter()
            .filter(|finding| finding.failed_at.is_none())
            .count();
        print(&Table::new(&HEADER).render(findings.into_iter().map(Finding::row).collect()))?;
        print(&format!("\n{working} of {total} contexts work\n"))?;
        Ok(if working == total {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    fn settings(&self) -> Settings {
        let limit = self.connect_timeout;
        Settings::default()
            .with_connect_timeout(limit)
            .with_probe_timeout(limit)
            .with_request_timeout(limit)
            .with_keepalive_timeout(limit)
            .with_failure_threshold(1)
    }
}

async fn test(cluster: &Cluster) -> Finding {
    let health = cluster.first_verdict().await;
    let context = cluster.id().name().to_owned();
    if !health.state.is_available() {
        return Finding {
            context,
            failed_at: Some(Column::of_failure(&health)),
            detail: health.message,
        };
    }
    for verb in ["list", "watch"] {
        let problem = match may(cluster, verb).await {
            Ok(true) => continue,
            Ok(false) => format!("the user may not {verb} nodes; grant that"),
            Err(error) => error.to_string(),
        };
        return Finding {
            context,
            failed_at: Some(Column::Permissions),
            detail: format!("permissions: {problem}"),
        };
    }
    Finding {
        context,
        failed_at: None,
        detail: health.kubernetes_version.unwrap_or_default(),
    }
}

async fn may(cluster: &Cluster, verb: &str) -> Result<bool, cluster_tracker::Error> {
    let attributes = ResourceAttributes {
        verb: Some(verb.into()),
        resource: Some("nodes".into()),
        ..ResourceAttributes::default()
    };
    let review = SelfSubjectAccessReview {
        spec: SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            non_resource_attributes: None,
        },
        ..SelfSubjectAccessReview::default()
    };
    let answer = requests::create(cluster, &review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
