//! Watches are not in step with each other, so an object that one has yet to show may well exist.

use serde_json::json;
use testbed::{Hub, Proxy, fixtures::*, lagging_front::LaggingFront};

use crate::bed::*;

/// A hub with the healthy cluster `a`, which reaches its management cluster through the front.
async fn hub_behind_a_front() -> (Bed, LaggingFront, Hub, Proxy) {
    let bed = Bed::new(&[]).await;
    let front = LaggingFront::to(bed.server.address).await;
    bed.uplink.retarget(front.address);
    let link = bed.register("a", &bed.server).await;
    let hub = bed.hub(&[]).await;
    bed.status("a", json!({"state": "Healthy"})).await;
    (bed, front, hub, link)
}

#[tokio::test]
async fn a_new_cluster_is_not_invalid_while_the_watch_of_secrets_is_behind() {
    let (bed, front, hub, _link) = hub_behind_a_front().await;
    front.hold(|url| url.contains("/secrets?"));
    let _late = bed.register("late", &bed.server).await;
    let lacking = own_object("WorkloadCluster", json!({"secretRef": {"name": "absent"}}));
    bed.apply(&cluster("lacking"), &lacking).await;
    bed.status("lacking", json!({"reason": "SecretNotFound"}))
        .await;
    settle(&hub, "a").await;

    front.release();
    let late = hub.reaches("late", "Healthy").await;
    assert!(!late.to_string().contains("SecretNotFound"), "{late:#}");
}

#[tokio::test]
async fn a_new_set_is_not_stalled_while_the_watch_of_config_maps_is_behind() {
    let (bed, front, hub, _link) = hub_behind_a_front().await;
    put_set(&bed, "first", &config_maps(["one"], "1"), json!({})).await;
    bed.shows(&config_map("one"), json!({})).await;

    front.hold(|url| url.contains("/configmaps?"));
    put_set(&bed, "late", &config_maps(["two"], "1"), json!({})).await;
    let absent = json!({"kind": "ConfigMap", "name": "absent"});
    let spec = json!({"clusterSelector": {}, "sources": [absent]});
    bed.apply(&set("lacking"), &own_object("ManifestSet", spec))
        .await;
    bed.set_status("lacking", condition("Stalled", "SourceInvalid"))
        .await;
    settle(&hub, "a").await;
    let late = bed.get(&set("late")).await;
    assert!(!late.to_string().contains("SourceInvalid"), "{late:#}");

    front.release();
    bed.shows(&config_map("two"), json!({})).await;
}
