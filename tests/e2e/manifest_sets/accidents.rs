//! Slips and failures around a delivery, none of which may take anything away.

use serde_json::{Value, json};
use testbed::{Kubeconfig, fixtures::*, until, until_eq};

use super::{Delivered, Operator, deliver, status_says, value};
use crate::{bed::*, support::*};

#[tokio::test]
async fn a_variable_that_was_set_for_another_command_does_not_choose_what_a_delivery_changes() {
    let bed = Bed::new(&[]).await;
    let mut operator = Operator::of(&bed);
    let manifests = config_maps(["one"], "1");
    operator
        .delivers(&manifests, &["--clusters=site=shop"])
        .await;
    let spec = bed.get(&set("base")).await["spec"].take();

    operator.variables = vec![
        ("CLUSTERHUB_CLUSTERS", "region=north"),
        ("CLUSTERHUB_TARGET_NAMESPACE", "other"),
    ];
    operator.delivers(&manifests, &[]).await;
    assert_eq!(bed.get(&set("base")).await["spec"], spec);

    operator.variables = vec![("CLUSTERHUB_SECRET", "true")];
    operator.delivers(&manifests, &[]).await;
    let in_secrets = json!({"spec": {"sources": [{"kind": "Secret"}]}});
    bed.assert_has(&set("base"), &in_secrets).await;

    operator.variables = vec![("CLUSTERHUB_NAMESPACE", "kube-system")];
    for args in [
        &["deliver", "base", "-f-"][..],
        &["rollout", "undo", "base"],
    ] {
        let (code, output) = operator.run(args).await;
        assert!(code == 1 && output.contains("give --namespace"), "{output}");
    }
    operator.delivers(&manifests, &["-n=default"]).await;
    let (_, output) = operator.run(&["rollout", "history", "base"]).await;
    assert!(output.contains("kube-system/base"), "{output}");
}

#[tokio::test]
async fn an_empty_file_in_a_folder_is_refused() {
    let bed = Bed::new(&[]).await;
    let operator = Operator::of(&bed);
    let chart = operator.folder.path("chart");
    std::fs::create_dir(&chart).unwrap();
    operator
        .folder
        .write("chart/namespace.yaml", config_maps(["stays"], "1"));
    for failed_render in ["", "\n", "\u{feff}\r\n"] {
        operator.folder.write("chart/chart.yaml", failed_render);
        let args = ["deliver", "base", "-f", &chart, "--all-clusters"];
        let (code, output) = operator.run(&args).await;
        assert!(
            code == 1 && output.contains("chart.yaml: is empty"),
            "{output}"
        );
    }
    assert_eq!(bed.get(&set("base")).await, Value::Null);
}

#[tokio::test]
async fn an_emptied_key_prunes_nothing_and_one_that_changes_nothing_stops_no_repair() {
    let Delivered { bed, hub, .. } = &deliver(&config_maps(["stays"], "1"), json!({})).await;
    let set_key = async |key: &str, text: Value| {
        bed.patch(&config_map("base"), &json!({"data": {key: text}}))
            .await;
    };
    set_key("unused.yaml", json!("")).await;
    settle(hub, "a").await;
    bed.delete(&config_map("stays")).await;
    bed.shows(&config_map("stays"), value("1")).await;

    set_key("unused.yaml", Value::Null).await;
    set_key("chart.yaml", json!(config_maps(["of-the-chart"], "1"))).await;
    bed.shows(&config_map("of-the-chart"), value("1")).await;
    bed.set_status("base", json!({"revisions": [{"number": 2}]}))
        .await;
    settle(hub, "a").await;
    set_key("chart.yaml", json!("")).await;
    status_says(bed, "key chart.yaml: is empty").await;
    settle(hub, "a").await;
    bed.assert_has(&config_map("of-the-chart"), &value("1"))
        .await;

    set_key("chart.yaml", json!("# The chart has been retired.")).await;
    bed.shows(&config_map("of-the-chart"), Value::Null).await;
}

#[tokio::test]
async fn a_delivery_that_changes_nothing_leaves_the_parts_of_one_that_is_under_way() {
    let bed = Bed::new(&[]).await;
    let operator = Operator::of(&bed);
    let manifests = config_maps(["one"], "1");
    operator.delivers(&manifests, &["--all-clusters"]).await;
    let labels = json!({"clusterhub.dev/source-of": "base"});
    let part = json!({"metadata": {"name": "base-source-other", "labels": labels}});
    bed.post(CONFIG_MAPS, &part).await;

    operator.delivers(&manifests, &[]).await;
    assert_eq!(bed.code("GET", &config_map("base-source-other")).await, 200);
    // After this one, the other delivery can no longer switch the set.
    operator.delivers(&config_maps(["one"], "2"), &[]).await;
    assert_eq!(bed.code("GET", &config_map("base-source-other")).await, 404);
}

#[tokio::test]
async fn a_revision_is_copied_once_however_often_the_status_is_refused() {
    const USER: &str = "system:serviceaccount:default:hub";
    let bed = Bed::new(&[]).await;
    let may =
        |resources: Value| json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}]);
    let all_but_status = [
        "configmaps",
        "leases",
        "linkprofiles",
        "manifestsets",
        "secrets",
        "workloadclusters",
    ];
    let token = bed.account("hub", may(json!(all_but_status))).await;
    put_set(&bed, "base", &config_maps(["one"], "1"), json!({})).await;
    let hub = start_hub(&Kubeconfig::with_token(&bed.server.url(), &token), &[]).await;
    let attempts = async || {
        hub.series(
            "controller_runtime_reconcile_errors_total",
            "manifest-revisions",
        )
        .await
    };
    until(attempts, |counts| counts.first() >= Some(&3.0)).await;
    assert_eq!(bed.count(USER, "create", "configmaps"), 1);

    bed.account("hub", may(json!(["*"]))).await;
    bed.set_status("base", json!({"revisions": [{"number": 1}]}))
        .await;
    let copies = format!("{CONFIG_MAPS}?labelSelector=clusterhub.dev/revision-of");
    until_eq(async || bed.items(&copies).await.len(), 1).await;
}
