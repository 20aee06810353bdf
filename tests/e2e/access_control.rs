//! `--auth kubernetes`, and the chart's own permissions.

use std::process::Command;

use http_body_util::BodyExt;
use serde_json::{Value, json};
use testbed::{
    Api, ApiServer, Fault, Kubeconfig, binaries,
    fixtures::*,
    pki::{AUTHORITY, Authority},
    process::Scratch,
    until, until_eq,
};

use crate::{bed::*, support::*};

fn may(verbs: &[&str]) -> Value {
    json!([{"apiGroups": ["clusterhub.dev"], "resources": ["workloadclusters"], "verbs": verbs}])
}

#[tokio::test]
async fn callers_see_and_do_only_what_the_management_cluster_allows() {
    let bed = Bed::new(&[]).await;
    let folder = Scratch::default();
    let a = bed.register("a", &bed.server).await;
    bed.api.namespace("team").await;
    let theirs = "/apis/clusterhub.dev/v1alpha1/namespaces/team/workloadclusters/b";
    bed.api.apply(theirs, &json!({
        "apiVersion": "clusterhub.dev/v1alpha1", "kind": "WorkloadCluster", "spec": {"secretRef": {"name": "b"}},
    })).await;
    put_set(&bed.api, "set", &config_maps(["delivered"], "1"), json!({})).await;
    let operator = bed.api.account("operator", may(&["list", "patch"])).await;
    let latecomer = bed.api.account("late", may(&["list"])).await;
    let scraper = bed
        .api
        .account(
            "scraper",
            json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]),
        )
        .await;
    let tenant = bed.api.account("tenant", json!([])).await;
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding",
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "late"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "tenant"}],
    });
    bed.api
        .apply(
            "/apis/rbac.authorization.k8s.io/v1/namespaces/team/rolebindings/tenant",
            &binding,
        )
        .await;
    let serve = |pair: testbed::pki::Pair| {
        (
            folder.write("crt", pair.certificate),
            folder.write("key", pair.key),
        )
    };
    let (certificate, key) = serve(Authority::new("old").issue("hub"));
    let hub = bed
        .hub(&[
            "--auth=kubernetes",
            "--tls-cert-file",
            &certificate,
            "--tls-key-file",
            &key,
        ])
        .await;
    let [as_operator, as_tenant] = [&operator, &tenant].map(|token| hub.with_token(token));
    as_operator
        .shows(
            "/api/v1/summary",
            json!({"total": 2, "states": {"Healthy": 1}}),
        )
        .await;

    let probe = "/api/v1/clusters/default/a/probe";
    let other = "/api/v1/clusters/team/b";
    for (token, method, path, status) in [
        ("", "GET", "/healthz", 200),
        ("", "GET", "/", 200),
        ("", "GET", "/api/v1/clusters", 401),
        ("wrong", "GET", "/api/v1/events", 401),
        (&operator, "POST", probe, 202),
        (&operator, "GET", "/api/v1/manifestsets/default/set", 200),
        (&operator, "GET", "/metrics", 403),
        (&scraper, "GET", "/metrics", 200),
        (&tenant, "GET", other, 200),
        (&tenant, "POST", &format!("{other}/suspend"), 403),
        (&tenant, "GET", "/api/v1/clusters/default/a/nodes", 403),
        (&tenant, "GET", "/api/v1/clusters/default/absent", 403),
        (&tenant, "GET", "/api/v1/manifestsets/default/set", 403),
    ] {
        assert_eq!(
            hub.with_token(token).request(method, path, None).await.0,
            status,
            "{method} {path}"
        );
    }
    assert_eq!(
        as_tenant
            .items("/api/v1/clusters")
            .await
            .iter()
            .map(|seen| &seen["name"])
            .collect::<Vec<_>>(),
        ["b"]
    );
    assert_eq!(as_tenant.get("/api/v1/summary").await["total"], 1);
    assert!(
        as_tenant.items("/api/v1/manifestsets").await.is_empty()
            && as_tenant.items("/api/v1/history").await.is_empty()
    );

    let mut events = as_tenant
        .open("GET", "/api/v1/events", None)
        .await
        .unwrap()
        .into_body();
    let mut stream = String::new();
    a.set(Fault::Refuse);
    as_operator
        .shows(
            "/api/v1/clusters/default/a",
            json!({"state": "Unreachable"}),
        )
        .await;
    bed.api.delete(theirs).await;
    while !stream.contains("event: removed") {
        stream += std::str::from_utf8(events.frame().await.unwrap().unwrap().data_ref().unwrap())
            .unwrap();
    }
    assert!(!stream.contains("default"), "{stream}");
    assert_eq!(
        bed.server
            .audit("hub")
            .iter()
            .filter(|request| request.resource == "tokenreviews")
            .count(),
        4,
        "one a token"
    );

    let status = [
        "status",
        "--server",
        &hub.url,
        "--token",
        &operator,
        "--certificate-authority",
        &folder.write("ca", AUTHORITY.pem()),
    ];
    assert_eq!(command(&status).await.0, 1);
    serve(AUTHORITY.issue("hub"));
    until_eq(async || command(&status).await.0, 0).await;

    bed.uplink.set(Fault::Refuse);
    until_eq(
        async || as_operator.request("POST", probe, None).await.0,
        503,
    )
    .await;
    assert_eq!(as_operator.items("/api/v1/clusters").await.len(), 1);
    assert_eq!(
        hub.with_token(&latecomer)
            .request("GET", "/api/v1/clusters", None)
            .await
            .0,
        503
    );
}

