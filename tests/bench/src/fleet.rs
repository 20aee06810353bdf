//! Many proxied endpoints in front of one real server, and what a process costs.

use std::path::Path;

use testbed::{
    ApiServer, Fault, Hub, Kubeconfig, Proxy, fixtures, pki::AUTHORITY, process::Process,
    server::certificate_user,
};

use crate::report::{now, pause};

pub struct Fleet {
    pub links: Vec<Proxy>,
}

/// Sorts as its number does.
pub fn name(number: usize) -> String {
    format!("c{number:04}")
}

/// Whether [`Fleet::afflict`] strikes this cluster.
pub fn is_afflicted(number: usize, percent: usize) -> bool {
    number % 10 >= 10 - percent / 10
}

/// A server with this many nodes, and no audit log to slow it down.
pub async fn server(nodes: usize) -> ApiServer {
    server_with(nodes, &[]).await
}

pub async fn server_with(nodes: usize, flags: &[&str]) -> ApiServer {
    let server = ApiServer::with_flags(&[&["--audit-log-path="], flags].concat()).await;
    server
        .api()
        .post_all(fixtures::NODES, (0..nodes).map(fixtures::node))
        .await;
    server
}

/// A context for each URL.
pub fn kubeconfig(urls: impl IntoIterator<Item = String>) -> Kubeconfig {
    let user = certificate_user(&AUTHORITY.issue("bench"));
    let add = |config: Kubeconfig, (number, url): (usize, String)| {
        config.with(&name(number), &url, user.clone())
    };
    urls.into_iter()
        .enumerate()
        .fold(Kubeconfig::default(), add)
}

impl Fleet {
    pub fn new(server: &ApiServer, size: usize) -> Self {
        Self {
            links: (0..size).map(|_| Proxy::to(server.address)).collect(),
        }
    }

    pub fn kubeconfig(&self) -> Kubeconfig {
        kubeconfig(self.links.iter().map(Proxy::url))
    }

    /// Applies a fault to this share of the clusters, spread evenly. The first is spared unless it
    /// is all of them.
    pub fn afflict(&self, percent: usize, fault: Fault) {
        for (number, link) in self.links.iter().enumerate() {
            if is_afflicted(number, percent) {
                link.set(fault);
            }
        }
    }

    pub async fn hub(&self, binary: &Path, args: &[&str]) -> Hub {
        Hub::start(
            binary,
            &self.kubeconfig(),
            &[&["--standalone"], args].concat(),
            &[],
        )
        .await
    }
}

/// Waits until `count` reaches `wanted`. It gives up after five minutes without a new high.
pub async fn reach(wanted: usize, mut count: impl AsyncFnMut() -> usize) {
    let mut highest = 0;
    let mut grew = now();
    let mut shown = now();
    loop {
        let reached = count().await;
        if reached >= wanted {
            return;
        }
        if reached > highest {
            highest = reached;
            grew = now();
        }
        assert!(now() - grew < 300.0, "stuck at {reached} of {wanted}");
        if now() - shown > 10.0 {
            eprintln!("    {reached} of {wanted}");
            shown = now();
        }
        // Asking costs the contender time, so more often only near the end.
        pause(0.02 + (wanted - reached) as f64 / 2e3).await;
    }
}

/// How many of a hub's clusters are reachable with their nodes listed.
pub async fn synced(hub: &Hub) -> usize {
    let summary = hub.get("/api/v1/summary").await;
    (summary["total"].as_u64().unwrap() - summary["stale"].as_u64().unwrap()) as usize
}

/// How often a hub has logged this state.
pub fn alarms(hub: &Hub, state: &str) -> f64 {
    alarm_lines(hub, state).len() as f64
}

pub fn alarm_lines(hub: &Hub, state: &str) -> Vec<String> {
    let field = format!(r#""state":"{state}""#);
    let log = hub.process.log();
    let lines = log.lines().filter(|line| line.contains(&field));
    lines.map(String::from).collect()
}

/// A field of `/proc/PID/status`, in MiB.
pub fn mebibytes(process: &Process, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    status
        .split_once(field)
        .unwrap()
        .1
        .split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}

pub fn cpu_seconds(process: &Process) -> f64 {
    cpu_seconds_of(process.id())
}

/// Whether this program uses over half a core for five seconds in a row.
pub async fn is_this_program_busy() -> bool {
    for _ in 0..5 {
        let before = cpu_seconds_of(std::process::id());
        pause(1.0).await;
        if cpu_seconds_of(std::process::id()) - before <= 0.5 {
            return false;
        }
    }
    true
}

/// User and system time. Linux counts them in hundredths of a second.
fn cpu_seconds_of(process_id: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{process_id}/stat")).unwrap();
    stat.rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap() / 100.0)
        .sum()
}

/// Of an API server and its etcd.
pub fn cpu_of_server(server: &ApiServer) -> f64 {
    cpu_seconds(&server.process) + cpu_seconds(&server.etcd)
}

/// The share of a core that a process uses over the next seconds.
pub async fn idle_percent(process: &Process, seconds: f64) -> f64 {
    let before = cpu_seconds(process);
    pause(seconds).await;
    (cpu_seconds(process) - before) / seconds * 100.0
}

/// Gives each thread of a process the lowest priority.
pub fn give_way(process: &Process) {
    for thread in std::fs::read_dir(format!("/proc/{}/task", process.id()))
        .unwrap()
        .flatten()
    {
        let id = thread
            .file_name()
            .to_string_lossy()
            .parse()
            .ok()
            .and_then(rustix::process::Pid::from_raw);
        rustix::process::setpriority_process(Some(id.unwrap()), 19).unwrap();
    }
}
