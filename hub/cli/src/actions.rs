//! The commands that act on clusters of a running hub.

use std::{process::ExitCode, time::Duration};

use anyhow::ensure;
use clap::Args;
use clusterhub_api::rest;
use clusterhub_core::config::{durations, timings::timings};
use futures::{StreamExt, stream};
use http::Method;
use serde_json::json;

use crate::{
    output::{plain, print},
    remote::Remote,
    target::{Found, Targets},
};

/// How many clusters are acted on at once.
const AT_ONCE: usize = 32;

#[derive(Args)]
pub struct Maintenance {
    /// How long the clusters are expected to be offline, from now
    #[arg(long = "for", value_name = "TIME", value_parser = durations::from_flag, required_unless_present = "end")]
    length: Option<Duration>,
    /// What is being done
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// End the maintenance now
    #[arg(long, conflicts_with_all = ["length", "note"])]
    end: bool,
    #[command(flatten)]
    targets: Targets,
}

/// The result of an action on one cluster.
struct ActionResult {
    /// Printed after the cluster's name.
    text: String,
    is_good: bool,
}

impl ActionResult {
    fn good(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            is_good: true,
        }
    }
}

/// Prints a line for each cluster. A failure on one does not stop the others.
async fn on_each(
    targets: &Targets,
    act: impl AsyncFn(&Remote, &str) -> anyhow::Result<ActionResult>,
) -> anyhow::Result<ExitCode> {
    let remote = targets.connection.open()?;
    let found = targets.find(&remote).await?;
    let outcomes = stream::iter(&found)
        .map(|cluster| act(&remote, &cluster.path))
        .buffered(AT_ONCE);
    let mut outcomes = outcomes.zip(stream::iter(&found));
    let mut are_all_good = true;
    while let Some((outcome, Found { id, .. })) = outcomes.next().await {
        are_all_good &= outcome.as_ref().is_ok_and(|outcome| outcome.is_good);
        match outcome {
            Ok(outcome) => print(&(plain(&format!("{id} {}", outcome.text)) + "\n"))?,
            Err(error) => eprintln!("error: {}", plain(&format!("{id}: {error:#}"))),
        }
    }
    Ok(if are_all_good {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// For `suspend` and `resume`.
pub async fn post(targets: &Targets, action: &str, done: &str) -> anyhow::Result<ExitCode> {
    on_each(targets, async |remote, path| {
        remote
            .act(Method::POST, &format!("{path}/{action}"), &json!({}))
            .await?;
        Ok(ActionResult::good(done))
    })
    .await
}

/// Waits for each probe's outcome, and fails unless all passed.
pub async fn probe(targets: &Targets) -> anyhow::Result<ExitCode> {
    on_each(targets, probe_one).await
}

async fn probe_one(remote: &Remote, path: &str) -> anyhow::Result<ActionResult> {
    let before = remote
        .act(Method::POST, &format!("{path}/probe"), &json!({}))
        .await?;
    let result = |cluster: &rest::Cluster| {
        (
            cluster.probe.last_success,
            cluster.probe.consecutive_failures,
        )
    };
    let mut now = before.clone();
    let wait = timings().command_wait;
    let asked = tokio::time::Instant::now();
    while result(&now) == result(&before) {
        ensure!(
            asked.elapsed() < wait,
            "the probe has no result after {wait:?}; see `clusterhub describe`"
        );
        tokio::time::sleep(Duration::from_millis(100)).await;
        now = remote.get(path).await?;
    }
    Ok(ActionResult {
        text: format!("is {} ({}): {}", now.state, now.reason, now.message),
        is_good: now.probe.consecutive_failures == 0,
    })
}

impl Maintenance {
    pub async fn run(&self) -> anyhow::Result<ExitCode> {
        let method = if self.end {
            Method::DELETE
        } else {
            Method::POST
        };
        // Sent as a duration, so that the hub's clock decides when maintenance ends.
        let length = self
            .length
            .map(|length| humantime::format_duration(length).to_string());
        let body = json!({"for": length, "note": self.note});
        on_each(&self.targets, async |remote, path| {
            let cluster = remote
                .act(method.clone(), &format!("{path}/maintenance"), &body)
                .await?;
            Ok(ActionResult::good(match cluster.maintenance {
                Some(maintenance) => format!("is in maintenance until {}", maintenance.until),
                None => "is not in maintenance".into(),
            }))
        })
        .await
    }
}
