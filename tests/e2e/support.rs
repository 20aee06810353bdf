//! What all the tests share: quick timings, and ways to start a hub or a tracker with them.

use std::{path::Path, process::Command, sync::Arc, time::Duration};

use cluster_tracker::{
    Cluster, ClusterId, Health, Projection, Registration, Settings, State, Tracker,
};
pub use clusterhub_core::config::timings::Timings;
use http_body_util::BodyExt;
use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
use serde::Deserialize;
use serde_json::{Value, json};
use testbed::{Api, ApiServer, Hub, Kubeconfig, pki::AUTHORITY, server::certificate_user, until};
use tokio::time::timeout;

pub const BINARY: &str = env!("CARGO_BIN_EXE_hub-under-test");
const TIMINGS: &str = "HUB_UNDER_TEST_TIMINGS";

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

/// A server that is this test's alone, with the hub's CRDs.
pub async fn pooled_server() -> Arc<ApiServer> {
    testbed::pool::server(Path::new(BINARY)).await
}

pub async fn start_hub(kubeconfig: &Kubeconfig, args: &[&str]) -> Hub {
    start_hub_with(&Timings::default(), kubeconfig, args).await
}

/// The same with shorter waits where no flag sets them.
pub async fn start_hub_with(timings: &Timings, kubeconfig: &Kubeconfig, args: &[&str]) -> Hub {
    start_hub_by(Command::new(BINARY), timings, kubeconfig, args).await
}

/// The same, by a command that may have variables or limits of its own.
pub async fn start_hub_by(
    command: Command,
    timings: &Timings,
    kubeconfig: &Kubeconfig,
    args: &[&str],
) -> Hub {
    let timings = json!(timings).to_string();
    let env = [&QUICK[..], &[(TIMINGS, &timings)]].concat();
    Hub::start_with(command, kubeconfig, args, &env).await
}

pub fn binary_with_open_files(limit: usize) -> Command {
    let mut command = Command::new("sh");
    let script = format!(r#"ulimit -n {limit} && exec "$0" "$@""#);
    command.args(["-c", &script, BINARY]);
    command
}

pub fn raise_limit_on_open_files() {
    let maximum = getrlimit(Nofile).maximum;
    let current = maximum;
    setrlimit(Nofile, Rlimit { current, maximum }).unwrap();
}

pub fn binary_with(variables: &[(&str, &str)]) -> Command {
    let mut command = Command::new(BINARY);
    command.envs(variables.iter().copied());
    command
}

/// Runs the command line, and gives its exit code and all that it printed.
pub async fn command(args: &[&str]) -> (i32, String) {
    command_with_variables(&[], args).await
}

/// The same for a command that will wait for the hub in vain.
pub async fn impatient_command(args: &[&str]) -> (i32, String) {
    let timings = Timings {
        command_wait: ms(2000),
        ..Timings::default()
    };
    command_with_variables(&[(TIMINGS, &json!(timings).to_string())], args).await
}

pub async fn command_with_variables(variables: &[(&str, &str)], args: &[&str]) -> (i32, String) {
    let output = tokio::process::Command::new(BINARY)
        .envs(variables.iter().copied())
        .args(args)
        .env_remove("KUBECONFIG")
        .kill_on_drop(true)
        .output()
        .await
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

/// A kubeconfig's user who may do everything.
pub fn admin(name: &str) -> Value {
    certificate_user(&AUTHORITY.issue(name))
}

/// The resolver library refuses a label of more than 63 letters, so no query leaves the machine.
pub fn unresolvable_url() -> String {
    format!("https://{}.invalid", "x".repeat(64))
}

#[track_caller]
pub fn assert_says(text: &Value, words: &str) {
    assert!(
        text.as_str().unwrap().contains(words),
        "{text} lacks {words:?}"
    );
}

/// The hub's stream of server-sent events.
pub struct EventStream {
    body: kube::client::Body,
    received: String,
}

impl EventStream {
    pub async fn open(api: &Api) -> Self {
        let response = api.open("GET", "/api/v1/events", None).await.unwrap();
        Self {
            body: response.into_body(),
            received: String::new(),
        }
    }

    /// Waits for `text`, and gives all that has come so far.
    pub async fn until(&mut self, text: &str) -> &str {
        while !self.received.contains(text) {
            let frame = timeout(ms(60_000), self.body.frame()).await;
            let data = frame.unwrap().unwrap().unwrap().into_data().unwrap();
            self.received += std::str::from_utf8(&data).unwrap();
        }
        &self.received
    }
}

pub fn full_lists(server: &ApiServer, user: &str) -> usize {
    let requests = server.audit(user);
    requests.iter().filter(|one| one.is_full_list()).count()
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The library's counterpart of `QUICK`.
pub fn quick(kubeconfig: &Kubeconfig, adjust: impl FnOnce(&mut Settings)) -> Registration {
    let mut settings = Settings::default()
        .with_connect_timeout(ms(2000))
        .with_probe_interval(ms(300))
        .with_probe_timeout(ms(3000))
        .with_keepalive_interval(ms(200))
        .with_keepalive_timeout(ms(2000))
        .with_backoff_initial(ms(100))
        .with_backoff_max(ms(400))
        .with_qps(200.0);
    adjust(&mut settings);
    Registration::new(kubeconfig.access()).with_settings(settings)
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

/// Checks that a cluster has been in no state but `Healthy` since it connected.
#[track_caller]
pub fn assert_no_alarm(cluster: &Cluster) {
    let mut alarms = cluster.transitions();
    alarms.retain(|step| !matches!(step.state, State::Connecting | State::Healthy));
    assert!(alarms.is_empty(), "{alarms:#?}");
}

/// The same for every cluster of a hub, by its log.
#[track_caller]
pub fn assert_no_warning(hub: &Hub) {
    let log = hub.process.log();
    let warnings: Vec<&str> = log
        .lines()
        .filter(|line| line.contains(r#""WARN""#) && line.contains("default/"))
        .collect();
    assert!(warnings.is_empty(), "{warnings:#?}");
}

pub async fn create(
    cluster: &Cluster,
    collection: &str,
    object: &Value,
) -> Result<Value, cluster_tracker::Error> {
    let request = http::Request::post(collection).header("content-type", "application/json");
    cluster
        .call(request.body(object.to_string().into_bytes()).unwrap())
        .await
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

pub fn digit(name: &str, value: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name},
        "data": {"value": value},
    })
}

/// Makes a namespace, and gives the path of its ConfigMaps and the source that watches them.
pub async fn playground(api: &Api, name: &str) -> (String, cluster_tracker::Source) {
    api.namespace(name).await;
    (
        format!("/api/v1/namespaces/{name}/configmaps"),
        cluster_tracker::Source::new("v1", "configmaps").within(name),
    )
}
