//! The hub alone, with large fleets.

use std::path::Path;

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use testbed::{ApiServer, Fault, Hub, Proxy, fixtures};

use crate::{
    fleet::{self, Fleet, alarms, cpu_seconds, mebibytes, name, reach, synced},
    report::{Report, now, pause, percentile},
};

struct Idle {
    fleet: Fleet,
    hub: Hub,
    /// Of the whole process, divided by the clusters.
    kibibytes: f64,
    core_percent: f64,
    bytes_a_day: f64,
}

async fn idle(binary: &Path, server: &ApiServer, size: usize, seconds: f64) -> Idle {
    let fleet = Fleet::new(server, size);
    let hub = fleet.hub(binary, &[]).await;
    reach(size, async || synced(&hub).await).await;
    pause(5.0).await;
    let bytes = || fleet.links.iter().map(Proxy::bytes).sum::<usize>() as f64;
    let before = (cpu_seconds(&hub.process), bytes());
    pause(seconds).await;
    let (core_percent, bytes_a_day) = (
        (cpu_seconds(&hub.process) - before.0) / seconds * 100.0,
        (bytes() - before.1) / seconds * 86_400.0 / size as f64,
    );
    Idle { kibibytes: mebibytes(&hub.process, "VmRSS") * 1024.0 / size as f64, core_percent, bytes_a_day, fleet, hub }
}

pub async fn steady(binary: &Path, report: &mut Report) {
    let server = ApiServer::start().await;
    server.api().post_all(fixtures::NODES, (0..10).map(fixtures::node)).await;
    let Idle { fleet, hub, kibibytes, core_percent, bytes_a_day } = idle(binary, &server, 1000, 60.0).await;
    let sockets = fleet.links.iter().map(Proxy::open_connections).max().unwrap();
    report.one(
        "memory a cluster, 1,000 idle clusters of 10 nodes",
        kibibytes,
        "KiB",
        Some(("128 KiB", kibibytes <= 128.0)),
    );
    report.one("sockets a cluster", sockets as f64, "", Some(("one", sockets == 1)));
    report.one("CPU", core_percent, "% of a core", Some(("5%", core_percent <= 5.0)));
    report.one("traffic a cluster, without TCP and IP headers", bytes_a_day / 1e6, "MB a day", None);

    // It gets a hundredth of the time, in slices too short to finish a round of probes.
    for _ in 0..5 {
        hub.process.signal(Signal::STOP);
        pause(5.94).await;
        hub.process.signal(Signal::CONT);
        pause(0.06).await;
    }
    pause(8.0).await;
    reach(1000, async || synced(&hub).await).await;
    let tripped = alarms(&hub, "Unreachable");
    report.one("made Unreachable by starving the hub for 30 s", tripped, "", Some(("none", tripped == 0.0)));

    let lists =
        || server.audit("bench").iter().filter(|request| request.resource == "nodes" && request.is_full_list()).count();
    let before = lists();
    fleet.links.iter().for_each(|link| link.set(Fault::Refuse));
    pause(8.0).await;
    let (returned, started) = (tokio::time::Instant::now(), now());
    fleet.links.iter().for_each(|link| link.set(Fault::None));
    reach(1000, async || synced(&hub).await).await;
    report.one("1,000 clusters that return at once are all back", now() - started, "s", None);
    let dials: Vec<_> = fleet
        .links
        .iter()
        .flat_map(Proxy::dials)
        .filter(|at| *at > returned)
        .map(|at| (at - returned).as_secs())
        .collect();
    let most = (0..60).map(|second| dials.iter().filter(|at| **at == second).count()).max().unwrap();
    report.one("most dials in a second", most as f64, "", Some(("--dial-qps (250) plus its burst of 25", most <= 275)));
    report.one("relists", (lists() - before) as f64, "", Some(("none", lists() == before)));
}

/// The p99 in milliseconds of what `step` does, repeated with a pause for this many seconds.
async fn timed(seconds: f64, every: f64, step: impl AsyncFn(usize)) -> f64 {
    let (started, mut times) = (now(), Vec::new());
    while now() - started < seconds {
        let began = now();
        step(times.len()).await;
        times.push((now() - began) * 1e3);
        pause(every).await;
    }
    percentile(times, 99)
}

