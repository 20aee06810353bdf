//! The current hub against the recordings of what each release stored. `cargo upgrade-check` runs
//! the last release's own binary.

use std::path::Path;

use testbed::{
    Hub,
    compat::{
        first_release::Installation, fleet::Recording, migration::may_migrate, objects::Objects,
        state_folder::StateFolder,
    },
};

use crate::{bed::writes, support::BINARY};

/// An installation as 1fcab6b left it when it was killed, with the current hub started on it.
struct Upgraded {
    installation: Installation,
    _hub: Hub,
    before: Objects,
    after: Objects,
}

async fn upgrade_from_the_first_release() -> Upgraded {
    let installation = Installation::recorded(Path::new(BINARY)).await;
    let before = installation.stored().await;
    let hub = installation.start_replica(Path::new(BINARY), "new").await;
    let after = installation.settled("new", &hub).await;
    Upgraded {
        installation,
        _hub: hub,
        before,
        after,
    }
}

#[tokio::test]
async fn an_upgrade_waits_for_the_released_lease_and_then_changes_nothing_but_marks() {
    let Upgraded {
        installation,
        before,
        after,
        ..
    } = &upgrade_from_the_first_release().await;
    installation.assert_unchanged_by("new", before, after);
    let mut in_workload = installation.workload_writes();
    in_workload.retain(|write| !may_migrate(write));
    assert!(in_workload.is_empty(), "{in_workload:#?}");

    let writes = writes(&installation.server, "new");
    let eviction = writes.iter().find(|write| write.verb == "delete").unwrap();
    let first_status = writes
        .iter()
        .find(|write| write.resource != "leases")
        .unwrap();
    assert!(
        eviction.name.starts_with("clusterhub-old-") && eviction.at < first_status.at,
        "{writes:#?}"
    );
}

#[tokio::test]
async fn released_inventories_pauses_marks_and_finalizers_are_acted_on() {
    let Upgraded { installation, .. } = &upgrade_from_the_first_release().await;
    installation.assert_the_set_is_pruned_and_withdrawn().await;
    installation.assert_pauses_are_lifted().await;
    installation.assert_a_deleted_cluster_is_cleaned_up().await;
}

#[tokio::test]
async fn released_histories_revisions_jobs_tokens_and_agents_carry_on_with_nothing_done_again() {
    Recording::recorded()
        .assert_opens_whole(Path::new(BINARY))
        .await;
}

#[tokio::test]
async fn a_released_state_folder_opens_whole() {
    StateFolder::recorded()
        .assert_opens_whole(Path::new(BINARY))
        .await;
}
