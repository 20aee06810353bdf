//! What is down is recorded as down, and what is up as no fault.

use jiff::Timestamp;
use serde_json::{Value, json};
use testbed::{
    Fault, Kubeconfig, Proxy,
    fixtures::*,
    mock::{Mock, reply},
    until,
};

use super::{outage_of, outages, total};
use crate::{bed::*, discovery::argo_secret, support::*};

#[tokio::test]
async fn a_page_that_answers_200_to_everything_is_no_cluster() {
    let bed = Bed::new(&[]).await;
    let link = bed.register("a", &bed.server).await;
    let hub = bed.hub(&[]).await;
    for page in ["<html>Back soon</html>", "ok", "{}"] {
        hub.reaches("a", "Healthy").await;
        let front = Mock::new(move |_| Some(reply(200, page))).await;
        link.retarget(front.address);
        let down = json!({"state": "Unreachable", "reason": "NotReady"});
        assert_says(
            &hub.cluster_shows("a", down).await["message"],
            "maintenance page",
        );
        link.retarget(bed.server.address);
    }
    assert_eq!(outages(&hub, "a").await.len(), 3);
}

#[tokio::test]
async fn a_cluster_whose_credentials_cannot_be_used_is_probed_without_them() {
    let bed = Bed::new(&[]).await;
    let link = Proxy::to(bed.server.address);
    let config = json!({"bearerToken": "never-sent", "tlsClientConfig": {"insecure": true}});
    argo_secret(&bed, "a", "Shop 17", &link.url(), config).await;
    let hub = bed.hub(&["--discover=argocd"]).await;
    let invalid = hub.reaches("a", "Invalid").await;
    assert_says(&invalid["message"], "--insecure-kubeconfig-tls");
    let start = Timestamp::now();
    until(
        async || total(&hub, start).await,
        |total| total["upSeconds"].as_i64() > Some(1),
    )
    .await;

    link.set(Fault::Refuse);
    let mut down = condition("CredentialsValid", "InvalidCredentials");
    down["state"] = "Unreachable".into();
    bed.status("a", down).await;
    link.set(Fault::None);
    hub.reaches("a", "Invalid").await;
    let [outage] = &outages(&hub, "a").await[..] else {
        panic!("there must be one outage")
    };
    assert!(
        outage["reason"] == "ConnectionRefused" && outage["end"].is_string(),
        "{outage}"
    );
    // An unverified server cannot say which cluster it is.
    assert_eq!(
        bed.get(&cluster("a")).await["status"]["clusterUid"],
        Value::Null
    );
    let (_, described) = command(&["describe", "a", "--server", &hub.url]).await;
    assert!(
        described.contains("Name in Argo CD:  Shop 17"),
        "{described}"
    );
}

#[tokio::test]
async fn credentials_that_may_not_list_nodes_show_no_fault() {
    let bed = Bed::new(&[]).await;
    let token = bed.account("confined", json!([])).await;
    let kubeconfig = Kubeconfig::with_token(&bed.server.url(), &token);
    register(&bed, "a", &kubeconfig, json!({})).await;
    let _link = bed.register("b", &bed.server).await;
    let hub = bed.hub(&[]).await;
    bed.status("a", condition("NodesReady", "Forbidden")).await;
    settle(&hub, "a").await;
    for name in ["a", "b"] {
        let shown = hub
            .cluster_shows(name, json!({"state": "Healthy", "stale": false}))
            .await;
        let mut conditions = shown["conditions"].as_array().unwrap().iter();
        assert!(conditions.all(|one| one["status"] != "False"), "{shown}");
    }
    assert!(
        !hub.cluster("b").await["conditions"]
            .to_string()
            .contains("Sriov")
    );
}

#[tokio::test]
async fn rejected_credentials_name_their_secret() {
    let bed = Bed::new(&[]).await;
    register(
        &bed,
        "a",
        &Kubeconfig::with_token(&bed.server.url(), "wrong"),
        json!({}),
    )
    .await;
    let _hub = bed.hub(&[]).await;
    let stored = bed.status("a", json!({"reason": "Unauthorized"})).await;
    assert_says(&stored["status"]["message"], "(Secret default/a)");
}

#[tokio::test]
async fn the_csv_has_the_percentage_and_the_labels() {
    let bed = Bed::new(&[]).await;
    let link = bed.register("a", &bed.server).await;
    bed.patch(&cluster("a"), &labelled(json!({"region": "north"})))
        .await;
    let hub = bed.hub(&[]).await;
    hub.reaches("a", "Healthy").await;
    let outage = outage_of(&hub, &link, 2).await;
    let [since, until] = ["start", "end"].map(|edge| outage[edge].as_str().unwrap());
    let args = [
        "outages", "-s", &hub.url, "-o=csv", "--since", since, "--until", until,
    ];
    let (_, csv) = command(&args).await;
    let lines = Vec::from_iter(csv.lines());
    assert!(
        lines[0].ends_with(",reason,availablePercent,labels"),
        "{csv}"
    );
    assert!(
        lines[1].ends_with(r#",ConnectionRefused,0.0,"name=a,region=north""#),
        "{csv}"
    );
}
