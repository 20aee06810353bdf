//! The library's queues.

use std::sync::Arc;

use cluster_tracker::{
    Action, BoxError, Cache, Cluster, Event, Priority, Queue, QueueOptions, Reconciler, Source,
    State, Tracker,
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
    // Its verdict takes an hour, so the healthy cluster is served while this one's calls still hang.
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
        (0..20).for_each(|key| {
            controller
                .queue(&id(name))
                .unwrap()
                .add(key.to_string(), Priority::Fresh)
        })
    };

    proxy.set(Fault::BlackHole);
    add("dead");
    until_eq(async || dead.queues()[0].running, 4).await;
    add("live");
    until_eq(async || count(&runs, "live/"), 20).await;

    proxy.set(Fault::Refuse);
    reaches(&dead, State::Unreachable).await;
    (0..3).for_each(|_| add("dead"));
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

#[tokio::test]
async fn a_backlog_a_panic_and_a_hang_delay_no_other_key() {
    let server = ApiServer::shared();
    let runs = Runs::default();
    let tracker = Tracker::default();
    let (_, source) = playground(&server.api(), "fairness").await;
    let mut options = QueueOptions::default();
    options.timeout = ms(500);
    options.retry_initial = ms(20);
    options.qps = 1e6;
    options.burst = 100_000;
    let controller = tracker.run(Recorder(source, runs.clone()), options);
    for name in ["busy", "calm"] {
        let cluster = tracker.upsert(
            id(name),
            quick(&Kubeconfig::of(&server.url(), "fairness"), |_| {}),
        );
        until(
            async || cluster.caches(),
            |caches| caches[0].state.is_synced(),
        )
        .await;
    }
    let add = |name: &str, key: String| {
        controller
            .queue(&id(name))
            .unwrap()
            .add(key, Priority::Fresh)
    };

    (0..5000).for_each(|key| add("busy", format!("local-{key}")));
    add("calm", "local".into());
    until_eq(async || runs.lock().len(), 5001).await;
    assert!(
        runs.lock()
            .iter()
            .position(|run| run == "calm/local")
            .unwrap()
            < 20,
        "clusters take turns"
    );

    ["panic", "hang", "fine"]
        .into_iter()
        .for_each(|key| add("calm", key.into()));
    until(
        async || (count(&runs, "calm/panic"), count(&runs, "calm/hang")),
        |(panics, hangs)| *panics > 1 && *hangs > 1,
    )
    .await;
    assert_eq!(count(&runs, "calm/fine"), 1);
}
