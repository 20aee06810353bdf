//! The command line and the monitoring files.

use std::process::Stdio;

use serde_json::{Value, json};
use testbed::{
    ApiServer, Fault, Kubeconfig, Proxy, fixtures,
    mock::{Mock, reply},
    pki::{AUTHORITY, Authority},
    process::Scratch,
    server::certificate_user,
    until,
};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{bed::*, support::*};

#[tokio::test]
async fn status_describe_and_the_actions_talk_to_a_hub() {
    let server = ApiServer::shared();
    let proxy = Proxy::to(server.address);
    let user = certificate_user(&AUTHORITY.issue("cli"));
    let hostile = "x/\u{1b}[2J\u{9b}31m";
    let hub = start_hub(
        &Kubeconfig::default()
            .with("a", &proxy.url(), user.clone())
            .with(hostile, &server.url(), user),
        &["--standalone"],
    )
    .await;
    hub.shows(
        "/api/v1/summary",
        json!({"states": {"Healthy": 2}, "stale": 0}),
    )
    .await;
    let run = async |args: &[&str]| command(&[args, &["--server", &hub.url]].concat()).await;
    for args in [
        &["status"][..],
        &["status", "-o", "wide"],
        &["status", "-o", "json"],
        &["status", "-o", "yaml"],
        &["describe", hostile],
    ] {
        let (code, output) = run(args).await;
        assert!(
            code == 0 && output.contains("Healthy") && !output.contains(['\u{1b}', '\u{9b}']),
            "{args:?}: {output}"
        );
    }
    let table = run(&["status"]).await.1;
    assert!(
        table
            .lines()
            .skip(1)
            .all(|line| line.find("Healthy") == table.find("STATE")),
        "{table}"
    );
    assert_eq!(
        serde_json::from_str::<Value>(&run(&["status", "-o", "json"]).await.1).unwrap()["items"][1]
            ["name"],
        hostile
    );
    assert_eq!(
        serde_saphyr::from_str::<Value>(&run(&["status", "-o", "yaml"]).await.1).unwrap()["items"]
            [1]["name"],
        hostile
    );
    for filter in [["-l", "a=b"], ["-n", "other"], ["--state", "invalid"]] {
        assert_eq!(
            run(&[&["status"], &filter[..]].concat()).await,
            (0, "No clusters found.\n".into())
        );
    }

    let mut watch = tokio::process::Command::new(BINARY);
    let mut watch = watch
        .args(["status", "--watch", "-s", &hub.url])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    lines.next_line().await.unwrap();
    assert_eq!(
        run(&["suspend", "default/a"]).await,
        (0, "default/a suspended\n".into())
    );
    while !lines
        .next_line()
        .await
        .unwrap()
        .unwrap()
        .contains("Suspended")
    {}
    drop(lines);
    assert_eq!(run(&["resume", "a", "-n", "default"]).await.0, 0);
    let closed = watch.wait_with_output().await.unwrap();
    assert!(
        closed.status.success() && closed.stderr.is_empty(),
        "a closed pipe ends it quietly"
    );

    assert_eq!(run(&["probe", "a"]).await.0, 0);
    proxy.set(Fault::Refuse);
    hub.reaches("a", "Unreachable").await;
    let (code, output) = run(&["probe", "a"]).await;
    assert!(
        code == 1 && output.contains("ConnectionRefused"),
        "{output}"
    );
    assert!(
        run(&["describe", "b"])
            .await
            .1
            .contains("there is no cluster b")
    );
    assert!(
        command(&["status", "-s", &format!("http://{}", proxy.address)])
            .await
            .1
            .contains("cannot reach the hub")
    );
    assert!(
        command(&["completions", "bash"])
            .await
            .1
            .contains("--standalone")
    );
}

#[tokio::test]
async fn a_probe_that_has_not_run_does_not_count_as_passed() {
    let spaced = [
        "--standalone",
        "--probe-interval=2h",
        "--backoff-initial=1h",
        "--backoff-max=1h",
    ];
    let hub = start_hub(
        &Kubeconfig::of(&ApiServer::shared().url(), "spaced"),
        &spaced,
    )
    .await;
    hub.reaches("default", "Healthy").await;
    let probe = async || command(&["probe", "default", "-s", &hub.url]).await;
    assert_eq!(probe().await.0, 0);
    let (code, output) = probe().await;
    assert!(code == 1 && output.contains("has no result"), "{output}");
}

#[tokio::test]
async fn check_names_the_stage_at_which_each_context_fails() {
    let server = ApiServer::shared();
    let folder = Scratch::default();
    let refused = Proxy::to(server.address);
    let admin = certificate_user(&AUTHORITY.issue("check"));
    refused.set(Fault::Refuse);
    let stranger = Mock::serving(&Authority::new("x").issue("x"), |_| None).await;
    let unready = Mock::new(|_| Some(reply(500, "[-]etcd failed"))).await;
    let stages = [
        ("ftp://127.0.0.1".into(), admin.clone()),
        (format!("https://{}.invalid", "x".repeat(64)), admin.clone()),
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
    let hub = bed.hub(&[]).await;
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
            .split(|c: char| !c.is_alphanumeric() && c != '_')
    });
    // Metrics and our labels have an underscore; of PromQL's own words here, only this one does.
    let names: Vec<&str> = words
        .filter(|word| word.contains('_') && *word != "histogram_quantile")
        .collect();
    assert!(names.len() > 20);
    let missing = async || {
        let text = hub.get("/metrics").await.as_str().unwrap().to_owned();
        names
            .iter()
            .filter(|name| {
                !text.contains(&format!("\n{name}{{")) && !text.contains(&format!("{name}=\""))
            })
            .collect::<Vec<_>>()
    };
    until(missing, Vec::is_empty).await;
    for rule in rules {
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
