//! Time, memory and CPU for caching every cluster's nodes: the `clusterhub` binary beside its
//! peers.

use std::path::Path;

use testbed::{Fault, Hub, fixtures::heartbeat, process::Process};

use crate::{
    contender::{Contender, GO, GO_TUNED, KUBE, KUBE_TUNED, OURS},
    fleet::{self, Fleet, cpu_seconds, mebibytes, reach, synced},
    report::{Report, pause, percentile},
};

enum Running {
    Hub(Box<Hub>),
    Peer(Contender),
}

impl Running {
    /// Starts a contender, and waits until `live` clusters have their nodes.
    async fn start(binary: &Path, name: &str, fleet: &Fleet, live: usize) -> Self {
        if name != OURS {
            let peer = Contender::start(name, "nodes", fleet);
            peer.synced(live).await;
            return Self::Peer(peer);
        }
        let hub = fleet.hub(binary, &["--sriov=false"]).await;
        reach(live, async || synced(&hub).await).await;
        Self::Hub(Box::new(hub))
    }

    fn process(&self) -> &Process {
        match self {
            Self::Hub(hub) => &hub.process,
            Self::Peer(peer) => &peer.process,
        }
    }
}

const ALL: [&str; 5] = [OURS, GO, KUBE, GO_TUNED, KUBE_TUNED];

/// Reports the figures of [`ALL`]. `target` is about the peers at their defaults, and
/// controller-runtime must take twice as much as the hub under whichever settings suit it best.
fn compare_all(
    measure: &str,
    figures: &[(&str, f64)],
    unit: &str,
    target: (&str, bool),
    report: &mut Report,
) {
    report.compare(measure, &figures[..3], unit, Some(target));
    let tuned = [figures[0], figures[3], figures[4]];
    let leads = figures[0].1 * 2.0 <= figures[1].1.min(figures[3].1);
    report.compare(
        &format!("{measure}, beside tuned peers"),
        &tuned,
        unit,
        Some(("half of controller-runtime's best", leads)),
    );
}

pub async fn startup(binary: &Path, report: &mut Report) {
    const ROUNDS: usize = 7;
    let entrants = [
        (OURS, OURS, 1000),
        ("the live ones alone", OURS, 500),
        (GO_TUNED, GO_TUNED, 1000),
        (KUBE_TUNED, KUBE_TUNED, 1000),
        (GO, GO, 1000),
        (KUBE, KUBE, 1000),
    ];
    let server = fleet::server(10).await;
    let mut runs = entrants.map(|_| Vec::new());
    // They take turns, so that neither a cold server nor a slow spell of the machine falls on one
    // of them.
    for round in 1..=ROUNDS {
        eprintln!("    round {round} of {ROUNDS}");
        for ((_, name, size), runs) in entrants.iter().zip(&mut runs) {
            let fleet = Fleet::new(&server, *size);
            fleet.afflict(if *size == 1000 { 50 } else { 0 }, Fault::BlackHole);
            let before = cpu_seconds(&server.process);
            let running = Running::start(binary, name, &fleet, 500).await;
            let seconds = running.process().started.elapsed().as_secs_f64();
            runs.push([
                seconds,
                cpu_seconds(running.process()),
                cpu_seconds(&server.process) - before,
            ]);
            drop((running, fleet));
            pause(1.0).await;
        }
    }
    let medians = |column: usize| -> Vec<_> {
        let median =
            |runs: &Vec<[f64; 3]>| percentile(runs.iter().map(|run| run[column]).collect(), 50);
        entrants
            .iter()
            .zip(&runs)
            .map(|((label, ..), runs)| (*label, median(runs)))
            .collect()
    };
    let times = medians(0);
    let ours = times[0].1;
    let met = ours <= times[1].1 * 1.2 && times[2..].iter().all(|(_, theirs)| ours <= *theirs);
    let measure = format!("500 live clusters synced beside 500 dead, median of {ROUNDS}");
    report.compare(
        &measure,
        &times,
        "s",
        Some(("within 1.2 x alone, and no later than a peer", met)),
    );
    report.compare("its own CPU for that", &medians(1), "s", None);
    report.compare("the API server's CPU for that", &medians(2), "s", None);
}

pub async fn memory(binary: &Path, report: &mut Report) {
    let server = fleet::server(100).await;
    let mut steady = Vec::new();
    let mut peak = Vec::new();
    for name in ALL {
        let fleet = Fleet::new(&server, 1000);
        let running = Running::start(binary, name, &fleet, 1000).await;
        pause(12.0).await;
        steady.push((name, mebibytes(running.process(), "VmRSS")));
        peak.push((name, mebibytes(running.process(), "VmHWM")));
    }
    let met = steady[0].1 <= (steady[1].1 / 4.0).min(steady[2].1 / 8.0);
    compare_all(
        "resident memory, 1,000 clusters of 100 nodes",
        &steady,
        "MiB",
        ("1/4 of controller-runtime and 1/8 of kube-rs", met),
        report,
    );
    report.compare(
        "peak memory",
        &peak,
        "MiB",
        Some(("within 1.5 x steady", peak[0].1 <= steady[0].1 * 1.5)),
    );
}

pub async fn storm(binary: &Path, report: &mut Report) {
    const CLUSTERS: usize = 100;
    const BEATS: usize = 300;
    let server = fleet::server(20).await;
    let mut costs = Vec::new();
    for name in ALL {
        let api = server.api();
        let fleet = Fleet::new(&server, CLUSTERS);
        let running = Running::start(binary, name, &fleet, CLUSTERS).await;
        pause(1.0).await;
        let before = cpu_seconds(running.process());
        for beat in 0..BEATS {
            tokio::join!(heartbeat(&api, beat % 20, true), pause(0.03));
        }
        pause(1.0).await;
        costs.push((
            name,
            (cpu_seconds(running.process()) - before) * 1e6 / (CLUSTERS * BEATS) as f64,
        ));
    }
    let met = costs[0].1 * 2.0 <= costs[1].1.min(costs[2].1);
    compare_all(
        "CPU for each node heartbeat",
        &costs,
        "µs",
        ("half of the best peer's", met),
        report,
    );
}
