//! The permissions that the chart and `workload-rbac.yaml` grant.

mod installation;
mod own_secrets;

use base64::{Engine, engine::general_purpose::STANDARD};
pub use installation::install_workload_roles;
use installation::*;
use serde_json::{Value, json};
use testbed::{
    Api, Fault, Kubeconfig, agent::Manifests, fixtures::*, process::Scratch, until, until_eq,
};

use crate::{access_control::may, bed::*, support::*};

#[tokio::test]
async fn a_namespaced_installation_is_denied_nothing_and_uninstalling_keeps_the_clusters() {
    let (server, _link) = server_without_a_hub().await;
    let api = server.api();
    helm(
        &server,
        &["install", "clusterhub", ".", "--set=namespaced=true"],
    )
    .await;
    let mut hub = run_deployment(&server).await;
    let healthy = json!({"status": {"state": "Healthy", "nodes": {"total": 1}}});
    api.shows(&cluster("a"), healthy).await;
    hub.stop().await;
    assert_nothing_was_denied(&server);

    helm(&server, &["uninstall", "clusterhub"]).await;
    until_eq(async || api.items(CLUSTERS).await.len(), 1).await;
}

#[tokio::test]
async fn an_upgrade_to_every_feature_is_denied_nothing() {
    let (server, link) = server_without_a_hub().await;
    let api = server.api();
    let unrestricted = Kubeconfig::of(&server.url(), "b");
    capi_cluster(&api, "b", &unrestricted, json!({"sets": "yes"})).await;
    helm(
        &server,
        &["install", "clusterhub", ".", "--set=namespaced=true"],
    )
    .await;
    let features = format!("--set={}", EVERY_FEATURE.join(","));
    let webhook = testbed::webhook::Webhook::start().await;
    put_secret(&api, "chat", json!({"url": webhook.url})).await;
    let notify = "--set=notify.secretName=chat,notify.after=1s";
    let upgrade = [
        "upgrade",
        "clusterhub",
        ".",
        "--reset-values",
        &features,
        notify,
    ];
    helm(&server, &upgrade).await;
    let mut hub = run_deployment(&server).await;
    hub.sign_in(&api.account("operator", may(&["list", "patch"])).await);

    let spec = json!({
        "clusterSelector": {"matchLabels": {"sets": "yes"}},
        "deletionPolicy": "Delete",
        "rollout": {"maxUnavailable": 1},
    });
    put_set(&api, "set", &config_maps(["delivered"], "1"), spec).await;
    let delivered = json!({"status": {"clusters": {"healthy": 1}, "revisions": [{"number": 1}]}});
    api.shows(&set("set"), delivered).await;

    let token = api
        .account("dana", crate::gateway::may_proxy(&["get"], &[]))
        .await;
    let dana = Api::new(&hub.gateway_url().await, None).with_token(&token);
    assert_eq!(dana.code("GET", "/clusters/default/b/version").await, 200);
    api.shows(&format!("{SERVICES}/clusterhub-gateway"), json!({}))
        .await;

    api.post(SERVICES, &load_balancer("web", "Cluster")).await;
    let pending = json!({"conditions": [{"type": "LoadBalancersReady", "counts": {"pending": 1}}]});
    hub.cluster_shows("a", pending).await;
    hub.act("b", "resume").await;
    let viewer = api
        .get(&format!("{RBAC}/clusterroles/default:clusterhub-viewer"))
        .await;
    hub.sign_in(&api.account("viewer", viewer["rules"].clone()).await);
    assert_eq!(hub.items("/api/v1/availability").await.len(), 2);
    assert_eq!(
        hub.code("POST", "/api/v1/clusters/default/b/suspend").await,
        403
    );
    let on_call = api
        .get(&format!("{RBAC}/clusterroles/default:clusterhub-on-call"))
        .await;
    hub.sign_in(&api.account("on-call", on_call["rules"].clone()).await);
    hub.act("b", "resume").await;
    let ingress = "/apis/networking.k8s.io/v1/namespaces/default/ingresses/clusterhub";
    api.shows(
        ingress,
        json!({"spec": {"tls": [{"hosts": ["hub.shop.test"]}]}}),
    )
    .await;

    let endpoint = "/apis/projectcalico.org/v3/hostendpoints/node-0-auto-hep";
    api.shows(endpoint, json!({})).await;
    api.delete(&node_path(0)).await;
    api.shows(endpoint, Value::Null).await;

    link.set(Fault::Refuse);
    api.shows(&capi("a"), json!({"spec": {"paused": true}}))
        .await;
    assert!(webhook.texts(1).await[0].contains("default/a is unreachable"));
    let profile = format!("{PROFILES}/a");
    let authority = secret_text(&api, &secret("clusterhub-tls"), "ca.crt").await;
    let gateway = json!({
        "server": "https://hub.shop.test:8445/clusters/default/a",
        "certificate-authority-data": STANDARD.encode(authority.trim()),
    });
    api.shows(
        &profile,
        json!({"status": {"accessProviders": [{"cluster": gateway}]}}),
    )
    .await;
    api.delete(&capi("a")).await;
    api.shows(&profile, Value::Null).await;

    hub.stop().await;
    assert_nothing_was_denied(&server);
}

