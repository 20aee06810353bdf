//! The gateway beside `kubectl proxy`, and `clusterhub get` beside `xargs kubectl`.

use std::{path::Path, process::Stdio};

use futures::{StreamExt, stream};
use serde_json::json;
use testbed::{
    Api, ApiServer, Fault, Hub, Kubeconfig, Kubectl,
    fixtures::*,
    hub::gateway_flags,
    kubectl::use_proxy,
    ports::free_port,
    process::{Process, Scratch},
    tools, until_eq,
};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{
    baseline::{self, Noise},
    features::managing,
    fleet::{self, Fleet, cpu_seconds, name, reach},
    report::{Report, now, percentile},
};

const REQUESTS: usize = 10_000;
const AT_ONCE: usize = 16;
const CLUSTERS: usize = 1000;
const DARK_PERCENT: usize = 40;
const LIVE: usize = CLUSTERS * (100 - DARK_PERCENT) / 100;
const CONNECT_TIMEOUT: f64 = 5.0;

struct Gateway {
    hub: Hub,
    url: String,
    token: String,
    folder: Scratch,
}

/// Its caller may use every cluster, and administers the server.
async fn gateway(binary: &Path, server: &ApiServer) -> Gateway {
    let folder = Scratch::default();
    let flags = gateway_flags(&folder);
    let hub = managing(binary, server, &flags.each_ref().map(String::as_str)).await;
    let api = server.api();
    let token = api
        .account(
            "dana",
            json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]),
        )
        .await;
    let binding = json!({
        "metadata": {"name": "through-the-gateway"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "Group", "name": "clusterhub:system:authenticated"}],
    });
    api.post(
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
        &binding,
    )
    .await;
    Gateway {
        url: hub.gateway_url().await,
        hub,
        token,
        folder,
    }
}

/// A gateway whose cluster `a` is `workload`.
async fn gateway_to(binary: &Path, management: &ApiServer, workload: &ApiServer) -> Gateway {
    let gateway = gateway(binary, management).await;
    let kubeconfig = Kubeconfig::of(&workload.url(), "bench");
    register(&management.api(), "a", &kubeconfig, json!({})).await;
    gateway.hub.reaches("a", "Healthy").await;
    gateway
}

pub async fn latency(binary: &Path, report: &mut Report) {
    let (server, second_management) = tokio::join!(fleet::server(1), fleet::server(0));
    let ours = gateway_to(binary, &server, &server).await;
    let released = gateway_to(baseline::binary(), &second_management, &server).await;
    let port = free_port();
    let kubectl = Kubectl::direct(&Kubeconfig::of(&server.url(), "bench"));
    let proxy = kubectl.spawn(&["proxy", &format!("--port={port}")]);

    let object = "/api/v1/namespaces/default";
    let through = |gateway: &Gateway| {
        let api = Api::new(&gateway.url, None).with_token(&gateway.token);
        (api, format!("/clusters/default/a{object}"))
    };
    let ways = [
        (server.api(), object.to_owned()),
        through(&ours),
        (
            Api::new(&format!("http://127.0.0.1:{port}"), None),
            object.to_owned(),
        ),
        through(&released),
    ];
    for (api, path) in &ways {
        until_eq(async || api.code("GET", path).await, 200).await;
    }
    let processes = [&ours.hub.process, &proxy, &released.hub.process];
    let cpu_before = processes.map(cpu_seconds);
    let mut samples = [const { Vec::new() }; 4];
    for _ in 0..REQUESTS {
        // In a new order each time, so that no way always follows the same other.
        let mut order = [0, 1, 2, 3];
        fastrand::shuffle(&mut order);
        for way in order {
            let (api, path) = &ways[way];
            let started = now();
            assert_eq!(api.code("GET", path).await, 200);
            samples[way].push((now() - started) * 1e6);
        }
    }
    let [direct, ours, theirs, _] = samples.map(|samples| percentile(samples, 50));
    report.one("a direct GET, median", direct, "µs", None);
    report.compare(
        "latency added to it",
        &[
            ("gateway", ours - direct),
            ("kubectl proxy", theirs - direct),
        ],
        "µs",
        Some(("no more than kubectl proxy", ours <= theirs)),
    );
    report_cpu(report, "one at a time", processes, cpu_before);

    let cpu_before = processes.map(cpu_seconds);
    for (api, path) in &ways[1..] {
        let get = async |_| assert_eq!(api.code("GET", path).await, 200);
        stream::iter(0..REQUESTS)
            .for_each_concurrent(AT_ONCE, get)
            .await;
    }
    report_cpu(report, "16 at a time", processes, cpu_before);
}

/// `processes` are this hub, `kubectl proxy` and the release.
fn report_cpu(report: &mut Report, pace: &str, processes: [&Process; 3], before: [f64; 3]) {
    let [ours, theirs, released] = [0, 1, 2]
        .map(|which| (cpu_seconds(processes[which]) - before[which]) * 1e6 / REQUESTS as f64);
    report.compare(
        &format!("CPU for a GET, {pace}"),
        &[("hub", ours), ("kubectl proxy", theirs)],
        "µs",
        Some(("less than kubectl proxy", ours < theirs)),
    );
    report.guard("the same", [ours, released], "µs", Noise::OF_TIME);
}