async fn helm(server: &ApiServer, args: &[&str]) {
    let folder = Scratch::default();
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/chart");
    let mut helm = Command::new(binaries::tool("helm", "kubernetes-helm").unwrap());
    helm.args(args).env(
        "KUBECONFIG",
        folder.write("config", Kubeconfig::of(&server.url(), "admin").text()),
    );
    let output = tokio::process::Command::from(helm)
        .current_dir(chart)
        .output()
        .await
        .unwrap();
    let warnings = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && !warnings.contains("PodSecurity"),
        "{warnings}"
    );
}

/// Runs the hub as the chart's Deployment in `default` would.
async fn run_deployment(server: &ApiServer, api: &Api) -> testbed::Hub {
    let pod = api
        .get("/apis/apps/v1/namespaces/default/deployments/clusterhub")
        .await["spec"]["template"]["spec"]
        .take();
    let local = |arg: &Value| {
        arg.as_str()
            .unwrap()
            .replace("$(POD_IP)", "127.0.0.1")
            .replace("=:8443", "=127.0.0.1:0")
    };
    let args: Vec<String> = pod["containers"][0]["args"].as_array().unwrap()[1..]
        .iter()
        .map(local)
        .collect();
    let kubeconfig = Kubeconfig::with_token(
        &server.url(),
        &api.token("default", pod["serviceAccountName"].as_str().unwrap())
            .await,
    );
    start_hub(
        &kubeconfig,
        &args.iter().map(String::as_str).collect::<Vec<_>>(),
    )
    .await
}

