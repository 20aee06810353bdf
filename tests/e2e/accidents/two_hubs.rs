//! A second hub of the same name.

use serde_json::json;
use testbed::{
    Kubeconfig,
    backup::{Backup, Tool},
    fixtures::*,
    process::Scratch,
};

use crate::{bed::*, support::*};

#[tokio::test]
async fn an_old_hub_that_comes_back_after_a_move_writes_nothing_and_says_so() {
    let (old, new) = tokio::join!(Bed::new(&[]), Bed::new(&[]));
    let args = [
        "--load-balancers",
        "--load-balancer-backend-cidrs=198.18.0.0/16",
    ];
    let _link = old.register("a", &old.server).await;
    old.post(SERVICES, &load_balancer("web", "Cluster")).await;
    let spec = json!({"targetNamespace": "kube-public"});
    put_set(&old, "base", &config_maps(["one"], "1"), spec).await;
    let mut old_hub = old.hub(&args).await;
    old.set_status("base", json!({"clusters": {"healthy": 1}}))
        .await;
    // The two registrations must differ in their second of creation.
    old_hub.probes("a", 4).await;
    old_hub.stop().await;

    Backup::of(&old).await.restore(&new, Tool::Velero).await;
    let as_another_user = Kubeconfig::of(&old.server.url(), "new");
    put_secret(&new, "a", json!({"value": as_another_user.text()})).await;
    put_source(&new, "base", &config_maps(["one", "two"], "2")).await;
    let _new_hub = new.hub(&args).await;
    old.shows("/api/v1/namespaces/kube-public/configmaps/two", json!({}))
        .await;
    new.status(
        "a",
        json!({"conditions": [{"type": "LoadBalancersReady", "status": "True"}]}),
    )
    .await;
    let written = old.writes("a").len();

    let old_hub = old.hub(&args).await;
    put_source(&old, "base", &config_maps(["one"], "3")).await;
    let stored = old
        .set_status("base", condition("Conflict", "Conflict"))
        .await;
    assert_says(
        &stored["status"]["failures"][0]["message"],
        "a newer installation",
    );
    old.status("a", condition("LoadBalancersReady", "Conflict"))
        .await;
    settle(&old_hub, "a").await;
    assert_eq!(old.writes("a").len(), written);
    new.set_status("base", condition("Ready", "Applied")).await;
}

#[tokio::test]
async fn a_hub_that_ignores_the_leases_of_another_writes_nothing_and_ends() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let _real = bed
        .hub(&["--leader-elect", "--leader-elect-namespace=kube-public"])
        .await;
    bed.status("a", json!({"state": "Healthy"})).await;

    let folder = Scratch::default();
    let kubeconfig = folder.write("config", Kubeconfig::of(&bed.server.url(), "laptop").text());
    let args = ["run", "--listen=127.0.0.1:0", "--kubeconfig", &kubeconfig];
    let (code, output) = tokio::time::timeout(ms(60_000), command(&args))
        .await
        .unwrap();
    assert!(
        code == 1 && output.contains("already runs in this management cluster"),
        "{output}"
    );
    let mut requests = bed.server.audit("laptop");
    requests.retain(|request| !["get", "list", "watch"].contains(&request.verb.as_str()));
    assert!(requests.is_empty(), "{requests:#?}");
}
