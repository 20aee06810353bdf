//! `cargo upgrade-check`: a rolling upgrade from each release's real binary to the current tree.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use clap::Parser;
use serde_json::Value;
use testbed::{
    compat::{RELEASES, interface, recording_path, upgrade::Installation},
    fixtures, until, until_eq,
};

/// Builds each released hub from git, and runs it beside the current one as in a rolling upgrade
#[derive(Parser)]
struct UpgradeCheck {
    /// Instead, write what this release offers and stores to its folder in tests/compat
    #[arg(long, value_name = "COMMIT")]
    record: Option<String>,
}

#[tokio::main]
async fn main() {
    if let Some(release) = UpgradeCheck::parse().record {
        return record(&release).await;
    }
    let current = testbed::hub::build();
    for release in RELEASES {
        roll(&build_release(release), &current).await;
        println!("the upgrade from {release} works");
    }
}

fn build_release(release: &str) -> PathBuf {
    let source = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("compat/unpack"))
        .arg(release)
        .output()
        .unwrap();
    assert!(
        source.status.success(),
        "{}",
        String::from_utf8_lossy(&source.stderr)
    );
    let source = PathBuf::from(String::from_utf8(source.stdout).unwrap().trim());
    println!("building {release} in {}", source.display());
    let mut cargo = testbed::hub::cargo();
    cargo.current_dir(&source).args([
        "build",
        "--quiet",
        "--locked",
        "--bin",
        "clusterhub",
        "--target-dir",
        "target",
    ]);
    assert!(cargo.status().unwrap().success());
    source.join("target/debug/clusterhub")
}

async fn record(release: &str) {
    let binary = build_release(release);
    let installation = Installation::new(&binary).await;
    let hub = installation.start_replica(&binary, "old").await;
    installation.populate().await;
    let objects = installation.settled(&[("old", &hub)]).await;
    let facts: String = interface::facts(&binary, &hub)
        .await
        .into_iter()
        .map(|fact| fact + "\n")
        .collect();
    fs::create_dir_all(recording_path(release, "")).unwrap();
    fs::write(recording_path(release, "interface.txt"), facts).unwrap();
    fs::write(
        recording_path(release, "stored.yaml"),
        serde_saphyr::to_string(&objects).unwrap(),
    )
    .unwrap();
    println!("recorded {} objects", objects.len());
}

async fn roll(released: &Path, current: &Path) {
    let installation = Installation::new(released).await;
    let mut old = installation.start_replica(released, "old").await;
    installation.populate().await;
    let before = installation.settled(&[("old", &old)]).await;
    let workload_writes = installation.workload_writes().len();
    println!("the released hub has stored {} objects", before.len());

    fixtures::install_own(&installation.api, current).await;
    let new = installation.start_replica(current, "new").await;
    let leases = async || installation.api.items(testbed::fixtures::LEASES).await;
    let believed = |lease: &Value| {
        let claim = lease["metadata"]["annotations"]["clusterhub.dev/replicas"]
            .as_str()
            .unwrap();
        claim.split_terminator(',').count()
    };
    until_eq(
        async || leases().await.iter().map(believed).collect::<Vec<_>>(),
        [2, 2],
    )
    .await;
    let shared = installation.settled(&[("old", &old), ("new", &new)]).await;
    installation.assert_unchanged_by("new", &before, &shared);
    for cluster in installation.api.items(fixtures::CLUSTERS).await {
        let name = cluster["metadata"]["name"].as_str().unwrap();
        let accounts = async || {
            let stored = format!("{}/{name}", fixtures::CLUSTERS);
            let stored = installation.api.get(&stored).await;
            let path = format!("/api/v1/clusters/default/{name}");
            let details = [old.get(&path).await, new.get(&path).await];
            (stored["status"]["replica"].clone(), details)
        };
        // A new owner writes its name into the status late. Only the owner has `transitions`, so
        // each replica's forwarding to the other is checked too.
        let (owner, _) = until(accounts, |(owner, details)| {
            details
                .iter()
                .all(|detail| detail["replica"] == *owner && detail["transitions"].is_array())
        })
        .await;
        println!("both replicas agree that {name} belongs to {owner}");
    }

    old.stop().await;
    let after = installation.settled(&[("new", &new)]).await;
    installation.assert_unchanged_by("new", &before, &after);
    assert_eq!(
        installation.workload_writes().len(),
        workload_writes,
        "the workload cluster was written to"
    );
    println!("the current hub has taken over, and changed nothing");

    installation.assert_the_set_is_pruned_and_withdrawn().await;
    installation.assert_pauses_are_lifted().await;
    installation.assert_a_deleted_cluster_is_cleaned_up().await;
}
