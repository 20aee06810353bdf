//! Copies each ConfigMap that has the label `example.com/copy-to` into the namespace that the label
//! names, in every cluster of a kubeconfig. Type `CONTEXT NAMESPACE` to copy to one namespace again.
//!
//! `cargo run --example copy_config -- KUBECONFIG`

use std::collections::BTreeMap;

use cluster_tracker::*;
use kube::core::Expression;
use serde::Deserialize;
use serde_json::json;

const LABEL: &str = "example.com/copy-to";
const COPIED: &str = "example.com/copied";
const BY_TARGET: Index<Original> = Index::new("target");

#[derive(PartialEq, Deserialize)]
struct Original {
    metadata: Metadata,
    #[serde(default)]
    data: BTreeMap<String, String>,
}

#[derive(PartialEq, Deserialize)]
struct Metadata {
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

impl Original {
    fn target(&self) -> Option<&String> {
        self.metadata.labels.get(LABEL)
    }
}

impl Projection for Original {
    fn indexes(&self) -> Vec<IndexEntry<Self>> {
        Vec::from_iter(self.target().map(|namespace| BY_TARGET.entry(namespace)))
    }
}

/// Nothing of a copy is read, so no change to one wakes the reconciler.
#[derive(PartialEq, Deserialize)]
struct Copied {}

impl Projection for Copied {}

struct Caches {
    originals: Cache<Original>,
    copies: Cache<Copied>,
}

struct Copier;

impl Reconciler for Copier {
    const NAME: &'static str = "copier";
    /// The namespace to copy into.
    type Key = String;
    type State = Caches;

    fn attach(&self, _: &Cluster, queue: &Queue<String>) -> Caches {
        let config_maps = Source::new("v1", "configmaps");
        let originals = queue.watch_changes(
            config_maps
                .clone()
                .labelled(Expression::Exists(LABEL.into())),
            |queue, change: Change<Original>| {
                if let Some(namespace) = change.new.as_ref().and_then(|new| new.target()) {
                    queue.add(namespace.clone(), change.priority);
                }
            },
        );
        let copies = config_maps
            .labelled(Expression::Exists(COPIED.into()))
            .metadata_only();
        // The server answers each write with metadata only, so the data crosses the link once.
        let copies = queue.watch(copies, |_, _| {}).with_brief_answers();
        Caches { originals, copies }
    }

    async fn reconcile(
        &self,
        cluster: &Cluster,
        caches: &Caches,
        namespace: &String,
    ) -> Result<Action, BoxError> {
        for original in caches.originals.find(BY_TARGET, namespace) {
            let key = ObjectKey::new(namespace, original.key().name());
            let object = json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": key.name(), "labels": {COPIED: "true"}},
                "data": original.data,
            });
            let copy = caches.copies.apply(&key, Self::NAME, &object).await?;
            let version = copy.resource_version();
            println!("{}: {key} is at version {version}", cluster.id().name());
        }
        Ok(Action::Done)
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let path = std::env::args().nth(1).ok_or("name a kubeconfig file")?;
    let kubeconfig = Kubeconfig::read(&[path.into()])?;
    let tracker = Tracker::default();
    let copier = tracker.run(Copier, QueueOptions::default());
    for context in kubeconfig.contexts() {
        let access = kubeconfig.access(Some(context), Trust::operator())?;
        let id = ClusterId::new("default", context);
        tracker.upsert(id, Registration::new(access));
    }
    // The reconciler runs on the runtime's other threads meanwhile.
    for line in std::io::stdin().lines() {
        let line = line?;
        let (context, namespace) = line.split_once(' ').unwrap_or((&line, "default"));
        match copier.queue(&ClusterId::new("default", context)) {
            Some(queue) => queue.add(namespace.into(), Priority::Fresh),
            None => println!("the kubeconfig has no context {context:?}"),
        }
    }
    Ok(())
}
