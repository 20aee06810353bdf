//! A hub's binary, as it is after an installation.

use std::{
    fs,
    path::{Path, PathBuf},
};

use testbed::process::Scratch;

/// Linux maps some megabytes more of a file that was copied than of one that a linker wrote, and
/// counts them as resident. So that two hubs can be compared, each runs from a copy.
pub struct Installed {
    pub binary: PathBuf,
    _folder: Scratch,
}

impl Installed {
    pub fn copy_of(built: &Path) -> Self {
        let folder = Scratch::default();
        let binary = PathBuf::from(folder.path("clusterhub"));
        fs::copy(built, &binary).unwrap_or_else(|error| panic!("{}: {error}", built.display()));
        Self {
            binary,
            _folder: folder,
        }
    }
}
