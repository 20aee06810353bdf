//! Addresses that several clusters claim, and proxies behind the proxy.

use std::path::Path;

use serde_json::json;
use testbed::{
    ApiServer, Caller, Fault, Hub, Kubeconfig, Proxy, Service, fixtures::*, ports::free_port, until,
};

use super::{LISTEN, assert_refused};
use crate::{bed::*, support::*};

/// As a URL of the test bed's own proxy.
fn proxy_url(proxy: &Proxy) -> String {
    format!("http://user:p%40ss@{}", proxy.address)
}

#[tokio::test]
async fn a_clusters_own_proxy_is_taken_until_another_claims_the_address() {
    let bed = Bed::new(&[]).await;
    let [direct, site_proxy] = [(); 2].map(|()| Proxy::to(bed.server.address));
    let target = direct.address.to_string();
    let behind = Kubeconfig::of(&direct.url(), "a").set("proxy-url", proxy_url(&site_proxy));
    register(&bed, "behind", &behind, json!({})).await;
    let hub = bed.hub(&[LISTEN]).await;
    hub.reaches("behind", "Healthy").await;
    let caller = hub.caller().await;
    let mut chained = caller.connect(&target).await.unwrap();
    assert_eq!(direct.dials().len(), 0);

    register(
        &bed,
        "direct",
        &Kubeconfig::of(&direct.url(), "b"),
        json!({}),
    )
    .await;
    hub.reaches("direct", "Healthy").await;
    let mut unnamed = caller.connect(&target).await.unwrap();
    let by_name = caller.with_login("default.behind:");
    let mut named = by_name.connect(&target).await.unwrap();
    assert!(chained.is_answered().await);
    let streams = |count: u32| json!({"callers": {"streams": count}});
    let shown = hub.cluster_shows("behind", streams(2)).await;
    assert_eq!(shown["twins"], json!(null), "the routes differ");
    hub.cluster_shows("direct", streams(1)).await;

    site_proxy.set(Fault::BlackHole);
    assert!(!named.is_answered().await);
    assert_refused(
        &by_name.refusal(&target).await,
        503,
        "cluster default/behind",
    );
    assert!(unnamed.is_answered().await);
    caller.connect(&target).await.unwrap();
}

#[tokio::test]
async fn a_hasty_registration_cannot_have_anothers_callers_refused() {
    let bed = Bed::new(&[]).await;
    let link = bed.register("owner", &bed.server).await;
    link.set(Fault::Delay(ms(20)));
    register(
        &bed,
        "hasty",
        &Kubeconfig::of(&link.url(), "hasty"),
        json!({}),
    )
    .await;
    let hasty = json!({
        "limits": {"connectTimeout": "1ms"},
        "health": {"keepaliveTimeout": "1ms", "probeTimeout": "1ms", "failureThreshold": 1},
    });
    bed.patch(&cluster("hasty"), &json!({"spec": hasty})).await;
    let hub = bed.hub(&[LISTEN]).await;
    hub.cluster_shows(
        "hasty",
        json!({"state": "Unreachable", "reason": "ConnectTimeout"}),
    )
    .await;
    let mut connection = hub
        .caller()
        .await
        .connect(&link.address.to_string())
        .await
        .unwrap();
    hub.reaches("owner", "Healthy").await;
    hub.probes("owner", 8).await;
    assert!(connection.is_answered().await);
}

#[tokio::test]
async fn a_proxy_url_that_names_the_hub_does_not_loop() {
    let port = free_port();
    let service = Service::to(([127, 0, 0, 1], port).into()).await;
    for named_port in [port, service.address.port()] {
        let link = Proxy::to(ApiServer::shared().address);
        let kubeconfig = Kubeconfig::of(&link.url(), "circular")
            .set("proxy-url", format!("http://127.0.0.1:{named_port}"));
        let listen = format!("--proxy-listen=127.0.0.1:{port}");
        let hub = start_hub(&kubeconfig, &["--standalone", &listen]).await;
        hub.reaches("default", "Healthy").await;
        let caller = hub.caller().await;
        let target = link.address.to_string();
        let connection = caller.connect(&target).await.unwrap();
        assert!(hub.metric("clusterhub_proxy_streams", "").await < 8.0);

        link.set(Fault::BlackHole);
        connection.until_closed().await;
        link.set(Fault::None);
        until(async || caller.connect(&target).await, Result::is_ok)
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_hub_whose_own_https_proxy_is_itself_refuses_instead_of_looping() {
    let caller = Caller::of(([127, 0, 0, 1], free_port()).into());
    let listen = format!("--proxy-listen={}", caller.proxy);
    let url = caller.url();
    // Only the name is passed on. Nothing resolves or dials it.
    let kubeconfig = Kubeconfig::of("https://shop.invalid", "circular");
    let environment = [("HTTPS_PROXY", url.as_str()), ("NO_PROXY", "other.invalid")];
    let hub = Hub::start(
        Path::new(BINARY),
        &kubeconfig,
        &["--standalone", &listen],
        &environment,
    )
    .await;
    hub.cluster_shows("default", json!({"reason": "ProxyFailed"}))
        .await;
    assert_refused(
        &caller.refusal("shop.invalid:443").await,
        503,
        "ProxyFailed",
    );
    assert!(hub.metric("clusterhub_proxy_requests_total", "loop").await >= 1.0);
    assert_eq!(
        hub.metric("clusterhub_proxy_requests_total", "connected")
            .await,
        0.0
    );
}
