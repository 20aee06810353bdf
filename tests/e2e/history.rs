//! Outages and availability, through crashes and handovers.
//!
//! Each recorded time is checked against the moments between which it must lie, not a tolerance.

use std::{ops::RangeInclusive, os::unix::fs::MetadataExt};

use jiff::Timestamp;
use serde_json::{Value, json};
use testbed::{ApiServer, Fault, Hub, Kubeconfig, Proxy, process::Scratch, until, until_eq};

use crate::{access_control::may, bed::*, support::*};

type Moments = RangeInclusive<i64>;

fn now() -> i64 {
    Timestamp::now().as_second()
}

fn second(time: &Value) -> i64 {
    time.as_str()
        .unwrap()
        .parse::<Timestamp>()
        .unwrap()
        .as_second()
}

async fn outages(hub: &Hub, name: &str) -> Vec<Value> {
    hub.items(&format!("/api/v1/clusters/default/{name}/outages?since=1h"))
        .await
}

async fn availability(hub: &Hub, name: &str, range: &Moments) -> Value {
    let [since, until] =
        [range.start(), range.end()].map(|at| Timestamp::from_second(*at).unwrap());
    let all = hub
        .items(&format!("/api/v1/availability?since={since}&until={until}"))
        .await;
    all.into_iter()
        .find(|cluster| cluster["name"] == name)
        .unwrap()
}

/// Gives the moments between which the outage must start: the last good probe, and the fault.
async fn cut_off(hub: &Hub, name: &str, link: &Proxy, fault: Fault) -> Moments {
    let probed = until(
        async || hub.cluster(name).await["probe"]["lastSuccess"].take(),
        Value::is_string,
    );
    let earliest = second(&probed.await);
    link.set(fault);
    // A probe's answer may be on its way.
    let latest = now() + 1;
    hub.reaches(name, "Unreachable").await;
    earliest..=latest
}

async fn restore(hub: &Hub, name: &str, link: &Proxy) -> Moments {
    let earliest = now();
    link.set(Fault::None);
    hub.reaches(name, "Healthy").await;
    earliest..=now()
}

#[track_caller]
fn assert_between(outage: &Value, start: &Moments, end: &Moments) {
    let is_right =
        start.contains(&second(&outage["start"])) && end.contains(&second(&outage["end"]));
    assert!(is_right, "{outage} is not within {start:?} and {end:?}");
}

async fn until_stored(bed: &Bed, name: &str, state: &str, replica: &str) {
    bed.status(name, json!({"state": state, "replica": replica}))
        .await;
}

