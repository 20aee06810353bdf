//! A joined cluster at work, and through faults.

use std::path::Path;

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};
use testbed::{
    Api, Fault, Hub, Kubeconfig, Kubectl, Proxy, Service, agent::Manifests, fixtures::*,
    hub::gateway_flags, nginx::Nginx, process::Scratch, until, until_eq,
};

use super::{Joined, LISTEN, deploy, join, outages, recreate_account};
use crate::{bed::*, gateway::may_proxy, replicas::QUICK_LEASES, support::*};

async fn replica(bed: &Bed, name: &str, args: &[&str]) -> Hub {
    let own = [LISTEN, "--leader-elect", "--replica-id", name];
    let hub = bed.hub(&[&own, args].concat()).await;
    until_eq(async || hub.code("GET", "/readyz").await, 200).await;
    hub
}

/// Starts two replicas and declares `a`. The first of the pair owns it.
pub async fn owner_and_other(bed: &Bed, args: &[&str]) -> [Hub; 2] {
    let names = ["one", "two"];
    let hubs = join_all(names.map(|name| replica(bed, name, args))).await;
    let settled = |lease: &Value| {
        let claim = lease["metadata"]["annotations"]["clusterhub.dev/replicas"].as_str();
        claim.is_some_and(|claim| claim.contains(','))
    };
    let leases = async || {
        bed.items("/apis/coordination.k8s.io/v1/namespaces/default/leases")
            .await
    };
    until(leases, |all| {
        all.iter().filter(|lease| settled(lease)).count() == 2
    })
    .await;
    join(bed, "a", hubs[0].tunnel_address().await, &[]).await;
    let owner = async || bed.get(&cluster("a")).await["status"]["replica"].take();
    let owner = until(owner, Value::is_string).await;
    let mut hubs: [Hub; 2] = hubs.try_into().ok().unwrap();
    if owner == names[1] {
        hubs.reverse();
    }
    hubs
}

/// Changes the set `prices`, and waits until the cluster has it.
async fn deliver(bed: &Bed, store: &Api, value: &str) {
    put_set(bed, "prices", &config_maps(["prices"], value), json!({})).await;
    store
        .shows(&config_map("prices"), json!({"data": {"value": value}}))
        .await;
}

async fn until_it_counts_nodes(kubectl: &Kubectl) {
    let nodes = async || kubectl.run(&["get", "nodes", "-o=name"]).await;
    until_eq(nodes, Ok::<_, String>("node/node-0".to_owned())).await;
}

/// The kubectl of someone who may look at `a` through a hub's gateway.
async fn through_gateway(bed: &Bed, store: &Api, hub: &Hub) -> Kubectl {
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "User", "name": "clusterhub:system:serviceaccount:default:dana"}],
    });
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/through-the-gateway";
    store.apply(path, &binding).await;
    let token = bed.account("dana", may_proxy(&["get"], &[])).await;
    let url = format!("{}/clusters/default/a", hub.gateway_url().await);
    Kubectl::direct(&Kubeconfig::with_token(&url, &token))
}

