//! Hub processes that share a fleet.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};
use testbed::{Fault, Hub, Kubeconfig, Proxy, fixtures::*, until, until_eq};

use crate::{access_control::may, bed::*, support::*};

/// So many that the hashing leaves one of three replicas without any only once in 5,000 runs.
const FLEET: usize = 24;
/// The default.
const LEASE_DURATION: Duration = Duration::from_secs(15);
const EVENTS: &str = "/api/v1/namespaces/default/events";
pub const QUICK_LEASES: [&str; 3] = [
    "--leader-elect-lease-duration=5s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=500ms",
];

/// For each cluster, the replica that its status names.
type Owners = BTreeMap<String, String>;

/// In the audit log it is the user of its own name.
struct Replica {
    name: &'static str,
    hub: Hub,
    /// Its own link to the management cluster.
    uplink: Proxy,
}

impl Replica {
    async fn start(bed: &Bed, name: &'static str, args: &[&str]) -> Self {
        let uplink = Proxy::to(bed.server.address);
        let id = format!("--replica-id={name}");
        let args = [&["--leader-elect", &id], args].concat();
        let hub = start_hub(&Kubeconfig::of(&uplink.url(), name), &args).await;
        Self { name, hub, uplink }
    }

    /// With the default Lease timings and with access checks, as the chart runs it.
    async fn start_as_deployed(bed: &Bed, name: &'static str) -> Self {
        let mut replica = Self::start(bed, name, &["--auth=kubernetes"]).await;
        let token = bed.account("operator", may(&["list", "patch"])).await;
        replica.hub.sign_in(&token);
        replica
    }
}

/// The clusters `c0` to `c23`.
struct Fleet {
    bed: Bed,
    links: Vec<Proxy>,
}

impl Fleet {
    async fn new() -> Self {
        let bed = Bed::new(&[]).await;
        let register = async |number| bed.register(&format!("c{number}"), &bed.server).await;
        let links = join_all((0..FLEET).map(register)).await;
        // The tests tell the time by the probes of `c0`. The others' would only keep the machine busy.
        let spec = json!({
            "clusterSelector": {"matchExpressions": [{"key": "name", "operator": "NotIn", "values": ["c0"]}]},
            "health": {"probeInterval": "3s", "keepaliveInterval": "3s"},
        });
        bed.apply(&link_profile("calm"), &own_object("LinkProfile", spec))
            .await;
        Self { bed, links }
    }

    async fn owners_of_healthy_clusters(&self) -> Owners {
        let mut owners = Owners::new();
        for cluster in self.bed.items(CLUSTERS).await {
            let status = &cluster["status"];
            if status["state"] == "Healthy" {
                owners.insert(text(&cluster["metadata"]["name"]), text(&status["replica"]));
            }
        }
        owners
    }

    /// Waits until every cluster is healthy under one of these replicas, and each of them has some.
    async fn shared_among(&self, replicas: &[&Replica]) -> Owners {
        let names: BTreeSet<&str> = replicas.iter().map(|replica| replica.name).collect();
        let settled = |owners: &Owners| {
            let owning: BTreeSet<&str> = owners.values().map(String::as_str).collect();
            owners.len() == FLEET && owning == names
        };
        until(async || self.owners_of_healthy_clusters().await, settled).await
    }

    /// Waits until the replicas track every cluster exactly once, and status says by whom.
    async fn balanced(&self, replicas: &[&Replica]) -> Owners {
        let members_in = |lease: &Value| {
            let members = &lease["metadata"]["annotations"]["clusterhub.dev/replicas"];
            members.as_str().unwrap().split_terminator(',').count()
        };
        let believed = async || Vec::from_iter(self.bed.items(LEASES).await.iter().map(members_in));
        until_eq(believed, vec![replicas.len(); replicas.len()]).await;

        for Replica { hub, .. } in replicas {
            until_eq(async || shows_all_as_current(hub).await, true).await;
        }
        let connections = async || Vec::from_iter(self.links.iter().map(Proxy::open_connections));
        until_eq(connections, [1; FLEET]).await;

        // A new owner writes its name into the status late.
        let tracked = async || {
            let clusters = replicas[0].hub.items("/api/v1/clusters").await;
            let owner = |cluster: &Value| (text(&cluster["name"]), text(&cluster["replica"]));
            Owners::from_iter(clusters.iter().map(owner))
        };
        let both = async || (self.shared_among(replicas).await, tracked().await);
        until(both, |(stored, tracked)| stored == tracked).await.0
    }

    fn send_new_connections_to(&self, target: std::net::SocketAddr) {
        for link in &self.links {
            link.send_new_connections_to(target);
        }
    }

