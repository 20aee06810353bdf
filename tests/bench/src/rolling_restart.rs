//! Whether clusters go unobserved while a Deployment replaces its two replicas.

use std::{collections::HashMap, path::Path};

use futures::future::join_all;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use testbed::{Api, Hub};

use crate::{
    fleet::{self, reach, synced},
    managed::{Management, is_complete},
    report::{Report, now, pause},
};

const FLEET: usize = 1000;
const SECONDS_BETWEEN_LOOKS: f64 = 0.2;

#[derive(Default, Deserialize)]
struct List {
    items: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    stale: bool,
    probe: Probe,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Probe {
    /// Only the replica that has the cluster knows it.
    last_success: Option<String>,
}

/// For each cluster, when a replica last showed it as current by a probe of its own.
#[derive(Default)]
struct Sightings {
    last: HashMap<String, f64>,
    longest_gap: f64,
}

impl Sightings {
    async fn look(&mut self, replicas: &[Api]) {
        let list = async |replica: &Api| {
            // One that has ended gives none.
            serde_json::from_value::<List>(replica.get("/api/v1/clusters").await)
                .unwrap_or_default()
        };
        let lists = join_all(replicas.iter().map(list)).await;
        let at = now();
        for cluster in lists.into_iter().flat_map(|list| list.items) {
            if !cluster.stale && cluster.probe.last_success.is_some() {
                let last = self.last.insert(cluster.name, at).unwrap_or(at);
                self.longest_gap = self.longest_gap.max(at - last);
            }
        }
    }
}

pub async fn run(binary: &Path, report: &mut Report) {
    let (management, server) = tokio::join!(Management::new(binary), fleet::server(10));
    management.register(0..FLEET, |_| server.url()).await;
    let replicas = Mutex::new(Vec::new());
    let start = async |name: &str| {
        let hub = management.replica(binary, name, &[]).await;
        replicas.lock().push(Api::clone(&hub));
        hub.shows("/readyz", json!("ok\n")).await;
        hub
    };
    let is_settled = async |hubs: [&Hub; 2]| {
        reach(FLEET, async || management.count(is_complete)).await;
        for hub in hubs {
            reach(FLEET, async || synced(hub).await).await;
        }
        pause(10.0).await;
    };
    let (mut first, mut second) = tokio::join!(start("old-1"), start("old-2"));
    is_settled([&first, &second]).await;

    let mut sightings = Sightings::default();
    let looking = async {
        loop {
            let replicas = replicas.lock().clone();
            sightings.look(&replicas).await;
            pause(SECONDS_BETWEEN_LOOKS).await;
        }
    };
    // As with `maxSurge: 1`: each new pod that is ready ends an old one, and the next starts at once.
    let rolling = async {
        pause(1.0).await;
        let started = now();
        let third = start("new-1").await;
        let replace_second = async {
            let fourth = start("new-2").await;
            second.stop().await;
            fourth
        };
        let ((), fourth) = tokio::join!(first.stop(), replace_second);
        let seconds = now() - started;
        is_settled([&third, &fourth]).await;
        seconds
    };
    let seconds = tokio::select! {
        seconds = rolling => seconds,
        never = looking => never,
    };

    assert_eq!(sightings.last.len(), FLEET);
    let gap = sightings.longest_gap;
    report.one(
        "the longest time between two sightings of one of 1,000 clusters",
        gap,
        "s",
        Some(("2 s", gap <= 2.0)),
    );
    report.one("the whole rolling restart", seconds, "s", None);
}
