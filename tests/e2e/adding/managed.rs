//! Clusters that close `kube-system` or stand behind a portal, and agents behind an ingress.

use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use testbed::{
    Api, ApiServer, Kubeconfig,
    fixtures::*,
    front::{Front, Request, answer_of, connect},
    until_eq,
};

use super::{LISTEN, deploy, join, register::register};
use crate::{bed::*, operator::Operator, support::*};

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

/// As GKE Autopilot does.
async fn close_kube_system(api: &Api) {
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["serviceaccounts", "configmaps"], "operations": ["CREATE"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "request.namespace != 'kube-system'", "reason": "Forbidden"}],
    });
    let binding = json!({"policyName": "closed", "validationActions": ["Deny"]});
    for (plural, spec) in [
        ("validatingadmissionpolicies", policy),
        ("validatingadmissionpolicybindings", binding),
    ] {
        api.post(
            &format!("{ADMISSION}/{plural}"),
            &json!({"metadata": {"name": "closed"}, "spec": spec}),
        )
        .await;
    }
    until_kube_system_answers(api, 403).await;
}

/// A pooled server would go on enforcing the policy for a moment in the next test.
async fn open_kube_system(api: &Api) {
    api.delete(&format!(
        "{ADMISSION}/validatingadmissionpolicybindings/closed"
    ))
    .await;
    until_kube_system_answers(api, 201).await;
}

async fn until_kube_system_answers(api: &Api, code: u16) {
    let trial = json!({"metadata": {"name": "trial"}});
    let path = "/api/v1/namespaces/kube-system/configmaps?dryRun=All";
    until_eq(
        async || api.request("POST", path, Some(&trial)).await.0,
        code,
    )
    .await;
}

async fn inventories(api: &Api, namespace: &str) -> usize {
    let path =
        format!("/api/v1/namespaces/{namespace}/configmaps?labelSelector=clusterhub.dev/inventory");
    api.items(&path).await.len()
}

#[tokio::test]
async fn a_cluster_that_closes_kube_system_is_registered_delivered_to_and_removed() {
    let (bed, server) = tokio::join!(Bed::new(&[]), pooled_server());
    let store = server.api();
    close_kube_system(&store).await;
    let _hub = bed.hub(&[]).await;
    let contexts = Kubeconfig::of(&server.url(), "dana");
    let args = ["a", "--from-context=default", "--allow=delivery"];
    let (code, output) = register(&bed, &contexts, &args).await;
    assert!(
        code == 1 && output.contains("--system-namespace"),
        "{output}"
    );

    let elsewhere = [&args[..], &["--system-namespace=fleet"]].concat();
    // The second run finds the namespace in the WorkloadCluster.
    for args in [&elsewhere[..], &args] {
        let (code, output) = register(&bed, &contexts, args).await;
        assert!(
            code == 0 && output.contains("with a token that lasts 90 days"),
            "{output}"
        );
    }
    put_set(&bed, "base", &config_maps(["x"], "1"), json!({})).await;
    bed.set_status("base", condition("Ready", "Applied")).await;
    assert_eq!(inventories(&store, "fleet").await, 1);
    let moved = json!({"spec": {"systemNamespace": null}});
    assert_eq!(
        bed.request("PATCH", &cluster("a"), Some(&moved)).await.0,
        422
    );

    let operator = Operator::of(&bed);
    let file = operator.folder.write("contexts", contexts.text());
    operator
        .succeeds(&[
            "remove",
            "a",
            "--from-context=default",
            "--from-kubeconfig",
            &file,
        ])
        .await;
    assert_eq!(
        store
            .get("/api/v1/namespaces/fleet/serviceaccounts/clusterhub")
            .await,
        Value::Null
    );
    open_kube_system(&store).await;
}

#[tokio::test]
async fn a_joined_cluster_whose_deliveries_fail_can_be_given_a_system_namespace() {
    let bed = Bed::new(&[]).await;
    close_kube_system(&bed).await;
    let hub = bed.hub(&[LISTEN]).await;
    let address = hub.tunnel_address().await;
    let _first = deploy(&bed, &join(&bed, "a", address, &["--allow=delivery"]).await).await;
    put_set(&bed, "base", &config_maps(["x"], "1"), json!({})).await;
    bed.status("a", json!({"manifestSets": [{"state": "Failed"}]}))
        .await;

    let flags = ["--allow=delivery", "--system-namespace=fleet"];
    join(&bed, "a", address, &flags).await.apply(&bed).await;
    bed.set_status("base", condition("Ready", "Applied")).await;
    assert_eq!(inventories(&bed, "fleet").await, 1);
    open_kube_system(&bed).await;
}

#[tokio::test]
async fn register_fails_if_the_address_refuses_the_token_that_it_has_made() {
    let bed = Bed::new(&[]).await;
    let sender = connect(bed.server.address, "admin").await;
    let portal = Front::start(move |mut request: Request| {
        let mut sender = sender.clone();
        async move {
            let token = request.headers_mut().remove("authorization");
            if token.is_none_or(|token| token != "Bearer portal") {
                return Ok(answer_of(
                    StatusCode::UNAUTHORIZED,
                    HeaderMap::new(),
                    futures::stream::empty(),
                ));
            }
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = http_body_util::BodyExt::collect(body).await?.to_bytes();
            Ok(answer_of(
                head.status,
                head.headers,
                futures::stream::iter([body]),
            ))
        }
    })
    .await;
    let contexts = Kubeconfig::with_token(&portal.url(), "portal");
    let (code, output) = register(&bed, &contexts, &["a", "--from-context=default"]).await;
    assert!(
        code == 1 && output.contains("refuses service account tokens"),
        "{output}"
    );
    assert_eq!(
        bed.items(CLUSTERS).await.len() + bed.items(SECRETS).await.len(),
        0
    );
}

#[tokio::test]
async fn register_prints_the_life_that_the_cluster_grants() {
    let capped = ApiServer::with_flags(&["--service-account-max-token-expiration=24h"]);
    let (bed, server) = tokio::join!(Bed::new(&[]), capped);
    let contexts = Kubeconfig::of(&server.url(), "dana");
    let (_, output) = register(&bed, &contexts, &["a", "--from-context=default"]).await;
    assert!(output.contains("a token that lasts 24 hours"), "{output}");
}

#[tokio::test]
async fn the_agents_port_passes_a_health_check_and_its_pod_can_start_anywhere() {
    let bed = Bed::new(&[]).await;
    let hub = bed.hub(&[LISTEN]).await;
    let address = hub.tunnel_address().await;
    assert_eq!(
        Api::new(&format!("http://{address}"), None)
            .code("GET", "/")
            .await,
        200
    );

    join(&bed, "a", address, &["--image-pull-secret=login"])
        .await
        .apply(&bed)
        .await;
    let pod = json!({
        "imagePullSecrets": [{"name": "login"}],
        "priorityClassName": "clusterhub-agent",
        "tolerations": [{"key": "node.kubernetes.io/unreachable", "tolerationSeconds": 30}],
    });
    let path = "/apis/apps/v1/namespaces/clusterhub-agent/deployments/clusterhub-agent";
    bed.assert_has(path, &json!({"spec": {"template": {"spec": pod}}}))
        .await;
    assert_eq!(
        bed.code(
            "GET",
            "/apis/scheduling.k8s.io/v1/priorityclasses/clusterhub-agent"
        )
        .await,
        200
    );
}
