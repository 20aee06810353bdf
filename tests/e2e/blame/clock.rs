//! A step of the hub's wall clock changes no length, and stops no history.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use testbed::{Hub, Kubeconfig, Proxy, clock::WallClock, process::Scratch, until};

use super::{outage_of, outages};
use crate::support::*;

struct Site {
    link: Proxy,
    clock: WallClock,
    folder: Scratch,
    _server: std::sync::Arc<testbed::ApiServer>,
}

impl Site {
    async fn new() -> Self {
        let server = pooled_server().await;
        Self {
            link: Proxy::to(server.address),
            clock: WallClock::default(),
            folder: Scratch::default(),
            _server: server,
        }
    }

    async fn hub_of(&self, context: &str, timings: &Timings) -> Hub {
        let kubeconfig = Kubeconfig::default().with(context, &self.link.url(), admin("a"));
        let args = ["--standalone", "--state-dir", &self.folder.path("state")];
        start_hub_by(
            binary_with(&self.clock.variables()),
            timings,
            &kubeconfig,
            &args,
        )
        .await
    }

    async fn hub(&self, timings: &Timings) -> Hub {
        let hub = self.hub_of("a", timings).await;
        hub.reaches("a", "Healthy").await;
        hub
    }
}

fn hours_ahead(time: &Value) -> i64 {
    let time: Timestamp = time.as_str().unwrap().parse().unwrap();
    (time.duration_since(Timestamp::now()) + SignedDuration::from_mins(30)).as_hours()
}

/// The log has the system's time.
fn hours_ahead_in_the_log(hub: &Hub) -> i64 {
    let line = hub.process.log_lines().last().unwrap();
    hours_ahead(&serde_json::from_str::<Value>(&line).unwrap()["timestamp"])
}

#[track_caller]
fn assert_all_recent_and_short(recorded: &[Value], count: usize) {
    assert_eq!(recorded.len(), count, "{recorded:#?}");
    for outage in recorded {
        let length = outage["downSeconds"].as_i64().unwrap();
        assert!(
            (3..100).contains(&length) && hours_ahead(&outage["start"]) == 0,
            "{outage}"
        );
    }
}

#[tokio::test]
async fn a_clock_that_is_a_day_ahead_for_a_moment_changes_nothing() {
    let site = Site::new().await;
    let hub = site.hub(&Timings::default()).await;
    site.clock.set("+1d");
    outage_of(&hub, &site.link, 4).await;
    assert_eq!(hours_ahead_in_the_log(&hub), 24);
    assert_eq!(hours_ahead(&hub.cluster("a").await["since"]), 0);
    site.clock.set("+0");
    outage_of(&hub, &site.link, 4).await;
    assert_all_recent_and_short(&outages(&hub, "a").await, 2);
}

#[tokio::test]
async fn a_step_that_lasts_is_followed_there_and_back_and_no_record_is_lost() {
    let site = Site::new().await;
    let timings = Timings {
        clock_step: ms(1),
        ..Timings::default()
    };
    let hub = site.hub(&timings).await;
    outage_of(&hub, &site.link, 3).await;
    for (offset, hours) in [("+60d", 60 * 24), ("+0", 0)] {
        site.clock.set(offset);
        let ahead = async || hours_ahead(&hub.get("/api/v1/hub").await["now"]);
        until(ahead, |ahead| *ahead == hours).await;
        outage_of(&hub, &site.link, 3).await;
    }
    assert_all_recent_and_short(&outages(&hub, "a").await, 3);
}

#[tokio::test]
async fn what_was_stored_by_a_clock_that_was_ahead_does_not_stop_the_next_hub() {
    let site = Site::new().await;
    site.clock.set("+1d");
    let mut hub = site.hub(&Timings::default()).await;
    outage_of(&hub, &site.link, 3).await;
    hub.stop().await;
    site.clock.set("+0");
    let hub = site.hub(&Timings::default()).await;
    outage_of(&hub, &site.link, 3).await;
    assert_all_recent_and_short(&outages(&hub, "a").await, 2);
}

#[tokio::test]
async fn the_file_of_a_removed_context_goes_when_its_history_has_expired() {
    let site = Site::new().await;
    let files = async || {
        let all = std::fs::read_dir(site.folder.path("state/clusters")).unwrap();
        let names = all.map(|file| file.unwrap().file_name().into_string().unwrap());
        Vec::from_iter(names.filter(|name| name.starts_with("a-")))
    };
    let mut hub = site.hub(&Timings::default()).await;
    until(files, |names| names.len() == 1).await;
    hub.stop().await;
    let mut hub = site.hub_of("b", &Timings::default()).await;
    hub.probes("b", 3).await;
    hub.stop().await;
    assert_eq!(files().await.len(), 1);

    site.clock.set("+100d");
    let _hub = site.hub_of("b", &Timings::default()).await;
    until(files, Vec::is_empty).await;
}
