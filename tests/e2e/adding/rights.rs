//! What `register` and `join` grant, and who can enrol or revoke an agent.

use std::path::Path;

use serde_json::{Value, json};
use testbed::{Api, Kubeconfig, agent::Manifests, fixtures::*, until};

use super::{AGENT_SECRET, Joined, LISTEN, deploy, join, register::register};
use crate::{access_control::may, bed::*, operator::Operator, support::*};

async fn patcher(bed: &Bed) -> Api {
    let token = bed.account("patcher", may(&["get", "patch"])).await;
    Api::new(&bed.server.url(), None).with_token(&token)
}

/// As the hub writes them.
fn digest(bytes: &[u8]) -> String {
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
    hash.as_ref()[..16]
        .iter()
        .fold(String::new(), |text, byte| text + &format!("{byte:02x}"))
}

#[tokio::test]
async fn patch_enrols_no_agent_frees_no_used_token_and_pins_no_ca() {
    let Joined {
        bed,
        hub,
        link,
        agent: real,
        ..
    } = &Joined::start(&[], &[]).await;
    let patcher = patcher(bed).await;
    let token = secret_text(bed, AGENT_SECRET, "token").await;
    let made_up = format!("{}/x", token.rsplit_once('/').unwrap().0);
    let key = rcgen::KeyPair::generate().unwrap();
    let forged = format!(
        "{}/{}",
        digest(made_up.as_bytes()),
        digest(key.public_key_raw())
    );
    let manifests = async |namespace: &str, token: &str| {
        let flag = format!("--agent-namespace={namespace}");
        let manifests = join(bed, "other", link.address, &[&flag]).await;
        manifests.apply(bed).await;
        let keys = json!({"stringData": {"token": token, "joining.key": key.serialize_pem()}});
        bed.patch(
            &format!("/api/v1/namespaces/{namespace}/secrets/clusterhub-agent"),
            &keys,
        )
        .await;
        manifests
    };

    for (namespace, enrolment, token, refusal) in [
        (
            "forger",
            json!(forged),
            &made_up,
            "not the cluster's current one",
        ),
        (
            "reuser",
            Value::Null,
            &token,
            "the join token has been used",
        ),
    ] {
        let manifests = manifests(namespace, token).await;
        patcher
            .patch(
                &cluster("a"),
                &annotated(json!({"clusterhub.dev/enrolment": enrolment})),
            )
            .await;
        let agent = manifests
            .run(Path::new(BINARY), bed, &bed.server.url())
            .await;
        agent.logs(refusal).await;
    }
    hub.probes("a", 2).await;
    assert!(!real.process.log().contains("tunnel closed"));

    let own_ca = json!({"clusterhub.dev/hub-ca": "mine"});
    patcher.patch(&cluster("a"), &annotated(own_ca)).await;
    let status = json!({"status": {"agent": {"hubAuthority": "mine"}}});
    let (code, _) = patcher
        .request("PATCH", &format!("{}/status", cluster("a")), Some(&status))
        .await;
    assert_eq!(code, 403);
    assert!(
        join(bed, "a", link.address, &[])
            .await
            .0
            .contains("BEGIN CERTIFICATE")
    );
}

#[tokio::test]
async fn revoke_shuts_the_agent_out_at_once_and_a_new_join_lets_one_in() {
    let Joined {
        bed,
        hub,
        link,
        mut agent,
        ..
    } = Joined::start(&[], &[]).await;
    let operator = Operator::of(&bed);
    assert_eq!(operator.run(&["join", "typo", "--revoke"]).await.0, 1);
    let output = operator.succeeds(&["join", "a", "--revoke"]).await;
    assert!(output.contains("default/a is revoked"), "{output}");
    agent.logs("this agent's certificate is revoked").await;

    bed.patch(
        AGENT_SECRET,
        &json!({"data": {"tls.key": null, "tls.crt": null}}),
    )
    .await;
    agent.restart().await;
    agent.logs("not the cluster's current one").await;
    agent.kill().await;
    let _again = deploy(&bed, &join(&bed, "a", link.address, &[]).await).await;
    hub.reaches("a", "Healthy").await;
}

