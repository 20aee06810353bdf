//! The Secrets by which other controllers reach a joined cluster.

use std::path::Path;

use serde_json::{Value, json};
use testbed::{Kubectl, Sidecar, fixtures::*, lagging_front::LaggingFront, until};

use super::{Joined, recreate_account, tunnels::owner_and_other};
use crate::{
    bed::*,
    support::{BINARY, command},
};

const PUBLISH: [&str; 2] = ["--publish=kubeconfig,argocd", "--controllers-role=view"];

#[tokio::test]
async fn published_secrets_have_an_account_of_their_own_and_change_only_when_they_must() {
    let hub_args = ["--discover=argocd", "--proxy-listen=127.0.0.1:0"];
    let Joined {
        bed,
        hub,
        mut agent,
        link: _link,
        ..
    } = Joined::start(&hub_args, &PUBLISH).await;
    let published = async || secret_text(&bed, &secret("a-kubeconfig"), "value").await;
    let first = published().await;
    let sidecar = Sidecar::start(Path::new(BINARY), Some(&hub.caller().await)).await;
    let kubectl = Kubectl::with_text(&first).through(&sidecar.caller);
    let whoami = ["auth", "whoami", "-o=jsonpath={.status.userInfo.username}"];
    let name = until(async || kubectl.run(&whoami).await, Result::is_ok).await;
    assert_eq!(
        name.unwrap(),
        "system:serviceaccount:clusterhub-agent:clusterhub-controllers"
    );

    let for_argocd = secret("a-argocd");
    let server = secret_text(&bed, &for_argocd, "server").await;
    assert_eq!(server, "https://a.default.clusterhub.clusterhub.invalid");
    let config: Value = secret_text(&bed, &for_argocd, "config")
        .await
        .parse()
        .unwrap();
    assert_eq!(config["tlsClientConfig"]["serverName"], "127.0.0.1");
    let label = labelled(json!({"argocd.argoproj.io/secret-type": "cluster"}));
    bed.assert_has(&for_argocd, &label).await;

    agent.restart().await;
    agent.logs("tunnel open").await;
    settle(&hub, "a").await;
    assert_eq!(published().await, first);
    assert_eq!(
        bed.items(CLUSTERS).await.len(),
        1,
        "it is not discovered a second time"
    );

    bed.delete(&for_argocd).await;
    bed.shows(&for_argocd, label).await;
    recreate_account(&bed, "clusterhub-agent", "clusterhub-controllers").await;
    agent.restart().await;
    until(published, |now| *now != first).await;

    let only_for_flux = json!({"spec": {"agent": {"publish": ["Kubeconfig"]}}});
    bed.patch(&cluster("a"), &only_for_flux).await;
    bed.shows(&for_argocd, Value::Null).await;
}

#[tokio::test]
async fn argo_cds_secret_follows_the_clusters_labels_and_keeps_those_of_others() {
    let Joined { bed, hub, .. } = &Joined::start(&[], &PUBLISH).await;
    let for_argocd = secret("a-argocd");
    bed.shows(&for_argocd, json!({})).await;
    bed.patch(&for_argocd, &labelled(json!({"by": "hand"})))
        .await;
    let labels = json!({
        "site": "shop",
        "argocd.argoproj.io/secret-type": "repository",
        "kustomize.toolkit.fluxcd.io/name": "fleet",
        "clusterhub.dev/published-by": "another",
    });
    bed.patch(&cluster("a"), &labelled(labels)).await;
    let copied = bed
        .shows(&for_argocd, labelled(json!({"site": "shop"})))
        .await;
    let copied = &copied["metadata"]["labels"];
    assert_eq!(copied["argocd.argoproj.io/secret-type"], "cluster");
    assert_eq!(copied["clusterhub.dev/published-by"], "clusterhub");
    assert_eq!(copied["kustomize.toolkit.fluxcd.io/name"], Value::Null);

    bed.patch(&cluster("a"), &labelled(json!({"site": null})))
        .await;
    let labels = async || bed.get(&for_argocd).await["metadata"]["labels"].take();
    let left = until(labels, |labels| labels["site"].is_null()).await;
    assert_eq!(left["by"], "hand");
    settle(hub, "a").await;
}

