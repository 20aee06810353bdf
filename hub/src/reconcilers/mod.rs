//! The work that runs on each cluster. All of it uses only the tracker's public API.

mod host_endpoints;
mod inventory;
mod ledger;
mod load_balancers;
mod machines;
pub mod manifests;
mod sriov;

use std::sync::{Arc, OnceLock};

use cluster_tracker::{ClusterId, Controller, Priority, Reconciler};
use host_endpoints::HostEndpoints;

use crate::{
    cli::flags::{Origin, Run},
    fleet::Fleet,
    management::Management,
};

/// Starts the reconcilers, and gives the ManifestSets for REST. Call it before any cluster is registered.
pub fn start(
    run: &Run,
    fleet: &Arc<Fleet>,
    management: Option<&Arc<Management>>,
) -> Option<Arc<manifests::Library>> {
    let flags = &run.reconcilers;
    let changes = || fleet.changes.clone();
    fleet.run(inventory::Inventory(changes()));
    if flags.sriov {
        fleet.run(sriov::Sriov(changes()));
    }
    if let Some(clusters) = flags.host_endpoints.clone() {
        fleet.run(HostEndpoints {
            clusters,
            resync: flags.host_endpoint_resync,
            hub: run.hub_name.clone(),
            changes: changes(),
        });
    }
    let management = management?;
    if management.flags.discover.contains(&Origin::Capi) {
        machines::start(fleet, management);
    }
    if let Some(clusters) = flags.load_balancers.clone() {
        load_balancers::start(management, flags, clusters);
    }
    flags.manifest_sets.then(|| manifests::start(management))
}

/// Lets a cache of the management cluster add keys to a reconciler that needs that cache before it can start.
struct Doorbell<R: Reconciler> {
    fleet: Arc<Fleet>,
    controller: OnceLock<Controller<R>>,
}

impl<R: Reconciler<State: crate::fleet::Describe>> Doorbell<R> {
    fn new(fleet: &Arc<Fleet>) -> Arc<Self> {
        Arc::new(Self {
            fleet: fleet.clone(),
            controller: OnceLock::new(),
        })
    }

    fn run(&self, reconciler: R) {
        self.controller.get_or_init(|| self.fleet.start(reconciler));
    }

    fn ring(&self, id: &ClusterId, key: R::Key, priority: Priority) {
        if let Some(queue) = self
            .controller
            .get()
            .and_then(|controller| controller.queue(id))
        {
            queue.add(key, priority);
        }
    }

    fn ring_all(&self, key: &R::Key) {
        self.fleet
            .ids()
            .iter()
            .for_each(|id| self.ring(id, key.clone(), Priority::Bulk));
    }
}
