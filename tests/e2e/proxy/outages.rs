//! Whom the proxy releases, and whom it leaves alone.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use testbed::{
    ApiServer, Fault, Hub, Kubeconfig, Kubectl, Proxy, fixtures::*, pki::Authority, until, until_eq,
};
use tokio::net::TcpListener;

use super::{LISTEN, Single, assert_refused};
use crate::{bed::*, support::*};

/// With these, only a caller can make the hub look at a cluster.
const NO_IDLE_TIMERS: [&str; 2] = ["--probe-interval=1h", "--keepalive-interval=1h"];

#[tokio::test]
async fn kubectl_works_through_the_proxy_and_is_released_from_a_lost_cluster() {
    let Single {
        hub, caller, link, ..
    } = Single::start(&[]).await;
    let kubectl = Kubectl::new(&Kubeconfig::for_go(link.address, "kubectl"), &caller);
    let get = ["get", "configmap", "proxied", "-o=jsonpath={.data.value}"];
    kubectl
        .apply(&config_maps(["proxied"], "first"))
        .await
        .unwrap();
    let mut watch = kubectl.spawn(&[&get[..], &["--watch"]].concat());
    until_eq(async || watch.log(), "first").await;
    kubectl
        .apply(&config_maps(["proxied"], "second"))
        .await
        .unwrap();
    until_eq(async || watch.log(), "firstsecond").await;

    link.set(Fault::BlackHole);
    let error = kubectl.run(&get).await.unwrap_err();
    assert!(
        error.contains("clusterhub: cluster default/default is unreachable: "),
        "{error}"
    );
    until(async || watch.exited(), Option::is_some).await;
    let callers = hub.cluster("default").await["callers"].take();
    let [released, refused] = ["released", "refused"].map(|name| callers[name].as_f64().unwrap());
    assert!(released >= 1.0 && refused >= 1.0, "{callers}");
    assert_eq!(
        hub.metric("clusterhub_proxy_cluster_released_total", "default")
            .await,
        released
    );
    let (_, described) = command(&["describe", "default", "--server", &hub.url]).await;
    let line = format!("0 connected, {released} released, {refused} refused; refusing now");
    assert!(described.contains(&line), "{described}");
    let (_, wide) = command(&["status", "-o=wide", "--server", &hub.url]).await;
    assert!(
        wide.contains("CALLERS") && wide.contains(" 0 (refusing) "),
        "{wide}"
    );

    link.set(Fault::None);
    until_eq(async || kubectl.run(&get).await, Ok("second".to_owned())).await;
}

#[tokio::test]
async fn a_caller_that_hears_nothing_is_released_without_the_idle_timers() {
    let Single {
        hub,
        caller,
        link,
        target,
    } = Single::start(&NO_IDLE_TIMERS).await;
    let mut connection = caller.connect(&target).await.unwrap();
    link.set(Fault::BlackHole);
    until_eq(async || connection.is_answered().await, false).await;
    assert_refused(
        &caller.refusal(&target).await,
        503,
        "cluster default/default",
    );
    assert_eq!(hub.cluster("default").await["state"], "Healthy");
}

#[tokio::test]
async fn one_silent_cluster_has_the_others_with_callers_checked() {
    let links = [(); 3].map(|()| Proxy::to(ApiServer::shared().address));
    let mut kubeconfig = Kubeconfig::default();
    for (name, link) in ["a", "b", "c"].into_iter().zip(&links) {
        kubeconfig = kubeconfig.with(name, &link.url(), admin("grouped"));
    }
    // An alarm brings a link's idle check forward by half at most.
    let args = [
        "--standalone",
        LISTEN,
        "--probe-interval=40s",
        "--keepalive-interval=40s",
    ];
    let hub = start_hub(&kubeconfig, &args).await;
    let caller = hub.caller().await;
    let [a, b, c] = links.each_ref().map(|link| link.address.to_string());
    let mut asking = caller.connect(&a).await.unwrap();
    // Without a stream, a link has no idle check.
    drop(caller.connect(&b).await.unwrap());
    let mut spared = caller.connect(&c).await.unwrap();

    links[0].set(Fault::BlackHole);
    links[1].set(Fault::BlackHole);
    assert!(!asking.is_answered().await);
    hub.cluster_shows("b", json!({"callers": {"refusing": true, "refused": 0}}))
        .await;
    assert!(spared.is_answered().await);
}

#[tokio::test]
async fn a_cluster_that_the_breaker_has_lost_is_refused_at_once_and_demand_brings_it_back() {
    let slow_backoff = ["--backoff-initial=100ms", "--backoff-max=1h"];
    let Single {
        hub,
        caller,
        link,
        target,
    } = Single::start(&slow_backoff).await;
    link.set(Fault::BlackHole);
    hub.reaches("default", "Unreachable").await;
    // The black hole accepts connections, so only the breaker's verdict can refuse this one.
    assert_refused(&caller.refusal(&target).await, 503, "is unreachable");

    link.set(Fault::None);
    until(async || caller.connect(&target).await, Result::is_ok)
        .await
        .unwrap();
    hub.reaches("default", "Healthy").await;
}

