//! What the library asks and tells its host: the write fence and the observer.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use cluster_tracker::{
    ClusterId, Error, IndexEntry, Observer, QueueOptions, ReconcileReport, RequestReport, State,
    TaskReport, Tracker, TrackerOptions,
};
use parking_lot::Mutex;
use testbed::{ApiServer, Kubeconfig, until};

use crate::{queue::Recorder, support::*};

/// Notes each report as its kind and its cluster.
#[derive(Default)]
struct Notes(Mutex<Vec<String>>);

impl Notes {
    fn add(&self, kind: &str, cluster: &ClusterId) {
        self.0.lock().push(format!("{kind} {cluster}"));
    }

    async fn has(&self, note: &str) {
        let has_it = |notes: &Vec<String>| notes.iter().any(|one| one == note);
        until(async || self.0.lock().clone(), has_it).await;
    }
}

impl Observer for Notes {
    fn request(&self, report: &RequestReport) {
        self.add("request", &report.cluster);
    }

    fn reconciled(&self, report: &ReconcileReport) {
        self.add("reconcile", &report.cluster);
    }

    fn task_panicked(&self, report: &TaskReport) {
        self.add(report.task, report.cluster.as_ref().unwrap());
    }
}

fn observed_tracker() -> (Tracker, Arc<Notes>) {
    let notes = Arc::new(Notes::default());
    let mut options = TrackerOptions::default();
    options.observer = notes.clone();
    (Tracker::new(options), notes)
}

#[tokio::test]
async fn reports_name_their_cluster() {
    let server = ApiServer::shared();
    let (path, source) = playground(&server.api(), "reports").await;
    server.api().post(&path, &digit("one", "1")).await;
    let (tracker, notes) = observed_tracker();
    let recorder = Recorder::new(source, Arc::default());
    let _controller = tracker.run(recorder, QueueOptions::default());
    let kubeconfig = Kubeconfig::of(&server.url(), "reports");
    tracker.upsert(id("a"), quick(&kubeconfig, |_| {}));
    notes.has("request default/a").await;
    notes.has("reconcile default/a").await;
}

#[tokio::test]
async fn a_task_that_panics_is_reported_and_its_cache_is_no_longer_synced() {
    let server = ApiServer::shared();
    let (path, source) = playground(&server.api(), "panics").await;
    server.api().post(&path, &digit("one", "1")).await;
    let (tracker, notes) = observed_tracker();
    let kubeconfig = Kubeconfig::of(&server.url(), "panics");
    let cluster = tracker.upsert(id("a"), quick(&kubeconfig, |_| {}));
    let cache = cluster.watch::<Fickle>(source, |_| {});
    until(async || cache.state(), |state| state.is_synced()).await;

    FICKLE_PANICS.store(true, SeqCst);
    server.api().delete(&format!("{path}/one")).await;
    notes.has("reflector default/a").await;
    assert!(!cache.state().is_synced());
}

static FICKLE_PANICS: AtomicBool = AtomicBool::new(false);

/// Panics on an object that it accepted earlier, which the store cannot guard against.
#[derive(PartialEq, serde::Deserialize)]
struct Fickle {}

impl cluster_tracker::Projection for Fickle {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        assert!(!FICKLE_PANICS.load(SeqCst), "as the test asks");
        Vec::new()
    }
}

#[tokio::test]
async fn the_write_fence_decides_for_each_cluster() {
    let server = ApiServer::shared();
    let (_, source) = playground(&server.api(), "fence").await;
    let mut options = TrackerOptions::default();
    options.write_fence = Arc::new(|write| write.cluster.name() == "open");
    let tracker = Tracker::new(options);
    let create_in = async |name: &str| {
        let kubeconfig = Kubeconfig::of(&server.url(), "fence");
        let cluster = tracker.upsert(id(name), quick(&kubeconfig, |_| {}));
        reaches(&cluster, State::Healthy).await;
        let cache = cluster.watch::<Digit>(source.clone(), |_| {});
        cache.create("fence", &digit(name, "1")).await
    };
    assert!(matches!(create_in("closed").await, Err(Error::Fenced)));
    create_in("open").await.unwrap();
    assert_eq!(crate::bed::writes(server, "fence").len(), 1);
}