#[tokio::test]
async fn a_cluster_that_is_revoked_before_its_first_join_gets_a_namespace_of_its_own() {
    let bed = Bed::new(&[]).await;
    let hub = bed.hub(&[LISTEN]).await;
    let declared = json!({
        "apiVersion": "clusterhub.dev/v1alpha1",
        "kind": "WorkloadCluster",
        "metadata": {"name": "a"},
        "spec": {"agent": {}, "secretRef": {"name": "a-join"}},
    });
    bed.post(CLUSTERS, &declared).await;
    let operator = Operator::of(&bed);
    operator.succeeds(&["join", "a", "--revoke"]).await;
    let url = format!("--hub-url=wss://{}", hub.tunnel_address().await);
    let manifests = operator.succeeds(&["join", "a", &url]).await;
    assert!(
        manifests.contains("namespace: clusterhub-a-"),
        "{manifests}"
    );
}

#[tokio::test]
async fn wrong_tokens_do_not_use_up_a_clusters_requests_for_a_certificate() {
    let bed = Bed::new(&[]).await;
    let hub = bed.hub(&[LISTEN]).await;
    let port = hub.tunnel_address().await;
    let stale = join(&bed, "a", port, &["--agent-namespace=thief"]).await;
    let current = join(&bed, "a", port, &[]).await;
    stale.apply(&bed).await;
    let url = bed.server.url();
    let start = async |_| stale.run(Path::new(BINARY), &bed, &url).await;
    let thieves = futures::future::join_all((0..24).map(start)).await;
    for thief in &thieves {
        let log = until(
            async || thief.process.log(),
            |log| log.contains("current one") || log.contains("too many"),
        )
        .await;
        assert!(!log.contains("too many requests"), "{log}");
    }
    let _agent = deploy(&bed, &current).await;
    hub.reaches("a", "Healthy").await;
}

#[tokio::test]
async fn two_registrations_of_one_cluster_have_only_their_own_rights() {
    let bed = Bed::new(&[]).await;
    bed.namespace("platform").await;
    let contexts = Kubeconfig::default().with("c", &bed.server.url(), admin("dana"));
    let run = async |flags: &[&str]| {
        let (code, output) =
            register(&bed, &contexts, &[&["--from-context=c"], flags].concat()).await;
        assert_eq!(code, 0, "{output}");
        output
    };
    let lists_secrets = async |namespace: &str| {
        let path = format!("/api/v1/namespaces/{namespace}/secrets/c-credentials");
        let stored: Value = serde_json::from_str(&secret_text(&bed, &path, "value").await).unwrap();
        let token = stored["users"][0]["user"]["token"].as_str().unwrap();
        let api = Api::new(&bed.server.url(), None).with_token(token);
        api.code("GET", SECRETS).await
    };
    run(&[]).await;
    run(&["-n=platform", "--allow=delivery"]).await;
    testbed::until_eq(async || lists_secrets("platform").await, 200).await;
    assert_eq!(lists_secrets("default").await, 403);

    let output = run(&["-n=platform"]).await;
    let (_, bindings) = output
        .split_once("kubectl delete clusterrolebinding --ignore-not-found ")
        .unwrap();
    let binding = bindings.lines().next().unwrap();
    bed.delete(&format!(
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{binding}"
    ))
    .await;
    testbed::until_eq(async || lists_secrets("platform").await, 403).await;
    assert!(!run(&["-n=platform"]).await.contains("kubectl"));
}

#[tokio::test]
async fn two_joins_of_one_cluster_have_an_agent_each_and_a_narrower_join_says_what_to_delete() {
    let bed = Bed::new(&[]).await;
    let hub = bed.hub(&[LISTEN]).await;
    let url = format!("--hub-url=ws://{}", hub.tunnel_address().await);
    let mut agents = Vec::new();
    for name in ["a", "b"] {
        let args = [
            name,
            &url,
            "--publish=kubeconfig",
            "--controllers-role=cluster-admin",
        ];
        let manifests = Manifests::join(Path::new(BINARY), &bed.server, &args).await;
        agents.push(deploy(&bed, &manifests).await);
        hub.reaches(name, "Healthy").await;
    }
    assert_eq!(bed.items("/apis/apps/v1/deployments").await.len(), 2);

    let operator = Operator::of(&bed);
    let unchanged = operator.succeeds(&["join", "a", &url]).await;
    assert!(!unchanged.contains("kubectl delete"), "{unchanged}");
    let narrower = [
        "join",
        "a",
        &url,
        "--publish=kubeconfig",
        "--controllers-role=view",
    ];
    let output = operator.succeeds(&narrower).await;
    let (_, rest) = output.split_once("--ignore-not-found ").unwrap();
    let binding = rest.lines().next().unwrap();
    let path = format!("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{binding}");
    assert_eq!(bed.get(&path).await["roleRef"]["name"], "cluster-admin");
}
