//! `--auth kubernetes`.

use serde_json::{Value, json};
use testbed::{
    Api, Fault, Hub, Kubeconfig, Proxy,
    fixtures::*,
    pki::{AUTHORITY, Authority, Pair},
    process::Scratch,
    until_eq,
};

use crate::{bed::*, support::*};

const TEAM_CLUSTER: &str = "/apis/clusterhub.dev/v1alpha1/namespaces/team/workloadclusters/b";
const PROBE_A: &str = "/api/v1/clusters/default/a/probe";

/// RBAC rules that allow these verbs on WorkloadClusters.
pub fn may(verbs: &[&str]) -> Value {
    json!([{"apiGroups": ["clusterhub.dev"], "resources": ["workloadclusters"], "verbs": verbs}])
}

/// A hub with the clusters `default/a` and `team/b`, and the ManifestSet `default/set`.
struct TwoTeams {
    bed: Bed,
    link_to_a: Proxy,
    hub: Hub,
    /// May list and change every cluster.
    operator: Api,
    /// May only list, and only in the namespace `team`.
    tenant: Api,
}

async fn two_teams() -> TwoTeams {
    let bed = Bed::new(&[]).await;
    let link_to_a = bed.register("a", &bed.server).await;
    bed.namespace("team").await;
    let theirs = own_object("WorkloadCluster", json!({"secretRef": {"name": "b"}}));
    bed.apply(TEAM_CLUSTER, &theirs).await;
    put_set(&bed, "set", &config_maps(["delivered"], "1"), json!({})).await;

    let operator = bed.account("operator", may(&["list", "patch"])).await;
    let tenant = bed.account("tenant", json!([])).await;
    bed.account("viewer", may(&["list"])).await;
    bed.bind("tenant", "viewer", "team").await;

    let timings = Timings {
        access_refused: ms(2000),
        ..Timings::default()
    };
    let hub = start_hub_with(&timings, &bed.kubeconfig(), &["--auth=kubernetes"]).await;
    let operator = hub.with_token(&operator);
    let tenant = hub.with_token(&tenant);
    let registered = json!({"total": 2, "states": {"Healthy": 1}});
    operator.shows("/api/v1/summary", registered).await;
    TwoTeams {
        bed,
        link_to_a,
        hub,
        operator,
        tenant,
    }
}

#[tokio::test]
async fn callers_may_do_only_what_the_management_cluster_allows() {
    let TwoTeams {
        bed,
        hub,
        operator,
        tenant,
        ..
    } = &two_teams().await;
    let rules = json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]);
    let scraper = &hub.with_token(&bed.account("scraper", rules).await);
    let anonymous = &hub.with_token("");
    let impostor = &hub.with_token("wrong");

    for (caller, method, path, status) in [
        (anonymous, "GET", "/healthz", 200),
        (anonymous, "GET", "/", 200),
        (anonymous, "GET", "/api/v1/clusters", 401),
        (impostor, "GET", "/api/v1/events", 401),
        (operator, "POST", PROBE_A, 202),
        (operator, "GET", "/api/v1/manifestsets/default/set", 200),
        (operator, "GET", "/metrics", 403),
        (scraper, "GET", "/metrics", 200),
        (tenant, "GET", "/api/v1/clusters/team/b", 200),
        (tenant, "POST", "/api/v1/clusters/team/b/suspend", 403),
        (tenant, "GET", "/api/v1/clusters/default/a/nodes", 403),
        (tenant, "GET", "/api/v1/clusters/default/absent", 403),
        (tenant, "GET", "/api/v1/manifestsets/default/set", 403),
    ] {
        assert_eq!(caller.code(method, path).await, status, "{method} {path}");
    }
    let reviews = bed.count("hub", "create", "tokenreviews");
    assert_eq!(reviews, 4, "each token is reviewed once");
}

