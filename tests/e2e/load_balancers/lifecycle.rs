//! A load balancer is guarded, outlives outages and moves, and goes with its Service.

use serde_json::{Value, json};
use testbed::{Fault, Hub, Proxy, fixtures::*, until, until_eq};

use super::{Backend, SLICES, all_mirrors, backends, mirrors};
use crate::{bed::*, support::*};

const ARGS: [&str; 5] = [
    "--load-balancers",
    "--load-balancer-backend-cidrs=198.18.0.0/16,2001:db8::/32",
    "--load-balancer-annotations=lb.example/*",
    "--load-balancer-limit=2",
    "--credentials-grace=500ms",
];
const WEB: &str = "/api/v1/namespaces/default/services/web";

/// The Cluster API cluster `a` with one dual-stack node, whose Service `web` has been mirrored.
struct Mirrored {
    bed: Bed,
    link: Proxy,
    hub: Hub,
}

fn both_families() -> [Backend; 2] {
    [node_address(0), "2001:db8::1".into()].map(|address| Backend {
        address,
        ready: true,
    })
}

async fn mirrored() -> Mirrored {
    let bed = Bed::new(&["clusters.cluster.x-k8s.io"]).await;
    let link = bed.capi_cluster("a").await;
    let mut dual = node(0);
    dual["status"]["addresses"][1] = json!({"type": "InternalIP", "address": "2001:db8::1"});
    bed.post(NODES, &dual).await;
    let mut web = load_balancer("web", "Cluster");
    web["metadata"]["annotations"] = json!({"lb.example/size": "small", "other.example/x": "1"});
    web["spec"]["ipFamilyPolicy"] = json!("RequireDualStack");
    bed.post(SERVICES, &web).await;
    let hub = bed.hub(&ARGS).await;
    until_eq(async || backends(&bed, "web").await, both_families()).await;
    Mirrored { bed, link, hub }
}

async fn count(bed: &Bed) -> usize {
    all_mirrors(bed, SERVICES).await.len()
}

fn not_ready(reason: &str) -> Value {
    condition("LoadBalancersReady", reason)
}

#[tokio::test]
async fn the_mirror_gets_the_ports_and_allowed_annotations_and_gives_back_its_address() {
    let Mirrored { bed, .. } = &mirrored().await;
    let node_port = &bed.get(WEB).await["spec"]["ports"][0]["nodePort"];
    let slice = &mirrors(bed, SLICES, "web").await[0];
    assert_eq!(slice["ports"][0]["port"], *node_port);
    let name = &mirrors(bed, SERVICES, "web").await[0]["metadata"]["name"];
    let mirror = format!("{SERVICES}/{}", name.as_str().unwrap());
    let copied = json!({
        "metadata": {"annotations": {"lb.example/size": "small", "other.example/x": null}},
        "spec": {"type": "LoadBalancer", "selector": null},
    });
    bed.assert_has(&mirror, &copied).await;

    let by_the_provider = annotated(json!({"lb.example/pool": "north"}));
    bed.patch(&mirror, &by_the_provider).await;
    let assigned = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.10"}]}}});
    bed.patch(&format!("{mirror}/status"), &assigned).await;
    bed.shows(WEB, assigned).await;

    let without_size = annotated(json!({"lb.example/size": null}));
    bed.patch(WEB, &without_size).await;
    bed.shows(&mirror, without_size).await;
    bed.assert_has(&mirror, &by_the_provider).await;
}

#[tokio::test]
async fn a_foreign_address_a_claimed_service_and_one_past_the_limit_are_refused() {
    let Mirrored { bed, .. } = &mirrored().await;
    let mut outsider = node(1);
    outsider["status"]["addresses"][0]["address"] = json!("192.0.2.99");
    bed.post(NODES, &outsider).await;
    bed.status("a", not_ready("BackendRefused")).await;
    assert_eq!(backends(bed, "web").await, both_families());
    bed.delete(&node_path(1)).await;

    let mut claimed = load_balancer("claimed", "Cluster");
    claimed["metadata"]["annotations"] = json!({"clusterhub.dev/owner": "other/default/a"});
    bed.post(SERVICES, &claimed).await;
    bed.status("a", not_ready("Conflict")).await;
    assert_eq!(count(bed).await, 1);
    bed.delete(&format!("{SERVICES}/claimed")).await;

    let two_more = ["second", "third"].map(|name| load_balancer(name, "Cluster"));
    bed.post_all(SERVICES, two_more).await;
    bed.status("a", not_ready("LimitReached")).await;
    assert_eq!(count(bed).await, 2);
}

#[tokio::test]
async fn a_mirror_outlives_an_outage_and_a_restart_and_then_goes_with_its_service() {
    let Mirrored { bed, link, hub } = &mut mirrored().await;
    link.set(Fault::Refuse);
    let refused = json!({"state": "Unreachable", "reason": "ConnectionRefused"});
    bed.status("a", refused).await;
    bed.delete(WEB).await;
    hub.stop().await;
    let restarted = bed.hub(&ARGS).await;
    restarted.reaches("a", "Unreachable").await;
    assert_eq!(count(bed).await, 1);
    assert_eq!(backends(bed, "web").await, both_families());

    link.set(Fault::None);
    until_eq(async || count(bed).await, 0).await;
}

#[tokio::test]
async fn only_a_deletion_that_is_seen_to_be_no_move_takes_the_load_balancer() {
    let Mirrored { bed, hub, .. } = &mut mirrored().await;
    let is_held = async || {
        let finalizers = async || bed.get(&cluster("a")).await["metadata"]["finalizers"].take();
        until(finalizers, Value::is_array).await;
    };
    let is_gone_and_leaves = async |load_balancers: usize| {
        bed.shows(&cluster("a"), Value::Null).await;
        assert_eq!(count(bed).await, load_balancers);
        assert_eq!(all_mirrors(bed, SLICES).await.len(), load_balancers * 2);
    };

    // A move pauses the Cluster and then deletes it.
    bed.patch(&capi("a"), &json!({"spec": {"paused": true}}))
        .await;
    is_held().await;
    bed.delete(&capi("a")).await;
    is_gone_and_leaves(1).await;

    // A deletion while the hub is away may have been a move.
    let _link = bed.capi_cluster("a").await;
    is_held().await;
    hub.stop().await;
    bed.delete(&capi("a")).await;
    let timings = Timings {
        missing_owner: ms(1000),
        ..Timings::default()
    };
    let _restarted = start_hub_with(&timings, &bed.kubeconfig(), &ARGS).await;
    is_gone_and_leaves(1).await;

    let _link = bed.capi_cluster("a").await;
    is_held().await;
    bed.delete(&capi("a")).await;
    is_gone_and_leaves(0).await;
}
