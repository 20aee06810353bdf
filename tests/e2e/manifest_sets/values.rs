//! `substitute` and `targetNamespace`.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use testbed::{fixtures::*, until_eq};

use super::{Delivered, Operator, deliver, status_says, value};
use crate::bed::*;

const TEMPLATE: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: 'of-${cluster.name}-${labels.tier:-basic}'}
data: {value: '${labels.region} ${HOME}'}
---
apiVersion: v1
kind: Secret
metadata: {name: 'of-${cluster.name}'}
stringData: {site: '${annotations.shop.test/site:-}'}
";

const UNMOVED: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: one}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: two}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: own, namespace: default}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: wide}}
";

#[tokio::test]
async fn each_cluster_gets_its_own_values_and_a_missing_one_fails_it_alone() {
    let bed = Bed::new(&[]).await;
    let _links = [
        bed.register("a", &bed.server).await,
        bed.register("b", &bed.server).await,
    ];
    bed.patch(&cluster("b"), &labelled(json!({"region": "north"})))
        .await;
    bed.patch(&cluster("b"), &annotated(json!({"shop.test/site": "a: b"})))
        .await;
    let spec = json!({"substitute": true, "rollout": {"maxUnavailable": 1}});
    put_set(&bed, "base", TEMPLATE, spec).await;
    let hub = bed.hub(&[]).await;
    bed.set_status("base", json!({"clusters": {"applied": 1, "failed": 1}}))
        .await;
    status_says(&bed, "the WorkloadCluster has no label region").await;
    bed.assert_has(&config_map("of-b-basic"), &value("north ${HOME}"))
        .await;
    bed.assert_has(&secret("of-b"), &json!({"data": {"site": "YTogYg=="}}))
        .await;
    assert!(bed.writes("a").is_empty());

    bed.patch(&cluster("a"), &labelled(json!({"region": "south"})))
        .await;
    bed.set_status("base", json!({"clusters": {"applied": 2}}))
        .await;
    settle(&hub, "a").await;
    let others = || (bed.writes("b").len(), bed.count("hub", "get", "configmaps"));
    let before = others();
    bed.patch(
        &cluster("a"),
        &labelled(json!({"region": "west", "tier": "gold"})),
    )
    .await;
    bed.shows(&config_map("of-a-gold"), value("west ${HOME}"))
        .await;
    until_eq(
        async || bed.code("GET", &config_map("of-a-basic")).await,
        404,
    )
    .await;

    bed.patch(
        &cluster("a"),
        &labelled(json!({"region": null, "tier": null})),
    )
    .await;
    bed.set_status("base", json!({"failures": [{"cluster": "a"}]}))
        .await;
    settle(&hub, "a").await;
    bed.assert_has(&config_map("of-a-gold"), &value("west ${HOME}"))
        .await;
    assert_eq!(others(), before);
}

#[tokio::test]
async fn objects_follow_the_target_namespace_and_variables_are_text_by_default() {
    let manifests = UNMOVED.to_owned() + &config_maps(["moves"], "${cluster.name}");
    let Delivered { bed, .. } = &deliver(&manifests, json!({"targetNamespace": "one"})).await;
    let within = |namespace: &str| format!("/api/v1/namespaces/{namespace}/configmaps/moves");
    bed.assert_has(&within("one"), &value("${cluster.name}"))
        .await;

    let flags = ["--target-namespace=two", "--substitute", "--wait"];
    super::Operator::of(bed).delivers(&manifests, &flags).await;
    bed.assert_has(&within("two"), &value("a")).await;
    assert_eq!(bed.code("GET", &within("one")).await, 404);
    let mut deletes = bed.writes("a");
    deletes.retain(|write| write.verb == "delete");
    assert_eq!(deletes.len(), 1);
    assert_eq!(
        bed.code("GET", "/api/v1/namespaces/default/serviceaccounts/own")
            .await,
        200
    );
}

#[tokio::test]
async fn a_variable_is_replaced_or_its_object_is_refused_by_name() {
    let rendered = STANDARD.encode("site: ${labels.name}");
    let manifests = config_maps(
        ["nested"],
        "${labels.name:-${cluster.name}} ${labels.alias:-${cluster.name}}",
    ) + &format!(
        "---\n{{apiVersion: v1, kind: Secret, metadata: {{name: rendered}}, data: {{value: {rendered}}}}}"
    );
    let Delivered { bed, .. } = &deliver(&manifests, json!({"substitute": true})).await;
    bed.assert_has(&config_map("nested"), &value("a a")).await;
    bed.assert_has(&secret("rendered"), &value(&STANDARD.encode("site: a")))
        .await;

    put_source(bed, "base", &config_maps(["nested"], "${labels.name:=b}")).await;
    status_says(bed, "ConfigMap nested: ").await;
    bed.assert_has(&config_map("nested"), &value("a a")).await;
}

#[tokio::test]
async fn deliver_tells_of_variables_that_would_not_be_replaced() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let _hub = bed.hub(&[]).await;
    let operator = Operator::of(&bed);
    let named = config_maps(["site"], "${cluster.name}");
    let output = operator
        .delivers(&named, &["--all-clusters", "--wait"])
        .await;
    assert!(output.contains("ConfigMap site has a variable"), "{output}");
    let output = operator.delivers(&named, &["--substitute", "--wait"]).await;
    assert!(output.contains("1 to change, 0 to prune"), "{output}");

    let lacking = config_maps(["site"], "${labels.absent}");
    let output = operator.delivers(&lacking, &["--dry-run"]).await;
    assert!(output.contains("has no label absent"), "{output}");
    let (code, output) = operator
        .deliver(&config_maps(["site"], "${ cluster.name }"), &[])
        .await;
    assert!(
        code == 1 && output.contains("ConfigMap site: a variable"),
        "{output}"
    );
}
