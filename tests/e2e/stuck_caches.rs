//! No error of a server, and no panic of a host, leaves a cache or a key stuck.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use cluster_tracker::{
    CacheState, IndexEntry, ObjectKey, Observer, Projection, QueueOptions, ReconcileReport,
    RequestReport, Settings, Source, Tracker, TrackerOptions,
};
use serde::Deserialize;
use serde_json::{Value, json};
use testbed::{
    ApiServer, Fault, Kubeconfig, Proxy,
    mock::{Mock, Reply, reply},
    until, until_eq,
};

use crate::{queue::Recorder, slow_links::bulky, support::*};

fn list(version: &str, items: Value) -> Reply {
    let list = json!({"metadata": {"resourceVersion": version}, "items": items});
    reply(200, list)
}

fn quiet_watch() -> Reply {
    Reply {
        stalls: true,
        ..reply(200, "")
    }
}

/// Checks that a server which answers so to a watch from a version that it has forgotten is listed
/// again.
async fn assert_relists_after(refusal: Reply) {
    let mock = Mock::new(move |line| {
        let is_stale = line.contains("resourceVersion=5");
        line.contains("/configmaps")
            .then(|| match line.contains("watch=") {
                true if is_stale => refusal.clone(),
                true => quiet_watch(),
                false if is_stale => list("9", json!([digit("new", "1")])),
                false => list("5", json!([])),
            })
    });
    let mock = mock.await;
    let (_tracker, cluster) = track(&Kubeconfig::of(&mock.url(), "x"), |_| {}).await;
    let cache = cluster.watch::<Digit>(Source::new("v1", "configmaps"), |_| {});
    until_eq(
        async || (cache.len(), cache.state()),
        (1, CacheState::Synced),
    )
    .await;
}

#[tokio::test]
async fn a_watch_error_without_a_code_causes_a_relist() {
    let as_calico_sends_it = json!({"type": "ERROR", "object": {
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "reason": "InternalError",
        "message": "too old resource version: 5 (9)",
    }});
    assert_relists_after(reply(200, format!("{as_calico_sends_it}\n"))).await;
}

#[tokio::test]
async fn a_watch_that_is_refused_or_ends_at_once_causes_a_relist() {
    assert_relists_after(reply(500, "")).await;
    assert_relists_after(reply(200, "")).await;
}

#[tokio::test]
async fn a_list_that_the_server_cuts_off_is_read_in_pages() {
    let server = ApiServer::with_flags(&["--request-timeout=4s"]).await;
    let link = Proxy::to(server.address);
    let (path, source) = playground(&server.api(), "pages").await;
    for number in 0..60 {
        let object = bulky(&format!("n{number}"), 50_000);
        server.api().post(&path, &object).await;
    }
    let kubeconfig = Kubeconfig::of(&link.url(), "pages").set("disable-compression", true);
    let (_tracker, cluster) = track(&kubeconfig, |_| {}).await;
    link.set(Fault::Throttle(400_000));
    let cache = cluster.watch::<Digit>(source, |_| {});
    until(async || cache.state(), |state| state.is_synced()).await;
    assert_eq!(cache.len(), 60);
    let requests = server.audit("pages");
    assert!(requests.iter().any(|one| one.uri.contains("continue=")));

    server.api().post(&path, &digit("watched", "1")).await;
    until_eq(async || cache.len(), 61).await;
}

