//! Large and backward changes wait for a person, and withdrawals are paced.

use serde_json::{Value, json};
use testbed::{
    Fault,
    compat::objects::{self, Listing, listing},
    etcd::Etcd,
    fixtures::*,
    until_eq,
};

use super::{SHOPS, Shops, awaits_confirmation, per_shop, warning};
use crate::{bed::*, operator::Operator, support::*};

const CRD: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/manifestsets.clusterhub.dev";

#[tokio::test]
async fn a_typo_in_the_selector_is_refused_and_with_yes_takes_only_the_canary_during_its_soak() {
    let shops = Shops::start().await;
    let Shops { bed, hub, operator } = &shops;
    shops.set_soak(json!("10m")).await;
    let manifests = per_shop(&["of"], "1");

    let (code, output) = operator
        .deliver(&manifests, &["--clusters=site=shops"])
        .await;
    assert_eq!(code, 1, "{output}");
    for words in [
        "lose    a, b, c, d\n",
        "in      a: 0 to add, 0 to change, 0 to adopt, 1 to delete\n          delete ConfigMap of-a\n",
        "this would delete the set's objects from 4 of 4 clusters (a, b, c, d); nothing was changed",
    ] {
        assert!(output.contains(words), "{output}");
    }
    let unchanged = json!({"spec": {"clusterSelector": {"matchLabels": {"site": "shop"}}}});
    bed.assert_has(&set("base"), &unchanged).await;

    operator
        .delivers(&manifests, &["--clusters=site=shops", "--yes"])
        .await;
    let soaking = json!({"waiting": ["b", "c", "d"], "started": [], "wave": 0});
    bed.set_status("base", json!({"withdrawal": soaking})).await;
    settle(hub, "a").await;
    assert_eq!(shops.having("of").await, "bcd");
    bed.delete(&config_map("of-b")).await;
    shops.until_having("of", "bcd").await;

    shops.set_soak(Value::Null).await;
    operator.succeeds(&["rollout", "status", "base"]).await;
    assert_eq!(shops.having("of").await, "");
}

#[tokio::test]
async fn removed_labels_wait_for_a_confirmation_that_allows_no_later_withdrawal() {
    let shops = Shops::start().await;
    let Shops { bed, hub, operator } = &shops;
    let label_all = async |site: Value| {
        for name in SHOPS {
            bed.patch(&cluster(name), &labelled(json!({"site": site})))
                .await;
        }
    };
    let message = "would delete the set's objects from 4 of 4 clusters (a, b, c, d)";
    label_all(Value::Null).await;
    awaits_confirmation(bed, message).await;
    warning(bed, "ConfirmationRequired").await;
    let gauge = async || {
        hub.metric("clusterhub_manifest_set_confirmation_required", "")
            .await
    };
    until_eq(gauge, 1.0).await;
    assert_eq!(shops.having("of").await, "abcd");

    label_all(json!("shop")).await;
    bed.set_status("base", condition("Ready", "Applied")).await;
    let (code, output) = operator.run(&["rollout", "confirm", "base"]).await;
    assert!(code == 1 && output.contains("no change"), "{output}");

    label_all(Value::Null).await;
    awaits_confirmation(bed, message).await;
    let output = operator.succeeds(&["rollout", "confirm", "base"]).await;
    assert!(
        output.contains("clusterhub.dev/confirmed: withdraw-"),
        "{output}"
    );
    shops.until_having("of", "").await;

    label_all(json!("shop")).await;
    bed.set_status("base", json!({"clusters": {"healthy": 4}}))
        .await;
    label_all(Value::Null).await;
    awaits_confirmation(bed, message).await;
    assert_eq!(shops.having("of").await, "abcd");
}

#[tokio::test]
async fn a_large_prune_waits_each_time_while_repairs_go_on() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let whole = config_maps((0..8).map(|number| format!("part-{number}")), "1");
    let rest = config_maps(["part-0"], "2");
    put_set(&bed, "base", &whole, json!({})).await;
    let _hub = bed.hub(&[]).await;
    let operator = Operator::of(&bed);
    let message = "would prune 7 of 8 objects (ConfigMap part-1, ";
    for _ in 0..2 {
        bed.set_status("base", condition("Ready", "Applied")).await;
        bed.shows(&config_map("part-7"), json!({})).await;
        put_source(&bed, "base", &rest).await;
        awaits_confirmation(&bed, message).await;
        bed.delete(&config_map("part-0")).await;
        bed.shows(&config_map("part-0"), json!({"data": {"value": "1"}}))
            .await;
        assert_eq!(bed.code("GET", &config_map("part-7")).await, 200);

        operator.succeeds(&["rollout", "confirm", "base"]).await;
        bed.shows(&config_map("part-7"), Value::Null).await;
        put_source(&bed, "base", &whole).await;
        bed.shows(&config_map("part-0"), json!({"data": {"value": "1"}}))
            .await;
    }
}

