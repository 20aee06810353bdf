use std::{path::Path, time::Duration};

use cluster_tracker::{
    Cluster, ClusterId, Health, Projection, Registration, Settings, State, Tracker,
};
use serde::Deserialize;
use testbed::{Hub, Kubeconfig, until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_hub-under-test");

/// Short enough for a quick test, and long enough for a busy machine.
const QUICK: [(&str, &str); 9] = [
    ("CLUSTERHUB_CONNECT_TIMEOUT", "2s"),
    ("CLUSTERHUB_PROBE_INTERVAL", "300ms"),
    ("CLUSTERHUB_PROBE_TIMEOUT", "3s"),
    ("CLUSTERHUB_KEEPALIVE_INTERVAL", "200ms"),
    ("CLUSTERHUB_KEEPALIVE_TIMEOUT", "2s"),
    ("CLUSTERHUB_BACKOFF_INITIAL", "100ms"),
    ("CLUSTERHUB_BACKOFF_MAX", "400ms"),
    ("CLUSTERHUB_RETRY_MAX", "1s"),
    ("CLUSTERHUB_CLUSTER_QPS", "200"),
];

pub async fn start_hub(kubeconfig: &Kubeconfig, args: &[&str]) -> Hub {
    Hub::start(Path::new(BINARY), kubeconfig, args, &QUICK).await
}

/// Runs the command line, and gives its exit code and all that it printed.
pub async fn command(args: &[&str]) -> (i32, String) {
    let output = tokio::process::Command::new(BINARY)
        .args(args)
        .env_remove("KUBECONFIG")
        .output()
        .await
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The library's counterpart of `QUICK`.
pub fn quick(kubeconfig: &Kubeconfig, adjust: impl FnOnce(&mut Settings)) -> Registration {
    let mut registration = Registration::new(kubeconfig.access());
    let settings = &mut registration.settings;
    settings.connect_timeout = ms(2000);
    settings.probe_interval = ms(300);
    settings.probe_timeout = ms(3000);
    settings.keepalive_interval = ms(200);
    settings.keepalive_timeout = ms(2000);
    settings.backoff_initial = ms(100);
    settings.backoff_max = ms(400);
    settings.qps = 200.0;
    adjust(settings);
    registration
}

pub fn id(name: &str) -> ClusterId {
    ClusterId::new("default", name)
}

/// A tracker with one healthy cluster, `a`.
pub async fn track(
    kubeconfig: &Kubeconfig,
    adjust: impl FnOnce(&mut Settings),
) -> (Tracker, Cluster) {
    let tracker = Tracker::default();
    let cluster = tracker.upsert(id("a"), quick(kubeconfig, adjust));
    reaches(&cluster, State::Healthy).await;
    (tracker, cluster)
}

pub async fn reaches(cluster: &Cluster, state: State) -> Health {
    until(async || cluster.health(), |health| health.state == state).await
}

/// Waits for this many more good probes: a way to let time pass that stretches on a slow machine.
pub async fn probes(cluster: &Cluster, count: usize) {
    for _ in 0..count {
        let last = cluster.health().last_success;
        until(async || cluster.health().last_success, |now| *now != last).await;
    }
}

/// A ConfigMap whose `value` is a digit.
#[derive(Debug, PartialEq, Deserialize)]
pub struct Digit {
    pub data: DigitData,
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct DigitData {
    pub value: char,
}

impl Projection for Digit {}

pub fn digit(name: &str, value: &str) -> serde_json::Value {
    serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}})
}

/// Makes a namespace, and gives the path of its ConfigMaps and the source that watches them.
pub async fn playground(api: &testbed::Api, name: &str) -> (String, cluster_tracker::Source) {
    api.namespace(name).await;
    (
        format!("/api/v1/namespaces/{name}/configmaps"),
        cluster_tracker::Source::new("v1", "configmaps").within(name),
    )
}
