//! Who may join, and whose certificate counts.

use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, Issuer, KeyPair, SanType};
use serde_json::{Value, json};
use testbed::{Kubeconfig, fixtures::secret_text, pki::AUTHORITY, process::Scratch};
use tokio::net::TcpStream;

use super::{AGENT_SECRET, Joined, LISTEN, deploy, join};
use crate::{bed::*, support::*};

fn with_keys(keys: Value) -> Value {
    json!({"stringData": keys})
}

#[tokio::test]
async fn a_token_works_for_one_key_which_may_ask_again_after_a_crash() {
    let Joined {
        bed,
        hub,
        mut agent,
        link: _link,
        ..
    } = Joined::start(&[], &[]).await;
    let key = secret_text(&bed, AGENT_SECRET, "tls.key").await;
    let forgotten = json!({"data": {"tls.key": null, "tls.crt": null}});
    bed.patch(AGENT_SECRET, &forgotten).await;
    agent.restart().await;
    agent.logs("the join token has been used").await;

    // This is all that is stored if the agent dies just after the hub has used up the token.
    bed.patch(AGENT_SECRET, &with_keys(json!({"joining.key": key})))
        .await;
    agent.restart().await;
    agent.logs("tunnel open").await;
    hub.reaches("a", "Healthy").await;

    let token = secret_text(&bed, AGENT_SECRET, "token").await;
    let (_, secret_part) = token.rsplit_once('/').unwrap();
    let offer = secret_text(&bed, &secret("a-join"), "token-digest").await;
    let logs = hub.process.log() + &agent.process.log();
    let kept = format!("{offer}{logs}{}", bed.get(&cluster("a")).await);
    assert!(!kept.contains(secret_part));
}

#[tokio::test]
async fn a_token_that_is_expired_replaced_or_for_another_cluster_or_hub_is_refused() {
    let bed = Bed::new(&[]).await;
    let hub = bed.hub(&[LISTEN]).await;
    let port = hub.tunnel_address().await;
    let mut agent = deploy(&bed, &join(&bed, "a", port, &["--valid-for=1ms"]).await).await;
    agent.logs("the join token has expired").await;

    // A running agent could use the next token before it is replaced.
    agent.kill().await;
    join(&bed, "a", port, &[]).await.apply(&bed).await;
    let current = join(&bed, "a", port, &[]).await;
    agent.restart().await;
    agent.logs("not the cluster's current one").await;

    agent.kill().await;
    current.apply(&bed).await;
    join(&bed, "b", port, &[]).await;
    let uid = async |name| bed.get(&cluster(name)).await["metadata"]["uid"].take();
    let token = secret_text(&bed, AGENT_SECRET, "token").await;
    let for_b = token.replace("/a/", "/b/");
    let for_b = for_b.replace(
        uid("a").await.as_str().unwrap(),
        uid("b").await.as_str().unwrap(),
    );
    bed.patch(AGENT_SECRET, &with_keys(json!({"token": for_b})))
        .await;
    agent.restart().await;
    agent.logs("not the cluster's current one").await;

    let another_hub = with_keys(json!({"token": token, "hub-ca.crt": AUTHORITY.pem()}));
    bed.patch(AGENT_SECRET, &another_hub).await;
    agent.restart().await;
    agent.logs("not the hub whose CA").await;
    for name in ["a", "b"] {
        let waiting = json!({"state": "Connecting", "message": "waiting for its agent to join"});
        hub.cluster_shows(name, waiting).await;
    }
}

#[tokio::test]
async fn a_later_join_and_a_deletion_each_revoke_the_agent() {
    let Joined {
        bed,
        hub,
        link,
        agent: first,
        ..
    } = Joined::start(&[], &[]).await;
    let again = join(&bed, "a", link.address, &["--agent-namespace=second"]).await;
    hub.probes("a", 3).await;
    let second = deploy(&bed, &again).await;
    first.logs("this agent's certificate is revoked").await;
    second.logs("tunnel open").await;
    hub.probes("a", 3).await;

    bed.delete(&cluster("a")).await;
    second.logs("tunnel closed").await;
    // The name is the same, and the enrolment is not.
    join(&bed, "a", link.address, &[]).await;
    second.logs("this agent's certificate is revoked").await;
    hub.reaches("a", "Connecting").await;
}

