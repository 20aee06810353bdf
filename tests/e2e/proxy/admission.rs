//! Who may call, where to, and how much.

use serde_json::json;
use testbed::{ApiServer, Kubeconfig, Proxy, fixtures::*, process::Scratch, until, until_eq};
use tokio::{io::AsyncReadExt, net::TcpStream};

use super::{LISTEN, Single, assert_refused};
use crate::{bed::*, support::*};

#[tokio::test]
async fn an_old_and_a_new_password_work_together_and_a_broken_file_changes_nothing() {
    let folder = Scratch::default();
    let flag = format!(
        "--proxy-password-file={}",
        folder.write("passwords", "old-secret\n")
    );
    let Single {
        hub,
        caller,
        target,
        link: _link,
    } = Single::start(&[&flag]).await;
    let [old, new] = ["flux:old-secret", ":new-secret"].map(|login| caller.with_login(login));
    assert_refused(&caller.refusal(&target).await, 407, "password");
    // Without the password, nobody learns which addresses are registered.
    assert_refused(&new.refusal("127.0.0.1:1").await, 407, "password");
    let mut earlier = old.connect(&target).await.unwrap();

    folder.write("passwords", "\u{feff}new-secret\r\n\r\nold-secret");
    until_eq(async || new.refusal(&target).await, "").await;
    old.connect(&target).await.unwrap();
    folder.write("passwords", "\n");
    hub.logs("holds no password").await;
    old.connect(&target).await.unwrap();
    folder.write("passwords", "new-secret");
    until(
        async || old.refusal(&target).await,
        |line| line.contains("407"),
    )
    .await;
    assert!(earlier.is_answered().await);
    assert!(!hub.process.log().contains("-secret"));
}

#[tokio::test]
async fn a_proxy_that_other_hosts_could_reach_needs_a_password() {
    let (code, output) = command(&["run", "--standalone", "--proxy-listen=:0"]).await;
    assert!(
        code == 1 && output.contains("add --proxy-password-file"),
        "{output}"
    );
}

#[tokio::test]
async fn only_registered_and_allowed_addresses_are_reached() {
    let [allowed, other] = [(); 2].map(|()| Proxy::to(ApiServer::shared().address));
    let flag = format!("--proxy-allow=*.invalid:443,{}", allowed.address);
    let single = Single::start(&[&flag]).await;
    let caller = &single.caller;
    caller.connect(&single.target).await.unwrap();
    caller.connect(&allowed.address.to_string()).await.unwrap();
    assert_refused(
        &caller.refusal(&other.address.to_string()).await,
        403,
        "--proxy-allow",
    );
    assert_eq!(other.dials().len(), 0);
}

#[tokio::test]
async fn the_hubs_own_ports_are_never_reached() {
    let single = Single::start(&["--proxy-allow=localhost:*,127.0.0.1:*"]).await;
    let rest_port: u16 = single.hub.url.rsplit(':').next().unwrap().parse().unwrap();
    for port in [rest_port, single.caller.proxy.port()] {
        for host in ["127.0.0.1", "LocalHost"] {
            let refusal = single.caller.refusal(&format!("{host}:{port}")).await;
            assert_refused(&refusal, 508, "is the hub itself");
        }
    }
}

