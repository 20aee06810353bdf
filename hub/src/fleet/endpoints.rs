//! Which addresses lead to clusters, whichever replica tracks them.
//!
//! Anyone who may register a cluster may name any address. So an address has no owner, only claims.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use cluster_tracker::{Address, ClusterId, Location, Route, Settings};
use parking_lot::RwLock;
use tokio::sync::SetOnce;

use super::feed::Feed;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Claimant {
    /// A WorkloadCluster, or a context of a standalone hub.
    Registration(ClusterId),
    /// A Cluster API Cluster, by its `controlPlaneEndpoint`.
    ControlPlane(ClusterId),
}

impl Claimant {
    pub fn id(&self) -> &ClusterId {
        match self {
            Self::Registration(id) | Self::ControlPlane(id) => id,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub claimant: Claimant,
    pub route: Route,
    /// The name that TLS asks for.
    pub server_name: String,
    /// What comes before `/api` in each request's path.
    pub path: String,
    /// None for the hub's own.
    pub settings: Option<Settings>,
    pub suspended: bool,
}

impl Claim {
    pub fn of_registration(id: &ClusterId, location: Location, settings: Settings) -> Self {
        Self {
            claimant: Claimant::Registration(id.clone()),
            route: location.route,
            server_name: location.server_name,
            path: location.path,
            settings: Some(settings),
            suspended: false,
        }
    }

    pub fn of_control_plane(id: &ClusterId, route: Route) -> Self {
        Self {
            claimant: Claimant::ControlPlane(id.clone()),
            server_name: route.address().host().into(),
            route,
            path: String::new(),
            settings: None,
            suspended: false,
        }
    }
}

#[derive(Default)]
pub struct Endpoints {
    /// Names each address whose claims have changed.
    pub changes: Feed<Address>,
    table: RwLock<Table>,
    known: SetOnce<()>,
}

#[derive(Default)]
struct Table {
    claims: HashMap<Claimant, Arc<Claim>>,
    by_address: HashMap<Address, BTreeSet<Claimant>>,
}

impl Endpoints {
    /// Replaces a claimant's claim. None withdraws it.
    pub fn set(&self, claimant: &Claimant, claim: Option<Claim>) {
        let mut table = self.table.write();
        if table.claims.get(claimant).map(Arc::as_ref) == claim.as_ref() {
            return;
        }
        let left = table.remove(claimant);
        let entered = claim.map(|claim| table.insert(claim));
        drop(table);
        for address in left.iter().chain(&entered) {
            self.changes.announce(address);
        }
    }

    pub fn claim(&self, claimant: &Claimant) -> Option<Arc<Claim>> {
        self.table.read().claims.get(claimant).cloned()
    }

    /// Sorted by claimant.
    pub fn claims_on(&self, address: &Address) -> Vec<Arc<Claim>> {
        let table = self.table.read();
        let claimants = table.by_address.get(address).into_iter().flatten();
        claimants
            .map(|claimant| table.claims[claimant].clone())
            .collect()
    }

    pub fn claimants(&self) -> Vec<Claimant> {
        self.table.read().claims.keys().cloned().collect()
    }

    /// Says that every source has been read once. No later outage undoes it.
    pub fn set_known(&self) {
        // It fails only if it is set already.
        let _ = self.known.set(());
    }

    pub fn are_known(&self) -> bool {
        self.known.initialized()
    }

    pub async fn until_known(&self) {
        self.known.wait().await;
    }
}

impl Table {
    fn insert(&mut self, claim: Claim) -> Address {
        let address = claim.route.address().clone();
        let claimants = self.by_address.entry(address.clone()).or_default();
        claimants.insert(claim.claimant.clone());
        self.claims.insert(claim.claimant.clone(), Arc::new(claim));
        address
    }

    fn remove(&mut self, claimant: &Claimant) -> Option<Address> {
        let address = self.claims.remove(claimant)?.route.address().clone();
        let claimants = self.by_address.get_mut(&address)?;
        claimants.remove(claimant);
        if claimants.is_empty() {
            self.by_address.remove(&address);
        }
        Some(address)
    }
}