#[tokio::test]
async fn a_certificate_that_has_aged_is_replaced_with_its_key() {
    let Joined {
        bed,
        hub,
        mut agent,
        link: _link,
        ..
    } = Joined::start(&[], &[]).await;
    let authority = secret("clusterhub-tunnel-ca");
    let authority_key = KeyPair::from_pem(&secret_text(&bed, &authority, "tls.key").await).unwrap();
    let authority = secret_text(&bed, &authority, "tls.crt").await;
    let issuer = Issuer::from_ca_cert_pem(&authority, authority_key).unwrap();
    let uid = bed.get(&cluster("a")).await["metadata"]["uid"].take();
    let digest = secret_text(&bed, &secret("a-join"), "token-digest").await;
    let name = format!(
        "clusterhub://agent/default/a/{}/{digest}",
        uid.as_str().unwrap()
    );
    let mut params = CertificateParams::default();
    params.subject_alt_names = vec![SanType::URI(name.try_into().unwrap())];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.not_after =
        (std::time::SystemTime::now() + std::time::Duration::from_hours(300 * 24)).into();
    let key = KeyPair::generate().unwrap();
    let aged = params.signed_by(&key, &issuer).unwrap().pem();
    let pair = json!({"tls.crt": aged, "tls.key": key.serialize_pem()});
    bed.patch(AGENT_SECRET, &with_keys(pair)).await;

    agent.restart().await;
    agent.logs("renewed the certificate").await;
    assert_ne!(
        secret_text(&bed, AGENT_SECRET, "tls.key").await,
        key.serialize_pem()
    );
    agent.restart().await;
    agent.logs("tunnel open").await;
    hub.probes("a", 3).await;
    assert!(!agent.process.log().contains("renewed"));
}

#[tokio::test]
async fn silent_strangers_in_every_place_keep_no_agent_out() {
    raise_limit_on_open_files();
    let Joined {
        hub,
        mut agent,
        link: _link,
        bed: _bed,
        ..
    } = Joined::start(&[], &[]).await;
    let port = hub.tunnel_address().await;
    let mut strangers = Vec::new();
    for _ in 0..1100 {
        strangers.push(TcpStream::connect(port).await.unwrap());
    }
    hub.probes("a", 3).await;
    agent.restart().await;
    agent.logs("tunnel open").await;
    assert!(!agent.process.log().contains("WARN"));
    hub.reaches("a", "Healthy").await;
    assert!(!hub.process.log().contains("Unreachable"));
}

#[tokio::test]
async fn a_stranger_that_sends_empty_frames_is_dropped() {
    let bed = Bed::new(&[]).await;
    let hub = bed.hub(&[LISTEN, "--log-level=debug"]).await;
    let port = hub.tunnel_address().await;
    // The hub accepts nobody before it has a CA.
    join(&bed, "a", port, &[]).await;
    let flood = testbed::agent::flood_as_a_stranger(port, 100_000);
    tokio::time::timeout(ms(60_000), flood).await.unwrap();
    hub.logs("bytes without saying who it is").await;
}

#[tokio::test]
async fn join_names_what_stands_in_its_way() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("direct", &bed.server).await;
    let hub = bed.hub(&[]).await;
    let folder = Scratch::default();
    let kubeconfig = folder.write("config", Kubeconfig::of(&bed.server.url(), "admin").text());
    for (args, cause) in [
        (&["direct"][..], "is registered without an agent"),
        (&["a", "-n", "nowhere"], r#"namespaces "nowhere" not found"#),
        (&["a", "--label", "no spaces=x"], "metadata.labels"),
        (&["a", "--proxy-url", "ftp://a"], "--proxy-url"),
        (&["a", "--publish", "argocd"], "--controllers-role"),
        (&["a"], "check that one runs with --tunnel-listen"),
    ] {
        let join = [
            "join",
            "--hub-url=ws://hub.invalid",
            "--kubeconfig",
            &kubeconfig,
        ];
        let (code, output) = impatient_command(&[&join, args].concat()).await;
        assert!(code != 0 && output.contains(cause), "{output}");
    }
    assert_says(
        &hub.reaches("a", "Invalid").await["message"],
        "--tunnel-listen",
    );
}