#[tokio::test]
async fn a_cluster_that_the_hub_has_found_again_is_not_refused_until_the_next_trial() {
    let rare_trials = [
        "--backoff-initial=10m",
        "--backoff-max=10m",
        "--failure-threshold=1",
    ];
    let Single {
        hub,
        caller,
        link,
        target,
    } = Single::start(&rare_trials).await;
    link.set(Fault::BlackHole);
    hub.reaches("default", "Unreachable").await;
    let dials = link.dials().len();
    assert_refused(&caller.refusal(&target).await, 503, "is unreachable");
    until(async || link.dials().len(), |now| *now > dials).await;

    link.set(Fault::None);
    hub.act("default", "probe").await;
    hub.reaches("default", "Healthy").await;
    caller.connect(&target).await.unwrap();
}

#[tokio::test]
async fn a_slow_link_an_idle_watch_and_a_slow_webhook_cut_nothing() {
    let server = ApiServer::shared();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    server.api().namespace("patient").await;
    silent_webhook(&server.api(), "patient", listener.local_addr().unwrap(), 9).await;
    let link = Proxy::to(server.address);
    let kubeconfig = Kubeconfig::for_go(link.address, "patient");
    let hub = Hub::start(
        Path::new(BINARY),
        &kubeconfig,
        &["--standalone", LISTEN],
        &[],
    )
    .await;
    let caller = hub.caller().await;
    let mut idle = caller.connect(&link.target()).await.unwrap();
    link.set(Fault::Delay(ms(300)));
    let kubectl = Kubectl::new(&kubeconfig, &caller);
    let mut watch = kubectl.spawn(&["get", "configmaps", "-n=patient", "--watch"]);
    let created = kubectl
        .run(&["create", "configmap", "slow", "-n=patient"])
        .await;
    assert!(created.unwrap_err().contains("failed calling webhook"));
    assert!(watch.exited().is_none(), "{}", watch.log());
    assert!(idle.is_answered().await);
    assert_eq!(hub.metric("clusterhub_proxy_released_total", "").await, 0.0);
}

#[tokio::test]
async fn a_clusters_own_slower_settings_carry_its_callers_through_a_stall() {
    let bed = Bed::new(&[]).await;
    let patient = bed.register("patient", &bed.server).await;
    let usual = bed.register("usual", &bed.server).await;
    let slower = json!({"spec": {"health": {"keepaliveTimeout": "2m"}}});
    bed.patch(&cluster("patient"), &slower).await;
    let hub = bed.hub(&[LISTEN]).await;
    hub.summary_shows(json!({"states": {"Healthy": 2}})).await;
    let caller = hub.caller().await;
    let mut kept = caller.connect(&patient.address.to_string()).await.unwrap();
    let cut = caller.connect(&usual.address.to_string()).await.unwrap();

    patient.set(Fault::BlackHole);
    usual.set(Fault::BlackHole);
    cut.until_closed().await;
    hub.reaches("usual", "Unreachable").await;
    patient.set(Fault::None);
    assert!(kept.is_answered().await);
}

#[tokio::test]
async fn a_cluster_that_answers_stays_open_whatever_the_hub_makes_of_it() {
    let bed = Bed::new(&[]).await;
    let links = [(); 4].map(|()| Proxy::to(bed.server.address));
    let urls = links.each_ref().map(Proxy::url);
    let plugin = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "x"}});
    let other_authority = STANDARD.encode(Authority::new("other").pem());
    let cases = [
        (
            "rejected",
            Kubeconfig::with_token(&urls[0], "wrong"),
            "Unreachable",
        ),
        (
            "plugin",
            Kubeconfig::default().with("a", &urls[1], plugin),
            "Invalid",
        ),
        (
            "untrusted",
            Kubeconfig::of(&urls[2], "a").set("certificate-authority-data", other_authority),
            "Unreachable",
        ),
        ("suspended", Kubeconfig::of(&urls[3], "a"), "Suspended"),
    ];
    for (name, kubeconfig, _) in &cases {
        register(&bed, name, kubeconfig, json!({})).await;
    }
    let suspension = json!({"spec": {"suspend": true}});
    bed.patch(&cluster("suspended"), &suspension).await;
    let witness = bed.register("witness", &bed.server).await;
    let hub = bed.hub(&[LISTEN]).await;
    let caller = hub.caller().await;
    let mut connections = Vec::new();
    for ((name, _, state), link) in cases.iter().zip(&links) {
        hub.reaches(name, state).await;
        connections.push(caller.connect(&link.address.to_string()).await.unwrap());
    }

    // Long enough for each link to have been checked, and found lost if it were going to be.
    let witnessed = caller.connect(&witness.address.to_string()).await.unwrap();
    witness.set(Fault::BlackHole);
    witnessed.until_closed().await;
    hub.reaches("witness", "Unreachable").await;
    for connection in &mut connections {
        assert!(connection.is_answered().await);
    }
    assert_eq!(
        links[3].dials().len(),
        1,
        "the hub itself dialled a suspended cluster"
    );
}
