//! Load balancers. The one server holds both the workload Services and their mirrors.

use serde_json::{Value, json};
use testbed::{Fault, fixtures::*, until, until_eq};

use crate::bed::*;

const SERVICES: &str = "/api/v1/namespaces/default/services";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const OURS: &str = "?labelSelector=clusterhub.dev/cluster%3Da";

/// Gives a Service one pod, as the EndpointSlice controller would.
async fn place_pod(bed: &Bed, service: &str, node: usize, ready: bool) {
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"labels": {"kubernetes.io/service-name": service}},
        "endpoints": [{"addresses": ["192.0.2.1"], "nodeName": format!("node-{node}"), "conditions": {"ready": ready}}],
    });
    bed.api.apply(&format!("{SLICES}/{service}"), &slice).await;
}

async fn mirrors(bed: &Bed, path: &str, service: &str) -> Vec<Value> {
    let mut all = bed.api.items(&format!("{path}{OURS}")).await;
    all.retain(|object| {
        object["metadata"]["annotations"]["clusterhub.dev/service"] == format!("default/{service}")
    });
    all
}

async fn backends(bed: &Bed, service: &str) -> Vec<(String, bool)> {
    let endpoints = mirrors(bed, SLICES, service)
        .await
        .into_iter()
        .flat_map(|slice| slice["endpoints"].as_array().unwrap().clone());
    endpoints
        .map(|endpoint| {
            (
                endpoint["addresses"][0].as_str().unwrap().into(),
                endpoint["conditions"]["ready"] == true,
            )
        })
        .collect()
}

#[tokio::test]
async fn only_changes_that_matter_are_written_one_slice_each() {
    let bed = Bed::new(&[]).await;
    let _a = bed.register("a", &bed.server).await;
    bed.api.post_all(NODES, (0..120).map(node)).await;
    bed.api
        .post_all(
            SERVICES,
            (0..50).map(|number| load_balancer(&format!("local-{number}"), "Local")),
        )
        .await;
    for number in 0..50 {
        place_pod(&bed, &format!("local-{number}"), number % 10, true).await;
    }
    let hub = bed
        .hub(&[
            "--load-balancers",
            "--load-balancer-backend-cidrs=198.18.0.0/16",
        ])
        .await;
    until_eq(
        async || bed.api.items(&format!("{SLICES}{OURS}")).await.len(),
        50,
    )
    .await;
    let mut seen = 0;
    let mut new_writes = async || {
        settle(&hub, "a").await;
        let all = bed
            .writes("hub")
            .iter()
            .filter(|write| ["services", "endpointslices"].contains(&write.resource.as_str()))
            .count()
            + bed.writes("a").len();
        all - std::mem::replace(&mut seen, all)
    };
    assert_eq!(
        new_writes().await,
        150,
        "a claim, a Service and a slice each, and no duplicate"
    );

    let reconciles = hub
        .metric("controller_runtime_reconcile_total", "load-balancers")
        .await;
    heartbeat(&bed.api, 3, false).await;
    bed.api
        .patch(
            &format!("{NODES}/node-4"),
            &json!({"spec": {"unschedulable": true}, "metadata": {"labels": {"a": "b"}}}),
        )
        .await;
    assert_eq!(new_writes().await, 0);
    assert_eq!(
        hub.metric("controller_runtime_reconcile_total", "load-balancers")
            .await,
        reconciles
    );
    for number in (3..50).step_by(10) {
        place_pod(&bed, &format!("local-{number}"), 3, false).await;
    }
    assert_eq!(
        (new_writes().await, backends(&bed, "local-3").await),
        (5, vec![(node_address(3), false)])
    );

    bed.api
        .post_all(
            SERVICES,
            (0..3).map(|number| load_balancer(&format!("all-{number}"), "Cluster")),
        )
        .await;
    assert_eq!(
        (
            new_writes().await,
            mirrors(&bed, SLICES, "all-0").await.len()
        ),
        (12, 2)
    );
    heartbeat(&bed.api, 3, true).await;
    assert_eq!(new_writes().await, 3);

    let taint = json!({"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"});
    let excluded = |value: &str| {
        json!({
            "metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": value}},
        })
    };
    for (number, patch) in [
        (0, excluded("")),
        (1, json!({"spec": {"taints": [taint]}})),
        (2, excluded("false")),
    ] {
        bed.api
            .patch(&format!("{NODES}/node-{number}"), &patch)
            .await;
    }
    bed.api.delete(&format!("{NODES}/node-100")).await;
    until_eq(
        async || {
            (
                backends(&bed, "all-0").await.len(),
                backends(&bed, "local-0").await.len(),
            )
        },
        (117, 0),
    )
    .await;
    assert!(
        bed.writes("hub")
            .iter()
            .all(|write| write.code < 300 || write.resource == "workloadclusters")
    );
}

