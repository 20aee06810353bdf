//! The renewal of a registered cluster's token.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testbed::{
    Api, ApiServer, Fault, Kubeconfig, Proxy,
    fixtures::{put_secret, secret_text},
    until,
};

use super::register::register;
use crate::{bed::*, support::*};

async fn register_a(bed: &Bed, link: &Proxy) {
    let contexts = Kubeconfig::default().with("a", &link.url(), admin("dana"));
    let (code, output) = register(bed, &contexts, &["--from-context=a"]).await;
    assert_eq!(code, 0, "{output}");
}

async fn until_no_warning(bed: &Bed) {
    let conditions = async || bed.get(&cluster("a")).await["status"]["conditions"].to_string();
    until(conditions, |all| !all.contains("TokenRenewed")).await;
}

/// A token that ends when the Secret at `anchor` is deleted, as if it had expired.
async fn token_bound_to(cluster: &Api, anchor: &str) -> String {
    let namespace = "/api/v1/namespaces/kube-system";
    cluster
        .post(
            &format!("{namespace}/secrets"),
            &json!({"metadata": {"name": anchor}}),
        )
        .await;
    let bound =
        json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": anchor}}});
    let path = format!("{namespace}/serviceaccounts/clusterhub/token");
    cluster.post(&path, &bound).await["status"]["token"]
        .as_str()
        .unwrap()
        .into()
}

#[tokio::test]
async fn a_renewed_token_outlives_the_registered_one_and_is_renewed_at_a_recovery() {
    let bed = Bed::new(&[]).await;
    let link = Proxy::to(bed.server.address);
    register_a(&bed, &link).await;
    let short_lived = token_bound_to(&bed, "anchor").await;
    let kubeconfig = Kubeconfig::with_token(&link.url(), &short_lived).text();
    bed.patch(
        &secret("a-credentials"),
        &json!({"stringData": {"value": kubeconfig}}),
    )
    .await;
    let mut hub = bed.hub(&[]).await;
    let renewed = async || secret_text(&bed, &secret("a-renewed-token"), "token").await;
    let first = renewed().await;
    hub.stop().await;
    assert_no_warning(&hub);

    bed.delete("/api/v1/namespaces/kube-system/secrets/anchor")
        .await;
    let with_the_old = Api::new(&bed.server.url(), None).with_token(&short_lived);
    testbed::until_eq(async || with_the_old.code("GET", "/version").await, 401).await;
    let hub = bed.hub(&[]).await;
    hub.reaches("a", "Healthy").await;
    settle(&hub, "a").await;
    assert_no_warning(&hub);
    assert_eq!(renewed().await, first, "a restart renews nothing");

    link.set(Fault::Refuse);
    hub.reaches("a", "Unreachable").await;
    until(async || link.open_connections(), |open| *open == 0).await;
    bed.status("a", json!({"state": "Unreachable"})).await;
    link.set(Fault::None);
    let second = until(renewed, |now| *now != first).await;

    bed.delete(&secret("a-renewed-token")).await;
    assert_ne!(renewed().await, second);
    assert!(!hub.process.log().contains("Unauthorized"));
    assert_eq!(
        secret_text(&bed, &secret("a-credentials"), "value").await,
        kubeconfig
    );
}

#[tokio::test]
async fn the_status_warns_of_a_token_that_may_run_out() {
    let stingy = ApiServer::with_flags(&["--service-account-max-token-expiration=1h"]);
    let (bed, server) = tokio::join!(Bed::new(&[]), stingy);
    let link = Proxy::to(server.address);
    put_secret(&bed, "a-renewed-token", json!({"token": "theirs"})).await;
    register_a(&bed, &link).await;
    let _hub = bed.hub(&[]).await;
    bed.status("a", condition("TokenRenewed", "RenewalFailed"))
        .await;
    assert_eq!(
        secret_text(&bed, &secret("a-renewed-token"), "token").await,
        "theirs"
    );
    bed.delete(&secret("a-renewed-token")).await;
    until_no_warning(&bed).await;

    let off_for = async |minutes| {
        let end = Timestamp::now() + SignedDuration::from_mins(minutes);
        let planned = json!({"spec": {"maintenance": {"until": format!("{end:.0}")}}});
        bed.patch(&cluster("a"), &planned).await;
    };
    off_for(90).await;
    bed.status("a", condition("TokenRenewed", "DowntimeOutlastsToken"))
        .await;
    off_for(30).await;
    until_no_warning(&bed).await;

    let certificate = Kubeconfig::of(&link.url(), "a").text();
    bed.patch(
        &secret("a-credentials"),
        &json!({"stringData": {"value": certificate}}),
    )
    .await;
    bed.status("a", condition("TokenRenewed", "NotRenewable"))
        .await;
    bed.patch(&cluster("a"), &json!({"spec": {"renewToken": Value::Null}}))
        .await;
    until_no_warning(&bed).await;
}