#[tokio::test]
async fn bad_requests_are_named_and_counted_and_a_flood_of_them_gives_one_line_in_the_log() {
    let single = Single::start(&[]).await;
    let Single { hub, caller, .. } = &single;
    let lines_before = hub.process.log().lines().count();
    let many_headers = format!("CONNECT a:1 HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(100));
    for (request, code, words) in [
        ("GET http://a.invalid/ HTTP/1.1\r\n\r\n", 405, "HTTPS_PROXY"),
        ("CONNECT a.invalid HTTP/1.1\r\n\r\n", 400, "HOST:PORT"),
        ("\x16\x03\x01", 400, "use http://"),
        (&many_headers, 431, "64 headers"),
    ] {
        assert_refused(
            &caller.send(request.as_bytes()).await.unwrap_err(),
            code,
            words,
        );
    }
    for _ in 0..500 {
        assert_refused(&caller.refusal("127.0.0.1:1").await, 403, "127.0.0.1:1");
    }
    let counted = async |outcome| hub.metric("clusterhub_proxy_requests_total", outcome).await;
    assert_eq!(
        [counted("malformed").await, counted("not_allowed").await],
        [4.0, 500.0]
    );
    hub.logs("127.0.0.1:1 is no registered cluster").await;
    assert!(hub.process.log().lines().count() < lines_before + 10);
}

#[tokio::test]
async fn callers_that_send_nothing_make_way_for_one_that_does() {
    let single = Single::start(&[]).await;
    let mut silent = Vec::new();
    for _ in 0..300 {
        silent.push(TcpStream::connect(single.caller.proxy).await.unwrap());
    }
    single.caller.connect(&single.target).await.unwrap();
    let mut answer = String::new();
    silent[0].read_to_string(&mut answer).await.unwrap();
    assert_refused(&answer, 408, "while others waited");
}

#[tokio::test]
async fn a_cluster_at_its_limit_leaves_the_others_their_streams() {
    let bed = Bed::new(&[]).await;
    let links = [
        bed.register("a", &bed.server).await,
        bed.register("b", &bed.server).await,
    ];
    let [a, b] = links.each_ref().map(|link| link.address.to_string());
    let hub = bed
        .hub(&[
            LISTEN,
            "--proxy-max-cluster-streams=2",
            "--proxy-max-streams=3",
        ])
        .await;
    hub.shows("/readyz", json!("ok\n")).await;
    let caller = hub.caller().await;
    let mut held = vec![
        caller.connect(&a).await.unwrap(),
        caller.connect(&a).await.unwrap(),
    ];
    assert_refused(
        &caller.refusal(&a).await,
        503,
        "default/a has reached its limit of 2 streams",
    );
    held.push(caller.connect(&b).await.unwrap());
    assert_refused(
        &caller.refusal(&b).await,
        503,
        "this replica has reached its limit of 3",
    );
    held.clear();
    until_eq(
        async || hub.metric("clusterhub_proxy_streams", "").await,
        0.0,
    )
    .await;
    caller.connect(&a).await.unwrap();
}

#[tokio::test]
async fn callers_at_the_stream_limit_leave_the_hub_files_for_its_own_dials() {
    raise_limit_on_open_files();
    let link = Proxy::to(ApiServer::shared().address);
    let kubeconfig = Kubeconfig::for_go(link.address, "proxied");
    let (binary, args) = (binary_with_open_files(2400), ["--standalone", LISTEN]);
    let hub = start_hub_by(binary, &Timings::default(), &kubeconfig, &args).await;
    hub.reaches("default", "Healthy").await;
    let (caller, target) = (hub.caller().await, link.target());
    let mut held = Vec::new();
    for _ in 0..hub.metric("clusterhub_proxy_stream_limit", "").await as usize {
        held.push(caller.tunnel(&target).await.unwrap());
    }
    assert!(held.len() > 500, "{}", held.len());
    assert_refused(
        &caller.refusal(&target).await,
        503,
        "this replica has reached its limit",
    );
}

#[tokio::test]
async fn a_cluster_that_is_being_provisioned_is_reached_until_it_is_deleted() {
    let bed = Bed::new(&["clusters.cluster.x-k8s.io"]).await;
    let link = Proxy::to(bed.server.address);
    let target = link.address.to_string();
    let hub = bed.hub(&[LISTEN]).await;
    let caller = hub.caller().await;
    until(
        async || caller.refusal(&target).await,
        |line| line.contains("403"),
    )
    .await;
    let provisioning = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "Cluster",
        "metadata": {"name": "new"},
        "spec": {"controlPlaneEndpoint": {"host": "127.0.0.1", "port": link.address.port()}},
    });
    bed.post(&format!("{CAPI}/clusters"), &provisioning).await;
    let connected = until(async || caller.connect(&target).await, Result::is_ok).await;
    assert_eq!(bed.items(CLUSTERS).await.len(), 0);

    bed.delete(&capi("new")).await;
    connected.unwrap().until_closed().await;
    assert_refused(&caller.refusal(&target).await, 403, "no registered cluster");
}
