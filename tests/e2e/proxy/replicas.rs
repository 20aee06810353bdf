//! The proxy while replicas start and stop, and the management cluster is away.

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use testbed::{
    ApiServer, Caller, Fault, Hub, Kubeconfig, Kubectl, Proxy, Service, fixtures::*, until,
    until_eq,
};

use super::{LISTEN, Single, assert_refused};
use crate::{bed::*, support::*};

async fn until_ready(hub: &Hub) {
    until_eq(async || hub.code("GET", "/readyz").await, 200).await;
}

#[tokio::test]
async fn every_replica_serves_every_cluster_also_in_a_management_outage() {
    let bed = Bed::new(&[]).await;
    let register = async |number| bed.register(&format!("c{number}"), &bed.server).await;
    let links = join_all((0..6).map(register)).await;
    let start = async |id| {
        bed.hub(&[LISTEN, "--leader-elect", "--replica-id", id])
            .await
    };
    let hubs = join_all(["one", "two"].map(start)).await;
    let mut connections = Vec::new();
    for hub in &hubs {
        until_ready(hub).await;
        let caller = hub.caller().await;
        for link in &links {
            connections.push(caller.connect(&link.address.to_string()).await.unwrap());
        }
    }
    for hub in &hubs {
        hub.cluster_shows("c0", json!({"callers": {"streams": 2}}))
            .await;
    }

    bed.uplink.set(Fault::BlackHole);
    let lost = links[0].address.to_string();
    for hub in &hubs {
        until_eq(
            async || hub.metric("clusterhub_management_up", "").await,
            0.0,
        )
        .await;
    }
    links[0].set(Fault::BlackHole);
    for (number, connection) in connections.iter_mut().enumerate() {
        assert_eq!(connection.is_answered().await, number % links.len() != 0);
    }
    for hub in &hubs {
        assert_refused(&hub.caller().await.refusal(&lost).await, 503, "default/c0");
        assert_eq!(hub.code("GET", "/readyz").await, 200);
    }
    links[0].set(Fault::None);
    for hub in &hubs {
        let caller = hub.caller().await;
        until(async || caller.connect(&lost).await, Result::is_ok)
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_replica_is_not_ready_until_it_knows_every_address() {
    let bed = Bed::new(&[]).await;
    let register = async |number| bed.register(&format!("c{number}"), &bed.server).await;
    let links = join_all((0..12).map(register)).await;
    bed.uplink.set(Fault::Refuse);
    // So slow that the Secrets are read long after they are listed.
    let hub = bed
        .hub(&[LISTEN, "--kube-api-qps=4", "--kube-api-burst=1"])
        .await;
    let caller = hub.caller().await;
    let first = links[0].address.to_string();
    assert_refused(
        &caller.refusal(&first).await,
        503,
        "does not know every cluster's address yet",
    );
    assert_eq!(hub.code("GET", "/readyz").await, 503);

    bed.uplink.set(Fault::None);
    until_ready(&hub).await;
    assert_eq!(bed.count("hub", "get", "secrets"), links.len());
    for link in &links {
        caller.connect(&link.address.to_string()).await.unwrap();
    }
}

#[tokio::test]
async fn a_stopping_replica_answers_the_request_in_flight_and_takes_no_more() {
    let Single {
        mut hub,
        caller,
        link,
        target,
    } = Single::start(&["--keepalive-timeout=30s"]).await;
    let mut connection = caller.connect(&target).await.unwrap();
    link.set(Fault::BlackHole);
    let stop = async {
        hub.process.signal(Signal::TERM);
        hub.logs("the proxy is draining").await;
        assert_eq!(hub.code("GET", "/readyz").await, 503);
        until(
            async || caller.refusal(&target).await,
            |error| error.contains("refused"),
        )
        .await;
        link.set(Fault::None);
    };
    assert!(tokio::join!(connection.is_answered(), stop).0);
    drop(connection);
    assert!(
        until(async || hub.process.exited(), Option::is_some)
            .await
            .unwrap()
            .success()
    );
}

#[tokio::test]
async fn kubectls_wait_resumes_through_the_replica_that_takes_over() {
    let server = ApiServer::shared();
    let link = Proxy::to(server.address);
    let kubeconfig = Kubeconfig::for_go(link.address, "waiter");
    let start = async || start_hub(&kubeconfig, &["--standalone", LISTEN]).await;
    let mut old = start().await;
    let service = Service::to(old.caller().await.proxy).await;
    let kubectl = Kubectl::new(&kubeconfig, &Caller::of(service.address));
    kubectl.apply(&config_maps(["awaited"], "1")).await.unwrap();
    // This command runs an informer.
    let condition = "--for=jsonpath={.data.value}=2";
    let mut waiting = kubectl.spawn(&["wait", "configmap/awaited", condition, "--timeout=2m"]);
    let is_watching = async || {
        server
            .audit("waiter")
            .iter()
            .any(|request| request.verb == "watch" && request.resource == "configmaps")
    };
    until_eq(is_watching, true).await;

    let new = start().await;
    service.switch_to(new.caller().await.proxy);
    old.stop().await;
    kubectl.apply(&config_maps(["awaited"], "2")).await.unwrap();
    let exit = until(async || waiting.exited(), Option::is_some).await;
    assert!(exit.unwrap().success(), "{}", waiting.log());
}
