//! The library's queues.

use std::sync::Arc;

use cluster_tracker::{
    Action, BoxError, Cache, Cluster, Controller, Event, Priority, Queue, QueueOptions, Reconciler,
    Source, State, Tracker,
};
use parking_lot::Mutex;
use testbed::{ApiServer, Fault, Kubeconfig, Proxy, until, until_eq};

use crate::support::*;

type Runs = Arc<Mutex<Vec<String>>>;

/// Makes one live request a key, and notes `cluster/key` when that works.
pub struct Recorder(Source, Runs);

impl Recorder {
    pub fn new(source: Source, runs: Runs) -> Self {
        Self(source, runs)
    }
}

impl Reconciler for Recorder {
    const NAME: &'static str = "recorder";
    type Key = String;
    type State = Cache<Digit>;

    fn attach(&self, _: &Cluster, queue: &Queue<String>) -> Cache<Digit> {
        queue.watch(self.0.clone(), |queue, event| {
            if let Event::Changed(change) = event {
                queue.add(change.key.name().into(), change.priority);
            }
        })
    }

    async fn reconcile(
        &self,
        cluster: &Cluster,
        _: &Cache<Digit>,
        key: &String,
    ) -> Result<Action, BoxError> {
        if !key.starts_with("local") {
            cluster.client()?.apiserver_version().await?;
        }
        self.1.lock().push(format!("{}/{key}", cluster.id().name()));
        match key.as_str() {
            "panic" => panic!("as the test asks"),
            "hang" => std::future::pending().await,
            _ => Ok(Action::Done),
        }
    }
}

fn count(runs: &Runs, prefix: &str) -> usize {
    runs.lock()
        .iter()
        .filter(|run| run.starts_with(prefix))
        .count()
}

#[tokio::test]
async fn dead_clusters_hold_up_nobody_and_their_parked_work_runs_once_on_recovery() {
    let server = ApiServer::shared();
    let runs = Runs::default();
    let tracker = Tracker::default();
    let (_, source) = playground(&server.api(), "parking").await;
    let controller = tracker.run(Recorder(source, runs.clone()), QueueOptions::default());
    let proxy = Proxy::to(server.address);
    // Its verdict takes an hour, so the healthy cluster is served while this one's calls still
    // hang.
    let undecided = |settings: &mut cluster_tracker::Settings| {
        settings.keepalive_timeout = ms(3_600_000);
        settings.probe_timeout = ms(3_600_000);
        settings.request_timeout = ms(3_600_000);
    };
    let dead = tracker.upsert(
        id("dead"),
        quick(&Kubeconfig::of(&proxy.url(), "parking"), undecided),
    );
    let live = tracker.upsert(
        id("live"),
        quick(&Kubeconfig::of(&server.url(), "parking"), |_| {}),
    );
    until(async || dead.caches(), |caches| caches[0].state.is_synced()).await;
    let add = |name: &str| {
        let queue = controller.queue(&id(name)).unwrap();
        for key in 0..20 {
            queue.add(key.to_string(), Priority::Fresh);
        }
    };

    proxy.set(Fault::BlackHole);
    add("dead");
    until_eq(async || dead.queues()[0].running, 4).await;
    add("live");
    until_eq(async || count(&runs, "live/"), 20).await;

    proxy.set(Fault::Refuse);
    reaches(&dead, State::Unreachable).await;
    for _ in 0..3 {
        add("dead");
    }
    until_eq(
        async || {
            dead.queues()
                .first()
                .map(|queue| (queue.ready, queue.running, queue.parked))
        },
        Some((0, 0, 20)),
    )
    .await;

    proxy.set(Fault::None);
    until_eq(async || count(&runs, "dead/"), 20).await;
    probes(&live, 3).await;
    assert_eq!(count(&runs, "dead/"), 20);
}

/// A controller with no rate limit to speak of, for the synced clusters `busy` and `calm`.
struct TwoClusters {
    controller: Controller<Recorder>,
    runs: Runs,
    _tracker: Tracker,
}

impl TwoClusters {
    async fn new() -> Self {
        let server = ApiServer::shared();
        let runs = Runs::default();
        let tracker = Tracker::default();
        let (_, source) = playground(&server.api(), "fairness").await;
        let options = QueueOptions::default()
            .with_timeout(ms(500))
            .with_retry_initial(ms(20))
            .with_qps(1e6)
            .with_burst(100_000);
        let controller = tracker.run(Recorder(source, runs.clone()), options);
        let registration = quick(&Kubeconfig::of(&server.url(), "fairness"), |_| {});
        for name in ["busy", "calm"] {
            let cluster = tracker.upsert(id(name), registration.clone());
            until_eq(async || cluster.caches()[0].state.is_synced(), true).await;
        }
        Self {
            controller,
            runs,
            _tracker: tracker,
        }
    }

    fn add(&self, cluster: &str, key: &str) {
        let queue = self.controller.queue(&id(cluster)).unwrap();
        queue.add(key.into(), Priority::Fresh);
    }

    /// Queues one key of `calm` behind a backlog of `busy`, and gives how many keys ran before it.
    async fn turns_waited(&self, backlog: usize) -> usize {
        {
            // No reconcile can end while this is held, so other threads cannot shrink the backlog.
            let _held = self.runs.lock();
            for number in 0..backlog {
                self.add("busy", &format!("local-{number}"));
            }
            self.add("calm", "local");
        }
        let position = async || self.runs.lock().iter().position(|run| run == "calm/local");
        until(position, Option::is_some).await.unwrap()
    }
}

#[tokio::test]
async fn clusters_take_turns_on_one_thread() {
    let waited = TwoClusters::new().await.turns_waited(5000).await;
    assert!(waited < 20, "{waited}");
}

/// The bound is loose, because the system may set aside the one thread that has taken up the key.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn clusters_take_turns_on_several_threads() {
    let waited = TwoClusters::new().await.turns_waited(50_000).await;
    assert!(waited < 25_000, "{waited}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_reconcile_that_panics_or_hangs_is_retried_and_delays_no_other_key() {
    let clusters = TwoClusters::new().await;
    for key in ["panic", "hang", "fine"] {
        clusters.add("calm", key);
    }
    for retried in ["calm/panic", "calm/hang"] {
        until(async || count(&clusters.runs, retried), |runs| *runs > 1).await;
    }
    assert_eq!(count(&clusters.runs, "calm/fine"), 1);
}
