//! What a real API server cannot be made to do.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cluster_tracker::{Reason, Source, State};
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

#[tokio::test]
async fn broken_lists_and_watches_are_reported_backed_off_and_never_published() {
    type Answer = fn() -> Reply;
    let partial: Answer = || {
        stalling(
            r#"{"metadata": {"resourceVersion": "7"}, "items": [{"metadata": {"name": "a"}, "data": {"value": "1"}},"#,
        )
    };
    let cases: [(Answer, Answer, &str); 6] = [
        (partial, || stalling(""), "no answer within"),
        (
            || {
                reply(
                    200,
                    r#"{"items": [{"metadata": {"name": "a"}, "data": {"value": "1"}}"#,
                )
            },
            || stalling(""),
            "unexpected JSON",
        ),
        (
            || {
                reply(
                    200,
                    r#"{"metadata": {"resourceVersion": "7"}, "items": [{"metadata": {}}]}"#,
                )
            },
            || stalling(""),
            "no name",
        ),
        (
            || reply(200, EMPTY_LIST),
            || reply(200, ""),
            "ends each watch at once",
        ),
        (|| reply(200, EMPTY_LIST), || reply(410, ""), "410"),
        (
            || reply(200, EMPTY_LIST),
            || stalling("hunter2\n"),
            "unexpected JSON",
        ),
    ];
    for (list, watch, complaint) in cases {
        let mock = Mock::new(move |line| {
            line.contains("/configmaps").then(|| {
                if line.contains("watch=") {
                    watch()
                } else {
                    list()
                }
            })
        })
        .await;
        let (_tracker, cluster) = track(&Kubeconfig::of(&mock.url(), "x"), |settings| {
            settings.request_timeout = ms(300)
        })
        .await;
        let started = std::time::Instant::now();
        let cache = cluster.watch::<Digit>(Source::new("v1", "configmaps"), |_| {});
        let health = reaches(&cluster, State::Degraded).await;
        assert!(
            health.message.contains(complaint) && !health.message.contains("hunter2"),
            "{health:?}"
        );
        probes(&cluster, 2).await;
        assert!(
            cache.all().is_empty()
                && mock.count("/configmaps") as u128 <= 8 + started.elapsed().as_millis() / 60
        );
        assert!(
            complaint != "410" || mock.count("NotOlderThan") > 0,
            "a 410 at the start of a watch causes a relist"
        );
    }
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
