//! Neither the hub's own life nor a mass outage hides or delays the truth about a cluster.

use serde_json::{Value, json};
use testbed::{Fault, Hub, Kubeconfig, Proxy, api::contains, fixtures::*, until};

use crate::{bed::*, support::*};

/// A hub with this flag gives no verdict on a black hole for as long as a test lasts.
const NO_VERDICT: &str = "--connect-timeout=1h";

/// The cluster `a`, with one node, as a hub that has stopped last saw it.
struct Left {
    bed: Bed,
    link: Proxy,
    status: Value,
}

async fn leave_in(state: &str, fault: Fault) -> Left {
    let bed = Bed::new(&[]).await;
    bed.post(NODES, &node(0)).await;
    let link = bed.register("a", &bed.server).await;
    let mut hub = bed.hub(&[]).await;
    bed.status("a", json!({"nodes": {"total": 1}})).await;
    link.set(fault);
    bed.status("a", json!({"state": state})).await;
    hub.stop().await;
    let status = bed.get(&cluster("a")).await["status"].take();
    Left { bed, link, status }
}

async fn taken_up(hub: &Hub) -> Value {
    hub.cluster_shows("a", json!({"caches": [{"resource": "nodes"}]}))
        .await
}

/// What REST must show of a stored status.
fn carried_on(status: &Value) -> Value {
    json!({
        "state": status["state"],
        "since": status["since"],
        "kubernetesVersion": status["kubernetesVersion"],
        "nodes": {"total": 1},
        "stale": true,
    })
}

#[tokio::test]
async fn an_outage_shows_in_rest_and_metrics_before_the_new_hub_has_a_verdict() {
    let Left { bed, status, .. } = &leave_in("Unreachable", Fault::BlackHole).await;
    let hub = bed.hub(&[NO_VERDICT]).await;
    let shown = taken_up(&hub).await;
    assert!(contains(&shown, &carried_on(status)), "{shown}");
    assert_eq!(shown["reason"], status["reason"]);
    let state = hub.metric("clusterhub_cluster_state", r#"state="Unreachable""#);
    assert_eq!(state.await, 1.0);
}

#[tokio::test]
async fn an_outage_keeps_its_age_and_figures_under_the_new_hub_until_it_ends() {
    let Left { bed, link, status } = &leave_in("Unreachable", Fault::BlackHole).await;
    let hub = bed.hub(&[]).await;
    let own_verdict = json!({"transitions": [{"state": "Unreachable"}]});
    let shown = hub.cluster_shows("a", own_verdict).await;
    assert!(contains(&shown, &carried_on(status)), "{shown}");

    link.set(Fault::None);
    let back = json!({"state": "Healthy", "stale": false});
    assert_ne!(hub.cluster_shows("a", back).await["since"], status["since"]);
    link.set(Fault::Refuse);
    let next_outage = hub.reaches("a", "Unreachable").await;
    assert_ne!(next_outage["since"], status["since"]);
}

#[tokio::test]
async fn a_stored_healthy_is_stale_until_the_new_hub_has_confirmed_it() {
    let Left { bed, link, status } = &leave_in("Healthy", Fault::None).await;
    link.set(Fault::BlackHole);
    let hub = bed.hub(&[NO_VERDICT]).await;
    let shown = taken_up(&hub).await;
    assert!(contains(&shown, &carried_on(status)), "{shown}");

    until(async || link.dials().len(), |dials| *dials == 2).await;
    link.set(Fault::None);
    link.reset_open_connections();
    let confirmed = json!({"state": "Healthy", "since": status["since"], "stale": false});
    hub.cluster_shows("a", confirmed).await;
}

#[tokio::test]
async fn a_restart_writes_no_status_for_a_healthy_cluster_with_machines() {
    let bed = Bed::new(&crate::discovery::CAPI_CRDS).await;
    bed.post(NODES, &node(0)).await;
    let link = bed.capi_cluster("a").await;
    capi_machine(&bed, "a", 0).await;
    let mut hub = bed.hub(&["--replica-id=same"]).await;
    bed.status("a", json!({"machines": {"ready": 1}})).await;
    settle(&hub, "a").await;
    hub.stop().await;
    let status_writes = bed.count("hub", "patch", "workloadclusters");

    // So that the first verdict comes well before the Nodes.
    link.set(Fault::Delay(ms(400)));
    let hub = bed.hub(&["--replica-id=same"]).await;
    hub.cluster_shows("a", json!({"stale": false})).await;
    link.set(Fault::None);
    settle(&hub, "a").await;
    assert_eq!(bed.count("hub", "patch", "workloadclusters"), status_writes);
}

#[tokio::test]
async fn a_replica_that_cannot_list_the_clusters_takes_none() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let may = |groups: Value| json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]);
    let token = bed
        .account("blind", may(json!(["", "coordination.k8s.io"])))
        .await;
    let kubeconfig = Kubeconfig::with_token(&bed.server.url(), &token);
    let _blind = start_hub(&kubeconfig, &["--leader-elect", "--replica-id=blind"]).await;
    let user = "system:serviceaccount:default:blind";
    let attempts = async || bed.count(user, "list", "workloadclusters");
    until(attempts, |attempts| *attempts >= 4).await;
    assert_eq!(bed.items(LEASES).await, [Value::Null; 0]);

    bed.account("blind", may(json!(["*"]))).await;
    bed.status("a", json!({"state": "Healthy", "replica": "blind"}))
        .await;
}

