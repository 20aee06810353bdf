//! `clusterhub remove`, and what goes with a deleted owner.

use std::path::Path;

use serde_json::{Value, json};
use testbed::{Kubeconfig, agent::Agent, fixtures::*, until_eq};

use super::with_site;
use crate::{bed::*, operator::Operator, support::*};

const DEPENDENTS: &str = "?labelSelector=clusterhub.dev/belongs-to";

#[tokio::test]
async fn remove_takes_the_account_or_the_agent_out_of_the_right_cluster_only() {
    let (bed, site) = with_site(&["clusters.cluster.x-k8s.io"]).await;
    let there = site.api();
    let rbac = async || {
        let mut names = Vec::new();
        for kind in [
            "clusterroles",
            "clusterrolebindings",
            "roles",
            "rolebindings",
        ] {
            let all = there
                .items(&format!("/apis/rbac.authorization.k8s.io/v1/{kind}"))
                .await;
            names.extend(
                all.iter()
                    .map(|object| object["metadata"]["name"].to_string()),
            );
        }
        names.retain(|name| name.contains("clusterhub"));
        names
    };
    let hub = bed.hub(&["--tunnel-listen=127.0.0.1:0"]).await;
    let operator = Operator::of(&bed);
    let contexts = Kubeconfig::default()
        .with("site", &site.url(), admin("dana"))
        .with("wrong", &bed.server.url(), admin("dana"));
    let contexts = operator.folder.write("contexts", contexts.text());
    let run = async |args: &[&str]| {
        operator
            .run(&[args, &["--from-kubeconfig", &contexts]].concat())
            .await
    };
    for name in ["a", "twin"] {
        assert_eq!(
            run(&["register", name, "--from-context=site", "--allow=gateway"])
                .await
                .0,
            0
        );
    }
    bed.shows(&secret("a-renewed-token"), json!({})).await;

    let (code, output) = run(&["remove", "a", "--from-context=wrong"]).await;
    assert!(
        code == 1 && output.contains("is another cluster than a"),
        "{output}"
    );
    let (code, output) = run(&["remove", "twin", "--from-context=site"]).await;
    assert!(
        code == 0 && output.contains("deleted ServiceAccount kube-system/clusterhub-twin-"),
        "{output}"
    );
    assert_eq!(rbac().await.len(), 6);
    assert_eq!(run(&["remove", "a", "--from-context=site"]).await.0, 0);
    assert_eq!(rbac().await, [""; 0]);

    let url = format!("--hub-url=ws://{}", hub.tunnel_address().await);
    let _agent = Agent::join(Path::new(BINARY), &bed.server, &site, "joined", &[&url]).await;
    hub.reaches("joined", "Healthy").await;
    let (code, output) = run(&[
        "remove",
        "joined",
        "--from-context=site",
        "--agent-namespace=wrong",
    ])
    .await;
    assert!(
        code == 1 && output.contains("give --agent-namespace"),
        "{output}"
    );
    let (code, output) = run(&["remove", "joined", "--from-context=site"]).await;
    assert!(
        code == 0 && output.contains("deleted Deployment agent-joined/clusterhub-agent"),
        "{output}"
    );
    assert_eq!(rbac().await, [""; 0]);
    assert_eq!(bed.items(CLUSTERS).await, Vec::<Value>::new());
    until_eq(
        async || bed.items(&format!("{SECRETS}{DEPENDENTS}")).await.len(),
        0,
    )
    .await;

    let _link = bed.capi_cluster("found").await;
    bed.shows(&cluster("found"), json!({})).await;
    let (code, output) = operator.run(&["remove", "found"]).await;
    assert!(
        code == 1 && output.contains("Cluster API's Cluster default/found"),
        "{output}"
    );
}

#[tokio::test]
async fn a_dependent_goes_soon_after_its_owners_deletion_and_late_if_it_only_lacks_one() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let marked = |name: &str| {
        let belongs_to = |value: &str| json!({"clusterhub.dev/belongs-to": value});
        json!({"metadata": {"name": name, "labels": belongs_to("WorkloadCluster"), "annotations": belongs_to("late")}})
    };
    bed.post_all(SECRETS, ["late-credentials", "someone-elses"].map(marked))
        .await;
    let mut hub = bed.hub(&[]).await;
    let operator = Operator::of(&bed);
    operator
        .delivers(&config_maps(["one"], "1"), &["--all-clusters", "--wait"])
        .await;
    let parts = async || bed.items(&format!("{CONFIG_MAPS}{DEPENDENTS}")).await.len();
    until_eq(parts, 2).await;
    bed.delete(&set("base")).await;
    until_eq(parts, 0).await;
    assert_eq!(bed.code("GET", &secret("late-credentials")).await, 200);
    hub.stop().await;

    let timings = Timings {
        missing_owner: ms(1),
        ..Timings::default()
    };
    let _hub = start_hub_with(&timings, &bed.kubeconfig(), &[]).await;
    bed.shows(&secret("late-credentials"), Value::Null).await;
    assert_eq!(bed.code("GET", &secret("someone-elses")).await, 200);
}
