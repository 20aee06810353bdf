//! The library's caches.

use std::{collections::BTreeSet, process::Command, sync::Arc};

use cluster_tracker::{
    Cache, CacheState, Cluster, Event, ObjectKey, Projection, Reason, Source, State,
};
use parking_lot::Mutex;
use serde_json::json;
use testbed::{ApiServer, Fault, Kubeconfig, Proxy, fixtures, until, until_eq};

use crate::support::*;

type Heard = Arc<Mutex<Vec<String>>>;

/// A synced cache, and what its handler hears, as `name=value` or `name gone`.
async fn listen(cluster: &Cluster, source: Source) -> (Cache<Digit>, Heard) {
    let heard = Heard::default();
    let log = heard.clone();
    let cache = cluster.watch(source, move |event: Event<Digit>| {
        if let Event::Changed(change) = event {
            let name = change.key.name();
            log.lock()
                .push(change.new.map_or(format!("{name} gone"), |new| {
                    format!("{name}={}", new.data.value)
                }));
        }
    });
    until(async || cache.state(), CacheState::is_synced).await;
    (cache, heard)
}

fn names(cache: &Cache<Digit>) -> Vec<String> {
    cache
        .all()
        .iter()
        .map(|object| object.key().name().to_owned())
        .collect()
}

#[tokio::test]
async fn a_steady_cache_lists_once_then_only_renews_watches_of_varied_length() {
    let server = ApiServer::shared();
    let api = server.api();
    let (path, source) = playground(&api, "steady").await;
    let short = |settings: &mut cluster_tracker::Settings| {
        (settings.min_watch_timeout, settings.request_timeout) = (ms(3000), ms(1500))
    };
    let (_tracker, cluster) = track(&Kubeconfig::of(&server.url(), "steady"), short).await;
    let (_first, heard) = listen(&cluster, source.clone()).await;
    let _second = listen(&cluster, source).await;
    api.post(&path, &digit("a", "1")).await;
    api.patch(
        &format!("{path}/a"),
        &json!({"metadata": {"labels": {"beside": "the-point"}}}),
    )
    .await;
    api.patch(&format!("{path}/a"), &json!({"data": {"value": "2"}}))
        .await;
    until_eq(async || heard.lock().clone(), ["a=1", "a=2"]).await;

    let read = async || {
        server
            .audit("steady")
            .into_iter()
            .filter(|request| request.resource == "configmaps")
            .collect::<Vec<_>>()
    };
    let requests = until(read, |requests| requests.len() >= 4).await;
    assert!(requests[0].verb == "list" && requests[0].uri.contains("resourceVersion=0"));
    assert!(
        requests[1..]
            .iter()
            .all(|watch| watch.verb == "watch" && watch.uri.contains("allowWatchBookmarks=true"))
    );
    for pair in requests[1..].windows(2) {
        assert!(
            pair[1].at.duration_since(pair[0].at).as_millis() > 2900,
            "a watch outlives the request timeout"
        );
    }
}

#[tokio::test]
async fn after_an_outage_the_watch_resumes_without_a_relist() {
    let server = ApiServer::shared();
    let api = server.api();
    let proxy = Proxy::to(server.address);
    let (path, source) = playground(&api, "outage").await;
    api.post_all(&path, [digit("a", "1"), digit("b", "1")])
        .await;
    let (_tracker, cluster) = track(&Kubeconfig::of(&proxy.url(), "outage"), |_| {}).await;
    let (cache, heard) = listen(&cluster, source).await;
    until_eq(async || names(&cache), ["a", "b"]).await;

    proxy.set(Fault::Refuse);
    until_eq(async || cache.state(), CacheState::Stale).await;
    api.delete(&format!("{path}/a")).await;
    assert_eq!(
        names(&cache),
        ["a", "b"],
        "a stale cache keeps what it knew"
    );
    proxy.set(Fault::None);
    until(
        async || heard.lock().clone(),
        |heard| heard.last().unwrap() == "a gone",
    )
    .await;
    assert_eq!(
        server
            .audit("outage")
            .iter()
            .filter(|request| request.is_full_list())
            .count(),
        1
    );
}

