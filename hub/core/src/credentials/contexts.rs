//! Reads the contexts of a kubeconfig as clusters.

use std::path::PathBuf;

use anyhow::ensure;
use cluster_tracker::{Access, Cluster, ClusterId, Kubeconfig, Reason, Settings, Tracker, Trust};
use wildmatch::WildMatch;

use super::kubeconfig;
use crate::fleet::directory::{ClusterSpec, NoAccess, registration};

/// One context of a kubeconfig, as the directory takes it.
pub struct Context {
    pub id: ClusterId,
    pub spec: ClusterSpec,
    /// The certificate and key files that the context names.
    pub files: Vec<PathBuf>,
}

impl Context {
    /// Whether signing in may write to the terminal.
    pub fn may_prompt(&self) -> bool {
        self.spec.access.as_ref().is_ok_and(Access::has_plugin)
    }

    /// Tracks the context for a command, which needs only a connection.
    pub fn track(self, tracker: &Tracker, settings: Settings) -> Cluster {
        tracker.upsert(
            self.id,
            registration(self.spec.access).with_settings(settings),
        )
    }
}

/// Reads the contexts that match any of the globs, or all if there is none.
pub fn read_contexts(
    paths: &[PathBuf],
    globs: &[String],
    trust: Trust,
) -> anyhow::Result<Vec<Context>> {
    let kubeconfig = kubeconfig::read(paths)?;
    let count = kubeconfig.contexts().count();
    ensure!(count > 0, "the kubeconfig has no contexts");
    let patterns: Vec<WildMatch> = globs.iter().map(|glob| WildMatch::new(glob)).collect();
    let is_wanted =
        |name: &&str| patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(name));
    let contexts: Vec<Context> = kubeconfig
        .contexts()
        .filter(is_wanted)
        .map(|name| context(&kubeconfig, name, trust))
        .collect();
    ensure!(
        !contexts.is_empty(),
        "none of the kubeconfig's {count} contexts matches --context {}",
        globs.join(", ")
    );
    Ok(contexts)
}

fn context(kubeconfig: &Kubeconfig, name: &str, trust: Trust) -> Context {
    let access = kubeconfig.access(Some(name), trust);
    let files = match &access {
        Ok(access) => access.files().to_vec(),
        Err(error) => error.files().to_vec(),
    };
    let access = access.map_err(|error| NoAccess {
        reason: Reason::InvalidCredentials,
        message: error.to_string(),
    });
    Context {
        id: ClusterId::new("default", name),
        spec: ClusterSpec {
            location: kubeconfig.location(Some(name)).ok(),
            ..ClusterSpec::new(access)
        },
        files,
    }
}
