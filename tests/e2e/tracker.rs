//! The library's tracker, transport and health.

use cluster_tracker::{Error, Reason, Settings, State, Tracker, TrackerOptions, Unavailable};
use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use serde_json::{Value, json};
use testbed::{
    ApiServer, Fault, Kubeconfig, Proxy,
    mock::{Mock, Reply, reply},
    until, until_eq,
};

use crate::support::*;

fn get(path: &str) -> http::Request<Vec<u8>> {
    http::Request::get(path).body(Vec::new()).unwrap()
}

/// The state that the breaker names, if it is what refused or cancelled the call.
async fn refusal(namespaces: &kube::Api<Namespace>) -> Option<State> {
    let error = namespaces.get("default").await.unwrap_err();
    Some(Unavailable::find(&error)?.state)
}

#[tokio::test]
async fn a_call_in_flight_is_cancelled_when_the_breaker_opens() {
    let proxy = Proxy::to(ApiServer::shared().address);
    // Only the probes can end the call in time: no ping is sent, and the deadline is far off.
    let only_probes = |settings: &mut Settings| {
        settings.keepalive_interval = ms(3_600_000);
        settings.request_timeout = ms(60_000);
        settings.failure_threshold = 1;
    };
    let (_tracker, cluster) = track(&Kubeconfig::of(&proxy.url(), "cancel"), only_probes).await;
    let namespaces = kube::Api::<Namespace>::all(cluster.client().unwrap());
    proxy.set(Fault::BlackHole);
    assert_eq!(refusal(&namespaces).await, Some(State::Unreachable));
}

#[tokio::test]
async fn a_kept_client_obeys_the_breaker_and_works_again_after_recovery() {
    let proxy = Proxy::to(ApiServer::shared().address);
    let (tracker, cluster) = track(&Kubeconfig::of(&proxy.url(), "breaker"), |_| {}).await;
    let namespaces = kube::Api::<Namespace>::all(tracker.client(&id("a")).unwrap());
    namespaces.get("default").await.unwrap();

    proxy.set(Fault::Refuse);
    reaches(&cluster, State::Unreachable).await;
    let refused = tracker.client(&id("a")).err().unwrap();
    assert!(refused.state == State::Unreachable && refused.next_attempt.is_some());
    assert_eq!(refusal(&namespaces).await, Some(State::Unreachable));

    proxy.set(Fault::None);
    reaches(&cluster, State::Healthy).await;
    namespaces.get("default").await.unwrap();
}

#[tokio::test]
async fn a_suspended_or_removed_cluster_is_announced_disconnected_and_refused() {
    let proxy = Proxy::to(ApiServer::shared().address);
    let (tracker, cluster) = track(&Kubeconfig::of(&proxy.url(), "suspend"), |_| {}).await;
    let _never_read = tracker.subscribe();
    let mut changes = tracker.subscribe();
    let namespaces = kube::Api::<Namespace>::all(cluster.client().unwrap());

    assert!(tracker.set_suspended(&id("a"), true));
    assert_eq!(changes.next().await, Some(id("a")));
    assert_eq!(refusal(&namespaces).await, Some(State::Suspended));
    until_eq(async || proxy.open_connections(), 0).await;

    tracker.remove(&id("a"));
    let refused = tracker.client(&id("a")).err().unwrap();
    assert_eq!(refused.reason, Reason::NotRegistered);
}

#[tokio::test]
async fn first_dials_that_hang_keep_no_later_cluster_from_its_own() {
    let server = ApiServer::shared();
    let tracker = Tracker::default();
    let hole = Proxy::to(server.address);
    hole.set(Fault::BlackHole);
    let dead = quick(&Kubeconfig::of(&hole.url(), "first-dials"), |settings| {
        settings.connect_timeout = ms(600_000)
    });
    let dead: Vec<_> = (0..200)
        .map(|number| tracker.upsert(id(&number.to_string()), dead.clone()))
        .collect();
    until(async || hole.dials().len(), |dials| *dials >= 64).await;

    let live = tracker.upsert(
        id("live"),
        quick(&Kubeconfig::of(&server.url(), "first-dials"), |_| {}),
    );
    reaches(&live, State::Healthy).await;
    until_eq(async || hole.dials().len(), 200).await;
    assert!(
        dead.iter()
            .all(|cluster| cluster.health().reason == Reason::Pending)
    );
}