#[tokio::test]
async fn a_cluster_behind_nat_is_served_through_nginx_and_survives_every_loss() {
    let (bed, server) = tokio::join!(Bed::new(&[]), pooled_server());
    let store = server.api();
    store.post(NODES, &node(0)).await;
    let folder = Scratch::default();
    let gateway = gateway_flags(&folder);
    let gateway = gateway.each_ref().map(String::as_str);
    let args = [&gateway[..], &QUICK_LEASES, &["--proxy-listen=127.0.0.1:0"]].concat();
    let [owner, other] = owner_and_other(&bed, &args).await;
    let service = Service::to(other.tunnel_address().await).await;
    let nginx = Nginx::to(service.address).await;
    let link = Proxy::to(nginx.address);

    let url = format!("--hub-url=wss://{}/agents", link.address);
    let rights = ["--allow=delivery,gateway", "--publish=kubeconfig"];
    let args = [
        &["a", &url, "--controllers-role=cluster-admin"],
        &rights[..],
    ]
    .concat();
    let manifests = Manifests::join(Path::new(BINARY), &bed.server, &args).await;
    let at_the_site = Kubectl::direct(&Kubeconfig::of(&server.url(), "admin"));
    at_the_site.apply(&manifests.0).await.unwrap();
    let mut agent = manifests
        .run(Path::new(BINARY), &store, &server.url())
        .await;
    bed.status("a", json!({"state": "Healthy", "nodes": {"total": 1}}))
        .await;
    deliver(&bed, &store, "1").await;

    let published = secret_text(&bed, &secret("a-kubeconfig"), "value").await;
    let known_to_the_hub = format!("{published}{}", bed.get(&cluster("a")).await);
    assert!(!known_to_the_hub.contains(&server.address.to_string()));
    let mut kubectls = Vec::new();
    for hub in [&other, &owner] {
        kubectls.push(Kubectl::with_text(&published).through(&hub.caller().await));
        kubectls.push(through_gateway(&bed, &store, hub).await);
    }
    for kubectl in &kubectls {
        until_it_counts_nodes(kubectl).await;
    }

    agent.restart().await;
    deliver(&bed, &store, "2").await;
    assert_eq!(outages(&owner).await, Vec::<Value>::new());

    link.set(Fault::BlackHole);
    bed.status(
        "a",
        json!({"state": "Unreachable", "reason": "AgentDisconnected"}),
    )
    .await;
    for kubectl in &kubectls {
        let refusal = kubectl.run(&["get", "--raw=/version"]).await.unwrap_err();
        assert!(refusal.contains("default/a"), "{refusal}");
    }
    link.set(Fault::None);
    link.reset_open_connections();
    deliver(&bed, &store, "3").await;
    for kubectl in &kubectls {
        until_it_counts_nodes(kubectl).await;
    }

    owner.process.signal(Signal::KILL);
    deliver(&bed, &store, "4").await;
    for kubectl in &kubectls[..2] {
        until_it_counts_nodes(kubectl).await;
    }
    let recorded = outages(&other).await;
    assert!(
        recorded.len() == 1 && recorded[0]["end"].is_string(),
        "{recorded:?}"
    );

    for account in ["clusterhub", "clusterhub-agent"] {
        let requests = server.audit(&format!("system:serviceaccount:clusterhub-agent:{account}"));
        let denied = requests
            .iter()
            .find(|request| [401, 403].contains(&request.code));
        assert!(!requests.is_empty() && denied.is_none(), "{denied:?}");
    }
}

#[tokio::test]
async fn a_tunnel_that_is_lost_with_a_replica_is_unobserved_time() {
    let bed = Bed::new(&[]).await;
    let [owner, other] = owner_and_other(&bed, &QUICK_LEASES).await;
    let service = Service::to(other.tunnel_address().await).await;
    let _agent = deploy(&bed, &join(&bed, "a", service.address, &[]).await).await;
    owner.reaches("a", "Healthy").await;
    owner.probes("a", 8).await;
    let since = jiff::Timestamp::now();

    other.process.signal(Signal::KILL);
    let path = format!("/api/v1/availability?since={since}");
    let unobserved = async || owner.items(&path).await[0]["unobservedSeconds"].as_u64();
    until(unobserved, |seconds| *seconds >= Some(3)).await;
    service.switch_to(owner.tunnel_address().await);
    owner.probes("a", 8).await;
    let after_its_return = unobserved().await;
    owner.probes("a", 8).await;
    assert_eq!(unobserved().await, after_its_return);
    assert_eq!(outages(&owner).await, Vec::<Value>::new());
    assert_no_warning(&owner);
}

#[tokio::test]
async fn a_rolling_upgrade_of_the_hub_raises_no_alarm() {
    let bed = Bed::new(&[]).await;
    let mut serving = replica(&bed, "old", &[]).await;
    let service = Service::to(serving.tunnel_address().await).await;
    let _agent = deploy(&bed, &join(&bed, "a", service.address, &[]).await).await;
    bed.status("a", json!({"state": "Healthy"})).await;
    for name in ["new", "newer"] {
        let next = replica(&bed, name, &[]).await;
        service.switch_to(next.tunnel_address().await);
        serving.stop().await;
        assert_no_warning(&serving);
        serving = next;
        bed.status("a", json!({"replica": name})).await;
        serving.probes("a", 3).await;
    }
    assert_no_warning(&serving);
    assert_eq!(outages(&serving).await, Vec::<Value>::new());
}

