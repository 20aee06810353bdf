//! Reads manifests from files, folders and standard input.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use clusterhub_manifests::{Bundle, MAX_BYTES, ReadOptions, Reader};
use walkdir::{DirEntry, WalkDir};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Each path must give an object, and no file may be empty. What a failed `helm template` leaves
/// would otherwise prune the whole chart.
pub fn read(paths: &[PathBuf], options: ReadOptions, secret: bool) -> anyhow::Result<Bundle> {
    let mut reader = Reader::new(options);
    for path in paths {
        let files = if path.is_dir() {
            manifests_in(path)?
        } else {
            vec![path.clone()]
        };
        let read_files = |reader: &mut Reader| {
            for file in &files {
                let name = name_of(file);
                let bytes = contents(file).map_err(|error| format!("{name}: {error}"))?;
                reader.file(&name, secret, &bytes)?;
            }
            Ok(())
        };
        reader
            .source(&name_of(path), read_files)
            .map_err(|problem| anyhow!(problem))?;
    }
    let bundle = reader.finish();
    bundle
        .check_no_file_is_empty()
        .map_err(|problem| anyhow!(problem))?;
    Ok(bundle)
}

fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn name_of(path: &Path) -> String {
    if is_standard_input(path) {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

/// Of a file that is too large, just enough to be refused.
fn contents(path: &Path) -> std::io::Result<Vec<u8>> {
    let input: Box<dyn Read> = if is_standard_input(path) {
        Box::new(std::io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut bytes = Vec::new();
    input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Unlike kubectl this always looks into subfolders, since what it missed would be pruned.
fn manifests_in(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let is_visible = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name();
    let mut files = Vec::new();
    for entry in walk.into_iter().filter_entry(is_visible) {
        let entry = entry.with_context(|| format!("cannot read {}", folder.display()))?;
        let extension = entry.path().extension().unwrap_or_default();
        if entry.file_type().is_file()
            && EXTENSIONS
                .iter()
                .any(|known| extension.eq_ignore_ascii_case(known))
        {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}
