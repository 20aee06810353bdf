//! The command line and the monitoring files.

use std::process::Stdio;

use serde_json::{Value, json};
use testbed::{
    ApiServer, Fault, Hub, Kubeconfig, Proxy, fixtures,
    mock::{Mock, reply},
    pki::Authority,
    process::Scratch,
    until,
};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{bed::*, support::*};

/// A context's name that would clear a terminal and change its colour.
const HOSTILE: &str = "x/\u{1b}[2J\u{9b}31m";

/// A hub with two healthy clusters: `a`, behind the proxy, and one with a hostile name.
async fn two_clusters() -> (Hub, Proxy) {
    let server = ApiServer::shared();
    let proxy = Proxy::to(server.address);
    let kubeconfig = Kubeconfig::default()
        .with("a", &proxy.url(), admin("cli"))
        .with(HOSTILE, &server.url(), admin("cli"));
    let hub = start_hub(&kubeconfig, &["--standalone"]).await;
    let ready = json!({"states": {"Healthy": 2}, "stale": 0});
    hub.summary_shows(ready).await;
    (hub, proxy)
}

/// Runs a command against a hub. Its words are separated by spaces.
async fn ask(hub: &Hub, words: &str) -> (i32, String) {
    let args: Vec<&str> = words.split(' ').chain(["--server", &hub.url]).collect();
    command(&args).await
}

#[tokio::test]
async fn no_output_passes_control_characters_to_the_terminal() {
    let (hub, _proxy) = two_clusters().await;
    let describe = format!("describe {HOSTILE}");
    for words in [
        "status",
        "status -o wide",
        "status -o json",
        "status -o yaml",
        &describe,
    ] {
        let (code, output) = ask(&hub, words).await;
        assert!(code == 0 && output.contains("Healthy"), "{words}: {output}");
        assert!(!output.contains(['\u{1b}', '\u{9b}']), "{words}");
    }
}

#[tokio::test]
async fn the_table_lines_up_and_json_and_yaml_keep_a_name_whole() {
    let (hub, _proxy) = two_clusters().await;
    let (_, table) = ask(&hub, "status").await;
    let columns = Vec::from_iter(table.lines().skip(1).map(|row| row.find("Healthy")));
    assert_eq!(columns, [table.find("STATE"); 2], "{table}");

    let (_, json) = ask(&hub, "status -o json").await;
    let (_, yaml) = ask(&hub, "status -o yaml").await;
    let json: Value = serde_json::from_str(&json).unwrap();
    let yaml: Value = serde_saphyr::from_str(&yaml).unwrap();
    assert_eq!(json["items"][1]["name"], HOSTILE);
    assert_eq!(yaml["items"][1]["name"], HOSTILE);
}

#[tokio::test]
async fn status_filters_by_label_namespace_and_state() {
    let (hub, _proxy) = two_clusters().await;
    for words in ["status -l a=b", "status -n other", "status --state invalid"] {
        assert_eq!(ask(&hub, words).await, (0, "No clusters found.\n".into()));
    }
}

#[tokio::test]
async fn status_watch_prints_changes_and_ends_quietly_when_its_pipe_closes() {
    let (hub, _proxy) = two_clusters().await;
    let mut watch = tokio::process::Command::new(BINARY)
        .args(["status", "--watch", "-s", &hub.url])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut line = lines.next_line().await.unwrap().unwrap();
    let suspended = ask(&hub, "suspend default/a").await;
    assert_eq!(suspended, (0, "default/a suspended\n".into()));
    while !line.contains("Suspended") {
        line = lines.next_line().await.unwrap().unwrap();
    }

    drop(lines);
    assert_eq!(ask(&hub, "resume a -n default").await.0, 0);
    let ended = watch.wait_with_output().await.unwrap();
    assert!(ended.status.success() && ended.stderr.is_empty());
}

#[tokio::test]
async fn probe_exits_with_its_verdict() {
    let (hub, proxy) = two_clusters().await;
    assert_eq!(ask(&hub, "probe a").await.0, 0);
    proxy.set(Fault::Refuse);
    hub.reaches("a", "Unreachable").await;
    let (code, output) = ask(&hub, "probe a").await;
    assert!(
        code == 1 && output.contains("ConnectionRefused"),
        "{output}"
    );
}

#[tokio::test]
async fn a_missing_cluster_or_hub_is_named() {
    let (mut hub, _proxy) = two_clusters().await;
    let (_, output) = ask(&hub, "describe b").await;
    assert!(output.contains("there is no cluster b"), "{output}");
    hub.stop().await;
    let (_, output) = ask(&hub, "status").await;
    assert!(output.contains("cannot reach the hub"), "{output}");
}

#[tokio::test]
async fn completions_know_the_flags() {
    let (_, script) = command(&["completions", "bash"]).await;
    assert!(script.contains("--standalone"));
}

