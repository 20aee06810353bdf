//! Holds the current tree to what a released commit offered and stored.

pub mod interface;
pub mod recording;
pub mod upgrade;

use std::path::{Path, PathBuf};

/// The released commits, oldest first: each has a folder of recordings in `tests/compat`.
pub const RELEASES: [&str; 1] = ["1fcab6b"];

/// Where one of a release's recordings is kept.
pub fn recording_path(release: &str, file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("compat")
        .join(release)
        .join(file)
}
