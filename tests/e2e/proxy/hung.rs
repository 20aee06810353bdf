//! Clusters that answer pings, and hold requests.

use std::{future::pending, path::Path};

use futures::future::join_all;
use http::{HeaderMap, StatusCode};
use rustix::process::Signal;
use serde_json::json;
use testbed::{
    ApiServer, Caller, Hub, Kubeconfig, Proxy, Sidecar,
    fixtures::*,
    front::{Front, Request, answer_of, connect, pieces_of},
    mock::{Mock, Reply, reply},
    until, until_eq,
};
use tokio::{io::AsyncReadExt, net::TcpStream, time::timeout};

use super::{LISTEN, assert_refused};
use crate::{bed::*, support::*};

const HOLDS: &str = "holds requests: a read from its storage got no answer within 5s";

/// What a front does with a request that needs the backend's storage.
#[derive(Clone, Copy)]
enum Treatment {
    Pass,
    Hold,
    Fail,
}

/// A front that does not pass `/readyz` on, and ignores a path before `/api` or `/version`.
async fn front(treat: impl Fn(&str) -> Treatment + Clone + Send + Sync + 'static) -> Front {
    let sender = connect(ApiServer::shared().address, "admin").await;
    Front::start(move |mut request: Request| {
        let mut sender = sender.clone();
        let url = request.uri().to_string();
        let treatment = if url.ends_with("/version") {
            Treatment::Pass
        } else {
            treat(&url)
        };
        let empty = |status| {
            Ok(answer_of(
                status,
                HeaderMap::new(),
                futures::stream::empty(),
            ))
        };
        async move {
            match treatment {
                _ if url.ends_with("/readyz") => return empty(StatusCode::NOT_FOUND),
                Treatment::Pass => {}
                Treatment::Hold => pending().await,
                Treatment::Fail => return empty(StatusCode::SERVICE_UNAVAILABLE),
            }
            *request.uri_mut() = url.replace("/held/", "/").parse()?;
            let (head, body) = sender.send_request(request).await?.into_parts();
            Ok(answer_of(head.status, head.headers, pieces_of(body)))
        }
    })
    .await
}

/// Each replica reads as soon as it has dialled for a caller, so the caller need not say anything.
async fn until_released(stream: &mut TcpStream) {
    let read = timeout(ms(60_000), stream.read(&mut [0])).await;
    assert!(matches!(read, Ok(Ok(0) | Err(_))), "{read:?}");
}

async fn two_replicas(bed: &Bed) -> Vec<Hub> {
    let start = async |id| {
        let hub = bed
            .hub(&[LISTEN, "--leader-elect", "--replica-id", id])
            .await;
        until_eq(async || hub.code("GET", "/readyz").await, 200).await;
        hub
    };
    join_all(["one", "two"].map(start)).await
}

#[tokio::test]
async fn the_callers_of_a_cluster_without_its_etcd_are_released_whatever_the_hub_may_read() {
    let (bed, server) = tokio::join!(Bed::new(&[]), ApiServer::quick_to_miss_etcd());
    let links = [(); 3].map(|()| Proxy::to(server.address));
    let no_rights = server.api().account("no-rights", json!([])).await;
    let plugin = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "x"}});
    let kubeconfigs = [
        Kubeconfig::of(&links[0].url(), "a"),
        Kubeconfig::with_token(&links[1].url(), &no_rights),
        Kubeconfig::default().with("a", &links[2].url(), plugin),
    ];
    for (name, kubeconfig) in ["full", "limited", "unusable"]
        .into_iter()
        .zip(&kubeconfigs)
    {
        register(&bed, name, kubeconfig, json!({})).await;
    }
    let hub = bed.hub(&[LISTEN]).await;
    hub.summary_shows(json!({"total": 3})).await;
    let sidecar = Sidecar::start(Path::new(BINARY), None).await;
    let caller = hub.caller().await;
    let ways: [(&Caller, &Proxy); 4] = [
        (&caller, &links[0]),
        (&caller, &links[1]),
        (&caller, &links[2]),
        (&sidecar.caller, &links[0]),
    ];
    let connect = async |(caller, link): (&Caller, &Proxy)| {
        let connecting = async || caller.connect(&link.address.to_string()).await;
        until(connecting, Result::is_ok).await.unwrap()
    };
    let connections = join_all(ways.map(connect)).await;

    server.etcd.signal(Signal::STOP);
    let release = async |(mut connection, (caller, link)): (
        testbed::tunnel::Connection,
        (&Caller, &Proxy),
    )| {
        until_eq(async || connection.is_answered().await, false).await;
        assert_refused(&caller.refusal(&link.address.to_string()).await, 503, HOLDS);
    };
    join_all(connections.into_iter().zip(ways).map(release)).await;
    server.etcd.signal(Signal::CONT);
    join_all(ways.map(connect)).await;
}

#[tokio::test]
async fn a_sidecar_releases_the_callers_of_a_cluster_that_hung_before_it_started() {
    let server = Mock::new(|line| {
        Some(Reply {
            headers: vec![("audit-id", "1".into())],
            stalls: !line.contains("/version"),
            ..reply(200, "")
        })
    })
    .await;
    let sidecar = Sidecar::start(Path::new(BINARY), None).await;
    let target = server.address.to_string();
    let connection = sidecar.caller.connect(&target).await.unwrap();
    connection.until_closed().await;
    assert_refused(&sidecar.caller.refusal(&target).await, 503, HOLDS);
}

