//! 1,000 clusters: idle, with the hub starved of CPU, and returning at once.

use std::path::Path;

use rustix::process::Signal;
use testbed::{ApiServer, Fault, Proxy, fixtures};

use crate::{
    fleet::{Fleet, alarms, idle_percent, mebibytes, reach, synced},
    report::{Report, now, pause},
};

pub async fn run(binary: &Path, report: &mut Report) {
    let server = ApiServer::start().await;
    server
        .api()
        .post_all(fixtures::NODES, (0..10).map(fixtures::node))
        .await;
    let fleet = Fleet::new(&server, 1000);
    let hub = fleet.hub(binary, &[]).await;
    reach(1000, async || synced(&hub).await).await;
    pause(5.0).await;
    let bytes = || fleet.links.iter().map(Proxy::bytes).sum::<usize>() as f64;
    let before = bytes();
    let core_percent = idle_percent(&hub.process, 60.0).await;
    let bytes_a_day = (bytes() - before) * 24.0 * 60.0 / 1000.0;
    let kibibytes = mebibytes(&hub.process, "VmRSS") * 1024.0 / 1000.0;
    let sockets = fleet
        .links
        .iter()
        .map(Proxy::open_connections)
        .max()
        .unwrap();
    report.one(
        "memory a cluster, 1,000 idle clusters of 10 nodes",
        kibibytes,
        "KiB",
        Some(("128 KiB", kibibytes <= 128.0)),
    );
    report.one(
        "sockets a cluster",
        sockets as f64,
        "",
        Some(("one", sockets == 1)),
    );
    report.one(
        "CPU",
        core_percent,
        "% of a core",
        Some(("5%", core_percent <= 5.0)),
    );
    report.one(
        "traffic a cluster, without TCP and IP headers",
        bytes_a_day / 1e6,
        "MB a day",
        None,
    );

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
    report.one(
        "made Unreachable by starving the hub for 30 s",
        tripped,
        "",
        Some(("none", tripped == 0.0)),
    );

    let lists = || {
        server
            .audit("bench")
            .iter()
            .filter(|request| request.resource == "nodes" && request.is_full_list())
            .count()
    };
    let before = lists();
    fleet.afflict(100, Fault::Refuse);
    pause(8.0).await;
    let returned = tokio::time::Instant::now();
    let started = now();
    fleet.afflict(100, Fault::None);
    reach(1000, async || synced(&hub).await).await;
    report.one(
        "1,000 clusters that return at once are all back",
        now() - started,
        "s",
        None,
    );
    let dials: Vec<_> = fleet
        .links
        .iter()
        .flat_map(Proxy::dials)
        .filter(|at| *at > returned)
        .map(|at| (at - returned).as_secs())
        .collect();
    let most = (0..60)
        .map(|second| dials.iter().filter(|at| **at == second).count())
        .max()
        .unwrap();
    report.one(
        "most dials in a second",
        most as f64,
        "",
        Some(("--dial-qps (250) plus its burst of 25", most <= 275)),
    );
    report.one(
        "relists",
        (lists() - before) as f64,
        "",
        Some(("none", lists() == before)),
    );
}