#[tokio::test]
async fn a_night_with_a_crash_and_a_handover_is_reported_as_it_happened() {
    let bed = Bed::new(&[]).await;
    let _steady = bed.register("steady", &bed.server).await;
    let long = bed.register("long", &bed.server).await;
    let ship = bed.register("ship", &bed.server).await;
    let shop = bed.register("shop", &bed.server).await;
    let profile = json!({
        "clusterSelector": {"matchLabels": {"name": "shop"}},
        "expectedOffline": [{"from": "00:00", "to": "24:00"}],
    });
    bed.apply(&link_profile("shops"), &own_object("LinkProfile", profile))
        .await;
    let leases = [
        "--leader-elect-lease-duration=5s",
        "--leader-elect-renew-deadline=4s",
    ];
    let start = async |id| {
        bed.hub(&[&["--leader-elect", "--replica-id", id], &leases[..]].concat())
            .await
    };
    let first = start("first").await;
    first.summary_shows(json!({"states": {"Healthy": 4}})).await;
    let evening = now();

    let long_start = cut_off(&first, "long", &long, Fault::BlackHole).await;
    let shop_start = cut_off(&first, "shop", &shop, Fault::Refuse).await;
    let mut flaps = Vec::new();
    for _ in 0..3 {
        let start = cut_off(&first, "ship", &ship, Fault::Refuse).await;
        flaps.push((start, restore(&first, "ship", &ship).await));
    }
    settle(&first, "steady").await;
    until_stored(&bed, "long", "Unreachable", "first").await;
    drop(first);
    let killed = now();
    let mut second_hub = start("second").await;
    until_stored(&bed, "steady", "Healthy", "second").await;
    until_stored(&bed, "long", "Unreachable", "second").await;
    let third = start("third").await;
    until_eq(async || third.code("GET", "/readyz").await, 200).await;
    second_hub.stop().await;
    until_stored(&bed, "long", "Unreachable", "third").await;
    let long_end = restore(&third, "long", &long).await;
    let shop_end = restore(&third, "shop", &shop).await;
    let night = evening..=now();

    let [long_outage] = &outages(&third, "long").await[..] else {
        panic!("it was divided")
    };
    assert_between(long_outage, &long_start, &long_end);
    assert_eq!(long_outage["expected"], false);
    let [shop_outage] = &outages(&third, "shop").await[..] else {
        panic!("it was divided")
    };
    assert_between(shop_outage, &shop_start, &shop_end);
    assert_eq!(
        [&shop_outage["expected"], &shop_outage["reason"]],
        [&json!(true), &json!("ConnectionRefused")]
    );
    let recorded = outages(&third, "ship").await;
    assert_eq!(recorded.len(), flaps.len());
    for (outage, (start, end)) in recorded.iter().zip(&flaps) {
        assert_between(outage, start, end);
    }
    assert_eq!(availability(&third, "shop", &night).await["downSeconds"], 0);
    // No replica takes over before the Lease of the killed one has run out.
    let unwatched = availability(&third, "steady", &(killed + 1..=killed + 4)).await;
    assert_eq!(
        [&unwatched["unobservedSeconds"], &unwatched["upSeconds"]],
        [3, 0]
    );
    let steady = availability(&third, "steady", &night).await;
    assert!(
        steady["upSeconds"].as_i64() > Some(0) && steady["outages"] == 0,
        "{steady}"
    );

    let cli = async |args: &[&str]| {
        command(&[&["outages", "--server", &third.url], args].concat())
            .await
            .1
    };
    let fleet = cli(&["--since=1h"]).await;
    assert!(
        fleet.starts_with("2 of 4 clusters had outages") && fleet.contains("1 more went offline"),
        "{fleet}"
    );
    assert!(
        fleet
            .lines()
            .nth(3)
            .unwrap()
            .starts_with("default    long    1"),
        "{fleet}"
    );
    let one = cli(&["long"]).await;
    assert!(
        one.contains(long_outage["start"].as_str().unwrap()),
        "{one}"
    );
    let grouped: Value =
        serde_json::from_str(&cli(&["--by=name", "-l=name=ship", "-o=json"]).await).unwrap();
    assert_eq!(grouped["items"][0]["outages"], 3);
}

#[tokio::test]
async fn a_quiet_fleet_and_a_restart_write_nothing_for_a_cluster_and_the_gap_is_unobserved() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let hub = bed.hub(&[]).await;
    bed.status("a", json!({"state": "Healthy"})).await;
    settle(&hub, "a").await;
    let written = bed.count("hub", "patch", "workloadclusters");
    let watched = now();
    let heartbeats = async || bed.count("hub", "patch", "leases");
    let before = heartbeats().await;
    until(heartbeats, |count| *count > before + 1).await;
    drop(hub);
    let killed = now();
    until(async || now(), |now| *now > killed + 2).await;

    let hub = bed.hub(&[]).await;
    hub.cluster_shows("a", json!({"stale": false})).await;
    settle(&hub, "a").await;
    assert_eq!(bed.count("hub", "patch", "workloadclusters"), written);
    assert_eq!(
        availability(&hub, "a", &(watched..=watched + 4)).await["upSeconds"],
        4
    );
    assert_eq!(
        availability(&hub, "a", &(killed..=killed + 2)).await["unobservedSeconds"],
        2
    );
    assert_eq!(
        availability(&hub, "a", &(now() - 1..=now())).await["upSeconds"],
        1
    );
}

