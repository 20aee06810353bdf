//! Link profiles, offline windows and maintenance.

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};
use testbed::{Fault, Proxy, fixtures::*, until};

use crate::{bed::*, discovery::CAPI_CRDS, support::*};

async fn put_profile(bed: &Bed, name: &str, mut spec: Value) {
    spec.as_object_mut()
        .unwrap()
        .entry("clusterSelector")
        .or_insert(json!({}));
    bed.apply(&link_profile(name), &own_object("LinkProfile", spec))
        .await;
}

/// From an hour ago until in an hour, by the clock of a zone that is nine hours ahead of UTC.
fn now_in_tokyo() -> Value {
    let clock = |hours: i64| {
        (Timestamp::now() + (9 + hours).hours())
            .strftime("%H:%M")
            .to_string()
    };
    json!({"from": clock(-1), "to": clock(1), "timeZone": "Asia/Tokyo"})
}

#[tokio::test]
async fn the_highest_profile_applies_in_the_sites_own_zone_and_costs_no_write() {
    let bed = Bed::new(&[]).await;
    let _links = [
        bed.register("a", &bed.server).await,
        bed.register("b", &bed.server).await,
    ];
    let lisbon = annotated(json!({"clusterhub.dev/time-zone": "Europe/Lisbon"}));
    bed.patch(&cluster("b"), &lisbon).await;
    let hub = bed.hub(&[]).await;
    hub.cluster_shows(
        "a",
        json!({"stale": false, "expectedOffline": false, "linkProfile": null}),
    )
    .await;
    settle(&hub, "b").await;
    let written = bed.count("hub", "patch", "workloadclusters");
    let fetched = bed.count("hub", "get", "secrets");

    put_profile(&bed, "a-low", json!({"priority": -1})).await;
    put_profile(&bed, "tied-2", json!({})).await;
    put_profile(&bed, "tied-1", json!({"expectedOffline": [now_in_tokyo()]})).await;
    let in_window = json!({"state": "Healthy", "expectedOffline": true, "linkProfile": "tied-1"});
    hub.cluster_shows("a", in_window).await;
    hub.cluster_shows(
        "b",
        json!({"expectedOffline": false, "linkProfile": "tied-1"}),
    )
    .await;
    assert_eq!(
        hub.metric("clusterhub_cluster_expected_offline", "").await,
        1.0
    );
    bed.delete(&link_profile("tied-1")).await;
    hub.cluster_shows(
        "a",
        json!({"expectedOffline": false, "linkProfile": "tied-2"}),
    )
    .await;
    settle(&hub, "b").await;
    assert_eq!(bed.count("hub", "patch", "workloadclusters"), written);
    assert_eq!(bed.count("hub", "get", "secrets"), fetched);
}

#[tokio::test]
async fn a_profiles_settings_apply_live_unless_the_cluster_has_its_own() {
    let bed = Bed::new(&[]).await;
    let _links = [
        bed.register("a", &bed.server).await,
        bed.register("b", &bed.server).await,
    ];
    bed.patch(
        &cluster("b"),
        &json!({"spec": {"health": {"probeInterval": "300ms"}}}),
    )
    .await;
    let hub = bed.hub(&[]).await;
    hub.summary_shows(json!({"states": {"Healthy": 2}})).await;
    for file in ["satellite", "metered"] {
        let path = format!(
            "{}/../deploy/link-profiles/{file}.yaml",
            env!("CARGO_MANIFEST_DIR")
        );
        bed.post(LINK_PROFILES, &documents(&std::fs::read(path).unwrap())[0])
            .await;
    }
    for name in ["a", "b"] {
        bed.patch(&cluster(name), &labelled(json!({"link": "metered"})))
            .await;
        hub.cluster_shows(name, json!({"linkProfile": "metered"}))
            .await;
    }
    let next_probe = async || {
        hub.cluster("a").await["probe"]["nextAttempt"]
            .as_str()?
            .parse()
            .ok()
    };
    until(next_probe, |next| {
        *next > Some(Timestamp::now() + 4.minutes())
    })
    .await;
    hub.probes("b", 3).await;
    assert_no_warning(&hub);
}

#[tokio::test]
async fn a_bad_time_is_refused_and_a_bad_zone_or_day_is_reported_by_name() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let hub = bed.hub(&[]).await;
    let spec = json!({"clusterSelector": {}, "expectedOffline": [{"from": "10pm", "to": "6:00"}]});
    let mut refused = own_object("LinkProfile", spec);
    refused["metadata"] = json!({"name": "shops"});
    let (code, answer) = bed.request("POST", LINK_PROFILES, Some(&refused)).await;
    assert_eq!(code, 422);
    assert_says(
        &answer["message"],
        r#"expectedOffline[0].from: Invalid value: "10pm""#,
    );

    let windows = json!([
        {"from": "00:00", "to": "24:00", "timeZone": "Europe/Berlim"},
        {"from": "00:00", "to": "24:00", "days": ["Funday"]},
    ]);
    put_profile(&bed, "shops", json!({"expectedOffline": windows})).await;
    bed.patch(
        &cluster("a"),
        &annotated(json!({"clusterhub.dev/time-zone": "Mars"})),
    )
    .await;
    let names_all = |cluster: &Value| {
        ["LinkProfile shops", "Berlim", "Funday", "Mars"]
            .iter()
            .all(|name| cluster.to_string().contains(name))
    };
    let shown = until(async || hub.cluster("a").await, names_all).await;
    assert_eq!(shown["expectedOffline"], false);
    bed.status("a", condition("SettingsValid", "InvalidSchedule"))
        .await;
}

