//! The gateway when a cluster, a replica or the management cluster is in trouble, or a caller
//! greedy.

use serde_json::json;
use testbed::{
    Api, Fault, Kubectl,
    fixtures::*,
    kubelet::Kubelet,
    mock::{Reply, reply},
    process::Scratch,
    until, until_eq,
};

use super::{A, Gated, WATCH, clients::echo_through_exec, ends_cleanly, may_proxy, replica};
use crate::{bed::*, support::*};

#[tokio::test]
async fn a_dead_cluster_ends_its_watches_and_is_refused_in_the_cheapest_form() {
    let gated = Gated::start(&[]).await;
    let kubectl = gated.kubectl().await;
    let watch = gated
        .dana
        .open("GET", &format!("{A}{WATCH}"), None)
        .await
        .unwrap();
    gated.link.set(Fault::BlackHole);
    let waiting = gated.dana.code("GET", &format!("{A}{NODES}")).await;
    assert_eq!((waiting, ends_cleanly(watch).await), (503, true));

    for (path, code) in [(NODES, 503), (WATCH, 429)] {
        let path = format!("{A}{path}");
        let answer = gated.dana.open("GET", &path, None).await.unwrap();
        assert_eq!(answer.headers().get("retry-after"), None);
        let status = gated.dana.request("GET", &path, None).await.1;
        assert_eq!(
            [&status["kind"], &status["code"]],
            [&json!("Status"), &json!(code)]
        );
        assert_says(&status["message"], "cluster default/a is Unreachable (");
    }
    let refusal = kubectl.run(&["get", "nodes"]).await.unwrap_err();
    assert!(refusal.contains("default/a is Unreachable"), "{refusal}");
    assert_eq!(
        gated.dana.code("GET", "/clusters/default/absent/api").await,
        503
    );

    gated.link.set(Fault::None);
    until_eq(
        async || gated.dana.code("GET", &format!("{A}{NODES}")).await,
        200,
    )
    .await;
}

#[tokio::test]
async fn a_greedy_caller_starves_neither_the_hub_nor_another_caller() {
    let gated = Gated::start(&["--gateway-max-cluster-streams=240"]).await;
    let watch = format!("{A}{WATCH}");
    let mut unread = Vec::new();
    let refusal = loop {
        let answer = gated.dana.open("GET", &watch, None).await.unwrap();
        if answer.status() != 200 || unread.len() > 240 {
            break answer;
        }
        unread.push(answer);
    };
    // More than one HTTP/2 connection to an API server can hold.
    assert_eq!((unread.len(), refusal.status().as_u16()), (120, 429));
    assert_eq!(refusal.headers()["retry-after"], "1");

    let lee = gated.caller("lee", may_proxy(&["get"], &[])).await;
    assert_eq!(lee.code("GET", &format!("{A}/version")).await, 200);
    gated.bed.post(NODES, &node(0)).await;
    gated
        .hub
        .cluster_shows("a", json!({"nodes": {"total": 1}}))
        .await;
    gated.hub.probes("a", 3).await;
    assert_eq!(gated.hub.code("GET", "/healthz").await, 200);
    assert_no_warning(&gated.hub);

    drop(unread);
    until_eq(
        async || gated.dana.code("GET", &format!("{A}/version")).await,
        200,
    )
    .await;
}

#[tokio::test]
async fn what_a_caller_is_answered_causes_no_verdict() {
    let gated = Gated::start(&["--probe-interval=1h"]).await;
    let answer = |line: &str| Some(reply(line.split_once("/code/")?.1[..3].parse().ok()?, "{}"));
    let mock = gated.mock("m", answer).await;
    settle_without_probes(&gated).await;
    let before = (
        mock.count("readyz"),
        gated.hub.cluster("m").await["transitions"].clone(),
    );
    for (answered, passed_on) in [(429, 429), (401, 503), (500, 500)] {
        let path = format!("/clusters/default/m/code/{answered}");
        assert_eq!(gated.dana.code("GET", &path).await, passed_on);
    }
    settle_without_probes(&gated).await;
    assert_eq!(
        (
            mock.count("readyz"),
            gated.hub.cluster("m").await["transitions"].clone()
        ),
        before
    );
}