#[tokio::test]
async fn pages_grow_again_after_a_list_that_was_cut_off_by_chance() {
    const OBJECTS: usize = 200;
    let mock = Mock::new(|line| {
        let number_after = |name: &str| -> Option<usize> {
            line.split_once(name)?.1.split('&').next()?.parse().ok()
        };
        if !line.contains("/configmaps") || line.contains("watch=") {
            return line.contains("watch=").then(quiet_watch);
        }
        let Some(limit) = number_after("limit=") else {
            let body = format!(r#"{{"items": [{},"#, digit("n0", "1"));
            return Some(Reply {
                body,
                ..quiet_watch()
            });
        };
        let start = number_after("continue=").unwrap_or(0);
        let end = OBJECTS.min(start + limit);
        let items: Value = (start..end).map(|n| digit(&format!("n{n}"), "1")).collect();
        let next = (end < OBJECTS).then(|| end.to_string());
        let metadata = json!({"resourceVersion": "5", "continue": next});
        Some(reply(200, json!({"metadata": metadata, "items": items})))
    });
    let mock = mock.await;
    let impatient = |settings: &mut Settings| settings.request_timeout = ms(1000);
    let (_tracker, cluster) = track(&Kubeconfig::of(&mock.url(), "x"), impatient).await;
    let cache = cluster.watch::<Digit>(Source::new("v1", "configmaps"), |_| {});
    until_eq(async || cache.len(), OBJECTS).await;
    assert!(mock.count("continue=") < 12);
}

#[tokio::test]
async fn the_check_after_a_reconnect_has_no_selector_to_scan_for() {
    let server = ApiServer::shared();
    let link = Proxy::to(server.address);
    let (_, source) = playground(&server.api(), "no-scan").await;
    let (_tracker, cluster) = track(&Kubeconfig::of(&link.url(), "no-scan"), |_| {}).await;
    let source = source.labelled(kube::core::Expression::Exists("rare".into()));
    let cache = cluster.watch::<Digit>(source, |_| {});
    until(async || cache.state(), |state| state.is_synced()).await;
    link.reset_open_connections();
    let check = async || {
        let mut requests = server.audit("no-scan").into_iter();
        requests.find(|one| one.uri.contains("limit=1"))
    };
    let check = until(check, Option::is_some).await.unwrap();
    assert!(!check.uri.contains("rare"), "{}", check.uri);
}

#[tokio::test]
async fn a_working_fallback_version_outlasts_errors_of_the_preferred_one() {
    const PREFERRED: &str = "/apis/projectcalico.org/v3/hostendpoints";
    const FALLBACK: &str = "/apis/crd.projectcalico.org/v1/hostendpoints?resourceVersion=0";
    let is_failing = Arc::new(AtomicBool::new(false));
    let failing = is_failing.clone();
    let mock = Mock::new(move |line| match line {
        _ if line.contains(PREFERRED) && failing.load(SeqCst) => Some(reply(503, "")),
        _ if line.contains("/readyz") => None,
        _ if line.contains("/apis/projectcalico.org/") => Some(reply(404, "")),
        _ if line.contains("watch=") => Some(quiet_watch()),
        _ => Some(list("5", json!([]))),
    });
    let mock = mock.await;
    let args = ["--standalone", "--host-endpoints"];
    let hub = start_hub(&Kubeconfig::of(&mock.url(), "x"), &args).await;
    let ready = json!({"conditions": [{"type": "HostEndpointsReady", "status": "True"}]});
    hub.cluster_shows("default", ready.clone()).await;

    is_failing.store(true, SeqCst);
    let failed =
        json!({"caches": [{"resource": "hostendpoints.projectcalico.org", "state": "Failed"}]});
    hub.cluster_shows("default", failed).await;
    hub.probes("default", 2).await;
    let cluster = hub.cluster("default").await;
    assert!(testbed::api::contains(&cluster, &ready), "{cluster}");
    assert_eq!(mock.count(FALLBACK), 1);
}

/// Panics in every comparison, and when it is asked for the indexes of a 9.
#[derive(Deserialize)]
struct Touchy {
    data: DigitData,
}

impl PartialEq for Touchy {
    fn eq(&self, _: &Self) -> bool {
        panic!("as the test asks")
    }
}

impl Projection for Touchy {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        assert_ne!(self.data.value, '9', "as the test asks");
        Vec::new()
    }
}

#[tokio::test]
async fn a_projection_that_panics_marks_its_cache_and_stops_no_watch() {
    let server = ApiServer::shared();
    let api = server.api();
    let (path, source) = playground(&api, "touchy").await;
    api.post(&path, &digit("one", "1")).await;
    let (_tracker, cluster) = track(&Kubeconfig::of(&server.url(), "touchy"), |_| {}).await;
    let cache = cluster.watch::<Touchy>(source, |_| {});
    until(async || cache.state(), |state| state.is_synced()).await;

    let one = format!("{path}/one");
    api.patch(&one, &digit("one", "9")).await;
    let is_incomplete = |state: &CacheState| matches!(state, CacheState::Incomplete(_));
    until(async || cache.state(), is_incomplete).await;

    api.patch(&one, &digit("one", "2")).await;
    until(async || cache.state(), |state| state.is_synced()).await;
    let stored = cache.get(&ObjectKey::new("touchy", "one")).unwrap();
    assert_eq!(stored.data.value, '2');
}

#[derive(Default)]
struct Clumsy {
    reconciles: AtomicUsize,
}

impl Observer for Clumsy {
    fn request(&self, _: &RequestReport) {
        panic!("as the test asks")
    }

    fn enqueued(&self, _: &'static str) {
        panic!("as the test asks")
    }

    fn reconciled(&self, _: &ReconcileReport) {
        self.reconciles.fetch_add(1, SeqCst);
        panic!("as the test asks")
    }
}

#[tokio::test]
async fn an_observer_that_panics_stops_no_watch_and_no_key() {
    let server = ApiServer::shared();
    let (path, source) = playground(&server.api(), "clumsy").await;
    server.api().post(&path, &digit("one", "1")).await;
    let observer = Arc::new(Clumsy::default());
    let mut options = TrackerOptions::default();
    options.observer = observer.clone();
    let tracker = Tracker::new(options);
    let _controller = tracker.run(
        Recorder::new(source, Arc::default()),
        QueueOptions::default(),
    );
    let kubeconfig = Kubeconfig::of(&server.url(), "clumsy");
    tracker.upsert(id("a"), quick(&kubeconfig, |_| {}));
    until_eq(async || observer.reconciles.load(SeqCst), 1).await;

    let one = format!("{path}/one");
    server.api().patch(&one, &digit("one", "2")).await;
    until_eq(async || observer.reconciles.load(SeqCst), 2).await;
}
