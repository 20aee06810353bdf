//! `clusterhub register`.

use serde_json::{Value, json};
use testbed::{Fault, Kubeconfig, Proxy, fixtures::*, process::Scratch};

use crate::{bed::*, support::*};

pub const HUB_ACCOUNT: &str = "system:serviceaccount:kube-system:clusterhub";

/// Runs the command with a kubeconfig for the management cluster, and another with `contexts`.
pub async fn register(bed: &Bed, contexts: &Kubeconfig, args: &[&str]) -> (i32, String) {
    let folder = Scratch::default();
    let management = folder.write(
        "management",
        Kubeconfig::of(&bed.server.url(), "admin").text(),
    );
    let contexts = folder.write("contexts", contexts.text());
    let files = [
        "register",
        "--kubeconfig",
        &management,
        "--from-kubeconfig",
        &contexts,
    ];
    command(&[&files, args].concat()).await
}

#[tokio::test]
async fn a_glob_of_contexts_is_registered_with_the_least_rights_and_twice_is_as_once() {
    let (bed, server) = tokio::join!(Bed::new(&[]), pooled_server());
    let store = server.api();
    store.post(NODES, &node(0)).await;
    let hub = bed.hub(&[]).await;
    let dead = Proxy::to(server.address);
    dead.set(Fault::Refuse);
    let contexts = Kubeconfig::default()
        .with("store-1", &server.url(), admin("dana"))
        .with("Dana@store-2", &server.url(), admin("dana"))
        .with("store-3", &dead.url(), admin("dana"))
        .with("office", &server.url(), admin("dana"));
    let args = ["--from-context=*store-?", "--label=site=shop"];

    let (_, planned) = register(&bed, &contexts, &[&args[..], &["--dry-run"]].concat()).await;
    assert!(
        planned.contains("default/store-1 would be registered"),
        "{planned}"
    );
    assert!(planned.contains("  ClusterRole clusterhub\n"), "{planned}");
    assert_eq!(
        bed.items(CLUSTERS).await.len() + bed.items(SECRETS).await.len(),
        0
    );
    let account = "/api/v1/namespaces/kube-system/serviceaccounts/clusterhub";
    assert_eq!(store.get(account).await, Value::Null);

    for _ in 0..2 {
        let (code, output) = register(&bed, &contexts, &args).await;
        assert!(
            code == 1 && output.contains("context store-3: the cluster is unreachable"),
            "{output}"
        );
        for name in ["store-1", "dana-store-2"] {
            assert!(
                output.contains(&format!("default/{name} registered")),
                "{output}"
            );
            let healthy =
                json!({"state": "Healthy", "labels": {"site": "shop"}, "nodes": {"total": 1}});
            hub.cluster_shows(name, healthy).await;
        }
        assert_eq!(bed.items(CLUSTERS).await.len(), 2);
    }
    settle(&hub, "store-1").await;
    assert_no_warning(&hub);
    assert!(
        server
            .audit(HUB_ACCOUNT)
            .iter()
            .all(|request| request.code != 403)
    );

    let stored: Value = secret_text(&bed, &secret("store-1-credentials"), "value")
        .await
        .parse()
        .unwrap();
    let user = stored["users"][0]["user"].as_object().unwrap();
    assert_eq!(Vec::from_iter(user.keys()), ["token"]);
    let as_the_hub =
        testbed::Api::new(&server.url(), None).with_token(user["token"].as_str().unwrap());
    assert_eq!(as_the_hub.code("GET", CONFIG_MAPS).await, 403);
    register(
        &bed,
        &contexts,
        &["--from-context=store-1", "--allow=Delivery"],
    )
    .await;
    testbed::until_eq(async || as_the_hub.code("GET", CONFIG_MAPS).await, 200).await;
}

#[tokio::test]
async fn a_registration_by_hand_is_taken_over_and_one_of_another_cluster_is_not() {
    let bed = Bed::new(&[]).await;
    let link = bed.register("a", &bed.server).await;
    put_secret(&bed, "taken-credentials", json!({"value": "theirs"})).await;
    let contexts = Kubeconfig::default()
        .with("same", &link.url(), admin("dana"))
        .with("other", &bed.server.url(), admin("dana"))
        .with("careless", &bed.server.url(), admin("dana"))
        .set("certificate-authority-data", Value::Null)
        .set("insecure-skip-tls-verify", true)
        .with("proxied", &bed.server.url(), admin("dana"))
        .set("proxy-url", format!("http://dana:hunter2@{}", link.address));
    for (args, cause) in [
        (
            ["a", "--from-context=other"],
            "is registered for another server",
        ),
        (["a", "--from-context=*e*"], "would both be named a"),
        (["b", "--from-context=missing"], "no context matches"),
        (["b", "--from-context=careless"], "insecure-skip-tls-verify"),
        (["b", "--from-context=proxied"], "never stored"),
        (
            ["taken", "--from-context=other"],
            "default/taken-credentials exists",
        ),
    ] {
        let (code, output) = register(&bed, &contexts, &args).await;
        assert!(code == 1 && output.contains(cause), "{output}");
    }
    let refusals_ended = jiff::Timestamp::now();

    let (code, output) = register(&bed, &contexts, &["a", "--from-context=same"]).await;
    assert_eq!(code, 0, "{output}");
    assert!(bed.writes("dana")[0].at > refusals_ended);
    let taken_over = json!({
        "metadata": {"labels": {"name": "a"}},
        "spec": {"secretRef": {"name": "a-credentials"}, "renewToken": true},
    });
    bed.assert_has(&cluster("a"), &taken_over).await;
}
