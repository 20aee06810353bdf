//! `cargo upgrade-check`: a rolling upgrade from the last release's real binary to the current tree.

use std::path::{Path, PathBuf};

use clap::{Parser, ValueEnum};
use jiff::Timestamp;
use testbed::{
    Service,
    compat::{
        first_release,
        fleet::{Fleet, Recording},
        state_folder::StateFolder,
    },
    fixtures::install_own,
};

/// Builds the last release from git, and replaces its hub with the current one while its agent runs on
#[derive(Parser)]
struct UpgradeCheck {
    /// Instead, write what this release stores to its folder in tests/compat
    #[arg(long, value_name = "COMMIT")]
    record: Option<Release>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Release {
    #[value(name = "1fcab6b")]
    First,
    #[value(name = "21ea79c")]
    Last,
}

#[tokio::main]
async fn main() {
    match UpgradeCheck::parse().record {
        Some(Release::First) => first_release::record(&Release::First.build()).await,
        Some(Release::Last) => {
            let binary = Release::Last.build();
            Recording::of(&binary).await.record();
            StateFolder::written_by(&binary).await.record();
        }
        None => upgrade(&Release::Last.build(), &testbed::hub::build_for_tests()).await,
    }
}

impl Release {
    fn build(self) -> PathBuf {
        testbed::hub::build_release(self.to_possible_value().unwrap().get_name())
    }
}

async fn upgrade(released: &Path, current: &Path) {
    let fleet = Fleet::new(released).await;
    fleet.prepare(released).await;
    let mut old = fleet.start_replica(released, "old").await;
    let service = Service::to(old.tunnel_address().await).await;
    let mut agent = fleet.populate(released, &old, service.address).await;
    let before = fleet.snapshot("old", &old).await;
    println!("the released hub serves a registered cluster and a joined one");

    let started = Timestamp::now();
    install_own(&fleet.server.api(), current).await;
    let new = fleet.start_replica(current, "new").await;
    new.shows("/readyz", "ok\n".into()).await;
    service.switch_to(new.tunnel_address().await);
    old.stop().await;
    fleet
        .assert_opens_whole("new", &new, &before, started)
        .await;
    assert_eq!(agent.process.exited(), None);
    for hub in [&old, &new] {
        let log = hub.process.log();
        let outage = log
            .lines()
            .find(|line| line.contains("default/joined") && line.contains("Unreachable"));
        assert_eq!(outage, None);
    }
    println!("the current hub has taken over and changed nothing, and the released agent runs on");

    fleet.assert_repairs_and_undoes(current, &new).await;
    println!("it repairs from the released source, and undoes to the released revision");

    let folder = StateFolder::written_by(released).await;
    folder.assert_opens_whole(current).await;
    println!("it opens the released hub's state folder");
}
