//! Three hub processes that share a fleet.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::{Value, json};
use testbed::{Fault, Hub, Kubeconfig, Proxy, fixtures::*, until, until_eq};

use crate::{bed::*, support::*};

const FLEET: usize = 18;
const QUICK_LEASES: [&str; 3] = [
    "--leader-elect-lease-duration=5s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=500ms",
];

/// It is the user of its own name in the audit log, behind its own link to the management cluster.
async fn replica(bed: &Bed, name: &str, args: &[&str]) -> (Hub, Proxy) {
    let uplink = Proxy::to(bed.server.address);
    let id = format!("--replica-id={name}");
    (
        start_hub(
            &Kubeconfig::of(&uplink.url(), name),
            &[&["--leader-elect", &id], args].concat(),
        )
        .await,
        uplink,
    )
}

async fn fleet(bed: &Bed) -> Vec<Proxy> {
    futures::future::join_all(
        (0..FLEET).map(async |number| bed.register(&format!("c{number}"), &bed.server).await),
    )
    .await
}

/// Waits until every cluster is healthy under one of these replicas, each has some, and gives each cluster's owner.
async fn shared_among(bed: &Bed, replicas: &[&str]) -> BTreeMap<String, String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let owners = async || -> BTreeMap<String, String> {
        let healthy = bed
            .api
            .items(CLUSTERS)
            .await
            .into_iter()
            .filter(|own| own["status"]["state"] == "Healthy");
        healthy
            .map(|own| {
                (
                    text(&own["metadata"]["name"]),
                    text(&own["status"]["replica"]),
                )
            })
            .collect()
    };
    let settled = |owners: &BTreeMap<String, String>| {
        owners.len() == FLEET
            && owners
                .values()
                .all(|owner| replicas.contains(&owner.as_str()))
    };
    until(owners, settled).await
}

/// Waits until the replicas track every cluster exactly once, and status says by whom.
async fn balanced(bed: &Bed, hubs: &[(&str, &Hub)], proxies: &[Proxy]) -> BTreeMap<String, String> {
    let leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
    let believed = |lease: &Value| {
        lease["metadata"]["annotations"]["clusterhub.dev/replicas"]
            .as_str()
            .unwrap()
            .split_terminator(',')
            .count()
    };
    until_eq(
        async || {
            bed.api
                .items(leases)
                .await
                .iter()
                .map(believed)
                .collect::<Vec<_>>()
        },
        vec![hubs.len(); hubs.len()],
    )
    .await;
    for (_, hub) in hubs {
        until(
            async || hub.items("/api/v1/clusters").await,
            |all| all.len() == FLEET && all.iter().all(|one| one["stale"] == false),
        )
        .await;
    }
    until(
        async || {
            proxies
                .iter()
                .map(Proxy::open_connections)
                .collect::<Vec<_>>()
        },
        |open| open.iter().all(|count| *count == 1),
    )
    .await;
    shared_among(bed, &hubs.iter().map(|(name, _)| *name).collect::<Vec<_>>()).await
}

#[tokio::test]
async fn replicas_share_the_fleet_and_take_over_at_default_timings() {
    let bed = Bed::new(&[]).await;
    let proxies = fleet(&bed).await;
    let token = bed
        .api
        .account("viewer", json!([{"apiGroups": ["clusterhub.dev"], "resources": ["*"], "verbs": ["list", "patch"]}]))
        .await;
    let start = async |name| {
        let (mut hub, uplink) = replica(&bed, name, &["--auth=kubernetes"]).await;
        hub.sign_in(&token);
        (hub, uplink)
    };
    let one = start("one").await;
    let mut two = start("two").await;
    let before = balanced(&bed, &[("one", &one.0), ("two", &two.0)], &proxies).await;
    settle(&one.0, "c0").await;
    assert!(
        !one.0.process.log().contains("is Connecting"),
        "a normal start gives no warning"
    );
    let events = bed
        .api
        .items("/api/v1/namespaces/default/events")
        .await
        .len();
    let three = start("three").await;
    let after = balanced(
        &bed,
        &[("one", &one.0), ("two", &two.0), ("three", &three.0)],
        &proxies,
    )
    .await;
    assert!(
        after
            .iter()
            .all(|(name, owner)| *owner == before[name] || owner == "three"),
        "only the newcomer's share moves"
    );

    let (name, owner) = after.iter().find(|(_, owner)| *owner != "one").unwrap();
    let path = format!("/api/v1/clusters/default/{name}");
    one.0
        .shows(
            &path,
            json!({"replica": owner, "caches": [{"resource": "nodes", "state": "Synced"}]}),
        )
        .await;
    one.0.post(&format!("{path}/probe"), &json!({})).await;
    assert_eq!(
        one.0
            .with_token("wrong")
            .request("GET", &format!("{path}/nodes"), None)
            .await
            .0,
        401
    );

    // These two bounds follow from the Lease timings, not from the machine's speed.
    let stopped = std::time::Instant::now();
    two.0.stop().await;
    let left = shared_among(&bed, &["one", "three"]).await;
    assert!(stopped.elapsed().as_secs() < 5, "{:?}", stopped.elapsed());
    let killed = std::time::Instant::now();
    drop(three);
    let orphan = left.iter().find(|(_, owner)| *owner == "three").unwrap().0;
    one.0
        .shows(
            &format!("/api/v1/clusters/default/{orphan}"),
            json!({"stale": true, "replica": "three"}),
        )
        .await;
    one.0
        .shows(
            "/api/v1/clusters",
            json!({"items": [{"name": orphan, "stale": true}]}),
        )
        .await;
    shared_among(&bed, &["one"]).await;
    assert!(killed.elapsed().as_secs() < 25, "{:?}", killed.elapsed());
    assert_eq!(
        bed.api
            .items("/api/v1/namespaces/default/events")
            .await
            .len(),
        events,
        "a handover is no event"
    );
}

