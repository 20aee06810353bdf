//! Reconcilers that read each cluster's Nodes: the counter, SR-IOV and Cluster API Machines.

pub mod counter;
pub mod machines;
mod node;
mod quantity;
pub mod routes;
mod sriov;

use std::sync::Arc;

use cluster_tracker::Controller;
use clusterhub_core::{config::Config, fleet::Fleet};
use counter::NodeCounter;
use machines::Machines;
use sriov::SriovWatcher;

/// The reconcilers whose results the REST API lists. Cheap to clone.
#[derive(Clone)]
pub struct NodeReconcilers {
    pub counter: Controller<NodeCounter>,
    pub sriov: Option<Controller<SriovWatcher>>,
    pub machines: Option<Arc<Machines>>,
}

impl NodeReconcilers {
    pub fn start(config: &Config, fleet: &Fleet) -> Self {
        let wants_sriov = config.reconcilers.sriov;
        Self {
            counter: fleet.run(NodeCounter::new(fleet)),
            sriov: wants_sriov.then(|| fleet.run(SriovWatcher::new(fleet))),
            machines: None,
        }
    }
}
