//! The current hub against the recordings of each release. `cargo upgrade-check` runs the released
//! binaries.

use std::{fs, path::Path};

use testbed::{
    Hub,
    compat::{RELEASES, interface, recording, recording_path, upgrade::Installation},
    server::Audited,
};

use crate::support::BINARY;

/// An installation as the release left it when it was killed, with the current hub started on it.
struct Upgraded {
    installation: Installation,
    hub: Hub,
    before: recording::Objects,
    after: recording::Objects,
}

async fn upgrade_from(release: &str) -> Upgraded {
    let stored = fs::read_to_string(recording_path(release, "stored.yaml")).unwrap();
    let installation = Installation::new(Path::new(BINARY)).await;
    installation
        .restore(&serde_saphyr::from_str(&stored).unwrap())
        .await;
    let before = recording::record(&installation.api).await;
    let hub = installation.start_replica(Path::new(BINARY), "new").await;
    let after = installation.settled(&[("new", &hub)]).await;
    Upgraded {
        installation,
        hub,
        before,
        after,
    }
}

#[tokio::test]
async fn every_released_flag_route_field_and_metric_is_still_there() {
    for release in RELEASES {
        let upgraded = upgrade_from(release).await;
        let current = interface::facts(Path::new(BINARY), &upgraded.hub).await;
        let released = fs::read_to_string(recording_path(release, "interface.txt")).unwrap();
        let lost: Vec<&str> = released
            .lines()
            .filter(|fact| !current.contains(*fact))
            .collect();
        assert!(
            released.lines().count() > 500,
            "the recording is incomplete"
        );
        assert!(
            lost.is_empty(),
            "{release} has these, and the current hub does not:\n{}",
            lost.join("\n")
        );
    }
}

/// The facts above come from the OpenAPI document, which could name a route that the router lacks.
#[tokio::test]
async fn every_released_route_answers() {
    for release in RELEASES {
        let upgraded = upgrade_from(release).await;
        let released = fs::read_to_string(recording_path(release, "interface.txt")).unwrap();
        let mut routes = 0;
        for fact in released.lines() {
            let words: Vec<&str> = fact.split(' ').collect();
            let ["route", method, path, "answers", code @ ("200" | "202"), ..] = words[..] else {
                continue;
            };
            let name = if path.contains("manifestsets") {
                "base"
            } else {
                "live"
            };
            let path = path
                .replace("{namespace}", "default")
                .replace("{name}", name);
            let response = upgraded.hub.open(method, &path, None).await.unwrap();
            assert_eq!(response.status().as_str(), code, "{method} {path}");
            routes += 1;
        }
        assert!(routes >= 15, "the recording is incomplete");
    }
}

#[tokio::test]
async fn an_upgrade_waits_for_the_released_lease_and_then_changes_nothing() {
    for release in RELEASES {
        let Upgraded {
            installation,
            before,
            after,
            hub: _hub,
        } = upgrade_from(release).await;
        installation.assert_unchanged_by("new", &before, &after);
        assert!(
            installation.workload_writes().is_empty(),
            "{:#?}",
            installation.workload_writes()
        );

        let writes: Vec<Audited> = installation
            .server
            .audit("new")
            .into_iter()
            .filter(Audited::is_write)
            .collect();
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
}

#[tokio::test]
async fn released_inventories_pauses_marks_and_finalizers_are_acted_on() {
    for release in RELEASES {
        let upgraded = upgrade_from(release).await;
        upgraded
            .installation
            .assert_the_set_is_pruned_and_withdrawn()
            .await;
        upgraded.installation.assert_pauses_are_lifted().await;
        upgraded
            .installation
            .assert_a_deleted_cluster_is_cleaned_up()
            .await;
    }
}
