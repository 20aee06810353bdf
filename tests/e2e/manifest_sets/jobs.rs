//! Helm's hooks, Jobs, and other objects that cannot be changed in place.

use serde_json::{Value, json};
use testbed::{ControllerManager, fixtures::*, until, until_eq};

use super::{Delivered, WEB, deliver, documents_of, next_revision, status_says};
use crate::bed::*;

const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
const MIGRATE: &str = "/apis/batch/v1/namespaces/default/jobs/migrate";

fn job(name: &str, image: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "c", "image": image}]});
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"backoffLimit": 0, "template": {"spec": pod}},
    })
}

fn vanishing_job(image: &str) -> String {
    let mut job = job("migrate", image);
    job["spec"]["ttlSecondsAfterFinished"] = json!(0);
    documents_of(&[job])
}

fn jobs_created(bed: &Bed) -> usize {
    let writes = bed.writes("a");
    writes
        .iter()
        .filter(|write| write.resource == "jobs" && write.code == 201)
        .count()
}

#[tokio::test]
async fn hooks_that_delete_roll_back_or_test_are_skipped_and_named() {
    let hooks = ["pre-delete", "post-rollback", "test", "post-install"].map(|event| {
        let mut job = job(event, "hook:1");
        job["metadata"]["annotations"] = json!({"helm.sh/hook": event});
        job
    });
    let Delivered { bed, .. } = &deliver(&documents_of(&hooks), json!({})).await;
    let jobs = bed.items(JOBS).await;
    let names: Vec<&Value> = jobs.iter().map(|job| &job["metadata"]["name"]).collect();
    assert_eq!(names, ["post-install"]);
    let skipped = [
        "Job pre-delete (pre-delete)",
        "Job post-rollback (post-rollback)",
        "Job test (test)",
    ];
    assert_eq!(
        bed.get(&set("base")).await["status"]["skippedHooks"],
        json!(skipped)
    );
}

#[tokio::test]
async fn a_job_that_its_ttl_removes_runs_once_for_each_version_and_its_failure_is_remembered() {
    let Delivered { bed, hub, .. } = &mut deliver(&vanishing_job("migrate:1"), json!({})).await;
    let controllers = "job,ttl-after-finished,garbagecollector";
    let _controllers = ControllerManager::start(&bed.server, controllers);
    bed.shows(MIGRATE, Value::Null).await;
    bed.set_status("base", condition("Healthy", "Healthy"))
        .await;
    settle(hub, "a").await;
    assert_eq!(jobs_created(bed), 1);

    put_source(bed, "base", &vanishing_job("migrate:broken")).await;
    let failed = condition("Healthy", "WorkloadFailed");
    bed.set_status("base", failed.clone()).await;
    bed.shows(MIGRATE, Value::Null).await;
    settle(hub, "a").await;
    hub.stop().await;
    settle(&bed.hub(&[]).await, "a").await;
    assert_eq!(jobs_created(bed), 2);
    for status in [failed, condition("Ready", "Applied")] {
        bed.assert_has(&set("base"), &json!({"status": status}))
            .await;
    }
}

#[tokio::test]
async fn a_job_with_a_ttl_starts_only_once_the_inventory_has_it() {
    let Delivered { bed, .. } = &deliver(&vanishing_job("migrate:1"), json!({})).await;
    let writes = bed.writes("a");
    let order: Vec<&str> = writes.iter().map(|write| write.resource.as_str()).collect();
    assert_eq!(order[..4], ["configmaps", "jobs", "configmaps", "jobs"]);
    bed.assert_has(MIGRATE, &json!({"spec": {"suspend": false}}))
        .await;
}

#[tokio::test]
async fn a_changed_job_is_replaced_and_an_edited_one_is_repaired() {
    let mut migrate = job("migrate", "migrate:1");
    let Delivered { bed, .. } = &deliver(&documents_of(&[migrate.clone()]), json!({})).await;
    migrate["spec"]["template"]["spec"]["containers"][0]["image"] = json!("migrate:2");
    put_source(bed, "base", &documents_of(&[migrate.clone()])).await;
    until_eq(async || jobs_created(bed), 2).await;
    migrate["metadata"]["labels"] = json!({"run": "again"});
    put_source(bed, "base", &documents_of(&[migrate.clone()])).await;
    let uid = bed.shows(MIGRATE, migrate.clone()).await["metadata"]["uid"].clone();

    bed.patch(MIGRATE, &labelled(json!({"run": "edited"})))
        .await;
    assert_eq!(bed.shows(MIGRATE, migrate).await["metadata"]["uid"], uid);
    assert_eq!(jobs_created(bed), 3);
}

