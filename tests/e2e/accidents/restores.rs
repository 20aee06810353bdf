//! A backup goes into a new management cluster, where a hub already runs.

use std::path::Path;

use serde_json::{Value, json};
use testbed::{
    ControllerManager, Kubeconfig, Proxy,
    agent::Agent,
    backup::{Backup, Tool},
    fixtures::*,
};

use super::{deletes, uid, with_site};
use crate::{bed::*, operator::Operator, support::*};

const CAPI_CRD: [&str; 1] = ["clusters.cluster.x-k8s.io"];
const LISTEN: &str = "--tunnel-listen=127.0.0.1:0";
const ACCOUNT: &str = "system:serviceaccount:kube-system:clusterhub";

/// The old management cluster plays the workload clusters too.
#[tokio::test]
async fn velero_brings_back_discovered_clusters_with_labels_suspension_and_add_ons_in_either_order()
{
    let (old, new) = tokio::join!(Bed::new(&CAPI_CRD), Bed::new(&CAPI_CRD));
    let _links = [old.capi_cluster("a").await, old.capi_cluster("b").await];
    let spec = json!({"clusterSelector": {"matchLabels": {"by": "hand"}}, "deletionPolicy": "Delete", "targetNamespace": "kube-public"});
    put_set(&old, "base", &config_maps(["add-on"], "1"), spec).await;
    let mut hub = old.hub(&[]).await;
    old.status("a", json!({"state": "Healthy"})).await;
    old.patch(&cluster("a"), &labelled(json!({"by": "hand"})))
        .await;
    old.status("b", json!({"state": "Healthy"})).await;
    hub.act("b", "suspend").await;
    old.status("b", json!({"state": "Suspended"})).await;
    old.set_status("base", json!({"clusters": {"healthy": 1}}))
        .await;
    hub.stop().await;

    let hub = new.hub(&["--credentials-grace=100ms"]).await;
    let mut backup = Backup::of(&old).await;
    let clusters = backup.take(CLUSTERS);
    let origins = backup.take(&format!("{CAPI}/clusters"));
    backup.restore(&new, Tool::Velero).await;
    clusters.restore(&new, Tool::Velero).await;
    let restored = [
        uid(&new, &cluster("a")).await,
        uid(&new, &cluster("b")).await,
    ];
    settle(&hub, "a").await;
    origins.restore(&new, Tool::Velero).await;
    let origin_uid = uid(&new, &capi("a")).await;
    new.shows(
        &cluster("a"),
        json!({"status": {"origin": {"uid": origin_uid}}}),
    )
    .await;
    new.set_status("base", json!({"clusters": {"healthy": 1}}))
        .await;
    assert_eq!(
        [
            uid(&new, &cluster("a")).await,
            uid(&new, &cluster("b")).await
        ],
        restored
    );

    // Now its origin is there first, and the hub must leave the name free.
    new.delete(&cluster("b")).await;
    settle(&hub, "a").await;
    clusters.restore(&new, Tool::Velero).await;
    hub.reaches("b", "Suspended").await;
    new.assert_has(&cluster("a"), &labelled(json!({"by": "hand"})))
        .await;
    assert_eq!(deletes(&old.server, "a"), [""; 0]);
}

#[tokio::test]
async fn kubectl_apply_brings_back_tokens_agents_and_revisions_past_a_real_garbage_collector() {
    let ((old, site), new) = tokio::join!(with_site(&[]), Bed::new(&[]));
    let _collector = ControllerManager::start(&new.server, "garbagecollector");
    let mut hub = old.hub(&[LISTEN]).await;
    let operator = Operator::of(&old);
    let contexts = Kubeconfig::default().with("a", &site.url(), admin("dana"));
    let contexts = operator.folder.write("contexts", contexts.text());
    let register = [
        "register",
        "--from-context=a",
        "--allow=delivery",
        "--label=site=shop",
    ];
    operator
        .succeeds(&[&register[..], &["--from-kubeconfig", &contexts]].concat())
        .await;
    let link = Proxy::to(hub.tunnel_address().await);
    let url = format!("--hub-url=ws://{}", link.address);
    let _agent = Agent::join(Path::new(BINARY), &old.server, &site, "joined", &[&url]).await;
    hub.reaches("joined", "Healthy").await;
    old.shows(&secret("a-renewed-token"), json!({})).await;
    for value in ["1", "2"] {
        operator
            .delivers(
                &config_maps(["add-on"], value),
                &["--clusters=site=shop", "--wait"],
            )
            .await;
    }
    settle(&hub, "a").await;
    hub.stop().await;
    let stored = [old.items(SECRETS).await, old.items(CONFIG_MAPS).await].concat();

    let hub = new.hub(&[LISTEN]).await;
    link.retarget(hub.tunnel_address().await);
    // Velero would skip a CA that the hub had made meanwhile.
    hub.shows("/readyz", json!("ok\n")).await;
    let made_meanwhile = new.items(SECRETS).await;
    Backup::of(&old)
        .await
        .reversed()
        .restore(&new, Tool::Kubectl)
        .await;
    hub.reaches("joined", "Healthy").await;
    new.set_status("base", json!({"clusters": {"healthy": 1}}))
        .await;

    // The collector has seen everything by the time that it has taken this one.
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"});
    new.post(
        SECRETS,
        &json!({"metadata": {"name": "garbage", "ownerReferences": [owner]}}),
    )
    .await;
    new.shows(&secret("garbage"), Value::Null).await;
    let now = json!([new.items(SECRETS).await, new.items(CONFIG_MAPS).await].concat());
    for object in stored {
        let name = json!([{"metadata": {"name": object["metadata"]["name"]}}]);
        assert!(testbed::api::contains(&now, &name), "{name} is gone");
    }
    assert_eq!(made_meanwhile, Vec::<Value>::new());
    Operator::of(&new)
        .succeeds(&["rollout", "undo", "base"])
        .await;
    site.api()
        .shows(&config_map("add-on"), json!({"data": {"value": "1"}}))
        .await;
    assert_eq!(deletes(&site, ACCOUNT), [""; 0]);
}

#[tokio::test]
async fn clusterctl_moves_all_that_the_hub_needs_and_its_deletes_uninstall_nothing() {
    let (old, new) = tokio::join!(Bed::new(&[]), Bed::new(&[]));
    let mut old_hub = old.hub(&[]).await;
    let operator = Operator::of(&old);
    let contexts = Kubeconfig::default().with("a", &old.server.url(), admin("dana"));
    let contexts = operator.folder.write("contexts", contexts.text());
    operator
        .succeeds(&[
            "register",
            "--from-context=a",
            "--allow=delivery",
            "--from-kubeconfig",
            &contexts,
        ])
        .await;
    operator
        .delivers(&config_maps(["add-on"], "1"), &["--all-clusters", "--wait"])
        .await;
    old.patch(&set("base"), &json!({"spec": {"deletionPolicy": "Delete"}}))
        .await;
    old.shows(
        &set("base"),
        json!({"metadata": {"finalizers": ["clusterhub.dev/clusterhub"]}}),
    )
    .await;
    old_hub.probes("a", 4).await;

    let moved = Backup::for_clusterctl(&old).await;
    moved.restore(&new, Tool::Kubectl).await;
    moved.delete_from_source(&old).await;
    old.shows(&set("base"), Value::Null).await;
    old_hub.stop().await;

    let _hub = new.hub(&[]).await;
    new.set_status(
        "base",
        json!({"clusters": {"healthy": 1}, "revisions": [{"number": 1}]}),
    )
    .await;
    assert_eq!(deletes(&old.server, ACCOUNT), [""; 0]);
}