#[tokio::test]
async fn lists_and_events_hold_only_the_callers_namespaces() {
    let TwoTeams {
        bed,
        link_to_a,
        operator,
        tenant,
        ..
    } = &two_teams().await;
    let clusters = tenant.items("/api/v1/clusters").await;
    let names: Vec<&Value> = clusters.iter().map(|one| &one["name"]).collect();
    assert_eq!(names, ["b"]);
    assert_eq!(tenant.get("/api/v1/summary").await["total"], 1);
    assert_eq!(tenant.get("/api/v1/manifestsets").await["items"], json!([]));
    assert_eq!(tenant.get("/api/v1/work").await["samples"], json!([]));

    let mut events = EventStream::open(tenant).await;
    link_to_a.set(Fault::Refuse);
    let down = json!({"state": "Unreachable"});
    operator.shows("/api/v1/clusters/default/a", down).await;
    bed.delete(TEAM_CLUSTER).await;
    let received = events.until("event: removed").await;
    assert!(!received.contains("default"), "{received}");
}

#[tokio::test]
async fn a_caller_who_is_refused_many_namespaces_still_comes_to_see_a_new_right() {
    let TwoTeams {
        bed,
        operator,
        tenant,
        ..
    } = &two_teams().await;
    let cluster = own_object("WorkloadCluster", json!({"secretRef": {"name": "b"}}));
    for number in 0..40 {
        let namespace = format!("shop-{number}");
        bed.namespace(&namespace).await;
        bed.apply(&TEAM_CLUSTER.replace("team", &namespace), &cluster)
            .await;
    }
    operator
        .shows("/api/v1/summary", json!({"total": 42}))
        .await;
    assert_eq!(tenant.items("/api/v1/clusters").await.len(), 1);

    bed.bind("tenant", "viewer", "shop-7").await;
    until_eq(async || tenant.items("/api/v1/clusters").await.len(), 2).await;
}

#[tokio::test]
async fn without_the_management_cluster_known_callers_may_read_and_nobody_may_act() {
    let TwoTeams {
        bed, hub, operator, ..
    } = &two_teams().await;
    let latecomer = hub.with_token(&bed.token("default", "viewer").await);
    assert_eq!(operator.code("POST", PROBE_A).await, 202);

    bed.uplink.set(Fault::Refuse);
    until_eq(async || operator.code("POST", PROBE_A).await, 503).await;
    assert_eq!(operator.items("/api/v1/clusters").await.len(), 2);
    assert_eq!(latecomer.code("GET", "/api/v1/clusters").await, 503);
}

#[tokio::test]
async fn a_review_that_fails_while_the_management_cluster_is_up_earns_no_grace() {
    let bed = Bed::new(&[]).await;
    let allow = |groups: Value| json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}]);
    let token = bed.account("hub", allow(json!(["*"]))).await;
    let kubeconfig = Kubeconfig::with_token(&bed.server.url(), &token);
    let timings = Timings {
        access_granted: ms(2000),
        ..Timings::default()
    };
    let hub = start_hub_with(&timings, &kubeconfig, &["--auth=kubernetes"]).await;
    let viewer = hub.with_token(&bed.account("viewer", may(&["list"])).await);
    until_eq(async || viewer.code("GET", "/api/v1/clusters").await, 200).await;

    bed.account("hub", allow(json!(["", "clusterhub.dev"])))
        .await;
    until_eq(async || viewer.code("GET", "/api/v1/clusters").await, 503).await;
}

#[tokio::test]
async fn a_renewed_serving_certificate_is_used_without_a_restart() {
    let bed = Bed::new(&[]).await;
    let folder = Scratch::default();
    let install = |pair: Pair| {
        folder.write("crt", pair.certificate);
        folder.write("key", pair.key);
    };
    install(Authority::new("old").issue("hub"));
    let certificate = format!("--tls-cert-file={}", folder.path("crt"));
    let key = format!("--tls-key-file={}", folder.path("key"));
    let hub = bed.hub(&["--auth=kubernetes", &certificate, &key]).await;
    hub.shows("/readyz", json!("ok\n")).await;

    let server = format!("--server={}", hub.url);
    let token = format!("--token={}", bed.account("viewer", may(&["list"])).await);
    let authority = folder.write("ca", AUTHORITY.pem());
    let status = [
        "status",
        &server,
        &token,
        "--certificate-authority",
        &authority,
    ];
    let (code, output) = command(&status).await;
    assert!(code == 1 && output.contains("certificate"), "{output}");
    let (code, output) = command(&["status", &server.replace("https", "http")]).await;
    assert!(code == 1 && output.contains("needs https://"), "{output}");

    install(AUTHORITY.issue("hub"));
    until_eq(async || command(&status).await.0, 0).await;
}
