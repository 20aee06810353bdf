//! What ordinary API servers do is no fault: GOAWAY, draining, and a limit on streams.

use cluster_tracker::{Cache, Cluster, Reason, Settings, Source, State, Tracker};
use futures::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use testbed::{ApiServer, Fault, Kubeconfig, Proxy, fixtures::*, until, until_eq};

use crate::{bed::*, support::*};

const GOAWAY: &str = "--goaway-chance=0.02";

async fn synced(cluster: &Cluster, source: Source) -> Cache<Digit> {
    let cache = cluster.watch(source, |_| {});
    until(async || cache.state(), |state| state.is_synced()).await;
    cache
}

#[tokio::test]
async fn goaway_fails_no_write_and_repeats_none_that_the_server_took() {
    let server = ApiServer::with_flags(&[GOAWAY]).await;
    let link = Proxy::to(server.address);
    link.set(Fault::Delay(ms(10)));
    let (path, source) = playground(&server.api(), "goaway").await;
    let roomy = |settings: &mut Settings| settings.max_waiting = 1000;
    let (_tracker, cluster) = track(&Kubeconfig::of(&link.url(), "goaway"), roomy).await;
    let cache = synced(&cluster, source).await;

    let objects: Vec<_> = (0..700).map(|n| digit(&format!("n{n}"), "1")).collect();
    for created in join_all(objects.iter().map(|one| create(&cluster, &path, one))).await {
        // A second copy of a create would get a 409.
        created.unwrap();
    }
    until_eq(async || cache.len(), objects.len()).await;
    assert!(link.dials().len() > 2, "the server sent too few GOAWAYs");
    assert_no_alarm(&cluster);
    assert_eq!(full_lists(&server, "goaway"), 1);
    drop(cache);
    until(async || link.open_connections(), |open| *open <= 1).await;
}

#[tokio::test]
async fn a_fleet_that_sends_goaway_gets_its_manifests_and_raises_no_alarm() {
    let (bed, server) = tokio::join!(Bed::new(&[]), ApiServer::with_flags(&[GOAWAY]));
    let (link, kubeconfig) = Bed::route(&server, "fleet");
    link.set(Fault::Delay(ms(10)));
    for number in 0..100 {
        let name = format!("c{number}");
        register(&bed, &name, &kubeconfig, json!({"name": name})).await;
    }
    let manifests = config_maps((0..300).map(|number| format!("n{number}")), "1");
    let only_one = json!({"clusterSelector": {"matchLabels": {"name": "c0"}}});
    put_set(&bed, "many", &manifests, only_one).await;

    let patient = [
        "--probe-interval=3s",
        "--connect-timeout=10s",
        "--probe-timeout=10s",
        "--keepalive-interval=4s",
        "--keepalive-timeout=10s",
    ];
    let hub = bed.hub(&patient).await;
    bed.set_status("many", condition("Ready", "Applied")).await;
    hub.summary_shows(json!({"states": {"Healthy": 100}})).await;
    assert!(link.dials().len() > 100, "the server sent no GOAWAY");
    assert_no_warning(&hub);
}

#[tokio::test]
async fn a_user_without_credentials_gets_a_goaway_each_time_and_is_still_probed() {
    let anonymous = Kubeconfig::default().with("a", &ApiServer::shared().url(), json!({}));
    let (_tracker, cluster) = track(&anonymous, |_| {}).await;
    probes(&cluster, 3).await;
    assert!(cluster.health().kubernetes_version.is_some());
    assert_no_alarm(&cluster);
}

#[tokio::test]
async fn another_cluster_behind_the_socket_that_follows_a_goaway_is_noticed() {
    let (old, new) = tokio::join!(ApiServer::with_flags(&[GOAWAY]), pooled_server());
    let link = Proxy::to(old.address);
    let (path, source) = playground(&old.api(), "replaced").await;
    old.api().post(&path, &digit("only-in-the-old", "1")).await;
    let eager = |settings: &mut Settings| settings.probe_interval = ms(10);
    let (_tracker, cluster) = track(&Kubeconfig::of(&link.url(), "replaced"), eager).await;
    let cache = synced(&cluster, source).await;
    assert_eq!(cache.len(), 1);

    link.send_new_connections_to(new.address);
    until_eq(async || cache.len(), 0).await;
}

