//! The hub alone, with the largest fleet and the largest cluster.

use std::path::Path;

use futures::future::join_all;
use serde_json::json;
use testbed::{ApiServer, Hub, Proxy, fixtures};

use crate::{
    fleet::{self, Fleet, alarms, idle_percent, mebibytes, name, reach, synced},
    report::{Report, now, pause, percentile},
};

/// What a cluster costs: the whole process, divided by the clusters.
struct Cost {
    kibibytes: f64,
    core_percent: f64,
    seconds_to_sync: f64,
}

/// Starts a hub on all clusters at once. The first has a server of its own, so that its node
/// changes reach no other. No link fails here, so there are no proxies to take CPU and sockets.
async fn start(binary: &Path, [aside, server]: [&ApiServer; 2], size: usize) -> (Hub, Cost) {
    let urls = std::iter::once(aside.url()).chain(vec![server.url(); size - 1]);
    let hub = Hub::start(binary, &fleet::kubeconfig(urls), &["--standalone"], &[]).await;
    reach(size, async || synced(&hub).await).await;
    let seconds_to_sync = hub.process.started.elapsed().as_secs_f64();
    pause(10.0).await;
    let core_percent = idle_percent(&hub.process, 30.0).await / size as f64;
    let kibibytes = mebibytes(&hub.process, "VmRSS") * 1024.0 / size as f64;
    (
        hub,
        Cost {
            kibibytes,
            core_percent,
            seconds_to_sync,
        },
    )
}

/// The p99 in milliseconds of what `step` does, repeated with a pause for this many seconds.
async fn timed(seconds: f64, every: f64, step: impl AsyncFn(usize)) -> f64 {
    let started = now();
    let mut times = Vec::new();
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
    let (_, small) = start(binary, [&aside, &server], 500).await;
    let (hub, large) = start(binary, [&aside, &server], 5000).await;
    let times = [
        ("5,000", large.seconds_to_sync),
        ("500", small.seconds_to_sync),
    ];
    report.compare("all synced from a cold start", &times, "s", None);
    let alarmed = alarms(&hub, "Unreachable") + alarms(&hub, "Degraded");
    let log = hub.process.log();
    for warning in log.lines().filter(|line| line.contains("WARN")).take(3) {
        eprintln!("    {warning}");
    }
    report.one(
        "false alarms among 5,000 clusters, start-up included",
        alarmed,
        "",
        Some(("none", alarmed == 0.0)),
    );
    for (measure, large, small, unit) in [
        ("memory a cluster", large.kibibytes, small.kibibytes, "KiB"),
        (
            "idle CPU for each 1,000 clusters",
            large.core_percent * 1e3,
            small.core_percent * 1e3,
            "% of a core",
        ),
    ] {
        report.compare(
            measure,
            &[("at 5,000", large), ("at 500", small)],
            unit,
            Some(("within 1.2 x", large <= small * 1.2)),
        );
    }

    let api = aside.api();
    let path = format!("/api/v1/clusters/default/{}", name(0));
    let flip = async |hub: &Hub, round: usize| {
        fixtures::heartbeat(&api, 0, round % 2 == 1).await;
        while hub.get(&path).await["nodes"] != json!({"total": 1, "ready": round % 2}) {
            pause(0.001).await;
        }
    };
    flip(&hub, 1).await;
    let calm = timed(20.0, 0.02, async |round| flip(&hub, round).await).await;
    let caller = async |page: bool| {
        let path = || {
            if page {
                "?limit=100".into()
            } else {
                format!("/default/{}", name(fastrand::usize(..5000)))
            }
        };
        timed(20.0, 0.02, async |_| {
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
    let callers = async || {
        let times = join_all([false, false, false, true].map(caller)).await;
        [
            (
                "one cluster",
                times[..3].iter().copied().fold(0.0, f64::max),
            ),
            ("a page of 100", times[3]),
        ]
    };
    let (crowded, loaded) = tokio::join!(
        callers(),
        timed(20.0, 0.02, async |round| flip(&hub, round).await)
    );
    // Answering 5,000 clusters' probes takes this server most of a core, which no real one takes
    // from a hub.
    fleet::give_way(&server.process);
    for (values, server) in [
        (crowded, "shares the cores"),
        (callers().await, "gives way"),
    ] {
        let met = values.iter().all(|(_, time)| *time <= 10.0);
        let measure =
            format!("REST p99 at 5,000 clusters, four callers, while the API server {server}");
        report.compare(&measure, &values, "ms", Some(("10 ms", met)));
    }
    let unaffected = loaded <= calm * 1.5 + 10.0
        && alarms(&hub, "Unreachable") + alarms(&hub, "Degraded") == alarmed;
    report.compare(
        "a node change shows, p99",
        &[("under that load", loaded), ("without", calm)],
        "ms",
        Some(("within 1.5 x + 10 ms, no alarm", unaffected)),
    );
    drop((hub, server));

    let large = fleet::server(5000).await;
    let fleet = Fleet {
        links: vec![Proxy::to(aside.address), Proxy::to(large.address)],
    };
    let hub = fleet.hub(binary, &[]).await;
    let other = format!("/api/v1/clusters/default/{}", name(1));
    hub.shows(
        &other,
        json!({"nodes": {"total": 5000}, "state": "Healthy"}),
    )
    .await;
    let calm = timed(10.0, 0.02, async |round| flip(&hub, round).await).await;
    let relists = async {
        let started = now();
        while now() - started < 10.0 {
            for (server, total) in [(&aside, 1), (&large, 5000)] {
                fleet.links[1].retarget(server.address);
                hub.shows(&other, json!({"nodes": {"total": total}})).await;
                pause(0.3).await;
            }
        }
    };
    let (loaded, ()) = tokio::join!(
        timed(10.0, 0.02, async |round| flip(&hub, round).await),
        relists
    );
    let values = [("during lists of 5,000 nodes", loaded), ("without", calm)];
    report.compare(
        "a node change on another cluster shows, p99",
        &values,
        "ms",
        Some(("within 1.5 x + 10 ms", loaded <= calm * 1.5 + 10.0)),
    );
}
