//! The hub's own faults are not the sites'.

use jiff::Timestamp;
use serde_json::{Value, json};
use testbed::{Fault, Hub, Kubeconfig, Proxy, until, until_eq, webhook::Webhook};

use super::{outages, region, register_all, total, until_all};
use crate::{bed::*, replicas::QUICK_LEASES, support::*};

async fn count_with_reason(hub: &Hub, reason: &str) -> usize {
    let clusters = hub.items("/api/v1/clusters").await;
    clusters
        .iter()
        .filter(|one| one["reason"] == reason)
        .count()
}

async fn has_own_fault(hub: &Hub) -> bool {
    hub.metric("clusterhub_own_fault", "").await == 1.0
}

#[tokio::test]
async fn the_loss_of_the_hubs_network_is_unobserved_and_hides_no_real_outage() {
    let bed = Bed::new(&[]).await;
    let north = region(&bed, "north", 3).await;
    let earlier = region(&bed, "earlier", 1).await;
    let later = region(&bed, "later", 1).await;
    let webhook = Webhook::start().await;
    let hub = bed.hub(&[&webhook.flag(), "--notify-after=2s"]).await;
    until_all(&hub, "Healthy", 5).await;
    earlier.set(Fault::Refuse);
    webhook.texts(1).await;
    let start = Timestamp::now();

    for link in [&bed.uplink, &north, &later] {
        link.set(Fault::BlackHole);
    }
    until_eq(async || count_with_reason(&hub, "HubFault").await, 4).await;
    assert!(has_own_fault(&hub).await);
    assert_eq!(
        hub.cluster("earlier-0").await["reason"],
        "ConnectionRefused"
    );
    let noticed = Timestamp::now();
    let unobserved = async || total(&hub, noticed).await;
    let during = until(unobserved, |total| {
        total["unobservedSeconds"].as_i64() >= Some(20)
    })
    .await;
    assert_eq!([&during["upSeconds"], &during["downSeconds"]], [0, 0]);

    bed.uplink.set(Fault::None);
    north.set(Fault::None);
    until_all(&hub, "Healthy", 3).await;
    hub.cluster_shows("later-0", json!({"reason": "ConnectTimeout"}))
        .await;
    assert!(!has_own_fault(&hub).await);
    assert_eq!(outages(&hub, "north-0").await, Vec::<Value>::new());
    assert_eq!(outages(&hub, "earlier-0").await.len(), 1);
    let real = until(
        async || outages(&hub, "later-0").await,
        |all| all.len() == 1,
    )
    .await;
    assert!(
        real[0]["start"]
            .as_str()
            .unwrap()
            .parse::<Timestamp>()
            .unwrap()
            > noticed
    );
    assert_eq!(total(&hub, start).await["affected"], 2);

    // The fault's start is told only if the management cluster answers before the fault has ended.
    let is_told = |texts: &String| {
        texts.contains("observes its clusters again")
            && texts.contains("default/later-0 is unreachable")
    };
    let texts = until(async || webhook.texts(1).await.join("\n"), is_told).await;
    assert!(!texts.contains("north"), "{texts}");
}

#[tokio::test]
async fn a_real_outage_of_the_whole_fleet_is_one_and_moves_no_cluster() {
    let bed = Bed::new(&[]).await;
    let north = region(&bed, "north", 12).await;
    let mut hubs = Vec::new();
    for name in ["one", "two"] {
        let args = [&["--leader-elect", "--replica-id", name], &QUICK_LEASES[..]].concat();
        hubs.push(bed.hub(&args).await);
    }
    until_shared(&bed, "Healthy", 12).await;
    let owners = owners_of(&bed, "Healthy").await;
    let start = Timestamp::now();
    north.set(Fault::Refuse);
    until_eq(
        async || owners_of(&bed, "Unreachable").await,
        owners.clone(),
    )
    .await;
    // Several times as long as a handover would take.
    let down = async || total(&hubs[0], start).await;
    let down = until(down, |total| total["downSeconds"].as_i64() >= Some(12 * 12)).await;
    assert_eq!(down["affected"], 12);
    assert_eq!(owners_of(&bed, "Unreachable").await, owners);
    assert_eq!(count_with_reason(&hubs[0], "ConnectionRefused").await, 12);
    north.set(Fault::None);
    until_eq(async || owners_of(&bed, "Healthy").await, owners).await;
    for hub in &hubs {
        assert!(!hub.process.log().contains("lost its way"));
    }
}

/// The replica of each cluster whose status has this state.
async fn owners_of(bed: &Bed, state: &str) -> Vec<Value> {
    let mut clusters = bed.items(testbed::fixtures::CLUSTERS).await;
    clusters.retain(|cluster| cluster["status"]["state"] == state);
    Vec::from_iter(
        clusters
            .iter()
            .map(|cluster| cluster["status"]["replica"].clone()),
    )
}

