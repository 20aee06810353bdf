//! Reports in a cluster's status that another namespace claimed its address first, with a different
//! route.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use cluster_tracker::{Address, ClusterId};
use clusterhub_core::{
    fleet::{
        Fleet,
        endpoints::{Claimant, holder},
    },
    kubernetes::conditions::Condition,
};
use dashmap::DashSet;

/// This condition is present, and false, only for such a cluster.
const ADDRESS_HELD: &str = "AddressHeld";

pub struct AddressConflicts {
    fleet: Arc<Fleet>,
    all: Arc<DashSet<(ClusterId, Address)>>,
    by_address: HashMap<Address, HashSet<ClusterId>>,
}

impl AddressConflicts {
    pub fn new(fleet: &Arc<Fleet>) -> Self {
        let all: Arc<DashSet<(ClusterId, Address)>> = Arc::default();
        let shown = all.clone();
        let weak = Arc::downgrade(fleet);
        fleet.describe_with(move |view| {
            let claimant = Claimant::Registration(view.id.clone());
            if let Some(fleet) = weak.upgrade()
                && let Some(claim) = fleet.directory.endpoints.claim(&claimant)
                && shown.contains(&(view.id.clone(), claim.route.address().clone()))
            {
                let message = format!(
                    "another namespace has claimed this address first; to take this cluster's \
                     route, the proxy's callers must give the user name {}.{}",
                    view.id.namespace(),
                    view.id.name()
                );
                view.conditions
                    .push(Condition::fails(ADDRESS_HELD, "HeldByAnother", &message));
            }
        });
        Self {
            fleet: fleet.clone(),
            all,
            by_address: HashMap::new(),
        }
    }

    /// Follows a change of the claims on an address.
    pub fn update(&mut self, address: &Address) {
        let claims = self.fleet.directory.endpoints.claims_on(address);
        let holder = holder(claims.iter().map(Arc::as_ref));
        let held = claims
            .iter()
            .filter(|claim| Some(claim.namespace()) == holder);
        let held_routes: HashSet<_> = held.map(|claim| &claim.route).collect();
        let others = claims
            .iter()
            .filter(|claim| !held_routes.contains(&claim.route));
        let now: HashSet<ClusterId> = others.map(|claim| claim.claimant.id().clone()).collect();
        let before = self.by_address.remove(address).unwrap_or_default();
        for id in now.symmetric_difference(&before) {
            let entry = (id.clone(), address.clone());
            if now.contains(id) {
                self.all.insert(entry);
            } else {
                self.all.remove(&entry);
            }
            self.fleet.changes.announce(id);
        }
        if !now.is_empty() {
            self.by_address.insert(address.clone(), now);
        }
    }
}
