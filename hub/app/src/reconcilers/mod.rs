//! The work that runs on each cluster. All of it uses only the tracker's public API.

pub mod dependents;
pub mod host_endpoints;
pub mod load_balancers;
pub mod machines;
pub mod manifests;
pub mod nodes;
pub mod sriov;
mod tally;

use std::sync::Arc;

use cluster_tracker::Controller;
use machines::Machines;
use nodes::NodeCounter;
use sriov::SriovWatcher;

use crate::{config::Config, fleet::Fleet};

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
