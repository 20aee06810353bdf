//! What a tunnel costs in speed and in idle traffic.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use serde_json::json;
use testbed::{ApiServer, Kubeconfig, Kubectl, Proxy, agent::Agent, fixtures::*};

use crate::{
    features::managing,
    fleet::{self, cpu_seconds, mebibytes, name, reach, synced},
    report::{Report, now, pause, percentile},
};

const NODES_IN_A_LARGE_LIST: usize = 5000;
const LIST_RUNS: usize = 15;
const CLUSTERS_ON_A_LINK: usize = 20;
const TRAFFIC_SECONDS: f64 = 300.0;
/// IPv4, and TCP with timestamps.
const HEADER_BYTES: usize = 20 + 32;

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
    let peak = mebibytes(&agent.process, "VmHWM");
    report.one("peak memory of their agent", peak, "MiB", None);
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