#[tokio::test]
async fn an_outage_during_a_management_outage_is_stored_afterwards() {
    let bed = Bed::new(&[]).await;
    let link = bed.register("a", &bed.server).await;
    // Without a cluster that still answers, the fault would be the hub's own.
    let _steady = bed.register("steady", &bed.server).await;
    let mut hub = bed.hub(&[]).await;
    let before = bed.status("a", json!({"state": "Healthy"})).await;
    bed.uplink.set(Fault::Refuse);
    let start = cut_off(&hub, "a", &link, Fault::Refuse).await;
    // A history counts whole seconds.
    tokio::time::sleep(ms(1000)).await;
    let end = restore(&hub, "a", &link).await;
    bed.uplink.set(Fault::None);
    let history = async || bed.get(&cluster("a")).await["status"]["history"].take();
    until(history, |history| *history != before["status"]["history"]).await;
    hub.stop().await;

    let hub = bed.hub(&["--replica-id=other"]).await;
    hub.reaches("a", "Healthy").await;
    assert_between(&outages(&hub, "a").await[0], &start, &end);
}

#[tokio::test]
async fn a_later_releases_history_is_left_as_it_is() {
    let bed = Bed::new(&[]).await;
    let link = bed.register("a", &bed.server).await;
    let path = format!("{}/status", cluster("a"));
    let later = json!({"history": r#"{"version":2}"#});
    bed.patch(&path, &json!({"status": later})).await;
    link.set(Fault::Refuse);
    let hub = bed.hub(&[]).await;
    bed.status("a", condition("HistoryKept", "Unreadable"))
        .await;
    hub.cluster_shows("a", condition("HistoryKept", "Unreadable"))
        .await;
    bed.assert_has(&path, &json!({"status": later})).await;

    bed.patch(&path, &json!({"status": {"history": null}}))
        .await;
    until_eq(async || outages(&hub, "a").await.len(), 1).await;
}

#[tokio::test]
async fn a_crd_that_drops_a_field_is_named_by_the_hub_and_by_commands() {
    let bed = Bed::new(&[]).await;
    let path =
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/workloadclusters.clusterhub.dev";
    let mut versions = bed.get(path).await["spec"]["versions"].take();
    let status = versions[0].pointer_mut("/schema/openAPIV3Schema/properties/status/properties");
    status.unwrap().as_object_mut().unwrap().remove("history");
    let spec = versions[0].pointer_mut("/schema/openAPIV3Schema/properties/spec/properties");
    let spec = spec.unwrap().as_object_mut().unwrap();
    spec.retain(|field, _| !["maintenance", "agent"].contains(&field.as_str()));
    bed.patch(path, &json!({"spec": {"versions": versions}}))
        .await;
    let _link = bed.register("a", &bed.server).await;
    let hub = bed.hub(&[]).await;
    hub.logs("the CRD is too old to hold status.history").await;
    bed.status("a", json!({"state": "Healthy"})).await;

    let kubeconfig = hub.folder.path("kubeconfig");
    let maintenance = ["maintenance", "a", "--for=1h", "--server", &hub.url];
    let join = [
        "join",
        "b",
        "--hub-url=ws://hub.invalid",
        "--kubeconfig",
        &kubeconfig,
    ];
    for (args, field) in [(maintenance, "spec.maintenance"), (join, "spec.agent")] {
        let (code, output) = command(&args).await;
        let is_named = output.contains(&format!("the CRD is too old to hold {field}"));
        assert!(code == 1 && is_named, "{output}");
    }
}

#[tokio::test]
async fn history_is_shown_only_to_those_who_may_list_the_cluster() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let mut hub = bed.hub(&["--auth=kubernetes"]).await;
    bed.status("a", json!({"state": "Healthy"})).await;
    let own = "/api/v1/clusters/default/a/outages";
    assert_eq!(hub.code("GET", own).await, 401);
    hub.sign_in(&bed.account("stranger", may(&["get"])).await);
    assert_eq!(hub.code("GET", own).await, 403);
    assert_eq!(hub.items("/api/v1/availability").await.len(), 0);
    let nobody = json!({"up": 0, "unobserved": 0});
    hub.shows("/api/v1/timeline?steps=1", json!({"items": [nobody]}))
        .await;

    hub.sign_in(&bed.account("viewer", may(&["list"])).await);
    assert_eq!(hub.items("/api/v1/availability").await.len(), 1);
    let maintenance = "/api/v1/clusters/default/a/maintenance";
    assert_eq!(hub.code("DELETE", maintenance).await, 403);
    for query in [
        "since=yesterday",
        "since=2999-01-01",
        "steps=201",
        "steps=2",
    ] {
        assert_eq!(
            hub.code("GET", &format!("/api/v1/availability?{query}"))
                .await,
            400,
            "{query}"
        );
    }
}

#[tokio::test]
async fn a_standalone_hub_keeps_history_suspensions_and_maintenance_through_a_crash() {
    let server = ApiServer::shared();
    let link = Proxy::to(server.address);
    let formula = "=cmd|'/c calc'!A0,\"x\";+1";
    let kubeconfig = Kubeconfig::default()
        .with("a", &link.url(), admin("keeper"))
        .with("b", &server.url(), admin("keeper"))
        .with(formula, &server.url(), admin("keeper"));
    let folder = Scratch::default();
    let flag = format!("--state-dir={}", folder.path("state"));
    let hub = start_hub(&kubeconfig, &["--standalone", &flag]).await;
    hub.summary_shows(json!({"states": {"Healthy": 3}})).await;
    let start = cut_off(&hub, "a", &link, Fault::BlackHole).await;
    let (code, output) = command(&["run", "--standalone", "--listen=127.0.0.1:0", &flag]).await;
    assert!(
        code == 1 && output.contains("another hub is using it"),
        "{output}"
    );
    hub.act("b", "suspend").await;
    let maintenance = json!({"for": "1h", "note": "new router"});
    let down = hub
        .post("/api/v1/clusters/default/a/maintenance", &maintenance)
        .await;
    drop(hub);

    let hub = start_hub(&kubeconfig, &["--standalone", &flag]).await;
    let restarted = hub.cluster("a").await;
    for field in ["state", "since", "maintenance", "expectedOffline"] {
        assert_eq!(restarted[field], down[field], "{field}");
    }
    assert_eq!(hub.cluster("b").await["state"], "Suspended");
    let failures = async || hub.cluster("a").await["probe"]["consecutiveFailures"].as_u64();
    until(failures, |failures| *failures >= Some(2)).await;
    let end = restore(&hub, "a", &link).await;
    let [outage] = &outages(&hub, "a").await[..] else {
        panic!("it was divided")
    };
    assert_between(outage, &start, &end);
    let mode = std::fs::metadata(folder.path("state/shifts.json"))
        .unwrap()
        .mode();
    assert_eq!(mode & 0o077, 0);

    let (_, csv) = command(&["outages", "-o=CSV", "--server", &hub.url]).await;
    assert!(
        csv.contains("\ndefault,\"'=cmd|'/c calc'!A0,\"\"x\"\";'+1\","),
        "{csv}"
    );
}

#[tokio::test]
async fn a_context_is_unobserved_while_it_is_out_of_the_kubeconfig() {
    let url = ApiServer::shared().url();
    let only_a = Kubeconfig::default().with("a", &url, admin("absent"));
    let both = only_a.clone().with("b", &url, admin("absent"));
    let folder = Scratch::default();
    let flag = format!("--state-dir={}", folder.path("state"));
    let mut absence = 0..=0;
    for (kubeconfig, count) in [(&both, 2), (&only_a, 1)] {
        let mut hub = start_hub(kubeconfig, &["--standalone", &flag]).await;
        let started = now();
        hub.summary_shows(json!({"states": {"Healthy": count}}))
            .await;
        hub.probes("a", 8).await;
        absence = started..=now();
        hub.stop().await;
    }
    let hub = start_hub(&both, &["--standalone", &flag]).await;
    hub.cluster_shows("b", json!({"stale": false})).await;
    assert_eq!(availability(&hub, "b", &absence).await["upSeconds"], 0);
    assert_ne!(availability(&hub, "a", &absence).await["upSeconds"], 0);
}
