//! The work that runs on each cluster. All of it uses only the tracker's public API.

mod dependents;
mod host_endpoints;
mod load_balancers;
pub mod machines;
pub mod manifests;
pub mod nodes;
pub mod sriov;
mod tally;

use std::sync::Arc;

use cluster_tracker::{ClusterId, Controller, Priority, Reconciler};
use dependents::Dependents;
use host_endpoints::HostEndpoints;
use load_balancers::{LoadBalancers, Teardown};
use machines::Machines;
use manifests::ManifestSets;
use nodes::NodeCounter;
use sriov::SriovWatcher;

use crate::{
    config::{Config, ManagementConfig},
    fleet::Fleet,
    management::Management,
};

/// The reconcilers that have more to offer than their part of a cluster's view. Cheap to clone.
///
/// Start them before any cluster is tracked, or its first status would lack what they report.
#[derive(Clone)]
pub struct Reconcilers {
    pub nodes: Controller<NodeCounter>,
    pub sriov: Option<Controller<SriovWatcher>>,
    pub machines: Option<Arc<Machines>>,
    pub manifest_sets: Option<Arc<ManifestSets>>,
    load_balancers: Option<Arc<LoadBalancers>>,
}

/// The parts that only one replica may run. They run until this is dropped.
pub struct LeaderReconcilers {
    _dependents: Controller<Dependents>,
    _teardown: Option<Controller<Teardown>>,
    _manifest_sets: Option<manifests::LeaderJobs>,
}

impl Reconcilers {
    /// Starts those that need no management cluster.
    pub fn start(config: &Config, fleet: &Fleet) -> Self {
        let nodes = fleet.run(NodeCounter::new(fleet));
        let sriov = config
            .reconcilers
            .sriov
            .then(|| fleet.run(SriovWatcher::new(fleet)));
        if let Some(host_endpoints) = &config.reconcilers.host_endpoints {
            // The fleet keeps it running.
            let _ = fleet.run(HostEndpoints::new(host_endpoints, &config.hub_name, fleet));
        }
        Self {
            nodes,
            sriov,
            machines: None,
            manifest_sets: None,
            load_balancers: None,
        }
    }

    pub fn start_with_management(
        &mut self,
        config: &ManagementConfig,
        management: &Arc<Management>,
        fleet: &Arc<Fleet>,
    ) {
        if config.discover.capi {
            self.machines = Some(Arc::new(Machines::start(management, fleet)));
        }
        if let Some(load_balancers) = &config.load_balancers {
            self.load_balancers = Some(Arc::new(LoadBalancers::start(
                load_balancers,
                management,
                fleet,
            )));
        }
        if config.manifest_sets {
            self.manifest_sets = Some(Arc::new(ManifestSets::start(management, fleet)));
        }
    }

    pub fn start_as_leader(&self, management: &Arc<Management>) -> LeaderReconcilers {
        let sets = self.manifest_sets.as_deref().map(ManifestSets::cache);
        let dependents = Dependents::new(management, sets);
        LeaderReconcilers {
            _dependents: management.connections.run_in_background(dependents),
            _teardown: self
                .load_balancers
                .as_deref()
                .map(LoadBalancers::start_teardown),
            _manifest_sets: self
                .manifest_sets
                .as_deref()
                .map(ManifestSets::start_leader_jobs),
        }
    }
}

/// Adds a key from outside a cluster, if the reconciler runs on that cluster here.
fn enqueue<R: Reconciler>(
    controller: &Controller<R>,
    cluster: &ClusterId,
    key: R::Key,
    priority: Priority,
) {
    if let Some(queue) = controller.queue(cluster) {
        queue.add(key, priority);
    }
}
