//! Helm's hooks. `helm template` prints them all, also those that uninstall or test the chart.

use serde_json::{Value, json};

use super::identity::Stage;

const HOOK: &str = "helm.sh/hook";
const BEFORE_INSTALL: [&str; 3] = ["pre-install", "pre-upgrade", "crd-install"];
const AFTER_INSTALL: [&str; 2] = ["post-install", "post-upgrade"];

/// A hook that is never applied.
#[derive(Debug, PartialEq)]
pub struct SkippedHook {
    kind: String,
    name: String,
    events: String,
}

impl SkippedHook {
    /// Like Helm, this skips a hook whose event it does not know.
    pub fn of(body: &Value) -> Option<Self> {
        let events = events(body).trim();
        if events.is_empty() || job_stage(body).is_some() {
            return None;
        }
        let metadata = &body["metadata"];
        let name = metadata["name"]
            .as_str()
            .or(metadata["generateName"].as_str());
        Some(Self {
            kind: body["kind"].as_str().unwrap_or_default().into(),
            name: name.unwrap_or_default().into(),
            events: events.into(),
        })
    }

    /// As much of its manifest as it takes to be read as this hook again.
    pub fn stub(&self) -> Value {
        let metadata = json!({"name": self.name, "annotations": {HOOK: self.events}});
        json!({"kind": self.kind, "metadata": metadata})
    }
}

impl std::fmt::Display for SkippedHook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} ({})", self.kind, self.name, self.events)
    }
}

/// When to start a Job that is a hook for an install or an upgrade.
pub fn job_stage(body: &Value) -> Option<Stage> {
    let runs_on = |wanted: &[&str]| {
        let mut events = events(body).split(',');
        events.any(|event| wanted.contains(&event.trim().to_lowercase().as_str()))
    };
    if runs_on(&BEFORE_INSTALL) {
        Some(Stage::PreInstallJobs)
    } else {
        runs_on(&AFTER_INSTALL).then_some(Stage::PostInstallJobs)
    }
}

fn events(body: &Value) -> &str {
    body["metadata"]["annotations"][HOOK]
        .as_str()
        .unwrap_or_default()
}
