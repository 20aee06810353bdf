//! What a dead hub costs a sidecar's callers, and the sidecar's own memory.

use std::path::Path;

use rustix::process::Signal;
use testbed::{ApiServer, Sidecar};

use crate::{
    fleet::{self, Fleet, mebibytes},
    report::{Report, now, pause},
};

/// Each is at another moment of the sidecar's pings.
const TRIALS: u32 = 5;
const IDLE_STREAMS: usize = 1000;

pub async fn run(binary: &Path, report: &mut Report) {
    let server = ApiServer::start().await;
    for (fault, signal) in [("killed", Signal::KILL), ("frozen", Signal::STOP)] {
        let mut worst = 0.0_f64;
        for trial in 0..TRIALS {
            worst = worst.max(time_to_an_answer(binary, &server, signal, trial).await);
        }
        let measure = format!("a request when the hub has just been {fault}, at worst");
        report.one(&measure, worst, "s", Some(("2 s", worst <= 2.0)));
    }
    for (path, has_hub) in [("through the hub", true), ("without a hub", false)] {
        let memory = own_memory(binary, &server, has_hub).await;
        let measure = format!("its own memory with 1,000 idle streams {path}");
        report.one(&measure, memory, "MiB", Some(("10 MiB", memory < 10.0)));
    }
}

/// The caller has a connection through the hub, and opens another if that one fails.
async fn time_to_an_answer(binary: &Path, server: &ApiServer, signal: Signal, trial: u32) -> f64 {
    let fleet = Fleet::new(server, 1);
    let hub = fleet.hub(binary, &["--proxy-listen=127.0.0.1:0"]).await;
    fleet::reach(1, async || fleet::synced(&hub).await).await;
    let sidecar = Sidecar::start(binary, Some(&hub.caller().await)).await;
    let target = fleet.links[0].address.to_string();
    let mut connection = sidecar.caller.connect(&target).await.unwrap();
    pause(1.0 + f64::from(trial) * 0.06).await;
    hub.process.signal(signal);
    let asked = now();
    while connection.is_answered().await {}
    sidecar.caller.connect(&target).await.unwrap();
    now() - asked
}

/// Anonymous memory. The rest is the binary's code, which all its processes on a node share.
async fn own_memory(binary: &Path, server: &ApiServer, has_hub: bool) -> f64 {
    let fleet = Fleet::new(server, 1);
    let hub = fleet.hub(binary, &["--proxy-listen=127.0.0.1:0"]).await;
    fleet::reach(1, async || fleet::synced(&hub).await).await;
    let through = hub.caller().await;
    let sidecar = Sidecar::start(binary, has_hub.then_some(&through)).await;
    let target = fleet.links[0].address.to_string();
    let mut connections = Vec::new();
    for _ in 0..IDLE_STREAMS {
        connections.push(sidecar.caller.connect(&target).await.unwrap());
    }
    pause(5.0).await;
    let memory = mebibytes(&sidecar.process, "RssAnon");
    for connection in &mut connections {
        assert!(connection.is_answered().await, "an idle stream was cut");
    }
    memory
}