#[tokio::test]
async fn the_hubs_own_secret_is_no_conflict_whichever_watch_is_behind() {
    let Joined { bed, hub, .. } = &Joined::start(&[], &PUBLISH).await;
    let front = LaggingFront::to(bed.server.address).await;
    bed.uplink.retarget(front.address);
    let publish = async |formats: Value| {
        let spec = json!({"spec": {"agent": {"publish": formats}}});
        bed.patch(&cluster("a"), &spec).await;
    };
    let for_argocd = secret("a-argocd");
    bed.shows(&for_argocd, json!({})).await;
    settle(hub, "a").await;

    front.hold(|url| url.contains("/secrets?") && !url.contains("published-by"));
    bed.delete(&for_argocd).await;
    bed.shows(&for_argocd, json!({})).await;

    front.release();
    publish(json!(["Kubeconfig"])).await;
    bed.shows(&for_argocd, Value::Null).await;
    settle(hub, "a").await;
    front.hold(|url| url.contains("published-by"));
    publish(json!(["Kubeconfig", "ArgoCD"])).await;
    bed.shows(&for_argocd, json!({})).await;
    settle(hub, "a").await;
    bed.patch(&cluster("a"), &labelled(json!({"look": "again"})))
        .await;
    settle(hub, "a").await;
    let shown = hub.cluster("a").await;
    assert!(!shown.to_string().contains("Conflict"), "{shown:#}");
}

#[tokio::test]
async fn someone_elses_secret_is_left_alone() {
    let Joined {
        bed,
        link,
        mut agent,
        hub: _hub,
        ..
    } = Joined::start(&[], &[]).await;
    bed.patch(
        &cluster("a"),
        &json!({"spec": {"agent": {"publish": ["ArgoCD"]}}}),
    )
    .await;
    bed.status("a", condition("CredentialsPublished", "NoAccount"))
        .await;

    put_secret(&bed, "a-kubeconfig", json!({"value": "theirs"})).await;
    super::join(&bed, "a", link.address, &PUBLISH)
        .await
        .apply(&bed)
        .await;
    agent.restart().await;
    bed.status("a", condition("CredentialsPublished", "Conflict"))
        .await;
    assert_eq!(
        secret_text(&bed, &secret("a-kubeconfig"), "value").await,
        "theirs"
    );
}

#[tokio::test]
async fn a_joined_cluster_is_paused_in_argo_cd_and_its_status_and_events_say_so() {
    let pausing = [
        "--discover=argocd",
        "--argocd-pause-after=300ms",
        "--pause-max-fraction=1",
    ];
    let Joined {
        bed, hub, agent, ..
    } = &mut Joined::start(&pausing, &PUBLISH).await;
    let skips = |skips: Value| annotated(json!({"argocd.argoproj.io/skip-reconcile": skips}));
    bed.shows(&secret("a-argocd"), json!({})).await;
    agent.kill().await;
    bed.shows(&secret("a-argocd"), skips(json!("true"))).await;
    bed.status("a", condition("Paused", "Paused")).await;
    let (_, described) = command(&["describe", "a", "--server", &hub.url]).await;
    assert!(
        described.contains("has paused default/a-argocd in Argo CD"),
        "{described}"
    );

    agent.restart().await;
    bed.shows(&secret("a-argocd"), skips(Value::Null)).await;
    let events = json!({"items": [{"reason": "Paused"}, {"reason": "Unpaused"}]});
    bed.shows("/api/v1/namespaces/default/events", events).await;
}

#[tokio::test]
async fn a_replica_without_the_tunnel_reads_from_storage_with_the_published_token() {
    let bed = Bed::new(&[]).await;
    let [owner, other] = owner_and_other(&bed, &["--proxy-listen=127.0.0.1:0"]).await;
    let manifests = super::join(&bed, "a", owner.tunnel_address().await, &PUBLISH).await;
    let _agent = super::deploy(&bed, &manifests).await;
    owner.reaches("a", "Healthy").await;
    bed.shows(&secret("a-kubeconfig"), json!({})).await;
    let caller = other.caller().await;
    let connecting = async || {
        caller
            .connect("a.default.clusterhub.clusterhub.invalid:443")
            .await
    };
    let mut connection = until(connecting, Result::is_ok).await.unwrap();
    let published = secret_text(&bed, &secret("a-kubeconfig"), "value").await;
    let kubectl = Kubectl::with_text(&published).through(&caller);
    kubectl.run(&["auth", "whoami"]).await.unwrap();
    let has_read = async || {
        assert!(connection.is_answered().await);
        let requests = bed
            .server
            .audit("system:serviceaccount:clusterhub-agent:clusterhub-controllers");
        requests
            .iter()
            .any(|request| request.uri == "/api/v1/namespaces/kube-system")
    };
    until(has_read, |has_read| *has_read).await;
}