#[tokio::test]
async fn a_request_to_probe_is_not_put_off_by_an_earlier_probe_out_of_turn() {
    let proxy = Proxy::to(ApiServer::shared().address);
    let rare_trials = |settings: &mut Settings| {
        settings.backoff_initial = ms(600_000);
        settings.backoff_max = ms(600_000);
        settings.failure_threshold = 1;
    };
    let (_tracker, cluster) = track(&Kubeconfig::of(&proxy.url(), "asked"), rare_trials).await;
    proxy.set(Fault::Refuse);
    reaches(&cluster, State::Unreachable).await;
    for _ in 0..2 {
        let before = cluster.health().consecutive_failures;
        cluster.probe_now();
        let failures = async || cluster.health().consecutive_failures;
        until(failures, |now| *now > before).await;
    }
}

#[tokio::test]
async fn a_request_to_probe_does_not_wait_for_a_trial_whose_dial_hangs() {
    let proxy = Proxy::to(ApiServer::shared().address);
    proxy.set(Fault::Refuse);
    let patient = |settings: &mut Settings| settings.connect_timeout = ms(600_000);
    let tracker = Tracker::default();
    let registration = quick(&Kubeconfig::of(&proxy.url(), "hanging"), patient);
    let cluster = tracker.upsert(id("a"), registration);
    reaches(&cluster, State::Unreachable).await;
    let dials = proxy.dials().len();
    proxy.set(Fault::BlackHole);
    until(async || proxy.dials().len(), |now| *now > dials).await;

    proxy.set(Fault::None);
    cluster.probe_now();
    reaches(&cluster, State::Healthy).await;
}

#[tokio::test]
async fn a_missed_ping_is_noticed_long_before_the_next_probe() {
    let proxy = Proxy::to(ApiServer::shared().address);
    let (_tracker, cluster) = track(&Kubeconfig::of(&proxy.url(), "ping"), |settings| {
        settings.probe_interval = ms(3_600_000)
    })
    .await;
    proxy.silence_open_connections();
    let steps = until(async || cluster.transitions(), |steps| steps.len() >= 3).await;
    let steps: Vec<_> = steps.iter().map(|step| (step.state, step.reason)).collect();
    assert_eq!(
        steps[1..],
        [
            (State::Degraded, Reason::ConnectionLost),
            (State::Healthy, Reason::Ready)
        ]
    );
}

#[tokio::test]
async fn a_reset_a_stall_and_a_slow_link_change_no_state() {
    let proxy = Proxy::to(ApiServer::shared().address);
    let patient = |settings: &mut Settings| {
        settings.probe_interval = ms(3_600_000);
        settings.keepalive_timeout = ms(9000);
        settings.probe_timeout = ms(9000);
    };
    let (_tracker, cluster) = track(&Kubeconfig::of(&proxy.url(), "blips"), patient).await;
    proxy.reset_open_connections();
    probes(&cluster, 1).await;
    for fault in [Fault::BlackHole, Fault::Delay(ms(300))] {
        proxy.set(fault);
        cluster.probe_now();
        let healing = async {
            tokio::time::sleep(ms(1000)).await;
            proxy.set(Fault::None);
        };
        tokio::join!(probes(&cluster, 1), healing);
    }
    assert_eq!((cluster.transitions().len(), proxy.dials().len()), (1, 2));
}

#[tokio::test]
async fn everything_shares_one_connection_and_stays_within_the_rate() {
    let server = ApiServer::shared();
    let proxy = Proxy::to(server.address);
    let limit = |settings: &mut Settings| {
        settings.qps = 20.0;
        settings.burst = 5;
    };
    let (_tracker, cluster) = track(&Kubeconfig::of(&proxy.url(), "rate"), limit).await;
    let cache = cluster.watch::<Digit>(playground(&server.api(), "rate").await.1, |_| {});
    until(async || cache.state(), |state| state.is_synced()).await;
    let started = jiff::Timestamp::now();
    for answer in
        join_all((0..45).map(|_| cluster.call::<Value>(get("/api/v1/namespaces/default")))).await
    {
        answer.unwrap();
    }
    let read = async || {
        server
            .audit("rate")
            .into_iter()
            .filter(|request| request.name == "default")
            .collect::<Vec<_>>()
    };
    let mut times: Vec<_> = until(read, |calls| calls.len() == 45)
        .await
        .iter()
        .map(|call| call.at)
        .collect();
    times.sort();
    for (before, at) in times.iter().enumerate() {
        assert!(
            before as f64 <= 5.0 + 20.0 * at.duration_since(started).as_secs_f64(),
            "request {before} came early"
        );
    }
    assert_eq!(proxy.dials().len(), 1);
}