    fn dials(&self) -> usize {
        self.links.iter().map(|link| link.dials().len()).sum()
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn a_cluster_of<'a>(owners: &'a Owners, replica: &str) -> &'a str {
    let mut owners = owners.iter();
    owners.find(|(_, owner)| *owner == replica).unwrap().0
}

/// Gives the cluster `c0` a set of this many ConfigMaps.
async fn deliver(bed: &Bed, objects: usize, value: &str) {
    let manifests = config_maps((0..objects).map(|number| format!("kept-{number}")), value);
    let spec = json!({
        "clusterSelector": {"matchLabels": {"name": "c0"}},
        "deletionPolicy": "Delete",
    });
    put_set(bed, "set", &manifests, spec).await;
}

async fn is_delivered(bed: &Bed, objects: usize, value: &str) {
    for number in 0..objects {
        let path = config_map(&format!("kept-{number}"));
        bed.shows(&path, json!({"data": {"value": value}})).await;
    }
    bed.set_status("set", condition("Ready", "Applied")).await;
}

#[tokio::test]
async fn only_the_share_of_a_new_replica_moves_and_a_handover_is_no_event() {
    let fleet = Fleet::new().await;
    let one = Replica::start_as_deployed(&fleet.bed, "one").await;
    let two = Replica::start_as_deployed(&fleet.bed, "two").await;
    let before = fleet.balanced(&[&one, &two]).await;
    settle(&one.hub, "c0").await;
    let log = one.hub.process.log();
    assert!(
        !log.contains("is Connecting"),
        "a normal start warns: {log}"
    );
    let events = fleet.bed.items(EVENTS).await.len();

    let three = Replica::start_as_deployed(&fleet.bed, "three").await;
    for (cluster, owner) in fleet.balanced(&[&one, &two, &three]).await {
        assert!(owner == before[&cluster] || owner == "three", "{cluster}");
    }
    assert_eq!(fleet.bed.items(EVENTS).await.len(), events);
}

#[tokio::test]
async fn a_replica_answers_for_the_clusters_of_another() {
    let fleet = Fleet::new().await;
    let one = Replica::start_as_deployed(&fleet.bed, "one").await;
    let two = Replica::start_as_deployed(&fleet.bed, "two").await;
    let owners = fleet.balanced(&[&one, &two]).await;
    let theirs = a_cluster_of(&owners, "two");

    let detail = json!({"replica": "two", "caches": [{"resource": "nodes", "state": "Synced"}]});
    one.hub.cluster_shows(theirs, detail).await;
    assert_eq!(one.hub.act(theirs, "probe").await["replica"], "two");
    let nodes = format!("/api/v1/clusters/default/{theirs}/nodes");
    assert_eq!(one.hub.with_token("wrong").code("GET", &nodes).await, 401);
}

#[tokio::test]
async fn the_first_20_twins_are_shown_whichever_replica_tracks_them() {
    let bed = Bed::new(&[]).await;
    let names = Vec::from_iter((0..FLEET).map(|number| format!("twin-{number:02}")));
    let kubeconfig = Kubeconfig::of(&bed.server.url(), "twin");
    for name in &names {
        register(&bed, name, &kubeconfig, json!({})).await;
    }
    let fleet = Fleet { bed, links: vec![] };
    let one = Replica::start_as_deployed(&fleet.bed, "one").await;
    let two = Replica::start_as_deployed(&fleet.bed, "two").await;
    fleet.shared_among(&[&one, &two]).await;
    let _link = fleet.bed.register("apart", &fleet.bed.server).await;
    let apart = one.hub.reaches("apart", "Healthy").await;
    assert_eq!(apart["twins"], json!(null));

    for name in &names {
        let others = names.iter().filter(|other| *other != name);
        let twins = Vec::from_iter(others.take(20).map(|other| format!("default/{other}")));
        let path = format!("/api/v1/clusters/default/{name}");
        let shown = async || one.hub.get(&path).await["twins"].clone();
        until_eq(shown, json!(twins)).await;
    }
}

#[tokio::test]
async fn the_clusters_of_a_stopped_or_killed_replica_are_taken_over_at_default_timings() {
    let fleet = Fleet::new().await;
    let one = Replica::start_as_deployed(&fleet.bed, "one").await;
    let mut two = Replica::start_as_deployed(&fleet.bed, "two").await;
    let three = Replica::start_as_deployed(&fleet.bed, "three").await;
    fleet.balanced(&[&one, &two, &three]).await;
    settle(&one.hub, "c0").await;
    let events = fleet.bed.items(EVENTS).await.len();

    // The two bounds follow from the Lease timings, not from the machine's speed.
    let stopped = Instant::now();
    two.hub.stop().await;
    let owners = fleet.shared_among(&[&one, &three]).await;
    assert!(
        stopped.elapsed() < LEASE_DURATION,
        "{:?}",
        stopped.elapsed()
    );
    let deletes = ["one", "two", "three"].map(|name| fleet.bed.count(name, "delete", "leases"));
    assert_eq!(
        deletes,
        [0, 1, 0],
        "it gave its Lease up, and nobody waited it out"
    );

    let killed = Instant::now();
    drop(three);
    let orphan = a_cluster_of(&owners, "three");
    let from_status = json!({"name": orphan, "stale": true, "replica": "three"});
    one.hub.cluster_shows(orphan, from_status.clone()).await;
    one.hub
        .shows("/api/v1/clusters", json!({"items": [from_status]}))
        .await;
    fleet.shared_among(&[&one]).await;
    assert!(killed.elapsed().as_secs() < 25, "{:?}", killed.elapsed());
    assert_eq!(fleet.bed.items(EVENTS).await.len(), events);
}

