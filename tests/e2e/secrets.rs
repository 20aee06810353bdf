//! The Secrets that hold the credentials of WorkloadClusters.

use futures::future::join_all;
use serde_json::json;
use testbed::{Fault, Kubeconfig, Proxy, fixtures::*, until_eq};

use crate::{bed::*, support::*};

#[tokio::test]
async fn a_secret_may_rotate_vanish_or_break_without_taking_the_cluster_down() {
    let bed = Bed::new(&[]).await;
    let link = Proxy::to(bed.server.address);
    let rotated = async || {
        let rule =
            json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]});
        let token = bed.account("reader", json!([rule])).await;
        Kubeconfig::with_token(&link.url(), &token)
    };
    register(&bed, "a", &rotated().await, json!({})).await;
    let hub = bed.hub(&["--credentials-grace=5s"]).await;
    let valid = json!({
        "state": "Healthy",
        "conditions": [{"type": "CredentialsValid", "status": "True", "reason": "Valid"}],
    });
    bed.status("a", valid.clone()).await;
    let transitions = hub.cluster("a").await["transitions"].take();

    let is_noticed_and_mended = async |reason: &str| {
        let noticed = bed.status("a", condition("CredentialsValid", reason)).await;
        assert_eq!(noticed["status"]["state"], "Healthy");
        assert!(!noticed.to_string().contains("hunter2"));
        put_secret(&bed, "a", json!({"value": rotated().await.text()})).await;
        bed.status("a", valid.clone()).await;
    };
    bed.delete(&secret("a")).await;
    is_noticed_and_mended("SecretNotFound").await;
    for data in [
        json!({"value": "users: [{token: hunter2"}),
        json!({"other": "x"}),
    ] {
        let broken = json!({"data": null, "stringData": data});
        bed.patch(&secret("a"), &broken).await;
        is_noticed_and_mended("InvalidCredentials").await;
    }

    assert_eq!(hub.cluster("a").await["transitions"], transitions);
    assert_eq!(link.dials().len(), 1);
    let reader = "system:serviceaccount:default:reader";
    assert_eq!(bed.count(reader, "list", "nodes"), 1);
}

#[tokio::test]
async fn credentials_that_the_cluster_rejects_are_not_called_valid() {
    let bed = Bed::new(&[]).await;
    let rejected = Kubeconfig::with_token(&bed.server.url(), "revoked");
    register(&bed, "a", &rejected, json!({})).await;
    let _hub = bed.hub(&[]).await;
    let invalid = json!({"type": "CredentialsValid", "status": "False", "reason": "Unauthorized"});
    bed.status("a", json!({"conditions": [invalid]})).await;

    let accepted = Kubeconfig::of(&bed.server.url(), "a");
    put_secret(&bed, "a", json!({"value": accepted.text()})).await;
    bed.status("a", condition("CredentialsValid", "Valid"))
        .await;
}

#[tokio::test]
async fn a_secret_that_no_cluster_names_is_not_read() {
    let bed = Bed::new(&[]).await;
    put_secret(&bed, "unrelated", json!({"password": "hunter2"})).await;
    let _link = bed.register("a", &bed.server).await;
    let hub = bed.hub(&[]).await;
    settle(&hub, "a").await;
    let mut reads = bed.server.audit("hub");
    reads.retain(|request| request.verb == "get" && request.resource == "secrets");
    let names: Vec<&str> = reads.iter().map(|read| read.name.as_str()).collect();
    assert_eq!(names, ["a"]);
}

#[tokio::test]
async fn an_exec_plugin_in_a_secret_runs_only_if_the_hub_allows_it() {
    let bed = Bed::new(&[]).await;
    let hub = bed.hub(&[]).await;
    let witness = hub.folder.path("ran");
    let has_run = async || std::fs::exists(&witness).unwrap();
    let user = json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "touch",
        "args": [witness],
    }});
    let kubeconfig = Kubeconfig::default().with("a", &bed.server.url(), user);
    register(&bed, "a", &kubeconfig, json!({})).await;

    let invalid = json!({"state": "Invalid", "reason": "InvalidCredentials"});
    let status = &bed.status("a", invalid).await["status"];
    assert_says(&status["message"], "exec: plugins are not allowed");
    assert!(!has_run().await);

    let trusting = [
        "--insecure-kubeconfig-exec",
        "--selector=!absent",
        "--namespace=default",
    ];
    let _trusting = bed.hub(&trusting).await;
    until_eq(has_run, true).await;
}

#[tokio::test]
async fn a_start_reads_many_secrets_in_few_requests_and_a_change_reads_one() {
    let bed = Bed::new(&[]).await;
    let link = Proxy::to(bed.server.address);
    link.set(Fault::Refuse);
    let kubeconfig = Kubeconfig::of(&link.url(), "shop");
    let names = Vec::from_iter((0..100).map(|number| format!("shop-{number}")));
    join_all(
        names
            .iter()
            .map(|name| register(&bed, name, &kubeconfig, json!({}))),
    )
    .await;
    let unrelated = (0..200).map(|number| json!({"metadata": {"name": format!("other-{number}")}}));
    bed.post_all(SECRETS, unrelated).await;

    let hub = bed.hub(&[]).await;
    let valid = condition("CredentialsValid", "Valid");
    for name in &names {
        hub.cluster_shows(name, valid.clone()).await;
    }
    let reads = || bed.count("hub", "get", "secrets") + bed.count("hub", "list", "secrets");
    let at_the_start = reads();
    assert!(at_the_start < 20, "{at_the_start}");

    put_secret(&bed, "shop-7", json!({"value": "broken"})).await;
    hub.cluster_shows(
        "shop-7",
        condition("CredentialsValid", "InvalidCredentials"),
    )
    .await;
    until_eq(async || reads(), at_the_start + 1).await;
}