/// Seconds from a command's start.
struct Timing {
    last_row: f64,
    end: f64,
    rows: usize,
}

/// Runs a command that prints a line with `node-0` for each cluster that answers.
async fn time(mut command: std::process::Command) -> Timing {
    use_proxy(&mut command, None);
    command.stdout(Stdio::piped()).stderr(Stdio::null());
    let started = now();
    let mut running = tokio::process::Command::from(command)
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(running.stdout.take().unwrap()).lines();
    let mut times = Vec::new();
    while let Some(line) = lines.next_line().await.unwrap() {
        if line.contains("node-0") {
            times.push(now() - started);
        }
    }
    running.wait().await.unwrap();

    Timing {
        last_row: *times.last().unwrap(),
        rows: times.len(),
        end: now() - started,
    }
}

fn get_nodes(binary: &Path, kubeconfig: &str) -> std::process::Command {
    let mut command = std::process::Command::new(binary);
    command.args(["get", "nodes", "--kubeconfig", kubeconfig]);
    command
}

pub async fn get_directly(binary: &Path, report: &mut Report) {
    let server = fleet::server(1).await;
    let fleet = Fleet::new(&server, CLUSTERS);
    let folder = Scratch::default();
    // kubectl at its best: a small kubeconfig for each cluster, a warm cache and the same timeout.
    let files =
        fleet.links.iter().enumerate().map(|(number, link)| {
            folder.write(&name(number), fleet::kubeconfig([link.url()]).text())
        });
    let list = folder.write("list", files.collect::<Vec<_>>().join("\n"));
    let xargs = || {
        let mut xargs = std::process::Command::new("xargs");
        xargs
            .args(["-a", &list, "-P32", "-n1"])
            .arg(tools::program("kubectl"));
        xargs
            .args(["get", "nodes", "--request-timeout=5s", "--kubeconfig"])
            .env("HOME", folder.path(""));
        xargs
    };
    time(xargs()).await;

    fleet.afflict(DARK_PERCENT, Fault::BlackHole);
    let theirs = time(xargs()).await;
    let everything = folder.write("all", fleet.kubeconfig().text());
    let ours = time(get_nodes(binary, &everything)).await;
    let rows = [
        ("clusterhub get", ours.rows as f64),
        ("xargs -P 32 kubectl", theirs.rows as f64),
    ];
    report.compare(
        "live clusters that gave their row",
        &rows,
        "",
        Some(("all 600", ours.rows == LIVE)),
    );
    report.compare(
        "the last live row of 1,000 contexts, 400 of them dark",
        &[
            ("clusterhub get", ours.last_row),
            ("xargs -P 32 kubectl", theirs.last_row),
        ],
        "s",
        Some(("10 × sooner", ours.last_row * 10.0 <= theirs.last_row)),
    );
    let after = ours.end - ours.last_row;
    report.one(
        "from there to its end",
        after,
        "s",
        Some(("one connect timeout, 5 s", after <= CONNECT_TIMEOUT)),
    );
}

pub async fn get_through_gateway(binary: &Path, report: &mut Report) {
    const RUNS: usize = 3;
    let server = fleet::server(1).await;
    let fleet = Fleet::new(&server, CLUSTERS);
    let gateway = gateway(binary, &server).await;
    let api = server.api();
    for (number, link) in fleet.links.iter().enumerate() {
        register(
            &api,
            &name(number),
            &Kubeconfig::of(&link.url(), "bench"),
            json!({}),
        )
        .await;
    }
    let count = async |state: &str| {
        gateway
            .hub
            .items(&format!("/api/v1/clusters?state={state}"))
            .await
            .len()
    };
    let written = async |state: &str| {
        let clusters = api.items(testbed::fixtures::CLUSTERS).await;
        clusters
            .iter()
            .filter(|cluster| cluster["status"]["state"] == state)
            .count()
    };
    let login = gateway.folder.write(
        "login",
        Kubeconfig::with_token(&server.url(), &gateway.token).text(),
    );
    let median = async |rows: usize| {
        let mut ends = Vec::new();
        for _ in 0..RUNS {
            let mut command = get_nodes(binary, &login);
            command.args([
                "--gateway",
                &gateway.url,
                "--certificate-authority",
                &gateway.folder.path("ca.crt"),
            ]);
            let timing = time(command).await;
            assert_eq!(timing.rows, rows);
            ends.push(timing.end);
        }
        percentile(ends, 50)
    };
    reach(CLUSTERS, async || written("Healthy").await).await;
    let calm = median(CLUSTERS).await;
    fleet.afflict(DARK_PERCENT, Fault::BlackHole);
    reach(CLUSTERS - LIVE, async || count("Unreachable").await).await;
    let stormy = median(LIVE).await;
    report.compare(
        "get over 1,000 clusters, to its end; median of 3",
        &[("400 dark", stormy), ("none dark", calm)],
        "s",
        Some(("no longer", stormy <= calm)),
    );
}