async fn shows_all_as_current(hub: &Hub) -> bool {
    let clusters = hub.items("/api/v1/clusters").await;
    clusters.len() == FLEET && clusters.iter().all(|cluster| cluster["stale"] == false)
}

#[tokio::test]
async fn a_replica_joins_only_once_it_has_connected_to_its_share() {
    let fleet = Fleet::new().await;
    let one = Replica::start(&fleet.bed, "one", &[]).await;
    fleet.balanced(&[&one]).await;
    let dials = fleet.dials();

    // The old connections work, and new ones hang.
    let nowhere = Proxy::to(fleet.bed.server.address);
    nowhere.set(Fault::BlackHole);
    fleet.send_new_connections_to(nowhere.address);
    let two = Replica::start(&fleet.bed, "two", &["--connect-timeout=1h"]).await;
    until(async || fleet.dials(), |now| *now > dials).await;
    one.hub.probes("c0", 3).await;
    assert_eq!(fleet.bed.items(LEASES).await.len(), 1);
    assert_eq!(two.hub.code("GET", "/readyz").await, 503);
    assert!(shows_all_as_current(&one.hub).await);

    fleet.send_new_connections_to(fleet.bed.server.address);
    nowhere.reset_open_connections();
    fleet.balanced(&[&one, &two]).await;
}

#[tokio::test]
async fn a_replica_stops_only_once_its_heir_has_connected_which_writes_nothing_until_then() {
    let fleet = Fleet::new().await;
    let bed = &fleet.bed;
    let patient = ["--connect-timeout=1h"];
    let one = Replica::start(bed, "one", &patient).await;
    let two = Replica::start(bed, "two", &patient).await;
    let owners = fleet.balanced(&[&one, &two]).await;
    let (mut old, heir) = if owners["c0"] == "one" {
        (one, two)
    } else {
        (two, one)
    };
    deliver(bed, 1, "first").await;
    is_delivered(bed, 1, "first").await;

    // The heir reaches c0, and hangs on another cluster.
    let nowhere = Proxy::to(bed.server.address);
    nowhere.set(Fault::BlackHole);
    let slow = (1..FLEET).find(|number| owners[&format!("c{number}")] == old.name);
    let slow = &fleet.links[slow.unwrap()];
    slow.send_new_connections_to(nowhere.address);
    let watches = |resource: &str| bed.count("c0", "watch", resource);
    let (node_watches, config_map_watches) = (watches("nodes"), watches("configmaps"));
    old.hub.process.signal(Signal::TERM);
    until(async || watches("nodes"), |now| *now > node_watches).await;
    deliver(bed, 1, "second").await;
    is_delivered(bed, 1, "second").await;
    assert_eq!(old.hub.process.exited(), None);
    assert_eq!(watches("configmaps"), config_map_watches);

    slow.send_new_connections_to(bed.server.address);
    nowhere.reset_open_connections();
    until(async || old.hub.process.exited(), Option::is_some).await;
    assert!(!old.hub.process.log().contains("stopping before"));

    // The heir takes over once it has seen the Lease go, on the connections that it has.
    until_eq(async || shows_all_as_current(&heir.hub).await, true).await;
    deliver(bed, 1, "third").await;
    is_delivered(bed, 1, "third").await;
    assert_eq!(watches("nodes"), node_watches + 1);
    assert_eq!(fleet.links[0].open_connections(), 1);
}

/// Registers the cluster `a` so that its audit log tells which replica wrote: each replica's exec
/// plugin prints a token of its own.
async fn replicas_with_own_identities(bed: &Bed) -> [Replica; 2] {
    let start = async |name: &'static str| {
        let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
        let credential = json!({"status": {"token": bed.account(name, everything).await}});
        let features = ["--host-endpoints", "--insecure-kubeconfig-exec"];
        let replica = Replica::start(bed, name, &[&QUICK_LEASES[..], &features].concat()).await;
        replica.hub.folder.write("identity", credential.to_string());
        replica.hub.shows("/readyz", json!("ok\n")).await;
        replica
    };
    let replicas = [start("one").await, start("two").await];
    let user = json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "sh",
        "args": ["-c", r#"cat "${KUBECONFIG%/*}/identity""#],
    }});
    let kubeconfig = Kubeconfig::default().with("a", &bed.server.url(), user);
    register(bed, "a", &kubeconfig, json!({})).await;
    replicas
}

