//! One link for each route to each address that is claimed.

use std::{collections::HashMap, sync::Arc};

use cluster_tracker::{Address, ClusterId, Link, LinkOptions, LinkOwner, Route, Settings};
use clusterhub_core::{
    config::{ProxyConfig, allow::AllowPattern},
    fleet::{Fleet, endpoints::Claimant},
};
use parking_lot::{Mutex, RwLock};

use super::{
    own_addresses::OwnAddresses,
    refusal::Refusal,
    routing::{self, AddressFacts, RoutePlan},
    usage::Usage,
};

/// One route to one address.
#[derive(Clone)]
pub struct Destination {
    pub link: Arc<Link>,
    pub usage: Arc<Usage>,
    /// The name of the destination in a refusal's message.
    pub name: Arc<str>,
    pub max_streams: usize,
    /// The clusters at this address. If the breaker reports all of them unreachable, callers are
    /// refused without a check. Empty if their verdicts do not apply to every caller.
    pub judged_clusters: Arc<[Claimant]>,
    /// Whether only `--proxy-allow` admits the address. The link then lasts only while its caller
    /// holds it.
    pub is_passed_through: bool,
}

/// Which route a caller asks for.
pub enum Choice<'a> {
    Usual,
    /// The route of the cluster that this proxy user name names, if that cluster claims the
    /// address.
    ByUser(&'a str),
    HubsOwn,
}

/// The routes to one address.
struct AddressRoutes {
    routes: HashMap<Route, Destination>,
    usual: Route,
    own: Route,
    clusters: HashMap<ClusterId, Route>,
}

pub struct Destinations {
    fleet: Arc<Fleet>,
    defaults: Settings,
    own_addresses: OwnAddresses,
    link_owner: Arc<dyn LinkOwner>,
    allow: Vec<AllowPattern>,
    max_cluster_streams: usize,
    sites: RwLock<HashMap<Address, Arc<AddressRoutes>>>,
    /// Held through an update, so that an older plan cannot replace a newer one.
    updating: Mutex<()>,
    /// A pattern can match any number of addresses, so those share one set of limits.
    passed_through: Arc<Usage>,
}

impl Destinations {
    pub fn new(
        config: &ProxyConfig,
        fleet: &Arc<Fleet>,
        defaults: Settings,
        own_addresses: OwnAddresses,
        link_owner: Arc<dyn LinkOwner>,
    ) -> Self {
        Self {
            fleet: fleet.clone(),
            defaults,
            own_addresses,
            link_owner,
            allow: config.allow.clone(),
            max_cluster_streams: config.max_cluster_streams,
            sites: RwLock::default(),
            updating: Mutex::default(),
            passed_through: Arc::default(),
        }
    }

    pub fn find(&self, address: &Address, choice: Choice) -> Result<Destination, Refusal> {
        let known = self.site(address);
        let Some(site) = known.or_else(|| self.open(address)) else {
            return self.pass_through(address);
        };
        let route = match choice {
            Choice::Usual => &site.usual,
            Choice::HubsOwn => &site.own,
            Choice::ByUser(user) => {
                let named = cluster_named_by(user).and_then(|id| site.clusters.get(&id));
                named.unwrap_or(&site.usual)
            }
        };
        Ok(site.routes[route].clone())
    }

    /// None for a cluster whose address is not known, or has never been asked for.
    pub fn of_cluster(&self, id: &ClusterId) -> Option<Destination> {
        let claim = self
            .fleet
            .directory
            .endpoints
            .claim(&Claimant::Registration(id.clone()))?;
        let site = self.site(claim.route.address())?;
        Some(site.routes[site.clusters.get(id)?].clone())
    }

    /// Follows a change of the claims on an address, if it has had a caller. The streams of a route
    /// that has lost its last claim are cut.
    pub fn refresh(&self, address: &Address) {
        let _updating = self.updating.lock();
        if self.site(address).is_some() {
            self.rebuild(address);
        }
    }

    /// Makes the links to an address, for its first caller.
    fn open(&self, address: &Address) -> Option<Arc<AddressRoutes>> {
        let _updating = self.updating.lock();
        self.site(address).or_else(|| self.rebuild(address))
    }

    fn site(&self, address: &Address) -> Option<Arc<AddressRoutes>> {
        self.sites.read().get(address).cloned()
    }