pub async fn run(binary: &Path, report: &mut Report) {
    let (server, aside) = tokio::join!(fleet::server(10), fleet::server(1));
    let Idle { kibibytes: small_memory, core_percent: small_cpu, .. } = idle(binary, &server, 500, 20.0).await;
    let Idle { fleet, hub, kibibytes, core_percent, .. } = idle(binary, &server, 5000, 20.0).await;
    let alarmed = alarms(&hub, "Unreachable") + alarms(&hub, "Degraded");
    report.one("false alarms among 5,000 clusters, start-up included", alarmed, "", Some(("none", alarmed == 0.0)));
    for (measure, large, small, unit) in [
        ("memory a cluster", kibibytes, small_memory, "KiB"),
        ("idle CPU for each 1,000 clusters", core_percent / 5.0, small_cpu * 2.0, "% of a core"),
    ] {
        report.compare(
            measure,
            &[("at 5,000", large), ("at 500", small)],
            unit,
            Some(("within 1.2 x", large <= small * 1.2)),
        );
    }

    // One cluster moves to a server of its own, so that its node changes reach no other.
    fleet.links[0].retarget(aside.address);
    let (api, path) = (aside.api(), format!("/api/v1/clusters/default/{}", name(0)));
    let flip = async |hub: &Hub, round: usize| {
        fixtures::heartbeat(&api, 0, round % 2 == 1).await;
        while hub.get(&path).await["nodes"] != json!({"total": 1, "ready": round % 2}) {
            pause(0.001).await;
        }
    };
    flip(&hub, 1).await;
    let calm = timed(5.0, 0.02, async |round| flip(&hub, round).await).await;
    let caller = async |page: bool| {
        let path = || if page { "?limit=100".into() } else { format!("/default/{}", name(fastrand::usize(..5000))) };
        timed(10.0, 0.02, async |_| {
            drop(
                hub.open("GET", &format!("/api/v1/clusters{}", path()), None)
                    .await
                    .unwrap()
                    .into_body()
                    .collect_bytes()
                    .await,
            )
        })
        .await
    };
    let (callers, loaded) = tokio::join!(
        join_all([false, false, false, true].map(caller)),
        timed(10.0, 0.02, async |round| flip(&hub, round).await)
    );
    let values = [("one cluster", callers[..3].iter().copied().fold(0.0, f64::max)), ("a page of 100", callers[3])];
    report.compare(
        "REST p99 at 5,000 clusters, four callers",
        &values,
        "ms",
        Some(("10 ms", values[0].1.max(values[1].1) <= 10.0)),
    );
    let unaffected = loaded <= calm * 1.5 + 10.0 && alarms(&hub, "Unreachable") + alarms(&hub, "Degraded") == alarmed;
    report.compare(
        "a node change shows, p99",
        &[("under that load", loaded), ("without", calm)],
        "ms",
        Some(("within 1.5 x + 10 ms, no alarm", unaffected)),
    );
    drop((hub, fleet, server));

    let large = fleet::server(5000).await;
    let fleet = Fleet { links: vec![Proxy::to(aside.address), Proxy::to(large.address)] };
    let (hub, other) = (fleet.hub(binary, &[]).await, format!("/api/v1/clusters/default/{}", name(1)));
    hub.shows(&other, json!({"nodes": {"total": 5000}, "state": "Healthy"})).await;
    let calm = timed(5.0, 0.02, async |round| flip(&hub, round).await).await;
    let relists = async {
        for _ in 0..3 {
            for (server, total) in [(&aside, 1), (&large, 5000)] {
                fleet.links[1].retarget(server.address);
                hub.shows(&other, json!({"nodes": {"total": total}})).await;
                pause(0.3).await;
            }
        }
    };
    let (loaded, ()) = tokio::join!(timed(5.0, 0.02, async |round| flip(&hub, round).await), relists);
    let values = [("during lists of 5,000 nodes", loaded), ("without", calm)];
    report.compare(
        "a node change on another cluster shows, p99",
        &values,
        "ms",
        Some(("within 1.5 x + 10 ms", loaded <= calm * 1.5 + 10.0)),
    );
}
