//! Which addresses lead to clusters, whichever replica tracks them.
//!
//! Anyone who may register a cluster may name any address. So a registration only has a *claim* on
//! an address, and the namespace with the oldest claim decides the route.

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
    ops::Bound,
    sync::Arc,
};

use cluster_tracker::{Address, ClusterId, Feed, Location, Route, Settings};
use jiff::Timestamp;
use parking_lot::RwLock;
use tokio::sync::SetOnce;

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
    /// When the claimant was created. None in a standalone hub.
    pub created: Option<Timestamp>,
}

/// The namespace whose claims decide for the callers who name no cluster.
pub fn holder<'a>(claims: impl IntoIterator<Item = &'a Claim>) -> Option<&'a str> {
    // The hub itself gives a joined cluster its address, so any other claim on that is false.
    let first = claims.into_iter().min_by_key(|claim| {
        (
            !claim.route.has_connector(),
            claim.created,
            claim.namespace(),
        )
    });
    first.map(Claim::namespace)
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
            created: None,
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
            created: None,
        }
    }

    pub fn namespace(&self) -> &str {
        self.claimant.id().namespace()
    }
}

/// What makes two claims lead to one API server. Sites behind NAT may share an address and be
/// different clusters, so the whole route counts.
#[derive(PartialEq, Eq, Hash)]
struct Server {
    route: Route,
    path: String,
}

impl Server {
    fn of(claim: &Claim) -> Self {
        Self {
            route: claim.route.clone(),
            path: claim.path.clone(),
        }
    }
}

/// A time in which this replica's proxy refused the callers of a cluster.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Refused {
    pub cluster: ClusterId,
    pub since: Timestamp,
}

#[derive(Default)]
pub struct Endpoints {
    /// Names each address whose claims have changed.
    pub changes: Feed<Address>,
    /// Announces the end of each refusal.
    pub returns: Feed<Refused>,
    table: RwLock<Table>,
    known: SetOnce<()>,
}

#[derive(Default)]
struct Table {
    claims: HashMap<Claimant, Arc<Claim>>,
    by_address: HashMap<Address, BTreeSet<Claimant>>,
    registrations_by_server: HashMap<Server, BTreeSet<ClusterId>>,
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

    /// The registrations of the claim's API server, sorted. Each is looked up when it is asked for,
    /// so a few cost the same however many there are.
    pub fn registrations_like(&self, claim: &Claim) -> impl Iterator<Item = ClusterId> {
        let server = Server::of(claim);
        let mut start = Bound::Unbounded;
        std::iter::from_fn(move || {
            let table = self.table.read();
            let registrations = table.registrations_by_server.get(&server)?;
            let mut rest = registrations.range((start.as_ref(), Bound::Unbounded));
            let next = rest.next()?.clone();
            start = Bound::Excluded(next.clone());
            Some(next)
        })
    }

    pub fn claimants(&self) -> Vec<Claimant> {
        self.table.read().claims.keys().cloned().collect()
    }

    /// Records that every source has been read once. A later outage does not undo that.
    pub fn set_known(&self) {
        // This fails only if it is set already.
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
        if let Claimant::Registration(id) = &claim.claimant {
            let registrations = self.registrations_by_server.entry(Server::of(&claim));
            registrations.or_default().insert(id.clone());
        }
        self.claims.insert(claim.claimant.clone(), Arc::new(claim));
        address
    }

    fn remove(&mut self, claimant: &Claimant) -> Option<Address> {
        let claim = self.claims.remove(claimant)?;
        let address = claim.route.address();
        leave(&mut self.by_address, address, claimant);
        if let Claimant::Registration(id) = claimant {
            leave(&mut self.registrations_by_server, &Server::of(&claim), id);
        }
        Some(address.clone())
    }
}

/// Takes a member out of its group, and drops the group if it was the last.
fn leave<Key: Eq + Hash, Member: Ord>(
    groups: &mut HashMap<Key, BTreeSet<Member>>,
    key: &Key,
    member: &Member,
) {
    if let Some(members) = groups.get_mut(key) {
        members.remove(member);
        if members.is_empty() {
            groups.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(name: &str, address: &str, path: &str) -> Claim {
        let id = ClusterId::new("default", name);
        let route = Route::to(address.parse().unwrap()).unwrap();
        Claim {
            claimant: Claimant::Registration(id.clone()),
            path: path.into(),
            ..Claim::of_control_plane(&id, route)
        }
    }

    #[test]
    fn the_registrations_of_a_server_follow_their_claims() {
        let endpoints = Endpoints::default();
        let put = |claim: Claim| endpoints.set(&claim.claimant.clone(), Some(claim));
        let first = claim("b", "site.invalid:6443", "/one");
        let names = || -> Vec<String> {
            let registrations = endpoints.registrations_like(&first);
            registrations.map(|id| id.name().into()).collect()
        };
        put(first.clone());
        put(claim("c", "site.invalid:6443", "/one"));
        put(claim("a", "SITE.invalid:6443", "/one"));
        put(claim("other-path", "site.invalid:6443", "/two"));
        put(claim("other-port", "site.invalid:443", "/one"));
        let control_plane = Claimant::ControlPlane(first.claimant.id().clone());
        put(Claim {
            claimant: control_plane.clone(),
            ..first.clone()
        });
        assert_eq!(names(), ["a", "b", "c"]);

        endpoints.set(&control_plane, None);
        put(claim("a", "site.invalid:6443", "/two"));
        assert_eq!(names(), ["b", "c"]);

        for claimant in endpoints.claimants() {
            endpoints.set(&claimant, None);
        }
        assert!(endpoints.table.read().registrations_by_server.is_empty());
    }
}