#[tokio::test]
async fn a_full_wait_line_refuses_at_once_and_a_timeout_does_not_trip_the_cluster() {
    let stalling = || Reply {
        stalls: true,
        ..reply(200, "{")
    };
    let mock = Mock::new(move |line| line.contains("/slow").then(stalling)).await;
    let narrow = |settings: &mut Settings| {
        settings.concurrency = 2;
        settings.max_waiting = 2;
        settings.request_timeout = ms(500);
    };

    let (_tracker, cluster) = track(&Kubeconfig::of(&mock.url(), "x"), narrow).await;
    let errors = join_all((0..6).map(|_| cluster.call::<Value>(get("/api/v1/nodes/slow")))).await;
    let overloaded = errors
        .iter()
        .filter(|error| matches!(error, Err(Error::Overloaded)))
        .count();
    let timed_out = errors
        .iter()
        .filter(|error| matches!(error, Err(Error::Timeout(_))))
        .count();
    assert_eq!((overloaded, timed_out, mock.count("/slow")), (2, 4, 4));
    assert_eq!(cluster.transitions().len(), 1);
}

#[tokio::test]
async fn an_upgrade_gets_an_http1_connection_of_its_own() {
    let server = ApiServer::shared();
    let proxy = Proxy::to(server.address);
    let (_tracker, cluster) = track(&Kubeconfig::of(&proxy.url(), "exec"), |_| {}).await;
    // There is no kubelet to exec into, so a watch over a WebSocket shows the same upgrade.
    let mut request = get("/api/v1/namespaces?watch=true");
    for (name, value) in [
        ("connection", "Upgrade"),
        ("upgrade", "websocket"),
        ("origin", "https://localhost"),
        ("sec-websocket-version", "13"),
        ("sec-websocket-key", "dGhlIHNhbXBsZSBub25jZQ=="),
    ] {
        request.headers_mut().insert(name, value.parse().unwrap());
    }
    let response = cluster
        .client()
        .unwrap()
        .send(request.map(Into::into))
        .await
        .unwrap();
    assert_eq!(response.status(), 101);
    let mut socket = hyper_util::rt::TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    assert_eq!(
        tokio::io::AsyncReadExt::read_u8(&mut socket).await.unwrap(),
        0x81,
        "a text frame"
    );

    let pods = kube::Api::<Pod>::default_namespaced(cluster.client().unwrap());
    let refused = pods
        .exec("absent", ["true"], &Default::default())
        .await
        .err()
        .unwrap();
    assert!(
        refused.to_string().contains("not found"),
        "the server understood the exec: {refused}"
    );
}

#[tokio::test]
async fn over_http1_silent_watches_are_noticed_too() {
    let server = ApiServer::with_flags(&["--disable-http2-serving"]).await;
    let api = server.api();
    let proxy = Proxy::to(server.address);
    let (path, source) = playground(&api, "http1").await;
    let (_tracker, cluster) = track(&Kubeconfig::of(&proxy.url(), "http1"), |_| {}).await;
    let cache = cluster.watch::<Digit>(source, |_| {});
    until(async || cache.state(), |state| state.is_synced()).await;
    probes(&cluster, 3).await;
    assert!(
        (2..=3).contains(&proxy.dials().len()),
        "one for the probe, one for the watch, perhaps one for the list"
    );

    proxy.silence_open_connections();
    api.post(&path, &digit("late", "1")).await;
    until_eq(async || cache.len(), 1).await;
    assert_eq!(full_lists(&server, "http1"), 1);

    // Another cluster behind the same address is noticed, and so is its HTTP/2.
    proxy.retarget(ApiServer::shared().address);
    until_eq(async || (cache.len(), proxy.open_connections()), (0, 1)).await;
}

