//! The chart holds nothing random. The hub makes and keeps that.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use testbed::{
    Api, ApiServer, Hub, Kubeconfig, fixtures::*, pki::AUTHORITY, process::Scratch, until,
};

use super::installation::{EVERY_FEATURE, helm, run_deployment, secret_value, server_without_crds};
use crate::{bed::*, support::*};

const NAMES: [&str; 3] = [
    "clusterhub-tls",
    "clusterhub-proxy-passwords",
    "clusterhub-proxy",
];
const PROXY: &str = "--set=proxy.enabled=true,proxy.namespaces={default},gateway.enabled=true";

async fn kept(api: &Api) -> Vec<Value> {
    let mut data = Vec::new();
    for name in NAMES {
        data.push(api.shows(&secret(name), json!({})).await["data"].take());
    }
    data
}

/// Waits until a client that trusts only `authority` accepts the hub under this name.
async fn assert_verifies(hub: &Hub, authority: &[u8], name: &str) {
    let client = Kubeconfig::with_token(&hub.url, "unused")
        .set("certificate-authority-data", STANDARD.encode(authority))
        .set("tls-server-name", name);
    track(&client, |_| {}).await;
}

#[tokio::test]
async fn two_renderings_are_identical_and_the_pod_survives_a_slow_start_and_a_drain() {
    let features = format!("--set={}", EVERY_FEATURE.join(","));
    let identity = r#"--set-json=serviceAccount.annotations={"role":"hub"}"#;
    let render = async |flags: &[&str]| {
        helm(
            ApiServer::shared(),
            &[&["template", "clusterhub", "."], flags].concat(),
        )
        .await
    };
    let flags = [&features, "--set=proxy.namespaces={a,b}", identity];
    let first = render(&flags).await;
    assert_eq!(first, render(&flags).await);
    assert!(!first.contains("kind: Secret") && first.contains(r#"annotations: {"role":"hub"}"#));
    let plain = render(&[]).await;
    for setting in [
        "startupProbe",
        "preStop",
        "unhealthyPodEvictionPolicy: AlwaysAllow",
    ] {
        assert!(plain.contains(setting), "{setting}");
    }
}

#[tokio::test]
async fn replicas_share_their_secrets_and_a_new_address_verifies_under_the_same_ca() {
    let server = server_without_crds().await;
    let api = server.api();
    helm(&server, &["install", "clusterhub", ".", PROXY]).await;
    let mut first = run_deployment(&server).await;
    let before = kept(&api).await;
    let authority = secret_value(&api, "clusterhub-tls", "ca.crt").await;
    first.stop().await;

    helm(
        &server,
        &[
            "upgrade",
            "clusterhub",
            ".",
            PROXY,
            "--set=gateway.hosts={192.0.2.7}",
        ],
    )
    .await;
    let hub = run_deployment(&server).await;
    assert_verifies(&hub, &authority, "192.0.2.7").await;
    assert_eq!(kept(&api).await[1..], before[1..]);

    let added = json!({"stringData": {"passwords": "new one\r\nold\r\n"}});
    api.patch(&secret("clusterhub-proxy-passwords"), &added)
        .await;
    let url = async || secret_text(&api, &secret("clusterhub-proxy"), "url").await;
    until(url, |url| {
        url == "http://clusterhub:new%20one@clusterhub-proxy.default.svc:3128"
    })
    .await;
    let caller = hub.caller().await;
    for (login, code) in [("a:old", " 403 "), ("a:wrong", " 407 ")] {
        let refusal = caller
            .with_login(login)
            .refusal("unknown.invalid:443")
            .await;
        assert!(refusal.contains(code), "{refusal}");
    }
}

/// The chart of 21ea79c made these Secrets itself. `tests/pods/run` upgrades from that very chart.
#[tokio::test]
async fn the_secrets_that_an_earlier_chart_made_outlast_two_upgrades_unchanged() {
    let server = server_without_crds().await;
    let api = server.api();
    let key = rcgen::KeyPair::generate().unwrap();
    let names = [
        "clusterhub.default.svc",
        "clusterhub.default",
        "clusterhub",
        "localhost",
        "127.0.0.1",
        "clusterhub-gateway.default.svc",
    ];
    let certificate = rcgen::CertificateParams::new(names.map(String::from))
        .unwrap()
        .self_signed(&key)
        .unwrap();
    let contents = [
        json!({"ca.crt": AUTHORITY.pem(), "tls.crt": certificate.pem(), "tls.key": key.serialize_pem()}),
        json!({"passwords": "earlier"}),
        json!({"url": "http://clusterhub:earlier@clusterhub-proxy.default.svc:3128"}),
    ];
    let chart = Scratch::default();
    chart.write(
        "Chart.yaml",
        "apiVersion: v2\nname: clusterhub\nversion: 0.1.0\n",
    );
    std::fs::create_dir(chart.path("templates")).unwrap();
    for (name, texts) in NAMES.into_iter().zip(contents) {
        let encoded = texts.as_object().unwrap().iter();
        let data: Value = encoded
            .map(|(key, text)| (key, STANDARD.encode(text.as_str().unwrap())))
            .collect();
        let kind = if name == NAMES[0] {
            "kubernetes.io/tls"
        } else {
            "Opaque"
        };
        let object = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": kind, "data": data});
        chart.write(&format!("templates/{name}.yaml"), object.to_string());
    }
    helm(&server, &["install", "clusterhub", &chart.path("")]).await;
    let before = kept(&api).await;
    for _ in 0..2 {
        helm(&server, &["upgrade", "clusterhub", ".", PROXY]).await;
    }
    let hub = run_deployment(&server).await;
    assert_verifies(&hub, certificate.pem().as_bytes(), "clusterhub.default.svc").await;
    assert_eq!(kept(&api).await, before);
}