#[tokio::test]
async fn a_probe_that_has_not_ended_does_not_count_as_passed() {
    let patient = [
        "--standalone",
        "--probe-interval=2h",
        "--probe-timeout=1h",
        "--keepalive-interval=1h",
    ];
    let link = Proxy::to(ApiServer::shared().address);
    let hub = start_hub(&Kubeconfig::of(&link.url(), "unanswered"), &patient).await;
    hub.reaches("default", "Healthy").await;
    let probe = ["probe", "default", "-s", &hub.url];
    assert_eq!(command(&probe).await.0, 0);
    link.set(Fault::BlackHole);
    let (code, output) = impatient_command(&probe).await;
    assert!(code == 1 && output.contains("has no result"), "{output}");
}

#[tokio::test]
async fn check_names_the_stage_at_which_each_context_fails() {
    let server = ApiServer::shared();
    let folder = Scratch::default();
    let refused = Proxy::to(server.address);
    let admin = admin("check");
    refused.set(Fault::Refuse);
    let stranger = Mock::serving(&Authority::new("x").issue("x"), |_| None).await;
    let unready = Mock::new(|_| Some(reply(500, "[-]etcd failed"))).await;
    let stages = [
        ("ftp://127.0.0.1".into(), admin.clone()),
        (unresolvable_url(), admin.clone()),
        (refused.url(), admin.clone()),
        (stranger.url(), admin.clone()),
        (server.url(), json!({"token": "wrong"})),
        (unready.url(), admin.clone()),
        (
            server.url(),
            json!({"token": server.api().account("unchecked", json!([])).await}),
        ),
    ];
    let mut kubeconfig = Kubeconfig::default().with("good", &server.url(), admin);
    for (stage, (url, user)) in stages.into_iter().enumerate() {
        kubeconfig = kubeconfig
            .with(&format!("stage-{stage}"), &url, user)
            .set("tls-server-name", "localhost");
    }
    let file = folder.write("config", kubeconfig.text());
    let (code, output) = command(&["check", "--kubeconfig", &file]).await;
    for stage in 0..7 {
        let row = output
            .lines()
            .find(|line| line.starts_with(&format!("stage-{stage}")))
            .unwrap();
        assert_eq!(
            row.split_whitespace().position(|cell| cell == "FAIL"),
            Some(stage + 1),
            "{output}"
        );
    }
    assert!(code == 1 && output.ends_with("1 of 8 contexts work\n"));
    assert_eq!(
        command(&["check", "--kubeconfig", &file, "--context", "good"])
            .await
            .0,
        0
    );
}

#[tokio::test]
async fn every_metric_and_link_of_the_alerts_and_the_grafana_dashboard_exists() {
    let bed = Bed::new(&["sriovnetworknodestates.sriovnetwork.openshift.io"]).await;
    let _a = bed.register("a", &bed.server).await;
    fixtures::put_set(&bed, "base", "", json!({})).await;
    let hub = bed.hub(&["--proxy-listen=127.0.0.1:0"]).await;
    let alerts =
        fixtures::documents(include_bytes!("../../deploy/chart/files/alerts.yaml")).remove(0);
    let grafana: Value =
        serde_json::from_str(include_str!("../../deploy/chart/files/grafana.json")).unwrap();
    let rules = alerts["groups"][0]["rules"].as_array().unwrap();
    let targets = grafana["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let words = rules.iter().chain(targets).flat_map(|query| {
        query["expr"]
            .as_str()
            .unwrap()
            .split(|c: char| !c.is_alphanumeric() && !['_', ':'].contains(&c))
    });
    // Metrics and our labels have an underscore, and so do a few of PromQL's own words.
    let is_promql = |word: &str| word == "histogram_quantile" || word.ends_with("_over_time");
    let is_recorded = |word: &str| rules.iter().any(|rule| rule["record"] == word);
    let names: Vec<&str> = words
        .filter(|word| word.contains('_') && !is_promql(word) && !is_recorded(word))
        .collect();
    assert!(names.len() > 20);
    let missing = async || {
        let text = hub.get("/metrics").await.as_str().unwrap().to_owned();
        names
            .iter()
            .filter(|name| {
                let as_a_metric = [format!("\n{name}{{"), format!("\n{name} ")];
                let in_a_label = [format!("{name}=\""), format!("=\"{name}\"")];
                let mut forms = as_a_metric.iter().chain(&in_a_label);
                !forms.any(|form| text.contains(form))
            })
            .collect::<Vec<_>>()
    };
    until(missing, Vec::is_empty).await;
    for rule in rules.iter().filter(|rule| rule["record"].is_null()) {
        let name = rule["alert"].as_str().unwrap();
        assert_eq!(
            rule["annotations"]["runbook_url"],
            format!("docs/troubleshooting.md#{}", name.to_lowercase())
        );
        assert!(
            include_str!("../../docs/troubleshooting.md").contains(&format!("### {name}\n")),
            "{name}"
        );
    }
}
