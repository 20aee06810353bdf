//! Holds the current tree to what each release has stored.
//!
//! Each release has a folder of recordings in `tests/compat`, and an installation here that uses
//! every format which that release brought.

pub mod first_release;
pub mod fleet;
pub mod history;
pub mod migration;
pub mod objects;
pub mod state_folder;

use std::fs;

use serde::{Serialize, de::DeserializeOwned};

use crate::in_repository;

const QUICK_FLAGS: [&str; 3] = [
    "--probe-interval=300ms",
    "--backoff-initial=100ms",
    "--backoff-max=400ms",
];
const QUICK_ELECTION: [&str; 4] = [
    "--leader-elect",
    "--leader-elect-lease-duration=5s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=500ms",
];

/// `path` is relative to `tests/compat`.
fn load<T: DeserializeOwned>(path: &str) -> T {
    let text = fs::read_to_string(in_repository("tests/compat").join(path)).unwrap();
    serde_saphyr::from_str(&text).unwrap()
}

fn save(path: &str, recording: &impl Serialize) {
    let path = in_repository("tests/compat").join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, serde_saphyr::to_string(recording).unwrap()).unwrap();
}
