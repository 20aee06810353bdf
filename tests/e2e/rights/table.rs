//! What each right amounts to.

use serde_json::{Value, json};
use testbed::{Fault, Kubeconfig, Proxy, fixtures::*};

use super::{in_team, rules, user};
use crate::{access_control::may, bed::*, support::*};

const GROUP: &str = "clusterhub.dev";

#[tokio::test]
async fn each_action_can_be_granted_alone_and_for_one_cluster() {
    let bed = Bed::new(&[]).await;
    let _links = (
        bed.register("a", &bed.server).await,
        bed.register("b", &bed.server).await,
    );
    let hub = bed.hub(&["--auth=kubernetes"]).await;
    let viewer = hub.with_token(&bed.account("viewer", may(&["list"])).await);
    viewer
        .shows("/api/v1/summary", json!({"states": {"Healthy": 2}}))
        .await;
    let actions = ["probe", "maintenance", "suspend"];
    for granted in actions {
        let mut only = rules(GROUP, &format!("workloadclusters/{granted}"), &["create"]);
        only[0]["resourceNames"] = json!(["a"]);
        let caller = hub.with_token(&bed.account(granted, only).await);
        for (name, action) in [
            ("a", actions[0]),
            ("a", actions[1]),
            ("a", actions[2]),
            ("b", granted),
        ] {
            let path = format!("/api/v1/clusters/default/{name}/{action}");
            let body = json!({"for": "1h"});
            let wanted = if (name, action) == ("a", granted) {
                202
            } else {
                403
            };
            assert_eq!(
                caller.request("POST", &path, Some(&body)).await.0,
                wanted,
                "{granted}: {path}"
            );
            assert_eq!(viewer.request("POST", &path, Some(&body)).await.0, 403);
        }
    }
}

#[tokio::test]
async fn patch_on_a_cluster_chooses_its_secret_and_its_sets_and_deletes_nothing() {
    let bed = Bed::new(&["clusters.cluster.x-k8s.io", "machines.cluster.x-k8s.io"]).await;
    let _link = bed.register("a", &bed.server).await;
    let _discovered = bed.capi_cluster("found").await;
    let selector = json!({"clusterSelector": {"matchLabels": {"tier": "gold"}}});
    put_set(&bed, "gold", &config_maps(["gold"], "1"), selector).await;
    let timings = Timings {
        missing_owner: ms(1),
        ..Timings::default()
    };
    let flags = ["--discover=capi,flux", "--credentials-grace=1ms"];
    let hub = start_hub_with(&timings, &bed.kubeconfig(), &flags).await;
    hub.reaches("found", "Healthy").await;
    let uids = async || {
        Vec::from_iter(
            bed.items(CLUSTERS)
                .await
                .iter()
                .map(|one| one["metadata"]["uid"].clone()),
        )
    };
    let before = uids().await;

    let patcher = user(&bed, "patcher", may(&["patch"])).await;
    let replaced =
        json!({"clusterhub.dev/origin-uid": "other", "clusterhub.dev/origin-paused": "false"});
    patcher.patch(&cluster("found"), &annotated(replaced)).await;
    for origin in ["clusterhub/capi/gone", "clusterhub/flux/a"] {
        patcher
            .patch(
                &cluster("a"),
                &annotated(json!({"clusterhub.dev/discovered-from": origin})),
            )
            .await;
        settle(&hub, "a").await;
    }
    assert_eq!(uids().await, before);

    patcher
        .patch(&cluster("a"), &labelled(json!({"tier": "gold"})))
        .await;
    bed.shows(&config_map("gold"), json!({"data": {"value": "1"}}))
        .await;
    patcher
        .patch(
            &cluster("a"),
            &json!({"spec": {"secretRef": {"name": "found-kubeconfig"}}}),
        )
        .await;
    let server = hub.cluster("found").await["server"].take();
    hub.cluster_shows("a", json!({"server": server})).await;
}

