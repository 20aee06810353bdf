//! Objects that a site had before the hub.

use serde_json::{Value, json};
use testbed::{Kubeconfig, Kubectl, fixtures::config_maps};

use crate::{bed::*, operator::Operator};

fn database(string_data: &Value) -> String {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": string_data});
    format!("---\n{secret}\n")
}

#[tokio::test]
async fn adoption_loses_nothing_by_default_and_an_undo_releases_what_was_adopted() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let _hub = bed.hub(&[]).await;
    let operator = Operator::of(&bed);
    let own = config_maps(["own"], "1");
    operator.delivers(&own, &["--all-clusters", "--wait"]).await;
    let kubectl = Kubectl::direct(&Kubeconfig::of(&bed.server.url(), "admin"));
    let sites = json!({"user": "site", "password": "hunter2"});
    kubectl.apply(&database(&sites)).await.unwrap();
    let original = bed.get(&secret("db")).await;

    let mistaken = own.clone() + &database(&json!({"user": "other"}));
    let (code, output) = operator.deliver(&mistaken, &["--wait"]).await;
    assert_eq!(code, 1, "{output}");
    for words in [
        "conflict Secret db, which would lose data.password, data.user; --adopt allows that",
        "Secret db: exists, and adopting it would change or remove data.password, data.user",
    ] {
        assert!(
            output.contains(words) && !output.contains("hunter2"),
            "{output}"
        );
    }
    assert_eq!(bed.get(&secret("db")).await, original);

    let output = operator
        .delivers(&(own.clone() + &database(&sites)), &["--wait"])
        .await;
    assert!(
        output.contains("1 to adopt, 0 to delete\n          adopt Secret db\n"),
        "{output}"
    );
    let marked = |set: Value| labelled(json!({"clusterhub.dev/set": set}));
    bed.assert_has(&secret("db"), &marked(json!("base"))).await;

    operator
        .succeeds(&["rollout", "undo", "base", "--to-revision=1"])
        .await;
    operator.succeeds(&["rollout", "status", "base"]).await;
    let released = bed.shows(&secret("db"), marked(Value::Null)).await;
    assert_eq!(released["data"], original["data"]);

    operator.delivers(&mistaken, &["--adopt", "--wait"]).await;
    let overwritten = json!({"data": {"user": "b3RoZXI=", "password": null}});
    bed.assert_has(&secret("db"), &overwritten).await;
}
