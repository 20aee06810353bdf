//! Each way in which a cluster can fail has a reason of its own, and a stage.

use rustix::process::Signal;
use serde_json::{Value, json};
use testbed::{
    ApiServer, Fault, Hub, Kubeconfig, Proxy,
    mock::{Mock, Reply, reply},
    pki::{AUTHORITY, Authority},
    server::certificate_user,
};

use crate::support::*;

/// Stands for a credential, which must show nowhere.
const SECRET: &str = "hunter2";

struct Verdict {
    state: &'static str,
    reason: &'static str,
    stage: &'static str,
    /// Part of the message.
    words: &'static str,
}

fn unreachable(reason: &'static str, stage: &'static str, words: &'static str) -> Verdict {
    Verdict {
        state: "Unreachable",
        reason,
        stage,
        words,
    }
}

fn degraded(reason: &'static str, stage: &'static str, words: &'static str) -> Verdict {
    Verdict {
        state: "Degraded",
        reason,
        stage,
        words,
    }
}

/// Clusters that each fail in their own way. They are named by number.
#[derive(Default)]
struct Cases {
    kubeconfig: Kubeconfig,
    verdicts: Vec<Verdict>,
}

impl Cases {
    fn add(&mut self, url: &str, user: Value, verdict: Verdict) {
        let name = self.verdicts.len().to_string();
        self.kubeconfig = std::mem::take(&mut self.kubeconfig).with(&name, url, user);
        self.set("tls-server-name", "localhost");
        self.verdicts.push(verdict);
    }

    /// Sets a field of the cluster that was added last.
    fn set(&mut self, field: &str, value: &str) {
        self.kubeconfig = std::mem::take(&mut self.kubeconfig).set(field, value);
    }

    /// Waits for every verdict, and checks that none of the credentials shows.
    async fn check(&self, credentials: &[&str]) -> Hub {
        let args = ["--standalone", "--log-level=trace", "--probe-timeout=6s"];
        let hub = start_hub(&self.kubeconfig, &args).await;
        for (number, verdict) in self.verdicts.iter().enumerate() {
            let wanted = json!({"state": verdict.state, "reason": verdict.reason});
            let cluster = hub.cluster_shows(&number.to_string(), wanted).await;
            assert_eq!(cluster["stage"], verdict.stage, "{cluster}");
            assert_says(&cluster["message"], verdict.words);
        }
        assert_eq!(hub.get("/api/v1/summary").await["queue"]["ready"], 0);
        assert_eq!(hub.get("/readyz").await, "ok\n");

        let clusters = hub.get("/api/v1/clusters").await;
        let metrics = hub.get("/metrics").await;
        let output = format!("{}{clusters}{metrics}", hub.process.log());
        for credential in credentials {
            assert!(!output.contains(credential));
        }
        hub
    }
}

fn faulty(fault: Fault) -> Proxy {
    let proxy = Proxy::to(ApiServer::shared().address);
    proxy.set(fault);
    proxy
}

#[tokio::test]
async fn failures_of_the_network_are_told_apart() {
    let server = ApiServer::shared();
    let refused = faulty(Fault::Refuse);
    let dark = faulty(Fault::BlackHole);
    let hangs_up = Proxy::to(refused.address);
    let no_proxy = Proxy::to(server.address);
    let user = || admin("network");

    let mut cases = Cases::default();
    let verdict = unreachable("DnsFailed", "Dns", "DNS:");
    cases.add(&unresolvable_url(), user(), verdict);
    let verdict = unreachable("ConnectionRefused", "Tcp", "TCP:");
    cases.add(&refused.url(), user(), verdict);
    // Linux refuses TCP to loopback's broadcast address without sending anything.
    if cfg!(target_os = "linux") {
        let verdict = unreachable("ConnectFailed", "Tcp", "TCP:");
        cases.add("https://127.255.255.255:1", user(), verdict);
    }
    let verdict = unreachable("ConnectTimeout", "Tls", "no answer from");
    cases.add(&dark.url(), user(), verdict);
    let verdict = unreachable("ConnectionLost", "Tls", "hung up");
    cases.add(&hangs_up.url(), user(), verdict);
    let verdict = unreachable("ProxyFailed", "Tcp", "proxy 127.0.0.1");
    cases.add(&server.url(), user(), verdict);
    let proxy_url = format!("http://user:{SECRET}@{}", no_proxy.address);
    cases.set("proxy-url", &proxy_url);
    cases.check(&[SECRET]).await;
}

