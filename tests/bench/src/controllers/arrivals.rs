//! When each change reaches the workload cluster.

use std::{cell::Cell, collections::HashMap, sync::Arc};

use futures::StreamExt;
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use testbed::Api;
use tokio_util::task::AbortOnDropHandle;

use crate::report::{now, pause};

struct Arrival {
    value: u64,
    at: f64,
}

pub struct Arrivals {
    /// By the object's name, oldest first.
    seen: Arc<Mutex<HashMap<String, Vec<Arrival>>>>,
    last_value: Cell<u64>,
    _watch: AbortOnDropHandle<()>,
}

impl Arrivals {
    pub fn watch(servers: [Api; 2], kind: ApiResource, label: &'static str) -> Self {
        let seen = Arc::<Mutex<HashMap<String, Vec<Arrival>>>>::default();
        let noted = seen.clone();
        let changes = futures::stream::select_all(servers.map(|server| {
            let objects = kube::Api::<DynamicObject>::all_with(server.client, &kind);
            let events = watcher(objects, watcher::Config::default());
            // A watch can fail while its server has no etcd.
            let changes = events.default_backoff().applied_objects();
            changes
                .filter_map(|object| std::future::ready(object.ok()))
                .boxed()
        }));
        let noting = changes.for_each(move |object| {
            let text = object.labels().get(label);
            if let Some(value) = text.and_then(|text| text.strip_prefix('v')?.parse().ok()) {
                let arrival = Arrival { value, at: now() };
                noted
                    .lock()
                    .entry(object.name_any())
                    .or_default()
                    .push(arrival);
            }
            std::future::ready(())
        });
        Self {
            seen,
            last_value: Cell::new(0),
            _watch: AbortOnDropHandle::new(tokio::spawn(noting)),
        }
    }

    /// Greater than any before. In a label it follows a `v`, so that YAML reads it as text.
    pub fn next_value(&self) -> u64 {
        self.last_value.update(|last| last + 1);
        self.last_value.get()
    }

    /// Waits for some seconds at most, and returns how many objects still lack the value.
    pub async fn wait_for(&self, objects: &[String], value: u64, seconds: f64) -> usize {
        let deadline = now() + seconds;
        loop {
            let missing = objects
                .iter()
                .filter(|object| self.time(object, value).is_none());
            match missing.count() {
                count if count == 0 || now() > deadline => return count,
                _ => pause(0.2).await,
            }
        }
    }

    /// When the object first had this value or a later one.
    pub fn time(&self, object: &str, value: u64) -> Option<f64> {
        let seen = self.seen.lock();
        let first = seen
            .get(object)?
            .iter()
            .find(|arrival| arrival.value >= value)?;
        Some(first.at)
    }
}