#[tokio::test]
async fn the_hubs_account_writes_its_own_secrets_and_config_maps_and_no_others() {
    let (server, _link) = server_without_a_hub().await;
    let api = server.api();
    let features = "--set=tunnel.enabled=true,pause.argocdAfter=1h,discover={argocd}";
    helm(&server, &["install", "clusterhub", ".", features]).await;
    let account =
        Api::new(&server.url(), None).with_token(&api.token("default", "clusterhub").await);
    let argo = json!({"argocd.argoproj.io/secret-type": "cluster"});
    api.post(
        SECRETS,
        &json!({"metadata": {"name": "argo", "labels": argo}}),
    )
    .await;
    api.post(CONFIG_MAPS, &json!({"metadata": {"name": "theirs"}}))
        .await;
    let own = json!({"clusterhub.dev/hub": "clusterhub"});
    let token = json!({
        "metadata": {"name": "x-kubeconfig", "labels": own, "annotations": {"kubernetes.io/service-account.name": "default"}},
        "type": "kubernetes.io/service-account-token",
    });
    let tries = async |method: &str, path: &str, body: Value| {
        let body = Some(&body).filter(|body| !body.is_null());
        account
            .request(method, &format!("{path}?dryRun=All"), body)
            .await
            .0
    };
    until_eq(async || tries("POST", SECRETS, token.clone()).await, 403).await;
    for (method, path, body) in [
        ("PATCH", secret("a-kubeconfig"), labelled(own.clone())),
        ("DELETE", secret("a-kubeconfig"), Value::Null),
        (
            "PATCH",
            secret("argo"),
            json!({"stringData": {"server": "mine"}}),
        ),
        ("DELETE", config_map("theirs"), Value::Null),
        (
            "POST",
            CONFIG_MAPS.into(),
            json!({"metadata": {"name": "aws-auth", "labels": own}}),
        ),
    ] {
        assert_eq!(tries(method, &path, body).await, 403, "{method} {path}");
    }
    assert_eq!(
        tries("PATCH", &secret("argo"), annotated(json!({"a": "b"}))).await,
        200
    );
    let denied_so_far = server
        .audit("system:serviceaccount:default:clusterhub")
        .len();

    let mut hub = run_deployment(&server).await;
    let operator = crate::operator::Operator::with(&Kubeconfig::of(&server.url(), "operator"));
    let url = format!("--hub-url=ws://{}", hub.tunnel_address().await);
    let flags = [
        &url,
        "--allow=delivery",
        "--publish=kubeconfig,argocd",
        "--controllers-role=view",
    ];
    let _agent =
        testbed::agent::Agent::join(BINARY.as_ref(), &server, &server, "joined", &flags).await;
    api.shows(&secret("joined-argocd"), json!({})).await;
    operator
        .succeeds(&["register", "direct", "--from-context=*"])
        .await;
    api.shows(&secret("direct-renewed-token"), json!({})).await;
    operator
        .delivers(
            &config_maps(["x"], "1"),
            &["--clusters=none=none", "--secret"],
        )
        .await;
    api.shows(
        &set("base"),
        json!({"status": {"revisions": [{"number": 1}]}}),
    )
    .await;
    for path in [set("base"), cluster("joined"), cluster("direct")] {
        api.delete(&path).await;
    }
    let dependents = format!("{SECRETS}?labelSelector=clusterhub.dev/belongs-to");
    until_eq(async || api.items(&dependents).await.len(), 0).await;
    hub.stop().await;
    let mut requests = server
        .audit("system:serviceaccount:default:clusterhub")
        .split_off(denied_so_far);
    requests.retain(|request| request.code == 403);
    assert!(requests.is_empty(), "{requests:?}");
}

#[tokio::test]
async fn the_delivery_role_can_install_and_remove_roles_that_grant_more_than_it_has() {
    const ADD_ON: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: add-on}
