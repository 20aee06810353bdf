//! The sidecar, with a hub that works, with one that does not, and with none.

use std::{path::Path, process::Command};

use rustix::process::Signal;
use serde_json::json;
use testbed::{
    ApiServer, Caller, Fault, Kubeconfig, Kubectl, Proxy, Sidecar, kubectl::use_proxy,
    process::Scratch, until, until_eq,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Single, assert_refused};
use crate::support::*;

async fn sidecar(hub: Option<&Caller>) -> Sidecar {
    Sidecar::start(Path::new(BINARY), hub).await
}

#[tokio::test]
async fn without_a_hub_kubectl_is_served_released_and_served_again() {
    let link = Proxy::to(ApiServer::shared().address);
    let sidecar = sidecar(None).await;
    let kubeconfig = Kubeconfig::for_go(link.address, "beside-a-sidecar");
    let kubectl = Kubectl::new(&kubeconfig, &sidecar.caller);
    let get = ["get", "namespace", "default", "-o=name"];
    assert_eq!(kubectl.run(&get).await.unwrap(), "namespace/default");

    link.set(Fault::BlackHole);
    let error = kubectl.run(&get).await.unwrap_err();
    let cause = format!("clusterhub: {} is unreachable: ", link.target());
    assert!(error.contains(&cause), "{error}");

    link.set(Fault::None);
    until(async || kubectl.run(&get).await, Result::is_ok)
        .await
        .unwrap();
}

#[tokio::test]
async fn it_takes_the_hubs_streams_and_passes_on_its_word_that_a_cluster_is_down() {
    let Single {
        hub,
        caller,
        link,
        target,
    } = Single::start(&[]).await;
    let sidecar = sidecar(Some(&caller)).await;
    let connect = async || sidecar.caller.connect(&target).await.unwrap();
    // On a busy machine the hub may miss a ping, and the sidecar then dials by itself for a moment.
    let through_the_hub = async || {
        let connection = connect().await;
        (connection, hub.cluster("default").await["callers"].take())
    };
    let (mut connection, _) = until(through_the_hub, |(_, callers)| callers["streams"] == 1).await;

    link.set(Fault::BlackHole);
    assert!(!connection.is_answered().await);
    let says_so = |line: &String| line.contains("clusterhub: cluster default/default is unreach");
    let line = until(async || sidecar.caller.refusal(&target).await, says_so).await;
    assert!(
        line.starts_with("HTTP/1.1 503 clusterhub: cluster"),
        "{line}"
    );
}

#[tokio::test]
async fn a_frozen_hub_loses_its_streams_and_gets_new_ones_when_it_is_back() {
    let single = Single::start(&[]).await;
    let Single { hub, target, .. } = &single;
    let sidecar = sidecar(Some(&single.caller)).await;
    let through_the_hub = async || {
        let connection = sidecar.caller.connect(target).await.unwrap();
        (connection, hub.cluster("default").await["callers"].take())
    };
    let (stuck, _) = until(&through_the_hub, |(_, callers)| callers["streams"] == 1).await;

    hub.process.signal(Signal::STOP);
    stuck.until_closed().await;
    let mut direct = sidecar.caller.connect(target).await.unwrap();
    sidecar.logs("the hub gave no answer").await;

    hub.process.signal(Signal::CONT);
    hub.cluster_shows("default", json!({"callers": {"streams": 0}}))
        .await;
    until(&through_the_hub, |(_, callers)| callers["streams"] == 1).await;
    assert!(direct.is_answered().await);
}

#[tokio::test]
async fn a_frozen_replica_is_noticed_though_the_service_now_leads_to_another() {
    let (first, second) = tokio::join!(Single::start(&[]), Single::start(&[]));
    let service = Proxy::to(first.caller.proxy);
    let sidecar = sidecar(Some(&Caller::of(service.address))).await;
    let through = async |replica: &Single| {
        let connect = async || {
            let connection = sidecar.caller.connect(&replica.target).await.unwrap();
            let callers = replica.hub.cluster("default").await["callers"].take();
            (connection, callers)
        };
        until(connect, |(_, callers)| callers["streams"] == 1)
            .await
            .0
    };
    let stuck = through(&first).await;
    service.send_new_connections_to(second.caller.proxy);
    first.hub.process.signal(Signal::STOP);
    stuck.until_closed().await;
    assert!(through(&second).await.is_answered().await);
}