#[tokio::test]
async fn a_load_balancer_is_guarded_outlives_outages_and_moves_and_goes_with_its_service() {
    let bed = Bed::new(&["clusters.cluster.x-k8s.io"]).await;
    let mut a = bed.capi_cluster("a").await;
    let mut dual = node(0);
    let mut outsider = node(1);
    dual["status"]["addresses"][1] = json!({"type": "InternalIP", "address": "2001:db8::1"});
    outsider["status"]["addresses"][0]["address"] = json!("192.0.2.99");
    bed.api.post_all(NODES, [dual, outsider]).await;
    let mut web = load_balancer("web", "Cluster");
    web["metadata"]["annotations"] = json!({"lb.example/size": "small", "other.example/x": "1"});
    web["spec"]["ipFamilyPolicy"] = json!("RequireDualStack");
    let node_port = bed.api.post(SERVICES, &web).await["spec"]["ports"][0]["nodePort"].clone();
    let args = [
        "--load-balancers",
        "--load-balancer-backend-cidrs=198.18.0.0/16,2001:db8::/32",
        "--load-balancer-annotations=lb.example/*",
        "--load-balancer-limit=2",
        "--credentials-grace=500ms",
    ];
    let mut hub = bed.hub(&args).await;
    let both = vec![(node_address(0), true), ("2001:db8::1".into(), true)];
    until_eq(async || backends(&bed, "web").await, both.clone()).await;
    bed.status("a", condition("LoadBalancersReady", "BackendRefused"))
        .await;
    bed.api.delete(&format!("{NODES}/node-1")).await;
    assert_eq!(
        mirrors(&bed, SLICES, "web").await[0]["ports"][0]["port"],
        node_port
    );
    let mirror = format!(
        "{SERVICES}/{}",
        mirrors(&bed, SERVICES, "web").await[0]["metadata"]["name"]
            .as_str()
            .unwrap()
    );
    let annotations = json!({"lb.example/size": "small", "other.example/x": null});
    bed.api
        .shows(
            &mirror,
            json!({"metadata": {"annotations": annotations}, "spec": {"type": "LoadBalancer", "selector": null}}),
        )
        .await;

    let assigned = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.10"}]}}});
    bed.api
        .patch(
            &mirror,
            &json!({"metadata": {"annotations": {"lb.example/pool": "the provider's"}}}),
        )
        .await;
    bed.api.patch(&format!("{mirror}/status"), &assigned).await;
    bed.api.shows(&format!("{SERVICES}/web"), assigned).await;
    bed.api
        .patch(
            &format!("{SERVICES}/web"),
            &json!({"metadata": {"annotations": {"lb.example/size": null}}}),
        )
        .await;
    bed.api
        .shows(
            &mirror,
            json!({"metadata": {"annotations": {"lb.example/size": null, "lb.example/pool": "the provider's"}}}),
        )
        .await;

    let mut claimed = load_balancer("claimed", "Cluster");
    claimed["metadata"]["annotations"] = json!({"clusterhub.dev/owner": "other/default/a"});
    bed.api.post(SERVICES, &claimed).await;
    bed.status("a", condition("LoadBalancersReady", "Conflict"))
        .await;
    bed.api.delete(&format!("{SERVICES}/claimed")).await;
    bed.api
        .post_all(
            SERVICES,
            ["second", "third"].map(|name| load_balancer(name, "Cluster")),
        )
        .await;
    bed.status("a", condition("LoadBalancersReady", "LimitReached"))
        .await;
    let count = async || bed.api.items(&format!("{SERVICES}{OURS}")).await.len();

    a.set(Fault::Refuse);
    bed.status(
        "a",
        json!({"state": "Unreachable", "reason": "ConnectionRefused"}),
    )
    .await;
    bed.api.delete(&format!("{SERVICES}/second")).await;
    bed.api.delete(&format!("{SERVICES}/third")).await;
    hub.stop().await;
    hub = bed.hub(&args).await;
    hub.reaches("a", "Unreachable").await;
    assert_eq!((count().await, backends(&bed, "web").await), (2, both));
    a.set(Fault::None);
    until_eq(count, 1).await;

    // A move pauses the Cluster and then deletes it. Only a deletion that is seen to be none takes the load balancer.
    for (paused, seen, left) in [(true, true, 1), (false, false, 1), (false, true, 0)] {
        bed.api
            .patch(
                &format!("{CAPI}/clusters/a"),
                &json!({"spec": {"paused": paused}}),
            )
            .await;
        until(
            async || bed.api.get(&cluster("a")).await,
            |own| own["metadata"]["finalizers"].is_array(),
        )
        .await;
        if !seen {
            hub.stop().await;
        }
        bed.api.delete(&format!("{CAPI}/clusters/a")).await;
        if !seen {
            hub = bed.hub(&args).await;
        }
        bed.api.shows(&cluster("a"), Value::Null).await;
        assert_eq!(
            (count().await, mirrors(&bed, SLICES, "web").await.len()),
            (left, left * 2)
        );
        if left > 0 {
            a = bed.capi_cluster("a").await;
        }
    }
    drop(a);
}