#[tokio::test]
async fn an_immutable_change_keeps_its_cause_and_recreates_only_on_request() {
    let Delivered { bed, hub, .. } = &deliver(&deployment("web:1"), json!({})).await;
    let uid = async || bed.get(WEB).await["metadata"]["uid"].clone();
    let first = uid().await;
    let mut web = documents(deployment("web:1").as_bytes()).remove(0);
    // So many that the server's message runs to several kilobytes.
    let labels: Value = (0..60)
        .map(|number| (format!("label-{number}"), "x".repeat(40)))
        .collect();
    web["spec"]["selector"]["matchLabels"] = labels.clone();
    web["spec"]["template"]["metadata"]["labels"] = labels;
    put_source(bed, "base", &documents_of(&[web.clone()])).await;
    let cause = "Deployment web: spec.selector: field is immutable";
    let status = status_says(bed, cause).await;
    assert!(status.contains("clusterhub.dev/recreate"), "{status}");
    hub.logs(cause).await;

    // What could not be created again is not deleted.
    web["metadata"]["annotations"] = json!({"clusterhub.dev/recreate": "true"});
    web["spec"]["replicas"] = json!(-1);
    put_source(bed, "base", &documents_of(&[web.clone()])).await;
    status_says(bed, "spec.replicas").await;
    assert_eq!(uid().await, first);

    web["spec"]["replicas"] = json!(1);
    put_source(bed, "base", &documents_of(&[web.clone()])).await;
    next_revision(bed, &Value::Null).await;
    until(uid, |uid| *uid != first).await;
    bed.assert_has(WEB, &web).await;
}

#[tokio::test]
async fn each_way_to_say_immutable_is_understood_and_no_secret_is_quoted() {
    let manifests = |version: &str, recreate: &str| {
        let rbac = "rbac.authorization.k8s.io";
        let mut stateful = documents(deployment("web:1").as_bytes()).remove(0);
        stateful["kind"] = json!("StatefulSet");
        stateful["spec"]["serviceName"] = json!(format!("s{version}"));
        let mut objects = [
            stateful,
            json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "immutable": true,
                "stringData": {"a": format!("hunter{version}")},
            }),
            json!({
                "apiVersion": "v1",
                "kind": "Service",
                "spec": {"clusterIP": format!("10.96.0.1{version}"), "ports": [{"port": 80}]},
            }),
            json!({
                "apiVersion": "storage.k8s.io/v1",
                "kind": "StorageClass",
                "provisioner": "x",
                "parameters": {"a": version},
            }),
            json!({
                "apiVersion": format!("{rbac}/v1"),
                "kind": "RoleBinding",
                "roleRef": {"apiGroup": rbac, "kind": "Role", "name": version},
            }),
        ];
        for object in &mut objects {
            object["metadata"] =
                json!({"name": "x", "annotations": {"clusterhub.dev/recreate": recreate}});
        }
        documents_of(&objects)
    };
    let Delivered { bed, hub, .. } = &deliver(&manifests("1", "false"), json!({})).await;
    put_source(bed, "base", &manifests("2", "false")).await;
    let status = status_says(bed, "clusterhub.dev/recreate").await;
    assert!(!status.contains("hunter") && !hub.process.log().contains("hunter"));
    let refused = bed.get(&set("base")).await["status"]["revision"].clone();

    put_source(bed, "base", &manifests("2", "true")).await;
    next_revision(bed, &refused).await;
    let writes = bed.writes("a");
    assert_eq!(
        writes.iter().filter(|write| write.verb == "delete").count(),
        5
    );
}

#[tokio::test]
async fn install_hooks_run_on_a_first_install_and_upgrade_hooks_on_an_upgrade() {
    let chart = |image: &str, setting: &str| {
        let hooks = ["pre-install", "post-upgrade", "post-install,pre-upgrade"].map(|events| {
            let mut job = job(&events.replace(',', "."), image);
            job["metadata"]["annotations"] = json!({"helm.sh/hook": events});
            job
        });
        documents_of(&hooks) + &config_maps(["settings"], setting)
    };
    let Delivered { bed, hub, .. } = &mut deliver(&chart("hook:1", "1"), json!({})).await;
    let jobs = async || {
        let image = "/spec/template/spec/containers/0/image";
        let line = |job: &Value| {
            format!(
                "{} {}",
                job["metadata"]["name"],
                job.pointer(image).unwrap()
            )
        };
        Vec::from_iter(bed.items(JOBS).await.iter().map(line))
            .join(", ")
            .replace('"', "")
    };
    let installed = "post-install.pre-upgrade hook:1, pre-install hook:1";
    assert_eq!(jobs().await, installed);
    hub.stop().await;
    let hub = bed.hub(&[]).await;
    settle(&hub, "a").await;
    assert_eq!(jobs().await, installed);

    let mut revision = bed.get(&set("base")).await["status"]["revision"].take();
    for (image, created) in [("hook:1", 3), ("hook:2", 5)] {
        put_source(bed, "base", &chart(image, "2")).await;
        revision = next_revision(bed, &revision).await;
        assert_eq!(
            jobs().await,
            format!("post-install.pre-upgrade {image}, post-upgrade {image}, pre-install hook:1")
        );
        assert_eq!(jobs_created(bed), created);
    }
}
