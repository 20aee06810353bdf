//! The library's caches.

use std::{collections::BTreeSet, iter::repeat_with, process::Command, sync::Arc};

use cluster_tracker::{
    Cache, CacheState, Cluster, Event, ObjectKey, Projection, Reason, Settings, Source, State,
    Tracker,
};
use parking_lot::Mutex;
use serde_json::json;
use testbed::{
    Api, ApiServer, Fault, Kubeconfig, Proxy, audit::Audited, fixtures, until, until_eq,
};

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
async fn a_handler_hears_only_of_changes_to_its_projection() {
    let server = ApiServer::shared();
    let api = server.api();
    let (path, source) = playground(&api, "projected").await;
    let (_tracker, cluster) = track(&Kubeconfig::of(&server.url(), "projected"), |_| {}).await;
    let (_cache, heard) = listen(&cluster, source).await;
    api.post(&path, &digit("a", "1")).await;
    for patch in [
        json!({"metadata": {"labels": {"beside": "the-point"}}}),
        json!({"data": {"value": "2"}}),
    ] {
        api.patch(&format!("{path}/a"), &patch).await;
    }
    until_eq(async || heard.lock().clone(), ["a=1", "a=2"]).await;
}

#[tokio::test]
async fn two_caches_share_one_list_and_then_only_renew_watches_of_varied_length() {
    let server = ApiServer::shared();
    let (_, source) = playground(&server.api(), "steady").await;
    let short = |settings: &mut Settings| {
        settings.min_watch_timeout = ms(3000);
        settings.request_timeout = ms(1500);
    };
    let (_tracker, cluster) = track(&Kubeconfig::of(&server.url(), "steady"), short).await;
    let _first = listen(&cluster, source.clone()).await;
    let _second = listen(&cluster, source).await;

    let read = async || {
        let mut requests = server.audit("steady");
        requests.retain(|request| request.resource == "configmaps");
        requests
    };
    let renewed_and_varied = |requests: &Vec<Audited>| {
        let lengths = BTreeSet::from_iter(requests.iter().filter_map(Audited::watch_seconds));
        requests.len() >= 4 && lengths.len() > 1
    };
    let requests = until(read, renewed_and_varied).await;
    let (list, watches) = requests.split_first().unwrap();
    assert!(list.verb == "list" && list.uri.contains("resourceVersion=0"));
    for watch in watches {
        assert!(watch.verb == "watch" && watch.uri.contains("allowWatchBookmarks=true"));
    }
    for pair in watches.windows(2) {
        let lasted = pair[1].at.duration_since(pair[0].at);
        assert!(
            lasted.as_millis() > 2900,
            "the request timeout ended a watch"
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
    assert_eq!(full_lists(server, "outage"), 1);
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
    until_eq(async || cache.len(), 151).await;
    server
        .restart(|data| shell(r#"rm -r "$1" && mv "$1.backup" "$1""#, data))
        .await;
    until_eq(async || names(&cache), ["kept"]).await;

    // The other cluster is ahead of our version and remembers every event since, so only its
    // identity differs.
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
async fn writes_give_the_stored_object_and_an_apply_takes_fields_over_from_other_managers() {
    let server = ApiServer::shared();
    let (_, source) = playground(&server.api(), "answers").await;
    let (_tracker, cluster) = track(&Kubeconfig::of(&server.url(), "answers"), |_| {}).await;
    let (cache, _) = listen(&cluster, source).await;
    let created = cache.create("answers", &digit("a", "1")).await.unwrap();
    let key = created.key();
    let patch = json!({"data": {"value": "2"}});
    let patched = cache.patch(key, &patch).await.unwrap();
    assert_eq!(patched.uid(), created.uid());
    assert_eq!([created.data.value, patched.data.value], ['1', '2']);

    let third = digit("a", "3");
    let forced = cache.apply(key, "late", &third).await.unwrap();
    assert_eq!(forced.data.value, '3');
}

#[tokio::test]
async fn a_bad_object_a_forbidden_kind_and_an_absent_one_spoil_only_themselves_until_mended() {
    #[derive(PartialEq, serde::Deserialize)]
    struct Any {}
    impl Projection for Any {}

    let server = ApiServer::shared();
    let api = server.api();
    let (path, source) = playground(&api, "mended").await;
    let rules = |resources: &[&str]| {
        json!([
            {"apiGroups": ["*"], "resources": resources, "verbs": ["list", "watch"]},
        ])
    };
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

/// Makes 40 objects of 10 kB each in a new namespace.
async fn large_objects(api: &Api, namespace: &str) -> Source {
    let (path, source) = playground(api, namespace).await;
    let padded = |number: usize| {
        let padding: String = repeat_with(fastrand::alphanumeric).take(10_000).collect();
        let mut object = digit(&number.to_string(), "1");
        object["data"]["padding"] = json!(padding);
        object
    };
    api.post_all(&path, (0..40).map(padded)).await;
    let from_the_servers_cache = format!("{path}?resourceVersion=0");
    until_eq(async || api.items(&from_the_servers_cache).await.len(), 40).await;
    source
}

#[tokio::test]
async fn a_slow_large_list_arrives_whole() {
    let server = ApiServer::shared();
    let proxy = Proxy::to(server.address);
    let source = large_objects(&server.api(), "large").await;
    let kubeconfig = Kubeconfig::of(&proxy.url(), "large");
    let impatient = |settings: &mut Settings| {
        settings.request_timeout = ms(1500);
        settings.keepalive_timeout = ms(20_000);
        settings.probe_timeout = ms(20_000);
    };
    let (_tracker, cluster) = track(&kubeconfig, impatient).await;
    proxy.set(Fault::Throttle(100_000));
    let cache = cluster.watch::<Digit>(source, |_| {});
    let sizes = Mutex::new(BTreeSet::new());
    until(
        async || sizes.lock().insert(cache.len()),
        |_| cache.state().is_synced(),
    )
    .await;
    assert!(
        sizes.lock().is_subset(&[0, 40].into()) && cache.len() == 40,
        "no partial list is published"
    );
    assert!(proxy.bytes() < 400_000, "the list came compressed");
    assert_eq!(full_lists(server, "large"), 1);
}

#[tokio::test]
async fn an_object_or_a_cache_past_its_limit_is_named_and_not_published() {
    let server = ApiServer::shared();
    let source = large_objects(&server.api(), "limits").await;
    let kubeconfig = Kubeconfig::of(&server.url(), "limits");
    let small_objects = quick(&kubeconfig, |settings| settings.max_object_bytes = 5000);
    let small_caches = quick(&kubeconfig, |settings| settings.max_cache_bytes = 100_000);
    for (registration, complaint) in [
        (small_objects, "an object is larger"),
        (small_caches, "caches hold"),
    ] {
        let tracker = Tracker::default();
        let cluster = tracker.upsert(id("a"), registration);
        let cache = cluster.watch::<Digit>(source.clone(), |_| {});
        let state = until(async || cache.state(), |state| state.problem().is_some()).await;
        assert!(state.problem().unwrap().contains(complaint), "{state:?}");
        assert!(cache.is_empty());
    }
}
