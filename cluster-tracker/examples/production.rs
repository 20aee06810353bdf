//! What an operator adds before it runs in production: metrics, traces, a bound on memory, and a
//! standby mode with a write fence. It starts on standby, and takes over when you press Enter,
//! where a real one would wait for its Lease.
//!
//! `cargo run --example production -- KUBECONFIG`

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use cluster_tracker::*;
use serde::Deserialize;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(PartialEq, Deserialize)]
struct Namespace {
    status: Status,
}

#[derive(PartialEq, Deserialize)]
struct Status {
    phase: String,
}

impl Projection for Namespace {
    fn heap_bytes(&self) -> Option<usize> {
        Some(self.status.phase.capacity())
    }
}

struct Counter;

impl Reconciler for Counter {
    const NAME: &'static str = "counter";
    /// This reconciler only reads, so its cache can be warm before this process takes over.
    const RUNS_ON_STANDBY: bool = true;
    type Key = ();
    type State = Cache<Namespace>;

    fn attach(&self, _: &Cluster, queue: &Queue<()>) -> Self::State {
        let source = Source::new("v1", "namespaces");
        queue.watch(source, |queue, _| queue.add((), Priority::Fresh))
    }

    async fn reconcile(
        &self,
        cluster: &Cluster,
        namespaces: &Self::State,
        (): &(),
    ) -> Result<Action, BoxError> {
        println!("{}: {} namespaces", cluster.id().name(), namespaces.len());
        Ok(Action::Done)
    }
}

/// A real observer would add to its metrics here.
struct Printer;

impl Observer for Printer {
    fn reconciled(&self, report: &ReconcileReport) {
        println!("{} took {:?}", report.reconciler, report.duration);
    }

    fn task_panicked(&self, report: &TaskReport) {
        eprintln!("the {} has panicked", report.task);
        std::process::exit(1);
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // Prints each of the spans `probe`, `request` and `reconcile` when it ends.
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE)
        .finish()
        .with(Targets::new().with_target("cluster_tracker", tracing::Level::DEBUG))
        .init();

    let holds_lease = Arc::new(AtomicBool::new(false));
    let may_write = holds_lease.clone();
    let mut options = TrackerOptions::default();
    options.observer = Arc::new(Printer);
    options.cache_budget = MemoryBudget::new(256 << 20);
    options.write_fence = Arc::new(move |_| may_write.load(Ordering::SeqCst));
    let tracker = Tracker::new(options);
    let _counter = tracker.run(Counter, QueueOptions::default());

    let path = std::env::args().nth(1).ok_or("name a kubeconfig file")?;
    let kubeconfig = Kubeconfig::read(&[path.into()])?;
    let register = |standby: bool| -> Result<(), AccessError> {
        for context in kubeconfig.contexts() {
            let access = kubeconfig.access(Some(context), Trust::operator())?;
            let registration = Registration::new(access).with_standby(standby);
            tracker.upsert(ClusterId::new("default", context), registration);
        }
        Ok(())
    };
    register(true)?;
    std::io::stdin().read_line(&mut String::new())?;
    holds_lease.store(true, Ordering::SeqCst);
    register(false)?;
    println!("took over");
    Ok(tokio::signal::ctrl_c().await?)
}
