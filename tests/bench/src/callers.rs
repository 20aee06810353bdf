//! How soon the proxy releases and readmits its callers, at the default settings.

use std::{path::Path, process::Command};

use futures::future::join_all;
use serde_json::json;
use testbed::{
    ApiServer, Caller, Fault, Hub, Kubeconfig, Proxy, Service,
    fixtures::CONFIG_MAPS,
    kubectl::use_proxy,
    process::{Process, Scratch},
    until,
};

use crate::{
    fleet::{self, Fleet},
    go,
    report::{Report, now, pause},
};

const LISTEN: &str = "--proxy-listen=127.0.0.1:0";
/// Each is struck at another moment of the hub's timers.
const CLUSTERS: usize = 12;
const STAGGER: f64 = 0.37;

pub async fn run(binary: &Path, report: &mut Report) {
    let server = ApiServer::start().await;
    let waiting = longest(binary, &server, release_of_a_request).await;
    report.one(
        "release after an unanswered request, at worst",
        waiting,
        "s",
        Some(("4 s", waiting <= 4.0)),
    );
    let idle = longest(binary, &server, release_of_an_idle_caller).await;
    report.one(
        "release of an idle caller, at worst",
        idle,
        "s",
        Some(("8 s", idle <= 8.0)),
    );
    let back = longest(binary, &server, return_of_a_caller).await;
    report.one(
        "callers are back after the network, at worst",
        back,
        "s",
        Some(("5 s", back <= 5.0)),
    );
    let cut = longest(binary, &server, cuts_on_a_bad_link).await;
    report.one(
        "streams cut by 2 s stalls and a 600 ms round trip",
        cut,
        "",
        Some(("none", cut == 0.0)),
    );
    informer(binary, &server, report).await;
}

/// Each cluster has a hub of its own, so that none is warned by another's alarm.
async fn longest(
    binary: &Path,
    server: &ApiServer,
    trial: impl AsyncFn(Caller, &Proxy) -> f64,
) -> f64 {
    let one = async |number: usize| {
        let fleet = Fleet::new(server, 1);
        let hub = fleet.hub(binary, &[LISTEN]).await;
        fleet::reach(1, async || fleet::synced(&hub).await).await;
        pause(number as f64 * STAGGER).await;
        trial(hub.caller().await, &fleet.links[0]).await
    };
    join_all((0..CLUSTERS).map(one))
        .await
        .into_iter()
        .fold(0.0, f64::max)
}

async fn release_of_a_request(caller: Caller, link: &Proxy) -> f64 {
    let mut connection = caller.connect(&link.address.to_string()).await.unwrap();
    link.set(Fault::BlackHole);
    let asked = now();
    assert!(!connection.is_answered().await);
    now() - asked
}

/// The fault comes just after the last answer, which is the worst moment.
async fn release_of_an_idle_caller(caller: Caller, link: &Proxy) -> f64 {
    let connection = caller.connect(&link.address.to_string()).await.unwrap();
    link.set(Fault::BlackHole);
    let fault = now();
    connection.until_closed().await;
    now() - fault
}

async fn return_of_a_caller(caller: Caller, link: &Proxy) -> f64 {
    let target = link.address.to_string();
    release_of_a_request(caller.clone(), link).await;
    // Long enough for the breaker's own backoff to reach its limit.
    pause(40.0 + fastrand::f64() * 2.0).await;
    link.set(Fault::None);
    let restored = now();
    until(async || caller.connect(&target).await, Result::is_ok)
        .await
        .unwrap();
    now() - restored
}

/// Gives 1 if the stream was cut.
async fn cuts_on_a_bad_link(caller: Caller, link: &Proxy) -> f64 {
    let mut connection = caller.connect(&link.address.to_string()).await.unwrap();
    let slow = Fault::Delay(std::time::Duration::from_millis(300));
    for usual in [Fault::None, slow, slow, Fault::None, slow] {
        link.set(usual);
        pause(3.0 + fastrand::f64() * 4.0).await;
        link.set(Fault::BlackHole);
        let recover = async {
            pause(2.0).await;
            link.set(usual);
        };
        if !tokio::join!(connection.is_answered(), recover).0 {
            return 1.0;
        }
    }
    0.0
}

/// A stock client-go informer, through the restart of a replica and then an outage.
async fn informer(binary: &Path, server: &ApiServer, report: &mut Report) {
    let program = go::build("peers", "./informer", "client-go-informer");
    let link = Proxy::to(server.address);
    let start = async || {
        let kubeconfig = Kubeconfig::for_go(link.address, "hub");
        Hub::start(binary, &kubeconfig, &["--standalone", LISTEN], &[]).await
    };
    let mut old = start().await;
    let service = Service::to(old.caller().await.proxy).await;
    let folder = Scratch::default();
    let kubeconfig = Kubeconfig::for_go(link.address, "informer");
    let mut command = Command::new(program);
    command.env("KUBECONFIG", folder.write("kubeconfig", kubeconfig.text()));
    use_proxy(&mut command, Some(&Caller::of(service.address).url()));
    let informer = Process::spawn(&mut command, folder.path("log"));
    let time_to_see = async |value: &str| {
        let made = now();
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"value": value}});
        server
            .api()
            .apply(&format!("{CONFIG_MAPS}/watched"), &object)
            .await;
        until(
            async || informer.log(),
            |log| log.contains(&format!("saw {value}.")),
        )
        .await;
        now() - made
    };
    let lists = || {
        server
            .audit("informer")
            .iter()
            .filter(|request| request.is_full_list())
            .count()
    };
    time_to_see("first").await;
    // client-go lists again after a watch that has lasted less than a second.
    pause(2.0).await;

    let lists_before = lists();
    let new = start().await;
    service.switch_to(new.caller().await.proxy);
    old.stop().await;
    report.one(
        "an informer sees a change after its replica has stopped",
        time_to_see("second").await,
        "s",
        None,
    );
    let relists = (lists() - lists_before) as f64;
    report.one(
        "its lists for that",
        relists,
        "",
        Some(("none", relists == 0.0)),
    );

    link.set(Fault::BlackHole);
    new.cluster_shows(
        "default",
        json!({"state": "Unreachable", "callers": {"released": 1}}),
    )
    .await;
    link.set(Fault::None);
    report.one(
        "it sees a change after an outage, with its own backoff",
        time_to_see("third").await,
        "s",
        None,
    );
}