#[tokio::test]
async fn failures_of_certificates_are_told_apart() {
    let expired = Mock::serving(&AUTHORITY.issue_until("server", 2001), |_| None).await;
    let stranger = Mock::serving(&Authority::new("stranger").issue("server"), |_| None).await;
    let expired_user = certificate_user(&AUTHORITY.issue_until("a", 2001));

    let mut cases = Cases::default();
    let verdict = unreachable("TlsFailed", "Tls", "certificate-authority-data");
    cases.add(&stranger.url(), admin("a"), verdict);
    let verdict = unreachable("CertificateExpired", "Tls", "server's certificate");
    cases.add(&expired.url(), admin("a"), verdict);
    let verdict = unreachable("CertificateExpired", "Auth", "client certificate");
    cases.add(&ApiServer::shared().url(), expired_user, verdict);
    cases.check(&[]).await;
}

#[tokio::test]
async fn failures_of_credentials_are_told_apart_and_none_leaks() {
    let server = pooled_server().await;
    let api = server.api();
    let url = server.url();
    let only_version = json!([{"nonResourceURLs": ["/version"], "verbs": ["get"]}]);
    let limited = api.account("limited", only_version).await;
    let nobody = api.account("nobody", json!([])).await;
    let bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
    for binding in ["system:public-info-viewer", "system:discovery"] {
        api.delete(&format!("{bindings}/{binding}")).await;
    }
    let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "false"});

    let mut cases = Cases::default();
    let verdict = unreachable("Unauthorized", "Auth", "auth:");
    cases.add(&url, json!({"token": SECRET}), verdict);
    let verdict = unreachable("Forbidden", "Auth", "/readyz");
    cases.add(&url, json!({"token": nobody}), verdict);
    let verdict = unreachable("InvalidCredentials", "Config", "exec plugin");
    cases.add(&url, json!({"exec": plugin}), verdict);
    let verdict = Verdict {
        state: "Invalid",
        reason: "InvalidCredentials",
        stage: "Config",
        words: "token:",
    };
    cases.add(&url, json!({"token": format!("{SECRET}\nmore")}), verdict);
    cases.check(&[SECRET, &limited, &nobody]).await;
}

#[tokio::test]
async fn a_server_that_throttles_is_told_from_one_that_stalls() {
    let throttling = Mock::new(|_| Some(reply(429, ""))).await;
    let stalling = Mock::new(|_| {
        Some(Reply {
            stalls: true,
            ..reply(200, "o")
        })
    })
    .await;

    let mut cases = Cases::default();
    let verdict = degraded("Throttled", "Readiness", "429");
    cases.add(&throttling.url(), admin("a"), verdict);
    let verdict = unreachable("Timeout", "Readiness", "probe:");
    cases.add(&stalling.url(), admin("a"), verdict);
    cases.check(&[]).await;
}

#[tokio::test]
async fn a_server_whose_etcd_is_frozen_names_the_check_that_fails() {
    let server = ApiServer::quick_to_miss_etcd().await;
    let args = ["--standalone", "--probe-timeout=6s"];
    let hub = start_hub(&Kubeconfig::of(&server.url(), "a"), &args).await;
    let healthy = json!({"state": "Healthy", "reason": "Ready", "stage": null});
    hub.cluster_shows("default", healthy).await;

    server.etcd.signal(Signal::STOP);
    let unready = json!({"reason": "NotReady", "stage": "Readiness"});
    let frozen = hub.cluster_shows("default", unready).await;
    assert_says(&frozen["message"], "failed checks: etcd");
}

#[tokio::test]
async fn a_cluster_is_connecting_until_its_first_verdict() {
    let dark = faulty(Fault::BlackHole);
    let args = ["--standalone", "--connect-timeout=1h"];
    let hub = start_hub(&Kubeconfig::of(&dark.url(), "pending"), &args).await;
    let pending = json!({"state": "Connecting", "reason": "Pending"});
    hub.cluster_shows("default", pending).await;
}

#[tokio::test]
async fn an_outage_is_logged_once_however_many_probes_fail() {
    let refused = faulty(Fault::Refuse);
    let kubeconfig = Kubeconfig::default()
        .with("down", &refused.url(), admin("logged"))
        .with("clock", &ApiServer::shared().url(), admin("logged"));
    let hub = start_hub(&kubeconfig, &["--standalone"]).await;
    hub.reaches("down", "Unreachable").await;
    hub.probes("clock", 8).await;
    assert_eq!(hub.process.log().matches(r#""default/down""#).count(), 1);
}
