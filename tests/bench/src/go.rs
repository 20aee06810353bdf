//! Builds the Go programs that the benchmarks run, and fetches the modules that they read.

use std::{path::PathBuf, process::Command};

/// `module` is a folder in `tests`.
fn go(module: &str, args: &[&str]) -> String {
    let output = Command::new("go")
        .args(args)
        .current_dir(testbed::in_repository("tests").join(module))
        .output()
        .expect("this scenario needs Go");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().into()
}

pub fn build(module: &str, package: &str, name: &str) -> PathBuf {
    eprintln!("    building {name}, which can take minutes the first time");
    let binary = std::env::current_exe().unwrap().with_file_name(name);
    go(module, &["build", "-o", binary.to_str().unwrap(), package]);
    binary
}

/// Where the source of one of a module's dependencies is.
pub fn source_of(module: &str, dependency: &str) -> PathBuf {
    go(module, &["list", "-m", "-f", "{{.Dir}}", dependency]).into()
}

/// Fetches `MODULE@VERSION`, and gives its folder.
pub fn download(module: &str) -> PathBuf {
    let answer = go(".", &["mod", "download", "-json", module]);
    let answer: serde_json::Value = serde_json::from_str(&answer).unwrap();
    answer["Dir"].as_str().unwrap().into()
}
