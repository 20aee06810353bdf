//! Helm's hooks. `helm template` prints them all, also those that uninstall or test the chart.

use serde_json::{Value, json};

use super::{identity::ApplyOrder, json::Json};

const HOOK: &str = "helm.sh/hook";
const BEFORE_INSTALL: [&str; 3] = ["pre-install", "pre-upgrade", "crd-install"];
const AFTER_INSTALL: [&str; 2] = ["post-install", "post-upgrade"];

/// A hook that is never applied.
#[derive(Debug, PartialEq, derive_more::Display)]
#[display("{kind} {name} ({events})")]
pub struct SkippedHook {
    kind: String,
    name: String,
    events: String,
}

impl SkippedHook {
    /// Like Helm, this skips a hook whose event it does not know.
    pub fn of(body: &mut Json) -> Option<Self> {
        let events = events(body);
        if events.trim().is_empty() || job_stage(body).is_some() {
            return None;
        }
        let name = body.string_at(&["metadata", "name"]);
        let name = name.or_else(|| body.string_at(&["metadata", "generateName"]));
        Some(Self {
            kind: body.string_at(&["kind"]).unwrap_or_default(),
            name: name.unwrap_or_default(),
            events: events.trim().into(),
        })
    }

    /// As much of its manifest as it takes to be read as this hook again.
    pub fn stub(&self) -> Value {
        let metadata = json!({"name": self.name, "annotations": {HOOK: self.events}});
        json!({"kind": self.kind, "metadata": metadata})
    }
}

/// Whether a chart is new in a cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    Install,
    Upgrade,
}

/// When to start a Job that is a hook for an install or an upgrade.
pub fn job_stage(body: &mut Json) -> Option<ApplyOrder> {
    let events = events(body);
    if has_any(&events, &BEFORE_INSTALL) {
        Some(ApplyOrder::PreInstallJobs)
    } else {
        has_any(&events, &AFTER_INSTALL).then_some(ApplyOrder::PostInstallJobs)
    }
}

/// None for an object that is no hook, or a hook for both.
pub fn only_release(body: &mut Json) -> Option<Release> {
    let events = events(body);
    let installs = has_any(&events, &["pre-install", "post-install"]);
    let upgrades = has_any(&events, &["pre-upgrade", "post-upgrade"]);
    match (installs, upgrades) {
        (true, false) => Some(Release::Install),
        (false, true) => Some(Release::Upgrade),
        _ => None,
    }
}

fn has_any(events: &str, wanted: &[&str]) -> bool {
    let mut events = events.split(',');
    events.any(|event| wanted.contains(&event.trim().to_lowercase().as_str()))
}

fn events(body: &mut Json) -> String {
    body.string_at(&["metadata", "annotations", HOOK])
        .unwrap_or_default()
}