#[tokio::test]
async fn every_replica_releases_the_callers_of_a_front_whose_backend_is_gone() {
    let bed = Bed::new(&[]).await;
    let (treatment, current) = tokio::sync::watch::channel(Treatment::Pass);
    let front = front(move |_| *current.borrow()).await;
    register(&bed, "a", &Kubeconfig::of(&front.url(), "a"), json!({})).await;
    let hubs = two_replicas(&bed).await;
    hubs[0].reaches("a", "Healthy").await;
    let target = front.address.to_string();

    treatment.send_replace(Treatment::Hold);
    let release = async |hub: &Hub| {
        let caller = hub.caller().await;
        until_released(&mut caller.tunnel(&target).await.unwrap()).await;
        assert_refused(&caller.refusal(&target).await, 503, HOLDS);
    };
    join_all(hubs.iter().map(release)).await;
    bed.status("a", json!({"state": "Unreachable", "reason": "Timeout"}))
        .await;

    treatment.send_replace(Treatment::Pass);
    for hub in &hubs {
        let caller = hub.caller().await;
        until_eq(async || caller.refusal(&target).await, "").await;
    }
}

#[tokio::test]
async fn quick_errors_one_bad_server_and_another_tenants_path_release_nobody() {
    let bed = Bed::new(&[]).await;
    let failing = front(|_| Treatment::Fail).await;
    let hung = front(|_| Treatment::Hold).await;
    let by_path = front(|url| {
        if url.contains("/held/") {
            Treatment::Hold
        } else {
            Treatment::Pass
        }
    })
    .await;
    let balancer = Proxy::to(hung.address);
    for (name, url) in [
        ("failing", failing.url()),
        ("balanced", balancer.url()),
        ("first-tenant", format!("{}/held", by_path.url())),
        ("witness", hung.url()),
    ] {
        register(&bed, name, &Kubeconfig::of(&url, "a"), json!({})).await;
    }
    bed.namespace("later").await;
    let kubeconfig = Kubeconfig::of(&by_path.url(), "b").text();
    let secret = json!({"metadata": {"name": "b"}, "stringData": {"value": kubeconfig}});
    bed.post(&SECRETS.replace("default", "later"), &secret)
        .await;
    let mut other = own_object("WorkloadCluster", json!({"secretRef": {"name": "b"}}));
    other["metadata"] = json!({"name": "b"});
    bed.post(&CLUSTERS.replace("default", "later"), &other)
        .await;
    // The probes then dial only once, and leave the balancer's turns to the proxy.
    let hub = bed
        .hub(&[LISTEN, "--backoff-initial=1h", "--backoff-max=1h"])
        .await;
    until_eq(async || hub.code("GET", "/readyz").await, 200).await;
    let caller = hub.caller().await;

    let mut streams = Vec::new();
    for address in [failing.address, by_path.address, balancer.address] {
        streams.push(caller.tunnel(&address.to_string()).await.unwrap());
    }
    // One new connection in three leads to a good server.
    let balancing = async {
        loop {
            let is_good = balancer.dials().len().is_multiple_of(3);
            balancer.send_new_connections_to(if is_good {
                by_path.address
            } else {
                hung.address
            });
            tokio::time::sleep(ms(5)).await;
        }
    };
    let witnessing = async {
        until_released(&mut caller.tunnel(&hung.address.to_string()).await.unwrap()).await;
        hub.cluster_shows("witness", json!({"callers": {"refusing": true}}))
            .await;
    };
    tokio::select! {
        () = balancing => {}
        () = witnessing => {}
    }
    for name in ["failing", "balanced", "first-tenant"] {
        let callers = hub.cluster(name).await["callers"].take();
        assert_eq!(
            (&callers["streams"], &callers["refusing"]),
            (&json!(1), &json!(false)),
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_sidecar_asks_a_server_that_is_not_kubernetes_only_once() {
    let server = ApiServer::shared();
    let other = Mock::new(|_| Some(reply(404, ""))).await;
    let sidecar = Sidecar::start(Path::new(BINARY), None).await;
    let mut connection = sidecar
        .caller
        .connect(&other.address.to_string())
        .await
        .unwrap();
    let mut witness = sidecar
        .caller
        .connect(&server.address.to_string())
        .await
        .unwrap();
    let reads_of_the_witness = || {
        let requests = server.audit("system:anonymous");
        let is_a_read = |request: &&testbed::audit::Audited| {
            request.uri == "/readyz" && request.agent.starts_with("clusterhub/")
        };
        requests.iter().filter(is_a_read).count()
    };
    let before = reads_of_the_witness();
    let calling = async || {
        assert!(connection.is_answered().await && witness.is_answered().await);
        reads_of_the_witness()
    };
    until(calling, |reads| *reads >= before + 3).await;
    // The test's own caller sends no user agent.
    let mut requests = other.headers_of("GET");
    requests.retain(|headers| headers.contains_key("user-agent"));
    assert_eq!(requests.len(), 1);
}
