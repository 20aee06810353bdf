//! Keys, files and variables that kubectl accepts, given to the hub's own binary.

use std::process::Command;

use serde_json::json;
use testbed::{ApiServer, Fault, Hub, Kubeconfig, Proxy, pki::AUTHORITY, process::Scratch, tools};

use crate::{bed::condition, support::*};

const P521: &str = "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521";

/// Makes `key.pem` from what a command prints, and `crt.pem` for it.
fn certify(print_key: &str, signing_flags: &str) -> Scratch {
    let folder = Scratch::default();
    folder.write("ca.pem", AUTHORITY.pem());
    folder.write("ca.key", AUTHORITY.key_pem());
    folder.write("server.ext", "subjectAltName=IP:127.0.0.1");
    // Without extensions, OpenSSL before 3.2 issues X.509 version 1, as MicroK8s does.
    let script = format!(
        "openssl() {{ \"$OPENSSL\" \"$@\"; }}; \
         {print_key} >key.pem && openssl req -new -key key.pem -subj /CN=keys/O=system:masters | \
         openssl x509 -req -CA ca.pem -CAkey ca.key -set_serial 2 -days 30 -out crt.pem \
         {signing_flags}"
    );
    let mut shell = Command::new("sh");
    shell.args(["-c", &script]).current_dir(folder.path(""));
    shell.env("OPENSSL", tools::program("openssl"));
    shell.env("OPENSSL_CONF", "/dev/null");
    let output = shell.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    folder
}

async fn assert_connects(folder: &Scratch, kubeconfig: Kubeconfig) {
    let file = folder.write("config", kubeconfig.text());
    let (code, output) = command(&["check", "--kubeconfig", &file]).await;
    assert_eq!(code, 0, "{output}");
}

async fn assert_signs_in(folder: &Scratch) {
    let user = json!({"client-certificate": "crt.pem", "client-key": "key.pem"});
    let kubeconfig = Kubeconfig::default().with("a", &ApiServer::shared().url(), user);
    assert_connects(folder, kubeconfig).await;
}

#[tokio::test]
async fn the_usual_keys_and_version_1_certificates_sign_in() {
    for print_key in [
        "openssl genrsa -traditional 2048",
        "openssl ecparam -name prime256v1 -genkey",
        "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384",
        "openssl genpkey -algorithm ED25519",
    ] {
        assert_signs_in(&certify(print_key, "")).await;
    }
}

#[tokio::test]
async fn a_key_is_read_by_its_encoding_whatever_its_pem_label_says() {
    for (print_key, label, wrong_label) in [
        ("openssl genrsa -traditional 2048", "RSA PRIVATE", "PRIVATE"),
        ("openssl genrsa 2048", "PRIVATE", "RSA PRIVATE"),
        (
            "openssl ecparam -name prime256v1 -genkey",
            "EC PRIVATE",
            "PRIVATE",
        ),
    ] {
        let folder = certify(print_key, "");
        let key = std::fs::read_to_string(folder.path("key.pem")).unwrap();
        folder.write("key.pem", key.replace(label, wrong_label));
        assert_signs_in(&folder).await;
    }
}

#[tokio::test]
async fn p521_keys_work_for_the_server_and_for_the_client() {
    assert_signs_in(&certify(P521, "")).await;
    let folder = certify(P521, "-extfile server.ext");
    let certificate = format!("--tls-cert-file={}", folder.path("crt.pem"));
    let key = format!("--tls-private-key-file={}", folder.path("key.pem"));
    let server = ApiServer::with_flags(&[&certificate, &key]).await;
    assert_connects(&folder, Kubeconfig::of(&server.url(), "a")).await;
}

#[tokio::test]
async fn no_proxy_takes_wildcards_and_ports() {
    let proxy = Proxy::to(ApiServer::shared().address);
    proxy.set(Fault::Refuse);
    let kubeconfig = Kubeconfig::of(&unresolvable_url(), "a").set("tls-server-name", "localhost");
    let folder = Scratch::default();
    let file = folder.write("config", kubeconfig.text());
    for (no_proxy, failure) in [
        ("*.invalid", "cannot resolve"),
        ("invalid:443", "cannot resolve"),
        ("invalid:1", "proxy 127.0.0.1"),
    ] {
        let mut check = Command::new(BINARY);
        check.args(["check", "--kubeconfig", &file]);
        check.env("HTTPS_PROXY", format!("http://{}", proxy.address));
        let output = check.env("NO_PROXY", no_proxy).output().unwrap();
        let output = String::from_utf8(output.stdout).unwrap();
        assert!(output.contains(failure), "{no_proxy}: {output}");
    }
}

/// Waits until a hub says that it keeps the last good files, then mends them and waits again.
async fn assert_is_bridged(hub: &Hub, mend: impl FnOnce()) {
    let broken = condition("CredentialsValid", "InvalidCredentials");
    hub.cluster_shows("a", broken.clone()).await;
    mend();
    let is_mended = |cluster: &serde_json::Value| !testbed::api::contains(cluster, &broken);
    testbed::until(async || hub.cluster("a").await, is_mended).await;
}

#[tokio::test]
async fn files_that_are_replaced_in_two_steps_leave_the_cluster_healthy() {
    let folder = Scratch::default();
    let old = AUTHORITY.issue("old");
    let new = AUTHORITY.issue_until("new", 2098);
    let user = json!({
        "client-certificate": folder.write("crt", old.certificate),
        "client-key": folder.write("key", old.key),
    });
    let kubeconfig = Kubeconfig::default()
        .with("a", &ApiServer::shared().url(), user)
        .set("certificate-authority-data", "")
        .set("certificate-authority", folder.write("ca", AUTHORITY.pem()));
    let hub = start_hub(&kubeconfig, &["--standalone"]).await;
    hub.reaches("a", "Healthy").await;

    folder.write("crt", new.certificate);
    assert_is_bridged(&hub, || drop(folder.write("key", new.key))).await;
    folder.write("ca", "");
    assert_is_bridged(&hub, || drop(folder.write("ca", AUTHORITY.pem()))).await;
    let renewed = json!({"state": "Healthy", "credentialsExpireAt": "2098-01-01T00:00:00Z"});
    let cluster = hub.cluster_shows("a", renewed).await;
    assert_eq!(cluster["transitions"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn files_that_are_broken_at_start_up_are_followed_until_they_are_right() {
    let folder = Scratch::default();
    let pair = AUTHORITY.issue("late");
    let user = json!({
        "client-certificate": folder.write("crt", pair.certificate),
        "client-key": folder.write("key", AUTHORITY.issue("other").key),
    });
    let kubeconfig = Kubeconfig::default().with("a", &ApiServer::shared().url(), user);
    let hub = start_hub(&kubeconfig, &["--standalone"]).await;
    hub.reaches("a", "Invalid").await;
    folder.write("key", pair.key);
    hub.reaches("a", "Healthy").await;
}

#[tokio::test]
async fn a_token_file_that_is_empty_for_a_moment_raises_no_alarm() {
    let server = ApiServer::shared();
    let folder = Scratch::default();
    let token = server.api().account("emptied", json!([])).await;
    let user = json!({"tokenFile": folder.write("token", token)});
    let kubeconfig = Kubeconfig::default().with("a", &server.url(), user);
    let (_tracker, cluster) = track(&kubeconfig, |_| {}).await;
    folder.write("token", "");
    probes(&cluster, 3).await;
    assert_no_alarm(&cluster);
}
