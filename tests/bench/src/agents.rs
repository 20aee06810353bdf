//! 1,000 agents: their memory and the hub's, and their return to a restarted hub.

use std::path::Path;

use futures::{StreamExt, stream};
use testbed::{Hub, Kubeconfig, agent::Agent, ports::free_port};

use crate::{
    baseline::{self, Noise},
    features::managing,
    fleet::{self, alarm_lines, cpu_of_server, cpu_seconds, mebibytes, name, reach, synced},
    report::{Report, now, pause},
};

const AGENTS: usize = 1000;
const JOINS_AT_ONCE: usize = 8;
/// After a minute, every agent waits as long between its dials as it ever will.
const SECONDS_AWAY: [f64; 2] = [0.0, 60.0];
/// A return ends with its last agent, and one failed dial can delay that by a whole backoff.
const RESTARTS: usize = 3;
/// Longer than the hub waits for an agent before it raises an alarm.
const SECONDS_TO_SETTLE: f64 = 30.0;
/// For each state and restart. The hub's log is gone when the scenario ends.
const ALARMS_SHOWN: usize = 5;

struct Figures {
    /// For each of [`SECONDS_AWAY`], the median by the time until all are synced.
    returns: Vec<Return>,
    /// In all restarts.
    alarms: f64,
    /// Of the hub's memory, for a tunnel and its cluster.
    kibibytes_each: f64,
    /// The most MiB of any agent, without the mapped pages of its program.
    agent_private: f64,
    agent_peak: f64,
}

/// In seconds from the hub's start.
#[derive(Clone, Copy)]
struct Return {
    connected: f64,
    synced: f64,
    cpu: [(&'static str, f64); 3],
}

pub async fn run(binary: &Path, report: &mut Report) {
    let ours = measure(binary).await;
    let released = measure(baseline::binary()).await;
    for (index, seconds_away) in SECONDS_AWAY.into_iter().enumerate() {
        let back = &ours.returns[index];
        let measure = format!(
            "1,000 clusters are synced, after {seconds_away} s without a hub; median of {RESTARTS}"
        );
        let times = [back.synced, released.returns[index].synced];
        report.guard(&measure, times, "s", Noise::OF_TIME);
        report.one("all tunnels are open", back.connected, "s", None);
        report.compare("CPU until they are synced", &back.cpu, "s", None);
    }
    report.one(
        "clusters that a restart made Degraded or Unreachable",
        ours.alarms,
        "",
        Some(("none", ours.alarms == 0.0)),
    );
    report.one(
        "the hub's memory for an idle tunnel and its cluster",
        ours.kibibytes_each,
        "KiB",
        Some(("under 256 KiB", ours.kibibytes_each < 256.0)),
    );
    let measure = "an agent's memory without the mapped pages of its program, at most";
    report.one(measure, ours.agent_private, "MiB", None);
    let peaks = [ours.agent_peak, released.agent_peak];
    report.guard(
        "peak memory of the largest agent",
        peaks,
        "MiB",
        Noise::OF_MEMORY,
    );
}

async fn measure(binary: &Path) -> Figures {
    let (management, workload) = tokio::join!(fleet::server(0), fleet::server(1));
    let address = format!("127.0.0.1:{}", free_port());
    let listen = ["--tunnel-listen", &address];
    let mut hub = managing(binary, &management, &listen).await;
    hub.tunnel_address().await;
    let empty = mebibytes(&hub.process, "VmRSS");

    let url = format!("--hub-url=wss://{address}");
    let join =
        async |number| Agent::join(binary, &management, &workload, &name(number), &[&url]).await;
    let joins = stream::iter(0..AGENTS).map(join);
    let agents: Vec<Agent> = joins.buffer_unordered(JOINS_AT_ONCE).collect().await;
    reach(AGENTS, async || synced(&hub).await).await;
    pause(SECONDS_TO_SETTLE).await;
    let mut most = mebibytes(&hub.process, "VmRSS");

    let kubeconfig = Kubeconfig::of(&management.url(), "hub");
    let cpu_of_agents = || -> f64 { agents.iter().map(|agent| cpu_seconds(&agent.process)).sum() };
    let cpu_of_servers = || cpu_of_server(&management) + cpu_of_server(&workload);
    let mut returns = Vec::new();
    let mut all_alarms = 0.0;
    for seconds_away in SECONDS_AWAY.into_iter().flat_map(|away| [away; RESTARTS]) {
        hub.stop().await;
        pause(seconds_away).await;
        let cpu_before = [cpu_of_agents(), cpu_of_servers()];
        let started = now();
        hub = Hub::start(binary, &kubeconfig, &listen, &[]).await;
        reach(AGENTS, async || synced(&hub).await).await;
        let took = now() - started;
        let cpu = [
            ("hub", cpu_seconds(&hub.process)),
            ("agents", cpu_of_agents() - cpu_before[0]),
            ("API servers and etcd", cpu_of_servers() - cpu_before[1]),
        ];
        let connected = agents.iter().map(last_connected).fold(0.0, f64::max) - started;
        pause(SECONDS_TO_SETTLE).await;
        returns.push(Return {
            connected,
            synced: took,
            cpu,
        });
        for state in ["Degraded", "Unreachable"] {
            let lines = alarm_lines(&hub, state);
            for line in lines.iter().take(ALARMS_SHOWN) {
                eprintln!("    {line}");
            }
            all_alarms += lines.len() as f64;
        }
        most = most.max(mebibytes(&hub.process, "VmRSS"));
    }
    let largest = |field: &str| {
        let all = agents.iter().map(|agent| mebibytes(&agent.process, field));
        all.fold(0.0, f64::max)
    };
    let median = |alike: &mut [Return]| {
        alike.sort_by(|one, other| one.synced.total_cmp(&other.synced));
        alike[RESTARTS / 2]
    };
    Figures {
        returns: returns.chunks_mut(RESTARTS).map(median).collect(),
        alarms: all_alarms,
        kibibytes_each: (most - empty) * 1024.0 / AGENTS as f64,
        agent_private: largest("RssAnon"),
        agent_peak: largest("VmHWM"),
    }
}

/// When its newest tunnel opened, on the clock of [`now`].
fn last_connected(agent: &Agent) -> f64 {
    let log = agent.process.log();
    let line = log.lines().rfind(|line| line.contains("tunnel open"));
    let (time, _) = line.unwrap().split_once(' ').unwrap();
    let time: jiff::Timestamp = time.parse().unwrap();
    time.as_duration().as_secs_f64()
}
