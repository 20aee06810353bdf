//! Objects that controllers, people or a former owner write to as well.

use serde_json::{Value, json};
use testbed::{ControllerManager, fixtures::*, until, until_eq};

use super::{Delivered, WEB, applied_once, deliver, documents_of, kubectl, next_revision, value};
use crate::bed::*;

const CA: &str = "bXkgQ0E=";

fn writes_to(bed: &Bed, name: &str) -> usize {
    bed.writes("a")
        .iter()
        .filter(|write| write.name == name)
        .count()
}

fn role(kind: &str, name: &str, labels: Value) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": name, "labels": labels},
        "rules": [],
    })
}

#[tokio::test]
async fn an_aggregated_roles_rules_and_a_ca_bundle_are_left_to_those_who_fill_them() {
    let rule = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]});
    let manifests = |version: &str| {
        let mut viewers = role("ClusterRole", "viewers", json!({"version": version}));
        viewers["aggregationRule"] =
            json!({"clusterRoleSelectors": [{"matchLabels": {"viewers": "true"}}]});
        let mut pods = role("ClusterRole", "pods", json!({"viewers": "true"}));
        pods["rules"] = json!([rule]);
        let service = json!({"namespace": "default", "name": "absent"});
        let webhook = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "shop", "labels": {"version": version}},
            "webhooks": [{
                "name": "a.shop.test",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"caBundle": "", "service": service},
            }],
        });
        documents_of(&[viewers, pods, webhook])
    };
    let Delivered { bed, hub, .. } = &deliver(&manifests("1"), json!({})).await;
    let first = next_revision(bed, &Value::Null).await;
    let _controllers = ControllerManager::start(&bed.server, "clusterrole-aggregation");
    let viewers = "/apis/rbac.authorization.k8s.io/v1/clusterroles/viewers";
    let aggregated = json!({"rules": [rule]});
    bed.shows(viewers, aggregated.clone()).await;
    let inject = json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": CA}]);
    let object = "validatingwebhookconfiguration/shop";
    kubectl(&bed.server)
        .run(&["patch", object, "--type=json", "-p", &inject.to_string()])
        .await
        .unwrap();
    settle(hub, "a").await;
    assert_eq!([writes_to(bed, "viewers"), writes_to(bed, "shop")], [1, 1]);

    put_source(bed, "base", &manifests("2")).await;
    next_revision(bed, &first).await;
    bed.assert_has(viewers, &aggregated).await;
    let webhook = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/shop";
    bed.assert_has(
        webhook,
        &json!({"webhooks": [{"clientConfig": {"caBundle": CA}}]}),
    )
    .await;
}

#[tokio::test]
async fn any_blank_that_a_controller_fills_stays_filled_unless_it_denies_something() {
    let manifests = |version: &str| {
        let tls = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "tls", "labels": {"version": version}},
            "type": "kubernetes.io/tls",
            "data": {"tls.crt": "", "tls.key": ""},
        });
        documents_of(&[tls, role("Role", "nothing", json!({}))])
    };
    let Delivered { bed, hub, .. } = &deliver(&manifests("1"), json!({})).await;
    let first = next_revision(bed, &Value::Null).await;
    let rotator = bed.with_header("user-agent", "cert-rotator");
    let filled = json!({"data": {"tls.crt": CA, "tls.key": CA}});
    rotator.patch(&secret("tls"), &filled).await;
    let role = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles/nothing";
    let everything = json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]});
    rotator.patch(role, &everything).await;
    until(
        async || bed.get(role).await,
        |role| role["rules"][0].is_null(),
    )
    .await;
    settle(hub, "a").await;
    bed.assert_has(&secret("tls"), &filled).await;

    put_source(bed, "base", &manifests("2")).await;
    next_revision(bed, &first).await;
    bed.assert_has(&secret("tls"), &filled).await;
}

fn app(keys: &[&str]) -> String {
    let mut app = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app"}});
    app["data"] = keys.iter().map(|key| (*key, "1")).collect();
    documents_of(&[app])
}