#[tokio::test]
async fn a_cluster_that_is_not_back_when_its_maintenance_ends_is_down_from_then() {
    let bed = Bed::new(&[]).await;
    let link = bed.register("a", &bed.server).await;
    let hub = bed.hub(&[]).await;
    hub.reaches("a", "Healthy").await;
    let cli = async |args: &[&str]| command(&[args, &["--server", &hub.url]].concat()).await;
    let (code, output) = cli(&["maintenance", "a", "--for=1h", "--note=new router"]).await;
    assert!(
        code == 0 && output.starts_with("default/a is in maintenance until 20"),
        "{output}"
    );
    bed.assert_has(
        &cluster("a"),
        &json!({"spec": {"maintenance": {"note": "new router"}}}),
    )
    .await;
    link.set(Fault::Refuse);
    bed.status(
        "a",
        json!({"state": "Unreachable", "expectedOffline": true}),
    )
    .await;
    assert!(
        cli(&["status"])
            .await
            .1
            .contains("ConnectionRefused (expected)")
    );
    let event = json!({"items": [{"reason": "Unreachable", "type": "Normal"}]});
    bed.shows("/api/v1/namespaces/default/events", event).await;
    let outages = "/api/v1/clusters/default/a/outages";
    let was_expected = |all: &Vec<Value>| all[0]["expectedSeconds"].as_i64() > Some(0);
    assert_eq!(
        until(async || hub.items(outages).await, was_expected).await[0]["expected"],
        true
    );

    // It runs out by the clock, with no change to the object.
    cli(&["maintenance", "a", "--for=2s"]).await;
    assert_eq!(
        bed.get(&cluster("a")).await["spec"]["maintenance"]["note"],
        Value::Null
    );
    bed.status(
        "a",
        json!({"state": "Unreachable", "expectedOffline": null}),
    )
    .await;
    let is_down = |all: &Vec<Value>| all[0]["downSeconds"].as_i64() > Some(0);
    let recorded = until(async || hub.items(outages).await, is_down).await;
    assert!(
        recorded.len() == 1 && recorded[0]["expected"] == false,
        "{recorded:?}"
    );
    assert_eq!(
        hub.metric("clusterhub_cluster_expected_offline", "").await,
        0.0
    );
}

#[tokio::test]
async fn commands_act_on_every_cluster_that_a_selector_matches_and_on_no_other() {
    let bed = Bed::new(&[]).await;
    let mut links = Vec::new();
    for name in ["a", "b", "c"] {
        links.push(bed.register(name, &bed.server).await);
    }
    let hub = bed.hub(&[]).await;
    hub.summary_shows(json!({"states": {"Healthy": 3}})).await;
    let cli = async |args: &[&str]| command(&[args, &["--server", &hub.url]].concat()).await;
    let both = "-l=name in (a,b)";
    assert_eq!(
        cli(&["suspend", both]).await,
        (0, "default/a suspended\ndefault/b suspended\n".into())
    );
    let (code, output) = cli(&["probe", "-l=name!=a"]).await;
    assert!(
        code == 1 && output.contains("default/c is Healthy") && output.contains("b is Suspended"),
        "{output}"
    );
    assert_eq!(cli(&["resume", both]).await.0, 0);
    assert_eq!(cli(&["maintenance", both, "--for=1h"]).await.0, 0);
    assert_eq!(
        hub.metric("clusterhub_cluster_expected_offline", "").await,
        2.0
    );
    assert_eq!(cli(&["maintenance", both, "--end"]).await.0, 0);
    assert_eq!(
        bed.get(&cluster("a")).await["spec"]["maintenance"],
        Value::Null
    );
    for (selector, refusal) in [
        ("-l=", "every cluster"),
        ("-l=name=z", "no cluster matches"),
    ] {
        let (code, output) = cli(&["suspend", selector]).await;
        assert!(code != 0 && output.contains(refusal), "{output}");
    }
    hub.summary_shows(json!({"states": {"Healthy": 3}})).await;
}

#[tokio::test]
async fn the_pause_of_a_cluster_that_is_offline_as_expected_is_outside_the_cap() {
    let bed = Bed::new(&CAPI_CRDS).await;
    let mut links: Vec<Proxy> = Vec::new();
    for name in ["shop-1", "depot", "shop-2", "shop-3"] {
        links.push(bed.capi_cluster(name).await);
        bed.patch(&capi(name), &labelled(json!({"kind": &name[..4]})))
            .await;
    }
    let shops = json!({"matchLabels": {"kind": "shop"}});
    put_profile(
        &bed,
        "shops",
        json!({"clusterSelector": shops, "expectedOffline": [now_in_tokyo()]}),
    )
    .await;
    let _hub = bed
        .hub(&["--capi-pause-after=1ms", "--pause-max-fraction=0.25"])
        .await;
    for (name, link) in ["shop-1", "depot", "shop-2", "shop-3"]
        .into_iter()
        .zip(&links)
    {
        link.set(Fault::Refuse);
        bed.shows(&capi(name), json!({"spec": {"paused": true}}))
            .await;
    }
    links[0].set(Fault::None);
    bed.shows(&capi("shop-1"), json!({"spec": {"paused": null}}))
        .await;
}
