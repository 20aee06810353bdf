//! What a standalone hub keeps under `--state-dir`: a file for each cluster, and one for its own
//! uptime.
//!
//! A file is replaced in one step and only once it is on the disk, so a crash leaves the old one or
//! the new one. Everything here blocks its thread.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use cluster_tracker::{ClusterId, State};
use clusterhub_api::{Maintenance, WorkloadClusterSpec, WorkloadClusterStatus};
use clusterhub_core::{
    config::files::replace,
    fleet::view::ClusterView,
    kubernetes::{Meta, conditions::whole_seconds, marks},
    workload_cluster::WorkloadCluster,
};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 1 << 20;
const CLUSTERS: &str = "clusters";
const UPTIME: &str = "shifts.json";

/// One cluster's file.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Saved {
    version: u32,
    context: String,
    pub suspended: bool,
    pub maintenance: Option<Maintenance>,
    /// The cluster's last verdict, so that a restart changes no state or age.
    verdict: Option<SavedVerdict>,
    pub history: Option<String>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
struct SavedVerdict {
    state: String,
    reason: String,
    message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stage: Option<String>,
    since: jiff::Timestamp,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Saved {
    pub fn of(view: &ClusterView, history: Option<String>, old: Option<&Self>) -> Self {
        let old_verdict = old.and_then(|old| old.verdict.clone());
        let is_unchanged = |old: &SavedVerdict| {
            old.state == view.state.as_str() && old.reason == view.reason.as_str()
        };
        let verdict =
            if view.state == State::Connecting || old_verdict.as_ref().is_some_and(is_unchanged) {
                old_verdict
            } else {
                Some(SavedVerdict {
                    state: view.state.to_string(),
                    reason: view.reason.as_str().into(),
                    message: view.message.clone(),
                    stage: view.unusual_stage(),
                    since: view.since,
                })
            };
        Self {
            version: VERSION,
            context: view.id.name().into(),
            suspended: view.state == State::Suspended,
            maintenance: view.expectation.maintenance.clone(),
            verdict,
            history,
        }
    }

    /// As a WorkloadCluster's status would give it.
    pub fn view(&self) -> Option<ClusterView> {
        let verdict = self.verdict.clone()?;
        let status = WorkloadClusterStatus {
            state: Some(verdict.state),
            reason: Some(verdict.reason),
            message: Some(verdict.message),
            stage: verdict.stage,
            since: Some(whole_seconds(verdict.since)),
            ..Default::default()
        };
        let stored = WorkloadCluster {
            metadata: Meta::default(),
            spec: WorkloadClusterSpec::default(),
            status: status.into(),
        };
        Some(ClusterView {
            since: verdict.since,
            ..ClusterView::of_stored(&stored)
        })
    }
}

pub struct StateDir {
    path: PathBuf,
    /// As it is on the disk, by context.
    saved: RwLock<HashMap<String, Saved>>,
    earlier_uptime: String,
    /// Held from deciding what to write until it is written, so that nothing older lands later.
    writing: Mutex<()>,
    /// Keeps a second hub out for as long as this process lives.
    _lock: File,
}

impl StateDir {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        Self::read(path).with_context(|| format!("--state-dir {}", path.display()))
    }

    fn read(path: &Path) -> anyhow::Result<Self> {
        fs::create_dir_all(path.join(CLUSTERS))?;
        let lock = File::create(path.join("lock"))?;
        lock.try_lock().context("another hub is using it")?;
        let mut saved = HashMap::new();
        for entry in fs::read_dir(path.join(CLUSTERS))? {
            let file = entry?.path();
            if file
                .extension()
                .is_some_and(|extension| extension == "json")
            {
                let advice = || {
                    format!(
                        "cannot read {}; move it away to start without it",
                        file.display()
                    )
                };
                let one = read_cluster(&file).with_context(advice)?;
                saved.insert(one.context.clone(), one);
            }
        }
        let earlier_uptime = match read_text(&path.join(UPTIME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            read => read.context(UPTIME)?,
        };
        Ok(Self {
            path: path.into(),
            saved: RwLock::new(saved),
            earlier_uptime,
            writing: Mutex::default(),
            _lock: lock,
        })
    }

    pub fn saved(&self, id: &ClusterId) -> Option<Saved> {
        self.saved.read().get(id.name()).cloned()
    }

    pub fn ids(&self) -> Vec<ClusterId> {
        self.saved
            .read()
            .keys()
            .map(|context| ClusterId::new("default", context))
            .collect()
    }

    pub fn earlier_uptime(&self) -> &str {
        &self.earlier_uptime
    }

    /// Writes what `wanted` gives, unless that is none or is unchanged.
    pub fn save(
        &self,
        id: &ClusterId,
        wanted: impl FnOnce(Option<&Saved>) -> Option<Saved>,
    ) -> anyhow::Result<()> {
        let _writing = self.writing.lock();
        let old = self.saved(id);
        let Some(new) = wanted(old.as_ref()).filter(|new| Some(new) != old.as_ref()) else {
            return Ok(());
        };
        replace(
            &self.path.join(CLUSTERS),
            &file_name(id),
            &serde_json::to_string(&new)?,
        )?;
        self.saved.write().insert(id.name().into(), new);
        Ok(())
    }

    pub fn remove(&self, id: &ClusterId) -> io::Result<()> {
        let _writing = self.writing.lock();
        self.saved.write().remove(id.name());
        fs::remove_file(self.path.join(CLUSTERS).join(file_name(id)))
    }

    pub fn save_uptime(&self, text: &str) -> io::Result<()> {
        replace(&self.path, UPTIME, text)
    }
}

/// A context's name may hold anything, such as a slash.
fn file_name(id: &ClusterId) -> String {
    let context = id.name();
    format!(
        "{}-{}.json",
        marks::slug(context, 63),
        marks::digest(context, 12)
    )
}

fn read_text(path: &Path) -> io::Result<String> {
    io::read_to_string(File::open(path)?.take(MAX_FILE_BYTES))
}

fn read_cluster(path: &Path) -> anyhow::Result<Saved> {
    let text = read_text(path)?;
    let Versioned { version } = serde_json::from_str(&text)?;
    ensure!(
        version == VERSION,
        "it has the version {version}, which a later release wrote"
    );
    Ok(serde_json::from_str(&text)?)
}
