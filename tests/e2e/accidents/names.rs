//! Names that change or are used again, and credentials that lead elsewhere.

use std::{path::Path, time::Duration};

use serde_json::{Value, json};
use testbed::{Fault, Kubeconfig, agent::Manifests, fixtures::*, until, until_eq};

use super::{deletes, uid, warning, with_site};
use crate::{bed::*, operator::Operator, support::*};

const MIRRORS: &str = "/api/v1/namespaces/default/services?labelSelector=clusterhub.dev/cluster";
const LOAD_BALANCERS: [&str; 2] = [
    "--load-balancers",
    "--load-balancer-backend-cidrs=198.18.0.0/16",
];

fn value(value: &str) -> Value {
    json!({"data": {"value": value}})
}

#[tokio::test]
async fn a_new_set_with_an_old_name_leaves_what_the_old_one_left_and_keeps_what_both_have() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let hub = bed.hub(&[]).await;
    let operator = Operator::of(&bed);
    let flags = ["--all-clusters", "--wait"];
    operator
        .delivers(&config_maps(["left", "both"], "1"), &flags)
        .await;
    let both = uid(&bed, &config_map("both")).await;
    bed.delete(&set("base")).await;

    operator
        .delivers(&config_maps(["both", "new"], "2"), &flags)
        .await;
    settle(&hub, "a").await;
    assert_eq!(deletes(&bed.server, "a"), [""; 0]);
    bed.assert_has(&config_map("both"), &value("2")).await;
    assert_eq!(uid(&bed, &config_map("both")).await, both);
}

#[tokio::test]
async fn a_registration_that_a_set_has_never_selected_loses_nothing() {
    let bed = Bed::new(&["clusters.cluster.x-k8s.io"]).await;
    let _link = bed.capi_cluster("a").await;
    let spec =
        json!({"clusterSelector": {"matchLabels": {"by": "hand"}}, "deletionPolicy": "Delete"});
    put_set(&bed, "base", &config_maps(["add-on"], "1"), spec).await;
    let hub = bed.hub(&[]).await;
    let first = uid(&bed, &cluster("a")).await;
    bed.patch(&cluster("a"), &labelled(json!({"by": "hand"})))
        .await;
    bed.set_status("base", json!({"clusters": {"healthy": 1}}))
        .await;

    bed.delete(&cluster("a")).await;
    until(async || uid(&bed, &cluster("a")).await, |new| *new != first).await;
    bed.status("a", json!({"state": "Healthy"})).await;
    settle(&hub, "a").await;
    assert_eq!(deletes(&bed.server, "a"), [""; 0]);
}

#[tokio::test]
async fn a_renamed_cluster_keeps_its_add_ons_whichever_registration_comes_first() {
    let bed = Bed::new(&[]).await;
    let _first = bed.register("shop-1", &bed.server).await;
    let _hub = bed.hub(&[]).await;
    let operator = Operator::of(&bed);
    let manifests = config_maps(["stays", "goes"], "1");
    operator
        .delivers(&manifests, &["--all-clusters", "--wait"])
        .await;
    let stays = uid(&bed, &config_map("stays")).await;

    bed.delete(&cluster("shop-1")).await;
    operator.delivers(&config_maps(["stays"], "2"), &[]).await;
    let _second = bed.register("shop-berlin", &bed.server).await;
    bed.shows(&config_map("stays"), value("2")).await;
    bed.shows(&config_map("goes"), Value::Null).await;

    let _third = bed.register("berlin", &bed.server).await;
    bed.status("berlin", json!({"manifestSets": [{"state": "Conflict"}]}))
        .await;
    bed.delete(&cluster("shop-berlin")).await;
    bed.status("berlin", json!({"manifestSets": [{"state": "Applied"}]}))
        .await;
    assert_eq!(uid(&bed, &config_map("stays")).await, stays);
    let inventories =
        "/api/v1/namespaces/kube-system/configmaps?labelSelector=clusterhub.dev/inventory";
    assert_eq!(bed.items(inventories).await.len(), 1);
}

