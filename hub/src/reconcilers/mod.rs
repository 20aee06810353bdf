//! The work that runs on each cluster. All of it uses only the tracker's public API.

mod inventory;
mod machines;

use std::sync::{Arc, OnceLock};

use cluster_tracker::{ClusterId, Controller, Priority, Reconciler};

use crate::{cli::flags::Origin, fleet::Fleet, management::Management};

/// Starts the reconcilers. Call it before any cluster is registered.
pub fn start(fleet: &Arc<Fleet>, management: Option<&Arc<Management>>) {
    let _ = fleet.run(inventory::Inventory(fleet.changes.clone()));
    let Some(management) = management else { return };
    if management.flags.discover.contains(&Origin::Capi) {
        machines::start(fleet, management);
    }
}

/// Lets a cache of the management cluster add keys to a reconciler that needs that cache before it can start.
struct Doorbell<R: Reconciler> {
    fleet: Arc<Fleet>,
    controller: OnceLock<Controller<R>>,
}

impl<R: Reconciler<State: crate::fleet::Describe>> Doorbell<R> {
    fn new(fleet: &Arc<Fleet>) -> Arc<Self> {
        Arc::new(Self { fleet: fleet.clone(), controller: OnceLock::new() })
    }

    fn run(&self, reconciler: R) {
        self.controller.get_or_init(|| self.fleet.run(reconciler));
    }

    fn ring(&self, id: &ClusterId, key: R::Key, priority: Priority) {
        if let Some(queue) = self.controller.get().and_then(|controller| controller.queue(id)) {
            queue.add(key, priority);
        }
    }

    fn ring_all(&self, key: &R::Key) {
        self.fleet.ids().iter().for_each(|id| self.ring(id, key.clone(), Priority::Bulk));
    }
}
