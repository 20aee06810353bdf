//! Charges each namespace for the clusters that this replica works on, so that one with very many
//! cannot use up the memory. The other replicas' clusters cost only their cached WorkloadClusters.

use cluster_tracker::{Charge, ClusterId, Growth, MemoryBudget};
use clusterhub_core::replicas::Role;
use dashmap::DashMap;

/// About what the hub spends on tracking a cluster, apart from its caches and its connection.
const TRACKING_BYTES: usize = 16 << 10;
/// The same for knowing only where a cluster is, which the proxy needs.
const LOCATING_BYTES: usize = 4 << 10;

pub struct Reservations {
    budget: MemoryBudget,
    charges: DashMap<ClusterId, Reservation>,
}

struct Reservation {
    bytes: usize,
    charge: Charge,
    is_refused: bool,
}

impl Reservations {
    pub fn new(budget: MemoryBudget) -> Self {
        Self {
            budget,
            charges: DashMap::new(),
        }
    }

    /// Says whether the cluster's namespace has room for it in this role.
    pub fn reserve(&self, id: &ClusterId, role: Role) -> bool {
        let wanted = match role {
            Role::Owner | Role::Standby => TRACKING_BYTES,
            Role::None => LOCATING_BYTES,
        };
        let mut held = self
            .charges
            .entry(id.clone())
            .or_insert_with(|| Reservation {
                bytes: 0,
                charge: self.budget.charge(id.namespace()),
                is_refused: false,
            });
        // The WorkloadCluster has been admitted, so this comes before the namespace's caches and sets.
        let has_room = wanted <= held.bytes
            || held
                .charge
                .has_room_for(wanted - held.bytes, Growth::Change)
                .is_ok();
        if has_room {
            held.bytes = wanted;
            held.charge.set(wanted);
        } else if !held.is_refused {
            tracing::warn!(cluster = %id, "its namespace has used its share of the memory, so it is not connected");
        }
        held.is_refused = !has_room;
        has_room
    }

    pub fn is_refused(&self, id: &ClusterId) -> bool {
        self.charges.get(id).is_some_and(|held| held.is_refused)
    }

    pub fn release(&self, id: &ClusterId) {
        self.charges.remove(id);
    }
}
