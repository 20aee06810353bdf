//! Which ConfigMaps and Secrets a set may read, and whom an edit to one wakes.

use serde_json::{Value, json};
use testbed::{fixtures::*, until};

use super::{Delivered, applied_once, deliver, next_revision};
use crate::bed::*;

fn set_from(kind: &str, name: &str) -> Value {
    let spec = json!({"clusterSelector": {}, "sources": [{"kind": kind, "name": name}]});
    own_object("ManifestSet", spec)
}

#[tokio::test]
async fn a_secret_is_a_source_only_with_the_right_type_and_is_never_quoted() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let hub = bed.hub(&[]).await;
    let invalid = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x, labels: {a: hunter2!}}";
    let typed = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "clusterhub.dev/manifests",
        "stringData": {"all.yaml": invalid},
    });
    bed.apply(&secret("typed"), &typed).await;

    let status = async || bed.get(&set("secret")).await["status"].to_string();
    for (source, words) in [
        ("a", "must have the type"),
        ("absent", "does not exist"),
        ("typed", "422 Invalid metadata.labels"),
    ] {
        bed.apply(&set("secret"), &set_from("Secret", source)).await;
        let status = until(status, |status| status.contains(words)).await;
        assert!(!status.contains("hunter2") && !hub.process.log().contains("hunter2"));
    }
}

#[tokio::test]
async fn a_set_reaches_neither_the_sources_nor_the_clusters_of_another_namespace() {
    let Delivered { bed, .. } = &deliver(&config_maps(["own"], "1"), json!({})).await;
    bed.namespace("other").await;
    let elsewhere = set("base").replace("/default/", "/other/");
    bed.apply(&elsewhere, &set_from("ConfigMap", "base")).await;
    let stalled = json!({"status": condition("Stalled", "SourceInvalid")});
    bed.shows(&elsewhere, stalled).await;

    let source = json!({
        "metadata": {"name": "base"},
        "data": {"all.yaml": config_maps(["foreign"], "1")},
    });
    bed.post("/api/v1/namespaces/other/configmaps", &source)
        .await;
    let selects_none = json!({"status": {"clusters": {"selected": 0}}});
    bed.shows(&elsewhere, selects_none).await;
}

#[tokio::test]
async fn an_edit_to_one_set_wakes_no_other() {
    const OTHERS: usize = 20;
    let Delivered { bed, hub, .. } = &deliver(&config_maps(["own"], "1"), json!({})).await;
    let others = (0..OTHERS).map(|number| format!("other-{number}"));
    for name in others.clone() {
        let manifests = config_maps([format!("object-of-{name}")], "1");
        put_set(bed, &name, &manifests, json!({})).await;
    }
    for name in others {
        bed.set_status(&name, applied_once()).await;
    }
    settle(hub, "a").await;
    let reconciles =
        async || hub.reconciles("manifest-sets").await + hub.reconciles("manifest-rollouts").await;
    let before = reconciles().await;

    let revision = &bed.get(&set("base")).await["status"]["revision"];
    put_source(bed, "base", &config_maps(["own"], "2")).await;
    next_revision(bed, revision).await;
    settle(hub, "a").await;
    let caused = reconciles().await - before;
    assert!((1.0..OTHERS as f64).contains(&caused), "{caused}");
}