rules:
  - {apiGroups: ['*'], resources: ['*'], verbs: [update, impersonate]}
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: add-on-viewers}
aggregationRule: {clusterRoleSelectors: [{matchLabels: {viewers: 'true'}}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: add-on}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: add-on}
subjects: [{kind: ServiceAccount, name: add-on}]
";
    let bed = Bed::new(&[]).await;
    let token = install_workload_roles(&bed, &["clusterhub-delivery"]).await;
    register(
        &bed,
        "a",
        &Kubeconfig::with_token(&bed.server.url(), &token),
        json!({}),
    )
    .await;
    put_set(&bed, "base", ADD_ON, json!({"deletionPolicy": "Delete"})).await;
    let _hub = bed.hub(&[]).await;
    bed.set_status("base", condition("Ready", "Applied")).await;
    bed.delete(&set("base")).await;
    bed.shows(&format!("{RBAC}/clusterroles/add-on"), Value::Null)
        .await;
}

#[tokio::test]
async fn the_service_monitor_can_verify_a_certificate_that_outlasts_upgrades() {
    let server = server_without_crds().await;
    let api = server.api();
    let name = "servicemonitors.monitoring.coreos.com";
    api.install_crd(&open_crd(name, "ServiceMonitor", "v1", "Namespaced"))
        .await;
    helm(&server, &["install", "clusterhub", "."]).await;
    let hub = run_deployment(&server).await;
    let monitored = "--set=serviceMonitor.enabled=true";
    helm(&server, &["upgrade", "clusterhub", ".", monitored]).await;

    let path = "/apis/monitoring.coreos.com/v1/namespaces/default/servicemonitors/clusterhub";
    let tls = &api.get(path).await["spec"]["endpoints"][0]["tlsConfig"];
    assert_eq!(tls["insecureSkipVerify"], Value::Null);
    let text = |pointer: &str| tls.pointer(pointer).unwrap().as_str().unwrap();
    let authority = secret_value(&api, text("/ca/secret/name"), text("/ca/secret/key")).await;
    // The tracker verifies as Prometheus would, and the hub has a `/readyz` for it to probe.
    let as_prometheus = Kubeconfig::with_token(&hub.url, "unused")
        .set("certificate-authority-data", STANDARD.encode(authority))
        .set("tls-server-name", text("/serverName"));
    let (_tracker, scraped) = track(&as_prometheus, |_| {}).await;
    assert_no_alarm(&scraped);
}

#[tokio::test]
async fn a_patched_controller_gets_a_url_that_works_and_outlasts_upgrades() {
    let (server, link) = server_without_a_hub().await;
    let api = server.api();
    let values = "--set=proxy.enabled=true,proxy.namespaces={default}";
    helm(&server, &["install", "clusterhub", ".", values]).await;
    let hub = run_deployment(&server).await;
    helm(&server, &["upgrade", "clusterhub", ".", values]).await;
    for path in [
        "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies/clusterhub-proxy",
        "/apis/policy/v1/namespaces/default/poddisruptionbudgets/clusterhub",
        "/api/v1/namespaces/default/services/clusterhub-proxy",
    ] {
        assert_eq!(api.code("GET", path).await, 200, "{path}");
    }

    let url = String::from_utf8(secret_value(&api, "clusterhub-proxy", "url").await).unwrap();
    let (login, service) = url
        .strip_prefix("http://")
        .unwrap()
        .split_once('@')
        .unwrap();
    assert_eq!(service, "clusterhub-proxy.default.svc:3128");
    let caller = hub.caller().await.with_login(login);
    let target = link.address.to_string();
    until(async || caller.connect(&target).await, Result::is_ok)
        .await
        .unwrap();
}

#[tokio::test]
async fn the_chart_grants_what_joined_and_registered_clusters_need() {
    let server = server_without_crds().await;
    let api = server.api();
    helm(
        &server,
        &["install", "clusterhub", ".", "--set=tunnel.enabled=true"],
    )
    .await;
    let hub = run_deployment(&server).await;
    let folder = Scratch::default();
    let kubeconfig = folder.write("config", Kubeconfig::of(&server.url(), "admin").text());
    let register = [
        "register",
        "a",
        "--from-context=default",
        "--kubeconfig",
        &kubeconfig,
    ];
    let (code, output) = command(&register).await;
    assert_eq!(code, 0, "{output}");
    api.shows(&secret("a-renewed-token"), json!({})).await;

    let binary = std::path::Path::new(BINARY);
    let url = format!("--hub-url=wss://{}", hub.tunnel_address().await);
    let args = ["b", &url, "--publish=argocd", "--controllers-role=view"];
    let manifests = Manifests::join(binary, &server, &args).await;
    let _agent = manifests.deploy(binary, &api, &server.url()).await;
    api.shows(&secret("b-argocd"), json!({})).await;
    api.patch(
        &cluster("b"),
        &json!({"spec": {"agent": {"publish": null}}}),
    )
    .await;
    api.shows(&secret("b-argocd"), Value::Null).await;
    api.shows(&format!("{SERVICES}/clusterhub-tunnel"), json!({}))
        .await;
    assert_nothing_was_denied(&server);
}
