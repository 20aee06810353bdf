//! When a cluster returns, asks Flux and Argo CD to try again what failed during its outage.
//!
//! The hub never syncs anything itself, so each controller's own checks still apply. All that a
//! decision needs is stored: the outage in the WorkloadCluster's status, the failure in the
//! object's, and a mark on the object for the last return that it was asked about. So a restart
//! neither loses nor repeats a request.

mod argocd;
mod flux;
mod object;
mod plan;
mod requester;
mod targets;

use std::{marker::PhantomData, sync::Arc, time::Duration};

use argocd::Applications;
use cluster_tracker::{ClusterId, Controller, Priority};
use clusterhub_api::rest;
use clusterhub_core::{
    config::ManagementConfig, fleet::Fleet, management::Management, replicas::Ownership,
    workload_cluster::key_of,
};
use flux::{HelmReleases, Kustomizations};
use jiff::Timestamp;
use object::Tool;
use requester::{Key, Requester};

/// How many requests a controller may have open. Each of Flux's has four workers by default, so one
/// is left for the healthy clusters.
const OPEN_REQUESTS: u32 = 3;

/// Runs on every replica, until it is dropped. The leader acts on the returns that a status records.
pub struct CatchUp {
    kinds: Vec<Box<dyn AnyKind>>,
}

impl CatchUp {
    pub fn start(
        config: &ManagementConfig,
        management: &Arc<Management>,
        fleet: &Arc<Fleet>,
        ownership: &Arc<Ownership>,
    ) -> Self {
        let parts = Parts {
            management,
            fleet,
            ownership,
        };
        let wanted = config.catch_up;
        let mut kinds = Vec::new();
        if wanted.flux || config.discover.flux {
            kinds.push(parts.start::<Kustomizations>(wanted.flux, None));
            kinds.push(parts.start::<HelmReleases>(wanted.flux, None));
        }
        if wanted.argocd || config.discover.argocd {
            kinds.push(parts.start::<Applications>(wanted.argocd, config.pause.argocd_after));
        }
        Self { kinds }
    }

    /// Call this when the replica has become the leader.
    pub fn review_all(&self) {
        for kind in &self.kinds {
            kind.review_all();
        }
    }

    /// The name of the entry in Argo CD whose Secret a cluster uses.
    pub fn argocd_name(&self, cluster: &ClusterId) -> Option<String> {
        self.kinds.iter().find_map(|kind| kind.argocd_name(cluster))
    }

    /// The objects for a cluster that are failing, sorted.
    pub fn failing(&self, cluster: &ClusterId) -> Vec<rest::FailingObject> {
        self.kinds
            .iter()
            .flat_map(|kind| kind.failing(cluster))
            .collect()
    }
}

struct Parts<'a> {
    management: &'a Arc<Management>,
    fleet: &'a Arc<Fleet>,
    ownership: &'a Arc<Ownership>,
}

impl Parts<'_> {
    fn start<T: Tool>(&self, is_enabled: bool, pause_after: Option<Duration>) -> Box<dyn AnyKind> {
        let requester = Requester::<T> {
            management: self.management.clone(),
            fleet: self.fleet.clone(),
            ownership: self.ownership.clone(),
            is_enabled,
            pause_after,
            tool: PhantomData,
        };
        let connections = &self.management.connections;
        // Objects are bulk work, which gets half of the workers.
        Box::new(connections.run_with_workers(requester, 2 * OPEN_REQUESTS))
    }
}

/// The requester of any one kind.
trait AnyKind: Send + Sync {
    fn review_all(&self);
    fn argocd_name(&self, cluster: &ClusterId) -> Option<String>;
    fn failing(&self, cluster: &ClusterId) -> Vec<rest::FailingObject>;
}

impl<T: Tool> AnyKind for Controller<Requester<T>> {
    fn review_all(&self) {
        let management = &self.reconciler().management.connections.main;
        self.enqueue(management.id(), Key::All, Priority::Bulk);
    }

    fn argocd_name(&self, cluster: &ClusterId) -> Option<String> {
        let management = &self.reconciler().management.connections.main;
        self.state(management.id())?
            .targets
            .argocd_name(&key_of(cluster))
    }

    fn failing(&self, cluster: &ClusterId) -> Vec<rest::FailingObject> {
        let management = &self.reconciler().management.connections.main;
        let Some(inputs) = self.state(management.id()) else {
            return Vec::new();
        };
        let mut objects = inputs.objects_of(&key_of(cluster));
        objects.sort_by(|left, right| left.key().cmp(right.key()));
        let failing = objects.iter().filter_map(|stored| {
            let failure = stored.object.failures.first()?;
            Some(rest::FailingObject {
                kind: <&str>::from(T::KIND).into(),
                namespace: stored.key().namespace().into(),
                name: stored.key().name().into(),
                reason: failure.reason.clone(),
                message: failure.message.clone(),
                at: (failure.at != Timestamp::default()).then_some(failure.at),
            })
        });
        failing.collect()
    }
}
