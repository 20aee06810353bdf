//! What agents and their tunnels cost: memory, a restart of the hub, speed and idle traffic.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use futures::{StreamExt, stream};
use serde_json::json;
use testbed::{
    ApiServer, Hub, Kubeconfig, Kubectl, Proxy, agent::Agent, fixtures::*, ports::free_port,
};

use crate::{
    features::managing,
    fleet::{self, alarms, cpu_seconds, mebibytes, name, reach, synced},
    report::{Report, now, pause, percentile},
};

const AGENTS: usize = 1000;
const JOINS_AT_ONCE: usize = 8;
const NODES_IN_A_LARGE_LIST: usize = 5000;
const LIST_RUNS: usize = 15;
const CLUSTERS_ON_A_LINK: usize = 20;
const TRAFFIC_SECONDS: f64 = 300.0;
/// IPv4, and TCP with timestamps.
const HEADER_BYTES: usize = 20 + 32;

pub async fn agents(binary: &Path, report: &mut Report) {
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
    pause(30.0).await;
    let mut most = mebibytes(&hub.process, "VmRSS");

    let kubeconfig = Kubeconfig::of(&management.url(), "hub");
    // After a minute, every agent waits as long between its dials as it ever will.
    for seconds_away in [0.0, 60.0] {
        hub.stop().await;
        pause(seconds_away).await;
        let servers = [&management, &workload];
        let cpu_before = [cpu_of_agents(&agents), cpu_of_servers(servers)];
        let started = now();
        hub = Hub::start(binary, &kubeconfig, &listen, &[]).await;
        reach(AGENTS, async || synced(&hub).await).await;
        let took = now() - started;
        let cpu = [
            ("hub", cpu_seconds(&hub.process)),
            ("agents", cpu_of_agents(&agents) - cpu_before[0]),
            (
                "API servers and etcd",
                cpu_of_servers(servers) - cpu_before[1],
            ),
        ];
        let connected = agents.iter().map(last_connected).fold(0.0, f64::max) - started;
        report.compare(
            &format!("1,000 agents are back, after {seconds_away} s without a hub"),
            &[
                ("all tunnels open", connected),
                ("all clusters synced", took),
            ],
            "s",
            Some(("synced within 15 s", took <= 15.0)),
        );
        report.compare("CPU until then", &cpu, "s", None);
        pause(30.0).await;
        let raised = alarms(&hub, "Degraded") + alarms(&hub, "Unreachable");
        report.one(
            "clusters that were Degraded or Unreachable meanwhile",
            raised,
            "",
            Some(("none", raised == 0.0)),
        );
        most = most.max(mebibytes(&hub.process, "VmRSS"));
    }

    let each = (most - empty) * 1024.0 / AGENTS as f64;
    report.one(
        "the hub's memory for an idle tunnel and its cluster",
        each,
        "KiB",
        Some(("under 256 KiB", each < 256.0)),
    );
    let private = agents
        .iter()
        .map(|agent| mebibytes(&agent.process, "RssAnon"));
    report.one(
        "an agent's memory without the mapped pages of its program, at most",
        private.fold(0.0, f64::max),
        "MiB",
        None,
    );
    let peaks = agents
        .iter()
        .map(|agent| mebibytes(&agent.process, "VmHWM"));
    report_agent_memory(
        report,
        "the largest of 1,000 agents",
        peaks.fold(0.0, f64::max),
    );
}

fn cpu_of_agents(agents: &[Agent]) -> f64 {
    agents.iter().map(|agent| cpu_seconds(&agent.process)).sum()
}

fn cpu_of_servers(servers: [&ApiServer; 2]) -> f64 {
    let cpu = |server: &ApiServer| cpu_seconds(&server.process) + cpu_seconds(&server.etcd);
    servers.into_iter().map(cpu).sum()
}

/// When its newest tunnel opened, on the clock of [`now`].
fn last_connected(agent: &Agent) -> f64 {
    let log = agent.process.log();
    let line = log.lines().rfind(|line| line.contains("tunnel open"));
    let (time, _) = line.unwrap().split_once(' ').unwrap();
    let time: jiff::Timestamp = time.parse().unwrap();
    time.as_duration().as_secs_f64()
}

fn report_agent_memory(report: &mut Report, which: &str, peak: f64) {
    report.one(
        &format!("peak memory of {which}"),
        peak,
        "MiB",
        Some(("under 20 MiB", peak < 20.0)),
    );
}

