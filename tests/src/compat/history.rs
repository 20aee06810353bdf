//! What a hub reports of a cluster's past, so that a later hub can be held to the same report.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Hub, until};

pub const DAY: i64 = 24 * 3600;
/// Of a time in seconds since the epoch, until the year 2286.
const EPOCH_DIGITS: usize = 10;

/// Times are seconds since the epoch.
#[derive(Debug, PartialEq, Deserialize, Serialize)]
pub struct Report {
    cluster: String,
    since: i64,
    pub until: i64,
    pub outages: Vec<Value>,
    totals: Value,
}

pub fn now() -> i64 {
    Timestamp::now().as_second()
}

impl Report {
    /// The last week of a cluster of the namespace `default`.
    pub async fn of_last_week(hub: &Hub, cluster: &str) -> Self {
        let today = now() / DAY * DAY;
        Self::ask(hub, cluster, today - 7 * DAY, now()).await
    }

    async fn ask(hub: &Hub, cluster: &str, since: i64, until: i64) -> Self {
        let time = |second: i64| Timestamp::from_second(second).unwrap();
        let range = format!("since={}&until={}", time(since), time(until));
        let path = format!("/api/v1/clusters/default/{cluster}/outages?{range}");
        let mut outages = hub.items(&path).await;
        for outage in &mut outages {
            for field in ["start", "end"] {
                let time = outage[field].as_str().map(str::parse::<Timestamp>);
                outage[field] = json!(time.map(|time| time.unwrap().as_second()));
            }
        }
        let all = hub.items(&format!("/api/v1/availability?{range}")).await;
        let own = all.into_iter().find(|item| item["name"] == cluster);
        let own = own.unwrap_or_default();
        let fields = [
            "upSeconds",
            "downSeconds",
            "expectedSeconds",
            "unobservedSeconds",
            "outages",
        ];
        Self {
            cluster: cluster.into(),
            since,
            until,
            outages,
            totals: Value::from_iter(fields.map(|field| (field, own[field].clone()))),
        }
    }

    /// Checks that this hub reports the same for the same time.
    pub async fn assert_is_given_by(&self, hub: &Hub) {
        let given = Self::ask(hub, &self.cluster, self.since, self.until).await;
        assert_eq!(given, *self);
    }

    /// Waits until the shifts that `read` gives cover the time of this report.
    pub async fn until_covered_by(&self, read: impl AsyncFn() -> String) {
        let last_end = async || {
            let stored: Value = serde_json::from_str(&read().await).ok()?;
            stored["shifts"].as_array()?.last()?[1].as_i64()
        };
        until(last_end, |end| *end >= Some(self.until)).await;
    }
}

/// Moves a recording forward by whole days, to within a day of now. The hub keeps only 40 days, so
/// there would otherwise soon be nothing left to compare.
#[derive(Clone, Copy)]
pub struct Redating {
    seconds: i64,
}

impl Redating {
    pub fn of(report: &Report) -> Self {
        Self {
            seconds: (now() - report.until) / DAY * DAY,
        }
    }

    /// Moves every number that is a time, and leaves all else as it was written.
    pub fn text(self, text: &str) -> String {
        let characters = Vec::from_iter(text.chars());
        let runs = characters.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let moved = |run: String| match run.parse::<i64>() {
            Ok(time) if run.len() == EPOCH_DIGITS => (time + self.seconds).to_string(),
            _ => run,
        };
        runs.map(String::from_iter).map(moved).collect()
    }

    pub fn report(self, report: &Report) -> Report {
        serde_json::from_str(&self.text(&json!(report).to_string())).unwrap()
    }
}