/// Lets some of the hub's time pass, by asking another cluster for probes.
async fn settle_without_probes(gated: &Gated) {
    for _ in 0..4 {
        gated.hub.act("a", "probe").await;
    }
}

#[tokio::test]
async fn reads_outlast_the_management_cluster_and_writes_do_not() {
    let gated = Gated::start(&[]).await;
    let nodes = format!("{A}{NODES}");
    gated.dana.post(&nodes, &node(0)).await;
    gated.dana.get(&nodes).await;
    gated.bed.uplink.set(Fault::Refuse);
    until_eq(async || gated.dana.code("POST", &nodes).await, 503).await;
    assert_eq!(gated.dana.items(&nodes).await.len(), 1);
}

async fn a_cluster_of_two(bed: &Bed) -> String {
    let of_two = async || {
        let clusters = bed.items(CLUSTERS).await;
        let owned = clusters.iter().find(|cluster| {
            let (name, status) = (&cluster["metadata"]["name"], &cluster["status"]);
            name != "a" && status["replica"] == "two" && status["state"] == "Healthy"
        });
        owned.map(|cluster| cluster["metadata"]["name"].as_str().unwrap().to_owned())
    };
    until(of_two, Option::is_some).await.unwrap()
}

#[tokio::test]
async fn a_read_that_its_stopping_owner_drops_is_answered_by_the_next_owner() {
    let gated = Gated::start(&["--leader-elect", "--replica-id=one"]).await;
    let folder = Scratch::default();
    let mut two = replica(&gated.bed, &folder, &["--leader-elect", "--replica-id=two"]).await;
    let (is_holding, mut seen_holding) = tokio::sync::watch::channel(false);
    let hold_the_first = move |line: &str| {
        line.contains("/held").then(|| {
            let is_first = !is_holding.send_replace(true);
            Reply {
                headers: vec![("content-length", "2".into())],
                stalls: is_first,
                ..reply(200, if is_first { "{" } else { "{}" })
            }
        })
    };
    let mut mocks = Vec::new();
    for number in 0..12 {
        mocks.push(
            gated
                .mock(&format!("c{number}"), hold_the_first.clone())
                .await,
        );
    }
    let path = format!(
        "/clusters/default/{}/held",
        a_cluster_of_two(&gated.bed).await
    );

    let stop_the_owner = async {
        seen_holding
            .wait_for(|is_holding| *is_holding)
            .await
            .unwrap();
        two.stop().await;
    };
    let (answer, ()) = tokio::join!(gated.dana.request("GET", &path, None), stop_the_owner);
    assert_eq!(answer.0, 200, "{}", answer.1);
}

#[tokio::test]
async fn any_replica_serves_any_cluster_also_for_exec_and_after_a_handover() {
    let mut gated = Gated::start(&["--leader-elect", "--replica-id=one"]).await;
    let folder = Scratch::default();
    let mut two = replica(&gated.bed, &folder, &["--leader-elect", "--replica-id=two"]).await;
    let names: Vec<String> = (0..12).map(|number| format!("c{number}")).collect();
    let mut links = Vec::new();
    for name in &names {
        links.push(gated.bed.register(name, &gated.bed.server).await);
    }
    let remote = a_cluster_of_two(&gated.bed).await;
    let _kubelet = Kubelet::start(&gated.bed).await;
    let kubectl: Kubectl = gated.kubectl().await;
    kubectl
        .run(&["config", "use-context", &format!("default/{remote}")])
        .await
        .unwrap();
    kubectl
        .apply(&config_maps(["forwarded"], "1"))
        .await
        .unwrap();
    assert_eq!(echo_through_exec(&kubectl, "true").await, "typed");
    two.logs(r#""code":101"#).await;
    assert_eq!(gated.bed.code("GET", &config_map("forwarded")).await, 200);
    let at_two = Api::new(&two.gateway_url().await, None).with_token(&gated.token);
    for name in &names {
        at_two
            .shows(
                &format!("/clusters/default/{name}/version"),
                json!({"major": "1"}),
            )
            .await;
    }

    let watch = format!("/clusters/default/{remote}{WATCH}");
    let open = gated.dana.open("GET", &watch, None).await.unwrap();
    two.stop().await;
    assert!(ends_cleanly(open).await);
    assert_eq!(
        gated.dana.open("GET", &watch, None).await.unwrap().status(),
        200
    );
    gated.hub.stop().await;
}