#[tokio::test]
async fn a_new_token_reaches_requests_and_watches_without_a_relist_or_a_redial() {
    let server = ApiServer::shared();
    let api = server.api();
    let proxy = Proxy::to(server.address);
    let (path, source) = playground(&api, "rotation").await;
    let rules = json!([
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch"]},
    ]);
    let old = api.account("old", rules.clone()).await;
    let new = api.account("new", rules).await;
    let (tracker, cluster) = track(&Kubeconfig::with_token(&proxy.url(), &old), |_| {}).await;
    assert!(cluster.health().credentials_expire_at.unwrap() > jiff::Timestamp::now());
    let cache = cluster.watch::<Digit>(source, |_| {});
    let client = cluster.client().unwrap();
    until(async || cache.state(), |state| state.is_synced()).await;
    let steps = cluster.transitions().len();

    tracker.upsert(
        id("a"),
        quick(&Kubeconfig::with_token(&proxy.url(), &new), |_| {}),
    );
    api.post(&path, &digit("after", "1")).await;
    client
        .request_text(get(&format!("{path}/after")))
        .await
        .unwrap();
    until_eq(async || cache.len(), 1).await;
    let verbs = async || {
        let requests = server
            .audit("system:serviceaccount:default:new")
            .into_iter();
        requests
            .filter(|request| request.resource == "configmaps")
            .map(|request| request.verb)
            .collect::<std::collections::BTreeSet<_>>()
    };
    until(verbs, |verbs| verbs.iter().eq(["get", "watch"])).await;
    assert_eq!(
        (proxy.dials().len(), cluster.transitions().len()),
        (1, steps)
    );
}

#[tokio::test]
async fn tasks_and_sockets_return_to_baseline_after_500_cycles() {
    let server = ApiServer::shared();
    let proxy = Proxy::to(server.address);
    let tracker = Tracker::default();
    let (_, source) = playground(&server.api(), "cycles").await;
    let _controller = tracker.run(
        crate::queue::Recorder::new(source, Default::default()),
        Default::default(),
    );
    let registration = quick(&Kubeconfig::of(&proxy.url(), "cycles"), |_| {});
    let tasks = async || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    };
    // The first cluster starts the tracker's timers, which are one task that stays.
    let baseline = tasks().await + 1;
    let cycle = async |round: usize| {
        let cluster = tracker.upsert(id("a"), registration.clone());
        // Removed before the dial, during it, and with a watch open.
        match round % 3 {
            0 => {}
            1 => tokio::time::sleep(ms(round as u64 % 5)).await,
            _ => {
                cluster.available().await.unwrap();
                cluster.client().unwrap().apiserver_version().await.unwrap();
                while !cluster.caches()[0].state.is_synced() {
                    tokio::time::sleep(ms(1)).await;
                }
            }
        }
        tracker.remove(&id("a"));
    };
    for round in 0..500 {
        cycle(round).await;
    }
    until_eq(async || proxy.open_connections(), 0).await;
    until(tasks, |count| *count <= baseline).await;
}

#[tokio::test]
async fn a_requested_probe_does_not_wait_behind_the_trials_of_dead_clusters() {
    let server = ApiServer::shared();
    let (nowhere, link) = (Proxy::to(server.address), Proxy::to(server.address));
    nowhere.set(Fault::Refuse);
    let mut options = TrackerOptions::default();
    options.dial_qps = 4.0;
    let tracker = Tracker::new(options);
    let add = |name: &str, link: &Proxy| {
        tracker.upsert(id(name), quick(&Kubeconfig::of(&link.url(), "hub"), |_| {}))
    };
    let returning = add("returning", &link);
    let dead = Vec::from_iter((0..60).map(|number| add(&format!("dead-{number}"), &nowhere)));
    reaches(&returning, State::Healthy).await;
    join_all(
        dead.iter()
            .map(|cluster| reaches(cluster, State::Unreachable)),
    )
    .await;
    let trials = || {
        dead.iter()
            .map(|cluster| cluster.health().consecutive_failures)
            .sum::<u32>()
    };
    let first = trials();
    until(async || trials(), |now| *now >= first + 4).await;
    link.set(Fault::Refuse);
    reaches(&returning, State::Unreachable).await;

    link.set(Fault::None);
    let before = trials();
    returning.probe_now();
    reaches(&returning, State::Healthy).await;
    assert!(trials() - before < 30, "{} went first", trials() - before);
}
