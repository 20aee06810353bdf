//! How the commands sign in on a person's machine.

use serde_json::{Value, json};
use testbed::{ApiServer, Kubeconfig, pki::AUTHORITY, process::Scratch, server::certificate_user};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::support::*;

/// A folder with a valid `credential`, which a plugin's script finds as `$0/credential`.
struct Laptop(Scratch);

impl Laptop {
    fn new() -> Self {
        let folder = Scratch::default();
        let pair = AUTHORITY.issue("person");
        let status = json!({"clientCertificateData": pair.certificate, "clientKeyData": pair.key});
        folder.write("credential", json!({"status": status}).to_string());
        Self(folder)
    }

    fn plugin(&self, mode: &str, script: &str) -> Value {
        json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "sh",
            "args": ["-c", script, self.0.path("")],
            "interactiveMode": mode,
        }})
    }

    /// The flag for a kubeconfig with one context for each user.
    fn kubeconfig(&self, users: impl IntoIterator<Item = Value>) -> String {
        let url = ApiServer::shared().url();
        let add = |kubeconfig: Kubeconfig, (number, user)| {
            kubeconfig.with(&format!("shop-{number}"), &url, user)
        };
        let kubeconfig = users
            .into_iter()
            .enumerate()
            .fold(Kubeconfig::default(), add);
        format!("--kubeconfig={}", self.0.write("config", kubeconfig.text()))
    }

    fn runs(&self) -> usize {
        std::fs::read_to_string(self.0.path("runs")).unwrap().len()
    }
}

/// Fails if another login is under way, as one with a browser does when its port is taken.
const BROWSER_LOGIN: &str = "echo >> $0/runs; [ -e $0/cached ] || \
    { mkdir $0/port && sleep 1 && touch $0/cached; } && cat $0/credential";

#[tokio::test]
async fn contexts_that_share_a_user_share_one_login_and_one_refusal() {
    for command_line in [&["get", "namespaces"][..], &["check"]] {
        for (script, expected) in [(BROWSER_LOGIN, 0), ("echo >> $0/runs; exit 1", 1)] {
            let laptop = Laptop::new();
            let kubeconfig = laptop.kubeconfig(vec![laptop.plugin("Never", script); 8]);
            let (code, output) = command(&[command_line, &[&kubeconfig]].concat()).await;
            assert_eq!((code, laptop.runs()), (expected, 1), "{output}");
        }
    }
}

#[tokio::test]
async fn a_plugin_with_other_arguments_for_each_cluster_still_logs_in_once() {
    let laptop = Laptop::new();
    let user = |number| laptop.plugin("IfAvailable", &format!("{BROWSER_LOGIN} # {number}"));
    let (code, output) = command(&["get", "ns", &laptop.kubeconfig((0..8).map(user))]).await;
    assert_eq!((code, laptop.runs()), (0, 8), "{output}");
}

#[tokio::test]
async fn a_device_code_is_shown_and_the_person_may_take_longer_than_a_hub_would_wait() {
    let laptop = Laptop::new();
    let script = "echo enter WXYZ >&2; sleep 21; cat $0/credential";
    let kubeconfig = laptop.kubeconfig([laptop.plugin("IfAvailable", script)]);
    let (code, output) = command(&["get", "ns", &kubeconfig]).await;
    assert!(code == 0 && output.contains("enter WXYZ"), "{output}");
}

#[tokio::test]
async fn a_plugin_gets_the_terminal_as_its_interactive_mode_says() {
    let laptop = Laptop::new();
    let script = r#"read typed; echo "typed=$typed. $KUBERNETES_EXEC_INFO" >&2; cat $0/credential"#;
    for (mode, typed, is_interactive) in [
        ("Always", "secret", true),
        ("IfAvailable", "secret", true),
        ("Never", "", false),
    ] {
        let kubeconfig = laptop.kubeconfig([laptop.plugin(mode, script)]);
        let mut terminal = Command::new("script");
        terminal.args([
            "-qec",
            &format!("{BINARY} get ns {kubeconfig}"),
            "/dev/null",
        ]);
        let pipe = std::process::Stdio::piped;
        let mut terminal = terminal.stdin(pipe()).stdout(pipe()).spawn().unwrap();
        let mut keyboard = terminal.stdin.take().unwrap();
        keyboard.write_all(b"secret\n").await.unwrap();
        let output = terminal.wait_with_output().await.unwrap();
        let screen = String::from_utf8(output.stdout).unwrap();
        assert!(
            output.status.success()
                && screen.contains(&format!("typed={typed}."))
                && screen.contains(&format!(r#""interactive":{is_interactive}"#)),
            "{mode}: {screen}"
        );
    }
    let kubeconfig = laptop.kubeconfig([laptop.plugin("Always", script)]);
    let (code, output) = command(&["get", "ns", &kubeconfig]).await;
    assert!(code == 1 && output.contains("no terminal"), "{output}");
}

#[tokio::test]
async fn a_plugin_that_is_missing_is_named_with_its_install_hint() {
    let laptop = Laptop::new();
    let mut user = laptop.plugin("Never", "");
    user["exec"]["command"] = json!("absent-login");
    user["exec"]["installHint"] = json!("ask the platform team");
    let (code, output) = command(&["get", "ns", &laptop.kubeconfig([user])]).await;
    assert!(
        code == 1 && output.contains("absent-login") && output.contains("ask the platform team"),
        "{output}"
    );
}

#[tokio::test]
async fn a_key_is_read_under_any_label_that_go_accepts() {
    let laptop = Laptop::new();
    let users = ["ED25519", "OPENSSH", "RSA"].map(|label| {
        let mut pair = AUTHORITY.issue("person");
        let key = pair.key.replace("PRIVATE", &format!("{label} PRIVATE"));
        pair.key = pair.certificate.clone() + &key;
        certificate_user(&pair)
    });
    let (code, output) = command(&["check", &laptop.kubeconfig(users)]).await;
    assert_eq!(code, 0, "{output}");
}