#[tokio::test]
async fn a_healthy_clusters_status_goes_ahead_of_a_mass_outage_which_costs_one_write_each() {
    const DARK: usize = 80;
    let bed = Bed::new(&[]).await;
    let _link = bed.register("bright", &bed.server).await;
    let (region, kubeconfig) = Bed::route(&bed.server, "dark");
    for number in 0..DARK {
        register(&bed, &format!("dark-{number}"), &kubeconfig, json!({})).await;
    }
    let args = [
        "--kube-api-qps=20",
        "--kube-api-burst=1",
        "--probe-interval=5s",
        "--keepalive-interval=5s",
        "--backoff-initial=1s",
        "--backoff-max=10s",
    ];
    let hub = bed.hub(&args).await;
    let stored_as = async |state: &str| {
        let mut clusters = bed.items(CLUSTERS).await;
        clusters.retain(|cluster| cluster["status"]["state"] == state);
        clusters.len()
    };
    // The hub also marks each cluster for backups, and a status that crosses that write is sent again.
    let settled = json!({
        "metadata": {"annotations": {"velero.io/restore-status": "true"}},
        "status": {"state": "Healthy", "nodes": {"total": 0}},
    });
    let count_settled = async || {
        let clusters = bed.items(CLUSTERS).await;
        clusters
            .iter()
            .filter(|one| contains(one, &settled))
            .count()
    };
    until(count_settled, |all| *all == DARK + 1).await;
    settle_statuses(&hub).await;
    let status_writes = || {
        let writes = bed.writes("hub").into_iter();
        writes
            .filter(|write| write.uri.ends_with("/status"))
            .count()
    };
    let writes_before = status_writes();

    region.set(Fault::Refuse);
    hub.summary_shows(json!({"states": {"Unreachable": DARK}}))
        .await;
    bed.post(NODES, &node(0)).await;
    bed.status("bright", json!({"nodes": {"total": 1}})).await;
    assert!(stored_as("Unreachable").await < DARK * 3 / 4);

    until(async || stored_as("Unreachable").await, |all| *all == DARK).await;
    let writes = status_writes() - writes_before;
    assert!(writes <= DARK + 1, "{writes} writes");
}

async fn settle_statuses(hub: &Hub) {
    hub.probes("bright", 1).await;
    let waiting = async || hub.metric("workqueue_depth", r#"name="status"#).await;
    until(waiting, |keys| *keys == 0.0).await;
}
