//! ManifestSets.

use serde_json::{Value, json};
use testbed::{Api, ApiServer, Fault, fixtures::*, until, until_eq};

use crate::bed::*;

fn map(name: &str) -> String {
    format!("{CONFIG_MAPS}/{name}")
}

fn value(value: &str) -> Value {
    json!({"data": {"value": value}})
}

async fn set_status(bed: &Bed, name: &str, wanted: Value) -> Value {
    bed.api
        .shows(&format!("{SETS}/{name}"), json!({"status": wanted}))
        .await
}

async fn exists(api: &Api, path: &str) -> bool {
    let object = api.get(path).await;
    !object.is_null() && object["metadata"]["deletionTimestamp"].is_null()
}

const WEB: &str = "/apis/apps/v1/namespaces/default/deployments/web";

#[tokio::test]
async fn manifests_are_applied_in_order_repaired_and_otherwise_left_alone() {
    let bed = Bed::new(&[]).await;
    let _a = bed.register("a", &bed.server).await;
    let broken = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
        "spec": {
            "group": "broken.example", "version": "v1", "service": {"namespace": "default", "name": "absent"},
            "insecureSkipTLSVerify": true, "groupPriorityMinimum": 1, "versionPriority": 1,
        },
    });
    bed.api
        .apply(
            "/apis/apiregistration.k8s.io/v1/apiservices/v1.broken.example",
            &broken,
        )
        .await;
    let mut crd = open_crd("gadgets.example.com", "Gadget", "v1", "Namespaced");
    crd["metadata"]["namespace"] = json!("stray");
    let manifests = format!(
        "\u{feff}apiVersion: example.com/v1\r\nkind: Gadget\r\nmetadata: {{name: g, namespace: shop}}\r\n---\r\n{crd}\n---\n\
         apiVersion: v1\nkind: Namespace\nmetadata: {{name: shop}}\n---\n\
         apiVersion: v1\nkind: Secret\nmetadata: {{name: login}}\nstringData: {{password: hunter2}}\n{}{}",
        config_maps(["settings"], "1"),
        deployment("web:1")
    );
    put_set(&bed.api, "base", &manifests, json!({})).await;
    let mut hub = bed.hub(&[]).await;
    set_status(
        &bed,
        "base",
        json!({"clusters": {"selected": 1, "applied": 1}, "conditions": [{"type": "Ready", "status": "True"}]}),
    )
    .await;
    assert!(exists(&bed.api, "/apis/example.com/v1/namespaces/shop/gadgets/g").await);
    hub.shows(
        "/api/v1/manifestsets/default/base",
        json!({"deliveries": {"a": {"state": "Applied"}}}),
    )
    .await;

    settle(&hub, "a").await;
    let before = (bed.writes("a").len(), bed.writes("hub").len());
    bed.api
        .patch(
            &format!("{WEB}/status"),
            &json!({"status": {"replicas": 1}}),
        )
        .await;
    bed.api
        .patch(
            &map("settings"),
            &json!({"data": {"theirs": "x"}, "metadata": {"labels": {"theirs": "x"}}}),
        )
        .await;
    hub.stop().await;
    hub = bed.hub(&[]).await;
    settle(&hub, "a").await;
    assert_eq!(
        (bed.writes("a").len(), bed.writes("hub").len()),
        before,
        "{:?}",
        bed.writes("hub").last()
    );

    bed.api.patch(&map("settings"), &value("edited")).await;
    bed.api
        .shows(
            &map("settings"),
            json!({"data": {"value": "1", "theirs": "x"}}),
        )
        .await;
    bed.api
        .patch(
            &format!("{SECRETS}/login"),
            &json!({"stringData": {"password": "x"}}),
        )
        .await;
    bed.api
        .shows(
            &format!("{SECRETS}/login"),
            json!({"data": {"password": "aHVudGVyMg=="}}),
        )
        .await;
    bed.api.delete(&map("settings")).await;
    bed.api.shows(&map("settings"), value("1")).await;

    for _ in 0..4 {
        bed.api.shows(WEB, json!({"spec": {"replicas": 1}})).await;
        bed.api
            .patch(&format!("{WEB}/scale"), &json!({"spec": {"replicas": 5}}))
            .await;
    }
    set_status(&bed, "base", condition("Conflict", "Conflict")).await;
    assert_eq!(
        bed.api.get(WEB).await["spec"]["replicas"],
        5,
        "an autoscaler is not fought"
    );

    let secret = |kind: &str, text: &str| json!({"apiVersion": "v1", "kind": "Secret", "type": kind, "stringData": {"k": text}});
    bed.api
        .apply(
            &format!("{SECRETS}/typed"),
            &secret(
                "clusterhub.dev/manifests",
                "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: x, labels: {a: hunter2!}}",
            ),
        )
        .await;
    for (source, words) in [
        ("a", "must have the type"),
        ("absent", "does not exist"),
        ("typed", "422 Invalid metadata.labels"),
    ] {
        let spec = json!({"clusterSelector": {}, "sources": [{"kind": "Secret", "name": source}]});
        bed.api
            .apply(
                &format!("{SETS}/secret"),
                &json!({"apiVersion": "clusterhub.dev/v1alpha1", "kind": "ManifestSet", "spec": spec}),
            )
            .await;
        let status = until(
            async || bed.api.get(&format!("{SETS}/secret")).await["status"].to_string(),
            |status| status.contains(words),
        )
        .await;
        assert!(!status.contains("hunter2") && !hub.process.log().contains("hunter2"));
    }

    // A set reaches neither the sources nor the clusters of another namespace.
    bed.api.namespace("other").await;
    let spec = json!({"clusterSelector": {}, "sources": [{"kind": "ConfigMap", "name": "base"}]});
    let elsewhere = format!("{SETS}/base").replace("/default/", "/other/");
    bed.api
        .apply(
            &elsewhere,
            &json!({"apiVersion": "clusterhub.dev/v1alpha1", "kind": "ManifestSet", "spec": spec}),
        )
        .await;
    bed.api
        .shows(
            &elsewhere,
            json!({"status": condition("Stalled", "SourceInvalid")}),
        )
        .await;
    let source =
        json!({"metadata": {"name": "base"}, "data": {"k": config_maps(["foreign"], "1")}});
    bed.api
        .post("/api/v1/namespaces/other/configmaps", &source)
        .await;
    bed.api
        .shows(&elsewhere, json!({"status": {"clusters": {"selected": 0}}}))
        .await;
}

