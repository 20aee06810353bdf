//! Objects are applied in order, repaired, and otherwise left alone.

use serde_json::json;
use testbed::{fixtures::*, until, until_eq};

use super::{Delivered, WEB, deliver, value};
use crate::{bed::*, support::pooled_server};

/// The ConfigMap `settings`, the Secret `login` and the Deployment `web`.
fn application() -> String {
    let login = "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\n\
                 stringData: {password: hunter2}\n";
    login.to_owned() + &config_maps(["settings"], "1") + &deployment("web:1")
}

#[tokio::test]
async fn a_namespace_and_a_crd_are_applied_first_even_beside_a_broken_api_service() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let broken = json!({
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "spec": {
            "group": "broken.example",
            "version": "v1",
            "service": {"namespace": "default", "name": "absent"},
            "insecureSkipTLSVerify": true,
            "groupPriorityMinimum": 1,
            "versionPriority": 1,
        },
    });
    let path = "/apis/apiregistration.k8s.io/v1/apiservices/v1.broken.example";
    bed.apply(path, &broken).await;

    let mut crd = open_crd("gadgets.example.com", "Gadget", "v1", "Namespaced");
    crd["metadata"]["namespace"] = json!("stray");
    let saved_on_windows = "\u{feff}apiVersion: example.com/v1\r\nkind: Gadget\r\n\
                            metadata: {name: g, namespace: shop}\r\n";
    let namespace = "apiVersion: v1\nkind: Namespace\nmetadata: {name: shop}\n";
    let manifests = format!("{saved_on_windows}---\r\n{crd}\n---\n{namespace}");
    put_set(&bed, "base", &manifests, json!({})).await;
    let hub = bed.hub(&[]).await;

    bed.set_status("base", condition("Ready", "Applied")).await;
    let gadget = "/apis/example.com/v1/namespaces/shop/gadgets/g";
    bed.assert_has(gadget, &json!({"kind": "Gadget"})).await;
    let applied = json!({"deliveries": {"a": {"state": "Applied"}}});
    hub.shows("/api/v1/manifestsets/default/base", applied)
        .await;
}

#[tokio::test]
async fn a_restart_and_other_writers_fields_cause_no_write() {
    let Delivered { bed, hub, .. } = &mut deliver(&application(), json!({})).await;
    settle(hub, "a").await;
    let writes = || bed.writes("a").len() + bed.writes("hub").len();
    let before = writes();

    let status = json!({"status": {"replicas": 1}});
    bed.patch(&format!("{WEB}/status"), &status).await;
    let theirs = json!({"data": {"theirs": "x"}, "metadata": {"labels": {"theirs": "x"}}});
    bed.patch(&config_map("settings"), &theirs).await;
    hub.stop().await;
    let restarted = bed.hub(&[]).await;
    settle(&restarted, "a").await;
    let last = bed.writes("hub").pop().unwrap();
    assert!(
        writes() == before + 1 && last.name.starts_with("a-history-"),
        "{last:?}"
    );
}

#[tokio::test]
async fn an_edited_or_deleted_object_is_repaired() {
    let Delivered { bed, .. } = &deliver(&application(), json!({})).await;
    let settings = config_map("settings");
    let edited = json!({"data": {"value": "edited", "theirs": "x"}});
    bed.patch(&settings, &edited).await;
    let repaired = json!({"data": {"value": "1", "theirs": "x"}});
    bed.shows(&settings, repaired).await;

    let edited = json!({"stringData": {"password": "x"}});
    bed.patch(&secret("login"), &edited).await;
    let repaired = json!({"data": {"password": "aHVudGVyMg=="}});
    bed.shows(&secret("login"), repaired).await;

    bed.delete(&settings).await;
    bed.shows(&settings, value("1")).await;
}

#[tokio::test]
async fn an_autoscaler_is_not_fought() {
    let Delivered { bed, .. } = &deliver(&application(), json!({})).await;
    let scaled = json!({"spec": {"replicas": 5}});
    for _ in 0..4 {
        bed.shows(WEB, json!({"spec": {"replicas": 1}})).await;
        bed.patch(&format!("{WEB}/scale"), &scaled).await;
    }
    let conflict = condition("Conflict", "Conflict");
    bed.set_status("base", conflict).await;
    bed.assert_has(WEB, &scaled).await;
}

#[tokio::test]
async fn a_second_hub_writes_neither_a_set_nor_its_objects() {
    let Delivered { bed, hub, .. } = &deliver(&config_maps(["one"], "1"), json!({})).await;
    let claimed = json!({"hub": "clusterhub", "clusters": {"healthy": 1}});
    bed.set_status("base", claimed).await;
    settle(hub, "a").await;
    let read = async || {
        [
            bed.get(&set("base")).await,
            bed.get(&config_map("one")).await,
        ]
    };
    let before = read().await;

    let rival = bed.hub(&["--hub-name=rival"]).await;
    let conflict = json!({"manifestSets": [{"state": "Conflict"}]});
    rival.cluster_shows("a", conflict).await;
    settle(&rival, "a").await;
    assert_eq!(read().await, before);
}

#[tokio::test]
async fn a_hub_that_is_killed_in_mid_apply_leaks_nothing() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let slow = json!({"spec": {"limits": {"qps": 10, "burst": 1}}});
    bed.patch(&cluster("a"), &slow).await;
    let many = config_maps((0..200).map(|number| format!("many-{number}")), "1");
    put_set(&bed, "base", &many, json!({})).await;
    let delivered = format!("{CONFIG_MAPS}?labelSelector=clusterhub.dev/set");
    let applied = async || bed.items(&delivered).await.len();
    let hub = bed.hub(&[]).await;
    until(applied, |count| *count >= 5).await;
    drop(hub);
    assert!(applied().await < 200);

    let unlimited = json!({"spec": {"limits": null}});
    bed.patch(&cluster("a"), &unlimited).await;
    put_source(&bed, "base", &config_maps(["only"], "1")).await;
    let _hub = bed.hub(&[]).await;
    bed.shows(&config_map("only"), value("1")).await;
    until_eq(applied, 1).await;
}

#[tokio::test]
async fn a_rebuilt_cluster_gets_the_set_again_and_loses_nothing() {
    let manifests = config_maps(["only"], "1");
    let (delivered, rebuilt) = tokio::join!(deliver(&manifests, json!({})), pooled_server());
    delivered.link.retarget(rebuilt.address);
    rebuilt.api().shows(&config_map("only"), value("1")).await;
    let writes = writes(&rebuilt, "a");
    assert!(writes.iter().all(|write| write.verb != "delete"));
}
