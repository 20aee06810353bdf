//! Stops a hub without `--leader-elect` from running beside a hub of the same name that has it.
//!
//! A hub without election takes no part in the sharing, so both would write every status. It cannot
//! know the other hub's namespace, so it watches Leases in every namespace that it may.

use std::{sync::Arc, time::Duration};

use cluster_tracker::{Cache, CacheState, Change, Event, Source};
use k8s_openapi::api::coordination::v1::Lease;
use kube::core::Expression;
use tokio::{
    sync::{Notify, SetOnce},
    time::timeout,
};

use super::lease::WatchedLease;
use crate::{kubernetes::marks, management::Management};

/// Calls `on_alone` once no replica can be alive, and ends with an error as soon as one is.
pub async fn stay_alone(management: Arc<Management>, on_alone: impl FnOnce()) -> anyhow::Error {
    let renewed = Arc::new(SetOnce::new());
    let mut leases = watch(&management, "", &renewed).await;
    if matches!(leases.state(), CacheState::Forbidden(_)) {
        leases = watch(&management, &management.lease_namespace, &renewed).await;
    }
    // A replica that was killed leaves its Lease behind, so wait to see whether the Lease is
    // renewed.
    let durations = leases.all().into_iter().map(|lease| lease.state().duration);
    let longest = durations.max().unwrap_or(Duration::ZERO);
    if timeout(longest, renewed.wait()).await.is_err() {
        on_alone();
    }
    anyhow::anyhow!(
        "the hub {} already runs in this management cluster, and holds the Lease {}; stop that \
         one, or use another --hub-name, or join it with --leader-elect",
        management.hub_name,
        renewed.wait().await
    )
}

/// Returns the watch once it has listed the Leases or cannot. The first Lease that is renewed
/// afterwards is stored in `renewed`.
async fn watch(
    management: &Management,
    namespace: &str,
    renewed: &Arc<SetOnce<String>>,
) -> Cache<WatchedLease> {
    let ours = Expression::Equal(marks::HUB.into(), management.hub_name.clone());
    let source = Source::of::<Lease>().within(namespace).labelled(ours);
    let changed = Arc::new(Notify::new());
    let notify = changed.clone();
    let renewed = renewed.clone();
    let connection = management.connections.dedicated("leases");
    let leases = connection.watch(
        source.optional(),
        move |event: Event<WatchedLease>| match event {
            // A Lease that a restore has brought is never renewed.
            Event::Changed(Change {
                key,
                old: Some(old),
                new: Some(new),
                ..
            }) if old.renewed() != new.renewed() => {
                // This fails only if it is set already.
                let _ = renewed.set(key.to_string());
            }
            _ => notify.notify_one(),
        },
    );
    while matches!(leases.state(), CacheState::Syncing | CacheState::Stale) {
        changed.notified().await;
    }
    leases
}
