//! A contender in its own process. Each prints `TIME EVENT CLUSTER [VALUE]` lines.

use std::{path::PathBuf, process::Command, sync::LazyLock};

use testbed::process::{Process, Scratch};

use crate::{
    fleet::{Fleet, reach},
    peers,
};

pub const OURS: &str = "clusterhub";
pub const GO: &str = "controller-runtime";
pub const GO_TUNED: &str = "controller-runtime, tuned";
pub const KUBE_10: &str = "kube-rs, 10 workers";
pub const KUBE: &str = "kube-rs, no limit";
pub const KUBE_TUNED: &str = "kube-rs, tuned";

static GO_PEER: LazyLock<PathBuf> =
    LazyLock::new(|| crate::go::build("peers", ".", "controller-runtime-peer"));

pub struct Contender {
    pub process: Process,
    _folder: Scratch,
}

impl Contender {
    /// `work` is `nodes`, or the seconds after which each ConfigMap is reconciled again.
    pub fn start(name: &str, work: &str, fleet: &Fleet) -> Self {
        let folder = Scratch::default();
        let (program, mode): (PathBuf, &[&str]) = match name {
            GO => (GO_PEER.clone(), &["stock"]),
            GO_TUNED => (GO_PEER.clone(), &["tuned"]),
            _ => (std::env::current_exe().unwrap(), &[peers::MODE, name]),
        };
        let mut command = Command::new(program);
        command
            .args(mode)
            .arg(work)
            .arg(folder.write("kubeconfig", fleet.kubeconfig().text()));
        Self {
            process: Process::spawn(&mut command, folder.path("log")),
            _folder: folder,
        }
    }

    /// The time, cluster and value of each such event so far.
    pub fn events(&self, kind: &str) -> Vec<(f64, String, usize)> {
        let read = |line: &str| {
            let mut words = line.split(' ');
            let time = words.next()?.parse().ok()?;
            let _ = words.next().filter(|word| *word == kind)?;
            Some((
                time,
                words.next()?.to_owned(),
                words
                    .next()
                    .and_then(|value| value.parse().ok())
                    .unwrap_or(0),
            ))
        };
        self.process.log().lines().filter_map(read).collect()
    }

    pub async fn synced(&self, clusters: usize) {
        let distinct = async || {
            self.events("synced")
                .into_iter()
                .map(|(_, name, _)| name)
                .collect::<std::collections::HashSet<_>>()
                .len()
        };
        reach(clusters, distinct).await;
    }
}
