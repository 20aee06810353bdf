//! A complete operator: labels each namespace of every cluster in a kubeconfig with the cluster's
//! name.
//!
//! `cargo run --example operator -- KUBECONFIG`

use std::collections::BTreeMap;

use cluster_tracker::*;
use futures::StreamExt;
use serde::Deserialize;

const LABEL: &str = "example.com/cluster";

#[derive(PartialEq, Deserialize)]
struct Namespace {
    metadata: Metadata,
}

#[derive(PartialEq, Deserialize)]
struct Metadata {
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

impl Projection for Namespace {}

struct Labeller;

impl Reconciler for Labeller {
    const NAME: &'static str = "labeller";
    type Key = ObjectKey;
    type State = Cache<Namespace>;

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Self::State {
        queue.watch_changes(
            Source::new("v1", "namespaces").metadata_only(),
            |queue, change| {
                queue.add(change.key.clone(), change.priority);
            },
        )
    }

    async fn reconcile(
        &self,
        cluster: &Cluster,
        namespaces: &Self::State,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let name = cluster.id().name();
        if namespaces
            .get(key)
            .is_some_and(|namespace| !namespace.metadata.labels.contains_key(LABEL))
        {
            namespaces
                .patch(
                    key,
                    &serde_json::json!({"metadata": {"labels": {LABEL: name}}}),
                )
                .await?;
            println!("{name}: labelled {key}");
        }
        Ok(Action::Done)
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let kubeconfig = Kubeconfig::read(&[std::env::args()
        .nth(1)
        .ok_or("name a kubeconfig file")?
        .into()])?;
    let tracker = Tracker::default();
    let _labeller = tracker.run(Labeller, QueueOptions::default());
    let mut changes = tracker.subscribe();
    for context in kubeconfig.contexts() {
        let access = kubeconfig.access(Some(context), Trust::operator())?;
        tracker.upsert(
            ClusterId::new("default", context),
            Registration::new(access),
        );
    }
    while let Some(id) = changes.next().await {
        if let Some(cluster) = tracker.get(&id) {
            println!("{}: {}", id.name(), cluster.health().message);
        }
    }
    Ok(())
}