#[tokio::test]
async fn a_prune_that_deliver_has_confirmed_is_not_asked_for_again_by_a_cluster_that_missed_it() {
    let bed = Bed::new(&[]).await;
    let link = bed.register("a", &bed.server).await;
    let _hub = bed.hub(&[]).await;
    let operator = Operator::of(&bed);
    let whole = config_maps((0..8).map(|number| format!("part-{number}")), "1");
    operator
        .delivers(&whole, &["--all-clusters", "--wait"])
        .await;
    link.set(Fault::Refuse);
    bed.status("a", json!({"state": "Unreachable"})).await;

    let (code, output) = operator.deliver(&config_maps(["part-0"], "2"), &[]).await;
    let words = ["unknown a: it is Unreachable", "add --yes"];
    assert!(
        code == 1 && words.iter().all(|words| output.contains(words)),
        "{output}"
    );
    operator
        .delivers(&config_maps(["part-0"], "2"), &["--yes"])
        .await;
    bed.set_status("base", json!({"revisions": [{"number": 2}]}))
        .await;
    operator.delivers(&config_maps(["part-0"], "3"), &[]).await;
    link.set(Fault::None);
    bed.shows(&config_map("part-7"), Value::Null).await;
    bed.assert_has(&config_map("part-0"), &json!({"data": {"value": "3"}}))
        .await;
}

#[tokio::test]
async fn an_older_etcd_snapshot_takes_no_cluster_back_until_it_is_confirmed_and_then_in_waves() {
    const SNAPSHOT: [Listing; 3] = [
        listing(CLUSTERS, "clusterhub.dev/workloadclusters"),
        listing(SETS, "clusterhub.dev/manifestsets"),
        listing(
            "/api/v1/namespaces/default/configmaps?fieldSelector=metadata.name%3Dbase",
            "configmaps",
        ),
    ];
    let mut shops = Shops::start().await;
    shops.set_soak(Value::Null).await;
    put_source(&shops.bed, "base", &per_shop(&["of"], "2")).await;
    shops
        .bed
        .shows(&config_map("of-d"), json!({"data": {"value": "2"}}))
        .await;
    shops
        .operator
        .succeeds(&["rollout", "status", "base"])
        .await;
    shops.set_soak(json!("10m")).await;
    let snapshot = objects::read(&shops.bed, &SNAPSHOT).await;

    shops.set_soak(Value::Null).await;
    put_source(&shops.bed, "base", &per_shop(&["of", "new"], "3")).await;
    shops.until_having("new", "abcd").await;
    shops
        .operator
        .succeeds(&["rollout", "status", "base"])
        .await;
    shops.hub.stop().await;
    let etcd = Etcd::of(&shops.bed.server);
    for (key, object) in &snapshot {
        etcd.put(key, object.to_string().as_bytes()).await;
    }

    let bed = &shops.bed;
    let hub = bed.hub(&[]).await;
    awaits_confirmation(bed, "in 4 clusters").await;
    awaits_confirmation(bed, "would go back from the later revision").await;
    assert_eq!(shops.having("new").await, "abcd");
    shops
        .operator
        .succeeds(&["rollout", "confirm", "base"])
        .await;
    bed.set_status("base", condition("Ready", "Soaking")).await;
    settle(&hub, "a").await;
    assert_eq!(shops.having("new").await, "bcd");
}

#[tokio::test]
async fn the_end_of_the_crd_uninstalls_nothing() {
    let shops = Shops::start().await;
    shops.bed.delete(CRD).await;
    shops.bed.shows(CRD, Value::Null).await;
    settle(&shops.hub, "a").await;
    assert_eq!(shops.having("of").await, "abcd");
}

#[tokio::test]
async fn a_deleted_set_needs_no_confirmation_and_passes_through_its_waves() {
    let shops = Shops::start().await;
    shops.set_soak(json!("10m")).await;
    shops.bed.delete(&set("base")).await;
    shops.until_having("of", "bcd").await;
    settle(&shops.hub, "a").await;
    assert_eq!(shops.having("of").await, "bcd");
    let stored = shops.bed.get(&set("base")).await;
    assert_says(&stored["status"]["conditions"][0]["message"], "soaks until");

    shops.set_soak(Value::Null).await;
    shops.bed.shows(&set("base"), Value::Null).await;
    assert_eq!(shops.having("of").await, "");
}
