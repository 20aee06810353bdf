//! What a real API server cannot be made to do.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use cluster_tracker::{Reason, Settings, Source, State};
use serde_json::{Value, json};
use testbed::{
    Kubeconfig,
    mock::{Mock, Reply, reply},
    until,
};

use crate::support::*;

const EMPTY_LIST: &str = r#"{"metadata": {"resourceVersion": "7"}, "items": null}"#;

fn stalling(body: &str) -> Reply {
    Reply {
        stalls: true,
        ..reply(200, body)
    }
}

async fn serving_config_maps(list: Reply, watch: Reply) -> Mock {
    let answer = move |line: &str| {
        let reply = if line.contains("watch=") {
            &watch
        } else {
            &list
        };
        line.contains("/configmaps").then(|| reply.clone())
    };
    Mock::new(answer).await
}

/// Checks that a cache whose server answers like this says why, backs off and publishes nothing.
async fn assert_is_reported(list: Reply, watch: Reply, complaint: &str) -> Mock {
    let mock = serving_config_maps(list, watch).await;
    let impatient = |settings: &mut Settings| settings.request_timeout = ms(300);
    let (_tracker, cluster) = track(&Kubeconfig::of(&mock.url(), "x"), impatient).await;
    let started = std::time::Instant::now();
    let cache = cluster.watch::<Digit>(Source::new("v1", "configmaps"), |_| {});
    let message = reaches(&cluster, State::Degraded).await.message;
    assert!(message.contains(complaint), "{message}");
    assert!(!message.contains("hunter2"), "{message}");

    probes(&cluster, 2).await;
    assert!(cache.is_empty());
    let allowed_by_backoff = 8 + started.elapsed().as_millis() / 60;
    assert!(mock.count("/configmaps") as u128 <= allowed_by_backoff);
    mock
}

#[tokio::test]
async fn a_list_that_stalls_breaks_off_or_lacks_a_name_is_never_published() {
    let one_item = r#""items": [{"metadata": {"name": "a"}, "data": {"value": "1"}}"#;
    let version = r#""metadata": {"resourceVersion": "7"}"#;
    let stalls = stalling(&format!("{{{version}, {one_item},"));
    let breaks_off = reply(200, format!("{{{one_item}"));
    let nameless = json!({"metadata": {"resourceVersion": "7"}, "items": [{"metadata": {}}]});
    assert_is_reported(stalls, stalling(""), "no answer within").await;
    assert_is_reported(breaks_off, stalling(""), "unexpected JSON").await;
    assert_is_reported(reply(200, nameless), stalling(""), "no name").await;
}

#[tokio::test]
async fn a_watch_that_ends_at_once_or_is_no_json_is_backed_off() {
    let list = || reply(200, EMPTY_LIST);
    assert_is_reported(list(), reply(200, ""), "ends each watch at once").await;
    assert_is_reported(list(), stalling("hunter2\n"), "unexpected JSON").await;
}

#[tokio::test]
async fn a_list_that_drips_is_reported_until_it_has_arrived() {
    let list = Reply {
        drips: Some(ms(100)),
        ..reply(200, EMPTY_LIST)
    };
    let mock = serving_config_maps(list, stalling("")).await;
    let impatient = |settings: &mut Settings| settings.request_timeout = ms(600);
    let (_tracker, cluster) = track(&Kubeconfig::of(&mock.url(), "x"), impatient).await;
    let cache = cluster.watch::<Digit>(Source::new("v1", "configmaps"), |_| {});
    let message = reaches(&cluster, State::Degraded).await.message;
    assert!(
        message.contains("configmaps: the list arrives too slowly"),
        "{message}"
    );
    reaches(&cluster, State::Healthy).await;
    until(async || cache.state(), |state| state.is_synced()).await;
}

#[tokio::test]
async fn a_watch_that_floods_takes_turns_with_other_work_and_is_reported_while_it_lasts() {
    const EVENTS: usize = 25_000;
    let event = |number: usize| {
        let mut object = digit("a", &(number % 10).to_string());
        object["metadata"]["resourceVersion"] = (10 + number).to_string().into();
        format!("{}\n", json!({"type": "MODIFIED", "object": object}))
    };
    let flood = String::from_iter((0..EVENTS).map(event));
    let mock = serving_config_maps(reply(200, EMPTY_LIST), stalling(&flood)).await;
    let (_tracker, cluster) = track(&Kubeconfig::of(&mock.url(), "x"), |_| {}).await;
    let handled = Arc::new(AtomicUsize::new(0));
    let counter = handled.clone();
    let _cache = cluster.watch::<Digit>(Source::new("v1", "configmaps").optional(), move |_| {
        counter.fetch_add(1, SeqCst);
    });

    // This runtime has one thread, so the task sees each turn that the watch takes.
    let other_work = tokio::spawn(async move {
        let mut longest_turn = 0;
        while handled.load(SeqCst) < EVENTS {
            let before = handled.load(SeqCst);
            tokio::task::yield_now().await;
            longest_turn = longest_turn.max(handled.load(SeqCst) - before);
        }
        longest_turn
    });
    let longest_turn = other_work.await.unwrap();
    assert!(longest_turn < 1000, "{longest_turn} events in a row");
    let message = reaches(&cluster, State::Degraded).await.message;
    assert!(
        message.contains("configmaps: the watch floods"),
        "{message}"
    );
    reaches(&cluster, State::Healthy).await;
}

#[tokio::test]
async fn a_410_at_the_start_of_a_watch_causes_a_relist() {
    let mock = assert_is_reported(reply(200, EMPTY_LIST), reply(410, ""), "410").await;
    assert!(mock.count("NotOlderThan") > 0);
}

#[tokio::test]
async fn retry_after_is_honoured_within_the_deadline_and_no_write_is_replayed_blindly() {
    let seen = AtomicUsize::new(0);
    let mock = Mock::new(move |line| {
        let (code, seconds) = match line.rsplit('/').next()? {
            "once" if seen.fetch_add(1, SeqCst) == 0 => (429, 1),
            "timeout" => (504, 1),
            "long" => (429, 3600),
            _ => return None,
        };
        Some(Reply {
            retry_after: Some(seconds),
            ..reply(code, "")
        })
    });
    let mock = mock.await;
    let (_tracker, cluster) = track(&Kubeconfig::of(&mock.url(), "x"), |_| {}).await;
    let post = async |name: &str| {
        let request = http::Request::post(format!("/api/v1/{name}"))
            .body(b"{}".to_vec())
            .unwrap();
        (
            cluster
                .call::<Value>(request)
                .await
                .map_err(|error| error.code()),
            mock.count(name),
        )
    };
    assert_eq!(post("once").await, (Ok(json!({})), 2));
    assert_eq!(post("timeout").await, (Err(Some(504)), 1));
    assert_eq!(post("long").await, (Err(Some(429)), 1));
    let steps = until(async || cluster.transitions(), |steps| steps.len() == 3).await;
    assert_eq!(
        (steps[1].state, steps[1].reason, steps[2].state),
        (State::Degraded, Reason::Throttled, State::Healthy)
    );
}