#[tokio::test]
async fn a_partitioned_or_frozen_owner_writes_nothing_after_a_takeover() {
    let bed = Bed::new(&["hostendpoints.projectcalico.org"]).await;
    // Each replica's exec plugin gives its own token, so the audit log tells who wrote to the workload cluster.
    let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", r#"cat "${KUBECONFIG%/*}/identity""#]});
    let mut hubs = BTreeMap::new();
    for name in ["one", "two", "three"] {
        let token = bed
            .api
            .account(
                name,
                json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]),
            )
            .await;
        let started = replica(
            &bed,
            name,
            &[
                &QUICK_LEASES[..],
                &["--host-endpoints", "--insecure-kubeconfig-exec"],
            ]
            .concat(),
        )
        .await;
        started
            .0
            .folder
            .write("identity", json!({"status": {"token": token}}).to_string());
        until_eq(async || started.0.get("/readyz").await, "ok\n").await;
        hubs.insert(name.to_owned(), started);
    }
    register(
        &bed.api,
        "a",
        &Kubeconfig::default().with("a", &bed.server.url(), json!({"exec": plugin})),
        json!({}),
    )
    .await;
    let owner = async || {
        bed.status("a", json!({"state": "Healthy"})).await["status"]["replica"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let add_node = async |number: usize| {
        bed.api.post(NODES, &node(number)).await;
        bed.api
            .shows(
                &format!("/apis/projectcalico.org/v3/hostendpoints/node-{number}-auto-hep"),
                json!({}),
            )
            .await;
    };
    add_node(0).await;

    for (number, frozen) in [(1, false), (2, true)] {
        let old = until(owner, |owner| hubs.contains_key(owner)).await;
        let (hub, uplink) = &hubs[&old];
        let user = format!("system:serviceaccount:default:{old}");
        if frozen {
            hub.process.signal(Signal::STOP);
        }
        uplink.set(Fault::BlackHole);
        until(owner, |new| *new != old).await;
        let before = bed.writes(&user).len();
        add_node(number).await;
        // Work that only the old owner could still do.
        let new = &hubs[&owner().await].0;
        new.process.signal(Signal::STOP);
        bed.api.post(NODES, &node(number + 10)).await;
        hub.process.signal(Signal::CONT);
        hub.shows(
            "/api/v1/clusters/default/a/nodes",
            json!({"items": [{"name": format!("node-{}", number + 10)}]}),
        )
        .await;
        hub.probes("a", 2).await;
        new.process.signal(Signal::CONT);
        assert_eq!(
            (bed.writes(&user).len(), hub.get("/readyz").await),
            (before, json!("ok\n")),
            "it watches on, and writes nothing"
        );
        bed.api
            .shows(
                &format!(
                    "/apis/projectcalico.org/v3/hostendpoints/node-{}-auto-hep",
                    number + 10
                ),
                json!({}),
            )
            .await;
        hubs.remove(&old);
    }
}

#[tokio::test]
async fn a_rolling_restart_and_a_management_outage_lose_no_change() {
    let bed = Bed::new(&[]).await;
    let proxies = fleet(&bed).await;
    let names = ["r0", "r1", "r2", "r3", "r4", "r5"];
    let mut hubs = std::collections::VecDeque::new();
    for name in &names[..3] {
        hubs.push_back(replica(&bed, name, &QUICK_LEASES).await);
    }
    let selecting =
        json!({"clusterSelector": {"matchLabels": {"name": "c0"}}, "deletionPolicy": "Delete"});
    put_set(&bed.api, "set", &config_maps(["kept-0"], "1"), selecting).await;
    for round in 1..=3 {
        hubs.push_back(replica(&bed, names[round + 2], &QUICK_LEASES).await);
        put_source(
            &bed.api,
            "set",
            &config_maps(
                (0..=round).map(|number| format!("kept-{number}")),
                &round.to_string(),
            ),
        )
        .await;
        hubs.pop_front().unwrap().0.stop().await;
    }
    for number in 0..=3 {
        bed.api
            .shows(
                &format!("{CONFIG_MAPS}/kept-{number}"),
                json!({"data": {"value": "3"}}),
            )
            .await;
    }
    bed.api
        .shows(
            &format!("{SETS}/set"),
            json!({"status": condition("Ready", "Applied")}),
        )
        .await;
    let running: Vec<(&str, &Hub)> = names[3..]
        .iter()
        .copied()
        .zip(hubs.iter().map(|(hub, _)| hub))
        .collect();
    let owners = balanced(&bed, &running, &proxies).await;
    assert!(bed.writes("c0").iter().all(|write| write.verb != "delete"));

    let dials = || {
        proxies
            .iter()
            .map(|proxy| proxy.dials().len())
            .sum::<usize>()
    };
    let before = dials();
    hubs.iter()
        .for_each(|(_, uplink)| uplink.set(Fault::Refuse));
    let (_, owner) = running
        .iter()
        .find(|(name, _)| *name == owners["c0"])
        .unwrap();
    owner.probes("c0", 25).await;
    put_source(&bed.api, "set", &config_maps(["kept-0"], "after")).await;
    hubs.iter().for_each(|(_, uplink)| uplink.set(Fault::None));
    bed.api
        .shows(
            &format!("{CONFIG_MAPS}/kept-0"),
            json!({"data": {"value": "after"}}),
        )
        .await;
    assert_eq!(
        (balanced(&bed, &running, &proxies).await, dials()),
        (owners, before),
        "an outage moves nothing"
    );
}