#[tokio::test]
async fn a_killed_hub_a_wrong_password_and_an_unknown_address_stop_no_caller() {
    let folder = Scratch::default();
    let flag = format!("--proxy-password-file={}", folder.write("list", "right"));
    let Single {
        hub,
        caller,
        target,
        link: _link,
    } = Single::start(&[&flag]).await;
    let counted = async |outcome| hub.metric("clusterhub_proxy_requests_total", outcome).await;

    let stale = sidecar(Some(&caller.with_login("flux:stale-password"))).await;
    stale.caller.connect(&target).await.unwrap();
    hub.logs("password is missing or wrong").await;
    assert_eq!(counted("connected").await, 0.0);
    assert!(!stale.process.log().contains("stale-password"));

    let sidecar = sidecar(Some(&caller.with_login("flux:right"))).await;
    let unknown = Proxy::to(ApiServer::shared().address);
    let ask = async || {
        sidecar.caller.connect(&unknown.target()).await.unwrap();
        counted("left_to_sidecar").await
    };
    until(ask, |count| *count > 0.0).await;
    assert_eq!(counted("not_allowed").await, 0.0);

    hub.process.signal(Signal::KILL);
    sidecar.caller.connect(&target).await.unwrap();
    let joined = "a.edge.hub.clusterhub.invalid:443";
    let line = sidecar.caller.refusal(joined).await;
    assert_refused(&line, 503, "only the hub can reach");
}

#[tokio::test]
async fn it_follows_its_own_https_proxy() {
    let Single { hub, caller, .. } = Single::start(&[]).await;
    let mut command = Command::new(BINARY);
    use_proxy(&mut command, Some(&caller.url()));
    let sidecar = Sidecar::start_with(command).await;
    let line = sidecar.caller.refusal("elsewhere.invalid:443").await;
    assert_refused(&line, 503, &format!("proxy {}", caller.proxy));
    until(
        async || {
            hub.metric("clusterhub_proxy_requests_total", "not_allowed")
                .await
        },
        |count| *count >= 1.0,
    )
    .await;
}

/// Stands for a front that routes by the TLS server name, and ignores every name but one.
async fn front_for_only(name: &'static str, listener: TcpListener) {
    let mut connections = tokio::task::JoinSet::new();
    loop {
        let (mut caller, _) = listener.accept().await.unwrap();
        connections.spawn(async move {
            let mut hello = Vec::with_capacity(8 << 10);
            caller.read_buf(&mut hello).await?;
            if !hello
                .windows(name.len())
                .any(|part| part == name.as_bytes())
            {
                return std::future::pending().await;
            }
            let mut server = TcpStream::connect(ApiServer::shared().address).await?;
            server.write_all(&hello).await?;
            copy_bidirectional(&mut caller, &mut server).await
        });
    }
}

#[tokio::test]
async fn its_checks_ask_for_the_server_name_that_its_callers_use() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let front = Proxy::to(listener.local_addr().unwrap());
    let _serving = AbortOnDropHandle::new(tokio::spawn(front_for_only("localhost", listener)));
    let silent = Proxy::to(ApiServer::shared().address);
    let sidecar = sidecar(None).await;
    let by_address = front.address.to_string();
    let mut spared = sidecar.caller.connect(&by_address).await.unwrap();
    // Each of these takes longer than a check of an idle link that hears nothing.
    for _ in 0..2 {
        silent.set(Fault::None);
        let connect = async || sidecar.caller.connect(&silent.target()).await;
        let idle = until(connect, Result::is_ok).await.unwrap();
        silent.set(Fault::BlackHole);
        idle.until_closed().await;
    }
    assert!(spared.is_answered().await);
}

#[tokio::test]
async fn bad_flags_are_refused_with_their_cause_and_without_the_password() {
    let (code, printed) = command(&["sidecar", "--listen=0.0.0.0:0"]).await;
    assert!(
        code == 1 && printed.contains("open to other hosts"),
        "{printed}"
    );
    let (code, printed) = command(&["sidecar", "--hub-proxy=https://a:hunter2@hub"]).await;
    assert!(code == 1 && printed.contains("must be a URL"), "{printed}");
    assert!(!printed.contains("hunter2"), "{printed}");

    let own = format!("127.0.0.1:{}", testbed::ports::free_port());
    let variables = [("HTTPS_PROXY", &*format!("http://{own}")), ("NO_PROXY", "")];
    let (code, printed) = command_with_variables(&variables, &["sidecar", "--listen", &own]).await;
    assert!(
        code == 1 && printed.contains("names the sidecar"),
        "{printed}"
    );
}

#[tokio::test]
async fn it_ends_cleanly_on_sigterm() {
    let mut sidecar = sidecar(None).await;
    sidecar.process.signal(Signal::TERM);
    let code = async || sidecar.process.exited().and_then(|status| status.code());
    until_eq(code, Some(0)).await;
}
