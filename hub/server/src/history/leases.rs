//! Stores each replica's uptime in a Lease of its own.
//!
//! These are not the Leases by which replicas share clusters. Those are deleted when their replica
//! stops, which is when the uptime is needed.

use std::{collections::HashSet, sync::Arc, time::Duration};

use cluster_tracker::{Cache, CacheState, Error, Event, ObjectKey, Projection, Source};
use clusterhub_core::{kubernetes::marks, management::Management};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{ResourceExt, core::Expression};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::SetOnce;

use super::{
    format,
    ledger::{DAY, Seconds},
    uptime::{ReplicaUptime, now},
};

/// Label: the hub's name.
const UPTIME_OF: &str = "clusterhub.dev/shifts-of";
/// Annotation: the intervals in which the replica was running.
const UPTIME: &str = "clusterhub.dev/shifts";
/// How long the Lease of a replica that has gone is kept, if no history refers to it.
const KEPT_FOR: Seconds = DAY;
pub const SWEEP_EVERY: Duration = Duration::from_hours(1);

#[derive(PartialEq, Deserialize)]
struct UptimeLease(Lease);

impl Projection for UptimeLease {}

impl UptimeLease {
    fn replica(&self) -> &str {
        let holder = self
            .0
            .spec
            .as_ref()
            .and_then(|spec| spec.holder_identity.as_deref());
        holder.unwrap_or_default()
    }
}

pub struct UptimeLeases {
    management: Arc<Management>,
    uptime: Arc<ReplicaUptime>,
    own_key: ObjectKey,
    leases: Cache<UptimeLease>,
    listed: Arc<SetOnce<()>>,
}

impl UptimeLeases {
    pub fn watch(management: &Arc<Management>, uptime: &Arc<ReplicaUptime>) -> Self {
        let namespace = &management.lease_namespace;
        let hub = &management.hub_name;
        let ours = Expression::Equal(UPTIME_OF.into(), hub.clone());
        let source = Source::of::<Lease>().within(namespace).labelled(ours);
        let listed = Arc::new(SetOnce::new());
        let handler = {
            let uptime = uptime.clone();
            let listed = listed.clone();
            move |event: Event<UptimeLease>| on_event(event, &uptime, &listed)
        };
        // A heartbeat must not wait behind the statuses of a mass outage.
        let connection = management.connections.dedicated("leases");
        let replica = &uptime.own_name;
        let name = format!(
            "{hub}-shifts-{}-{}",
            marks::slug(replica, 63),
            marks::digest(replica, 8)
        );
        Self {
            management: management.clone(),
            uptime: uptime.clone(),
            own_key: ObjectKey::new(namespace, &name),
            leases: connection.watch(source, handler),
            listed,
        }
    }

    /// Whether the Leases have been listed, or it is clear that they cannot be.
    pub fn are_listed(&self) -> bool {
        self.listed.initialized()
    }

    pub async fn until_listed(&self) {
        self.listed.wait().await;
    }

    pub async fn store_own(&self, uptime: &str) -> Result<(), Error> {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": self.own_key.name(),
                "labels": {UPTIME_OF: self.management.hub_name},
                "annotations": {UPTIME: uptime},
            },
            "spec": {"holderIdentity": self.uptime.own_name},
        });
        if self.leases.get(&self.own_key).is_some() {
            self.leases.patch(&self.own_key, &lease).await?;
        } else {
            self.leases.create(self.own_key.namespace(), &lease).await?;
        }
        Ok(())
    }

    /// Deletes the Leases that no history needs any more.
    pub async fn sweep(&self) -> Result<(), Error> {
        let clusters = &self.management.workload_clusters;
        let mut unused = self.leases.all();
        unused.retain(|lease| {
            let last = self.uptime.stored_by(lease.replica()).pop();
            *lease.key() != self.own_key && last.is_some_and(|last| last.end < now() - KEPT_FOR)
        });
        if unused.is_empty() || !clusters.state().is_synced() {
            return Ok(());
        }
        let mut watchers = HashSet::new();
        for cluster in clusters.all() {
            let ledger = cluster.status.history().as_deref().map(format::decode);
            watchers.extend(ledger.and_then(Result::ok).map(|ledger| ledger.watcher));
            tokio::task::coop::consume_budget().await;
        }
        for lease in unused
            .iter()
            .filter(|lease| !watchers.contains(lease.replica()))
        {
            self.leases.delete(lease).await?;
        }
        Ok(())
    }
}

fn on_event(event: Event<UptimeLease>, uptime: &ReplicaUptime, listed: &SetOnce<()>) {
    match event {
        Event::Changed(change) => match (change.old, change.new) {
            (_, Some(lease)) => {
                let text = lease.0.annotations().get(UPTIME);
                uptime.load(lease.replica(), text.map_or("", String::as_str));
            }
            (Some(gone), None) => uptime.forget(gone.replica()),
            (None, None) => {}
        },
        Event::State(CacheState::Syncing | CacheState::Stale) => {}
        _ => {
            // This fails only if it is set already.
            let _ = listed.set(());
        }
    }
}
