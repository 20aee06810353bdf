//! Tracks the contexts of a kubeconfig, and follows edits to it.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use anyhow::ensure;
use cluster_tracker::{ClusterId, Kubeconfig, Reason, Registration, Settings, Trust};
use wildmatch::WildMatch;

use crate::{
    config::{files::Files, kubeconfig},
    fleet::Fleet,
};

/// The contexts that match any of the globs, or all if there is none.
pub fn contexts<'a>(kubeconfig: &'a Kubeconfig, globs: &[String]) -> anyhow::Result<Vec<&'a str>> {
    let count = kubeconfig.contexts().count();
    ensure!(count > 0, "the kubeconfig has no contexts");
    let patterns: Vec<WildMatch> = globs.iter().map(|glob| WildMatch::new(glob)).collect();
    let wanted =
        |name: &&str| patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(name));
    let names: Vec<&str> = kubeconfig.contexts().filter(wanted).collect();
    ensure!(
        !names.is_empty(),
        "none of the kubeconfig's {count} contexts matches --context {}",
        globs.join(", ")
    );
    Ok(names)
}

/// One context as the tracker takes it, with the files that it names.
pub fn registration(
    kubeconfig: &Kubeconfig,
    name: &str,
    settings: &Settings,
) -> (Registration, Vec<PathBuf>) {
    let (mut registration, files) = match kubeconfig.access(Some(name), Trust::operator()) {
        Ok(access) => (Registration::new(access.clone()), access.files().to_vec()),
        Err(error) => {
            let missing = Vec::from_iter(error.file().map(PathBuf::from));
            (
                Registration::unusable(Reason::InvalidCredentials, &error.to_string()),
                missing,
            )
        }
    };
    registration.settings = settings.clone();
    (registration, files)
}

pub struct Standalone {
    pub fleet: Arc<Fleet>,
    pub paths: Vec<PathBuf>,
    pub globs: Vec<String>,
    pub settings: Settings,
}

impl Standalone {
    /// Registers the contexts, and returns the task that keeps them current.
    pub fn start(self) -> anyhow::Result<impl Future<Output = ()>> {
        let mut files = self.load()?;
        Ok(async move {
            loop {
                files.changed().await;
                match tokio::task::block_in_place(|| self.load()) {
                    Ok(loaded) => files = loaded,
                    Err(error) => {
                        tracing::warn!(%error, "cannot reload the kubeconfig; keeping the clusters as they are")
                    }
                }
            }
        })
    }

    fn load(&self) -> anyhow::Result<Files> {
        let mut files = Files::new(self.paths.clone());
        let kubeconfig = kubeconfig::read(&self.paths)?;
        let mut wanted = BTreeSet::new();
        let mut named = BTreeSet::new();
        for name in contexts(&kubeconfig, &self.globs)? {
            let id = ClusterId::new("default", name);
            let (registration, paths) = registration(&kubeconfig, name, &self.settings);
            self.fleet.upsert_keeping_suspension(&id, registration);
            wanted.insert(id);
            named.extend(paths);
        }
        files.extend(named.into_iter().collect());
        self.fleet
            .ids()
            .iter()
            .filter(|id| !wanted.contains(id))
            .for_each(|id| self.fleet.remove(id));
        Ok(files)
    }
}
