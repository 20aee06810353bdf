//! What the hub deletes, and what it must not.

use serde_json::{Value, json};
use testbed::{Fault, Kubeconfig, fixtures::*, until, until_eq};

use super::{Delivered, applied_once, deliver, value};
use crate::bed::*;

fn deleting() -> Value {
    json!({"deletionPolicy": "Delete"})
}

/// YAML for an object with these annotations, which are YAML too.
fn object(kind: &str, name: &str, annotations: &str) -> String {
    let metadata = format!("{{name: {name}, annotations: {{{annotations}}}}}");
    format!("---\napiVersion: v1\nkind: {kind}\nmetadata: {metadata}\n")
}

fn autoscaler(version: &str) -> String {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let object = json!({
        "apiVersion": format!("autoscaling/{version}"),
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "web"},
        "spec": {"maxReplicas": 2, "scaleTargetRef": target},
    });
    format!("---\n{object}\n")
}

/// The names of what the hub has deleted in the cluster `a`.
fn deleted(bed: &Bed) -> Vec<String> {
    let mut writes = bed.writes("a");
    writes.retain(|write| write.verb == "delete");
    writes.into_iter().map(|write| write.name).collect()
}

#[tokio::test]
async fn an_empty_broken_refused_or_missing_source_prunes_nothing() {
    let Delivered { bed, hub, .. } = &deliver(&config_maps(["one", "two"], "1"), deleting()).await;
    let refused = config_maps(["one"], "1") + &object("ConfigMap", "Not_A_Name", "");
    for (source, reason) in [
        ("", "SourceInvalid"),
        (&refused, "ApplyFailed"),
        ("a: b: c", "SourceInvalid"),
    ] {
        put_source(bed, "base", source).await;
        bed.set_status("base", condition("Ready", reason)).await;
        settle(hub, "a").await;
    }
    bed.delete(&config_map("base")).await;
    settle(hub, "a").await;
    assert_eq!(deleted(bed), [""; 0]);

    put_source(bed, "base", &config_maps(["one"], "1")).await;
    until_eq(async || deleted(bed), ["two"]).await;
}

#[tokio::test]
async fn namespaces_opted_out_objects_and_copies_are_not_pruned() {
    let manifests = [
        config_maps(["stays", "leaves", "replaced"], "1"),
        object("Namespace", "kept", ""),
        object("Namespace", "opted-in", "clusterhub.dev/prune: 'true'"),
        object("ConfigMap", "opted-out", "clusterhub.dev/prune: 'false'"),
    ];
    let Delivered { bed, hub, .. } = &deliver(&manifests.concat(), deleting()).await;

    // While the source is broken, the hub does not repair the object that a copy replaces.
    put_source(bed, "base", "").await;
    let broken = condition("Ready", "SourceInvalid");
    bed.set_status("base", broken).await;
    let original = &bed.get(&config_map("replaced")).await["metadata"];
    let copy = json!({"metadata": {
        "name": "replaced",
        "annotations": original["annotations"],
        "labels": original["labels"],
    }});
    bed.delete(&config_map("replaced")).await;
    bed.post(CONFIG_MAPS, &copy).await;

    put_source(bed, "base", &config_maps(["stays"], "1")).await;
    bed.set_status("base", condition("Ready", "Applied")).await;
    settle(hub, "a").await;
    assert_eq!(deleted(bed), ["leaves", "opted-in"]);

    bed.delete(&set("base")).await;
    bed.shows(&set("base"), Value::Null).await;
    bed.assert_has(&config_map("stays"), &Value::Null).await;
    for name in ["kept", "opted-out", "replaced"] {
        assert!(!deleted(bed).contains(&name.into()), "{name}");
    }
}