#[tokio::test]
async fn pruning_needs_positive_evidence_and_objects_change_hands_without_a_delete() {
    let bed = Bed::new(&[]).await;
    let a = bed.register("a", &bed.server).await;
    let hub = bed.hub(&[]).await;
    let scaler = |version: &str| {
        let spec =
            "{maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}";
        format!(
            "---\napiVersion: autoscaling/{version}\nkind: HorizontalPodAutoscaler\nmetadata: {{name: web}}\nspec: {spec}\n"
        )
    };
    let marked = |kind: &str, name: &str, prune: &str| {
        format!(
            "---\napiVersion: v1\nkind: {kind}\nmetadata: {{name: {name}, annotations: {{{prune}}}}}\n"
        )
    };
    let precious = [
        ("Namespace", "kept", ""),
        ("Namespace", "doomed", "clusterhub.dev/prune: 'true'"),
        ("ConfigMap", "opted-out", "clusterhub.dev/prune: 'false'"),
    ];
    let precious: String = precious
        .iter()
        .map(|(kind, name, prune)| marked(kind, name, prune))
        .collect();
    let deleting = json!({"deletionPolicy": "Delete"});
    put_set(
        &bed.api,
        "one",
        &(config_maps(["stays", "leaves", "moves", "replaced"], "1") + &precious + &scaler("v1")),
        deleting.clone(),
    )
    .await;
    set_status(&bed, "one", json!({"clusters": {"applied": 1}})).await;
    put_set(
        &bed.api,
        "two",
        &config_maps(["moves"], "2"),
        deleting.clone(),
    )
    .await;
    set_status(&bed, "two", condition("Conflict", "Conflict")).await;
    let deletes = || {
        bed.writes("a")
            .into_iter()
            .filter(|write| write.verb == "delete")
            .map(|write| write.name)
            .collect::<Vec<_>>()
    };

    let invalid = config_maps(["stays", "moves"], "1") + &marked("ConfigMap", "Not_A_Name", "");
    for (text, reason) in [
        ("", "SourceInvalid"),
        (&*invalid, "ApplyFailed"),
        ("a: b: c", "SourceInvalid"),
    ] {
        put_source(&bed.api, "one", text).await;
        set_status(&bed, "one", condition("Ready", reason)).await;
        settle(&hub, "a").await;
    }
    bed.api.delete(&map("one")).await;
    settle(&hub, "a").await;
    assert!(deletes().is_empty() && bed.api.get(&map("moves")).await["data"]["value"] == "1");

    let mut copy = bed.api.get(&map("replaced")).await;
    copy["metadata"] = json!({
        "name": "replaced", "annotations": copy["metadata"]["annotations"], "labels": copy["metadata"]["labels"],
    });
    bed.api.delete(&map("replaced")).await;
    bed.api.post(CONFIG_MAPS, &copy).await;
    put_source(
        &bed.api,
        "one",
        &(config_maps(["stays"], "1") + &scaler("v2")),
    )
    .await;
    bed.api.shows(&map("moves"), value("2")).await;
    until_eq(async || deletes(), ["leaves", "doomed"]).await;
    set_status(&bed, "two", condition("Ready", "Applied")).await;
    assert_eq!(
        bed.api.get(&map("moves")).await["metadata"]["managedFields"]
            .as_array()
            .unwrap()
            .len(),
        1
    );

    // Orphan keeps what a cluster has when it stops matching; Delete takes it out.
    let nobody = |policy: &str| json!({"spec": {"deletionPolicy": policy, "clusterSelector": {"matchLabels": {"name": "z"}}}});
    bed.api
        .patch(&format!("{SETS}/two"), &nobody("Orphan"))
        .await;
    settle(&hub, "a").await;
    assert!(exists(&bed.api, &map("moves")).await);
    bed.api
        .patch(&format!("{SETS}/two"), &nobody("Delete"))
        .await;
    bed.api.shows(&map("moves"), Value::Null).await;

    put_set(
        &bed.api,
        "brief",
        &config_maps(["orphan"], "1"),
        json!({"deletionPolicy": "Delete", "orphanAfter": "2s"}),
    )
    .await;
    set_status(&bed, "brief", json!({"clusters": {"applied": 1}})).await;
    a.set(Fault::Refuse);
    hub.reaches("a", "Unreachable").await;
    for name in ["one", "brief"] {
        bed.api.delete(&format!("{SETS}/{name}")).await;
    }
    set_status(
        &bed,
        "one",
        json!({"conditions": [{"reason": "Deleting", "message": "waiting to remove the objects from a"}]}),
    )
    .await;
    bed.api.shows(&format!("{SETS}/brief"), Value::Null).await;
    a.set(Fault::None);
    bed.api.shows(&format!("{SETS}/one"), Value::Null).await;
    for (path, kept) in [
        (map("stays"), false),
        (map("orphan"), true),
        (map("opted-out"), true),
        (map("replaced"), true),
        ("/api/v1/namespaces/kept".into(), true),
    ] {
        assert_eq!(exists(&bed.api, &path).await, kept, "{path}");
    }
}

