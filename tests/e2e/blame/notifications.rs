//! Each outage is told once.

use serde_json::json;
use testbed::{
    Fault, Hub, Kubeconfig, Proxy,
    api::contains,
    process::Scratch,
    until,
    webhook::{Mood, SECRET, Webhook},
};

use super::{region, until_all};
use crate::{bed::*, replicas::QUICK_LEASES, support::*};

const AFTER: &str = "--notify-after=4s";
/// As many probes as last longer than a message takes to become due.
const LONG_ENOUGH: usize = 25;

async fn replica(bed: &Bed, webhook: &Webhook, name: &str) -> Hub {
    let own = [
        "--leader-elect",
        "--replica-id",
        name,
        &webhook.flag(),
        AFTER,
    ];
    bed.hub(&[&own[..], &QUICK_LEASES].concat()).await
}

#[tokio::test]
async fn clusters_that_fail_together_make_one_message_whichever_replicas_run() {
    let bed = Bed::new(&[]).await;
    let north = region(&bed, "north", 6).await;
    let _steady = region(&bed, "steady", 6).await;
    let shop = region(&bed, "shop", 1).await;
    let planned = json!({"spec": {"maintenance": {"until": "2099-01-01T00:00:00Z"}}});
    bed.patch(&cluster("shop-0"), &planned).await;
    let webhook = Webhook::start().await;
    let one = replica(&bed, &webhook, "one").await;
    let mut two = replica(&bed, &webhook, "two").await;
    until_all(&two, "Healthy", 13).await;

    north.set(Fault::Refuse);
    shop.set(Fault::Refuse);
    let down = "6 clusters are unreachable: ConnectionRefused (region=north: 6 of 6)";
    assert_eq!(webhook.texts(1).await, [down]);
    let first = json!({"namespace": "default", "name": "north-0", "state": "Unreachable"});
    assert!(contains(&webhook.messages()[0]["clusters"][0], &first));

    let record = async || {
        bed.get(&config_map("clusterhub-notifications"))
            .await
            .to_string()
    };
    until(record, |record| !record.contains("region=north")).await;
    drop(one);
    two.stop().await;
    let three = replica(&bed, &webhook, "three").await;
    bed.status("steady-0", json!({"replica": "three"})).await;
    three.probes("steady-0", LONG_ENOUGH).await;
    north.set(Fault::None);
    let back = "6 clusters are back (region=north: 6 of 6)";
    assert_eq!(webhook.texts(2).await, [down, back]);
    assert_eq!(webhook.messages()[1]["clusters"][0]["state"], "Healthy");
}

#[tokio::test]
async fn a_message_outlasts_a_failing_receiver_and_a_crash_and_delays_nothing() {
    let bed = Bed::new(&[]).await;
    let north = region(&bed, "north", 1).await;
    let webhook = Webhook::start().await;
    webhook.set(Mood::Fails);
    let args = [&webhook.flag(), AFTER];
    let hub = bed.hub(&args).await;
    until_all(&hub, "Healthy", 1).await;
    north.set(Fault::Refuse);
    until(async || webhook.tries(), |tries| *tries >= 2).await;
    webhook.set(Mood::Hangs);
    until(async || webhook.tries(), |tries| *tries >= 3).await;
    north.set(Fault::None);
    bed.status("north-0", json!({"state": "Healthy"})).await;
    hub.logs("cannot send a notification").await;
    assert!(!hub.process.log().contains(SECRET));

    drop(hub);
    webhook.set(Mood::Takes);
    let _hub = bed.hub(&args).await;
    let expected = [
        "default/north-0 is unreachable: ConnectionRefused",
        "default/north-0 is back",
    ];
    assert_eq!(webhook.texts(2).await, expected);
}

#[tokio::test]
async fn a_standalone_hub_tells_once_across_a_restart_and_not_of_a_short_outage() {
    let server = pooled_server().await;
    let [long, brief] = [(); 2].map(|()| Proxy::to(server.address));
    let kubeconfig = Kubeconfig::default()
        .with("<!here> a.test", &long.url(), admin("a"))
        .with("brief", &brief.url(), admin("a"));
    let folder = Scratch::default();
    let webhook = Webhook::start().await;
    let args = [
        "--standalone",
        "--state-dir",
        &folder.path("state"),
        &webhook.flag(),
        AFTER,
    ];
    let mut hub = start_hub(&kubeconfig, &args).await;
    until_all(&hub, "Healthy", 2).await;
    long.set(Fault::Refuse);
    brief.set(Fault::Refuse);
    hub.reaches("brief", "Unreachable").await;
    brief.set(Fault::None);
    webhook.texts(1).await;
    hub.stop().await;

    let hub = start_hub(&kubeconfig, &args).await;
    hub.probes("brief", LONG_ENOUGH).await;
    let told = "default/__here__a[.]test is unreachable: ConnectionRefused";
    assert_eq!(webhook.texts(1).await, [told]);
}

#[tokio::test]
async fn a_url_file_that_cannot_be_used_stops_the_start_and_is_not_quoted() {
    let folder = Scratch::default();
    let kubeconfig = folder.write(
        "kubeconfig",
        Kubeconfig::of(&unresolvable_url(), "a").text(),
    );
    let url = folder.write("url", format!("chat.test/{SECRET}"));
    let args = [
        "run",
        "--standalone",
        "--listen=127.0.0.1:0",
        "--kubeconfig",
        &kubeconfig,
    ];
    let (code, output) = command(&[&args[..], &["--notify-url-file", &url]].concat()).await;
    assert!(
        code == 1 && output.contains("one URL") && !output.contains(SECRET),
        "{output}"
    );
}
