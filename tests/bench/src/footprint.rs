//! Time, memory and CPU for caching every cluster's nodes: the `clusterhub` binary beside its
//! peers.

use std::path::Path;

use testbed::{ApiServer, Fault, Hub, fixtures::heartbeat, process::Process};

use crate::{
    baseline::{self, Noise, RELEASE},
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
        if ![OURS, RELEASE].contains(&name) {
            let peer = Contender::start(name, "nodes", fleet);
            peer.synced(live).await;
            return Self::Peer(peer);
        }
        let binary = if name == RELEASE {
            baseline::binary()
        } else {
            binary
        };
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

const STORM_NODES: usize = 20;
const ALL: [&str; 5] = [OURS, GO, KUBE, GO_TUNED, KUBE_TUNED];

pub async fn startup(binary: &Path, report: &mut Report) {
    const ROUNDS: usize = 7;
    let entrants = [
        (OURS, OURS, 1000),
        ("the live ones alone", OURS, 500),
        (GO_TUNED, GO_TUNED, 1000),
        (GO, GO, 1000),
        (KUBE_TUNED, KUBE_TUNED, 1000),
        (KUBE, KUBE, 1000),
        (RELEASE, RELEASE, 1000),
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
    let met = ours <= times[1].1 * 1.2 && times[2..4].iter().all(|(_, theirs)| ours <= *theirs);
    let measure = format!("500 live clusters synced beside 500 dead, median of {ROUNDS}");
    report.compare(
        &measure,
        &times,
        "s",
        Some((
            "within 1.2 x alone, and no later than controller-runtime",
            met,
        )),
    );
    report.guard("the same", [ours, times[6].1], "s", Noise::OF_TIME);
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
    let leads = steady[0].1 * 2.0 <= steady[3].1;
    report.compare(
        "resident memory, 1,000 clusters of 100 nodes",
        &steady,
        "MiB",
        Some((
            "1/4 of controller-runtime, 1/2 of it tuned, and 1/8 of kube-rs",
            met && leads,
        )),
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
    const ROUNDS: usize = 5;
    let server = fleet::server(STORM_NODES).await;
    let entrants = [OURS, KUBE_TUNED, KUBE, GO_TUNED, GO, RELEASE];
    let mut runs = entrants.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (name, runs) in entrants.iter().zip(&mut runs) {
            runs.push(cost_of_a_heartbeat(binary, name, &server, CLUSTERS).await);
        }
    }
    let costs = Vec::from_iter(
        entrants
            .into_iter()
            .zip(runs.map(|runs| percentile(runs, 50))),
    );
    let ours = costs[0].1;
    let leads = costs[1..5].iter().all(|(_, theirs)| ours < *theirs);
    let measure = format!("CPU for each node heartbeat, median of {ROUNDS}");
    report.compare(
        &measure,
        &costs[..5],
        "µs",
        Some(("less than every peer", leads)),
    );
    report.guard("the same", [ours, costs[5].1], "µs", Noise::OF_TIME);
    let tenth = cost_of_a_heartbeat(binary, OURS, &server, CLUSTERS / 10).await;
    let for_all = [ours * CLUSTERS as f64, tenth * (CLUSTERS / 10) as f64];
    report.growth("CPU for a heartbeat in each cluster", for_all, "µs");
}

/// In microseconds.
async fn cost_of_a_heartbeat(
    binary: &Path,
    name: &str,
    server: &ApiServer,
    clusters: usize,
) -> f64 {
    const BEATS: usize = 150;
    let api = server.api();
    let fleet = Fleet::new(server, clusters);
    let running = Running::start(binary, name, &fleet, clusters).await;
    pause(1.0).await;
    let before = cpu_seconds(running.process());
    for beat in 0..BEATS {
        tokio::join!(heartbeat(&api, beat % STORM_NODES, true), pause(0.03));
    }
    pause(0.3).await;
    (cpu_seconds(running.process()) - before) * 1e6 / (clusters * BEATS) as f64
}