#[tokio::test]
async fn a_hub_killed_in_mid_apply_leaks_nothing_and_a_rebuilt_cluster_starts_clean() {
    let (bed, rebuilt) = tokio::join!(Bed::new(&[]), ApiServer::start());
    let a = bed.register("a", &bed.server).await;
    bed.api
        .patch(
            &cluster("a"),
            &json!({"spec": {"limits": {"qps": 10, "burst": 1}}}),
        )
        .await;
    put_set(
        &bed.api,
        "set",
        &config_maps((0..200).map(|number| format!("many-{number}")), "1"),
        json!({}),
    )
    .await;
    let applied = async |api: &Api| {
        api.items(&format!("{CONFIG_MAPS}?labelSelector=clusterhub.dev/set"))
            .await
            .len()
    };
    let hub = bed.hub(&[]).await;
    until(async || applied(&bed.api).await, |count| *count >= 5).await;
    drop(hub);
    assert!(applied(&bed.api).await < 200);

    bed.api
        .patch(&cluster("a"), &json!({"spec": {"limits": null}}))
        .await;
    put_source(&bed.api, "set", &config_maps(["only"], "1")).await;
    let _hub = bed.hub(&[]).await;
    bed.api.shows(&map("only"), value("1")).await;
    until_eq(async || applied(&bed.api).await, 1).await;

    a.retarget(rebuilt.address);
    rebuilt.api().shows(&map("only"), value("1")).await;
    assert!(
        writes(&rebuilt, "a")
            .iter()
            .all(|write| write.verb != "delete")
    );
}