#[tokio::test]
async fn a_cluster_whose_every_token_has_ended_while_it_was_off_recovers_by_itself() {
    let Joined {
        bed,
        hub,
        mut agent,
        link: _link,
        ..
    } = Joined::start(&[], &[]).await;
    agent.kill().await;
    let waiting = json!({"state": "Degraded", "reason": "AgentDisconnected"});
    hub.cluster_shows("a", waiting).await;
    recreate_account(&bed, "clusterhub-agent", "clusterhub").await;
    let lost = json!({"state": "Unreachable", "reason": "AgentDisconnected"});
    hub.cluster_shows("a", lost).await;
    agent.restart().await;
    hub.reaches("a", "Healthy").await;
    hub.probes("a", 3).await;
    assert!(!hub.process.log().contains("Unauthorized"));
}

#[tokio::test]
async fn an_agent_that_cannot_reach_its_api_server_says_so() {
    let Joined {
        bed,
        hub,
        manifests,
        mut agent,
        link: _link,
    } = Joined::start(&[], &[]).await;
    agent.kill().await;
    let inside = Proxy::to(bed.server.address);
    let agent = manifests.run(Path::new(BINARY), &bed, &inside.url()).await;
    agent.logs("tunnel open").await;
    hub.probes("a", 2).await;
    inside.set(Fault::Refuse);
    let refused = json!({"state": "Unreachable", "reason": "ConnectionRefused"});
    let shown = hub.cluster_shows("a", refused).await;
    assert_says(&shown["message"], "the agent cannot reach its API server");
    inside.set(Fault::None);
    hub.reaches("a", "Healthy").await;
}

#[tokio::test]
async fn an_agent_whose_hub_is_gone_says_so_in_plain_words() {
    let joined = Joined::start(&[], &[]).await;
    joined.link.set(Fault::Refuse);
    joined.agent.logs("the hub runs with --tunnel-listen").await;
    assert!(!joined.agent.process.log().contains("API server is running"));
}

#[tokio::test]
async fn a_long_download_over_a_slow_tunnel_raises_no_alarm() {
    let Joined {
        bed,
        hub,
        link,
        agent: _agent,
        ..
    } = Joined::start(&[], &[]).await;
    link.set(Fault::Throttle(100_000));
    bed.post_all(NODES, (0..100).map(node)).await;
    hub.cluster_shows("a", json!({"nodes": {"total": 100}}))
        .await;
    assert_no_warning(&hub);
    assert_eq!(link.dials().len(), 2, "one to join, and one for the tunnel");
}

#[tokio::test]
async fn an_agent_passes_a_corporate_proxy_that_alone_can_resolve_the_hub() {
    let bed = Bed::new(&[]).await;
    let hub = bed.hub(&[LISTEN]).await;
    let corporate = Proxy::to(hub.tunnel_address().await);
    let proxy_url = format!("--proxy-url=http://user:p%40ss@{}", corporate.address);
    let args = ["a", "--hub-url=wss://hub.invalid", &proxy_url];
    let manifests = Manifests::join(Path::new(BINARY), &bed.server, &args).await;
    let agent = deploy(&bed, &manifests).await;
    hub.reaches("a", "Healthy").await;
    assert!(!agent.process.log().contains("p%40ss"));
}

#[tokio::test]
async fn a_power_cut_is_recorded_as_the_loss_of_the_agent() {
    let Joined {
        hub,
        link,
        bed: _bed,
        agent: _agent,
        ..
    } = Joined::start(&[], &[]).await;
    link.set(Fault::BlackHole);
    let recorded = until(async || outages(&hub).await, |all| !all.is_empty()).await;
    assert_eq!(recorded[0]["reason"], "AgentDisconnected");
    assert_says(&recorded[0]["message"], "power");
}

#[tokio::test]
async fn a_request_at_the_gateway_waits_for_an_agent_that_is_on_its_way_to_a_new_owner() {
    let folder = Scratch::default();
    let gateway = gateway_flags(&folder);
    let gateway = gateway.each_ref().map(String::as_str);
    let mut joined = Joined::start(&gateway, &["--allow=gateway"]).await;
    let bed = &joined.bed;
    bed.status("a", json!({"state": "Healthy"})).await;
    joined.agent.process.signal(Signal::STOP);
    joined.hub.stop().await;
    let hub = bed.hub(&[&gateway[..], &[LISTEN]].concat()).await;
    joined.link.retarget(hub.tunnel_address().await);
    let kubectl = through_gateway(bed, bed, &hub).await;

    let arrive_late = async {
        // As long as an agent may wait between two dials.
        tokio::time::sleep(ms(4000)).await;
        joined.agent.process.signal(Signal::CONT);
    };
    let (answer, ()) = tokio::join!(kubectl.run(&["get", "--raw", "/version"]), arrive_late);
    answer.unwrap();
}