#[tokio::test]
async fn credentials_of_another_cluster_overwrite_and_delete_nothing_until_it_is_accepted() {
    let (bed, other) = with_site(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    bed.post(SERVICES, &load_balancer("web", "Cluster")).await;
    let manifests = config_maps(["absent", "theirs"], "1");
    put_set(&bed, "base", &manifests, json!({})).await;
    bed.patch(&set("base"), &json!({"spec": {"adopt": "Always"}}))
        .await;
    let hub = bed.hub(&LOAD_BALANCERS).await;
    bed.set_status("base", json!({"clusters": {"healthy": 1}}))
        .await;
    until_eq(async || bed.items(MIRRORS).await.len(), 1).await;
    let there = other.api();
    let theirs = json!({"metadata": {"name": "theirs"}, "data": {"value": "theirs"}});
    let theirs = there.post(CONFIG_MAPS, &theirs).await;

    put_secret(
        &bed,
        "a",
        json!({"value": Kubeconfig::of(&other.url(), "a").text()}),
    )
    .await;
    bed.status("a", condition("SameCluster", "AnotherCluster"))
        .await;
    there.shows(&config_map("absent"), value("1")).await;
    settle(&hub, "a").await;
    assert_eq!(there.get(&config_map("theirs")).await, theirs);
    assert_eq!(bed.items(MIRRORS).await.len(), 1);

    let other_uid = uid(&there, "/api/v1/namespaces/kube-system").await;
    let advice = format!("clusterhub.dev/cluster-uid={}", other_uid.as_str().unwrap());
    assert_says(&warning(&bed, "AnotherCluster").await, &advice);
    let accepted = annotated(json!({"clusterhub.dev/cluster-uid": other_uid}));
    bed.patch(&cluster("a"), &accepted).await;
    there.shows(&config_map("theirs"), value("1")).await;
    until_eq(async || bed.items(MIRRORS).await.len(), 0).await;
}

#[tokio::test]
async fn join_gives_a_name_that_is_in_use_to_another_cluster_only_with_replace() {
    let (bed, other) = with_site(&[]).await;
    let hub = bed.hub(&["--tunnel-listen=127.0.0.1:0"]).await;
    let url = format!("--hub-url=ws://{}", hub.tunnel_address().await);
    let binary = Path::new(BINARY);
    let join = async |flags: &[&str]| {
        Manifests::join(binary, &bed.server, &[&["shop", &url], flags].concat()).await
    };
    let _first = join(&[])
        .await
        .deploy(binary, &bed, &bed.server.url())
        .await;
    bed.status("shop", json!({"state": "Healthy"})).await;
    let there = other.api();
    there.post(NODES, &node(0)).await;

    let output = Operator::of(&bed).succeeds(&["join", "shop", &url]).await;
    assert!(output.contains("default/shop is in use"), "{output}");
    let slip = join(&[]).await.deploy(binary, &there, &other.url()).await;
    slip.logs("is the name of another cluster").await;
    hub.cluster_shows("shop", json!({"state": "Healthy", "nodes": {"total": 0}}))
        .await;
    drop(slip);

    let _second = join(&["--replace"])
        .await
        .deploy(binary, &there, &other.url())
        .await;
    let other_uid = uid(&there, "/api/v1/namespaces/kube-system").await;
    let replaced = json!({"state": "Healthy", "nodes": {"total": 1}, "clusterUid": other_uid});
    let stored = bed.status("shop", replaced).await;
    assert!(!stored.to_string().contains("SameCluster"), "{stored}");
}

#[tokio::test]
async fn no_load_balancer_is_made_for_a_cluster_whose_deletion_began_while_its_service_was_claimed()
{
    let bed = Bed::new(&[]).await;
    let link = bed.register("a", &bed.server).await;
    // The other finalizer keeps the cluster tracked, so that the test can wait on its probes.
    let held =
        json!({"metadata": {"finalizers": ["clusterhub.dev/clusterhub", "example.com/hold"]}});
    bed.patch(&cluster("a"), &held).await;
    let hub = bed.hub(&LOAD_BALANCERS).await;
    bed.status(
        "a",
        json!({"conditions": [{"type": "LoadBalancersReady", "status": "True"}]}),
    )
    .await;

    // The answer to the claim then comes after the hub has seen the deletion, and before the
    // teardown has removed its finalizer.
    link.set(Fault::Delay(Duration::from_millis(800)));
    bed.uplink.set(Fault::Delay(Duration::from_millis(400)));
    bed.post(SERVICES, &load_balancer("web", "Cluster")).await;
    let claimed = annotated(json!({"clusterhub.dev/owner": "clusterhub/default/a"}));
    bed.shows(&format!("{SERVICES}/web"), claimed).await;
    bed.delete(&cluster("a")).await;
    let finalizers = async || bed.get(&cluster("a")).await["metadata"]["finalizers"].take();
    until_eq(finalizers, json!(["example.com/hold"])).await;
    link.set(Fault::None);
    bed.uplink.set(Fault::None);
    settle(&hub, "a").await;
    assert_eq!(bed.items(MIRRORS).await, Vec::<Value>::new());
}