#[tokio::test]
async fn the_chart_and_the_workload_roles_grant_all_that_the_hub_asks_for() {
    let server = ApiServer::start().await;
    let api = server.api();
    for crd in [
        "clusters.cluster.x-k8s.io",
        "machines.cluster.x-k8s.io",
        "clusterprofiles.multicluster.x-k8s.io",
        "hostendpoints.projectcalico.org",
    ] {
        install_foreign(&api, crd).await;
    }
    api.patch(
        "/api/v1/namespaces/default",
        &json!({"metadata": {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}}),
    )
    .await;
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    for object in documents(include_bytes!("../../deploy/workload-rbac.yaml")) {
        let kind = object["kind"].as_str().unwrap().to_lowercase();
        let name = &object["metadata"]["name"];
        let root = if kind == "serviceaccount" {
            "/api/v1/namespaces/kube-system"
        } else {
            rbac
        };
        api.post(&format!("{root}/{kind}s"), &object).await;
        if name != "clusterhub" {
            let mut binding = api
                .get(&format!("{rbac}/clusterrolebindings/clusterhub"))
                .await;
            binding["metadata"] = json!({"name": name});
            binding["roleRef"]["name"] = name.clone();
            api.post(&format!("{rbac}/clusterrolebindings"), &binding)
                .await;
        }
    }
    let proxy = testbed::Proxy::to(server.address);
    capi_cluster(
        &api,
        "a",
        &Kubeconfig::with_token(&proxy.url(), &api.token("kube-system", "clusterhub").await),
        json!({}),
    )
    .await;
    capi_cluster(
        &api,
        "b",
        &Kubeconfig::of(&server.url(), "b"),
        json!({"sets": "yes"}),
    )
    .await;
    api.post(NODES, &node(0)).await;

    helm(
        &server,
        &["install", "clusterhub", ".", "--set=namespaced=true"],
    )
    .await;
    let mut hub = run_deployment(&server, &api).await;
    api.shows(
        &cluster("a"),
        json!({"status": {"state": "Healthy", "nodes": {"total": 1}}}),
    )
    .await;
    hub.stop().await;

    let features = "--set=discover={capi,argocd,secrets},pause.capiAfter=1s,pause.argocdAfter=1s,publishClusterProfiles=true,\
                    hostEndpoints.enabled=true,hostEndpoints.selector=!sets,loadBalancers.enabled=true,loadBalancers.selector=!sets,\
                    loadBalancers.backendCIDRs={198.18.0.0/16},networkPolicy.enabled=true,grafanaDashboard.enabled=true,\
                    extraArgs={--credentials-grace=1s}";
    helm(
        &server,
        &["upgrade", "clusterhub", ".", "--reset-values", features],
    )
    .await;
    hub = run_deployment(&server, &api).await;
    let viewer = hub.with_token(&api.account("viewer", may(&["list", "patch"])).await);
    let selecting = json!({
        "clusterSelector": {"matchLabels": {"sets": "yes"}}, "deletionPolicy": "Delete",
        "rollout": {"maxUnavailable": 1},
    });
    put_set(&api, "set", &config_maps(["delivered"], "1"), selecting).await;
    api.post(
        "/api/v1/namespaces/default/services",
        &load_balancer("web", "Cluster"),
    )
    .await;
    api.shows(
        &format!("{SETS}/set"),
        json!({"status": {"clusters": {"healthy": 1}}}),
    )
    .await;
    api.shows(
        "/apis/projectcalico.org/v3/hostendpoints/node-0-auto-hep",
        json!({}),
    )
    .await;
    viewer
        .shows(
            "/api/v1/clusters/default/a",
            json!({"conditions": [{"type": "LoadBalancersReady", "counts": {"pending": 1}}]}),
        )
        .await;
    viewer
        .post("/api/v1/clusters/default/b/resume", &json!({}))
        .await;
    api.delete(&format!("{NODES}/node-0")).await;
    api.shows(
        "/apis/projectcalico.org/v3/hostendpoints/node-0-auto-hep",
        Value::Null,
    )
    .await;
    proxy.set(Fault::Refuse);
    api.shows(
        &format!("{CAPI}/clusters/a"),
        json!({"spec": {"paused": true}}),
    )
    .await;
    api.delete(&format!("{CAPI}/clusters/a")).await;
    api.shows(
        "/apis/multicluster.x-k8s.io/v1alpha1/namespaces/default/clusterprofiles/a",
        Value::Null,
    )
    .await;
    hub.stop().await;
    for account in ["default", "kube-system"] {
        let requests = server.audit(&format!("system:serviceaccount:{account}:clusterhub"));
        // A set under Delete looks once for its inventory even where it selects nothing, and expects a refusal.
        let asked = requests
            .iter()
            .filter(|request| account == "default" || request.resource != "configmaps");
        let denied: Vec<_> = asked
            .filter(|request| [401, 403].contains(&request.code))
            .collect();
        assert!(denied.is_empty() && !requests.is_empty(), "{denied:?}");
    }

    helm(&server, &["uninstall", "clusterhub"]).await;
    until(async || api.items(CLUSTERS).await.len(), |kept| *kept == 1).await;
}