#[tokio::test]
async fn fields_that_kubectl_apply_gave_go_when_they_leave_the_source() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let kubectl = kubectl(&bed.server);
    kubectl
        .apply(&app(&["a", "b", "never-delivered"]))
        .await
        .unwrap();
    let theirs = json!({"data": {"theirs": "1"}});
    let uid = bed.patch(&config_map("app"), &theirs).await["metadata"]["uid"].clone();
    put_set(&bed, "base", &app(&["a", "b"]), json!({"adopt": "Always"})).await;
    let _hub = bed.hub(&[]).await;
    bed.set_status("base", applied_once()).await;
    let data = async || bed.get(&config_map("app")).await["data"].clone();
    assert_eq!(data().await, json!({"a": "1", "b": "1", "theirs": "1"}));
    put_source(&bed, "base", &app(&["a"])).await;
    until_eq(data, json!({"a": "1", "theirs": "1"})).await;
    assert_eq!(bed.get(&config_map("app")).await["metadata"]["uid"], uid);
}

/// As the first release left the objects that it adopted.
#[tokio::test]
async fn an_object_that_is_shared_with_kubectl_apply_loses_only_what_leaves_the_source() {
    let Delivered { bed, .. } = &deliver(&app(&["a", "b"]), json!({})).await;
    let mut managers = bed.get(&config_map("app")).await["metadata"]["managedFields"].clone();
    managers.as_array_mut().unwrap().push(json!({
        "manager": "kubectl-client-side-apply",
        "operation": "Update",
        "apiVersion": "v1",
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:data": {".": {}, "f:a": {}, "f:b": {}, "f:c": {}}},
    }));
    for patch in [
        json!({"data": {"c": "1"}}),
        json!({"metadata": {"managedFields": managers}}),
    ] {
        bed.patch(&config_map("app"), &patch).await;
    }

    put_source(bed, "base", &app(&["a"])).await;
    let data = async || bed.get(&config_map("app")).await["data"].clone();
    until_eq(data, json!({"a": "1", "c": "1"})).await;
}

#[tokio::test]
async fn an_edited_list_key_is_undone_and_an_added_item_stays() {
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "shop"},
        "spec": {"ports": [{"name": "http", "port": 8080}]},
    });
    let mut web = documents(deployment("web:1").as_bytes()).remove(0);
    web["spec"]["template"]["spec"]["containers"][0]["env"] =
        json!([{"name": "MODE", "value": "a"}]);
    let Delivered { bed, .. } = &deliver(&documents_of(&[service, web]), json!({})).await;
    let kubectl = kubectl(&bed.server);
    let edit = async |object: &str, path: &str, new: Value| {
        let patch = json!([{"op": "replace", "path": path, "value": new}]).to_string();
        kubectl
            .run(&["patch", object, "--type=json", "-p", &patch])
            .await
            .unwrap();
    };

    edit("service/shop", "/spec/ports/0/port", json!(9090)).await;
    let shop = "/api/v1/namespaces/default/services/shop";
    let port = json!({"name": "http", "port": 8080, "protocol": "TCP", "targetPort": 8080});
    until_eq(
        async || bed.get(shop).await["spec"]["ports"].clone(),
        json!([port]),
    )
    .await;

    kubectl
        .run(&["set", "env", "deployment/web", "DEBUG=1"])
        .await
        .unwrap();
    let containers = async || bed.get(WEB).await["spec"]["template"]["spec"]["containers"].clone();
    let before = containers().await;
    let first = "/spec/template/spec/containers/0";
    edit(
        "deployment/web",
        &format!("{first}/env/0/name"),
        json!("TYPO"),
    )
    .await;
    let sorted_env = async || {
        let mut env = containers().await[0]["env"].as_array().unwrap().clone();
        env.sort_by_key(|variable| variable["name"] != "MODE");
        Value::from(env)
    };
    until_eq(sorted_env, before[0]["env"].clone()).await;
    edit("deployment/web", &format!("{first}/name"), json!("other")).await;
    until(containers, |all| {
        all[0]["name"] == "web" && all[1].is_null()
    })
    .await;
}

#[tokio::test]
async fn a_former_owners_late_write_does_not_last() {
    let Delivered { bed, hub, .. } = &deliver(&config_maps(["one"], "old"), json!({})).await;
    let first = next_revision(bed, &Value::Null).await;
    let mut late = bed.get(&config_map("one")).await;
    for assigned in ["managedFields", "resourceVersion", "creationTimestamp"] {
        late["metadata"].as_object_mut().unwrap().remove(assigned);
    }
    put_source(bed, "base", &config_maps(["one"], "new")).await;
    next_revision(bed, &first).await;
    settle(hub, "a").await;

    let as_the_hub = format!(
        "{}?fieldManager=clusterhub-base&force=true",
        config_map("one")
    );
    assert_eq!(bed.patch(&as_the_hub, &late).await["data"]["value"], "old");
    bed.shows(&config_map("one"), value("new")).await;
}
