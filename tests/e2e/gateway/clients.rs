//! The real kubectl and Helm, through the gateway.

use std::process::Stdio;

use cluster_tracker::Impersonation;
use serde_json::json;
use testbed::{
    ApiServer, Kubeconfig, Kubectl, Proxy,
    fixtures::*,
    kubelet::{Kubelet, LOG},
    process::Process,
    tools, until,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::Command,
};

use super::{A, DANA, Gated, may_proxy};
use crate::{bed::*, support::*};

#[tokio::test]
async fn kubectl_discovers_explains_applies_and_watches_as_its_caller() {
    let gated = Gated::start(&[]).await;
    let kubectl = gated.kubectl().await;
    let run = async |args: &str| {
        kubectl
            .run(&args.split(' ').collect::<Vec<_>>())
            .await
            .unwrap()
    };
    assert!(run("api-resources").await.contains("deployments"));
    assert!(
        run("explain deployment.spec.replicas")
            .await
            .contains("Number of desired pods")
    );
    assert_eq!(
        run("auth whoami -o jsonpath={.status.userInfo.username}").await,
        format!("clusterhub:{DANA}")
    );

    kubectl.apply(&config_maps(["first"], "1")).await.unwrap();
    let watch = kubectl.spawn(&["get", "configmaps", "--watch"]);
    until(async || watch.log(), |log| log.contains("first")).await;
    kubectl
        .apply_server_side(&config_maps(["second"], &"x".repeat(900_000)), "default")
        .await
        .unwrap();
    until(async || watch.log(), |log| log.contains("second")).await;
    // This one sends protobuf.
    run("create configmap third --from-literal=a=b").await;
    run("delete configmap first").await;

    let protobuf = gated
        .dana
        .with_header("accept", "application/vnd.kubernetes.protobuf");
    let answer = protobuf.get(&format!("{A}{}", config_map("third"))).await;
    assert!(answer.as_str().unwrap().starts_with("k8s\0"));
    let audited = gated.bed.writes(&format!("clusterhub:{DANA}"));
    assert!(
        audited
            .iter()
            .any(|write| write.verb == "delete" && write.name == "first")
    );
    let logged = format!(
        r#""user":"{DANA}","cluster":"default/a","method":"DELETE","path":"{}""#,
        config_map("first")
    );
    gated
        .hub
        .logs(&format!(r#"{logged},"code":200,"audit_id":""#))
        .await;
    assert!(!gated.hub.process.log().contains(&gated.token));
}

#[tokio::test]
async fn helm_installs_upgrades_and_uninstalls() {
    let gated = Gated::start(&[]).await;
    let kubectl = gated.kubectl().await;
    for args in [
        "install other . --set=crds.enabled=false",
        "upgrade other . --reuse-values --set=replicaCount=3",
        "uninstall other",
    ] {
        let mut helm = Command::new(tools::program("helm"));
        helm.args(args.split(' '))
            .env("KUBECONFIG", kubectl.kubeconfig_path())
            .env("HOME", gated.folder.path(""));
        let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/chart");
        let output = helm.current_dir(chart).output().await.unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
    let mut writes = gated.bed.writes(&format!("clusterhub:{DANA}"));
    writes.retain(|write| write.resource == "deployments");
    assert_eq!((writes.len(), writes[2].verb.as_str()), (3, "delete"));
}

pub async fn echo_through_exec(kubectl: &Kubectl, websockets: &str) -> String {
    let mut exec = Command::from(kubectl.command(&["exec", "-i", "web", "--", "cat"]));
    exec.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
        .kill_on_drop(true);
    let mut exec = exec
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    exec.stdin
        .take()
        .unwrap()
        .write_all(b"typed")
        .await
        .unwrap();
    let output = tokio::time::timeout(ms(60_000), exec.wait_with_output()).await;
    String::from_utf8(output.unwrap().unwrap().stdout).unwrap()
}

#[tokio::test]
async fn logs_exec_and_port_forward_work_over_websockets_and_spdy() {
    let gated = Gated::start(&[]).await;
    let _kubelet = Kubelet::start(&gated.bed).await;
    let kubectl = gated.kubectl().await;
    assert_eq!(kubectl.run(&["logs", "-f", "web"]).await.unwrap(), LOG);
    for websockets in ["true", "false"] {
        assert_eq!(echo_through_exec(&kubectl, websockets).await, "typed");

        let mut forward = kubectl.command(&["port-forward", "--address=127.0.0.1", "web", ":80"]);
        forward.env("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets);
        let forward = Process::spawn(&mut forward, gated.folder.path(websockets));
        let log = until(async || forward.log(), |log| log.contains(" -> ")).await;
        let address = log.split_whitespace().nth(2).unwrap();
        let mut socket = TcpStream::connect(address).await.unwrap();
        socket.write_u32(7).await.unwrap();
        assert_eq!(
            tokio::time::timeout(ms(60_000), socket.read_u32())
                .await
                .unwrap()
                .unwrap(),
            7
        );
    }
    // kubectl falls back to SPDY without a word.
    for (method, action) in [
        ("GET", "exec"),
        ("POST", "exec"),
        ("GET", "portforward"),
        ("POST", "portforward"),
    ] {
        let path = format!("/api/v1/namespaces/default/pods/web/{action}");
        gated
            .hub
            .logs(&format!(
                r#""method":"{method}","path":"{path}","code":101"#
            ))
            .await;
    }
}

#[tokio::test]
async fn a_kubeconfig_has_the_reachable_clusters_and_the_callers_own_login() {
    let gated = Gated::start(&[]).await;
    let _links = [
        gated.bed.register("b", &gated.bed.server).await,
        gated.bed.register("c", &gated.bed.server).await,
    ];
    gated.hub.reaches("c", "Healthy").await;
    let token = gated
        .bed
        .account("lee", may_proxy(&["get"], &["a", "c"]))
        .await;
    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
    gated.folder.write("credential", credential.to_string());
    std::os::unix::fs::symlink("/bin/sh", gated.folder.path("plugin")).unwrap();
    let script = format!("cat {}", gated.folder.path("credential"));
    let plugin = json!({"exec": {
        "apiVersion": version,
        "command": "./plugin",
        "args": ["-c", script],
        "interactiveMode": "Never",
    }});

    let (code, printed) = gated.command_as(plugin.clone(), &["kubeconfig"]).await;
    assert!(
        code == 0 && !printed.contains(&token) && !printed.contains("insecure"),
        "{printed}"
    );
    let kubectl = Kubectl::with_text(&printed);
    assert_eq!(
        kubectl
            .run(&["config", "get-contexts", "-o=name"])
            .await
            .unwrap(),
        "default/a\ndefault/c"
    );
    kubectl
        .run(&["--context=default/c", "version"])
        .await
        .unwrap();
    let (_, printed) = gated
        .command_as(plugin, &["kubeconfig", "--clusters=name=c"])
        .await;
    assert!(
        !printed.contains("default/a") && printed.contains("default/c"),
        "{printed}"
    );

    let (code, printed) = gated.command_as(admin("lee"), &["kubeconfig"]).await;
    assert!(
        code == 1 && printed.contains("client certificate"),
        "{printed}"
    );
    gated
        .folder
        .write("ca.crt", testbed::pki::Authority::new("other").pem());
    let (code, printed) = gated.command(&["kubeconfig"]).await;
    assert!(
        code == 1 && printed.contains("check --certificate-authority"),
        "{printed}"
    );
}

#[tokio::test]
async fn commands_reach_the_gateway_through_https_proxy() {
    let gated = Gated::start(&[]).await;
    let proxy = Proxy::to(gated.url.trim_start_matches("https://").parse().unwrap());
    let proxy_url = format!("http://user:p%40ss@{}", proxy.address);
    let login = Kubeconfig::with_token(&gated.bed.server.url(), &gated.token);
    let flags = [
        format!("--kubeconfig={}", gated.folder.write("login", login.text())),
        format!("--certificate-authority={}", gated.folder.path("ca.crt")),
        format!(
            "--gateway={}",
            gated.url.replace("127.0.0.1", "gateway.localhost")
        ),
    ];
    let flags = flags.each_ref().map(String::as_str);
    for args in [&["get", "namespaces"][..], &["kubeconfig"]] {
        let variables = [
            ("HTTPS_PROXY", proxy_url.as_str()),
            ("NO_PROXY", "other.test"),
        ];
        let dials = proxy.dials().len();
        let (code, output) = command_with_variables(&variables, &[args, &flags].concat()).await;
        assert!(code == 0 && proxy.dials().len() > dials, "{output}");
    }
}

#[tokio::test]
async fn a_long_token_works_and_one_past_the_limit_is_refused_for_its_length() {
    let gated = Gated::start(&[]).await;
    let audiences = ["https://testbed.invalid".into(), "x".repeat(45_000)];
    let path = "/api/v1/namespaces/default/serviceaccounts/dana/token";
    let request = json!({"spec": {"audiences": audiences}});
    let token = &gated.bed.post(path, &request).await["status"]["token"];
    let (code, output) = gated
        .command_as(json!({"token": token}), &["get", "ns"])
        .await;
    assert_eq!(code, 0, "{output}");

    let too_long = json!({"token": "x".repeat(100_000)});
    let (code, output) = gated.command_as(too_long, &["get", "ns"]).await;
    assert!(code == 1 && output.contains("100000 bytes"), "{output}");
}

#[tokio::test]
async fn a_caller_may_be_in_a_thousand_groups() {
    let kubeconfig = Kubeconfig::of(&ApiServer::shared().url(), "hub");
    let (_tracker, cluster) = track(&kubeconfig, |_| {}).await;
    let groups = (0..1000).map(|number| format!("clusterhub:{number:036}"));
    let caller = Impersonation::new("dana", groups).unwrap();
    let request = http::Request::get("/version").body(String::new()).unwrap();
    assert_eq!(
        cluster.send_as(&caller, request).await.unwrap().status(),
        200
    );
}

#[tokio::test]
async fn a_kubeconfig_with_one_cluster_needs_no_context() {
    let gated = Gated::start(&[]).await;
    let kubectl = Kubectl::with_text(&gated.command(&["kubeconfig"]).await.1);
    let current = kubectl.run(&["config", "current-context"]).await;
    assert_eq!(current.unwrap(), "default/a");
}