pub async fn large_list(binary: &Path, report: &mut Report) {
    let (management, workload) =
        tokio::join!(fleet::server(0), fleet::server(NODES_IN_A_LARGE_LIST));
    let listen = ["--tunnel-listen=127.0.0.1:0", "--proxy-listen=127.0.0.1:0"];
    let hub = managing(binary, &management, &listen).await;
    let args = [
        &format!("--hub-url=wss://{}", hub.tunnel_address().await),
        "--publish=kubeconfig",
        "--controllers-role=cluster-admin",
    ];
    let agent = Agent::join(binary, &management, &workload, "a", &args).await;
    reach(1, async || synced(&hub).await).await;
    let secret = format!("{SECRETS}/a-kubeconfig");
    let published = secret_text(&management.api(), &secret, "value").await;
    let ways = [
        Kubectl::with_text(&published).through(&hub.caller().await),
        Kubectl::direct(&Kubeconfig::of(&workload.url(), "bench")),
    ];

    for (form, flag) in [
        ("compressed", "--disable-compression=false"),
        ("uncompressed", "--disable-compression=true"),
    ] {
        let processes = [&hub.process, &agent.process];
        let cpu_before = processes.map(cpu_seconds);
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..LIST_RUNS {
            for (kubectl, samples) in ways.iter().zip(&mut samples) {
                samples.push(time_a_list(kubectl, flag).await);
            }
        }
        let [tunnelled, direct] = samples.map(|samples| percentile(samples, 50));
        report.compare(
            &format!("kubectl lists 5,000 nodes, {form}; median of {LIST_RUNS}"),
            &[("through the tunnel", tunnelled), ("direct", direct)],
            "ms",
            Some(("80% of the direct speed", direct / tunnelled >= 0.8)),
        );
        let [in_hub, in_agent] = [0, 1].map(|which| {
            (cpu_seconds(processes[which]) - cpu_before[which]) * 1e3 / LIST_RUNS as f64
        });
        let cpu = [("hub", in_hub), ("agent", in_agent)];
        report.compare("CPU for one such list", &cpu, "ms", None);
    }
    report_agent_memory(report, "their agent", mebibytes(&agent.process, "VmHWM"));
}

/// In milliseconds. kubectl does not parse the list, so little else hides the cost of the way.
async fn time_a_list(kubectl: &Kubectl, flag: &str) -> f64 {
    let list = kubectl.command(&["get", "--raw=/api/v1/nodes?resourceVersion=0", flag]);
    let mut list = tokio::process::Command::from(list);
    let started = now();
    let status = list.stdout(Stdio::null()).status().await.unwrap();
    assert!(status.success());
    (now() - started) * 1e3
}

pub async fn idle_traffic(binary: &Path, report: &mut Report) {
    let (management, workload) = tokio::join!(fleet::server(0), fleet::server(3));
    let hub = managing(binary, &management, &["--tunnel-listen=127.0.0.1:0"]).await;
    let mut links = vec![("direct", link_directly(&management, &workload).await)];
    let mut agents = Vec::new();
    for scheme in ["ws", "wss"] {
        let link = Proxy::to(hub.tunnel_address().await);
        let url = format!("--hub-url={scheme}://{}", link.address);
        for number in 0..CLUSTERS_ON_A_LINK {
            let name = format!("{scheme}-{number}");
            agents.push(Agent::join(binary, &management, &workload, &name, &[&url]).await);
        }
        links.push((scheme, link));
    }
    reach(links.len() * CLUSTERS_ON_A_LINK, async || {
        synced(&hub).await
    })
    .await;
    pause(10.0).await;

    let before = Vec::from_iter(links.iter().map(|(_, link)| Traffic::of(link)));
    pause(TRAFFIC_SECONDS).await;
    let mut with_headers = Vec::new();
    let mut without_headers = Vec::new();
    for ((way, link), before) in links.iter().zip(before) {
        let after = Traffic::of(link);
        assert_eq!(after.dials, before.dials, "a connection was replaced");
        let payload = after.bytes - before.bytes;
        let headers = (after.segments - before.segments) * HEADER_BYTES;
        with_headers.push((*way, megabytes_a_day(payload + headers)));
        without_headers.push((*way, megabytes_a_day(payload)));
    }
    let (_, direct) = with_headers[0];
    let is_met = with_headers.iter().all(|(_, way)| *way <= direct * 1.5);
    report.compare(
        "traffic of an idle cluster on its link",
        &with_headers,
        "MB a day",
        Some(("1.5 × direct", is_met)),
    );
    report.compare(
        "the same without TCP and IP headers",
        &without_headers,
        "MB a day",
        None,
    );
}

/// The clusters have a service account's token, as joined ones do.
async fn link_directly(management: &ApiServer, workload: &ApiServer) -> Proxy {
    let link = Proxy::to(workload.address);
    let reader =
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    let token = workload.api().account("hub", reader).await;
    let kubeconfig = Kubeconfig::with_token(&link.url(), &token);
    for number in 0..CLUSTERS_ON_A_LINK {
        register(&management.api(), &name(number), &kubeconfig, json!({})).await;
    }
    link
}

fn megabytes_a_day(bytes: usize) -> f64 {
    bytes as f64 / CLUSTERS_ON_A_LINK as f64 / TRAFFIC_SECONDS * 86_400.0 / 1e6
}

/// What has passed a link, in both directions.
struct Traffic {
    dials: usize,
    bytes: usize,
    /// Of the open connections, as the kernel counts them: bare acknowledgements too.
    segments: usize,
}

impl Traffic {
    fn of(link: &Proxy) -> Self {
        let filter = format!("sport = :{}", link.address.port());
        let sockets = Command::new("ss")
            .args(["--tcp", "--info", &filter])
            .output();
        let sockets =
            String::from_utf8(sockets.expect("ss, of iproute2, is needed").stdout).unwrap();
        let fields = sockets
            .split_whitespace()
            .filter_map(|field| field.split_once(':'));
        let counts = fields.filter(|(name, _)| ["segs_in", "segs_out"].contains(name));
        Self {
            dials: link.dials().len(),
            bytes: link.bytes(),
            segments: counts
                .map(|(_, count)| count.parse::<usize>().unwrap())
                .sum(),
        }
    }
}
