//! Installs the chart, and runs the hub as its Deployment would.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use testbed::{
    Api, ApiServer, Hub, Kubeconfig, Proxy, fixtures::*, process::Scratch, tools, until, until_eq,
};
use tokio::process::Command;

use crate::{bed::*, support::*};

pub const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
pub const EVERY_FEATURE: [&str; 22] = [
    "tunnel.enabled=true",
    "tunnel.ingress.enabled=true",
    "tunnel.ingress.host=agents.shop.test",
    "gateway.enabled=true",
    "gateway.hosts={hub.shop.test}",
    "gateway.url=https://hub.shop.test:8445",
    "cloudIdentityNamespaces={argocd}",
    "discover={capi,argocd,flux,secrets}",
    "proxy.enabled=true",
    "ingress.enabled=true",
    "ingress.host=hub.shop.test",
    "pause.capiAfter=1s",
    "pause.argocdAfter=1s",
    "publishClusterProfiles=true",
    "hostEndpoints.enabled=true",
    "hostEndpoints.selector=!sets",
    "loadBalancers.enabled=true",
    "loadBalancers.selector=!sets",
    "loadBalancers.backendCIDRs={198.18.0.0/16}",
    "networkPolicy.enabled=true",
    "grafanaDashboard.enabled=true",
    "extraArgs={--credentials-grace=1s}",
];

pub async fn helm(server: &ApiServer, args: &[&str]) -> String {
    let folder = Scratch::default();
    let kubeconfig = folder.write("config", Kubeconfig::of(&server.url(), "admin").text());
    let output = Command::new(tools::program("helm"))
        .args(args)
        .env("KUBECONFIG", kubeconfig)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/chart"))
        .output()
        .await
        .unwrap();
    let warnings = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && !warnings.contains("PodSecurity"),
        "{warnings}"
    );
    String::from_utf8(output.stdout).unwrap()
}

pub async fn secret_value(api: &Api, name: &str, key: &str) -> Vec<u8> {
    let stored = api.shows(&secret(name), json!({})).await;
    STANDARD
        .decode(stored["data"][key].as_str().unwrap())
        .unwrap()
}

/// Runs the hub as the chart's Deployment in `default` would, and waits until it is ready.
pub async fn run_deployment(server: &ApiServer) -> Hub {
    let api = server.api();
    let path = "/apis/apps/v1/namespaces/default/deployments/clusterhub";
    let pod = &api.get(path).await["spec"]["template"]["spec"];
    let mounted = Scratch::default();
    for volume in pod["volumes"].as_array().into_iter().flatten() {
        let name = volume["secret"]["secretName"].as_str().unwrap();
        for key in api.get(&secret(name)).await["data"]
            .as_object()
            .unwrap()
            .keys()
        {
            mounted.write(key, secret_value(&api, name, key).await);
        }
    }
    let mut args = Vec::new();
    for arg in &pod["containers"][0]["args"].as_array().unwrap()[1..] {
        let arg = arg.as_str().unwrap().replace("$(POD_IP)", "127.0.0.1");
        let arg = arg.replace("=/tls/", &format!("={}", mounted.path("")));
        let arg = arg.replace("=/proxy/", &format!("={}", mounted.path("")));
        let arg = arg.replace("=/notify/", &format!("={}", mounted.path("")));
        let arg = arg.replace("=:3128", "=127.0.0.1:0");
        let arg = arg.replace("=:8445", "=127.0.0.1:0");
        let arg = arg.replace("=:8444", "=127.0.0.1:0");
        args.push(arg.replace("=:8443", "=127.0.0.1:0"));
    }
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let account = pod["serviceAccountName"].as_str().unwrap();
    let token = api.token("default", account).await;
    if args
        .iter()
        .any(|arg| arg.starts_with("--proxy-password-secret"))
    {
        // A changed admission policy takes a moment to come into force.
        let account = Api::new(&server.url(), None).with_token(&token);
        let passwords = json!({"metadata": {"name": "clusterhub-proxy-passwords"}});
        let path = format!("{SECRETS}?dryRun=All");
        let create = async || account.request("POST", &path, Some(&passwords)).await.0;
        until(create, |code| *code != 403).await;
    }
    let mut hub = start_hub(&Kubeconfig::with_token(&server.url(), &token), &args).await;
    hub.mounted = Some(mounted);
    until_eq(async || hub.code("GET", "/readyz").await, 200).await;
    hub
}

/// Applies `workload-rbac.yaml`, binds these optional roles too, and gives its account's token.
pub async fn install_workload_roles(api: &Api, optional: &[&str]) -> String {
    let bindings = format!("{RBAC}/clusterrolebindings");
    for object in documents(include_bytes!("../../../deploy/workload-rbac.yaml")) {
        let collection = match object["kind"].as_str().unwrap() {
            "ServiceAccount" => "/api/v1/namespaces/kube-system/serviceaccounts".into(),
            kind => format!("{RBAC}/{}s", kind.to_lowercase()),
        };
        api.post(&collection, &object).await;
        let name = &object["metadata"]["name"];
        if optional.iter().any(|role| name == role) {
            let mut binding = api.get(&format!("{bindings}/clusterhub")).await;
            binding["metadata"] = json!({"name": name});
            binding["roleRef"]["name"] = name.clone();
            api.post(&bindings, &binding).await;
        }
    }
    api.token("kube-system", "clusterhub").await
}

/// Helm installs only CRDs that nobody else has.
pub async fn server_without_crds() -> Arc<ApiServer> {
    const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    let server = pooled_server().await;
    let api = server.api();
    api.delete(CRDS).await;
    api.shows(CRDS, json!({"items": []})).await;
    server
}

/// A server that is a management cluster and, behind the proxy, its Cluster API cluster `a`.
pub async fn server_without_a_hub() -> (Arc<ApiServer>, Proxy) {
    let server = server_without_crds().await;
    let api = server.api();
    for crd in [
        "clusters.cluster.x-k8s.io",
        "machines.cluster.x-k8s.io",
        "clusterprofiles.multicluster.x-k8s.io",
        "hostendpoints.projectcalico.org",
    ] {
        install_foreign(&api, crd).await;
    }
    let restricted = labelled(json!({"pod-security.kubernetes.io/warn": "restricted"}));
    api.patch("/api/v1/namespaces/default", &restricted).await;
    let link = Proxy::to(server.address);
    let roles = ["clusterhub-host-endpoints", "clusterhub-load-balancers"];
    let kubeconfig =
        Kubeconfig::with_token(&link.url(), &install_workload_roles(&api, &roles).await);
    capi_cluster(&api, "a", &kubeconfig, json!({})).await;
    api.post(NODES, &node(0)).await;
    (server, link)
}

pub fn assert_nothing_was_denied(server: &ApiServer) {
    let in_management = server.audit("system:serviceaccount:default:clusterhub");
    let in_workload = server.audit("system:serviceaccount:kube-system:clusterhub");
    for mut requests in [in_management, in_workload] {
        requests.retain(|request| request.agent.starts_with("clusterhub/"));
        assert!(!requests.is_empty());
        requests.retain(|request| [401, 403].contains(&request.code));
        assert!(requests.is_empty(), "{requests:?}");
    }
}