#[tokio::test]
async fn a_restart_a_restored_etcd_and_a_replaced_cluster_each_reveal_what_the_gap_hid() {
    let mut server = ApiServer::start().await;
    let other = ApiServer::shared();
    let api = server.api();
    let proxy = Proxy::to(server.address);
    let (path, source) = playground(&api, "restore").await;
    api.post_all(&path, [digit("kept", "1"), digit("deleted", "1")])
        .await;
    let (_tracker, cluster) = track(&Kubeconfig::of(&proxy.url(), "restore"), |_| {}).await;
    let (cache, heard) = listen(&cluster, source).await;
    until_eq(async || names(&cache), ["deleted", "kept"]).await;
    let shell = |script: &str, data: &str| {
        assert!(
            Command::new("sh")
                .args(["-c", script, "sh", data])
                .status()
                .unwrap()
                .success()
        )
    };

    // A restarted server has forgotten the events since our version, and answers 410.
    proxy.set(Fault::Refuse);
    reaches(&cluster, State::Unreachable).await;
    api.delete(&format!("{path}/deleted")).await;
    server
        .restart(|data| shell(r#"cp -R "$1" "$1.backup""#, data))
        .await;
    proxy.set(Fault::None);
    until_eq(async || names(&cache), ["kept"]).await;
    assert!(heard.lock().contains(&"deleted gone".to_owned()));

    api.post_all(
        &path,
        (0..150).map(|number| digit(&format!("lost-{number}"), "1")),
    )
    .await;
    until_eq(async || cache.all().len(), 151).await;
    server
        .restart(|data| shell(r#"rm -r "$1" && mv "$1.backup" "$1""#, data))
        .await;
    until_eq(async || names(&cache), ["kept"]).await;

    // The other cluster is ahead of our version and remembers every event since, so only its identity differs.
    let (other_path, _) = playground(&other.api(), "restore").await;
    other
        .api()
        .post_all(
            &other_path,
            (0..200).map(|number| digit(&format!("other-{number}"), "1")),
        )
        .await;
    proxy.retarget(other.address);
    until(
        async || names(&cache),
        |names| names.len() == 200 && !names.contains(&"kept".to_owned()),
    )
    .await;
}

#[tokio::test]
async fn reads_see_own_writes_before_the_watch_does() {
    let server = ApiServer::shared();
    let (_, source) = playground(&server.api(), "own-writes").await;
    let (_tracker, cluster) = track(&Kubeconfig::of(&server.url(), "own-writes"), |settings| {
        settings.qps = 1e4
    })
    .await;
    let (cache, heard) = listen(&cluster, source).await;
    let key = ObjectKey::new("own-writes", "a");
    for _ in 0..30 {
        cache.create("own-writes", &digit("a", "1")).await.unwrap();
        assert_eq!(cache.get(&key).unwrap().data.value, '1');
        cache
            .patch(&key, &json!({"data": {"value": "2"}}))
            .await
            .unwrap();
        assert_eq!(cache.get(&key).unwrap().data.value, '2');
        cache.delete(&cache.get(&key).unwrap()).await.unwrap();
        assert!(cache.get(&key).is_none());
    }
    assert!(cache.get_live(&key).await.unwrap().is_none());
    assert_eq!(*heard.lock(), ["a=1", "a=2", "a gone"].repeat(30));
}

#[tokio::test]
async fn a_bad_object_a_forbidden_kind_and_an_absent_one_spoil_only_themselves_until_mended() {
    #[derive(PartialEq, serde::Deserialize)]
    struct Any {}
    impl Projection for Any {}

    let server = ApiServer::shared();
    let api = server.api();
    let (path, source) = playground(&api, "mended").await;
    let rules = |resources: &[&str]| json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["list", "watch"]}]);
    let token = api
        .account("mended", rules(&["configmaps", "widgets"]))
        .await;
    api.post_all(&path, [digit("bad", "too long"), digit("good", "1")])
        .await;
    let (_tracker, cluster) = track(&Kubeconfig::with_token(&server.url(), &token), |_| {}).await;
    let digits = cluster.watch::<Digit>(source, |_| {});
    let forbidden = cluster.watch::<Any>(Source::new("v1", "services"), |_| {});
    let absent = cluster.watch::<Any>(Source::new("mended.example/v1", "widgets"), |_| {});

    let states = async || {
        [
            digits.state().name(),
            forbidden.state().name(),
            absent.state().name(),
        ]
    };
    until_eq(states, ["Incomplete", "Forbidden", "Absent"]).await;
    assert_eq!(
        reaches(&cluster, State::Degraded).await.reason,
        Reason::CacheFailed
    );
    api.post(&path, &digit("later", "1")).await;
    until_eq(async || names(&digits), ["good", "later"]).await;

    api.patch(&format!("{path}/bad"), &json!({"data": {"value": "1"}}))
        .await;
    api.account("mended", rules(&["*"])).await;
    api.install_crd(&fixtures::open_crd(
        "widgets.mended.example",
        "Widget",
        "v1",
        "Cluster",
    ))
    .await;
    until_eq(states, ["Synced"; 3]).await;
    reaches(&cluster, State::Healthy).await;
}

#[tokio::test]
async fn a_slow_large_list_arrives_whole_and_limits_are_enforced() {
    let server = ApiServer::shared();
    let api = server.api();
    let proxy = Proxy::to(server.address);
    let (path, source) = playground(&api, "large").await;
    let padded = |number: usize| {
        let mut object = digit(&number.to_string(), "1");
        object["data"]["padding"] = json!(
            std::iter::repeat_with(fastrand::alphanumeric)
                .take(10_000)
                .collect::<String>()
        );
        object
    };
    api.post_all(&path, (0..40).map(padded)).await;
    api.shows(
        &format!("{path}?resourceVersion=0"),
        json!({"items": [{"metadata": {"name": "39"}}]}),
    )
    .await;
    let kubeconfig = Kubeconfig::of(&proxy.url(), "large");
    let impatient = |settings: &mut cluster_tracker::Settings| {
        settings.request_timeout = ms(1500);
        settings.keepalive_timeout = ms(20_000);
        settings.probe_timeout = ms(20_000);
    };
    let (tracker, cluster) = track(&kubeconfig, impatient).await;
    proxy.set(Fault::Throttle(100_000));
    let cache = cluster.watch::<Digit>(source.clone(), |_| {});
    let sizes = Mutex::new(BTreeSet::new());
    until(
        async || sizes.lock().insert(cache.all().len()),
        |_| cache.state().is_synced(),
    )
    .await;
    assert!(
        sizes.lock().is_subset(&[0, 40].into()) && cache.all().len() == 40,
        "no partial list is published"
    );
    assert!(proxy.bytes() < 400_000, "the list came compressed");
    assert_eq!(
        server
            .audit("large")
            .iter()
            .filter(|request| request.is_full_list())
            .count(),
        1
    );

    proxy.set(Fault::None);
    for (name, object, total, complaint) in [
        ("b", 5000, 1 << 20, "an object is larger"),
        ("c", 1 << 20, 100_000, "caches hold"),
    ] {
        let limit = |settings: &mut cluster_tracker::Settings| {
            (settings.max_object_bytes, settings.max_cache_bytes) = (object, total)
        };
        let cache = tracker
            .upsert(id(name), quick(&kubeconfig, limit))
            .watch::<Digit>(source.clone(), |_| {});
        let state = until(async || cache.state(), |state| state.problem().is_some()).await;
        assert!(
            state.problem().unwrap().contains(complaint) && cache.all().is_empty(),
            "{state:?}"
        );
    }
}