/// Cuts the owner of a cluster off from its Lease, and checks that it leaves all work to its heir.
async fn assert_a_deposed_owner_writes_nothing(depose: impl Fn(&Replica)) {
    let bed = Bed::new(&["hostendpoints.projectcalico.org"]).await;
    let [mut old, mut heir] = replicas_with_own_identities(&bed).await;
    let gets_its_endpoint = async |node: usize| {
        let path = format!("/apis/projectcalico.org/v3/hostendpoints/node-{node}-auto-hep");
        bed.shows(&path, json!({})).await;
    };
    bed.post(NODES, &node(0)).await;
    gets_its_endpoint(0).await;
    if bed.status("a", json!({"state": "Healthy"})).await["status"]["replica"] != old.name {
        std::mem::swap(&mut old, &mut heir);
    }

    depose(&old);
    let taken_over = json!({"state": "Healthy", "replica": heir.name});
    bed.status("a", taken_over).await;
    let user = format!("system:serviceaccount:default:{}", old.name);
    let writes = bed.writes(&user).len();
    bed.post(NODES, &node(1)).await;
    gets_its_endpoint(1).await;

    // While the heir is frozen, only the old owner could do this work.
    heir.hub.process.signal(Signal::STOP);
    bed.post(NODES, &node(2)).await;
    old.hub.process.signal(Signal::CONT);
    let still_watching = json!({"items": [{"name": "node-2"}]});
    old.hub
        .shows("/api/v1/clusters/default/a/nodes", still_watching)
        .await;
    old.hub.probes("a", 2).await;
    heir.hub.process.signal(Signal::CONT);
    assert_eq!(bed.writes(&user).len(), writes);
    assert_eq!(old.hub.get("/readyz").await, "ok\n");
    gets_its_endpoint(2).await;
}

#[tokio::test]
async fn a_partitioned_owner_writes_nothing_after_a_takeover() {
    assert_a_deposed_owner_writes_nothing(|owner| owner.uplink.set(Fault::BlackHole)).await;
}

#[tokio::test]
async fn a_frozen_owner_writes_nothing_after_a_takeover() {
    assert_a_deposed_owner_writes_nothing(|owner| {
        owner.hub.process.signal(Signal::STOP);
        owner.uplink.set(Fault::BlackHole);
    })
    .await;
}

#[tokio::test]
async fn a_rolling_restart_loses_no_change() {
    let fleet = Fleet::new().await;
    let bed = &fleet.bed;
    let mut replicas = VecDeque::new();
    for name in ["r0", "r1", "r2"] {
        replicas.push_back(Replica::start(bed, name, &QUICK_LEASES).await);
    }
    deliver(bed, 1, "first").await;
    for (name, objects) in [("r3", 2), ("r4", 3), ("r5", 4)] {
        replicas.push_back(Replica::start(bed, name, &QUICK_LEASES).await);
        deliver(bed, objects, name).await;
        replicas.pop_front().unwrap().hub.stop().await;
    }
    is_delivered(bed, 4, "r5").await;
    fleet.balanced(&Vec::from_iter(&replicas)).await;
    assert!(bed.writes("c0").iter().all(|write| write.verb != "delete"));
}

#[tokio::test]
async fn an_outage_of_the_management_cluster_moves_no_cluster_and_loses_no_change() {
    let fleet = Fleet::new().await;
    let bed = &fleet.bed;
    let one = Replica::start(bed, "one", &QUICK_LEASES).await;
    let two = Replica::start(bed, "two", &QUICK_LEASES).await;
    let three = Replica::start(bed, "three", &QUICK_LEASES).await;
    let replicas = [&one, &two, &three];
    deliver(bed, 1, "before").await;
    is_delivered(bed, 1, "before").await;
    let owners = fleet.balanced(&replicas).await;
    let dials = fleet.dials();

    for replica in replicas {
        replica.uplink.set(Fault::Refuse);
    }
    // Longer than a Lease lasts.
    let owner = replicas.iter().find(|replica| replica.name == owners["c0"]);
    owner.unwrap().hub.probes("c0", 25).await;
    deliver(bed, 1, "after").await;
    for replica in replicas {
        replica.uplink.set(Fault::None);
    }
    is_delivered(bed, 1, "after").await;
    assert_eq!(fleet.balanced(&replicas).await, owners);
    assert_eq!(fleet.dials(), dials);
}