/// Waits until both replicas have their shares, and each status names the one that tracks it.
async fn until_shared(bed: &Bed, state: &str, count: usize) {
    let is_shared = |owners: &Vec<Value>| {
        owners.len() == count
            && ["one", "two"]
                .iter()
                .all(|name| owners.contains(&json!(name)))
    };
    let mut last = Vec::new();
    let settled = async || {
        tokio::time::sleep(ms(1500)).await;
        let now = owners_of(bed, state).await;
        let is_settled = is_shared(&now) && now == last;
        last = now;
        is_settled
    };
    until_eq(settled, true).await;
}

#[tokio::test]
async fn a_replica_that_has_lost_its_way_out_hands_over_and_later_returns() {
    const SIZE: usize = 16;
    let bed = Bed::new(&[]).await;
    let url = "https://shop.invalid";
    let kubeconfig = Kubeconfig::of(url, "shop").set("tls-server-name", "localhost");
    register_all(&bed, "north", SIZE, &kubeconfig).await;
    // The replica returns when its first cluster answers, and tries these much later.
    for number in 0..SIZE / 2 {
        let patient = json!({"spec": {"health": {"backoffMax": "1m"}}});
        bed.patch(&cluster(&format!("north-{number}")), &patient)
            .await;
    }
    let exits = [(); 2].map(|()| Proxy::to(bed.server.address));
    let mut hubs = Vec::new();
    for (name, exit) in ["one", "two"].into_iter().zip(&exits) {
        let proxy = format!("http://user:p%40ss@{}", exit.address);
        let binary = binary_with(&[("HTTPS_PROXY", &proxy), ("NO_PROXY", "-")]);
        let args = [&["--leader-elect", "--replica-id", name], &QUICK_LEASES[..]].concat();
        hubs.push(start_hub_by(binary, &Timings::default(), &bed.kubeconfig(), &args).await);
    }
    let start = Timestamp::now();
    until_shared(&bed, "Healthy", SIZE).await;

    exits[0].set(Fault::BlackHole);
    until_eq(
        async || owners_of(&bed, "Healthy").await,
        vec![json!("two"); SIZE],
    )
    .await;
    assert_eq!(hubs[0].code("GET", "/readyz").await, 503);
    assert!(has_own_fault(&hubs[0]).await && !has_own_fault(&hubs[1]).await);
    assert_eq!(total(&hubs[1], start).await["outages"], 0);
    // Dials that fail at once let the backoff grow.
    exits[0].set(Fault::Refuse);
    // Longer than a Lease lasts, after which the replica could join again.
    hubs[1].probes("north-0", 25).await;
    assert_eq!(owners_of(&bed, "Healthy").await, vec![json!("two"); SIZE]);

    exits[0].set(Fault::None);
    until_shared(&bed, "Healthy", SIZE).await;
    assert_eq!(hubs[0].code("GET", "/readyz").await, 200);
    assert_eq!(total(&hubs[0], start).await["outages"], 0);
}

#[tokio::test]
async fn a_hub_without_enough_file_descriptors_blames_nobody_and_still_answers() {
    const SIZE: usize = 100;
    let server = pooled_server().await;
    let user = admin("a");
    let with = |all: Kubeconfig, number: usize| {
        all.with(&format!("c{number}"), &server.url(), user.clone())
    };
    let kubeconfig = (0..SIZE).fold(Kubeconfig::default(), with);
    let args = [
        "--standalone",
        "--probe-interval=10s",
        "--keepalive-interval=10s",
        "--sriov=false",
    ];
    let slow = [
        "--connect-timeout=30s",
        "--probe-timeout=30s",
        "--keepalive-timeout=30s",
    ];
    let start = Timestamp::now();
    let hub = start_hub_by(
        binary_with_open_files(80),
        &Timings::default(),
        &kubeconfig,
        &[&args[..], &slow].concat(),
    )
    .await;
    let judged = async || {
        [
            count_with_reason(&hub, "HubFault").await,
            count_with_reason(&hub, "Ready").await,
        ]
    };
    until(judged, |[unseen, ready]| {
        *unseen >= 40 && *ready >= 20 && unseen + ready == SIZE
    })
    .await;
    assert_eq!(
        testbed::Api::new(&hub.url, None)
            .code("GET", "/healthz")
            .await,
        200
    );
    assert_eq!(total(&hub, start).await["outages"], 0);
    until_eq(async || has_own_fault(&hub).await, true).await;
    hub.logs("limit on open files").await;
}
