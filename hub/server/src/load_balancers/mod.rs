//! Serves workload clusters' LoadBalancer Services from the management cluster.

mod backends;
mod mirror;
mod mirrors;
mod service;
mod teardown;
mod workload;

use std::sync::Arc;

use cluster_tracker::{Cache, Controller, Event, Priority, Projection};
use clusterhub_core::{
    config::LoadBalancerConfig, fleet::Fleet, kubernetes::Key, management::Management,
};
use mirror::{Mirrored, subject_of};
use mirrors::Mirrors;
use service::ServiceReconciler;
pub use teardown::Teardown;

pub struct LoadBalancers {
    management: Arc<Management>,
    /// The handlers of these caches queue the workload Service of a mirror that changes.
    mirrors: Mirrors,
}

impl LoadBalancers {
    pub fn start(
        config: &LoadBalancerConfig,
        management: &Arc<Management>,
        fleet: &Arc<Fleet>,
    ) -> Self {
        let read = Mirrors::watch(management);
        let controller = fleet.run(ServiceReconciler::new(
            config,
            management,
            fleet,
            read.clone(),
        ));
        let mirrors = Mirrors {
            balancers: follow(&read.balancers, management, fleet, &controller),
            slices: follow(&read.slices, management, fleet, &controller),
        };
        Self {
            management: management.clone(),
            mirrors,
        }
    }

    pub fn start_teardown(&self) -> Controller<Teardown> {
        self.management.connections.run(Teardown {
            management: self.management.clone(),
            mirrors: self.mirrors.clone(),
        })
    }
}

/// Reads the same watch as `cache`, and turns its events into keys.
fn follow<P: Projection + Mirrored>(
    cache: &Cache<P>,
    management: &Management,
    fleet: &Arc<Fleet>,
    controller: &Controller<ServiceReconciler>,
) -> Cache<P> {
    let fleet = fleet.clone();
    let controller = controller.clone();
    management
        .connections
        .main
        .watch(cache.source().clone(), move |event: Event<P>| {
            let Event::Changed(change) = event else {
                for cluster in fleet.directory.ids() {
                    controller.enqueue(&cluster, Key::All, Priority::Bulk);
                }
                return;
            };
            for mirror in change.old.into_iter().chain(change.new) {
                if let Some((cluster, service)) = subject_of(mirror.marks()) {
                    controller.enqueue(&cluster, Key::One(service), change.priority);
                }
            }
        })
}
