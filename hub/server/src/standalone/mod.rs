//! Tracks the contexts of a kubeconfig, and follows edits to it.

pub mod state_dir;

use std::{
    collections::{BTreeSet, HashMap},
    path::PathBuf,
    sync::Arc,
};

use cluster_tracker::{Access, ClusterId, Trust};
use clusterhub_core::{
    config::{StandaloneConfig, files::Files},
    credentials::{contexts::read_contexts, kubeconfig},
    fleet::{Fleet, directory::ClusterSpec},
    kubernetes::conditions::{CREDENTIALS_VALID, Condition},
};
use state_dir::StateDir;

/// Tracks the contexts, and returns the task that keeps them current.
pub fn start(
    config: &StandaloneConfig,
    fleet: &Arc<Fleet>,
    state_dir: Option<Arc<StateDir>>,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let paths = kubeconfig::paths(config.kubeconfig.as_deref());
    let mut loader = Loader {
        fleet: fleet.clone(),
        state_dir,
        kubeconfig: Files::new(paths.clone()),
        paths,
        globs: config.context_globs.clone(),
        named_files: BTreeSet::new(),
        last_good: HashMap::new(),
    };
    let files = loader.load()?;
    fleet.directory.endpoints.set_known();
    let warning = "cannot reload the kubeconfig; keeping the clusters as they are";
    Ok(files.reload_on_change(warning, move |files| {
        *files = loader.load()?;
        Ok(())
    }))
}

struct Loader {
    fleet: Arc<Fleet>,
    state_dir: Option<Arc<StateDir>>,
    paths: Vec<PathBuf>,
    globs: Vec<String>,
    /// The kubeconfig's own files, as they were at the last load.
    kubeconfig: Files,
    /// The certificate and key files that the kubeconfig named then.
    named_files: BTreeSet<PathBuf>,
    /// The last usable access of each context, since the kubeconfig itself was last edited.
    last_good: HashMap<ClusterId, Access>,
}

impl Loader {
    /// Updates the directory from the kubeconfig, and returns the files that it was read from.
    fn load(&mut self) -> anyhow::Result<Files> {
        // The files are noted before they are read, so that a change in between is not missed.
        let kubeconfig = Files::new(self.paths.clone());
        let mut files = kubeconfig.clone();
        files.extend(self.named_files.iter().cloned().collect());
        let contexts = read_contexts(&self.paths, &self.globs, Trust::operator())?;
        if kubeconfig != self.kubeconfig {
            self.kubeconfig = kubeconfig;
            self.last_good.clear();
        }

        let mut wanted = BTreeSet::new();
        let mut named_files = BTreeSet::new();
        for mut context in contexts {
            self.bridge_a_replacement(&context.id, &mut context.spec);
            self.restore(&context.id, &mut context.spec);
            self.fleet.directory.track(&context.id, context.spec);
            wanted.insert(context.id);
            named_files.extend(context.files);
        }
        files.extend(named_files.difference(&self.named_files).cloned().collect());
        self.named_files = named_files;
        let directory = &self.fleet.directory;
        for id in directory.ids() {
            if !wanted.contains(&id) {
                directory.remove(&id);
            }
        }
        Ok(files)
    }

    /// Gives a context that is not tracked yet what `--state-dir` has kept of it.
    fn restore(&self, id: &ClusterId, spec: &mut ClusterSpec) {
        let directory = &self.fleet.directory;
        let folder = self.state_dir.as_ref().filter(|_| !directory.contains(id));
        if let Some(saved) = folder.and_then(|folder| folder.saved(id)) {
            spec.suspended = Some(saved.suspended);
            spec.stored = saved.view();
            directory.downtime.set_maintenance(id, saved.maintenance);
        }
    }

    /// Keeps a context's last good credentials if only the files that it names are broken. A
    /// certificate and its key are replaced one after the other, and a file may be emptied before
    /// it is written.
    fn bridge_a_replacement(&mut self, id: &ClusterId, spec: &mut ClusterSpec) {
        match (&spec.access, self.last_good.get(id)) {
            (Ok(access), _) => {
                self.last_good.insert(id.clone(), access.clone());
            }
            (Err(broken), Some(last_good)) => {
                let message = format!("{}; using the last good files for now", broken.message);
                tracing::warn!(cluster = %id, "{message}");
                let condition =
                    Condition::fails(CREDENTIALS_VALID, broken.reason.as_str(), &message);
                spec.conditions.push(condition);
                spec.access = Ok(last_good.clone());
            }
            (Err(_), None) => {}
        }
    }
}
