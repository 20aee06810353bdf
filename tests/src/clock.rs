//! A wall clock for a child process that a test can set, through libfaketime.

use crate::{process::Scratch, tools};

const OFFSET: &str = "offset";

pub struct WallClock {
    folder: Scratch,
    library: String,
    file: String,
}

impl Default for WallClock {
    fn default() -> Self {
        let folder = Scratch::default();
        Self {
            library: tools::program("libfaketimeMT.so.1").display().to_string(),
            file: folder.write(OFFSET, "+0"),
            folder,
        }
    }
}

impl WallClock {
    /// The variables of a process that is to have this clock. Its monotonic clock stays true.
    pub fn variables(&self) -> [(&str, &str); 4] {
        [
            ("LD_PRELOAD", &self.library),
            ("FAKETIME_TIMESTAMP_FILE", &self.file),
            ("FAKETIME_CACHE_DURATION", "1"),
            ("DONT_FAKE_MONOTONIC", "1"),
        ]
    }

    /// `offset` is such as `+1d` or `+0`. The process follows within two seconds.
    pub fn set(&self, offset: &str) {
        std::fs::rename(self.folder.write("next", offset), &self.file).unwrap();
    }
}