#[tokio::test]
async fn create_on_clusters_uses_the_kubeconfigs_of_that_namespace_only_and_delete_leaves_add_ons()
{
    let bed = Bed::new(&[]).await;
    bed.namespace("team").await;
    put_secret(
        &bed,
        "stored",
        json!({"value": Kubeconfig::of(&bed.server.url(), "a").text()}),
    )
    .await;
    put_set(
        &bed,
        "base",
        &config_maps(["kept"], "1"),
        json!({"deletionPolicy": "Delete"}),
    )
    .await;
    let hub = bed.hub(&[]).await;
    let creator = user(&bed, "creator", may(&["create"])).await;
    let mut declared = own_object("WorkloadCluster", json!({"secretRef": {"name": "stored"}}));
    declared["metadata"] = json!({"name": "a"});
    creator.post(CLUSTERS, &declared).await;
    creator.post(&in_team(CLUSTERS), &declared).await;
    bed.shows(
        &in_team(&cluster("a")),
        json!({"status": {"reason": "SecretNotFound"}}),
    )
    .await;
    bed.set_status("base", json!({"clusters": {"applied": 1}}))
        .await;

    user(&bed, "deleter", may(&["delete"]))
        .await
        .delete(&cluster("a"))
        .await;
    bed.set_status("base", json!({"clusters": {"selected": 0}}))
        .await;
    hub.summary_shows(json!({"total": 1})).await;
    bed.assert_has(&config_map("kept"), &json!({"data": {"value": "1"}}))
        .await;
}

#[tokio::test]
async fn writing_a_set_or_its_source_is_writing_to_the_namespaces_clusters() {
    let bed = Bed::new(&[]).await;
    bed.namespace("team").await;
    let _link = bed.register("a", &bed.server).await;
    put_source(&bed, "source", &config_maps(["delivered"], "1")).await;
    put_secret(
        &bed,
        "private",
        json!({"all.yaml": config_maps(["leaked"], "1")}),
    )
    .await;
    let _hub = bed.hub(&[]).await;
    let author = user(&bed, "author", rules(GROUP, "manifestsets", &["create"])).await;
    let named = |name: &str, kind: &str| {
        let mut set = own_object(
            "ManifestSet",
            json!({"clusterSelector": {}, "sources": [{"kind": kind, "name": name}]}),
        );
        set["metadata"] = json!({"name": name});
        set
    };
    author.post(SETS, &named("source", "ConfigMap")).await;
    bed.shows(&config_map("delivered"), json!({"data": {"value": "1"}}))
        .await;
    author.post(SETS, &named("private", "Secret")).await;
    bed.set_status("private", condition("Stalled", "SourceInvalid"))
        .await;
    author
        .post(&in_team(SETS), &named("source", "ConfigMap"))
        .await;
    let elsewhere = json!({"status": condition("Stalled", "SourceInvalid")});
    bed.shows(&in_team(&set("source")), elsewhere).await;

    let editor = user(&bed, "editor", rules("", "configmaps", &["patch"])).await;
    bed.post(CONFIG_MAPS, &json!({"metadata": {"name": "bystander"}}))
        .await;
    let marks = json!({"clusterhub.dev/revision-of": "source"});
    editor
        .patch(&config_map("bystander"), &labelled(marks))
        .await;
    let edit = json!({"data": {"all.yaml": config_maps(["delivered"], "2")}});
    editor.patch(&config_map("source"), &edit).await;
    bed.set_status("source", json!({"revisions": [{"number": 2}]}))
        .await;
    bed.shows(&config_map("delivered"), json!({"data": {"value": "2"}}))
        .await;
    assert_ne!(bed.get(&config_map("bystander")).await, Value::Null);
}

#[tokio::test]
async fn writing_a_link_profile_makes_the_namespaces_outages_expected() {
    let bed = Bed::new(&[]).await;
    let link = bed.register("a", &bed.server).await;
    let _hub = bed.hub(&[]).await;
    let planner = user(&bed, "planner", rules(GROUP, "linkprofiles", &["create"])).await;
    let always =
        json!({"clusterSelector": {}, "expectedOffline": [{"from": "00:00", "to": "00:00"}]});
    let mut profile = own_object("LinkProfile", always);
    profile["metadata"] = json!({"name": "always"});
    planner.post(LINK_PROFILES, &profile).await;
    link.set(Fault::Refuse);
    bed.status(
        "a",
        json!({"state": "Unreachable", "expectedOffline": true}),
    )
    .await;
}

