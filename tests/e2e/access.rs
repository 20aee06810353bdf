//! Kubeconfigs that must connect to a real server.

use std::os::unix::fs::PermissionsExt;

use cluster_tracker::{Reason, State, Tracker};
use serde_json::{Value, json};
use testbed::{
    ApiServer, Kubeconfig, Proxy,
    mock::Mock,
    pki::{AUTHORITY, Authority, Pair},
    process::Scratch,
    server::certificate_user,
    until,
};

use crate::support::*;

async fn whoami(cluster: &cluster_tracker::Cluster) -> Value {
    let request = http::Request::post("/apis/authentication.k8s.io/v1/selfsubjectreviews")
        .header("content-type", "application/json");
    cluster
        .call::<Value>(request.body(b"{}".to_vec()).unwrap())
        .await
        .unwrap()["status"]["userInfo"]["username"]
        .take()
}

#[tokio::test]
async fn server_shapes_proxies_and_impersonation_work() {
    let server = ApiServer::shared();
    let port = server.address.port();
    let proxy = Proxy::to(server.address);
    let through = |scheme: &str| {
        Kubeconfig::of("https://localhost:1", "me").set(
            "proxy-url",
            format!("{scheme}://user:p%40ss@{}", proxy.address),
        )
    };
    let mut impersonator = certificate_user(&AUTHORITY.issue("someone"));
    impersonator["as"] = json!("me");
    for kubeconfig in [
        Kubeconfig::of(&format!("127.0.0.1:{port}"), "me"),
        Kubeconfig::of(&format!("HTTPS://localhost:{port}/"), "me"),
        Kubeconfig::of(&server.url(), "me").set("tls-server-name", "localhost"),
        Kubeconfig::of(&server.url(), "me")
            .set("certificate-authority-data", "")
            .set("insecure-skip-tls-verify", true),
        Kubeconfig::default().with("a", &server.url(), impersonator),
        through("http"),
        through("socks5"),
    ] {
        let (_tracker, cluster) = track(&kubeconfig, |_| {}).await;
        assert_eq!(whoami(&cluster).await, "me");
    }
}

#[tokio::test]
async fn a_path_prefix_is_kept_and_a_pinned_server_certificate_is_accepted() {
    let pair: Pair = Authority::new("unknown").issue("server");
    let mock = Mock::serving(&pair, |_| None).await;
    let pinned = base64::Engine::encode(
        &base64::engine::general_purpose::STANDARD,
        &pair.certificate,
    );
    let kubeconfig = Kubeconfig::of(&format!("{}/k8s/clusters/c-1/", mock.url()), "me")
        .set("certificate-authority-data", pinned);
    let _tracked = track(&kubeconfig, |_| {}).await;
    assert!(mock.count("GET /k8s/clusters/c-1/readyz") > 0);
}

#[tokio::test]
async fn plugins_and_token_files_are_asked_again_when_their_token_runs_out() {
    let server = ApiServer::shared();
    let folder = Scratch::default();
    let first = server.api().account("first", json!([])).await;
    let second = server.api().account("second", json!([])).await;
    let plugin = folder.write(
        "plugin",
        format!(
            "#!/bin/sh\necho \"$KUBERNETES_EXEC_INFO\" >> {}\ncat \"$ANSWER\"\n",
            folder.path("calls")
        ),
    );
    std::fs::set_permissions(&plugin, std::fs::Permissions::from_mode(0o755)).unwrap();
    let issue = |token: &str, seconds: i64| {
        let expires = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds);
        folder.write(
            "answer",
            json!({"status": {"token": token, "expirationTimestamp": expires}}).to_string(),
        );
        folder.write("token", format!("{token}\n"));
    };
    issue(&first, 4);
    let env = json!([{"name": "ANSWER", "value": folder.path("answer")}]);
    let exec = json!({
        "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": plugin,
            "env": env,
            "args": null,
        },
    });
    let mut tracked = Vec::new();
    for user in [exec, json!({"tokenFile": folder.path("token")})] {
        tracked.push(
            track(
                &Kubeconfig::default().with("a", &server.url(), user),
                |_| {},
            )
            .await,
        );
    }
    assert_eq!(
        whoami(&tracked[0].1).await,
        "system:serviceaccount:default:first"
    );
    issue(&second, 3600);
    for (_, cluster) in &tracked {
        until(
            async || whoami(cluster).await,
            |name| name == "system:serviceaccount:default:second",
        )
        .await;
        assert!(
            cluster
                .transitions()
                .iter()
                .all(|step| step.state != State::Degraded)
        );
    }
    let calls = std::fs::read_to_string(folder.path("calls")).unwrap();
    probes(&tracked[0].1, 4).await;
    assert_eq!(
        std::fs::read_to_string(folder.path("calls")).unwrap(),
        calls,
        "a valid token is not fetched again"
    );
    assert!(calls.contains(r#""interactive":false"#));
}

#[tokio::test]
async fn hung_plugins_do_not_starve_a_working_one() {
    let server = ApiServer::shared();
    let tracker = Tracker::default();
    let running = |command: &str, argument: &str| {
        let exec = json!({
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": command,
            "args": [argument],
        });
        quick(
            &Kubeconfig::default().with("a", &server.url(), json!({"exec": exec})),
            |_| {},
        )
    };
    let answer =
        json!({"status": {"token": server.api().account("plugged", json!([])).await}}).to_string();
    let hung: Vec<_> = (0..8)
        .map(|number| tracker.upsert(id(&number.to_string()), running("sleep", "60")))
        .collect();
    reaches(
        &tracker.upsert(id("good"), running("echo", &answer)),
        State::Healthy,
    )
    .await;
    assert!(
        hung.iter()
            .all(|cluster| cluster.health().reason == Reason::Pending)
    );
}