#[tokio::test]
async fn an_object_changes_its_version_or_its_set_without_a_delete() {
    let manifests = config_maps(["moves"], "1") + &autoscaler("v1");
    let Delivered { bed, hub, .. } = &deliver(&manifests, deleting()).await;
    put_set(bed, "heir", &config_maps(["moves"], "2"), deleting()).await;
    let conflict = condition("Conflict", "Conflict");
    bed.set_status("heir", conflict).await;
    bed.assert_has(&config_map("moves"), &value("1")).await;

    put_source(bed, "base", &autoscaler("v2")).await;
    bed.set_status("heir", condition("Ready", "Applied")).await;
    settle(hub, "a").await;
    let moved = bed.shows(&config_map("moves"), value("2")).await;
    let managers = moved["metadata"]["managedFields"].as_array().unwrap();
    assert_eq!(managers.len(), 1);
    assert_eq!(deleted(bed), [""; 0]);
}

#[tokio::test]
async fn a_cluster_that_stops_matching_keeps_the_objects_only_under_orphan() {
    let Delivered { bed, hub, .. } = &deliver(&config_maps(["one"], "1"), deleting()).await;
    let select_nobody = async |policy: &str| {
        let selector = json!({"matchLabels": {"name": "z"}});
        let patch = json!({"spec": {"deletionPolicy": policy, "clusterSelector": selector}});
        bed.patch(&set("base"), &patch).await;
    };
    select_nobody("Orphan").await;
    settle(hub, "a").await;
    bed.assert_has(&config_map("one"), &value("1")).await;
    // What was left under Orphan stays, whatever the policy is later.
    select_nobody("Delete").await;
    settle(hub, "a").await;
    bed.assert_has(&config_map("one"), &value("1")).await;
    let select_all = json!({"spec": {"clusterSelector": {"matchLabels": null}}});
    bed.patch(&set("base"), &select_all).await;
    bed.set_status("base", applied_once()).await;
    select_nobody("Delete").await;
    bed.shows(&config_map("one"), Value::Null).await;
}

#[tokio::test]
async fn a_deleted_set_waits_for_an_unreachable_cluster_until_orphan_after() {
    let Delivered { bed, link, hub } = &deliver(&config_maps(["one"], "1"), deleting()).await;
    let impatient = json!({"deletionPolicy": "Delete", "orphanAfter": "2s"});
    put_set(bed, "brief", &config_maps(["orphan"], "1"), impatient).await;
    bed.set_status("brief", applied_once()).await;
    link.set(Fault::Refuse);
    hub.reaches("a", "Unreachable").await;

    bed.delete(&set("base")).await;
    bed.delete(&set("brief")).await;
    let waiting = json!({"conditions": [
        {"reason": "Deleting", "message": "waiting to remove the objects from a"},
    ]});
    bed.set_status("base", waiting).await;
    bed.shows(&set("brief"), Value::Null).await;

    link.set(Fault::None);
    bed.shows(&set("base"), Value::Null).await;
    bed.assert_has(&config_map("one"), &Value::Null).await;
    bed.assert_has(&config_map("orphan"), &value("1")).await;
}

#[tokio::test]
async fn a_prune_that_is_refused_is_retried_without_listing_again() {
    let bed = Bed::new(&[]).await;
    let user = "system:serviceaccount:default:a";
    let may = |verbs: &[&str]| json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]);
    let all_but_delete = may(&["get", "list", "watch", "create", "patch"]);
    let token = bed.account("a", all_but_delete).await;
    register(
        &bed,
        "a",
        &Kubeconfig::with_token(&bed.server.url(), &token),
        json!({}),
    )
    .await;
    let stays = config_maps(["stays"], "1");
    let both = stays.clone() + &object("ServiceAccount", "leaves", "");
    put_set(&bed, "base", &both, json!({})).await;
    let _hub = bed.hub(&[]).await;
    bed.set_status("base", applied_once()).await;

    put_source(&bed, "base", &stays).await;
    let attempts = async || bed.count(user, "delete", "serviceaccounts");
    until(attempts, |attempts| *attempts >= 1).await;
    let lists = bed.count(user, "list", "serviceaccounts");
    until(attempts, |attempts| *attempts >= 4).await;
    assert_eq!(bed.count(user, "list", "serviceaccounts"), lists);

    bed.account("a", may(&["*"])).await;
    let leaves = "/api/v1/namespaces/default/serviceaccounts/leaves";
    bed.shows(leaves, Value::Null).await;
}
