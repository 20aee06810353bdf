//! The tracker in an existing kube-rs `Controller`, which reconciles the kubeconfig Secrets of the
//! current namespace. A dead cluster fails at once, where a client of the reconciler's own would
//! hold a worker.
//!
//! `cargo run --example existing_controller`

use std::{sync::Arc, time::Duration};

use cluster_tracker::{BoxError, ClusterId, Kubeconfig, Registration, Tracker, Trust, Unavailable};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    runtime::{Controller, controller::Action, watcher},
};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Failure(#[source] BoxError);

async fn reconcile(secret: Arc<Secret>, tracker: Arc<Tracker>) -> Result<Action, BoxError> {
    let id = ClusterId::new(&secret.namespace().unwrap_or_default(), &secret.name_any());
    let kubeconfig = secret
        .data
        .as_ref()
        .and_then(|data| data.get("value"))
        .ok_or("the Secret has no value")?;
    let access = Kubeconfig::parse(&kubeconfig.0)?.access(None, Trust::untrusted())?;
    // Free when nothing changed. Call `tracker.remove` from your finalizer.
    let client = tracker
        .upsert(id.clone(), Registration::new(access))
        .client()?;
    println!(
        "{id} runs {}",
        client.apiserver_version().await?.git_version
    );
    Ok(Action::requeue(Duration::from_secs(300)))
}

fn on_error(_: Arc<Secret>, error: &Failure, _: Arc<Tracker>) -> Action {
    if Unavailable::find(error).is_none() {
        eprintln!("{error}");
    }
    // Asking again costs no request while the cluster is down.
    Action::requeue(Duration::from_secs(2))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let secrets = Api::<Secret>::default_namespaced(kube::Client::try_default().await?);
    let run = |secret, tracker| async { reconcile(secret, tracker).await.map_err(Failure) };
    Controller::new(
        secrets,
        watcher::Config::default().labels("example.com/kubeconfig"),
    )
    .run(run, on_error, Arc::new(Tracker::default()))
    .for_each(|_| async {})
    .await;
    Ok(())
}
