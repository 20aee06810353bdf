//! `clusterhub run --standalone`.

use std::collections::BTreeSet;

use http_body_util::BodyExt;
use rustix::process::Signal;
use serde_json::{Value, json};
use testbed::{
    ApiServer, Fault, Kubeconfig, Proxy, fixtures,
    mock::{Mock, Reply, reply},
    pki::{AUTHORITY, Authority},
    server::certificate_user,
    until,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const CLUSTERS: &str = "/api/v1/clusters/default";

fn admin(name: &str) -> Value {
    certificate_user(&AUTHORITY.issue(name))
}

#[tokio::test]
async fn every_reason_shows_with_its_stage_and_no_credential_leaks() {
    let server = ApiServer::start().await;
    let api = server.api();
    let url = server.url();
    let [refused, dark, tunnel] = [(); 3].map(|()| Proxy::to(server.address));
    refused.set(Fault::Refuse);
    dark.set(Fault::BlackHole);
    let throttling = Mock::new(|_| Some(reply(429, ""))).await;
    let stalling = Mock::new(|_| {
        Some(Reply {
            stalls: true,
            ..reply(200, "o")
        })
    })
    .await;
    let expired = Mock::serving(&AUTHORITY.issue_until("server", 2001), |_| None).await;
    let stranger = Mock::serving(&Authority::new("stranger").issue("server"), |_| None).await;
    let hangs_up = Proxy::to(refused.address);
    let limited = api
        .account(
            "limited",
            json!([{"nonResourceURLs": ["/version"], "verbs": ["get"]}]),
        )
        .await;
    let nobody = api.account("nobody", json!([])).await;
    for binding in ["system:public-info-viewer", "system:discovery"] {
        api.delete(&format!(
            "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{binding}"
        ))
        .await;
    }
    let plugin =
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "false"}});
    // A label of more than 63 letters is refused by the resolver library, so no query leaves the machine.
    let unresolvable = format!("https://{}.invalid", "x".repeat(64));
    let cases = [
        ("Healthy", "Ready", "ready", url.clone(), admin("a")),
        ("Unreachable", "DnsFailed", "DNS:", unresolvable, admin("a")),
        (
            "Unreachable",
            "ConnectionRefused",
            "TCP:",
            refused.url(),
            admin("a"),
        ),
        // Linux refuses TCP to loopback's broadcast address without sending anything.
        #[cfg(target_os = "linux")]
        (
            "Unreachable",
            "ConnectFailed",
            "TCP:",
            "https://127.255.255.255:1".into(),
            admin("a"),
        ),
        (
            "Unreachable",
            "ConnectTimeout",
            "no answer from",
            dark.url(),
            admin("a"),
        ),
        (
            "Unreachable",
            "ProxyFailed",
            "proxy 127.0.0.1",
            url.clone(),
            admin("a"),
        ),
        (
            "Unreachable",
            "TlsFailed",
            "certificate-authority-data",
            stranger.url(),
            admin("a"),
        ),
        (
            "Unreachable",
            "CertificateExpired",
            "server's certificate",
            expired.url(),
            admin("a"),
        ),
        (
            "Unreachable",
            "CertificateExpired",
            "client certificate",
            url.clone(),
            certificate_user(&AUTHORITY.issue_until("a", 2001)),
        ),
        (
            "Unreachable",
            "Unauthorized",
            "auth:",
            url.clone(),
            json!({"token": "hunter2"}),
        ),
        (
            "Unreachable",
            "Forbidden",
            "/readyz",
            url.clone(),
            json!({"token": nobody}),
        ),
        (
            "Degraded",
            "CacheFailed",
            "nodes is forbidden",
            url.clone(),
            json!({"token": limited}),
        ),
        ("Degraded", "Throttled", "429", throttling.url(), admin("a")),
        (
            "Unreachable",
            "Timeout",
            "probe:",
            stalling.url(),
            admin("a"),
        ),
        (
            "Unreachable",
            "ConnectionLost",
            "hung up",
            hangs_up.url(),
            admin("a"),
        ),
        (
            "Invalid",
            "InvalidCredentials",
            "token:",
            url.clone(),
            json!({"token": "hunter2\nmore"}),
        ),
        (
            "Unreachable",
            "InvalidCredentials",
            "exec plugin",
            url.clone(),
            plugin,
        ),
    ];
    let mut kubeconfig = Kubeconfig::default();
    for (number, (_, reason, _, url, user)) in cases.iter().enumerate() {
        kubeconfig = kubeconfig
            .with(&number.to_string(), url, user.clone())
            .set("tls-server-name", "localhost");
        if *reason == "ProxyFailed" {
            kubeconfig = kubeconfig.set(
                "proxy-url",
                format!("http://user:hunter2@{}", tunnel.address),
            );
        }
    }
    let hub = start_hub(
        &kubeconfig,
        &["--standalone", "--log-level=trace", "--probe-timeout=6s"],
    )
    .await;
    hub.shows(
        "/api/v1/clusters",
        json!({"items": [{"state": "Connecting", "reason": "Pending"}]}),
    )
    .await;
    for (number, (state, reason, words, ..)) in cases.iter().enumerate() {
        let cluster = hub
            .shows(
                &format!("{CLUSTERS}/{number}"),
                json!({"state": state, "reason": reason}),
            )
            .await;
        assert!(
            cluster["message"].as_str().unwrap().contains(words),
            "{cluster}"
        );
    }
    assert_eq!(hub.get("/api/v1/summary").await["queue"]["ready"], 0);
    assert_eq!(hub.get("/readyz").await, "ok\n");

    server.etcd.signal(Signal::STOP);
    let frozen = hub
        .shows(&format!("{CLUSTERS}/0"), json!({"reason": "NotReady"}))
        .await;
    assert!(
        frozen["message"]
            .as_str()
            .unwrap()
            .contains("failed checks: etcd"),
        "{frozen}"
    );

    let log = hub.process.log();
    let output = format!(
        "{log}{}{}",
        hub.get("/api/v1/clusters").await,
        hub.get("/metrics").await
    );
    assert!(
        ["hunter2", &limited, &nobody]
            .iter()
            .all(|secret| !output.contains(secret))
    );
    assert_eq!(
        log.lines()
            .filter(|line| line.contains(r#""default/2""#))
            .filter(|line| !line.contains("time.busy"))
            .count(),
        1,
        "one line, not one an attempt"
    );
}

#[tokio::test]
async fn the_inventory_follows_nodes_and_is_served_through_an_outage() {
    let server = ApiServer::start().await;
    let api = server.api();
    let proxy = Proxy::to(server.address);
    api.post_all(fixtures::NODES, (0..3).map(fixtures::node))
        .await;
    let odd = "arn:aws:eks/\"<b>\\ü";
    let mut kubeconfig = Kubeconfig::default()
        .with("a", &proxy.url(), admin("hub"))
        .with(odd, &server.url(), admin("odd"));
    for number in 0..8 {
        kubeconfig = kubeconfig.with(&format!("z{number}"), &server.url(), admin("many"));
    }
    let mut hub = start_hub(&kubeconfig, &["--standalone"]).await;
    let a = format!("{CLUSTERS}/a");
    let capacity = json!({"cpuMillis": 12000, "memoryBytes": 48u64 << 30, "pods": 330});
    hub.shows(
        &a,
        json!({
            "nodes": {"total": 3, "ready": 3}, "capacity": capacity, "kubeletVersions": {"v1.34.3": 3}, "stale": false,
        }),
    )
    .await;
    hub.shows(
        &format!("{CLUSTERS}/arn%3Aaws%3Aeks%2F%22%3Cb%3E%5C%C3%BC"),
        json!({"name": odd, "state": "Healthy"}),
    )
    .await;
    hub.shows(
        "/api/v1/summary",
        json!({"states": {"Healthy": 10}, "nodes": {"total": 30}, "queue": {"ready": 0, "running": 0}}),
    )
    .await;

    let reconciles = hub
        .metric("controller_runtime_reconcile_total", "inventory")
        .await;
    for beat in 0..30 {
        fixtures::heartbeat(&api, beat % 3, true).await;
    }
    fixtures::heartbeat(&api, 1, false).await;
    hub.shows(
        "/api/v1/summary",
        json!({"nodes": {"ready": 20}, "queue": {"running": 0}}),
    )
    .await;
    assert_eq!(
        hub.metric("controller_runtime_reconcile_total", "inventory")
            .await,
        reconciles + 10.0,
        "heartbeats wake nobody"
    );

    let of_nodes = |user| {
        server
            .audit(user)
            .into_iter()
            .filter(|request| request.resource == "nodes")
            .collect::<Vec<_>>()
    };
    assert_eq!(
        of_nodes("hub")
            .iter()
            .map(|request| request.verb.as_str())
            .collect::<Vec<_>>(),
        ["list", "watch"]
    );
    assert!(of_nodes("hub")[0].agent.starts_with("clusterhub/"));
    let timeout = |uri: &str| uri.split_once("timeoutSeconds=")?.1.parse::<u32>().ok();
    let timeouts: BTreeSet<u32> = of_nodes("many")
        .iter()
        .filter_map(|request| timeout(&request.uri))
        .collect();
    assert!(
        timeouts.len() > 3 && timeouts.iter().all(|seconds| (300..600).contains(seconds)),
        "{timeouts:?}"
    );

    let mut events = hub
        .open("GET", "/api/v1/events", None)
        .await
        .unwrap()
        .into_body();
    proxy.set(Fault::BlackHole);
    let mut stream = String::new();
    while !stream.contains(r#""state":"Unreachable""#) {
        stream += std::str::from_utf8(events.frame().await.unwrap().unwrap().data_ref().unwrap())
            .unwrap();
    }
    assert!(stream.starts_with("event: resync\n"));
    hub.shows(
        &format!("{a}/nodes"),
        json!({"stale": true, "items": [{"name": "node-1", "ready": false}]}),
    )
    .await;
    hub.shows(
        &a,
        json!({
            "caches": [{"resource": "nodes", "state": "Stale", "objects": 3}], "transitions": [{"state": "Healthy"}],
        }),
    )
    .await;
    assert_eq!(
        hub.metric(
            "clusterhub_cluster_state",
            r#"cluster_name="a",state="Unreachable""#
        )
        .await,
        1.0
    );
    assert_eq!(
        hub.items("/api/v1/clusters?state=unreachable").await.len(),
        1
    );
    api.delete(&format!("{}/node-2", fixtures::NODES)).await;
    proxy.set(Fault::None);
    hub.shows(
        &a,
        json!({"state": "Healthy", "nodes": {"total": 2}, "stale": false}),
    )
    .await;
    hub.stop().await;
}

#[tokio::test]
async fn edits_to_the_kubeconfig_are_followed_and_a_broken_one_loses_nothing() {
    let url = ApiServer::shared().url();
    let with = |names: &[&str]| {
        names.iter().fold(Kubeconfig::default(), |config, name| {
            config.with(name, &url, admin("edits"))
        })
    };
    let hub = start_hub(
        &with(&["prod-a", "prod-b", "test"]),
        &["--standalone", "--context=prod-*"],
    )
    .await;
    let names = async || {
        hub.items("/api/v1/clusters")
            .await
            .iter()
            .map(|cluster| cluster["name"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(names().await, ["prod-a", "prod-b"]);
    assert_eq!(
        hub.post(&format!("{CLUSTERS}/prod-a/suspend"), &json!({}))
            .await["state"],
        "Suspended"
    );

    hub.folder.write("kubeconfig", "users: [{token: hunter2");
    until(
        async || hub.process.log(),
        |log| log.contains("cannot reload"),
    )
    .await;
    assert!(names().await.len() == 2 && !hub.process.log().contains("hunter2"));

    hub.folder
        .write("kubeconfig", with(&["prod-a", "prod-c"]).text());
    testbed::until_eq(names, ["prod-a", "prod-c"]).await;
    assert_eq!(hub.metric("clusterhub_cluster_state", "prod-b").await, 0.0);
    assert_eq!(
        hub.get(&format!("{CLUSTERS}/prod-a")).await["reason"],
        "Suspended"
    );
    hub.post(&format!("{CLUSTERS}/prod-a/resume"), &json!({}))
        .await;
    hub.reaches("prod-a", "Healthy").await;
    hub.post(&format!("{CLUSTERS}/prod-a/probe"), &json!({}))
        .await;

    let first = hub.get("/api/v1/clusters?limit=1").await;
    let second = hub
        .get(&format!(
            "/api/v1/clusters?limit=1&continue={}",
            first["continue"].as_str().unwrap()
        ))
        .await;
    assert_eq!(
        (&second["items"][0]["name"], &second["continue"]),
        (&json!("prod-c"), &Value::Null)
    );
}

#[tokio::test]
async fn bad_requests_get_problem_documents() {
    let hub = start_hub(
        &Kubeconfig::of(&ApiServer::shared().url(), "guards"),
        &["--standalone"],
    )
    .await;
    let suspend = "/api/v1/clusters/default/default/suspend";
    let large = json!("x".repeat(5000));
    for (api, method, path, body, status) in [
        (
            hub.with_header("host", "rebound.example"),
            "GET",
            "/api/v1/summary",
            None,
            403,
        ),
        (
            hub.with_header("origin", "http://other.example"),
            "POST",
            suspend,
            None,
            403,
        ),
        (
            hub.with_header("content-type", "text/plain"),
            "POST",
            suspend,
            None,
            415,
        ),
        (hub.clone(), "POST", suspend, Some(&large), 413),
        (hub.clone(), "GET", suspend, None, 405),
        (
            hub.clone(),
            "GET",
            "/api/v1/clusters/default/none",
            None,
            404,
        ),
        (
            hub.clone(),
            "GET",
            "/api/v1/clusters/default/%FF",
            None,
            400,
        ),
        (hub.clone(), "GET", "/api/v1/clusters?limit=-1", None, 400),
        (hub.clone(), "GET", "/api/v1/clusters?state=Fine", None, 400),
        (
            hub.clone(),
            "GET",
            "/api/v1/clusters?labelSelector=a%20b",
            None,
            400,
        ),
        (hub.clone(), "GET", "/api/v1/clusters?continue=x", None, 400),
        (hub.clone(), "GET", "/nowhere", None, 404),
    ] {
        let (code, problem) = api.request(method, path, body).await;
        assert!(
            code == status && problem["status"] == status && problem["detail"].is_string(),
            "{path}: {code} {problem}"
        );
    }
    hub.reaches("default", "Healthy").await;
    assert_eq!(
        hub.with_header("x-large", &"x".repeat(40_000))
            .request("GET", "/healthz", None)
            .await
            .0,
        431
    );
    for (path, methods) in hub.get("/openapi.json").await["paths"].as_object().unwrap() {
        let method = methods
            .as_object()
            .unwrap()
            .keys()
            .next()
            .unwrap()
            .to_uppercase();
        let path = path
            .replace("{namespace}", "default")
            .replace("{name}", "default");
        let response = hub.open(&method, &path, None).await.unwrap();
        assert!(
            response.status().is_success() || path.contains("manifestsets/"),
            "{method} {path}: {}",
            response.status()
        );
    }

    let mut slow = tokio::net::TcpStream::connect(hub.url.trim_start_matches("http://"))
        .await
        .unwrap();
    slow.write_all(b"GET / HTTP/1.1\r\n").await.unwrap();
    assert!(
        tokio::time::timeout(ms(60_000), slow.read_to_end(&mut Vec::new()))
            .await
            .is_ok(),
        "unfinished headers are cut off"
    );
}

#[tokio::test]
async fn mistakes_on_the_command_line_are_named() {
    for (args, words) in [
        (
            &["run", "--standalone", "--listen=0.0.0.0:0"][..],
            "add --auth",
        ),
        (
            &[
                "run",
                "--standalone",
                "--listen=127.0.0.1:0",
                "--kubeconfig=/no/such/file",
            ],
            "/no/such/file",
        ),
        (&["run", "--probe-interval=10"], "such as 500ms"),
        (&["run", "--cluster-qps=0"], "must be a number"),
        (
            &["run", "--standalone", "--auth=kubernetes"],
            "needs a management cluster",
        ),
    ] {
        let (code, output) = command(args).await;
        assert!(code != 0 && output.contains(words), "{args:?}: {output}");
    }
}