#[tokio::test]
async fn a_later_claim_of_another_namespace_changes_nothing_for_an_addresss_callers() {
    let bed = Bed::new(&[]).await;
    bed.namespace("team").await;
    let [direct, site_proxy] = [(); 2].map(|()| Proxy::to(bed.server.address));
    let target = direct.address.to_string();
    let proxy_url = format!("http://user:p%40ss@{}", site_proxy.address);
    register(
        &bed,
        "behind",
        &Kubeconfig::of(&direct.url(), "a").set("proxy-url", proxy_url),
        json!({}),
    )
    .await;
    let dead = bed.register("dead", &bed.server).await;
    let hub = bed.hub(&["--proxy-listen=127.0.0.1:0"]).await;
    hub.reaches("behind", "Healthy").await;
    hub.reaches("dead", "Healthy").await;

    for (name, url) in [("one", direct.url()), ("two", dead.url())] {
        let data = json!({"value": Kubeconfig::with_token(&url, "wrong").text()});
        bed.post(
            &in_team(SECRETS),
            &json!({"metadata": {"name": name}, "stringData": data}),
        )
        .await;
        let declared = own_object(
            "WorkloadCluster",
            json!({"secretRef": {"name": name}, "suspend": true}),
        );
        bed.apply(&in_team(&cluster(name)), &declared).await;
        bed.shows(
            &in_team(&cluster(name)),
            json!({"status": {"state": "Suspended"}}),
        )
        .await;
    }
    let caller = hub.caller().await;
    assert!(caller.connect(&target).await.unwrap().is_answered().await);
    assert_eq!(direct.dials().len(), 0);
    bed.shows(
        &in_team(&cluster("one")),
        json!({"status": condition("AddressHeld", "HeldByAnother")}),
    )
    .await;

    dead.set(Fault::BlackHole);
    hub.reaches("dead", "Unreachable").await;
    caller.refusal(&dead.address.to_string()).await;
    hub.cluster_shows("dead", json!({"callers": {"refusing": true}}))
        .await;
}

#[tokio::test]
async fn whatever_number_a_crd_accepts_the_hub_can_read() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    put_set(&bed, "base", &config_maps(["x"], "1"), json!({})).await;
    bed.apply(
        &link_profile("p"),
        &own_object("LinkProfile", json!({"clusterSelector": {}})),
    )
    .await;
    let crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    let mut tried = 0;
    for (plural, path) in [
        ("workloadclusters", cluster("a")),
        ("manifestsets", set("base")),
        ("linkprofiles", link_profile("p")),
    ] {
        let crd = bed.get(&format!("{crds}/{plural}.clusterhub.dev")).await;
        let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        for number in [
            json!(i64::MIN),
            json!(-1),
            json!(0),
            json!(1_i64 << 31),
            json!(i64::MAX),
            json!(1e300),
        ] {
            for spec in with_each_number(schema, &number) {
                tried += 1;
                let (code, stored) = bed
                    .request(
                        "PATCH",
                        &format!("{path}?dryRun=All"),
                        Some(&json!({"spec": spec})),
                    )
                    .await;
                let spec = stored["spec"].clone();
                let is_read = match plural {
                    "workloadclusters" => {
                        serde_json::from_value::<clusterhub_api::WorkloadClusterSpec>(spec).is_ok()
                    }
                    "manifestsets" => {
                        serde_json::from_value::<clusterhub_api::ManifestSetSpec>(spec).is_ok()
                    }
                    _ => serde_json::from_value::<clusterhub_api::LinkProfileSpec>(spec).is_ok(),
                };
                assert!(code == 422 || is_read, "{code}: {stored}");
            }
        }
    }
    assert!(tried >= 60, "{tried}");
}

/// One value for each numeric field below a schema, with only that field set.
fn with_each_number(schema: &Value, number: &Value) -> Vec<Value> {
    if schema["type"] == "integer"
        || schema["type"] == "number"
        || schema["x-kubernetes-int-or-string"] == true
    {
        return vec![number.clone()];
    }
    let fields = schema["properties"].as_object().into_iter().flatten();
    let within = |(name, field): (&String, &Value)| {
        Vec::from_iter(
            with_each_number(field, number)
                .into_iter()
                .map(|value| json!({name: value})),
        )
    };
    fields.flat_map(within).collect()
}