    fn rebuild(&self, address: &Address) -> Option<Arc<AddressRoutes>> {
        let old = self.site(address);
        let new = self.build(address, old.as_deref()).map(Arc::new);
        if let Some(site) = &new {
            self.sites.write().insert(address.clone(), site.clone());
        } else if old.is_some() {
            self.sites.write().remove(address);
        }
        new
    }

    fn build(&self, address: &Address, old: Option<&AddressRoutes>) -> Option<AddressRoutes> {
        let claims = self.fleet.directory.endpoints.claims_on(address);
        if claims.is_empty() {
            return None;
        }
        let own = Route::to(address.clone()).ok()?;
        let facts = AddressFacts {
            claims: &claims,
            own_route: &own,
            is_allowed: self.is_allowed(address),
            defaults: &self.defaults,
        };
        let is_the_hub = |proxy: &Address| self.own_addresses.is_the_proxy(proxy);
        let plan = routing::plan(&facts, |route| route.proxy().is_some_and(is_the_hub));
        let mut site = AddressRoutes {
            routes: HashMap::new(),
            usual: plan.usual,
            own,
            clusters: HashMap::new(),
        };
        for (route, route_plan) in plan.routes {
            for claimant in route_plan.claimants.iter().chain(&route_plan.other_tenants) {
                site.clusters
                    .entry(claimant.id().clone())
                    .or_insert(route.clone());
            }
            let previous = old.and_then(|old| old.routes.get(&route));
            let destination = self.destination(&route, route_plan, previous);
            site.routes.insert(route, destination);
        }
        Some(site)
    }

    fn destination(
        &self,
        route: &Route,
        mut plan: RoutePlan,
        previous: Option<&Destination>,
    ) -> Destination {
        plan.options.owner = Some(self.link_owner.clone());
        let link = match previous {
            Some(previous) => {
                previous.link.set_options(plan.options);
                previous.link.clone()
            }
            None => Arc::new(self.fleet.link(route.clone(), plan.options)),
        };
        let judged_clusters = if plan.trusts_verdicts {
            &plan.claimants[..]
        } else {
            &[]
        };
        Destination {
            link,
            usage: previous
                .map(|previous| previous.usage.clone())
                .unwrap_or_default(),
            name: name(
                route.address(),
                &[&plan.claimants[..], &plan.other_tenants].concat(),
            )
            .into(),
            max_streams: self.max_cluster_streams * plan.claimants.len().max(1),
            judged_clusters: judged_clusters.into(),
            is_passed_through: false,
        }
    }

    fn is_allowed(&self, address: &Address) -> bool {
        self.allow.iter().any(|pattern| pattern.matches(address))
    }

    fn pass_through(&self, address: &Address) -> Result<Destination, Refusal> {
        let route =
            Route::to(address.clone()).map_err(|error| Refusal::NoRoute(error.to_string()))?;
        if !self.is_allowed(address) {
            return Err(Refusal::NotAllowed(address.clone()));
        }
        // The server may not speak TLS, so a check would prove nothing.
        let mut options = LinkOptions::default();
        options.checked = false;
        options.settings.push(self.defaults.clone());
        Ok(Destination {
            link: Arc::new(self.fleet.link(route, options)),
            usage: self.passed_through.clone(),
            name: format!("{address} (of --proxy-allow)").into(),
            max_streams: self.max_cluster_streams,
            judged_clusters: Arc::new([]),
            is_passed_through: true,
        })
    }
}

/// `NAMESPACE/NAME`, or `NAMESPACE.NAME`, which needs no escape in a URL. No namespace has a dot.
fn cluster_named_by(user: &str) -> Option<ClusterId> {
    let (namespace, name) = user.split_once(['/', '.'])?;
    Some(ClusterId::new(namespace, name))
}

/// A refusal ends up in some tenant's status, which must not name the clusters of another.
fn name(address: &Address, claimants: &[Claimant]) -> String {
    let Some((first, others)) = claimants.split_first() else {
        return address.to_string();
    };
    let first = first.id();
    if others
        .iter()
        .any(|other| other.id().namespace() != first.namespace())
    {
        return format!("the cluster at {address}");
    }
    match others.len() {
        0 => format!("cluster {first}"),
        more => format!("cluster {first} (and {more} more at {address})"),
    }
}