#[tokio::test]
async fn a_second_hub_writes_neither_a_set_nor_its_objects() {
    let bed = Bed::new(&[]).await;
    let _a = bed.register("a", &bed.server).await;
    put_set(&bed.api, "set", &config_maps(["one"], "1"), json!({})).await;
    let hub = bed.hub(&[]).await;
    set_status(
        &bed,
        "set",
        json!({"hub": "clusterhub", "clusters": {"healthy": 1}}),
    )
    .await;
    settle(&hub, "a").await;
    let read = async || {
        (
            bed.api.get(&format!("{SETS}/set")).await,
            bed.api.get(&map("one")).await,
        )
    };
    let before = read().await;

    let rival = bed.hub(&["--hub-name=rival"]).await;
    rival
        .shows(
            "/api/v1/clusters/default/a",
            json!({"manifestSets": [{"state": "Conflict"}]}),
        )
        .await;
    settle(&rival, "a").await;
    assert_eq!(read().await, before);
}

#[tokio::test]
async fn a_rollout_keeps_to_its_budget_halts_on_failure_and_skips_the_offline() {
    let (bed, second, third) = tokio::join!(Bed::new(&[]), ApiServer::start(), ApiServer::start());
    let apis = [bed.api.clone(), second.api(), third.api()];
    let proxies = [
        bed.register("a", &bed.server).await,
        bed.register("b", &second).await,
        bed.register("c", &third).await,
    ];
    proxies[0].set(Fault::Refuse);
    let hub = bed.hub(&[]).await;
    for (name, state) in [("a", "Unreachable"), ("b", "Healthy"), ("c", "Healthy")] {
        bed.status(name, json!({"state": state})).await;
    }
    let image = async |index: usize| {
        apis[index].get(WEB).await["spec"]["template"]["spec"]["containers"][0]["image"].clone()
    };
    // What the Deployment controller would report.
    let report = async |index: usize, wanted: &str, reason: &str| {
        until_eq(async || image(index).await, wanted).await;
        let status = json!({
            "observedGeneration": apis[index].get(WEB).await["metadata"]["generation"],
            "conditions": [{"type": "Progressing", "status": "True", "reason": reason}],
            "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
        });
        apis[index]
            .patch(&format!("{WEB}/status"), &json!({"status": status}))
            .await;
    };

    put_set(
        &bed.api,
        "web",
        &deployment("web:1"),
        json!({"rollout": {"maxUnavailable": "1%"}}),
    )
    .await;
    set_status(
        &bed,
        "web",
        json!({"clusters": {"selected": 3, "applied": 1, "healthy": 0, "waiting": 2}}),
    )
    .await;
    proxies[1].set(Fault::Refuse);
    bed.status("b", json!({"state": "Unreachable"})).await;
    settle(&hub, "c").await;
    assert_eq!(
        image(2).await,
        Value::Null,
        "a cluster lost after its update keeps its slot"
    );
    proxies[1].set(Fault::None);
    report(1, "web:1", "NewReplicaSetAvailable").await;
    report(2, "web:1", "NewReplicaSetAvailable").await;
    set_status(
        &bed,
        "web",
        json!({"clusters": {"healthy": 2, "waiting": 1}}),
    )
    .await;
    hub.shows(
        "/api/v1/manifestsets/default/web",
        json!({"deliveries": {"a": {"state": "Waiting", "message": "the cluster is Unreachable"}}}),
    )
    .await;

    put_source(&bed.api, "web", &deployment("web:2")).await;
    report(1, "web:2", "ProgressDeadlineExceeded").await;
    set_status(
        &bed,
        "web",
        json!({"failures": [{"cluster": "b"}], "conditions": [{"type": "Stalled", "reason": "RolloutHalted"}]}),
    )
    .await;
    proxies[0].set(Fault::None);
    bed.status("a", json!({"state": "Healthy"})).await;
    settle(&hub, "a").await;
    assert_eq!(
        (image(0).await, image(2).await),
        (Value::Null, json!("web:1")),
        "a returning cluster obeys the halt"
    );

    put_source(&bed.api, "web", &deployment("web:3")).await;
    for index in [1, 0, 2] {
        report(index, "web:3", "NewReplicaSetAvailable").await;
    }
    set_status(&bed, "web", condition("Ready", "Applied")).await;
    assert_eq!(
        apis[0].get(WEB).await["metadata"]["generation"],
        1,
        "it got only the newest revision"
    );
}
