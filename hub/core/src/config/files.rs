//! Notices when files change, and replaces them safely.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use tempfile::NamedTempFile;

const POLL: Duration = Duration::from_millis(500);

/// What tells one version of a file from the next.
#[derive(Clone, PartialEq)]
struct Version {
    inode: u64,
    length: u64,
    modified: Option<SystemTime>,
}

/// Some files as they were at one moment.
#[derive(Clone, PartialEq)]
pub struct Files {
    paths: Vec<PathBuf>,
    /// None for a file that is missing.
    seen: Vec<Option<Version>>,
}

impl Files {
    pub fn new(paths: Vec<PathBuf>) -> Self {
        Self {
            seen: versions(&paths),
            paths,
        }
    }

    pub fn extend(&mut self, paths: Vec<PathBuf>) {
        self.seen.extend(versions(&paths));
        self.paths.extend(paths);
    }

    /// Calls `load` after each change, and logs `warning` if it fails. `load` may replace the set
    /// of files.
    pub async fn reload_on_change(
        mut self,
        warning: &'static str,
        mut load: impl FnMut(&mut Self) -> anyhow::Result<()>,
    ) {
        loop {
            self.changed().await;
            if let Err(error) = tokio::task::block_in_place(|| load(&mut self)) {
                tracing::warn!(error = format!("{error:#}"), "{warning}");
            }
        }
    }

    /// Waits until a file differs and has then stayed the same for a moment, so that none is read
    /// half written.
    async fn changed(&mut self) {
        let mut last = self.seen.clone();
        loop {
            tokio::time::sleep(POLL).await;
            let now = tokio::task::block_in_place(|| versions(&self.paths));
            if now == last && now != self.seen {
                self.seen = now;
                return;
            }
            last = now;
        }
    }
}

fn versions(paths: &[PathBuf]) -> Vec<Option<Version>> {
    paths.iter().map(|path| version(path)).collect()
}

fn version(path: &Path) -> Option<Version> {
    let file = path.metadata().ok()?;
    Some(Version {
        inode: file.ino(),
        length: file.len(),
        modified: file.modified().ok(),
    })
}

/// Replaces a file in one step, and only once the new one is on the disk. This blocks its thread.
pub fn replace(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(folder.join(name))?;
    File::open(folder)?.sync_all()
}
