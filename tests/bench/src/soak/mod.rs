//! Random faults against the whole product; then everything is healed and checked.

mod callers;
mod discovered;
mod holders;
mod moving;
mod output;
mod replicas;
mod sites;
mod witnesses;
mod world;

use std::{path::Path, time::Duration};

use holders::{HolderCounts, Holders};
use serde_json::json;
use testbed::fixtures::*;
use witnesses::{Counts, Witnesses};
use world::World;

use crate::report::{Report, now, pause};

fn report_verdicts(counts: &Counts, report: &mut Report) {
    assert!(counts.verdicts > 0, "the hub never gave a verdict to judge");
    for (measure, count) in [
        ("verdicts judged, none of them wrong", counts.verdicts),
        ("of those, stale after a management fault", counts.behind),
        ("outages followed from start to end", counts.outages),
        (
            "restarts of the hub in an outage",
            counts.restarts_in_an_outage,
        ),
        ("API servers drained", counts.rolls),
    ] {
        report.one(measure, f64::from(count), "", None);
    }
}

fn report_holders(counts: &HolderCounts, report: &mut Report) {
    assert!(counts.answers > 0, "no caller held a connection");
    for (measure, count) in [
        (
            "answers on connections that must not be cut",
            counts.answers,
        ),
        ("callers released from a frozen etcd", counts.releases),
        ("cuts by a sidecar whose replica had stalled", counts.stalls),
    ] {
        report.one(measure, f64::from(count), "", None);
    }
}

pub async fn run(binary: &Path, seed: u64, duration: Duration, report: &mut Report) {
    let mut world = World::new(binary).await;
    let mut rng = fastrand::Rng::with_seed(seed);
    let (memory_before, tasks_before) = world.converge().await;
    let api = world.management.api();
    let mut witnesses = Witnesses::register(&api).await;
    let first = &world.replicas.hubs[0];
    let mut holders = Holders::start(binary, &api, world.workload.address, first).await;
    let started = now();
    let mut faults = 0;
    while now() - started < duration.as_secs_f64() {
        // The last replicas live through the second half, so that a leak has time to show.
        let may_restart = now() - started < duration.as_secs_f64() / 2.0;
        world
            .misfortune(&mut rng, may_restart, &mut witnesses, &mut holders)
            .await;
        let asked = &world.replicas.hubs[rng.usize(..2)];
        witnesses.step(asked, &api, &mut rng).await;
        holders.step(world.proxies(), &mut rng).await;
        faults += 1;
        pause(rng.f64()).await;
    }
    report_verdicts(&witnesses.unregister(&api).await, report);
    report_holders(&holders.stop(&api).await, report);
    let (memory, tasks) = world.converge().await;

    let writes = world
        .callers
        .assert_nothing_is_lost(&world.workload.api())
        .await;
    report.one(
        "writes through the gateway, none lost",
        writes as f64,
        "",
        None,
    );
    report.one(
        "streams through the proxy",
        world.callers.streams as f64,
        "",
        None,
    );
    let deleted = world.deleted();
    assert!(deleted.is_empty(), "nothing should be gone: {deleted:?}");
    let _collector = world.move_to_a_new_management_cluster(&mut rng).await;
    report.one(
        "moves to a new management cluster, nothing lost",
        1.0,
        "",
        None,
    );
    let deleted = world.deleted();
    assert!(deleted.is_empty(), "the move has deleted {deleted:?}");
    world.assert_a_deletion_would_show().await;

    let api = world.management.api();
    let hub = &world.replicas.hubs[0];
    let shown = [
        hub.get("/api/v1/clusters").await,
        hub.get("/metrics").await,
        api.get(CLUSTERS).await,
        api.get(SETS).await,
        api.get("/api/v1/events").await,
    ];
    output::assert_is_clean(&json!(shown).to_string());
    world.replicas.assert_logs_are_clean();
    world.sites.assert_logs_are_clean();
    // How many connections the replicas have to each other depends on who has which cluster.
    assert!(
        tasks <= tasks_before * 1.2 && memory <= memory_before * 1.5,
        "tasks went from {tasks_before} to {tasks}, and MiB from {memory_before} to {memory}"
    );
    report.one(
        &format!("faults and changes survived, seed {seed}"),
        f64::from(faults),
        "",
        None,
    );
    report.compare(
        "memory",
        &[("after", memory), ("before", memory_before)],
        "MiB",
        None,
    );
    report.compare(
        "tasks",
        &[("after", tasks), ("before", tasks_before)],
        "",
        None,
    );
}
