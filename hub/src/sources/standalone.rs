//! Tracks the contexts of a kubeconfig, and follows edits to it.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use anyhow::ensure;
use cluster_tracker::{ClusterId, Kubeconfig, Reason, Trust};
use wildmatch::WildMatch;

use crate::{
    config::{StandaloneConfig, files::Files, kubeconfig},
    fleet::{
        Fleet,
        directory::{ClusterSpec, NoAccess},
    },
};

/// One context of a kubeconfig, as the directory takes it.
pub struct Context {
    pub id: ClusterId,
    pub spec: ClusterSpec,
    /// The certificate and key files that it names.
    files: Vec<PathBuf>,
}

/// Reads the contexts that match any of the globs, or all if there is none.
pub fn read_contexts(paths: &[PathBuf], globs: &[String]) -> anyhow::Result<Vec<Context>> {
    let kubeconfig = kubeconfig::read(paths)?;
    let count = kubeconfig.contexts().count();
    ensure!(count > 0, "the kubeconfig has no contexts");
    let patterns: Vec<WildMatch> = globs.iter().map(|glob| WildMatch::new(glob)).collect();
    let is_wanted =
        |name: &&str| patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(name));
    let contexts: Vec<Context> = kubeconfig
        .contexts()
        .filter(is_wanted)
        .map(|name| context(&kubeconfig, name))
        .collect();
    ensure!(
        !contexts.is_empty(),
        "none of the kubeconfig's {count} contexts matches --context {}",
        globs.join(", ")
    );
    Ok(contexts)
}

fn context(kubeconfig: &Kubeconfig, name: &str) -> Context {
    let access = kubeconfig.access(Some(name), Trust::operator());
    let files = match &access {
        Ok(access) => access.files().to_vec(),
        Err(error) => error.file().into_iter().map(PathBuf::from).collect(),
    };
    let access = access.map_err(|error| NoAccess {
        reason: Reason::InvalidCredentials,
        message: error.to_string(),
    });
    Context {
        id: ClusterId::new("default", name),
        spec: ClusterSpec::new(access),
        files,
    }
}

/// Tracks the contexts, and gives the task that keeps them current.
pub fn start(
    config: &StandaloneConfig,
    fleet: &Arc<Fleet>,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let loader = Loader {
        fleet: fleet.clone(),
        paths: kubeconfig::paths(config.kubeconfig.as_deref()),
        globs: config.context_globs.clone(),
    };
    let files = loader.load()?;
    Ok(loader.follow(files))
}

struct Loader {
    fleet: Arc<Fleet>,
    paths: Vec<PathBuf>,
    globs: Vec<String>,
}

impl Loader {
    async fn follow(self, mut files: Files) {
        loop {
            files.changed().await;
            match tokio::task::block_in_place(|| self.load()) {
                Ok(loaded) => files = loaded,
                Err(error) => {
                    tracing::warn!(
                        %error,
                        "cannot reload the kubeconfig; keeping the clusters as they are",
                    )
                }
            }
        }
    }

    /// Brings the directory in line with the kubeconfig, and gives the files on which that depends.
    fn load(&self) -> anyhow::Result<Files> {
        let directory = &self.fleet.directory;
        let mut files = Files::new(self.paths.clone());
        let mut wanted = BTreeSet::new();
        let mut named_files = BTreeSet::new();
        for context in read_contexts(&self.paths, &self.globs)? {
            directory.track(&context.id, context.spec);
            wanted.insert(context.id);
            named_files.extend(context.files);
        }
        files.extend(named_files.into_iter().collect());
        for id in directory.ids() {
            if !wanted.contains(&id) {
                directory.remove(&id);
            }
        }
        Ok(files)
    }
}
