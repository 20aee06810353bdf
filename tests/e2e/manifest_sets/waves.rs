//! A staged rollout over a canary and another cluster, each a server of its own.

use std::sync::Arc;

use serde_json::{Value, json};
use testbed::{ApiServer, Fault, Hub, Proxy, fixtures::*};

use super::{
    Operator, WEB,
    health::{AVAILABLE, STUCK, events, image, report},
    value,
};
use crate::{bed::*, support::pooled_server};

/// The management cluster's server is the canary too.
struct Staged {
    bed: Bed,
    hub: Hub,
    operator: Operator,
    canary_link: Proxy,
    shop: Arc<ApiServer>,
    _shop_link: Proxy,
}

fn release(version: &str) -> String {
    deployment(&format!("web:{version}")) + &config_maps(["settings"], version)
}

/// A set whose source does not exist.
async fn staged(soak: &str) -> Staged {
    let (bed, shop) = tokio::join!(Bed::new(&[]), pooled_server());
    let canary_link = bed.register("canary", &bed.server).await;
    let shop_link = bed.register("a-shop", &shop).await;
    let wave = json!({"clusterSelector": {"matchLabels": {"name": "canary"}}, "soak": soak});
    let spec = json!({
        "clusterSelector": {},
        "sources": [{"kind": "ConfigMap", "name": "absent"}],
        "rollout": {"maxUnavailable": "100%", "waves": [wave]},
    });
    bed.apply(&set("base"), &own_object("ManifestSet", spec))
        .await;
    let hub = bed.hub(&[]).await;
    for name in ["canary", "a-shop"] {
        bed.status(name, json!({"state": "Healthy"})).await;
    }
    Staged {
        operator: Operator::of(&bed),
        bed,
        hub,
        canary_link,
        shop,
        _shop_link: shop_link,
    }
}

#[tokio::test]
async fn the_next_wave_waits_out_the_soak_also_across_a_restart() {
    let Staged {
        bed,
        hub,
        operator,
        shop,
        ..
    } = &mut staged("1h").await;
    operator.delivers(&release("1"), &[]).await;
    report(bed, "web:1", AVAILABLE).await;
    let soaking = bed.set_status("base", condition("Ready", "Soaking")).await;
    hub.stop().await;
    settle(&bed.hub(&[]).await, "a-shop").await;
    assert_eq!(
        bed.get(&set("base")).await["status"]["waves"],
        soaking["status"]["waves"]
    );
    assert_eq!(image(&shop.api()).await, Value::Null);
}

#[tokio::test]
async fn a_bad_canary_stops_no_repair_elsewhere_and_is_undone() {
    let Staged {
        bed,
        hub,
        operator,
        shop,
        ..
    } = &mut staged("2s").await;
    let shop = shop.api();
    operator.delivers(&release("1"), &[]).await;
    report(bed, "web:1", AVAILABLE).await;
    report(&shop, "web:1", AVAILABLE).await;
    operator.succeeds(&["rollout", "status", "base"]).await;

    let second = release("2");
    let ((code, output), ()) = tokio::join!(
        operator.deliver(&second, &["--wait"]),
        report(bed, "web:2", STUCK)
    );
    assert!(
        code == 1 && output.contains("RolloutHalted: canary: Deployment web"),
        "{output}"
    );
    bed.set_status("base", json!({"revisions": [{"number": 2}]}))
        .await;
    // The new process has only the kept copy of the first revision.
    hub.stop().await;
    let _hub = bed.hub(&[]).await;
    shop.delete(&config_map("settings")).await;
    shop.shows(&config_map("settings"), value("1")).await;

    operator.succeeds(&["rollout", "undo", "base"]).await;
    report(bed, "web:1", AVAILABLE).await;
    let output = operator.succeeds(&["rollout", "status", "base"]).await;
    assert!(
        output.ends_with("is healthy on 2 of 2 clusters\n"),
        "{output}"
    );
    assert_eq!(shop.get(WEB).await["metadata"]["generation"], 1);
}

#[tokio::test]
async fn a_wave_whose_clusters_are_all_offline_waits_and_warns() {
    let Staged {
        bed,
        hub,
        operator,
        canary_link,
        shop,
        ..
    } = &staged("1s").await;
    let maintenance = json!({"spec": {"maintenance": {"until": "2100-01-01T00:00:00Z"}}});
    bed.patch(&cluster("canary"), &maintenance).await;
    canary_link.set(Fault::Refuse);
    bed.status("canary", json!({"expectedOffline": true})).await;
    operator
        .delivers(&config_maps(["settings"], "1"), &[])
        .await;
    bed.set_status("base", condition("Ready", "WaveUnproven"))
        .await;
    assert_eq!(events(bed).await[0]["reason"], "WaveUnproven");
    settle(hub, "a-shop").await;
    assert!(writes(shop, "a-shop").is_empty());

    bed.patch(&set("base"), &json!({"spec": {"rollout": {"waves": null}}}))
        .await;
    let output = operator.succeeds(&["rollout", "status", "base"]).await;
    assert!(
        output.contains("1 of 2 clusters; the others are offline as planned"),
        "{output}"
    );
}