#[tokio::test]
async fn a_draining_server_is_left_for_another_with_no_verdict() {
    let mut server = ApiServer::with_flags(&["--shutdown-delay-duration=15s"]).await;
    let link = Proxy::to(server.address);
    let (path, source) = playground(&server.api(), "drain").await;
    let (_tracker, cluster) = track(&Kubeconfig::of(&link.url(), "drain"), |_| {}).await;
    let cache = synced(&cluster, source).await;

    let draining = server.roll().await;
    link.send_new_connections_to(server.address);
    draining.signal(Signal::TERM);
    until_eq(async || link.dials().len(), 2).await;
    probes(&cluster, 2).await;
    until_eq(async || link.open_connections(), 1).await;
    drop(draining);
    server.api().post(&path, &digit("after", "1")).await;
    until_eq(async || cache.len(), 1).await;
    assert_no_alarm(&cluster);
}

#[tokio::test]
async fn a_lone_draining_server_is_degraded_for_as_long_as_it_serves() {
    let server = ApiServer::with_flags(&["--shutdown-delay-duration=5m"]).await;
    let link = Proxy::to(server.address);
    let (_tracker, cluster) = track(&Kubeconfig::of(&link.url(), "lone"), |_| {}).await;
    server.process.signal(Signal::TERM);
    until(async || link.dials().len(), |dials| *dials > 5).await;
    let health = cluster.health();
    assert_eq!(health.state, State::Degraded);
    assert_eq!(health.reason, Reason::NotReady);
    create(&cluster, CONFIG_MAPS, &digit("late", "1"))
        .await
        .unwrap();

    server.process.signal(Signal::KILL);
    reaches(&cluster, State::Unreachable).await;
}

#[tokio::test]
async fn more_watches_than_streams_get_more_sockets_and_an_idle_cluster_has_one() {
    let server = ApiServer::with_flags(&["--http2-max-streams-per-connection=5"]).await;
    let link = Proxy::to(server.address);
    let (_tracker, cluster) = track(&Kubeconfig::of(&link.url(), "streams"), |_| {}).await;
    let named = |number: usize| Source::new("v1", "configmaps").named(&number.to_string());
    let caches = join_all((0..20).map(|number| synced(&cluster, named(number)))).await;
    probes(&cluster, 3).await;
    assert_no_alarm(&cluster);
    assert!((5..=8).contains(&link.open_connections()));

    drop(caches);
    until_eq(async || link.open_connections(), 1).await;
}

#[tokio::test]
async fn objects_of_110_kinds_arrive_and_the_cluster_stays_healthy() {
    let bed = Bed::new(&[]).await;
    let mut manifests = String::new();
    for number in 0..110 {
        let kind = format!("Kind{number}");
        let crd = open_crd(&format!("kind{number}s.shop.test"), &kind, "v1", "Cluster");
        bed.install_crd(&crd).await;
        let object = json!({"apiVersion": "shop.test/v1", "kind": kind, "metadata": {"name": "a"}});
        manifests += &format!("---\n{object}\n");
    }
    let _link = bed.register("a", &bed.server).await;
    put_set(&bed, "kinds", &manifests, json!({})).await;
    let hub = bed
        .hub(&["--probe-timeout=10s", "--keepalive-timeout=10s"])
        .await;
    bed.set_status("kinds", condition("Ready", "Applied")).await;
    hub.probes("a", 3).await;
    assert_no_warning(&hub);
}

#[tokio::test]
async fn new_settings_for_a_whole_fleet_are_dialled_as_gradually_as_at_start_up() {
    const FLEET: usize = 150;
    let link = Proxy::to(ApiServer::shared().address);
    let kubeconfig = Kubeconfig::of(&link.url(), "pacing");
    let tracker = Tracker::default();
    let register_all = |keepalive_interval| {
        let registration = quick(&kubeconfig, |settings| {
            settings.connect_timeout = ms(60_000);
            settings.probe_timeout = ms(60_000);
            settings.probe_interval = ms(3_600_000);
            settings.keepalive_interval = keepalive_interval;
        });
        for number in 0..FLEET {
            tracker.upsert(id(&number.to_string()), registration.clone());
        }
    };
    register_all(ms(3_600_000));
    for cluster in tracker.clusters() {
        reaches(&cluster, State::Healthy).await;
    }

    link.set(Fault::BlackHole);
    register_all(ms(7_200_000));
    let dials = until(async || link.dials(), |dials| dials.len() == 2 * FLEET).await;
    // While nothing answers, the dials beyond the first window wait for a quarter of a second.
    assert!(dials[2 * FLEET - 1] - dials[FLEET] >= ms(240));
}
